//! Which node a daemon is tied to. Rook names it by a label of the administrator's choice, whose
//! value need not be the Node's name.

use std::collections::BTreeMap;

use itertools::Itertools;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodSpec};
use kube::Client;
use noderepair_api::keys;
use noderepair_runtime::{ApiError, Collection};

/// What ties a daemon to one machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pin {
    /// The `kubernetes.io/hostname` label that it requires, if it requires one.
    pub hostname: Option<String>,
    /// Every label value and Node name that it asks for.
    pub values: Vec<String>,
    /// A Node may run it if it meets any of these.
    pub selectors: Vec<Selector>,
    /// The Nodes that it may belong to. Empty once its own is gone.
    pub nodes: Vec<String>,
    /// The PersistentVolumeClaim with an OSD's data, unless that is on a plain device.
    pub claim: Option<String>,
}

/// For a list of Nodes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Selector {
    pub labels: String,
    pub fields: String,
}

impl Pin {
    /// `None` if the pod may run anywhere.
    pub fn of(pod: &PodSpec) -> Option<Self> {
        let equal = |key: &str, value: &String| NodeSelectorRequirement {
            key: key.into(),
            operator: "In".into(),
            values: Some(vec![value.clone()]),
        };
        let affinity = || {
            let affinity = pod.affinity.as_ref()?.node_affinity.as_ref()?;
            let required = &affinity.required_during_scheduling_ignored_during_execution;
            Some(required.as_ref()?.node_selector_terms.clone())
        };
        let mut terms = affinity().unwrap_or_else(|| vec![NodeSelectorTerm::default()]);
        for term in &mut terms {
            let selected = pod.node_selector.iter().flatten();
            let labels = term.match_expressions.get_or_insert_default();
            labels.extend(selected.map(|(key, value)| equal(key, value)));
            let fields = term.match_fields.get_or_insert_default();
            fields.extend(pod.node_name.iter().map(|it| equal("metadata.name", it)));
        }
        terms.retain(|term| requirements(term).next().is_some());
        let hostname = sole_hostname(terms.first()?);
        let wanted = terms.iter().flat_map(requirements);
        Some(Self {
            hostname: hostname
                .filter(|_| terms.iter().all(|term| sole_hostname(term) == hostname))
                .cloned(),
            values: wanted
                .filter(|it| it.operator == "In")
                .flat_map(|it| it.values.clone().unwrap_or_default())
                .collect(),
            selectors: terms.iter().map(Selector::of).collect(),
            ..Self::default()
        })
    }
}

fn requirements(term: &NodeSelectorTerm) -> impl Iterator<Item = &NodeSelectorRequirement> {
    let both = term.match_expressions.iter().chain(&term.match_fields);
    both.flatten()
}

fn sole_hostname(term: &NodeSelectorTerm) -> Option<&String> {
    requirements(term).find_map(|it| match it.values.as_deref()? {
        [value] if it.key == keys::HOSTNAME && it.operator == "In" => Some(value),
        _ => None,
    })
}

impl Selector {
    fn of(term: &NodeSelectorTerm) -> Self {
        let values = |it: &NodeSelectorRequirement| it.values.clone().unwrap_or_default().join(",");
        let label = |it: &NodeSelectorRequirement| match it.operator.as_str() {
            "In" => format!("{} in ({})", it.key, values(it)),
            "NotIn" => format!("{} notin ({})", it.key, values(it)),
            "Gt" => format!("{}>{}", it.key, values(it)),
            "Lt" => format!("{}<{}", it.key, values(it)),
            "DoesNotExist" => format!("!{}", it.key),
            _ => it.key.clone(),
        };
        // Kubernetes allows a field exactly one value.
        let field = |it: &NodeSelectorRequirement| match it.operator.as_str() {
            "In" => format!("{}={}", it.key, values(it)),
            _ => format!("{}!={}", it.key, values(it)),
        };
        Self {
            labels: term.match_expressions.iter().flatten().map(label).join(","),
            fields: term.match_fields.iter().flatten().map(field).join(","),
        }
    }
}

/// Asks the API server once for each selector, which the OSDs of a host share.
#[derive(Default)]
pub(super) struct Matches(BTreeMap<Selector, Vec<String>>);

impl Matches {
    pub async fn of(&mut self, client: &Client, pin: &Pin) -> Result<Vec<String>, ApiError> {
        let mut names = Vec::new();
        for selector in &pin.selectors {
            if !self.0.contains_key(selector) {
                let nodes = Collection::nodes(client)
                    .labels(&selector.labels)
                    .fields(&selector.fields);
                let found = nodes.list().await?.into_iter().map(|node| node.name);
                self.0.insert(selector.clone(), found.collect());
            }
            names.extend(self.0.get(selector).into_iter().flatten().cloned());
        }
        Ok(names.into_iter().sorted().dedup().collect())
    }
}
