//! The [`Provider`] trait and one module for each provider. Knows nothing of repairs.
//!
//! [`connect`] turns a provider's spec and Secret into a [`Connection`], which gives the
//! [`Provider`]. Every provider can describe a machine and change its power. Its [`Lifecycle`] says
//! whether it also launches machines, or has a group that does.
//!
//! The [`ErrorKind`] of a failed call tells the caller whether it can have changed anything.
//! `docs/development.md` has the recipe for adding a provider.

mod aws;
mod calls;
mod capabilities;
mod catalog;
mod cluster_api;
mod connection;
mod driver;
mod error;
mod fence_agent;
mod hetzner;
mod http;
mod inventory;
mod name;
mod openstack;
mod outage;
mod provider;
mod proxmox;
mod redfish;
mod registry;
mod scrub;
mod secret;
mod throttle;
mod trust;
mod webhook;

pub use calls::calls;
pub use capabilities::{Capabilities, Naming};
pub use connection::{Connection, connect};
pub use driver::Environment;
pub use error::*;
pub use provider::*;
pub use registry::{capabilities, secret_keys};
pub use scrub::scrub_log;
pub use secret::SecretData;
