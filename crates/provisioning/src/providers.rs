//! From a provider spec to a provider, with the credentials that its Secret holds right now.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use noderepair_api::ProviderSpec;
use noderepair_cloud::{
    Connection, Environment, Error, ErrorKind, Provider, Result, SecretData, secret_keys,
};
use noderepair_runtime::{Kube, bounded};
use parking_lot::Mutex;

const MAX_CONNECTIONS: usize = 64;

#[async_trait]
pub trait Providers: Send + Sync {
    async fn get(&self, spec: &ProviderSpec) -> Result<Arc<dyn Provider>>;
}

pub(crate) struct SecretProviders {
    secrets: Api<Secret>,
    kube: Kube,
    environment: Environment,
    connections: Mutex<Connections>,
}

impl SecretProviders {
    pub fn new(kube: &Kube) -> Self {
        Self {
            secrets: Api::namespaced(kube.client.clone(), &kube.namespace),
            kube: kube.clone(),
            environment: Environment {
                cluster: Some(kube.client.clone()),
                ..Environment::default()
            },
            connections: Mutex::default(),
        }
    }
}

#[async_trait]
impl Providers for SecretProviders {
    /// Reads the Secret every time, so that a rotated token takes effect at once.
    async fn get(&self, spec: &ProviderSpec) -> Result<Arc<dyn Provider>> {
        let keys = secret_keys(spec)?;
        let Some(name) = spec.secret_name() else {
            let no_secret = SecretData::default();
            let connection =
                self.connections
                    .lock()
                    .reuse_or_open(spec, no_secret, &self.environment);
            return connection?.provider(spec);
        };
        let shown = format!("Secret {}/{name}", self.kube.namespace);
        let secret = self.kube.shared(&shown, bounded(self.secrets.get(name)));
        let secret = secret.await.map_err(|error| {
            if error.is_not_found() {
                let message = format!("{shown} does not exist; create it with the keys {keys}");
                Error::new(ErrorKind::Credentials, message)
            } else {
                let message = format!("cannot read {shown}: {error}");
                Error::new(ErrorKind::Unavailable, message).caused_by(error)
            }
        })?;
        let data = secret.data.into_iter().flatten();
        let data = data.map(|(key, value)| (key, value.0)).collect();
        let connection = self
            .connections
            .lock()
            .reuse_or_open(spec, data, &self.environment);
        connection
            .map_err(|error| Error::new(error.kind, format!("{shown}: {error}")))?
            .provider(spec)
    }
}

/// The most recently used first. Found by content, since a rate limit follows the credentials.
#[derive(Default)]
struct Connections(VecDeque<Open>);

struct Open {
    provider: &'static str,
    secret: SecretData,
    connection: Connection,
}

impl Connections {
    fn reuse_or_open(
        &mut self,
        spec: &ProviderSpec,
        secret: SecretData,
        environment: &Environment,
    ) -> Result<Connection> {
        let provider = spec.name();
        let same = |open: &Open| open.provider == provider && open.secret == secret;
        let position = self.0.iter().position(same);
        let connection = match position.and_then(|at| self.0.remove(at)) {
            Some(open) => open.connection,
            None => Connection::new(spec, &secret, environment)?,
        };
        self.0.push_front(Open {
            provider,
            secret,
            connection: connection.clone(),
        });
        self.0.truncate(MAX_CONNECTIONS);
        Ok(connection)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(connections: &mut Connections, token: usize) {
        let spec = serde_json::json!({"hetzner": {"secretRef": {"name": "hcloud"}}});
        let spec = serde_json::from_value(spec).unwrap();
        let secret = [
            ("token".into(), token.to_string().into_bytes()),
            ("endpoint".into(), b"http://127.0.0.1/v1".to_vec()),
        ];
        connections
            .reuse_or_open(&spec, secret.into(), &Environment::default())
            .unwrap();
    }

    #[test]
    fn a_connection_in_use_outlasts_any_number_of_rotated_ones() {
        let mut connections = Connections::default();
        for rotated in 1..200 {
            open(&mut connections, 0);
            open(&mut connections, rotated);
            assert_eq!(connections.0.len(), MAX_CONNECTIONS.min(rotated + 1));
        }
        assert_eq!(connections.0[1].secret["token"], b"0");
    }
}
