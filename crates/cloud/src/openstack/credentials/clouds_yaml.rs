//! The `clouds.yaml` of the OpenStack clients, and the `secure.yaml` that overlays it.

use std::collections::BTreeMap;
use std::fmt;

use noderepair_api::yaml;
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

pub(super) fn parse(public: &str, secure: Option<&str>) -> Result<BTreeMap<String, Settings>> {
    let public = clouds("clouds.yaml", public)?;
    let secure = secure.map(|text| clouds("secure.yaml", text)).transpose()?;
    let mut secure = secure.unwrap_or_default();
    let merged = public.into_iter().map(|(name, mut cloud)| {
        let overlay = secure.remove(&name).unwrap_or_default();
        cloud.settings.extend(overlay.settings);
        cloud.regions.extend(overlay.regions);
        (name, cloud.in_region())
    });
    Ok(merged.collect())
}

fn clouds(key: &str, text: &str) -> Result<BTreeMap<String, Mapping>> {
    let file = yaml::document::<Mapping>(text.as_bytes());
    let file = file.map_err(|error| Error::credentials(format!("key \"{key}\": {error}")))?;
    let clouds = file.unwrap_or_default().clouds;
    if clouds.is_empty() {
        let message = format!("key \"{key}\" has no entry under clouds");
        return Err(Error::credentials(message));
    }
    Ok(clouds)
}

/// The file, a cloud, its `auth`, or one of its `regions`. Values are read as text, so that a
/// password such as `0123` keeps its spelling.
#[derive(Default)]
struct Mapping {
    clouds: BTreeMap<String, Mapping>,
    regions: Vec<Region>,
    settings: Settings,
}

impl Mapping {
    /// Like the OpenStack clients, takes the first of `regions` unless `region_name` picks another.
    fn in_region(mut self) -> Settings {
        let regions = Vec::from_iter(self.regions.into_iter().map(|it| it.0.settings));
        let mut named = std::iter::once(&self.settings).chain(&regions);
        let wanted = named.find_map(|it| it.get("region_name")).cloned();
        let matching = regions
            .into_iter()
            .filter(|it| it.get("region_name") == wanted.as_ref());
        self.settings.extend(matching.flatten());
        self.settings
    }
}

/// A name, or a mapping with a `name` and the `values` that differ there.
struct Region(Mapping);

impl<'de> Deserialize<'de> for Region {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let mut region = deserializer.deserialize_any(Mapping::default())?;
        let name = region.settings.remove("name");
        region
            .settings
            .extend(name.map(|name| ("region_name".into(), name)));
        Ok(Self(region))
    }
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

    fn visit_str<E>(mut self, name: &str) -> std::result::Result<Self, E> {
        self.settings.insert("name".into(), name.into());
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> std::result::Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let name = setting_name(&key);
            if name == "clouds" {
                self.clouds = map.next_value()?;
            } else if name == "regions" {
                self.regions = map.next_value::<Option<_>>()?.unwrap_or_default();
            } else if name == "auth" || name == "values" {
                self.settings.extend(map.next_value::<Self>()?.settings);
            } else if name == "name" || READ.iter().any(|prefix| name.starts_with(prefix)) {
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
