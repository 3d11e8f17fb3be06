//! Every provider that this version knows.

use noderepair_api::ProviderSpec;

use crate::driver::{Driver, unknown_provider};
use crate::{Capabilities, Result};

const DRIVERS: &[Driver] = &[
    crate::aws::DRIVER,
    crate::cluster_api::DRIVER,
    crate::fence_agent::DRIVER,
    crate::hetzner::DRIVER,
    crate::openstack::DRIVER,
    crate::proxmox::DRIVER,
    crate::redfish::DRIVER,
    crate::webhook::DRIVER,
];

pub(crate) fn driver(spec: &ProviderSpec) -> Result<&'static Driver> {
    let known = DRIVERS.iter().find(|driver| driver.name == spec.name());
    known.ok_or_else(unknown_provider)
}

/// Does no I/O. A provider that this version does not know has the defaults.
pub fn capabilities(spec: &ProviderSpec) -> Capabilities {
    driver(spec).map_or(Capabilities::default(), |it| (it.capabilities)(spec))
}

/// The keys that this provider's Secret holds, worded for an error message.
pub fn secret_keys(spec: &ProviderSpec) -> Result<&'static str> {
    Ok(driver(spec)?.secret_keys)
}
