//! A list of Nodes in the API server's binary form, where a list of images is skipped in one step.
//!
//! Text is read as bytes, because the API server stores invalid UTF-8 as it came, and one such
//! Node must not fail the list.

use bytes::Bytes;
use kube::core::ListMeta;
use noderepair_api::Time;
use prost::Message;

use super::{NodeView, Taint, Wire, WireEntry, WireInfo, WireMetadata, WireSpec, WireStatus};

const MAGIC: &[u8] = b"k8s\0";

impl NodeView {
    /// `None` if the reply is anything else. From a plain slice, prost would copy each field twice.
    pub fn decode_list(reply: Bytes) -> Option<(Vec<Self>, ListMeta)> {
        let envelope = reply.slice_ref(reply.strip_prefix(MAGIC)?);
        let list = Envelope::decode(envelope).ok()?.list?;
        let position = list.metadata?;
        let metadata = ListMeta {
            resource_version: Some(position.resource_version),
            continue_: Some(position.continue_token),
            ..ListMeta::default()
        };
        let nodes = list.items.into_iter().map(|node| Wire::from(node).into());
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
    #[prost(message, tag = "1")]
    metadata: Option<Metadata>,
    #[prost(message, tag = "2")]
    spec: Option<Spec>,
    #[prost(message, tag = "3")]
    status: Option<Status>,
}

#[derive(Message)]
struct Metadata {
    #[prost(bytes, tag = "1")]
    name: Vec<u8>,
    #[prost(bytes, tag = "5")]
    uid: Vec<u8>,
    #[prost(bytes, tag = "6")]
    resource_version: Vec<u8>,
    #[prost(message, tag = "8")]
    created: Option<Timestamp>,
    #[prost(message, tag = "9")]
    deleted: Option<Timestamp>,
    #[prost(message, repeated, tag = "11")]
    labels: Vec<Pair>,
    #[prost(message, repeated, tag = "12")]
    annotations: Vec<Pair>,
}

#[derive(Message)]
struct Spec {
    #[prost(bytes, tag = "3")]
    provider_id: Vec<u8>,
    #[prost(bool, tag = "4")]
    unschedulable: bool,
    #[prost(message, repeated, tag = "5")]
    taints: Vec<NodeTaint>,
}

#[derive(Message)]
struct NodeTaint {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
    #[prost(bytes, tag = "3")]
    effect: Vec<u8>,
    #[prost(message, tag = "4")]
    added: Option<Timestamp>,
}

#[derive(Message)]
struct Status {
    #[prost(message, repeated, tag = "4")]
    conditions: Vec<Pair>,
    #[prost(message, repeated, tag = "5")]
    addresses: Vec<Pair>,
    #[prost(message, tag = "7")]
    info: Option<Info>,
}

#[derive(Message)]
struct Info {
    #[prost(bytes, tag = "3")]
    boot_id: Vec<u8>,
    #[prost(bytes, tag = "7")]
    kubelet_version: Vec<u8>,
}

/// An entry of a map, or the type and the value of a condition or an address.
#[derive(Message)]
struct Pair {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct Timestamp {
    #[prost(int64, optional, tag = "1")]
    seconds: Option<i64>,
}

impl From<Node> for Wire {
    fn from(node: Node) -> Self {
        let (metadata, spec, status) = (
            node.metadata.unwrap_or_default(),
            node.spec.unwrap_or_default(),
            node.status.unwrap_or_default(),
        );
        let info = status.info.unwrap_or_default();
        let taint = |taint: NodeTaint| Taint {
            key: text(taint.key),
            value: text(taint.value),
            effect: text(taint.effect),
            time_added: time(taint.added).map(as_in_json),
        };
        Self {
            metadata: WireMetadata {
                name: text(metadata.name),
                uid: text(metadata.uid),
                resource_version: text(metadata.resource_version),
                creation_timestamp: time(metadata.created),
                deletion_timestamp: time(metadata.deleted).map(as_in_json),
                labels: map(metadata.labels),
                annotations: map(metadata.annotations),
            },
            spec: WireSpec {
                provider_id: text(spec.provider_id),
                unschedulable: spec.unschedulable,
                taints: spec.taints.into_iter().map(taint).collect(),
            },
            status: WireStatus {
                conditions: entries(status.conditions),
                addresses: entries(status.addresses),
                node_info: WireInfo {
                    boot_id: text(info.boot_id),
                    kubelet_version: text(info.kubelet_version),
                },
            },
        }
    }
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into())
}

fn time(timestamp: Option<Timestamp>) -> Option<Time> {
    Time::from_timestamp(timestamp?.seconds?, 0)
}

fn as_in_json(time: Time) -> String {
    time.format("%Y-%m-%dT%H:%M:%SZ").to_string()
}

fn map<T: FromIterator<(String, String)>>(pairs: Vec<Pair>) -> T {
    let entry = |pair: Pair| (text(pair.key), text(pair.value));
    pairs.into_iter().map(entry).collect()
}

fn entries(pairs: Vec<Pair>) -> Vec<WireEntry> {
    let entry = |pair: Pair| WireEntry {
        type_: text(pair.key),
        value: text(pair.value),
    };
    pairs.into_iter().map(entry).collect()
}
