//! What may hold a repair back: one list of pure functions of the repair and a checkpoint.
//!
//! To add a gate, write its function and put it in `GATES`.

use std::convert::Infallible;
use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::conditions::{moment, some_of};
use noderepair_api::{HookPoint, NodeRepair, NodeSet, Reason, Step, keys};
use noderepair_fleet::{Hold, Wait};
use noderepair_pods::node_patch::NodePatch;
use noderepair_runtime::{known, unless};
use noderepair_teardown::etcd::Disruption;

use self::Checkpoint::*;
use crate::checks::{
    group, hooks, limits, machine, maintenance, node, quorum, restart, retention, storage,
    successor, timer,
};
use crate::{Query, Repair, Stage};

/// What a controller is about to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpoint {
    /// Anything at all, undoing included.
    Reconcile,
    /// Show the step in a dry run's plan.
    Plan(Step),
    /// Begin the step.
    Start(Step),
    /// Take back a slot that the repair gave up while it was blocked.
    Resume,
    /// Work on a stage that has not been passed.
    Enter(Stage),
    /// Start a hook that comes before the drain or the power.
    Hook,
    Cordon,
    Evict,
    /// Delete pods past their budgets.
    OverrideBudgets,
    Launch,
    Commit,
    RemoveMember,
    /// Begin a PowerCycle, whose machine may be off already, or release the pods of one that is.
    Fence,
    /// Reboot the machine, power it off, or delete it in place of that.
    Power,
    /// End a step that has not helped.
    GiveUp,
    /// Let pods back onto the node, once the repair has an outcome.
    Uncordon,
}

impl Checkpoint {
    /// Whether it changes something outside the repair, or is about to.
    fn acts(self) -> bool {
        !matches!(
            self,
            Reconcile | Plan(_) | Resume | Enter(_) | GiveUp | Uncordon
        )
    }

    /// Whether it only releases pods or restores power, if the machine is off or gone.
    fn is_hastened(self) -> bool {
        matches!(self, Start(_) | Fence | Power)
    }

    /// Whether it does more harm than the repair has done so far, which the circuit breaker forbids.
    fn escalates(self, repair: &Repair) -> bool {
        match self {
            Start(_) | OverrideBudgets | Commit | Fence | GiveUp => true,
            Power => !repair.status.committed(),
            _ => false,
        }
    }
}

/// A gate can read or wait, and cannot act.
type Flow = crate::Flow<Infallible>;

/// The first that does not pass gives the reason. Those that need no call come first.
const GATES: &[fn(&Repair, Checkpoint) -> Flow] = &[
    pause,
    hold,
    recovery,
    circuit_breaker,
    approval,
    window,
    planned_work,
    restarted_by_hand,
    node_is_back,
    evidence,
    hook,
    load_balancers,
    set_is_current,
    shared_limits,
    machine_is_off,
    late_rival,
    healing_allowed,
    etcd_quorum,
    ceph,
    provider,
    own_node,
    cache_sync,
];

pub fn check<A>(repair: &Repair, at: Checkpoint) -> crate::Flow<A> {
    let verdict = GATES.iter().try_for_each(|gate| gate(repair, at));
    verdict.map_break(|next| next.map(|query| query, |never| match never {}))
}

/// A repair that is deleted before it commits takes back what it did, even under a pause.
fn pause(repair: &Repair, at: Checkpoint) -> Flow {
    let is_exempt =
        repair.object.spec.dry_run || (repair.object.is_deleting() && !repair.status.committed());
    if at != Reconcile || is_exempt {
        return Continue(());
    }
    let mut sets = repair.other_sets.iter();
    let pause = repair.fleet.paused(repair.set);
    unless(pause.or_else(|| sets.find_map(|set| repair.fleet.paused(Some(set)))))
}

