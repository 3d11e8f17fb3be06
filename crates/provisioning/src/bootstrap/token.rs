//! One short-lived bootstrap token for each launch.

use chrono::{DateTime, SecondsFormat, Utc};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Resource, ResourceExt};
use noderepair_api::keys;
use noderepair_runtime::{ApiError, bounded};
use rand::Rng;
use secrecy::SecretString;
use serde_json::json;

use super::{BootstrapError, Join, Result};

pub(super) const NAMESPACE: &str = "kube-system";
/// The group that kubeadm's own RBAC lets join.
pub(super) const JOIN_GROUP: &str = "system:bootstrappers:kubeadm:default-node-token";
pub(super) const DRY_RUN: PostParams = PostParams {
    dry_run: true,
    field_manager: None,
};
const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";
const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;
/// Kubernetes ignores this key of a token's Secret.
const CERTIFICATE_KEY: &str = "certificate-key";

/// A launch's permission to join.
pub(super) struct Token {
    /// As `id.secret`.
    pub text: SecretString,
    /// In hex. It encrypts the shared certificates, if the machine joins the control plane.
    pub certificate_key: Option<SecretString>,
    /// Makes an object go when the token does.
    pub owner: Option<OwnerReference>,
}

pub(super) struct Tokens {
    secrets: Api<Secret>,
}

impl Tokens {
    pub fn new(client: kube::Client) -> Self {
        Self {
            secrets: Api::namespaced(client, NAMESPACE),
        }
    }

    /// Rehearses a token's life by dry run.
    pub async fn check(&self) -> Result<()> {
        let join = Join {
            machine_name: "none",
            launch_token: &random_text(ID_LENGTH),
            expires: Utc::now(),
        };
        let secret = new_secret(&join)?;
        let name = secret.name_any();
        // These errors leave out the random name, so that a condition showing one stays still.
        let steady = |error: BootstrapError| BootstrapError {
            message: error.message.replace(&name, "<token>"),
            ..error
        };
        let created = bounded(self.secrets.create(&DRY_RUN, &secret)).await;
        created.map_err(|error| steady(failed("create", &error)))?;
        self.read(&name).await.map_err(steady)?;
        let dry_run = DeleteParams::default().dry_run();
        self.delete(&name, &dry_run).await.map(drop).map_err(steady)
    }

    /// The launch's token, valid until `join.expires` at least.
    pub async fn ensure(&self, join: &Join<'_>) -> Result<Token> {
        let fresh = new_secret(join)?;
        let name = fresh.name_any();
        let secret = match bounded(self.secrets.create(&PostParams::default(), &fresh)).await {
            Ok(created) => {
                audit("CreateBootstrapToken", &name, join.launch_token);
                created
            }
            // Either it exists already, or the reply was lost and it may.
            Err(error) => match self.read(&name).await {
                Ok(Some(existing)) => self.renew(existing, join).await?,
                _ => return Err(failed("create", &error)),
            },
        };
        let id = token_id(join.launch_token)?;
        match field(&secret, "token-secret") {
            Some(half) if half.len() == SECRET_LENGTH && is_token_text(half) => Ok(Token {
                text: format!("{id}.{half}").into(),
                certificate_key: field(&secret, CERTIFICATE_KEY).map(Into::into),
                owner: secret.owner_ref(&()),
            }),
            _ => Err(BootstrapError::new(format!(
                "Secret {NAMESPACE}/{name} has no valid token-secret; delete it to get a new one"
            ))),
        }
    }

    pub async fn revoke(&self, launch_token: &str) -> Result<()> {
        let name = secret_name(token_id(launch_token)?);
        let secret = self.read(&name).await?;
        let Some(secret) = secret.filter(|secret| belongs_to(secret, launch_token)) else {
            return Ok(());
        };
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: secret.uid(),
            resource_version: None,
        });
        if self.delete(&name, &params).await? {
            audit("DeleteBootstrapToken", &name, launch_token);
        }
        Ok(())
    }

    async fn renew(&self, secret: Secret, join: &Join<'_>) -> Result<Secret> {
        let name = secret.name_any();
        if !belongs_to(&secret, join.launch_token) {
            return Err(BootstrapError::new(format!(
                "Secret {NAMESPACE}/{name} is someone else's bootstrap token, with the ID that \
                 this launch needs; delete it if it is unused, or start the repair again"
            )));
        }
        let expires = field(&secret, "expiration").map(DateTime::parse_from_rfc3339);
        if matches!(expires, Some(Ok(at)) if at.timestamp() >= join.expires.timestamp()) {
            return Ok(secret);
        }
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": secret.resource_version()},
            "stringData": {"expiration": expiration(join)},
        }));
        let renewed = bounded(self.secrets.patch(&name, &PatchParams::default(), &patch)).await;
        let renewed = renewed.map_err(|error| failed("patch", &error))?;
        audit("ExtendBootstrapToken", &name, join.launch_token);
        Ok(renewed)
    }

    async fn read(&self, name: &str) -> Result<Option<Secret>> {
        let secret = bounded(self.secrets.get_opt(name)).await;
        secret.map_err(|error| failed("get", &error))
    }

    /// Whether there was anything to delete.
    async fn delete(&self, name: &str, params: &DeleteParams) -> Result<bool> {
        match bounded(self.secrets.delete(name, params)).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_not_found() => Ok(false),
            Err(error) => Err(failed("delete", &error)),
        }
    }
}

