//! The `clouds.yaml` of the OpenStack clients, and the `secure.yaml` that overlays it.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};

use super::{Settings, setting_name};
use crate::{Error, Result};

/// How the names of the settings that matter begin. The others may be of any shape.
const READ: &[&str] = &[
    "application_credential_",
    "auth_type",
    "auth_url",
    "default_domain",
    "domain_",
    "insecure",
    "interface",
    "password",
    "project_",
    "region_name",
    "trust_id",
    "user",
    "verify",
];

pub(super) fn parse(key: &str, text: &str) -> Result<BTreeMap<String, Settings>> {
    // The parser's own message quotes the file, so only its position is shown.
    let file: Mapping = serde_saphyr::from_str(text).map_err(|error| {
        let place = error.location().map(|at| format!(" at line {}", at.line()));
        Error::credentials(format!(
            "key \"{key}\" is not valid YAML of the form clouds: {{NAME: {{auth: ...}}}}{}; \
             check for tabs, repeated keys and values that need quotes",
            place.unwrap_or_default()
        ))
    })?;
    if file.clouds.is_empty() {
        let message = format!("key \"{key}\" has no entry under clouds");
        return Err(Error::credentials(message));
    }
    let clouds = file.clouds.into_iter();
    Ok(clouds.map(|(name, it)| (name, it.settings)).collect())
}

/// The file, a cloud, or its `auth`. Values are read as text, so that a password such as `0123`
/// keeps its spelling.
#[derive(Default)]
struct Mapping {
    clouds: BTreeMap<String, Mapping>,
    settings: Settings,
}

impl<'de> Deserialize<'de> for Mapping {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Mapping {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a mapping")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> std::result::Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let name = setting_name(&key);
            if name == "clouds" {
                self.clouds = map.next_value()?;
            } else if name == "auth" {
                self.settings.extend(map.next_value::<Self>()?.settings);
            } else if READ.iter().any(|prefix| name.starts_with(prefix)) {
                let value = map.next_value::<Option<String>>()?;
                let value = value.filter(|value| !value.is_empty());
                self.settings.extend(value.map(|value| (name, value)));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}
