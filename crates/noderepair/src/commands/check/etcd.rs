//! Access to etcd, and the member of each control-plane node that a set selects.

use noderepair_teardown::etcd::{Datastore, Disruption, Etcd, Match};

use super::{Report, Snapshot};

pub async fn check(snapshot: &Snapshot, etcd: &dyn Etcd, report: &mut Report) {
    let servers: Vec<_> = snapshot.fleet.control_plane().collect();
    let is_watched = |name: &str| !snapshot.sets_of(name).is_empty();
    if !servers.iter().any(|node| is_watched(&node.name)) {
        return report.ok("No set selects a control-plane node, so etcd is not needed.");
    }
    let member_health = match etcd.member_health().await {
        Ok(member_health) => member_health,
        Err(wait) => return report.obstacle("From this computer", &wait),
    };
    match member_health.other_datastore() {
        Some(Datastore::Sql) => {
            return report.ok("k3s keeps its data in an SQL database, so etcd is not needed.");
        }
        Some(Datastore::Sqlite) => {
            return report
                .warn("k3s keeps its data in SQLite, so its one server can only be drained.");
        }
        None => {}
    }
    let (member_list, mut matched) = (&member_health.member_list, Vec::new());
    for node in servers {
        let name = &node.name;
        let expected = node.has_etcd_role()
            || member_health.hosts.contains(name)
            || (!member_health.external && !node.is_k3s());
        match member_list.matching(name, &node.addresses) {
            Match::One(id) => matched.push(id),
            _ if !is_watched(name) => {}
            Match::Ambiguous(why) => {
                report.fail(format!("The member of node {name} is in doubt: {why}."))
            }
            Match::None if expected => report.fail(format!(
                "No member matches node {name} by name or by address."
            )),
            Match::None => {}
        }
    }
    let members = &member_list.members;
    for member in members {
        if !member_health.external && !matched.contains(&member.id) {
            report.warn(format!("Member {} belongs to no node.", member.label()));
        }
    }
    let obstacle = |id: &_| member_list.check(Some(*id), Disruption::Stop).err();
    if let Some(why) = matched.iter().find_map(obstacle) {
        report.warn(format!(
            "Not every control-plane node could be rebooted now: {why}."
        ));
    }
    let (matched, all) = (matched.len(), members.len());
    report.otherwise(format!(
        "etcd answers, and {matched} of its {all} members are matched to nodes."
    ));
}
