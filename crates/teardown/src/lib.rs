//! What a retired node leaves behind in the cluster, for the `cleanup` controller to remove.
//!
//! - [`etcd`] finds the cluster's etcd and its credentials, and changes its membership.
//! - [`ceph`] finds a node's Rook daemons, asks Ceph whether they may stop, and purges OSDs.
//! - [`longhorn`] finds a node's replicas, has them moved, and removes Longhorn's record of the node.
//! - [`Leftovers`] covers local volumes and their claims, and the node's entries in kubeadm and k3s.

pub mod ceph;
mod datastore;
pub mod etcd;
mod k3s;
pub mod kubeadm;
mod leftovers;
pub mod longhorn;
mod volumes;

pub use leftovers::Leftovers;
