//! The list of API servers that kubeadm kept before Kubernetes 1.22. A dead one in it hangs joins.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::Client;
use noderepair_fleet::NodeView;
use noderepair_runtime::{ApiError, Collection, audit};
use serde_json::{Map, Value, json};

const CONFIG_MAP: &str = "kubeadm-config";
const KEY: &str = "ClusterStatus";
const ENDPOINTS: &str = "apiEndpoints";
const ATTEMPTS: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub enum Pruned {
    Done,
    /// Why the document could not be read. It was left untouched.
    Unparsable(String),
}

/// Removes the node's entry, if there is one. `addresses` are those that the node had.
///
/// The entry stays if it advertises an address that the present Node of this name has and the old
/// one had not, for then it is a successor's. A merely unknown address proves nothing: an API server
/// may advertise one that its Node does not list.
pub async fn prune_cluster_status(
    client: &Client,
    by: &str,
    node: &str,
    addresses: &[String],
) -> Result<Pruned, ApiError> {
    let maps = Collection::<ConfigMap>::within::<ConfigMap>(client, "kube-system");
    let nodes = Collection::<NodeView>::all::<Node>(client);
    let object = format!("kube-system/{CONFIG_MAP}");
    for _ in 0..ATTEMPTS {
        let map = maps.get(CONFIG_MAP).await?.unwrap_or_default();
        let Some(text) = map.data.as_ref().and_then(|data| data.get(KEY)) else {
            return Ok(Pruned::Done);
        };
        let present = nodes.get(node).await?;
        let successor = gained(addresses, &present.unwrap_or_default().addresses);
        let text = match without(text, node, &successor) {
            Ok(Some(text)) => text,
            Ok(None) => return Ok(Pruned::Done),
            Err(why) => {
                let flaw = format!("{KEY} in ConfigMap {object}: {why}");
                return Ok(Pruned::Unparsable(flaw));
            }
        };
        let patch = json!({
            "metadata": {"resourceVersion": map.metadata.resource_version},
            "data": {KEY: text},
        });
        let patched = maps.patch(CONFIG_MAP, patch).await;
        if !patched.as_ref().is_err_and(ApiError::is_conflict) {
            audit(by, "remove from ClusterStatus", node, &patched);
            return patched.map(|_| Pruned::Done);
        }
    }
    Err(ApiError::new(format!(
        "ConfigMap {object} changed during each of {ATTEMPTS} attempts to update it"
    )))
}

/// Nothing can be called new where the old addresses are unknown.
fn gained(old: &[String], present: &[String]) -> Vec<IpAddr> {
    let parse =
        |all: &[String]| -> Vec<IpAddr> { all.iter().filter_map(|it| it.parse().ok()).collect() };
    let (old, mut present) = (parse(old), parse(present));
    present.retain(|ip| !old.is_empty() && !old.contains(ip));
    present
}

/// The document in its proper form and without the node, or `None` if it needs no change.
/// Comments are lost, as they are whenever kubeadm writes it.
fn without(text: &str, node: &str, successor: &[IpAddr]) -> Result<Option<String>, String> {
    let document = noderepair_api::yaml::document(text.as_bytes());
    let document = document.map_err(|error| error.to_string())?;
    let mut status = mapping(document, "the document")?;

    // Some tools wrote every key in lower case, and the type under `typemeta`. The proper form wins.
    let mut endpoints = mapping(status.remove("apiendpoints"), "apiendpoints")?;
    endpoints.extend(mapping(status.remove(ENDPOINTS), ENDPOINTS)?);
    for endpoint in endpoints.values_mut().filter_map(Value::as_object_mut) {
        restore_case(endpoint, &["advertiseAddress", "bindPort"]);
    }
    let mut type_meta = mapping(status.remove("typemeta"), "typemeta")?;
    restore_case(&mut type_meta, &["apiVersion"]);
    restore_case(&mut status, &["apiVersion"]);
    for key in ["apiVersion", "kind"] {
        if let Some(value) = type_meta.remove(key).filter(|value| value != "") {
            status.entry(key).or_insert(value);
        }
    }
    if !type_meta.is_empty() {
        status.insert("typemeta".into(), type_meta.into());
    }

    let Some(entry) = endpoints.remove(node) else {
        return Ok(None);
    };
    let advertised = entry["advertiseAddress"].as_str().unwrap_or_default();
    if advertised.parse().is_ok_and(|ip| successor.contains(&ip)) {
        return Ok(None);
    }
    status.insert(ENDPOINTS.into(), endpoints.into());
    serde_saphyr::to_string(&status)
        .map(Some)
        .map_err(|error| error.to_string())
}

fn mapping(value: Option<Value>, what: &str) -> Result<Map<String, Value>, String> {
    match value {
        None | Some(Value::Null) => Ok(Map::new()),
        Some(Value::Object(map)) => Ok(map),
        Some(_) => Err(format!("{what} is not a mapping")),
    }
}

fn restore_case(map: &mut Map<String, Value>, keys: &[&str]) {
    for key in keys {
        if let Some(value) = map.remove(&key.to_lowercase()) {
            map.entry(*key).or_insert(value);
        }
    }
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated, text};
    use noderepair_sandbox::Sandbox;

    use super::*;

    const PROPER: &str = "\
# written by kubeadm
apiEndpoints:
  cp-1: # the first
    advertiseAddress: 10.0.0.1
    bindPort: 6443
  cp-10:
    advertiseAddress: fd00::10
    bindPort: 6443