fn new_secret(join: &Join<'_>) -> Result<Secret> {
    let id = token_id(join.launch_token)?;
    let description = format!("Lets {} join. Made by noderepair.", join.machine_name);
    let data = [
        ("token-id", id),
        ("token-secret", &random_text(SECRET_LENGTH)),
        (CERTIFICATE_KEY, &hex::encode(rand::random::<[u8; 32]>())),
        ("expiration", &expiration(join)),
        ("description", &description),
        ("usage-bootstrap-authentication", "true"),
        ("usage-bootstrap-signing", "true"),
        ("auth-extra-groups", JOIN_GROUP),
    ]
    .map(|(key, value)| (key.to_owned(), ByteString(value.into())));
    Ok(Secret {
        metadata: ObjectMeta {
            name: Some(secret_name(id)),
            labels: Some([(keys::LAUNCH.into(), join.launch_token.into())].into()),
            ..ObjectMeta::default()
        },
        type_: Some("bootstrap.kubernetes.io/token".into()),
        data: Some(data.into()),
        ..Secret::default()
    })
}

/// Derived from the launch, so that a restarted operator finds the token that it made.
fn token_id(launch_token: &str) -> Result<&str> {
    let id = launch_token.get(..ID_LENGTH);
    id.filter(|_| is_token_text(launch_token)).ok_or_else(|| {
        BootstrapError::new(format!(
            "launch token {launch_token:?} must be {ID_LENGTH} or more characters of a-z and 0-9"
        ))
    })
}

fn secret_name(id: &str) -> String {
    format!("bootstrap-token-{id}")
}

fn expiration(join: &Join<'_>) -> String {
    join.expires.to_rfc3339_opts(SecondsFormat::Secs, true)
}

fn belongs_to(secret: &Secret, launch_token: &str) -> bool {
    secret.labels().get(keys::LAUNCH).map(String::as_str) == Some(launch_token)
}

fn field<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(&secret.data.as_ref()?.get(key)?.0).ok()
}

pub(super) fn is_token_text(text: &str) -> bool {
    text.bytes().all(|byte| ALPHABET.contains(&byte))
}

/// `rand::rng` is a cryptographic generator, seeded by the operating system.
fn random_text(length: usize) -> String {
    let mut rng = rand::rng();
    let pick = |_| char::from(ALPHABET[rng.random_range(..ALPHABET.len())]);
    (0..length).map(pick).collect()
}

fn failed(verb: &str, error: &ApiError) -> BootstrapError {
    BootstrapError::new(format!(
        "cannot {verb} a bootstrap token: {error}; kubeadm bootstrap needs get, create, patch \
         and delete on Secrets in {NAMESPACE}"
    ))
    .caused_by(error)
}

fn audit(action: &str, secret: &str, launch: &str) {
    tracing::info!(target: "audit", action, namespace = NAMESPACE, secret, launch);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(launch_token: &str) -> Join<'_> {
        Join {
            machine_name: "worker-a",
            launch_token,
            expires: DateTime::from_timestamp(1_800_000_000, 5).unwrap(),
        }
    }

    #[test]
    fn a_token_takes_its_id_from_the_launch_and_its_secret_from_chance() {
        let launch = "abc123def456ghi789jk";
        let [first, second] = [(); 2].map(|()| new_secret(&join(launch)).unwrap());
        assert_eq!(first.name_any(), "bootstrap-token-abc123");
        assert_eq!(field(&first, "expiration"), Some("2027-01-15T08:00:00Z"));
        let half = field(&first, "token-secret").unwrap();
        assert!(half.len() == 16 && is_token_text(half));
        assert_ne!(Some(half), field(&second, "token-secret"));
        assert_ne!(
            field(&first, CERTIFICATE_KEY),
            field(&second, CERTIFICATE_KEY)
        );
        assert!(belongs_to(&first, launch));
        assert!(!belongs_to(&first, "abc123zzzzzzzzzzzzzz"));
    }

    #[test]
    fn a_malformed_launch_token_makes_no_secret() {
        for launch in ["", "abc", "ABCDEFGH", "abcde€", "abcdef/x"] {
            assert!(new_secret(&join(launch)).is_err(), "{launch}");
        }
    }
}
