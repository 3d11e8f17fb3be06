//! Gives each sandbox a slice of the loopback range, so that fixed ports never collide.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result};
use rand::seq::SliceRandom;

use crate::wait::{STARTUP_TIMEOUT, poll};

// All below the ephemeral range, and apart from the ports of a real cluster on this computer.
pub const ETCD_CLIENT_PORT: u16 = 12379;
pub const ETCD_PEER_PORT: u16 = 12380;
pub const API_SERVER_PORT: u16 = 16443;
pub const FIRST_OPERATOR_PORT: u16 = 18080;
const CLAIM_PORT: u16 = 12378;

/// The addresses `127.N.0.0/16`. The claim is a bound socket, which holds across processes and
/// which the kernel gives up when this one dies.
pub struct Network {
    octet: u8,
    claims: Vec<TcpListener>,
}

impl Network {
    pub fn claim() -> Result<Self> {
        let mut octets: Vec<u8> = (16..=250).collect();
        octets.shuffle(&mut rand::rng());
        octets
            .into_iter()
            .find_map(Self::try_claim)
            .context("found no free loopback address; the sandbox needs all of 127.0.0.0/8")
    }

    fn try_claim(octet: u8) -> Option<Self> {
        let claim = TcpListener::bind((Ipv4Addr::new(127, octet, 0, 1), CLAIM_PORT)).ok()?;
        Some(Self {
            octet,
            claims: vec![claim],
        })
    }

    /// Takes `::1` too. There is only one, so sandboxes that need it take turns.
    pub async fn claim_ipv6(&mut self) -> Result<()> {
        let bind = |port| TcpListener::bind((Ipv6Addr::LOCALHOST, port));
        bind(0).context("this computer has no IPv6 loopback address")?;
        let claim = poll(STARTUP_TIMEOUT, async || Ok(bind(CLAIM_PORT)?)).await;
        self.claims
            .push(claim.context("another sandbox holds ::1")?);
        Ok(())
    }

    /// Where the control plane, the cloud and the operator listen.
    pub fn host(&self) -> Ipv4Addr {
        Ipv4Addr::new(127, self.octet, 0, 1)
    }
}

/// The address of the machine with this serial number, in the network of `host`.
pub fn machine_address(host: Ipv4Addr, serial: u32) -> Ipv4Addr {
    Ipv4Addr::from(u32::from(host) + 256 * (1 + serial / 250) + serial % 250)
}

/// Listens on a port of the kernel's choosing.
pub fn listen(host: Ipv4Addr) -> Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind((host, 0)).with_context(|| format!("listening on {host}"))?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    Ok((listener, address))
}
