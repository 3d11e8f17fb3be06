//! The labels and taints that a launched Node gets from its template.
//!
//! Labels are kept as the template has them. A taint is given once: an agent lifts its start-up
//! taint when it is ready, and putting that back would evict the node's pods.

use noderepair_api::{Given, Launch, NodeSet, TemplateTaint, keys};
use noderepair_fleet::{NodeView, Taint};
use serde_json::{Value, json};

/// What the operator last gave the node; `None` if it never gave it anything.
pub fn of(node: &NodeView) -> Option<Given> {
    serde_json::from_str(node.annotation(keys::GIVEN)?).ok()
}

/// The merge patch that gives the node `wanted`, and takes back what it was given before.
pub fn patch(node: &NodeView, wanted: &Given) -> Value {
    // A record that cannot be read still shows that the node has had its taints.
    patch_since(node, wanted, node.annotation(keys::GIVEN).is_some())
}

/// The same for a Node that is being adopted, which may have registered with its taints.
pub fn first_patch(node: &NodeView, launch: &Launch, set: Option<&NodeSet>) -> Value {
    let bootstrap = set.and_then(|set| Some(&set.spec.template.as_ref()?.bootstrap));
    let registered_with_them = if set.is_some_and(|it| it.spec.template_hash() == launch.template) {
        bootstrap.is_some_and(|it| it.custom.is_none())
    } else {
        // The template has changed since, and only kubeadm's launches have a token.
        launch.has_join_token || (node.is_k3s() && bootstrap.is_some_and(|it| it.k3s.is_some()))
    };
    if registered_with_them {
        patch_since(node, &launch.given, true)
    } else {
        patch(node, &launch.given)
    }
}

/// `had_taints` says whether a node without a readable record has had those of `wanted`.
fn patch_since(node: &NodeView, wanted: &Given, had_taints: bool) -> Value {
    let before = of(node).unwrap_or_else(|| Given {
        taints: Vec::from_iter(wanted.taints.iter().filter(|_| had_taints).cloned()),
        ..Given::default()
    });
    let dropped = before.labels.keys().map(|key| (key.clone(), Value::Null));
    let given = wanted
        .labels
        .iter()
        .map(|(key, it)| (key.clone(), json!(it)));
    let labels: serde_json::Map<_, _> = dropped.chain(given).collect();
    let mut patch = json!({"metadata": {"uid": node.uid, "labels": labels, "annotations": {keys::GIVEN: json!(wanted).to_string()}}});
    if before.taints != wanted.taints {
        patch["spec"]["taints"] = json!(edited(&node.taints, &before.taints, &wanted.taints));
        // The whole list is written, so it must be the one that was read.
        patch["metadata"]["resourceVersion"] = json!(node.resource_version);
    }
    patch
}

