//! What k3s keeps about a node.

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use noderepair_runtime::{ApiError, Collection, audit, bounded};

const NAMESPACE: &str = "kube-system";

/// Deletes the Secret by which k3s would refuse a new machine of the same name. Call it before such
/// a machine joins: the Secret is found by name.
pub async fn remove_node_password(client: &Client, by: &str, node: &str) -> Result<(), ApiError> {
    let name = format!("{node}.node-password.k3s");
    let Some(uid) = uid_of(client, &name).await? else {
        return Ok(());
    };
    let secrets = Collection::<Secret>::within::<Secret>(client, NAMESPACE);
    let deleted = secrets.delete(&name, &uid, None).await;
    let object = format!("{NAMESPACE}/{name}");
    audit(by, "delete secret", &object, &deleted);
    deleted?;
    if uid_of(client, &name).await? == Some(uid) {
        return Err(ApiError::new(format!(
            "Secret {object} is still there after its deletion; a finalizer may hold it"
        )));
    }
    Ok(())
}

/// Fetches the metadata alone.
async fn uid_of(client: &Client, name: &str) -> Result<Option<String>, ApiError> {
    let secrets = Api::<Secret>::namespaced(client.clone(), NAMESPACE);
    let found = bounded(secrets.get_metadata_opt(name))
        .await
        .map_err(|error| error.context(format!("get Secret {NAMESPACE}/{name}")))?;
    Ok(found.and_then(|secret| secret.metadata.uid))
}

#[cfg(test)]
mod tests {
    use noderepair_sandbox::Sandbox;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn the_password_is_verified_gone() -> anyhow::Result<()> {
        let builder = Sandbox::builder()
            .workers(0)
            .without_crds()
            .without_operator();
        builder
            .run(async |sandbox| {
                let client = sandbox.client();
                let secrets = Collection::<Secret>::within::<Secret>(&client, NAMESPACE);
                let (plain, held) = ("a.node-password.k3s", "b.node-password.k3s");
                secrets
                    .create(plain, &json!({"metadata": {"name": plain}}))
                    .await?;
                secrets
                    .create(
                        held,
                        &json!({"metadata": {"name": held, "finalizers": ["example.com/hold"]}}),
                    )
                    .await?;
                for _ in 0..2 {
                    remove_node_password(&client, "test", "a").await?;
                    assert_eq!(secrets.get(plain).await?, None);
                }
                let outcome = remove_node_password(&client, "test", "b").await;
                assert!(outcome.is_err_and(|error| error.to_string().contains("still there")));
                Ok(())
            })
            .await
    }
}
