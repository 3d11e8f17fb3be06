//! What the commands' tests share.

use noderepair_api::{NodeRepair, NodeSetSpec};
use serde_json::{Value, from_value, json};

pub const TIME: &str = "2026-01-01T00:00:00Z";

/// The repair `r` of node `n`.
pub fn repair(trigger: &str, status: Value) -> NodeRepair {
    let spec = from_value(json!({"nodeName": "n", "trigger": trigger})).unwrap();
    NodeRepair {
        status: from_value(status).unwrap(),
        ..NodeRepair::new("r", spec)
    }
}

pub fn set_spec(mut spec: Value) -> NodeSetSpec {
    spec["selector"] = json!({"matchLabels": {"pool": "workers"}});
    from_value(spec).unwrap()
}
