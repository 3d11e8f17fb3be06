//! The seam by which the cloud's servers can be real hosts.

use std::net::Ipv4Addr;

use anyhow::Result;

use super::PowerAction;

/// Hosts that take the place of simulated machines. Only power reaches them: the ailments of a
/// [`Machine`](super::Machine) are the simulation's.
pub trait Hardware: Send + Sync {
    /// Sets a host aside, and returns its address, which no other has had. It is off, and runs
    /// `user_data` at its first boot.
    fn reserve(&self, name: &str, user_data: &str) -> Ipv4Addr;

    /// Returns once the action has taken effect. The cloud shows it only then, and never if it fails.
    fn power(&self, address: Ipv4Addr, action: PowerAction) -> Result<()>;
}
