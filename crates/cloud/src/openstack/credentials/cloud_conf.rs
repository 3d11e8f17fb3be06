//! The `cloud.conf` of cloud-provider-openstack. It has Git's configuration syntax, whose quoting
//! INI libraries read differently.

use super::{Settings, is_true, setting_name};
use crate::{Error, Result};

/// How every error begins.
const KEY: &str = "key \"cloud.conf\"";

pub(super) fn parse(text: &str) -> Result<Settings> {
    let (mut settings, mut global) = (Settings::new(), false);
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        let invalid = |problem| Error::credentials(format!("{KEY}: line {number} {problem}"));
        if let Some(header) = line.strip_prefix('[') {
            let (name, _) = header.split_once(']').ok_or_else(|| invalid("lacks a ]"))?;
            global = name.trim().eq_ignore_ascii_case("global");
        } else if global && !line.is_empty() && !line.starts_with(['#', ';']) {
            let (key, raw) = match line.split_once('=') {
                Some(pair) => pair,
                None if !line.contains([' ', ':']) => (line, "true"),
                None => return Err(invalid("is not of the form name = value")),
            };
            let value = value(raw).ok_or_else(|| invalid("has a quote that is not closed"))?;
            if !value.is_empty() {
                settings.insert(setting_name(key), value);
            }
        }
    }
    if settings.is_empty() {
        let message = format!("{KEY} has no [Global] settings");
        return Err(Error::credentials(message));
    }
    if settings.get("use_clouds").is_some_and(|it| is_true(it)) {
        let message = format!("{KEY} sets use-clouds; put that file in the key \"clouds.yaml\"");
        return Err(Error::credentials(message));
    }
    for (trustee, user) in [("trustee_id", "user_id"), ("trustee_password", "password")] {
        if let Some(value) = settings.remove(trustee) {
            settings.insert(user.into(), value);
        }
    }
    Ok(settings)
}

/// What follows `=`, without its quotes and any comment.
fn value(raw: &str) -> Option<String> {
    let trimmed = raw.trim_start();
    if let Some(quoted) = trimmed.strip_prefix('"') {
        let (mut value, mut chars) = (String::new(), quoted.chars());
        loop {
            match chars.next()? {
                '"' => return Some(value + before_comment(chars.as_str())),
                '\\' => value.push(match chars.next()? {
                    'n' => '\n',
                    't' => '\t',
                    other => other,
                }),
                other => value.push(other),
            }
        }
    }
    let single = trimmed
        .strip_prefix('\'')
        .and_then(|it| it.split_once('\''));
    match single {
        Some((value, rest)) if before_comment(rest).is_empty() => Some(value.into()),
        _ => Some(before_comment(raw).trim_start().into()),
    }
}

/// A comment starts after a space, so that `#` and `;` can be part of a password.
fn before_comment(text: &str) -> &str {
    let mut marks = text.match_indices(['#', ';']).map(|(at, _)| at);
    let start = marks.find(|at| text[..*at].ends_with(char::is_whitespace));
    text[..start.unwrap_or(text.len())].trim_end()
}
