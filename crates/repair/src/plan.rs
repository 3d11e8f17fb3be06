//! What a dry run would do, to what. It reads what a real repair would read, and changes nothing.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use noderepair_api::conditions::some_of;
use noderepair_api::{Duration, HookPoint, LocalVolumePolicy, OnTimeout, Reason, Step};
use noderepair_fleet::Wait;
use noderepair_lifecycle::checks::{longhorn, node, restart, retention, storage, successor, timer};
use noderepair_lifecycle::gates::{self, Checkpoint};
use noderepair_lifecycle::stages::{Case, Row};
use noderepair_lifecycle::{Query, Repair, Stage};
use noderepair_pods::{Budget, Pod, Rules, Workload, surge};
use noderepair_runtime::{Next, known};

use crate::{Flow, admission};

pub fn plan(repair: &mut Repair) -> Flow {
    repair.status.plan.clear();
    admission::require_target(repair)?;
    repair.status.step = admission::next_step(repair)?;
    let skipped = repair.status.attempts.iter();
    let mut lines: Vec<_> = skipped
        .map(|it| format!("{}: {}", it.step, it.given_up))
        .collect();
    let mut obstacle = None;
    for (index, &step) in repair.status.steps.iter().skip(lines.len()).enumerate() {
        let prefix = match index {
            0 => step.to_string(),
            _ => format!("{step}, if the node is still unhealthy"),
        };
        let blocked = match gates::check(repair, Checkpoint::Plan(step)) {
            Continue(()) => None,
            Break(Next::Wait(wait)) => Some(wait),
            Break(next) => return Break(next),
        };
        let cordon = repair.node.map(|it| format!("cordon node {}", it.name));
        let approval = (repair.needs_approval(step)).then(|| "wait for a person's approval".into());
        let evidence = (repair.policy.repair.evidence && step != Step::Drain)
            .then(|| "save the evidence".into());
        let mut planned = Vec::from_iter(approval.into_iter().chain(cordon).chain(evidence));
        let launches_first = step == Step::Replace
            && match successor::comes_first(repair) {
                Break(Next::Wait(_)) => repair.is_live(),
                comes_first => comes_first?,
            };
        let row = Row::select(repair, step, launches_first);
        let hooks = |at| {
            let hooks = repair.policy.hooks.iter().filter(move |it| it.at == at);
            hooks.map(|it| format!("run hook {} from CronJob {}", it.name, it.cron_job))
        };
        for stage in row.in_order_of_start() {
            let is_drain = stage == Stage::Drained;
            planned.extend(hooks(HookPoint::BeforeDrain).filter(|_| is_drain));
            let is_early = is_drain && index == 0 && timer::early_release_at(repair).is_some();
            planned.extend(
                is_early.then(|| "release its pods at once, if its machine is off or gone".into()),
            );
            planned.extend(actions(repair, row, stage)?);
            planned
                .extend(hooks(HookPoint::BeforePower).filter(|_| is_drain && step != Step::Drain));
        }
        planned.extend(hooks(HookPoint::BeforeReturn).filter(|_| !step.retires()));
        lines.extend(planned.iter().map(|it| format!("{prefix}: {it}")));
        if let Some(wait) = blocked {
            lines.push(format!("{step} would be blocked: {}", wait.message));
            obstacle.get_or_insert(wait);
        }
    }
    repair.status.plan = lines;
    let message = "This is a dry run: nothing is touched. status.plan lists what would be done.";
    let wait = obstacle.unwrap_or(Wait::progress(Reason::Planned, "", message));
    Break(wait.into())
}

/// Why no amount of waiting lets the pod be evicted, if that is so.
fn never_evictable(pod: &Pod, budgets: &[Budget]) -> Option<String> {
    match Vec::from_iter(budgets.iter().filter(|it| it.covers(pod))).as_slice() {
        [] => None,
        [budget] => budget.never_allows().then(|| {
            format!(
                "PodDisruptionBudget {budget} never lets go (it needs {} of {} pods)",
                budget.needed, budget.expected
            )
        }),
        several => Some(format!(
            "cannot be evicted under more than one PodDisruptionBudget ({})",
            some_of(several)
        )),
    }
}

