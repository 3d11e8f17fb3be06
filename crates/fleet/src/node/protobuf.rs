//! A list of Nodes in the API server's binary form, where a list of images is skipped in one step.
//!
//! Text is read as bytes, because the API server stores invalid UTF-8 as it came, and one such
//! Node must not fail the list.

use std::borrow::Cow;

use bytes::Bytes;
use kube::core::ListMeta;
use noderepair_api::Time;
use prost::Message;

use super::{NodeView, Taint, Wire, WireEntry, WireInfo, WireMetadata, WireSpec, WireStatus};

const MAGIC: &[u8] = b"k8s\0";

impl NodeView {
    /// `None` if the reply is anything else.
    pub fn decode_list(reply: Bytes) -> Option<(Vec<Self>, ListMeta)> {
        let envelope = reply.slice_ref(reply.strip_prefix(MAGIC)?);
        let list = Envelope::decode(envelope).ok()?.list?;
        let position = list.metadata?;
        let metadata = ListMeta {
            resource_version: Some(position.resource_version),
            continue_: Some(position.continue_token),
            ..ListMeta::default()
        };
        let nodes = list.items.iter().map(|node| Wire::from(node).into());
        Some((nodes.collect(), metadata))
    }
}

#[derive(Message)]
struct Envelope {
    #[prost(message, tag = "2")]
    list: Option<List>,
}

#[derive(Message)]
struct List {
    #[prost(message, tag = "1")]
    metadata: Option<Position>,
    #[prost(message, repeated, tag = "2")]
    items: Vec<Node>,
}

#[derive(Message)]
struct Position {
    #[prost(string, tag = "2")]
    resource_version: String,
    #[prost(string, tag = "3")]
    continue_token: String,
}

#[derive(Message)]
struct Node {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message)]
struct Metadata {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    uid: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    resource_version: Bytes,
    #[prost(message, tag = "8")]
    created: Option<Timestamp>,
    #[prost(message, tag = "9")]
    deleted: Option<Timestamp>,
    #[prost(message, repeated, tag = "11")]
    labels: Vec<Pair>,
    #[prost(message, repeated, tag = "12")]
    annotations: Vec<Pair>,
    #[prost(bytes = "bytes", repeated, tag = "14")]
    finalizers: Vec<Bytes>,
}

#[derive(Message)]
struct Spec {
    #[prost(bytes = "bytes", tag = "3")]
    provider_id: Bytes,
    #[prost(bool, tag = "4")]
    unschedulable: bool,
    #[prost(message, repeated, tag = "5")]
    taints: Vec<NodeTaint>,
}

#[derive(Message)]
struct NodeTaint {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    effect: Bytes,
    #[prost(message, tag = "4")]
    added: Option<Timestamp>,
}

#[derive(Message)]
struct Status {
    #[prost(message, repeated, tag = "4")]
    conditions: Vec<Pair>,
    #[prost(message, repeated, tag = "5")]
    addresses: Vec<Pair>,
    #[prost(message, required, tag = "7")]
    info: Info,
}

#[derive(Message)]
struct Info {
    #[prost(bytes = "bytes", tag = "2")]
    system_uuid: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    boot_id: Bytes,
    #[prost(bytes = "bytes", tag = "7")]
    kubelet_version: Bytes,
}

/// An entry of a map, or the type and the value of a condition or an address.
#[derive(Message)]
struct Pair {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    reason: Bytes,
}

#[derive(Clone, Copy, Message)]
struct Timestamp {
    #[prost(int64, optional, tag = "1")]
    seconds: Option<i64>,
}

impl<'a> From<&'a Node> for Wire<'a> {
    fn from(node: &'a Node) -> Self {
        let (metadata, spec, status) = (&node.metadata, &node.spec, &node.status);
        let taint = |taint: &NodeTaint| Taint {
            key: text(&taint.key).into(),
            value: text(&taint.value).into(),
            effect: text(&taint.effect).into(),
            time_added: time(taint.added).map(as_in_json),
        };
        Self {
            metadata: WireMetadata {
                name: text(&metadata.name).into(),
                uid: text(&metadata.uid).into(),
                resource_version: text(&metadata.resource_version).into(),
                creation_timestamp: time(metadata.created),
                deletion_timestamp: time(metadata.deleted).map(as_in_json),
                finalizers: (metadata.finalizers.iter())
                    .map(|it| text(it).into())
                    .collect(),
                labels: texts(&metadata.labels).collect(),
                annotations: texts(&metadata.annotations).collect(),
            },
            spec: WireSpec {
                provider_id: text(&spec.provider_id).into(),
                unschedulable: spec.unschedulable,
                taints: spec.taints.iter().map(taint).collect(),
            },
            status: WireStatus {
                conditions: entries(&status.conditions),
                addresses: entries(&status.addresses),
                node_info: WireInfo {
                    boot_id: text(&status.info.boot_id).into(),
                    system_uuid: text(&status.info.system_uuid).into(),
                    kubelet_version: text(&status.info.kubelet_version).into(),
                },
            },
        }
    }
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

fn time(timestamp: Option<Timestamp>) -> Option<Time> {
    Time::from_timestamp(timestamp?.seconds?, 0)
}

fn as_in_json(time: Time) -> String {
    time.format("%Y-%m-%dT%H:%M:%SZ").to_string()
}

fn texts(pairs: &[Pair]) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    pairs
        .iter()
        .map(|pair| (text(&pair.key), text(&pair.value)))
}

fn entries(pairs: &[Pair]) -> Vec<WireEntry<'_>> {
    pairs
        .iter()
        .map(|it| WireEntry {
            type_: text(&it.key),
            value: text(&it.value),
            reason: text(&it.reason),
        })
        .collect()
}
