//! Reads and changes what the decisions ask for.

use kube::api::Preconditions;
use noderepair_api::{Reason, Target};
use noderepair_fleet::Wait;
use noderepair_runtime::audit;
use serde_json::json;

use super::replies::{OsdMap, Safety, Verdict};
use super::toolbox::{Reply, Toolbox};
use super::{Action, Facts, Group, Kind, Query, Rook, osd_names};

pub async fn observe(rook: &dyn Rook, query: &Query, target: &Target, facts: &mut Facts) {
    let toolbox = async |namespace: &str| Toolbox::find(rook, namespace, target).await;
    match query.clone() {
        Query::Daemons => facts.daemons = Some(rook.daemons().await.map_err(Wait::api_unavailable)),
        Query::CephClusters { namespace } => {
            let clusters = rook.clusters(&namespace).await;
            let clusters = clusters.map_err(Wait::api_unavailable);
            facts.clusters.insert(namespace, clusters);
        }
        Query::Objects { namespace, kind } => {
            let objects = rook.objects(&namespace, kind).await;
            let objects = objects.map_err(Wait::api_unavailable);
            facts.objects.insert((namespace, kind), objects);
        }
        Query::OsdMap { namespace } => {
            let map = async { osd_map(&toolbox(&namespace).await?).await }.await;
            facts.osd_maps.insert(namespace, map);
        }
        Query::OsdHosts { namespace } => {
            let hosts = async { toolbox(&namespace).await?.read("node ls osd").await }.await;
            facts.osd_hosts.insert(namespace, hosts);
        }
        Query::Quorum { namespace } => {
            let quorum = async { toolbox(&namespace).await?.read("quorum_status").await }.await;
            facts.quorums.insert(namespace, quorum);
        }
        Query::OkToStop { namespace, group } => {
            let verdict = async { ok_to_stop(&toolbox(&namespace).await?, &group).await }.await;
            facts.verdicts.insert((namespace, group), verdict);
        }
        Query::SafeToDestroy { namespace, ids } => {
            let safety = async { safe_to_destroy(&toolbox(&namespace).await?, &ids).await }.await;
            facts.safety.insert((namespace, ids), safety);
        }
    }
}

/// `by` is the NodeRepair, for the audit log.
pub async fn act(rook: &dyn Rook, by: &str, action: Action, target: &Target, facts: &mut Facts) {
    let result = perform(rook, &action, target).await;
    let (verb, object) = match &action {
        Action::MarkOut { ids, .. } => ("mark OSDs out", osd_names(ids)),
        Action::Purge { id, uuid, .. } => ("purge OSD", format!("osd.{id} ({uuid})")),
        Action::RemoveCrushHost { host, .. } => ("remove CRUSH host", host.clone()),
        Action::DeleteDeployment { name, .. } => ("delete deployment", name.clone()),
        Action::Delete { kind, name, .. } => match kind {
            Kind::Claim => ("delete claim", name.clone()),
            Kind::PrepareJob => ("delete job", name.clone()),
        },
        Action::SetStorageNodes { name, .. } => ("remove node from CephCluster", name.clone()),
    };
    let object = format!("{}/{object}", action.namespace());
    let outcome = result.as_ref().map_err(|wait| &wait.message);
    audit(by, verb, &object, &outcome);
    facts.tried.note(action, result.err());
    facts.forget_readings();
}

async fn perform(rook: &dyn Rook, action: &Action, target: &Target) -> Result<(), Wait> {
    let namespace = action.namespace();
    let toolbox = || Toolbox::find(rook, namespace, target);
    match action {
        Action::MarkOut { ids, .. } => {
            let toolbox = toolbox().await?;
            toolbox.run("osd out", &numbers(ids)).await.map(drop)
        }
        // Not forced, so that Ceph checks once more as it purges.
        Action::Purge { id, .. } => {
            let reply = toolbox().await?.ask("osd purge", &numbers(&[*id])).await?;
            let Reply::Refused(words) = reply else {
                return Ok(());
            };
            let message = format!("Ceph in {namespace} refuses to purge osd.{id}: {words}.");
            let brief = format!("Ceph to recover from osd.{id}");
            Err(Wait::blocked(Reason::CephNotSafeToDestroy, brief, message).back_off())
        }
        Action::RemoveCrushHost { host, .. } => {
            let host = std::slice::from_ref(host);
            toolbox().await?.run("osd crush rm", host).await.map(drop)
        }
        Action::DeleteDeployment {
            name, uid, version, ..
        } => {
            // Rook updates a Deployment in place when its number goes to a new OSD.
            let preconditions = Preconditions {
                uid: Some(uid.clone()),
                resource_version: Some(version.clone()),
            };
            let deleted = rook.delete_deployment(namespace, name, preconditions).await;
            deleted.map_err(Wait::api_unavailable)
        }
        Action::Delete {
            kind, name, uid, ..
        } => {
            let deleted = rook.delete(namespace, *kind, name, uid).await;
            deleted.map_err(Wait::api_unavailable)
        }
        Action::SetStorageNodes {
            name,
            version,
            nodes,
            ..
        } => {
            let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"storage": {"nodes": nodes}}});
            let patched = rook.patch_cluster(namespace, name, patch).await;
            patched.map_err(Wait::api_unavailable)
        }
    }
}

async fn osd_map(toolbox: &Toolbox<'_>) -> Result<OsdMap, Wait> {
    let (osds, tree) = tokio::try_join!(toolbox.read("osd info"), toolbox.read("osd tree"))?;
    Ok(OsdMap { osds, tree })
}

async fn ok_to_stop(toolbox: &Toolbox<'_>, group: &Group) -> Result<Verdict, Wait> {
    let reply = match group {
        Group::Osds(ids) => toolbox.ask("osd ok-to-stop", &numbers(ids)).await?,
        Group::Monitors(names) => toolbox.ask("mon ok-to-stop", names).await?,
    };
    Ok(match reply {
        Reply::Done(_) => Verdict::Ok,
        Reply::Refused(words) => Verdict::Refused(words),
    })
}

async fn safe_to_destroy(toolbox: &Toolbox<'_>, ids: &[u32]) -> Result<Safety, Wait> {
    const COMMAND: &str = "osd safe-to-destroy";
    match toolbox.ask(COMMAND, &numbers(ids)).await? {
        Reply::Done(output) => toolbox.parse(COMMAND, &output),
        Reply::Refused(words) => Ok(Safety::refused(words)),
    }
}

fn numbers(ids: &[u32]) -> Vec<String> {
    ids.iter().map(ToString::to_string).collect()
}
