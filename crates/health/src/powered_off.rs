//! Asking the provider about silent nodes, for `health.poweredOffFor`.
//!
//! An answer only opens a repair. That repair asks again before it releases anything.

use noderepair_api::{Duration, Launch, NodeSet, Time};
use noderepair_cloud::{MachineState, capabilities};
use noderepair_provisioning::{Failure, Machines};
use noderepair_runtime::Cluster;

use crate::decide::Silent;

const MINUTE: Duration = Duration::minutes(1);
const SHORTEST_PAUSE: Duration = Duration::seconds(2);
/// For all sets together, so that many silent nodes cannot spend the allowance that repairs need.
const MOST_A_MINUTE: usize = 30;

/// The nodes that were asked about in the last minute, and when, oldest first.
#[derive(Default)]
pub struct Asked(Vec<(Time, String)>);

impl Asked {
    pub fn note(&mut self, nodes: &[String], now: Time) {
        self.0.retain(|(at, _)| now < *at + MINUTE);
        self.0.extend(nodes.iter().map(|node| (now, node.clone())));
    }

    /// The nodes to ask about now, newest silence first, and when to look again for the others.
    pub fn choose(&self, silent: &[Silent], now: Time) -> (Vec<String>, Option<Time>) {
        let recent = Vec::from_iter(self.0.iter().filter(|(at, _)| now < *at + MINUTE));
        let ask_at = |it: &Silent| {
            let last = recent.iter().rfind(|(_, node)| node == it.node());
            match last.filter(|(at, _)| *at >= it.from) {
                Some((at, _)) => {
                    (*at + (*at - it.from) * 3).clamp(*at + SHORTEST_PAUSE, *at + MINUTE)
                }
                None => it.from,
            }
        };
        let (mut due, later): (Vec<_>, Vec<_>) = silent.iter().partition(|it| ask_at(it) <= now);
        due.sort_by_key(|it| std::cmp::Reverse(it.from));
        let room = MOST_A_MINUTE.saturating_sub(recent.len());
        let more_room_at = recent.first().map(|(at, _)| *at + MINUTE);
        let more_room_at = more_room_at.filter(|_| due.len() > room);
        let next = later.into_iter().map(ask_at).chain(more_room_at).min();
        let chosen = due.iter().take(room).map(|it| it.node().into());
        (chosen.collect(), next)
    }
}

/// `off` or `gone`, if the node's machine is.
pub async fn ask(
    cluster: &Cluster,
    machines: &Machines,
    set: &NodeSet,
    node: &str,
) -> Result<Option<&'static str>, Failure> {
    let (name, spec) = (
        set.metadata.name.as_deref().unwrap_or_default(),
        set.spec.provider.as_ref(),
    );
    let target = cluster.fleet().node(node).map(|it| it.target());
    let (Some(can), Some(target)) = (spec.map(capabilities), target) else {
        return Ok(None);
    };
    let (provider, id) = (machines.at(spec, name), can.machine_id(&target));
    if let Some(machine) = provider.describe(&id).await? {
        return Ok((machine.state == MachineState::Off).then_some("off"));
    }
    // Credentials for another project find no machine either.
    let siblings =
        (cluster.fleet().set(name)).map(|set| set.sibling_machines(&id, |it| can.machine_id(it)));
    let missing = Launch {
        provider_id: id,
        ..Launch::default()
    };
    let is_proven = provider
        .sees_any_but(&siblings.unwrap_or_default(), &missing)
        .await?;
    Ok(is_proven.then_some("gone"))
}

#[cfg(test)]
mod tests {
    use noderepair_api::NodeRepair;

    use super::*;

    fn at(seconds: i64) -> Time {
        Time::default() + Duration::seconds(seconds)
    }

    /// The seconds at which each question is asked, in the first four minutes.
    fn questions(silent_from: impl IntoIterator<Item = i64>) -> Vec<(i64, String)> {
        let silent = silent_from
            .into_iter()
            .enumerate()
            .map(|(index, from)| Silent {
                repair: NodeRepair::new(&format!("n{index}"), Default::default()),
                from: at(from),
            });
        let (silent, mut asked, mut log) = (Vec::from_iter(silent), Asked::default(), Vec::new());
        let mut now = at(0);
        while now < at(240) {
            let (nodes, next) = asked.choose(&silent, now);
            asked.note(&nodes, now);
            log.extend(nodes.iter().map(|it| (now.timestamp(), it.clone())));
            if nodes.is_empty() {
                now = next.filter(|it| *it > now).unwrap();
            }
        }
        log
    }

    #[test]
    fn a_node_is_asked_about_ever_less_often() {
        let times = Vec::from_iter(questions([5]).into_iter().map(|(at, _)| at));
        assert_eq!(times, [5, 7, 13, 37, 97, 157, 217]);
    }

    #[test]
    fn many_silent_nodes_share_one_allowance_and_the_newest_goes_first() {
        let log = questions([0; 500].into_iter().chain([10]));
        assert_eq!(log.len(), 4 * MOST_A_MINUTE);
        assert_eq!(log[MOST_A_MINUTE], (60, "n500".into()));
    }
}