/// A Node's taints, once the difference between two templates has been applied to them.
fn edited(present: &[Taint], before: &[TemplateTaint], wanted: &[TemplateTaint]) -> Vec<Taint> {
    let effect = |taint: &TemplateTaint| format!("{:?}", taint.effect);
    let is = |ours: &TemplateTaint, it: &Taint| ours.key == it.key && effect(ours) == it.effect;
    let among = |list: &[TemplateTaint], it: &Taint| list.iter().any(|ours| is(ours, it));
    let mut taints = present.to_vec();
    taints.retain(|it| among(wanted, it) || !among(before, it));
    for changed in wanted.iter().filter(|taint| !before.contains(taint)) {
        if let Some(taint) = taints.iter_mut().find(|it| is(changed, it)) {
            taint.value.clone_from(&changed.value);
            continue;
        }
        let taint = Taint {
            key: changed.key.clone(),
            value: changed.value.clone(),
            effect: effect(changed),
            time_added: None,
        };
        // Agents know their taint by its key, so another effect does not make it a new one.
        let key_was_lifted = before.iter().any(|it| it.key == taint.key)
            && present.iter().all(|it| it.key != taint.key);
        if !key_was_lifted && !among(before, &taint) {
            taints.push(taint);
        }
    }
    taints
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From words such as `key=value:Execute@time`.
    fn taints<T: serde::de::DeserializeOwned>(words: &str) -> Vec<T> {
        let taint = |word: &str| {
            let mut parts = word.split('@');
            let (word, time) = (parts.next().unwrap(), parts.next());
            let (name, effect) = word.split_once(':').unwrap_or((word, "Execute"));
            let (key, value) = name.split_once('=').unwrap_or((name, ""));
            json!({"key": key, "value": value, "effect": format!("No{effect}"), "timeAdded": time})
        };
        serde_json::from_value(words.split_whitespace().map(taint).collect()).unwrap()
    }

    fn given(words: &str) -> Given {
        Given {
            labels: [("pool".into(), "a".into())].into(),
            taints: taints(words),
        }
    }

    fn node(record: Option<String>, present: &str) -> NodeView {
        NodeView {
            annotations: Vec::from_iter(record.map(|it| (keys::GIVEN.into(), it))),
            taints: taints(present),
            ..NodeView::default()
        }
    }

    fn after(node: &NodeView, patch: &Value) -> Vec<Taint> {
        assert_eq!(patch["metadata"]["labels"]["pool"], "a");
        serde_json::from_value(patch["spec"]["taints"].clone()).unwrap_or(node.taints.clone())
    }

    #[test]
    fn an_edit_applies_only_its_difference_and_a_lifted_taint_stays_off() {
        for (before, present, wanted, expected) in [
            ("a", "", "a", ""),
            ("a", "", "a b", "b"),
            ("a b", "b", "a", ""),
            ("a b", "b", "b a", "b"),
            ("a=1", "", "a=2", ""),
            ("a:Schedule", "", "a", ""),
            ("a:Schedule", "a:Schedule", "a", "a"),
            (
                "a=1 a:Schedule",
                "a:Schedule",
                "a=2 a:Schedule",
                "a:Schedule",
            ),
            ("a=1", "a=1@noon", "a=2", "a=2@noon"),
            ("a=1", "x@ten a=own@noon", "a=1 b", "x@ten a=own@noon b"),
            ("", "a@noon", "a", "a@noon"),
            ("a", "a a:Schedule", "", "a:Schedule"),
        ] {
            let node = node(Some(json!(given(before)).to_string()), present);
            let found = after(&node, &patch(&node, &given(wanted)));
            assert_eq!(found, taints(expected), "{before} to {wanted} on {present}");
        }
        let garbled = node(Some("{".into()), "");
        assert_eq!(after(&garbled, &patch(&garbled, &given("a"))), []);
    }

    #[test]
    fn adoption_adds_taints_only_where_the_node_did_not_register_with_them() {
        let kubeadm = json!({"kubeadm": {}});
        let k3s = json!({"k3s": {"secretRef": {"name": "k3s"}}});
        let custom = json!({"custom": {"userData": "join"}});
        let set = |bootstrap: &Value| {
            let spec = json!({"selector": {}, "template": {"bootstrap": bootstrap}});
            NodeSet::new("a", serde_json::from_value(spec).unwrap())
        };
        for (launched_by, now, recorded, expected) in [
            (&kubeadm, &kubeadm, false, ""),
            (&k3s, &k3s, false, ""),
            (&custom, &custom, false, "a"),
            (&custom, &custom, true, ""),
            (&kubeadm, &custom, false, ""),
            (&custom, &kubeadm, false, "a"),
        ] {
            let launch = Launch {
                given: given("a"),
                template: set(launched_by).spec.template_hash(),
                has_join_token: *launched_by == kubeadm,
                ..Launch::default()
            };
            let node = node(recorded.then(|| json!(launch.given).to_string()), "");
            let patch = first_patch(&node, &launch, Some(&set(now)));
            assert_eq!(after(&node, &patch), taints(expected), "{launched_by}");
        }
    }
}
