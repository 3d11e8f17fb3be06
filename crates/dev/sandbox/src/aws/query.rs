//! The Query protocol: form requests in, XML out.

use std::collections::BTreeMap;
use std::fmt::Display;

/// The content of a reply's root element.
pub type Answer = Result<String, Refusal>;

pub struct Refusal(pub u16, pub String, pub String);

pub struct Form(BTreeMap<String, String>);

pub fn refuse<T>(status: u16, code: &str, message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal(status, code.into(), message.into()))
}

/// An element around content that is XML already.
pub fn element(name: &str, content: impl Display) -> String {
    format!("<{name}>{content}</{name}>")
}

/// Elements that hold text.
pub fn fields(fields: &[(&str, &dyn Display)]) -> String {
    let escaped = |text: String| text.replace('&', "&amp;").replace('<', "&lt;");
    let each = fields.iter();
    each.map(|(name, value)| element(name, escaped(value.to_string())))
        .collect()
}

impl Form {
    pub fn parse(body: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(body).into_owned().collect())
    }

    /// Empty if absent.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// The values of `NAME.1`, `NAME.2` and so on.
    pub fn list(&self, name: &str) -> Vec<&str> {
        let values = (1..).map(|number| self.get(&format!("{name}.{number}")));
        values.take_while(|value| !value.is_empty()).collect()
    }

    pub fn is_for_ec2(&self) -> bool {
        self.get("Version") == "2016-11-15"
    }
}
