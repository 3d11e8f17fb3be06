//! A real Kubernetes control plane with simulated machines, an emulated Hetzner Cloud and the real
//! operator, all on loopback and without root. Each test has one to itself.
//!
//! ```ignore
//! #[tokio::test]
//! async fn a_hung_worker_is_reset() -> anyhow::Result<()> {
//!     Sandbox::builder().workers(3).run(async |sandbox| {
//!         sandbox.apply(NODE_SET).await?;
//!         sandbox.apply(Workload::deployment("web", 2).prefer_node("worker-1")).await?;
//!         sandbox.wait_for_pods("web", 2).await?;
//!
//!         let machine = sandbox.machine("worker-1")?;
//!         machine.hang();
//!         eventually("it boots again", async || Ok(machine.boots() == 2)).await?;
//!         assert_eq!(machine.power_log(), [PowerAction::Reset]);
//!         Ok(())
//!     })
//!     .await
//! }
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | Choose nodes, CRDs and operator arguments | [`Builder`], [`NodeSpec`] |
//! | Give new machines' Nodes other names, labels or taints | [`Sandbox::shape_new_nodes`] |
//! | Apply, read and wait for objects | [`Objects`] (on the sandbox itself), [`condition`], [`has_taint`], [`Sandbox::kubectl`] |
//! | Wait for anything else | [`eventually`], [`consistently`] |
//! | Run pods | [`Workload`], [`budget_min_available`], [`local_volume`], [`csi_volume`] |
//! | Break a node, and see what was done to it | [`Machine`] |
//! | Run etcd on control-plane machines, and watch it | [`Builder::control_plane`], [`Etcd`], [`Writer`] |
//! | Inspect launches, spoil an image, sell out a location | [`Cloud`] |
//! | Run Rook, with a model of Ceph or a real one | [`Rook`] |
//! | Kill or restart the operator, read its log | [`Operator`] |
//! | Cut the operator off, silence its watches, count its requests | [`Proxy`] |
//! | Make a call to the cloud or the API server fail | [`Fault`], with [`Cloud::inject`] or [`Proxy::inject`] |
//! | Step through the operator's writes | [`Sandbox::hold_writes`], [`Builder::etcd_proxy`] |
//!
//! To crash the operator at an exact moment, hold the call that marks it:
//!
//! ```ignore
//! let held = sandbox.cloud().inject(Fault::HangAfter.on("POST /servers").times(1));
//! held.arrived().await?;
//! sandbox.operator()?.restart().await?;
//! ```
//!
//! # What to expect
//!
//! - A silent node goes Unknown after about four seconds. A healthy one never does, however
//!   loaded the computer is, and not after an outage of the API server either.
//! - A boot takes a second, so a reboot shows as a new boot ID and the Node stays Ready. Use
//!   [`Machine::set_boot_delay`] for one that is noticed.
//! - Pods start and stop at once, and stay Ready on a node that reports Ready=False.
//! - A reboot pod restarts its machine if it names the present boot. A pod with the annotation
//!   [`EXIT_CODE`] ends at once, which is how a hook's Job ends.
//! - No cloud controller runs: the Node of a deleted server stays until something deletes it.
//! - A server created with kubeadm user data joins only if its endpoint, token and CA hash are
//!   right; [`Machine::join_error`] says why not. With any other user data it just joins.
//! - A control-plane machine's etcd member runs only while the machine is on, sound and connected.
//!   A launched one waits to join while any member is dead or a learner, or ClusterStatus is stale.
//!   The API server itself runs on no machine, and works for as long as etcd has a quorum.
//! - The operator is the ServiceAccount `noderepair/noderepair`, with the chart's RBAC and every
//!   switch on. The Secret `noderepair/hcloud` leads it to the emulated cloud.
//!
//! # Environment
//!
//! - etcd and Kubernetes are installed on first use, from conda-forge into `noderepair` under the
//!   user's cache folder. That takes micromamba, mamba or conda, or else Python 3.10 or later.
//! - `NODEREPAIR_SANDBOX_BIN` names a folder to use instead, holding `etcd`, `kube-apiserver`,
//!   `kube-controller-manager`, `kube-scheduler` and `kubectl`.
//! - `NODEREPAIR_SANDBOX_ETCD=3.5` runs Debian 13's etcd in place of 3.4.
//! - `NODEREPAIR_BIN` names the operator's binary, absolutely or from the workspace root.
//!   Otherwise cargo builds it.
//! - `RUST_LOG` is passed on to the operator.

#![warn(missing_docs)]

mod aws;
mod builder;
mod cluster_api;
mod control_plane;
mod fault;
mod fence_agent;
mod gate;
mod hetzner;
mod host;
mod machine;
mod manifests;
mod node_spec;
mod objects;
mod openstack;
mod operator;
mod proxmox;
mod redfish;
mod rest;
mod rook;
mod sandbox;
mod serve;
mod wait;
mod webhook;

pub use aws::{Aws, ScalingGroup};
pub use builder::Builder;
pub use cluster_api::ClusterApi;
pub use control_plane::etcd::{Etcd, EtcdMember, Writer};
pub use fault::{Call, Fault, Forger, Injected, Rule};
pub use fence_agent::FenceDevice;
pub use gate::{Destination, Gate, HeldWrite};
pub use hetzner::{Cloud, Launch, Resource};
pub use machine::hardware::Hardware;
pub use machine::{Image, Machine, PowerAction};
pub use manifests::{
    EXIT_CODE, NAMESPACE, Workload, budget_max_unavailable, budget_min_available, csi_volume,
    hook_cron_job, local_volume, merge, worker_set,
};
pub use node_spec::NodeSpec;
pub use objects::{Objects, condition, has_taint};
pub use openstack::OpenStack;
pub use operator::Operator;
pub use operator::proxy::Proxy;
pub use proxmox::{Proxmox, Vm};
pub use redfish::Bmc;
pub use rook::{Rook, ToolboxFault};
pub use sandbox::Sandbox;
pub use wait::{Outcome, consistently, eventually, eventually_within};
pub use webhook::Webhook;
