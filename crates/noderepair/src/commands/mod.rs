//! The commands that a person runs. None of them needs the operator to be running.

pub mod approve;
pub mod cancel;
pub mod check;
pub mod cleanup;
pub mod evidence;
pub mod explain;
#[cfg(test)]
mod fixtures;
pub mod history;
pub mod import;
pub mod output;
pub mod pause;
mod presence;
pub mod repair;
mod snapshot;
pub mod status;
mod timeline;

use std::collections::HashSet;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Client, Resource};
use noderepair_runtime::{ApiError, Collection};
use serde::de::DeserializeOwned;

use output::{Output, remark};

/// Polling outlasts a restart of the API server, which repairing a control plane causes.
const POLL: std::time::Duration = std::time::Duration::from_millis(500);
/// How often an object that keeps changing under a write is read again.
const TRIES: usize = 10;

/// What every command that talks to a cluster is given.
pub struct Session {
    pub client: Client,
    /// The operator's.
    pub namespace: String,
    /// What the person typed to run this binary.
    pub program: &'static str,
    pub output: Output,
}

impl Session {
    /// The objects of a kind, in every namespace.
    fn all<K: Resource<DynamicType = ()> + DeserializeOwned>(&self) -> Collection<K> {
        Collection::all::<K>(&self.client)
    }

    /// The objects of a kind, in the operator's namespace.
    fn own<K: Resource<DynamicType = ()> + DeserializeOwned>(&self) -> Collection<K> {
        Collection::within::<K>(&self.client, &self.namespace)
    }

    /// Whom the API server takes the person for. Not knowing is no reason to hold up a repair.
    async fn user(&self) -> Option<String> {
        let reviews = self.all::<SelfSubjectReview>();
        match reviews.create("", &SelfSubjectReview::default()).await {
            Ok(review) => review.status?.user_info?.username,
            Err(error) => {
                remark(format_args!("warning: who asked is not recorded: {error}"));
                None
            }
        }
    }

    /// A command of this binary, as advice gives it.
    fn command(&self, arguments: &str) -> String {
        match self.namespace.as_str() {
            "noderepair" => format!("{} {arguments}", self.program),
            other => format!("{} -n {other} {arguments}", self.program),
        }
    }
}

/// Accepts only what can name an object, since names become part of a request's path.
pub fn name(text: &str) -> Result<String, String> {
    let plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
    let valid = text.len() <= 253
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|it| plain(it) || "-.".contains(it));
    valid
        .then(|| text.to_owned())
        .ok_or_else(|| "a name has only lower-case letters, digits, and inner - or .".into())
}

/// Also takes `node/NAME`, as `kubectl get -o name` prints it.
fn node_name(text: &str) -> Result<String, String> {
    name(text.strip_prefix("node/").unwrap_or(text))
}

/// Also takes the forms that kubectl takes and prints.
fn repair_name(text: &str) -> Result<String, String> {
    let kinds = ["noderepair.noderepair.dev/", "noderepair/"];
    name(
        kinds
            .iter()
            .find_map(|kind| text.strip_prefix(kind))
            .unwrap_or(text),
    )
}

/// As long as `spec.reason` may be.
fn reason(text: &str) -> Result<String, &'static str> {
    (text.chars().count() <= 1000)
        .then(|| text.into())
        .ok_or("a reason has at most 1000 characters")
}

fn with_reason(what: String, why: Option<&str>) -> String {
    match why {
        None | Some("") => what,
        Some(why) => format!("{what}: {why}"),
    }
}

fn distinct(mut names: Vec<String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names
}

/// A kind that is not installed has no objects.
fn if_installed<T>(listed: Result<Vec<T>, ApiError>) -> Result<Vec<T>, ApiError> {
    match listed {
        Err(error) if error.is_not_found() => Ok(Vec::new()),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, mutated};

    use super::*;

    #[test]
    fn a_name_that_is_accepted_needs_no_quoting_in_a_path_a_selector_or_a_shell() {
        check(mutated(&["worker-1.example", "node/a"]), |text| {
            if let Ok(node) = node_name(&text) {
                assert!(text.ends_with(&node) && !node.starts_with(['-', '.']));
                let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
                assert!(!node.is_empty() && node.bytes().all(is_plain));
            }
        });
    }
}