fn hold(repair: &Repair, at: Checkpoint) -> Flow {
    if repair.status.committed() || !(at.acts() || matches!(at, Plan(_))) {
        return Continue(());
    }
    let name = repair.node_name();
    let held = |Hold { why, until }, advice: &str| {
        let lapse = until.map(|it| format!(", until {} at most", moment(it)));
        let message = format!(
            "Node {name} is left alone while it is {why}{}.{advice}",
            lapse.unwrap_or_default()
        );
        let wait = Wait::blocked(Reason::Held, format!("the hold on {name}"), message);
        Wait {
            ends_at: until,
            ..wait.until(until)
        }
    };
    if let Some(node) = repair.node
        && let Some(hold) = repair.fleet.hold_under(&[], node, repair.now)
    {
        let advice = node.annotation(keys::HOLD).map(|_| {
            let key = keys::HOLD;
            format!(" To lift the hold: kubectl annotate node {name} {key}-")
        });
        return Break(held(hold, &advice.unwrap_or_default()).into());
    }
    if let sets @ [_, _, ..] = repair.selecting_sets().as_slice() {
        let message = format!(
            "NodeSets {} all select node {name}, so none repairs it. Narrow their selectors.",
            some_of(sets)
        );
        return Break(Wait::stalled(Reason::Overlap, "one NodeSet, not several", message).into());
    }
    let locks = known(repair.facts.kured.as_ref(), Query::Kured)?;
    let hold = (repair.node).and_then(|node| repair.fleet.hold_under(locks, node, repair.now));
    unless(hold.map(|it| held(it, "").back_off()))
}

/// A node that has turned healthy gets its chance to stay so. A flapping one has had it.
fn recovery(repair: &Repair, at: Checkpoint) -> Flow {
    let applies = at.acts()
        && repair.is_health()
        && !repair.status.committed()
        && !repair.power_touched()
        && !repair.is_drained()
        && repair
            .flapping_until()
            .is_none_or(|until| repair.now >= until);
    unless(repair.recovered_at().filter(|_| applies).map(|time| {
        let message = format!(
            "Node {} is healthy again. If it stays so for {}, the repair is cancelled.",
            repair.node_name(),
            repair.policy.health.stable_for
        );
        Wait::progress(Reason::Stabilizing, "the node to stay healthy", message).ends_at(time)
    }))
}

/// Why the set's circuit breaker holds this repair back, if it does.
pub fn open_breaker(repair: &Repair) -> Option<Wait> {
    let set = repair.set_state().filter(|_| repair.is_unattended())?;
    set.circuit_breaker(repair.now)
}

fn circuit_breaker(repair: &Repair, at: Checkpoint) -> Flow {
    if !(at.escalates(repair) || (at == Launch && !repair.status.committed())) {
        return Continue(());
    }
    unless(open_breaker(repair))?;
    let early_at = timer::early_release_at(repair).filter(|_| at.is_hastened());
    let wait = timer::running(repair).filter(|_| early_at.is_none_or(|it| repair.now < it));
    unless(wait.map(|it| it.until(early_at)))
}

/// A repair that runs ahead of the health timer needs the provider to show its machine off. This comes
/// after the limits, so that a queue does not ask at each change of slots.
fn machine_is_off(repair: &Repair, at: Checkpoint) -> Flow {
    let applies = at.is_hastened() && at.escalates(repair);
    let Some(wait) = applies.then(|| timer::running(repair)).flatten() else {
        return Continue(());
    };
    match timer::is_off_or_gone(repair)? {
        Ok(is_off) => unless((!is_off).then_some(wait)),
        Err(why) => Break(why.back_off().until(wait.until).into()),
    }
}

/// A later step is for a node that has not come back, and waits for no window.
fn window(repair: &Repair, at: Checkpoint) -> Flow {
    let applies = matches!(at, Plan(_) | Start(_)) && !repair.status.started();
    unless(
        applies
            .then(|| maintenance::window(repair)?.obstacle())
            .flatten(),
    )
}

fn planned_work(repair: &Repair, at: Checkpoint) -> Flow {
    let applies = matches!(at, Plan(_) | Start(_)) && !repair.status.started();
    unless(applies.then(|| maintenance::obstacle(repair)).flatten())
}

/// Also stops a step that has begun since the set asked for approval, while it can still be undone.
fn approval(repair: &Repair, at: Checkpoint) -> Flow {
    let step = match at {
        Start(step) => step,
        _ if repair.status.committed() || repair.power_touched() => return Continue(()),
        _ if at.acts() || at == Resume => repair.attempt.step,
        _ => return Continue(()),
    };
    unless(repair.needs_approval(step).then(|| {
        let message = format!(
            "NodeSet {} lists {step} in repair.approval, so node {} is left as it is. To go on: noderepair approve {}",
            repair.status.node_set,
            repair.node_name(),
            repair.name()
        );
        Wait::stalled(Reason::AwaitingApproval, format!("approval of {step}"), message)
    }))
}

