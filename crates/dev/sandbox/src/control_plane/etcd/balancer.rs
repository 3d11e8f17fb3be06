//! Leads the API server to whichever voter runs, present or future.
//!
//! A list of future members' addresses would not do: each of the API server's dozens of clients
//! would back off from them for up to two minutes, and would send requests to learners.

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;

use super::Etcd;
use crate::serve;

pub fn start(etcd: &Arc<Etcd>) -> Result<()> {
    let listener = TcpListener::bind(etcd.front_door())?;
    listener.set_nonblocking(true)?;
    let shared = etcd.clone();
    etcd.runtime
        .spawn(serve::accept(listener, move |mut client| {
            let voters = shared.running_voters();
            async move {
                let mut voter = TcpStream::connect(voters.as_slice()).await?;
                voter.set_nodelay(true)?;
                copy_bidirectional(&mut client, &mut voter).await
            }
        }));
    Ok(())
}
