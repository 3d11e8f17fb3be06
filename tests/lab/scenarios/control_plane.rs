//! The control-plane host that leads both etcd and the operator loses power.

use anyhow::{Result, ensure};
use noderepair_sandbox::PowerAction;

use crate::lab::{Lab, eventually};
use crate::writer::Writer;
use crate::{etcd, operator};

pub async fn run(lab: &Lab) -> Result<()> {
    let writer = Writer::start(lab).await?;
    let earlier = lab.cloud.launches().len();
    let victim = eventually("one host has both leaders", async || {
        let host = operator::leaders_node(lab).await?;
        etcd::move_leader(lab, &host).await?;
        let has_both =
            etcd::leader(lab, &host).await? == host && operator::leaders_node(lab).await? == host;
        Ok(has_both.then_some(host))
    })
    .await?;
    lab.cloud.machine(&victim)?.power(PowerAction::PowerOff);

    lab.replaced(&victim).await?;
    let launched = lab.cloud.launches().len() - earlier;
    ensure!(launched == 1, "{launched} servers were launched");
    let hosts = lab.pool("control-plane").await?;
    ensure!(hosts.len() == 3, "the control plane is {hosts:?}");
    etcd::ensure_voters(lab, &hosts).await?;
    let writes = writer.verify(lab, &hosts).await?;
    println!("   the voters {hosts:?} each hold all {writes} acknowledged writes");
    Ok(())
}