/// A machine that a person was asked to restart comes up not Ready, and must not be rebooted for that.
fn restarted_by_hand(repair: &Repair, at: Checkpoint) -> Flow {
    let was_asked = (repair.status.obstacles.iter())
        .any(|it| Reason::parse(&it.reason) == Some(Reason::RebootNeeded));
    let applies = at == Start(Step::Reboot)
        && was_asked
        && repair.is_unattended()
        && !repair.status.started();
    let Some(node) = repair.node.filter(|it| applies && !it.is_unreachable()) else {
        return Continue(());
    };
    let since = repair.fleet.ready_changed_at(node).unwrap_or(repair.now);
    let deadline = since + repair.policy.repair.reboot_timeout;
    unless((repair.now < deadline).then(|| {
        let message = format!(
            "Node {} reports again, and has until {} to turn healthy before it is rebooted.",
            node.name,
            moment(deadline)
        );
        Wait::progress(Reason::AwaitingReboot, "a healthy new boot", message).ends_at(deadline)
    }))
}

/// A node that was drained for work may still be off when that is ended.
fn node_is_back(repair: &Repair, at: Checkpoint) -> Flow {
    let is_down = at == Uncordon
        && repair.object.awaits_return()
        && hooks::has_cordon(repair)
        && repair.node.is_some_and(|it| !it.is_ready())
        && (repair.has_patched_target(&[NodePatch::Cordon])
            || hooks::next(repair, &[HookPoint::BeforeReturn]).is_some());
    unless(is_down.then(|| {
        let name = repair.node_name();
        let message = format!("Node {name} stays cordoned until it is Ready.");
        Wait::blocked(Reason::NodeNotReady, "the node to be Ready", message)
    }))
}

/// The drain waits too, or the evidence would show none of the node's pods.
fn evidence(repair: &Repair, at: Checkpoint) -> Flow {
    let applies = matches!(at, Enter(stage) if stage != Stage::ReplacementReady);
    unless((applies && repair.awaits_evidence()).then(Wait::silent))
}

fn load_balancers(repair: &Repair, at: Checkpoint) -> Flow {
    let applies = matches!(at, Commit | Fence | Power) && node::needs_drain(repair);
    let excluded_at = repair.attempt.drain.excluded_at.filter(|_| applies);
    let until = excluded_at.map(|it| it + repair.drain_policy().load_balancer_delay);
    unless(until.filter(|it| repair.now < *it).map(|until| {
        let message = format!(
            "Node {} is excluded from external load balancers, which have until {} to notice.",
            repair.node_name(),
            moment(until)
        );
        Wait::progress(Reason::LeavingLoadBalancers, "load balancers", message).ends_at(until)
    }))
}

fn hook(repair: &Repair, at: Checkpoint) -> Flow {
    unless(match at {
        Enter(stage) => hooks::before(repair, stage).map(hooks::wait),
        Uncordon => hooks::before_uncordon(repair).as_ref().map(hooks::wait),
        _ => None,
    })
}

/// A set that has taken in its latest spec has withdrawn the repairs that it no longer wants.
fn set_is_current(repair: &Repair, at: Checkpoint) -> Flow {
    let is_behind = |set: &NodeSet| {
        set.status.as_ref().map(|it| it.observed_generation) != set.metadata.generation
    };
    let for_set = repair.object.cause().is_some() && !repair.is_health() && !repair.status.surplus;
    let applies = for_set && matches!(at, Launch | Commit) && !repair.status.committed();
    unless((applies && repair.set.is_some_and(is_behind)).then(|| {
        let message = format!(
            "NodeSet {} has changed, and has yet to say whether it still wants this repair.",
            repair.status.node_set
        );
        Wait::progress(Reason::Progressing, "its NodeSet", message).poll()
    }))
}

/// Asks the cache, which spares the API server and the provider while the answer is no.
fn shared_limits(repair: &Repair, at: Checkpoint) -> Flow {
    let peers = || repair.peers().collect::<Vec<_>>();
    match at {
        Start(step) => limits::check(repair, repair.repairs, Some(step)),
        Resume => limits::check(repair, repair.repairs, None),
        // A drained repair holds no slot, and gives way to any other that wants the node.
        Cordon | Evict | OverrideBudgets if repair.is_drained() => limits::rivals(repair, &peers()),
        Evict | Commit => limits::min_ready(repair, &peers(), repair.attempt.step),
        _ => Continue(()),
    }
}

