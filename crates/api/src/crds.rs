//! The CustomResourceDefinitions, as `crds/` holds them.

use itertools::Itertools;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::{NodeRepair, NodeRepairTemplate, NodeSet};

/// Each definition, with the name of its file.
pub fn crds() -> Vec<(&'static str, Value)> {
    let mut node_set = json!(NodeSet::crd());
    root(&mut node_set)["x-kubernetes-validations"] = json!([{
        // The name becomes a label's value, and the start of each machine's name.
        "rule": "size(self.metadata.name) <= 54",
        "message": "metadata.name must be at most 54 characters long",
    }]);

    let mut node_repair = json!(NodeRepair::crd());
    let schema = root(&mut node_repair);
    schema["properties"]["spec"]["default"] = json!({"dryRun": false});
    schema["required"] = json!([]);

    for crd in [&mut node_repair, &mut node_set] {
        let status = &mut root(crd)["properties"]["status"];
        walk(status, &|schema| drop(schema.remove("default")));
        // Without this, kstatus would call an object that the operator has not seen yet current.
        status["default"] = json!({"observedGeneration": -1});
        normalize(root(crd));
    }
    // A null would take the default, and an unset template variable would make a dry run real.
    let spec = &mut root(&mut node_repair)["properties"]["spec"];
    spec["properties"]["dryRun"]["nullable"] = json!(true);
    if let Value::Array(rules) = &mut spec["x-kubernetes-validations"] {
        rules.push(json!({"rule": "has(self.dryRun)", "message": "dryRun must be true or false, not empty", "fieldPath": ".dryRun"}));
    }
    let mut template = json!(NodeRepairTemplate::crd());
    normalize(root(&mut template));
    vec![
        ("noderepairs.yaml", node_repair),
        ("noderepairtemplates.yaml", template),
        ("nodesets.yaml", node_set),
    ]
}

pub fn render_crd(crd: &Value) -> Result<String, impl std::error::Error + use<>> {
    serde_saphyr::to_string(crd)
}

fn root(crd: &mut Value) -> &mut Value {
    &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

/// Calls `visit` on a schema and on every schema inside it.
fn walk(schema: &mut Value, visit: &impl Fn(&mut serde_json::Map<String, Value>)) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    visit(schema);
    for (keyword, inner) in schema {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(properties)) => properties
                .values_mut()
                .for_each(|property| walk(property, visit)),
            ("items" | "additionalProperties", inner) => walk(inner, visit),
            _ => {}
        }
    }
}

/// Removes what Rust's types leave in a schema and Kubernetes has no use for.
fn normalize(schema: &mut Value) {
    walk(schema, &|schema| {
        // A null is then dropped on the way in, so that no rule has to allow for one.
        schema.remove("nullable");
        if let Some(Value::Array(values)) = schema.get_mut("enum") {
            values.retain(|value| !value.is_null());
        }
        if schema.get("required") == Some(&json!([])) {
            schema.remove("required");
        }
        let format = schema.get("format").and_then(Value::as_str);
        if format.is_some_and(|format| format.starts_with("uint")) {
            schema.insert("format".into(), json!("int32"));
        }
        // Doc comments are wrapped for Rust; `kubectl explain` wraps for itself.
        if let Some(Value::String(text)) = schema.get_mut("description") {
            let mut paragraphs = text.split("\n\n").map(|it| it.replace('\n', " "));
            *text = paragraphs.join("\n\n");
        }
    });
}
