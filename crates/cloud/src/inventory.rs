//! A Secret's list of nodes, each with its own way to its power. No error repeats a value, since any
//! of them may be a misplaced password.

use std::collections::BTreeMap;

use noderepair_api::yaml;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::http::scrub;
use crate::{Error, Result, SecretData, name};

/// How many entries a check tries. One that works is enough: a dead machine's may well be dead too.
const CHECKED: usize = 3;

pub(crate) type Checked<T> = std::result::Result<T, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File<Fields> {
    defaults: Option<Fields>,
    nodes: BTreeMap<String, Fields>,
}

/// The entries by node name. `entry` makes one from a node's fields and the defaults, and `conflict`
/// says why two may lead to one machine.
pub(crate) fn parse<Fields: Default + DeserializeOwned, Entry>(
    bytes: &[u8],
    entry: fn(&Fields, &Fields) -> Checked<Entry>,
    conflict: fn(&Entry, &Entry) -> Option<&'static str>,
) -> Checked<BTreeMap<String, Entry>> {
    let file = yaml::document::<File<Fields>>(bytes).map_err(|error| error.to_string())?;
    let file = file.ok_or("it is missing or empty")?;
    if file.nodes.is_empty() {
        return Err("nodes is empty".into());
    }
    let defaults = file.defaults.unwrap_or_default();
    let mut entries = BTreeMap::new();
    for (node, fields) in file.nodes {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
        if node.is_empty() || !node.chars().all(is_plain) {
            let rule = "lower-case letters, digits, '-' and '.'";
            return Err(format!(
                "a key of nodes is no Node's name, which has only {rule}"
            ));
        }
        let entry = entry(&fields, &defaults).map_err(|why| format!("node {node}: {why}"))?;
        for (earlier, other) in &entries {
            if let Some(why) = conflict(&entry, other) {
                return Err(format!("nodes {earlier} and {node} {why}"));
            }
        }
        entries.insert(node, entry);
    }
    Ok(entries)
}

/// Where a provider keeps its list, and how it names the machines in it.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub key: &'static str,
    /// Followed by a Node's name, it names the machine that the Secret lists for that Node.
    pub prefix: &'static str,
}

pub(crate) struct Inventory<Device> {
    layout: Layout,
    pub devices: BTreeMap<String, Device>,
}

impl<Device> Inventory<Device> {
    pub fn read<Entry>(
        layout: Layout,
        secret: &SecretData,
        parse: fn(&[u8]) -> Checked<BTreeMap<String, Entry>>,
        device: impl Fn(String, Entry) -> Device,
    ) -> Result<Self> {
        let entries = parse(
            secret
                .get(layout.key)
                .map(Vec::as_slice)
                .unwrap_or_default(),
        );
        let entries =
            entries.map_err(|why| Error::credentials(format!("key \"{}\": {why}", layout.key)))?;
        let devices = entries
            .into_iter()
            .map(|(node, entry)| (node.clone(), device(node, entry)));
        Ok(Self {
            layout,
            devices: devices.collect(),
        })
    }

    pub fn get(&self, provider_id: &str) -> Result<&Device> {
        let Layout { key, prefix } = self.layout;
        let node = provider_id.strip_prefix(prefix);
        let node = node.ok_or_else(|| {
            Error::foreign_id(
                provider_id,
                &format!("does not have the form {prefix}<node>"),
            )
        })?;
        // Not `ForeignId`: mending the Secret mends this, so it is worth asking again.
        self.devices.get(node).ok_or_else(|| {
            Error::credentials(format!(
                "the Secret's {key} lists no node {}",
                scrub(node, &[])
            ))
        })
    }

    /// The IDs of the entries that a Node of this name could be.
    pub fn named(&self, node_name: &str) -> Vec<String> {
        let nodes = self
            .devices
            .keys()
            .filter(|it| name::could_be(node_name, it));
        nodes
            .map(|node| format!("{}{node}", self.layout.prefix))
            .collect()
    }

    /// Succeeds if one of a few devices answers.
    pub async fn check<'a, T, Answer: Future<Output = Result<T>>>(
        &'a self,
        ask: impl Fn(&'a Device) -> Answer,
    ) -> Result<()> {
        // Spread out, since neighbours in the list are often neighbours in a rack.
        let stride = (self.devices.len() / CHECKED).max(1);
        let mut first_error = None;
        for device in self.devices.values().step_by(stride).take(CHECKED) {
            match ask(device).await {
                Ok(_) => return Ok(()),
                Err(error) => first_error.get_or_insert(error),
            };
        }
        first_error.map_or(Ok(()), Err)
    }
}