/// A former leader's admission of another repair of this machine may have arrived late.
fn late_rival(repair: &Repair, at: Checkpoint) -> Flow {
    if !at.acts() {
        return Continue(());
    }
    let is_ahead =
        |it: &&NodeRepair| it.state().slot.is_some() && limits::outranks(it, repair.object);
    let ahead = repair.peers().filter(is_ahead);
    limits::rivals(repair, &ahead.collect::<Vec<_>>())
}

/// Magnum's clusters say for themselves whether they want to be healed.
fn healing_allowed(repair: &Repair, at: Checkpoint) -> Flow {
    let has_a_say = repair.provider_can(|it| it.reports_health);
    if !(matches!(at, Plan(_) | Start(_)) && repair.is_health() && has_a_say) {
        return Continue(());
    }
    let forbidden = repair.facts.healing_forbidden.as_ref();
    let forbidden = known(forbidden, Query::HealingForbidden)?;
    unless(forbidden.as_ref().map(|why| {
        let message = format!("{why}. A repair created by hand runs regardless.");
        Wait::stalled(Reason::HealingDisabled, "healing to be enabled", message).back_off()
    }))
}

fn etcd_quorum(repair: &Repair, at: Checkpoint) -> Flow {
    match at {
        Plan(step) | Start(step) => quorum::check_step(repair, step),
        // Or a blocked repair would take its slot and give it up again, at every retry.
        Resume if !repair.status.committed() => quorum::check_step(repair, repair.attempt.step),
        Launch => quorum::check_join(repair),
        Commit | RemoveMember => quorum::check(repair, Disruption::Remove),
        Power => quorum::check(repair, Disruption::Stop),
        _ => Continue(()),
    }
}

fn ceph(repair: &Repair, at: Checkpoint) -> Flow {
    let resumes = at == Resume && !repair.status.committed();
    match at {
        // A replacement never waits for Ceph, which may be waiting for it.
        Plan(Step::Replace) | Start(Step::Replace) => storage::discover(repair),
        Resume if repair.attempt.step == Step::Replace => Continue(()),
        Evict => storage::may_evict(repair),
        Plan(_) | Start(_) | OverrideBudgets | Commit | Power => storage::may_stop(repair),
        _ if resumes => storage::may_stop(repair),
        _ => Continue(()),
    }
}

/// Refuses a step, before anything is touched, if the provider could not carry it through.
fn provider(repair: &Repair, at: Checkpoint) -> Flow {
    let step = match at {
        Plan(step) | Start(step) => step,
        Commit => repair.attempt.step,
        Resume if !repair.attempt.step.retires() => repair.attempt.step,
        _ => return Continue(()),
    };
    match step {
        Step::Drain => Continue(()),
        Step::Reboot if restart::needs_pod(repair) || restart::is_by_pod(repair) => Continue(()),
        Step::Reboot if repair.policy.provider.is_none() => {
            Break(restart::needs_a_person(repair).into())
        }
        Step::PowerCycle if repair.policy.provider.is_none() => Continue(()),
        Step::Reboot => machine::find(repair).map_continue(drop),
        Step::PowerCycle => machine::find(repair)?.map_or(Continue(()), machine::can_stop),
        Step::Remove if repair.policy.provider.is_none() && at != Commit => Continue(()),
        Step::Remove | Step::Replace => {
            retention::check_retirement(repair)?;
            group::check(repair, step)?;
            match step {
                Step::Replace if at != Commit => successor::check_launch(repair).map_continue(drop),
                Step::Replace if !successor::exists(repair) => {
                    successor::launching_set(repair).map_continue(drop)
                }
                _ => Continue(()),
            }
        }
    }
}

/// The operator does not drain or fence the node that it leads from.
fn own_node(repair: &Repair, at: Checkpoint) -> Flow {
    let leads_from_it =
        repair.own_node == Some(repair.node_name()) && repair.recreated_node.is_none();
    unless((at.acts() && leads_from_it).then(|| {
        let message = format!(
            "The operator's leader runs on node {}, and waits for a replica on another healthy node to take over. Run two replicas.",
            repair.node_name()
        );
        Wait::blocked(Reason::HandingOver, "another replica to lead", message).back_off()
    }))
}

/// The circuit breaker is only as good as the cache that it is computed from.
fn cache_sync(repair: &Repair, at: Checkpoint) -> Flow {
    if at.escalates(repair) && repair.is_unattended() {
        known(repair.facts.cache_current.as_ref(), Query::CacheCurrent)?;
    }
    Continue(())
}
