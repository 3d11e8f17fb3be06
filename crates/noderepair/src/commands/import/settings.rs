//! A map of settings, read as leniently as the Go tools read it, that knows which were never used.

use std::str::FromStr;

use anyhow::{Context, Result, bail};
use noderepair_api::Duration;
use serde_json::{Map, Value};

pub struct Settings {
    path: String,
    unread: Map<String, Value>,
}

impl Settings {
    pub fn new(path: &str, value: Value) -> Result<Self> {
        let unread = match value {
            Value::Object(map) => map,
            Value::Null => Map::new(),
            _ => bail!("{path} must be a map"),
        };
        Ok(Self {
            path: path.into(),
            unread,
        })
    }

    pub fn path(&self, key: &str) -> String {
        format!("{}.{key}", self.path).trim_matches('.').into()
    }

    /// Says what is wrong with a setting.
    pub fn must(&self, key: &str, rule: &str) -> String {
        format!("{} must {rule}", self.path(key))
    }

    fn spelling(&self, key: &str) -> Option<&String> {
        self.unread.keys().find(|it| it.eq_ignore_ascii_case(key))
    }

    pub fn has(&self, key: &str) -> bool {
        self.spelling(key).is_some()
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        let key = self.spelling(key)?.clone();
        self.unread.remove(&key).filter(|it| !it.is_null())
    }

    /// Takes a setting as read, if it has such a value.
    pub fn take_if(&mut self, key: &str, such: impl Fn(&str) -> bool) {
        if self
            .unread
            .get(key)
            .and_then(Value::as_str)
            .is_some_and(such)
        {
            self.take(key);
        }
    }

    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        let value = self.take(key);
        let text = |value| scalar(value).with_context(|| self.must(key, "be a single value"));
        value.map(text).transpose()
    }

    pub fn parsed<T: FromStr>(&mut self, key: &str, expected: &str) -> Result<Option<T>> {
        let text = self.text(key)?;
        let parse = |text: String| {
            let parsed = text.trim().parse().ok();
            parsed.with_context(|| format!("{} must be {expected}, not {text:?}", self.path(key)))
        };
        text.map(parse).transpose()
    }

    pub fn duration(&mut self, key: &str, default: Duration) -> Result<Duration> {
        let given = self.parsed(key, "a duration such as 90s or 1h30m")?;
        Ok(given.unwrap_or(default))
    }

    pub fn flag(&mut self, key: &str, default: bool) -> Result<bool> {
        let Some(text) = self.text(key)? else {
            return Ok(default);
        };
        match text.to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => bail!("{} must be true or false, not {text:?}", self.path(key)),
        }
    }

    /// A single value counts as a list of one.
    fn list(&mut self, key: &str) -> Vec<Value> {
        match self.take(key) {
            Some(Value::Array(items)) => items,
            other => other.into_iter().collect(),
        }
    }

    pub fn texts(&mut self, key: &str, default: &[&str]) -> Result<Vec<String>> {
        let texts: Option<Vec<_>> = self.list(key).into_iter().map(scalar).collect();
        let texts = texts.with_context(|| self.must(key, "list single values"))?;
        Ok(if texts.is_empty() {
            default.iter().map(|it| it.to_string()).collect()
        } else {
            texts
        })
    }

    pub fn map(&mut self, key: &str) -> Result<Self> {
        Self::new(&self.path(key), self.take(key).unwrap_or_default())
    }

    pub fn maps(&mut self, key: &str) -> Result<Vec<Self>> {
        let (path, items) = (self.path(key), self.list(key).into_iter().enumerate());
        items
            .map(|(index, item)| Self::new(&format!("{path}[{index}]"), item))
            .collect()
    }

    /// The paths of the settings that were never read.
    pub fn rest(self) -> Vec<String> {
        self.unread.keys().map(|key| self.path(key)).collect()
    }
}

/// YAML reads an unquoted True or False as a boolean, though a condition's status is meant.
fn scalar(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text),
        Value::Bool(true) => Some("True".into()),
        Value::Bool(false) => Some("False".into()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}
