//! A Secret that the user supplies, with errors that name it and never quote it.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use noderepair_runtime::bounded;

use super::{BootstrapError, Result};

pub(super) struct Stored {
    shown: String,
    data: BTreeMap<String, ByteString>,
}

impl Stored {
    /// `content` says what to create the Secret with, should it be missing.
    pub async fn read(
        client: &kube::Client,
        namespace: &str,
        name: &str,
        content: &str,
    ) -> Result<Self> {
        let shown = format!("Secret {namespace}/{name}");
        let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
        let secret = bounded(secrets.get(name)).await.map_err(|error| {
            BootstrapError::new(if error.is_not_found() {
                format!("{shown} does not exist; create it with {content}")
            } else {
                format!("cannot read {shown}: {error}")
            })
            .caused_by(&error)
        })?;
        let data = secret.data.unwrap_or_default();
        Ok(Self { shown, data })
    }

    pub fn text(&self, key: &str) -> Result<&str> {
        let bytes = self.data.get(key).map(|value| value.0.as_slice());
        match str::from_utf8(bytes.unwrap_or_default()) {
            Ok(text) if !text.trim().is_empty() => Ok(text),
            Ok(_) => Err(self.flaw(key, "is missing or empty")),
            Err(_) => Err(self.flaw(key, "is not UTF-8 text; store it uncompressed")),
        }
    }

    pub fn flaw(&self, key: &str, problem: &str) -> BootstrapError {
        BootstrapError::new(format!("{}: key \"{key}\" {problem}", self.shown))
    }

    #[cfg(test)]
    pub fn of(entries: &[(&str, &str)]) -> Self {
        let entry = |&(key, value): &(&str, &str)| (key.into(), ByteString(value.into()));
        Self {
            shown: "Secret a/b".into(),
            data: entries.iter().map(entry).collect(),
        }
    }
}
