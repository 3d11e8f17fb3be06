//! Hands the shared certificates to one joining machine, as `kubeadm init --upload-certs` does.

use std::collections::BTreeMap;
use std::fmt::Debug;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use k8s_openapi::{ByteString, NamespaceResourceScope};
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use noderepair_runtime::{ApiError, bounded};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::certificates::Certificates;
use super::token::{DRY_RUN, JOIN_GROUP, NAMESPACE, Token};
use super::{BootstrapError, Result};

const SECRET: &str = "kubeadm-certs";
const ROLE: &str = "kubeadm:kubeadm-certs";
const RBAC: &str = "rbac.authorization.k8s.io";

/// Verifies by dry run that the operator may let a joining machine read the upload.
pub(super) async fn rehearse(client: &Client) -> Result<()> {
    allow_reading(client, &DRY_RUN).await
}

/// Replaces any earlier upload, and returns the key that opens this one.
pub(super) async fn publish<'a>(
    client: &Client,
    certificates: &Certificates,
    token: &'a Token,
) -> Result<&'a SecretString> {
    let unusable = || {
        BootstrapError::new("the launch's bootstrap token has no valid certificate-key; delete its Secret in kube-system to get a new one".into())
    };
    let key = token.certificate_key.as_ref().ok_or_else(unusable)?;
    let mut secret = Secret {
        metadata: named(SECRET),
        data: Some(encrypt(certificates, key).ok_or_else(unusable)?),
        ..Secret::default()
    };
    secret.owner_references_mut().extend(token.owner.clone());
    allow_reading(client, &PostParams::default()).await?;

    // Made anew, so that garbage collection after an earlier token cannot take this one.
    let secrets = Api::<Secret>::namespaced(client.clone(), NAMESPACE);
    match bounded(secrets.delete(SECRET, &DeleteParams::default())).await {
        Err(error) if !error.is_not_found() => return Err(failed("Secret", SECRET, &error)),
        _ => {}
    }
    let created = bounded(secrets.create(&PostParams::default(), &secret)).await;
    created.map_err(|error| failed("Secret", SECRET, &error))?;
    tracing::info!(target: "audit", action = "UploadCertificates", namespace = NAMESPACE, secret = SECRET);
    Ok(key)
}

/// Each value is its nonce, its ciphertext and its tag. An empty one stays empty.
fn encrypt(
    certificates: &Certificates,
    hex_key: &SecretString,
) -> Option<BTreeMap<String, ByteString>> {
    let key = hex::decode(hex_key.expose_secret()).ok()?;
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).ok()?);
    let mut data = BTreeMap::new();
    for (&name, text) in &certificates.0 {
        let mut bytes = text.expose_secret().as_bytes().to_vec();
        if !bytes.is_empty() {
            let nonce: [u8; NONCE_LEN] = rand::random();
            let unique = Nonce::assume_unique_for_key(nonce);
            key.seal_in_place_append_tag(unique, Aad::empty(), &mut bytes)
                .ok()?;
            bytes.splice(..0, nonce);
        }
        data.insert(name.to_owned(), ByteString(bytes));
    }
    Some(data)
}

async fn allow_reading(client: &Client, params: &PostParams) -> Result<()> {
    let role = Role {
        metadata: named(ROLE),
        rules: Some(vec![PolicyRule {
            api_groups: Some(vec![String::new()]),
            resources: Some(vec!["secrets".into()]),
            resource_names: Some(vec![SECRET.into()]),
            verbs: vec!["get".into()],
            ..PolicyRule::default()
        }]),
    };
    let binding = RoleBinding {
        metadata: named(ROLE),
        role_ref: RoleRef {
            api_group: RBAC.into(),
            kind: "Role".into(),
            name: ROLE.into(),
        },
        subjects: Some(vec![Subject {
            kind: "Group".into(),
            name: JOIN_GROUP.into(),
            ..Subject::default()
        }]),
    };
    create_if_absent(client, params, &role).await?;
    create_if_absent(client, params, &binding).await
}

/// kubeadm's own upload leaves the same objects behind, and those are kept as they are.
async fn create_if_absent<K>(client: &Client, params: &PostParams, object: &K) -> Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    K: Clone + Debug + Serialize + DeserializeOwned,
{
    let api = Api::<K>::namespaced(client.clone(), NAMESPACE);
    let name = object.name_any();
    let failed = |error| failed(&K::kind(&()), &name, &error);
    if bounded(api.get_opt(&name)).await.map_err(failed)?.is_none() {
        match bounded(api.create(params, object)).await {
            // A dry run makes no Role, and a binding is checked against its Role.
            Err(error) if params.dry_run && error.is_not_found() => {}
            created => drop(created.map_err(failed)?),
        }
    }
    Ok(())
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta {
        name: Some(name.into()),
        ..ObjectMeta::default()
    }
}

fn failed(kind: &str, name: &str, error: &ApiError) -> BootstrapError {
    BootstrapError::new(format!(
        "cannot write {kind} {NAMESPACE}/{name}: {error}; a control-plane join needs get and \
         create on Roles, RoleBindings and Secrets in {NAMESPACE}, and delete on Secrets"
    ))
    .caused_by(error)
}
