//! What a retired node leaves behind in the cluster.

pub mod ceph;
pub mod etcd;
mod k3s;
pub mod kubeadm;
mod leftovers;
mod volumes;

pub use leftovers::Leftovers;
