//! Finds the changes to a CRD that would refuse or lose what was stored under the old one.
//!
//! A stricter CEL rule cannot be told from a reworded one, so any new rule on an old field counts.

use serde_json::{Value, json};

use super::elements;
use crate::scaling::text;
use crate::support::merge;

const UPPER_BOUNDS: [&str; 4] = ["maximum", "maxLength", "maxItems", "maxProperties"];
const LOWER_BOUNDS: [&str; 4] = ["minimum", "minLength", "minItems", "minProperties"];
/// These may be dropped, but neither added nor changed.
const CONSTRAINTS: [&str; 6] = [
    "pattern",
    "format",
    "multipleOf",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "x-kubernetes-list-map-keys",
];
/// New rules on old fields that refuse nothing which a release accepted.
const HARMLESS_RULES: [&str; 6] = [
    // `limits.minReady`, whose counts keep their bounds.
    "type(self) == int ? (self >= 0 && self <= 1000000) : self.matches('^(100|[0-9]?[0-9])%$')",
    // The released rules, with more providers to choose from.
    "!has(self.replicas) || (has(self.provider) && (has(self.provider.hetzner) && \
     has(self.provider.hetzner.server) || has(self.provider.openstack) && \
     has(self.provider.openstack.server) || has(self.provider.proxmox) && \
     has(self.provider.proxmox.server) || has(self.provider.webhook) && \
     has(self.provider.webhook.server)))",
    "self.rollout.strategy == 'None' || (has(self.template) && has(self.provider) && \
     (has(self.provider.hetzner) && has(self.provider.hetzner.server) || \
     has(self.provider.openstack) && has(self.provider.openstack.server) || \
     has(self.provider.proxmox) && has(self.provider.proxmox.server) || \
     has(self.provider.webhook) && has(self.provider.webhook.server)))",
    "[has(self.aws), has(self.clusterApi), has(self.fenceAgent), has(self.hetzner), \
     has(self.openstack), has(self.proxmox), has(self.redfish), \
     has(self.webhook)].exists_one(set, set)",
    // No release has the fields that these are about.
    "!has(self.health.poweredOffFor) || has(self.provider)",
    "!has(self.cleanup.keepFailedFor) || duration(self.cleanup.keepFailedFor) == duration('0s') \
     || !has(self.provider) || !(has(self.provider.clusterApi) || has(self.provider.openstack) && \
     (has(self.provider.openstack.magnum) || has(self.provider.openstack.heat)))",
];
/// These may be added, but not dropped.
const ALLOWANCES: [&str; 3] = [
    "nullable",
    "x-kubernetes-int-or-string",
    "x-kubernetes-preserve-unknown-fields",
];

pub fn breaks(old: &Value, new: &Value) -> Vec<String> {
    let mut found = Vec::new();
    if old["spec"]["scope"] != new["spec"]["scope"] {
        found.push("the scope changed".into());
    }
    for was in elements(&old["spec"]["versions"]) {
        let name = was["name"].as_str().unwrap_or_default();
        let mut versions = elements(&new["spec"]["versions"]);
        match versions.find(|it| it["name"] == name && it["served"] == true) {
            Some(is) => {
                let [was, is] = [was, is].map(|it| &it["schema"]["openAPIV3Schema"]);
                compare(was, is, name, &mut found);
            }
            None => found.push(format!("{name}: no longer served")),
        }
    }
    found
}

fn compare(old: &Value, new: &Value, path: &str, found: &mut Vec<String>) {
    if new.is_null() {
        return found.push(format!("{path}: removed"));
    }
    found.extend(
        narrowings(old, new)
            .iter()
            .map(|it| format!("{path}: {it}")),
    );
    for (name, field) in old["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        compare(field, &new["properties"][name], &path, found);
    }
    for key in ["items", "additionalProperties"] {
        if old[key].is_object() {
            compare(&old[key], &new[key], &format!("{path}[]"), found);
        }
    }
}

