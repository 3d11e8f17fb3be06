//! What a dry run would do, to what. It reads what a real repair would read, and changes nothing.

use noderepair_api::conditions::some_of;
use noderepair_api::{LocalVolumePolicy, Reason, Step};
use noderepair_fleet::Wait;
use noderepair_pods::{Rules, Workload, plan};
use noderepair_runtime::{Next, known};

use super::{Flow, Query, Repair};

impl Repair<'_> {
    pub(super) fn plan(&mut self) -> Flow {
        self.status.plan.clear();
        self.require_target()?;
        let first = self.next_step()?;
        self.status.step = first;
        let mut lines: Vec<_> = self
            .status
            .attempts
            .iter()
            .map(|skipped| format!("{}: {}", skipped.step, skipped.given_up))
            .collect();
        let mut obstacle = None;
        for (index, step) in self
            .status
            .steps
            .clone()
            .into_iter()
            .skip(lines.len())
            .enumerate()
        {
            let prefix = if index == 0 {
                step.to_string()
            } else {
                format!("{step}, if the node is still unhealthy")
            };
            let blocked = match self
                .unless_left_alone()
                .and_then(|()| self.check_feasible(step))
            {
                Ok(()) => None,
                Err(Next::Wait(wait)) => Some(wait),
                Err(next) => return Err(next),
            };
            lines.extend(
                self.actions(step)?
                    .into_iter()
                    .map(|action| format!("{prefix}: {action}")),
            );
            if let Some(wait) = blocked {
                lines.push(format!("{step} would be blocked: {}", wait.message));
                obstacle.get_or_insert(wait);
            }
        }
        self.status.plan = lines;
        let message =
            "This is a dry run: nothing is touched. status.plan lists what would be done.";
        Err(obstacle
            .unwrap_or(Wait::progress(Reason::Planned, "", message))
            .into())
    }

    fn actions(&self, step: Step) -> Flow<Vec<String>> {
        let (node, machine) = (self.node_name(), &self.status.target.provider_id);
        let pods = known(self.facts.pods.as_ref(), Query::Pods)?;
        let rules = Rules {
            policy: self.drain_policy(),
            force: false,
            started_at: self.now,
        };
        let drain = plan(
            &Workload {
                pods: pods.clone(),
                ..Workload::default()
            },
            &rules,
            self.now,
        );
        let counted = |pods: Vec<String>| match pods.len() {
            0 => "no pods".into(),
            1 => format!("pod {}", some_of(pods)),
            count => format!("{count} pods ({})", some_of(pods)),
        };
        let mut evicted: Vec<_> = drain
            .evict
            .iter()
            .flatten()
            .map(|eviction| eviction.pod.to_string())
            .collect();
        evicted.sort();
        let released = pods
            .iter()
            .filter(|pod| !pod.is_node_bound())
            .map(|pod| pod.id.to_string())
            .collect();

        let mut actions = Vec::from_iter(self.node.map(|_| format!("cordon node {node}")));
        if let Some(group) = self
            .status
            .group
            .as_ref()
            .filter(|group| step.retires() && !group.id.is_empty())
        {
            let effect = if step == Step::Replace {
                "launches a successor"
            } else {
                "shrinks by one"
            };
            actions.push(format!(
                "take machine {machine} out of group {}, which {effect}",
                group.id
            ));
        } else if step == Step::Replace {
            let when = if self.is_live() {
                "and wait for it to join"
            } else {
                "at once"
            };
            actions.push(format!(
                "launch a machine from the template of NodeSet {} {when}",
                self.status.node_set
            ));
        }
        if self.is_live() || step == Step::Drain {
            actions.push(format!("evict {}, as budgets allow", counted(evicted)));
            actions.extend(
                drain
                    .blocked
                    .iter()
                    .take(5)
                    .map(|(pod, why)| format!("wait for pod {pod}, which {why}")),
            );
        }
        let target = &self.status.target;
        if step.retires() && !target.etcd_member_id.is_empty() {
            actions.push(format!(
                "remove etcd member {}, if the rest keep a majority",
                target.etcd_member_id
            ));
        }
        if matches!(step, Step::PowerCycle | Step::Replace | Step::Remove) {
            actions.push(match self.policy.provider {
                Some(_) => format!("power off machine {machine}"),
                None => {
                    "wait for a person to power the machine off and set assumePoweredOff".into()
                }
            });
            let released = if self.is_live() {
                "any pods left".into()
            } else {
                counted(released)
            };
            actions.push(format!(
                "mark node {node} out of service and force-delete {released}"
            ));
        }
        match step {
            Step::Drain => {}
            Step::Reboot if self.is_live() => actions.push(format!("reboot machine {machine}")),
            Step::Reboot => actions.push(format!("reset machine {machine}")),
            Step::PowerCycle => actions.push(format!("power on machine {machine}")),
            Step::Replace | Step::Remove => actions.extend(self.disposal()?),
        }
        Ok(actions)
    }

    fn disposal(&self) -> Flow<Vec<String>> {
        let (machine, volumes) = (&self.status.target.provider_id, self.local_volumes()?);
        let mut actions =
            Vec::from_iter(self.policy.provider.as_ref().map(
                |_| match self.data_to_keep(&volumes) {
                    Some(why) => format!("keep machine {machine}, because {why}"),
                    None => format!("delete machine {machine}"),
                },
            ));
        let osds = &self.status.target.osds;
        if !osds.is_empty() && self.osds_to_keep().is_none() {
            actions.insert(
                0,
                format!(
                    "purge Ceph OSDs {}, once Ceph calls that safe",
                    some_of(osds.iter().map(|osd| osd.id))
                ),
            );
        }
        if !volumes.is_empty() && self.cleanup_policy().local_volumes == LocalVolumePolicy::Discard
        {
            let claims = volumes
                .iter()
                .map(|volume| format!("{}/{}", volume.claim_namespace, volume.claim_name));
            actions.push(format!("delete the claims {}", some_of(claims)));
        }
        actions.extend(self.node.map(|node| format!("delete node {}", node.name)));
        Ok(actions)
    }
}