apiVersion: kubeadm.k8s.io/v1beta2
kind: ClusterStatus
unknown: {Keep: ['no', '1.10', '0123', é]}
";
    const LOWER: &str = "\
typemeta: {kind: ClusterStatus, apiversion: kubeadm.k8s.io/v1beta2}
apiendpoints:
  cp-1: {advertiseaddress: 10.0.0.1, bindport: 6443}
  cp-10: {advertiseaddress: 'fd00::10', bindport: 6443}
unknown: {Keep: ['no', '1.10', '0123', é]}
";

    fn expected() -> Value {
        json!({
            "apiEndpoints": {"cp-10": {"advertiseAddress": "fd00::10", "bindPort": 6443}},
            "apiVersion": "kubeadm.k8s.io/v1beta2",
            "kind": "ClusterStatus",
            "unknown": {"Keep": ["no", "1.10", "0123", "é"]},
        })
    }

    #[test]
    fn only_the_entry_goes_from_either_form_in_any_dress() -> anyhow::Result<()> {
        let both = format!("{PROPER}apiendpoints: {{cp-1: {{}}, cp-10: {{bindport: 1}}}}\n");
        let split = LOWER.replace("  cp-10", "apiEndpoints:\n  cp-10");
        for form in [PROPER, LOWER, &both, &split] {
            for text in [
                form.into(),
                form.replace('\n', "\r\n"),
                format!("\u{feff}{form}"),
                format!("---\n{}", form.trim_end()),
            ] {
                let pruned = without(&text, "cp-1", &[])
                    .map_err(anyhow::Error::msg)?
                    .unwrap_or_default();
                assert_eq!(
                    serde_saphyr::from_str::<Value>(&pruned)?,
                    expected(),
                    "{text}"
                );
                assert_eq!(without(&pruned, "cp-1", &[]), Ok(None));
            }
        }
        Ok(())
    }

    #[test]
    fn an_absent_entry_needs_no_write() {
        for text in ["", "# nothing\n", "apiEndpoints:\n", PROPER, LOWER] {
            assert_eq!(without(text, "cp-2", &[]), Ok(None), "{text}");
        }
    }

    #[test]
    fn what_does_not_parse_is_reported() {
        for text in [
            "a: [",
            "- cp-1",
            "apiEndpoints: [cp-1]",
            "a: 1\na: 2",
            "a: 1\n---\nb: 2",
        ] {
            assert!(without(text, "cp-1", &[]).is_err(), "{text}");
        }
    }

    #[test]
    fn only_a_proven_successor_keeps_its_entry() {
        let stays = |old: &[String], present: &str| {
            without(PROPER, "cp-1", &gained(old, &[present.into()])) == Ok(None)
        };
        assert!(stays(&["10.0.0.9".into()], "10.0.0.1"));
        assert!(!stays(&["10.0.0.9".into()], "10.0.0.9"));
        assert!(!stays(&["10.0.0.1".into()], "10.0.0.1"));
        assert!(!stays(&[], "10.0.0.1"));
    }

    #[tokio::test]
    async fn the_config_map_loses_the_entry_and_keeps_its_other_keys() -> anyhow::Result<()> {
        let builder = Sandbox::builder()
            .workers(0)
            .without_crds()
            .without_operator();
        builder.run(async |sandbox| {
            let client = sandbox.client();
            assert_eq!(prune_cluster_status(&client, "test", "cp-1", &[]).await?, Pruned::Done);
            let maps = Collection::<ConfigMap>::within::<ConfigMap>(&client, "kube-system");
            let map = json!({"metadata": {"name": CONFIG_MAP}, "data": {KEY: LOWER, "Other": "kept"}});
            maps.create(CONFIG_MAP, &map).await?;
            assert_eq!(prune_cluster_status(&client, "test", "cp-1", &[]).await?, Pruned::Done);
            let data = maps.get(CONFIG_MAP).await?.and_then(|map| map.data).unwrap_or_default();
            assert_eq!(serde_saphyr::from_str::<Value>(&data[KEY])?, expected());
            assert_eq!(data["Other"], "kept");
            Ok(())
        }).await
    }

    #[test]
    fn a_damaged_document_is_rewritten_once_or_left_alone() {
        check(mutated(&[PROPER, LOWER]), |text| {
            if let Ok(Some(pruned)) = without(&text, "cp-1", &[]) {
                assert_eq!(without(&pruned, "cp-1", &[]), Ok(None), "{pruned}");
            }
        });
    }

    #[test]
    fn any_other_name_or_value_comes_through_unchanged() {
        check((text(), text()), |(name, value)| {
            let mut status = json!({ENDPOINTS: {&name: {"advertiseAddress": value}, "cp-1": {}}});
            let quoted = |it: char| match it {
                ' '..='~' => it.to_string(),
                _ => format!("\\U{:08x}", u32::from(it)),
            };
            let text: String = status.to_string().chars().map(quoted).collect();
            // YAML has limits of its own, such as on the length of a key.
            let Ok(pruned) = without(&text, "cp-1", &[]) else {
                return assert!(name.len() > 200, "{text}");
            };
            status[ENDPOINTS].as_object_mut().unwrap().remove("cp-1");
            let pruned = pruned.unwrap();
            assert_eq!(
                serde_saphyr::from_str::<Value>(&pruned).ok(),
                Some(status),
                "{pruned}"
            );
        });
    }
}
