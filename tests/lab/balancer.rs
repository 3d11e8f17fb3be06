//! The two ways to the API servers: the load balancer, and the address of the Service `kubernetes`.

use std::collections::BTreeMap;
use std::future::pending;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use noderepair_sandbox::Cloud;
use rand::seq::IteratorRandom;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub const ENDPOINT: &str = "10.200.0.1:6443";
const SERVICE: &str = "10.96.0.1:443";
const PORT: u16 = 6443;
const PATIENCE: Duration = Duration::from_secs(4);
const FAILURES_ALLOWED: u8 = 3;

/// The hosts that get connections, and how many checks in a row each has failed.
type Targets = BTreeMap<Ipv4Addr, u8>;

/// What becomes of the connections to a host that has stopped answering.
#[derive(Clone, Copy)]
enum Stranded {
    /// A load balancer closes them.
    Closed,
    /// kube-proxy leaves them to hang.
    Hang,
}

pub async fn start(cloud: Cloud) -> Result<()> {
    let (sender, targets) = watch::channel(Targets::new());
    let http = reqwest::Client::builder()
        .tls_danger_accept_invalid_certs(true)
        .timeout(PATIENCE)
        .build()?;
    tokio::spawn(check_targets(cloud, http, sender));
    for (address, stranded) in [(ENDPOINT, Stranded::Closed), (SERVICE, Stranded::Hang)] {
        let (listener, targets) = (TcpListener::bind(address).await?, targets.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward(client, targets.clone(), stranded));
            }
        });
    }
    Ok(())
}

/// Asks every server, so that a new control-plane host needs no registration.
async fn check_targets(cloud: Cloud, http: reqwest::Client, targets: watch::Sender<Targets>) {
    loop {
        let checks = cloud.machines().into_iter().map(|machine| {
            let address = machine.address();
            let reply = http.get(format!("https://{address}:{PORT}/readyz")).send();
            async move {
                (
                    address,
                    reply.await.is_ok_and(|it| it.status().is_success()),
                )
            }
        });
        let results = join_all(checks).await;
        targets.send_modify(|targets| {
            let counted = results.into_iter().filter_map(|(address, ready)| {
                let failures = if ready { 0 } else { targets.get(&address)? + 1 };
                (failures <= FAILURES_ALLOWED).then_some((address, failures))
            });
            *targets = counted.collect();
        });
        sleep(Duration::from_secs(1)).await;
    }
}

async fn forward(
    mut client: TcpStream,
    mut targets: watch::Receiver<Targets>,
    stranded: Stranded,
) -> Result<()> {
    let target = targets.borrow().keys().copied().choose(&mut rand::rng());
    let target = target.context("no API server is ready")?;
    let mut server = timeout(PATIENCE, TcpStream::connect((target, PORT))).await??;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let closed = async {
        match stranded {
            Stranded::Closed => drop(targets.wait_for(|it| !it.contains_key(&target)).await),
            Stranded::Hang => pending().await,
        }
    };
    tokio::select! {
        copied = copy_bidirectional(&mut client, &mut server) => drop(copied?),
        () = closed => {}
    }
    Ok(())
}
