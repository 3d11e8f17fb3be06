//! Shortens the wait that follows a request whose answer a crash has lost.
//!
//! The operator gives such a request 15 s to show its effect, which would be most of a sweep's
//! time. Once it has started to wait and the cloud is at rest, the request is dated back instead.

use anyhow::Result;
use chrono::{DateTime, TimeDelta, Utc};
use kube::api::{Api, Patch, PatchParams};
use noderepair_api::NodeRepair;
use noderepair_sandbox::Sandbox;
use serde_json::{Value, json};

use crate::scaling::text;

const WAIT: TimeDelta = TimeDelta::seconds(15);

/// Dates back the requests that were made before the crash, and that are still waited for.
/// Says whether there were any.
pub async fn age(sb: &Sandbox, repair: &Value, crashed_at: DateTime<Utc>) -> Result<bool> {
    let mut status = repair["status"].clone();
    age_within(&mut status, crashed_at);
    let found = status != repair["status"];
    if found {
        let (name, version) = (
            &repair["metadata"]["name"],
            &repair["metadata"]["resourceVersion"],
        );
        let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
        Api::<NodeRepair>::all(sb.client())
            .patch_status(&text(name), &PatchParams::default(), &Patch::Merge(patch))
            .await?;
    }
    Ok(found)
}

fn age_within(value: &mut Value, crashed_at: DateTime<Utc>) {
    let is_answered = !(value["acceptedAt"].is_null() && value["providerID"].is_null());
    if let Ok(requested_at) = text(&value["requestedAt"]).parse::<DateTime<Utc>>()
        && !is_answered
        && (Utc::now() - WAIT..crashed_at).contains(&requested_at)
    {
        value["requestedAt"] = json!(requested_at - WAIT);
    }
    let age_child = |child| age_within(child, crashed_at);
    match value {
        Value::Object(fields) => fields.values_mut().for_each(age_child),
        Value::Array(items) => items.iter_mut().for_each(age_child),
        _ => {}
    }
}
