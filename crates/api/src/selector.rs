//! A label selector whose schema refuses what would select every node, or be misread.

use std::collections::BTreeMap;

use kube::core::{Expression, Selector, SelectorExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Labels, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.matchLabels) && size(self.matchLabels) > 0) || (has(self.matchExpressions) && size(self.matchExpressions) > 0)",
    "message": "selector must not be empty: give matchLabels or matchExpressions",
}]))]
pub struct NodeSelector {
    /// Labels that a node must carry, all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(schema_with = "labels_schema")]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that a node's labels must meet, all of them.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "values is required for In and NotIn, and forbidden for Exists and DoesNotExist",
}]))]
pub struct Requirement {
    /// The label's key.
    #[schemars(length(max = 317), pattern(LABEL_KEY))]
    pub key: String,
    /// How the label is compared with `values`.
    pub operator: Operator,
    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 256), inner(length(max = 63), pattern(LABEL_VALUE)))]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

pub(crate) const LABEL_KEY: &str =
    "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
pub(crate) const LABEL_VALUE: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$";

pub(crate) fn labels_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": "object",
        "maxProperties": 64,
        "additionalProperties": {"type": "string", "maxLength": 63, "pattern": LABEL_VALUE},
        "x-kubernetes-validations": [{
            "rule": format!("self.all(key, key.matches('{LABEL_KEY}'))"),
            "message": "every key must be a valid label key, such as pool or example.com/pool",
        }],
    })
}

impl NodeSelector {
    /// An empty selector, which the schema refuses, selects nothing.
    pub fn matches(&self, labels: &Labels) -> bool {
        // Unpacks only the labels that count, since every set tries every Node.
        let required = self.match_expressions.iter().map(|it| &it.key);
        let keys = self.match_labels.keys().chain(required);
        let named = keys.filter_map(|key| Some((key.clone(), labels.get(key)?.into())));
        !is_default(self) && self.to_selector().matches(&named.collect())
    }

    /// The selector as the API server's `labelSelector` parameter takes it.
    pub fn to_query(&self) -> String {
        self.to_selector().to_string()
    }

    fn to_selector(&self) -> Selector {
        let labels = self
            .match_labels
            .iter()
            .map(|(key, value)| Expression::Equal(key.clone(), value.clone()));
        let expressions = self.match_expressions.iter().map(|requirement| {
            let key = requirement.key.clone();
            let values = requirement.values.iter().cloned().collect();
            match requirement.operator {
                Operator::In => Expression::In(key, values),
                Operator::NotIn => Expression::NotIn(key, values),
                Operator::Exists => Expression::Exists(key),
                Operator::DoesNotExist => Expression::DoesNotExist(key),
            }
        });
        labels.chain(expressions).collect()
    }
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, damaged, vec};

    use super::*;

    #[test]
    fn a_selector_matches_what_kubernetes_would_unless_it_is_empty() {
        use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
        use serde_json::{from_value, json};

        let valid = json!({"matchLabels": {"0": "1"}, "matchExpressions": [
            {"key": "1", "operator": "In", "values": ["0", "1"]},
            {"key": "2", "operator": "NotIn", "values": ["1"]},
            {"key": "3", "operator": "Exists"},
            {"key": "4", "operator": "DoesNotExist"},
        ]});
        let changes = vec((0..5_u8, 0..3_u8), 0..3);
        check((damaged(valid), changes), |(written, changes)| {
            let Ok(ours) = from_value::<NodeSelector>(written) else {
                return;
            };
            let theirs: LabelSelector = from_value(json!(ours)).unwrap();
            let Ok(theirs) = Selector::try_from(theirs) else {
                return;
            };
            let labels = [(0, 1), (1, 1), (3, 1)].into_iter().chain(changes);
            let labels = labels.map(|(key, value)| (key.to_string(), value.to_string()));
            let labels: Labels = labels.collect();
            let expected = !theirs.selects_all() && theirs.matches(&labels.to_map());
            assert_eq!(ours.matches(&labels), expected);
            assert_eq!(ours.to_query(), theirs.to_string());
        });
    }
}
