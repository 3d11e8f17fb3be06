//! The cordon, the out-of-service taint, and the label and annotations that keep load balancers and autoscalers away.
//!
//! Each goes on in the same write as an annotation that names its owner, and only its owner takes it
//! off. One that somebody else put there is used as it is, and left there.

use noderepair_api::keys;
use noderepair_fleet::{NodeView, Taint};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodePatch {
    Cordon,
    OutOfService,
    ScaleDownDisabled,
    /// Karpenter's counterpart.
    DoNotDisrupt,
    ExcludeFromLoadBalancers,
    /// Changes nothing but the Node's version.
    Cancelling,
}

impl NodePatch {
    /// What keeps any autoscaler from removing the node.
    pub const NO_SCALE_DOWN: [Self; 2] = [Self::ScaleDownDisabled, Self::DoNotDisrupt];
    pub const ALL: [Self; 6] = [
        Self::Cordon,
        Self::ExcludeFromLoadBalancers,
        Self::OutOfService,
        Self::ScaleDownDisabled,
        Self::DoNotDisrupt,
        Self::Cancelling,
    ];

    fn owner_key(self) -> &'static str {
        match self {
            Self::Cordon => keys::CORDONED_BY,
            Self::OutOfService => keys::TAINTED_BY,
            Self::ScaleDownDisabled => keys::SCALE_DOWN_DISABLED_BY,
            Self::DoNotDisrupt => keys::DO_NOT_DISRUPT_BY,
            Self::Cancelling => keys::CANCELLED_BY,
            Self::ExcludeFromLoadBalancers => keys::EXCLUDED_BY,
        }
    }

    /// The repair that applied this to the node.
    pub fn owner(self, node: &NodeView) -> Option<&str> {
        node.annotation(self.owner_key())
    }

    pub fn is_on(self, node: &NodeView) -> bool {
        match self {
            Self::Cordon => node.unschedulable,
            Self::OutOfService => node.has_taint(keys::OUT_OF_SERVICE),
            Self::ScaleDownDisabled => node.annotation(keys::SCALE_DOWN_DISABLED) == Some("true"),
            Self::DoNotDisrupt => node.annotation(keys::DO_NOT_DISRUPT) == Some("true"),
            Self::Cancelling => self.owner(node).is_some(),
            Self::ExcludeFromLoadBalancers => {
                node.labels.contains_key(keys::EXCLUDE_FROM_LOAD_BALANCERS)
            }
        }
    }

    fn write(self, node: &NodeView, owner: Option<&str>, patch: &mut Value) {
        let on = owner.is_some();
        patch["metadata"]["annotations"][self.owner_key()] = json!(owner);
        match self {
            Self::Cordon => patch["spec"]["unschedulable"] = json!(on.then_some(true)),
            Self::ScaleDownDisabled => {
                patch["metadata"]["annotations"][keys::SCALE_DOWN_DISABLED] =
                    json!(on.then_some("true"))
            }
            Self::DoNotDisrupt => {
                patch["metadata"]["annotations"][keys::DO_NOT_DISRUPT] = json!(on.then_some("true"))
            }
            Self::Cancelling => {}
            Self::ExcludeFromLoadBalancers => {
                patch["metadata"]["labels"][keys::EXCLUDE_FROM_LOAD_BALANCERS] =
                    json!(on.then_some("true"))
            }
            Self::OutOfService => {
                let ours = Taint {
                    key: keys::OUT_OF_SERVICE.into(),
                    value: "nodeshutdown".into(),
                    effect: "NoExecute".into(),
                    time_added: None,
                };
                let others = node.taints.iter().filter(|taint| taint.key != ours.key);
                patch["spec"]["taints"] =
                    json!(others.chain(on.then_some(&ours)).collect::<Vec<_>>());
            }
        }
    }
}

/// The merge patch that applies these, or takes them over from an earlier repair; `None` if all are there.
pub fn add(node: &NodeView, changes: &[NodePatch], owner: &str) -> Option<Value> {
    let wanted = changes.iter().filter(|change| {
        !change.is_on(node) || change.owner(node).is_some_and(|other| other != owner)
    });
    patch(node, wanted, Some(owner))
}

/// The merge patch that reverts what an owner applied; `None` if it has none.
pub fn remove(node: &NodeView, changes: &[NodePatch], owner: &str) -> Option<Value> {
    patch(
        node,
        changes
            .iter()
            .filter(|change| change.owner(node) == Some(owner)),
        None,
    )
}

fn patch<'a>(
    node: &NodeView,
    changes: impl Iterator<Item = &'a NodePatch>,
    owner: Option<&str>,
) -> Option<Value> {
    let mut patch = None;
    for change in changes {
        // The version ties the write to this very Node, and to the taints as they were read.
        let patch = patch
            .get_or_insert_with(|| json!({"metadata": {"resourceVersion": node.resource_version}}));
        change.write(node, owner, patch);
    }
    patch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn somebody_elses_cordon_is_neither_claimed_nor_lifted() {
        let node = NodeView {
            unschedulable: true,
            ..NodeView::default()
        };
        assert_eq!(add(&node, &[NodePatch::Cordon], "r"), None);
        assert_eq!(remove(&node, &NodePatch::ALL, "r"), None);
    }

    #[test]
    fn lifting_the_taint_keeps_every_other() {
        let taint = |key: &str| Taint {
            key: key.into(),
            effect: "NoExecute".into(),
            ..Taint::default()
        };
        let node = NodeView {
            taints: vec![taint("gpu"), taint(keys::OUT_OF_SERVICE)],
            annotations: vec![(keys::TAINTED_BY.into(), "r".into())],
            ..NodeView::default()
        };
        assert_eq!(
            remove(&node, &NodePatch::ALL, "r").unwrap()["spec"],
            json!({"taints": [{"key": "gpu", "effect": "NoExecute"}]})
        );
        assert_eq!(remove(&node, &NodePatch::ALL, "another"), None);
    }
}
