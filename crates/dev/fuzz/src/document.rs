//! Documents that are well-formed, and wrong in one place.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use crate::text;

/// Takes one value out of a document, or puts another in its place. It never edits a string, so an
/// address in the document is either kept or lost.
#[derive(Clone, Debug)]
pub struct Damage {
    at: Index,
    replacement: Option<Value>,
}

/// Any [`Damage`].
pub fn damage() -> impl Strategy<Value = Damage> {
    let odd = json!([
        null,
        true,
        0,
        -1,
        0.5,
        u32::MAX,
        u64::MAX,
        "",
        [],
        {},
        [null],
        [[]]
    ]);
    let odd = odd.as_array().cloned().unwrap_or_default();
    let replacement = prop_oneof![
        1 => Just(None),
        2 => select(odd).prop_map(Some),
        3 => text().prop_map(|text| Some(text.into())),
    ];
    (any::<Index>(), replacement).prop_map(|(at, replacement)| Damage { at, replacement })
}

/// `valid`, damaged in up to two places.
pub fn damaged(valid: Value) -> impl Strategy<Value = Value> {
    prop::collection::vec(damage(), 0..3).prop_map(move |all| {
        let apply = |document, damage: &Damage| damage.to_json(document);
        all.iter().fold(valid.clone(), apply)
    })
}

impl Damage {
    /// The document after the damage.
    pub fn to_json(&self, mut document: Value) -> Value {
        let mut skipped = self.at.index(size(&document));
        self.strike(&mut document, &mut skipped);
        document
    }

    /// The XML document with the text after one of its tags replaced.
    pub fn to_xml(&self, document: &str) -> String {
        let mut parts: Vec<String> = document.split_inclusive('>').map(Into::into).collect();
        if !parts.is_empty() {
            let part = self.at.get_mut(&mut parts);
            let text = match &self.replacement {
                Some(Value::String(text)) => text.replace('&', "&amp;").replace('<', "&lt;"),
                other => other.iter().map(Value::to_string).collect(),
            };
            part.replace_range(..part.find('<').unwrap_or_default(), &text);
        }
        parts.concat()
    }

    /// Returns whether the value stays in its parent.
    fn strike(&self, value: &mut Value, skipped: &mut usize) -> bool {
        let is_struck = *skipped == 0;
        *skipped = skipped.wrapping_sub(1);
        match (value, &self.replacement) {
            (_, None) if is_struck => return false,
            (value, Some(replacement)) if is_struck => value.clone_from(replacement),
            (Value::Array(items), _) => items.retain_mut(|it| self.strike(it, skipped)),
            (Value::Object(fields), _) => fields.retain(|_, it| self.strike(it, skipped)),
            _ => {}
        }
        true
    }
}

fn size(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(fields) => fields.values().map(size).sum(),
        _ => 0,
    }
}
