//! The [`Provider`] trait and one module for each provider. Knows nothing of repairs.

mod aws;
mod calls;
mod connection;
mod error;
mod hetzner;
mod http;
mod name;
mod openstack;
mod provider;
mod redfish;
mod secret;
mod throttle;
mod webhook;

pub use calls::calls;
pub use connection::{Connection, connect, secret_keys};
pub use error::*;
pub use provider::*;
pub use secret::SecretData;