fn narrowings(old: &Value, new: &Value) -> Vec<String> {
    let lacks = |list: &Value, item: &Value| elements(list).all(|it| it != item);
    let mut found = Vec::new();
    let is_widened = old["type"] == "integer" && new["x-kubernetes-int-or-string"] == true;
    if old["type"] != new["type"] && !is_widened {
        found.push("type changed".into());
    }
    if new["enum"].is_array()
        && (old["enum"].is_null() || elements(&old["enum"]).any(|it| lacks(&new["enum"], it)))
    {
        found.push("enum narrowed".into());
    }
    let required = elements(&new["required"]).filter(|it| lacks(&old["required"], it));
    found.extend(required.map(|field| format!("{field} newly required")));
    let rules = |schema: &Value| -> Vec<String> {
        let all = elements(&schema["x-kubernetes-validations"]);
        all.map(|it| text(&it["rule"])).collect()
    };
    let known = |rule: &String| rules(old).contains(rule) || HARMLESS_RULES.contains(&&**rule);
    let added = rules(new).into_iter().filter(|rule| !known(rule));
    found.extend(added.map(|rule| format!("new rule {rule}")));

    let bound = |schema: &Value, key: &str, open: f64| schema[key].as_f64().unwrap_or(open);
    let upper = UPPER_BOUNDS
        .iter()
        .filter(|key| bound(new, key, f64::MAX) < bound(old, key, f64::MAX));
    let lower = LOWER_BOUNDS
        .iter()
        .filter(|key| bound(new, key, f64::MIN) > bound(old, key, f64::MIN));
    let constraints = CONSTRAINTS
        .iter()
        .filter(|key| !new[key].is_null() && new[key] != old[key]);
    let allowances = ALLOWANCES
        .iter()
        .filter(|key| old[key] == true && new[key] != true);
    let tightened = upper.chain(lower).chain(constraints).chain(allowances);
    found.extend(tightened.map(|key| format!("{key} tightened")));
    found
}

/// What breaks when `change` is merged over the schema of a list's items.
fn breaks_of(change: Value) -> Vec<String> {
    let crd = |item: &Value| {
        let schema = json!({"properties": {"list": {"type": "array", "items": item}}});
        let version = json!({"name": "v1", "served": true, "schema": {"openAPIV3Schema": schema}});
        json!({"spec": {"scope": "Cluster", "versions": [version]}})
    };
    let old = json!({"type": "object", "required": ["mode"], "properties": {
        "mode": {"type": "string", "enum": ["On", "Off"]},
        "size": {"type": "integer", "minimum": 1, "maximum": 9, "nullable": true},
        "name": {"type": "string"},
    }});
    let mut new = old.clone();
    merge(&mut new, change);
    breaks(&crd(&old), &crd(&new))
}

#[test]
fn each_incompatible_change_is_named() {
    for (field, change, expected) in [
        ("name", json!(null), "removed"),
        ("name", json!({"type": "integer"}), "type changed"),
        ("name", json!({"enum": ["a"]}), "enum narrowed"),
        ("mode", json!({"enum": ["On", "Auto"]}), "enum narrowed"),
        ("size", json!({"minimum": 2}), "minimum tightened"),
        ("size", json!({"maximum": 8}), "maximum tightened"),
        ("size", json!({"nullable": null}), "nullable tightened"),
        ("name", json!({"maxLength": 63}), "maxLength tightened"),
        ("name", json!({"pattern": "^a"}), "pattern tightened"),
        (
            "size",
            json!({"x-kubernetes-validations": [{"rule": "self != 5"}]}),
            "new rule self != 5",
        ),
    ] {
        let found = breaks_of(json!({"properties": {field: change}}));
        assert_eq!(found, [format!("v1.list[].{field}: {expected}")]);
    }
    let found = breaks_of(json!({"required": ["mode", "name"]}));
    assert_eq!(found, [r#"v1.list[]: "name" newly required"#]);
    let served = |served| json!({"spec": {"versions": [{"name": "v1", "served": served}]}});
    let found = breaks(&served(true), &served(false));
    assert_eq!(found, ["v1: no longer served"]);
}

#[test]
fn additions_and_loosenings_are_compatible() {
    let found = breaks_of(json!({"required": null, "properties": {
        "mode": {"enum": ["On", "Off", "Auto"], "description": "Reworded."},
        "size": {"minimum": 0, "maximum": null},
        "extra": {"type": "object", "required": ["key"]},
    }}));
    assert!(found.is_empty(), "{found:?}");
}
