//! The [`Provider`] trait and one module for each provider. Knows nothing of repairs.

mod aws;
mod calls;
mod capabilities;
mod connection;
mod driver;
mod error;
mod hetzner;
mod http;
mod name;
mod openstack;
mod provider;
mod redfish;
mod registry;
mod secret;
mod throttle;
mod webhook;

pub use calls::calls;
pub use capabilities::Capabilities;
pub use connection::{Connection, connect};
pub use error::*;
pub use provider::*;
pub use registry::{capabilities, secret_keys};
pub use secret::SecretData;
