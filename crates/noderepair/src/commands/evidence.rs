//! `noderepair evidence`.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use noderepair_api::conditions::{from_k8s, moment};
use noderepair_api::{keys, printable};
use noderepair_provisioning::evidence::{OCCASION, PARTS};
use serde_json::json;

use super::Session;
use super::output::Exit;

#[derive(clap::Args)]
pub struct Options {
    /// A NodeRepair, or else a node, a machine that never joined, or the NodeSet that launched it.
    #[arg(value_parser = super::repair_name)]
    name: String,
}

pub async fn run(session: &Session, options: Options) -> Result<Exit> {
    let (name, value) = (&options.name, keys::label_value(&options.name));
    let labelled =
        |selector: String| async move { session.own::<Secret>().labels(&selector).list().await };
    let mut secrets = labelled(format!("{}={value}", keys::EVIDENCE)).await?;
    if secrets.is_empty() {
        secrets = labelled(format!("{},{}={value}", keys::EVIDENCE, keys::NODE)).await?;
    }
    ensure!(
        !secrets.is_empty(),
        "namespace {} has no evidence of {name}; it is saved only if the NodeSet has repair.evidence, and goes with its repair",
        session.namespace
    );
    secrets.sort_by_key(|it| (it.creation_timestamp(), it.name_any()));
    let (mut lines, mut entries) = (Vec::new(), Vec::new());
    for secret in &secrets {
        let saved_at = secret
            .metadata
            .creation_timestamp
            .as_ref()
            .map(|it| moment(from_k8s(it)))
            .unwrap_or_default();
        let node = secret.labels().get(keys::NODE).cloned().unwrap_or_default();
        let occasion = printable(
            secret
                .annotations()
                .get(OCCASION)
                .map_or("", String::as_str),
        );
        lines.push(format!(
            "Evidence of {node}, saved at {saved_at}, before {occasion}"
        ));
        let mut entry = json!({"node": node, "savedAt": saved_at, "before": occasion});
        for part in PARTS {
            let bytes = secret
                .data
                .as_ref()
                .and_then(|it| it.get(part))
                .map_or(&[][..], |it| &it.0);
            let text = String::from_utf8_lossy(bytes);
            lines.push(format!("{part}:"));
            lines.extend(text.lines().map(|it| format!("  {}", printable(it))));
            entry[part] = text.into();
        }
        lines.push(String::new());
        entries.push(entry);
    }
    lines.pop();
    session
        .output
        .result(&json!({"evidence": entries}), &lines)?;
    Ok(Exit::Good)
}
