//! The control-plane host that leads both etcd and the operator is replaced, dead or alive.

use anyhow::{Result, ensure};
use noderepair_sandbox::PowerAction;

use crate::etcd;
use crate::lab::{Lab, eventually};
use crate::operator::{self, Leader};
use crate::shell::line;
use crate::writer::Writer;

pub async fn dead(lab: &Lab) -> Result<()> {
    replace(lab, async |leader| {
        lab.cloud
            .machine(&leader.node)?
            .power(PowerAction::PowerOff);
        lab.replaced(&leader.node).await
    })
    .await
}

pub async fn alive(lab: &Lab) -> Result<()> {
    replace(lab, async |leader| {
        let follow = format!("kubectl -n noderepair logs --follow {}", leader.pod);
        lab.request_replacement(&leader.node).await?;
        let (log, ()) = tokio::try_join!(line(&follow), lab.replaced(&leader.node))?;
        ensure!(
            log.contains("handing the Lease over"),
            "the leader said:\n{log}"
        );
        Ok(())
    })
    .await
}

async fn replace(lab: &Lab, how: impl AsyncFnOnce(&Leader) -> Result<()>) -> Result<()> {
    let writer = Writer::start(lab).await?;
    let earlier = lab.cloud.launches().len();
    let leader = eventually("one host has both leaders", async || {
        let leader = operator::leader(lab).await?;
        etcd::move_leader(lab, &leader.node).await?;
        let has_both = etcd::leader(lab, &leader.node).await? == leader.node
            && operator::leader(lab).await? == leader;
        Ok(has_both.then_some(leader))
    })
    .await?;

    how(&leader).await?;
    let launched = lab.cloud.launches().len() - earlier;
    ensure!(launched == 1, "{launched} servers were launched");
    let hosts = lab.pool("control-plane").await?;
    ensure!(hosts.len() == 3, "the control plane is {hosts:?}");
    etcd::ensure_voters(lab, &hosts).await?;
    let writes = writer.verify(lab, &hosts).await?;
    println!("   the voters {hosts:?} each hold all {writes} acknowledged writes");
    Ok(())
}