fn would_surge(repair: &Repair, pod: &Arc<Pod>, budgets: &[Budget]) -> Flow<bool> {
    let [budget] = Vec::from_iter(budgets.iter().filter(|it| it.covers(pod)))[..] else {
        return Continue(false);
    };
    let owner = known(
        repair.facts.owners.get(&pod.id.uid),
        Query::Owner(pod.clone()),
    )?;
    Continue(
        surge::might_help(pod, budget)
            && owner
                .as_ref()
                .is_some_and(|it| it.verdict(budget) == surge::Verdict::Helps),
    )
}

fn counted(mut pods: Vec<String>) -> String {
    pods.sort();
    match pods.len() {
        0 => "no pods".into(),
        1 => format!("pod {}", some_of(pods)),
        count => format!("{count} pods ({})", some_of(pods)),
    }
}

fn actions(repair: &Repair, row: &Row, stage: Stage) -> Flow<Vec<String>> {
    let step = row.step;
    let (node, target, is_live) = (repair.node_name(), &repair.status.target, repair.is_live());
    let (machine, has_provider) = (&target.provider_id, repair.policy.provider.is_some());
    let group = repair
        .facts
        .group()
        .filter(|_| step.retires())
        .map(|it| &it.id);
    let pods = known(repair.facts.pods.as_ref(), Query::Pods)?;
    let effect = match (step, row.case) {
        (Step::Replace, Case::Usual) => "shrinks back",
        (Step::Replace, _) => "launches a successor",
        _ => "shrinks by one",
    };
    let leave_group =
        group.map(|id| format!("take machine {machine} out of group {id}, which {effect}"));
    let mut actions = Vec::new();
    match stage {
        Stage::ReplacementReady if group.is_none() => {
            let when = match row.case {
                Case::Usual => "and wait for it to join",
                Case::DeadEtcdMember => "once the dead member has left",
                _ => "at once",
            };
            let set = &repair.status.node_set;
            actions.push(format!(
                "launch a machine from the template of NodeSet {set} {when}"
            ));
        }
        Stage::ReplacementReady if row.case == Case::Usual => {
            let grow = |id| format!("grow group {id} by one, and wait for its new machine to join");
            actions.extend(group.map(grow));
        }
        Stage::Drained if is_live || step == Step::Drain => {
            let rules = Rules {
                policy: repair.drain_policy(),
                started_at: repair.now,
                is_planned: node::drain_rules(repair).is_planned,
                ..Rules::default()
            };
            if step.retires() && longhorn::awaits_evacuation(repair) {
                let volumes = Some(longhorn::host(repair)?.volumes()).filter(|it| !it.is_empty());
                actions.extend(
                    volumes.map(|it| format!("have Longhorn move the replicas of {it} away")),
                );
            }
            let delay = rules.policy.load_balancer_delay;
            if step != Step::Drain && delay > Duration::default() {
                actions.push(format!("exclude node {node} from external load balancers, {delay} before it loses power"));
            }
            let workload = Workload {
                pods: pods.clone(),
                ..Workload::default()
            };
            let drain = noderepair_pods::plan(&workload, &rules, repair.now);
            let evicted = drain.evict.iter().flatten().map(|it| it.pod.to_string());
            let evicted = counted(evicted.collect());
            actions.push(format!("evict {evicted}, as budgets allow"));
            let blocked = drain.blocked.iter().take(5);
            actions.extend(blocked.map(|(pod, why)| format!("wait for pod {pod}, which {why}")));
            let ready: Vec<_> = (pods.iter())
                .filter(|pod| pod.ready && drain.evict.iter().flatten().any(|it| it.pod == pod.id))
                .collect();
            if !ready.is_empty() {
                let budgets = known(repair.facts.budgets.as_ref(), Query::Budgets)?;
                let then = match rules.policy.on_timeout {
                    OnTimeout::Wait => "so the drain will never end".into(),
                    OnTimeout::Force => format!("so it is deleted after {}", rules.policy.timeout),
                };
                let lasting = ready
                    .iter()
                    .filter_map(|pod| Some((*pod, never_evictable(pod, budgets)?)));
                for (pod, why) in lasting.take(5) {
                    actions.push(
                        match rules.policy.surge && would_surge(repair, pod, budgets)? {
                            true => {
                                format!("start a pod elsewhere to take the place of {}", pod.id)
                            }
                            false => format!("wait for pod {}, which {why}, {then}", pod.id),
                        },
                    );
                }
            }
        }
        Stage::EtcdMemberRemoved if repair.provider_can(|it| it.removes_etcd_member) => {}
        Stage::EtcdMemberRemoved if !target.etcd_member_id.is_empty() => {
            actions.push(format!(
                "remove etcd member {}, if the rest keep a majority",
                target.etcd_member_id
            ));
        }
        Stage::Fenced if repair.lacks_power_control() => {
            actions.extend(leave_group);
            actions.push(format!("wait until machine {machine} is gone"));
        }
        Stage::MachineDeleted if repair.lacks_power_control() => {}
        Stage::Fenced => {
            actions.extend(leave_group.filter(|_| row.case != Case::GroupDeletes));
            actions.push(match has_provider {
                true => format!("power off machine {machine}"),
                false => {
                    "wait for a person to power the machine off and set assumePoweredOff".into()
                }
            });
        }
        Stage::PodsReleased => {
            let movable = pods.iter().filter(|pod| !pod.is_node_bound());
            let released = match is_live {
                true => "any pods left".into(),
                false => counted(movable.map(|pod| pod.id.to_string()).collect()),
            };
            actions.push(format!(
                "mark node {node} out of service and force-delete {released}"
            ));
        }
        Stage::Rebooted => actions.push(match step {
            Step::PowerCycle if !has_provider => "wait for a person to power it on".into(),
            Step::Reboot if restart::needs_pod(repair) => format!("reboot node {node} by a pod"),
            Step::Reboot if !has_provider => "wait for a person to restart the machine".into(),
            Step::PowerCycle => format!("power on machine {machine}"),
            _ if repair.lacks_power_control() => {
                "give the reboot up, as no pod can reach the node".into()
            }
            _ if repair.provider_can(|it| it.cannot_restart) => {
                format!("power machine {machine} off and on")
            }
            _ if is_live => format!("reboot machine {machine}"),
            _ => format!("reset machine {machine}"),
        }),
        Stage::StorageReleased
            if !target.osds.is_empty() && storage::osds_to_keep(repair).is_none() =>
        {
            let osds = some_of(target.osds.iter().map(|osd| osd.id));
            actions.push(format!("purge Ceph OSDs {osds}, once Ceph calls that safe"));
        }
        Stage::MachineDeleted if has_provider => {
            actions.extend(leave_group.filter(|_| row.case == Case::GroupDeletes));
            actions.push(
                match (
                    retention::data_to_keep(repair)?,
                    retention::keeps_failed_for(repair),
                ) {
                    (Some(why), _) => format!("keep machine {machine}, because {why}"),
                    (None, Some(time)) => {
                        format!("keep machine {machine} for {time}, and then delete it")
                    }
                    (None, None) => format!("delete machine {machine}"),
                },
            );
        }
        Stage::NodeDeleted => {
            let volumes = retention::local_volumes(repair)?;
            if !volumes.is_empty()
                && repair.cleanup_policy().local_volumes == LocalVolumePolicy::Discard
            {
                actions.push(format!("delete the claims {}", retention::claims(&volumes)));
            }
            actions.extend(repair.node.map(|node| format!("delete node {}", node.name)));
        }
        _ => {}
    }
    Continue(actions)
}
