//! Chooses the crashes of one repair.

use std::collections::BTreeSet;

use anyhow::Result;
use noderepair_sandbox::{condition, eventually};
use serde_json::Value;

use super::points::Point;
use super::scenario::Run;
use super::stepper::{Trace, step_through};

/// Crashes once at each of these points that the repair comes to.
pub async fn crash_at(run: &Run<'_>, points: &[Point]) -> Result<Trace> {
    let mut ahead = points.to_vec();
    step_through(run, async |point| {
        let index = ahead.iter().position(|it| it == point);
        Ok(index.map(|index| ahead.remove(index)).is_some())
    })
    .await
}

/// Crashes before and after every write, including those that only a crash brings about.
///
/// A write is let through if one of its kind has been crashed in the same state. Otherwise no
/// intent could ever be followed by its call.
pub async fn crash_throughout(run: &Run<'_>) -> Result<Trace> {
    let mut seen = BTreeSet::new();
    step_through(run, async |point| {
        let state = eventually("the state can be read", async || state(run).await.map(Some));
        Ok(seen.insert((point.write.clone(), point.side, state.await?)))
    })
    .await
}

/// How far the repair has come: which fields are set, without the times and IDs in them.
async fn state(run: &Run<'_>) -> Result<BTreeSet<String>> {
    let (repair, nodes, secrets) =
        tokio::try_join!(run.repair(), run.sb.list("nodes"), run.sb.list("secrets"))?;
    let repair = repair.unwrap_or_default();
    let name = |object: &Value| object["metadata"]["name"].to_string();
    let mut fields = BTreeSet::from([
        repair["status"]["phase"].to_string(),
        condition(&repair, "Succeeded")["reason"].to_string(),
        repair["metadata"]["finalizers"].to_string(),
    ]);
    fields.extend(secrets.iter().map(name));
    collect_fields(&repair["status"], "", &mut fields);
    for node in &nodes {
        let metadata = &node["metadata"];
        for part in [&node["spec"], &metadata["annotations"], &metadata["labels"]] {
            collect_fields(part, &name(node), &mut fields);
        }
    }
    Ok(fields)
}

fn collect_fields(value: &Value, path: &str, fields: &mut BTreeSet<String>) {
    fields.insert(path.into());
    for (key, child) in value.as_object().into_iter().flatten() {
        collect_fields(child, &format!("{path}/{key}"), fields);
    }
    for (index, child) in value.as_array().into_iter().flatten().enumerate() {
        collect_fields(child, &format!("{path}/{index}"), fields);
    }
}
