//! Replies that are well-formed, and not what the API would say.

use noderepair_fuzz::Damage;
use noderepair_sandbox::{Fault, Forger};
use serde_json::Value;

/// How the names of the fields end in which a provider uses words of its own choosing.
const FREE_TEXT: [&str; 5] = ["message", "reason", "status", "state", "failure"];

#[derive(Debug)]
pub enum Forgery {
    Damaged(Damage),
    /// Every field of free text says this.
    Saying(String),
    /// The whole reply is this string, which a parser's complaint will quote.
    Quoting(String),
    Renamed(String, &'static str),
}

impl Forgery {
    pub fn fault(self) -> Fault {
        Fault::Forged(Box::leak(Box::new(self)))
    }
}

impl Forger for Forgery {
    fn forge(&self, body: &str) -> String {
        match (self, serde_json::from_str(body)) {
            (Self::Damaged(damage), Ok(json)) => damage.to_json(json).to_string(),
            (Self::Damaged(damage), Err(_)) => damage.to_xml(body),
            (Self::Saying(words), Ok(mut json)) => {
                reword(&mut json, words);
                json.to_string()
            }
            (Self::Saying(words), Err(_)) => ["<name>", "<LifecycleState>", "<StatusMessage>"]
                .iter()
                .fold(body.into(), |xml, tag| {
                    xml.replace(tag, &format!("{tag}{words} "))
                }),
            (Self::Quoting(words), _) => Value::from(words.as_str()).to_string(),
            (Self::Renamed(old, new), _) => body.replace(old, new),
        }
    }
}

fn reword(value: &mut Value, words: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| reword(it, words)),
        Value::Object(fields) => {
            for (key, field) in fields {
                if FREE_TEXT.iter().any(|it| key.to_lowercase().ends_with(it)) {
                    *field = words.into();
                }
                reword(field, words);
            }
        }
        _ => {}
    }
}
