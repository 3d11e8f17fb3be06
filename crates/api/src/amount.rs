//! A count of nodes, or a percentage of a set.

use std::borrow::Cow;

use derive_more::Display;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "IntOrString")]
pub enum Amount {
    Count(u32),
    #[display("{_0}%")]
    Percent(u32),
}

impl Amount {
    /// How many of `total` nodes this is: rounded up, and at least one.
    pub fn of(self, total: usize) -> usize {
        self.rounded_up(total).max(1)
    }

    pub(crate) fn rounded_up(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => (total * percent as usize).div_ceil(100),
        }
    }
}

impl TryFrom<IntOrString> for Amount {
    type Error = String;

    fn try_from(value: IntOrString) -> Result<Self, String> {
        match &value {
            IntOrString::Int(count) => u32::try_from(*count).ok().map(Self::Count),
            IntOrString::String(text) => text
                .strip_suffix('%')
                .and_then(|digits| digits.parse().ok())
                .filter(|percent| *percent <= 100)
                .map(Self::Percent),
        }
        .ok_or_else(|| format!("{value:?} is neither a count nor a percentage up to 100%"))
    }
}

impl From<Amount> for IntOrString {
    fn from(amount: Amount) -> Self {
        match amount {
            Amount::Count(count) => Self::Int(i32::try_from(count).unwrap_or(i32::MAX)),
            Amount::Percent(_) => Self::String(amount.to_string()),
        }
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "x-kubernetes-validations": [{
                "rule": "type(self) == int ? (self >= 0 && self <= 1000000) : self.matches('^(100|[0-9]?[0-9])%$')",
                "message": "must be a count such as 2, or a percentage from 0% to 100%",
            }],
        })
    }
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated};

    use super::*;

    #[test]
    fn amounts_round_up_and_allow_at_least_one() {
        assert_eq!(Amount::Percent(20).of(3), 1);
        assert_eq!(Amount::Percent(33).of(10), 4);
        assert_eq!(Amount::Percent(0).of(10), 1);
        assert_eq!(Amount::Count(0).of(10), 1);
        assert_eq!(Amount::Count(7).of(3), 7);
    }

    #[test]
    fn whatever_is_read_survives_being_stored_and_no_share_exceeds_the_set() {
        let valid = ["2", "2147483647", "\"0%\"", "\"33%\"", "\"100%\""];
        check((mutated(&valid), 1..10_000_usize), |(json, total)| {
            if let Ok(amount) = serde_json::from_str::<Amount>(&json) {
                assert_eq!(IntOrString::from(amount).try_into(), Ok(amount));
                assert!(amount.of(total) >= 1);
                assert!(matches!(amount, Amount::Count(_)) || amount.of(total) <= total);
            }
        });
    }
}
