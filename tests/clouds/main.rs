//! The built binary against cloud servers that others wrote, one module for each service.
//! `tests/clouds/run` installs the servers and runs these.

#[path = "../e2e/support.rs"]
#[allow(unused, reason = "shared with the end-to-end tests")]
mod support;

mod aws;
mod install;
mod ipmi;
mod openstack;
mod proxmox;
mod redfish;
