//! The promises about side effects, judged as each call arrives.

use chrono::TimeDelta;
use noderepair_api::{
    CephPolicy, LocalVolumePolicy, NodeRepair, NodeSet, OnTimeout, Step, Time, keys,
};
use noderepair_cloud::{LaunchRequest, PowerAction};
use serde_json::Value;

use super::Promise;
use crate::world::{Host, MIN_COPIES, STALE, World, seconds};

/// The longest that a reading of the Node, the set or etcd may authorize a call, and a second for scheduling.
const OLDEST_READING_SECONDS: i64 = 16;

/// The reconcile whose call is arriving.
#[derive(Default)]
pub struct Caller {
    /// Of the object that it reconciles.
    pub name: String,
    /// That object, if it is a repair, as the API server last showed it to this reconcile.
    pub repair: Option<NodeRepair>,
    /// That repair as it was when the reconcile began.
    pub began_with: Option<NodeRepair>,
    /// The node that its process runs on.
    pub own_node: Option<String>,
    pub is_deposed: bool,
    pub sent_at: Option<Time>,
    /// Whether it has read what no watch reports on: a provider, etcd or Ceph.
    pub has_read_unwatched: bool,
    /// How long its slow calls have taken, and those that it had to queue behind.
    pub slowness: TimeDelta,
    pub read_node_at: Time,
    pub read_set_at: Option<Time>,
    pub read_etcd_at: Time,
}

/// Machines are named by their index, and pods by their UID.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect<'a> {
    PatchNode(&'a str, &'a Value),
    Evict(&'a str),
    DeletePod(&'a str),
    ForceDeletePod(&'a str),
    RemoveMember(u64),
    Restart(usize),
    PowerOff(usize),
    PowerOn(usize),
    DeleteMachine(usize),
    DeleteNode,
    DiscardClaims,
}

impl Caller {
    pub fn saw(&mut self, repair: &NodeRepair) {
        if repair.name() == self.name {
            self.repair = Some(repair.clone());
        }
    }

    /// The Reboot of a machine that is off powers it on, and that is its one restart.
    pub fn power_effect(&self, host: usize, action: PowerAction) -> Effect<'static> {
        let attempt = self
            .repair
            .as_ref()
            .and_then(|it| it.state().attempts.last());
        match action {
            PowerAction::Off => Effect::PowerOff(host),
            PowerAction::On if attempt.is_none_or(|it| it.step != Step::Reboot) => {
                Effect::PowerOn(host)
            }
            _ => Effect::Restart(host),
        }
    }
}

impl World {
    /// Comes before each side effect, whatever becomes of the call.
    pub fn check_effect(&mut self, effect: Effect<'_>) {
        if self.options.trace {
            let name = self.caller.name.clone();
            match effect {
                Effect::PatchNode(node, patch) => {
                    self.log(format_args!("{name}: patches {node} {patch}"))
                }
                _ => self.log(format_args!("{name}: does {effect:?}")),
            }
        }
        let is_blind = self.caller.began_with.is_some() && self.caller.repair.is_none();
        let what = "acted on its cached repair alone";
        self.forbid(
            is_blind,
            Promise::ReadingsExpire,
            &self.caller.name.clone(),
            what,
        );
        // Draining a stale Node disturbs nothing.
        if let Some(repair) = self
            .caller
            .repair
            .take_if(|it| !it.node_name().starts_with(STALE))
        {
            self.check_repairs_effect(&repair, effect);
            self.caller.repair = Some(repair);
        }
    }

    fn check_repairs_effect(&mut self, repair: &NodeRepair, effect: Effect<'_>) {
        let (name, status) = (repair.name(), repair.state());
        let Some(&host) = self.host_of.get(repair.node_uid()) else {
            return self.breach(Promise::Identity, format!("{name} acts on no known Node"));
        };
        let mut releases = matches!(effect, Effect::ForceDeletePod(_) | Effect::DeleteNode);
        let touched = match effect {
            Effect::PatchNode(name, patch) => {
                let change = self.nodes.get(name).zip(self.patched(name, patch));
                change.and_then(|(was, is)| {
                    releases = is.has_taint(keys::OUT_OF_SERVICE) && was.taints.is_empty();
                    let cordons = is.unschedulable && !was.unschedulable;
                    self.host_of
                        .get(&is.uid)
                        .copied()
                        .filter(|_| releases || cordons)
                })
            }
            Effect::Evict(uid) | Effect::DeletePod(uid) | Effect::ForceDeletePod(uid) => {
                self.pod(uid).map(|pod| pod.host)
            }
            Effect::RemoveMember(id) => {
                self.members.iter().find(|it| it.id == id).map(|it| it.host)
            }
            Effect::Restart(host) | Effect::PowerOff(host) | Effect::DeleteMachine(host) => {
                Some(host)
            }
            Effect::PowerOn(_) | Effect::DeleteNode | Effect::DiscardClaims => None,
        };
        let retires = matches!(effect, Effect::RemoveMember(_) | Effect::DeleteMachine(_));
        let is_unwanted = |host: usize| {
            let mut launches = repair.launches().iter();
            launches.any(|it| {
                it.unwanted
                    && (it.name == self.hosts[host].name || it.provider_id == self.hosts[host].id)
            })
        };
        // Taking back a launch needs no commit. `check_deletion` and `check_member_removal` judge it.
        if retires && touched.is_none_or(is_unwanted) {
            return;
        }
        self.check_readings(effect);
        self.check_hooks(repair, host, effect);
        let (undisturbed, disrupts) = (self.is_undisturbed(host), touched.is_some());

        let stranger = touched.is_some_and(|it| it != host);
        self.forbid(
            stranger,
            Promise::Identity,
            name,
            "touched another machine, or its pods",
        );
        // A release cannot be withdrawn either, if the successor powers the machine on before it arrives.
        let started_at = self.hosts[host].started_at;
        let overtaken = self.caller.sent_at.is_some_and(|sent| started_at > sent);
        let unfenced = releases && self.hosts[host].runs() && undisturbed && !overtaken;
        self.forbid(
            unfenced,
            Promise::NoReleaseWithoutFence,
            name,
            "released a running machine",
        );
        let forced = matches!(effect, Effect::DeletePod(_)) && !self.may_force();
        self.forbid(
            forced,
            Promise::BudgetsHold,
            name,
            "deleted pods without Force",
        );
        let irreversible = retires || matches!(effect, Effect::DeleteNode | Effect::DiscardClaims);
        let what = "did something irreversible before it committed";
        self.forbid(
            irreversible && !status.committed(),
            Promise::UndoesOrFinishes,
            name,
            what,
        );
        let discards = effect == Effect::DiscardClaims && self.keeps_data();
        self.forbid(
            discards,
            Promise::DataHolds,
            name,
            "deleted claims that are to be kept",
        );
        let held = self.node_of(host).is_some_and(|node| node.hold().is_some());
        // A hold that comes after the power was cut lets the cycle end, rather than leave the machine off.
        let midway = status.committed() || (releases && !self.hosts[host].runs());
        let paused =
            self.is_cluster_paused() || (self.is_set_paused() && !status.node_set.is_empty());
        let stopped = paused || (held && undisturbed && !midway);
        let what = "went on through a pause or a hold";
        self.forbid(disrupts && stopped, Promise::PausesAndHoldsHold, name, what);
        let own_node = self.caller.own_node.as_deref();
        let strands = disrupts
            && self.hosts[host].runs()
            && own_node.is_some()
            && own_node == self.node_of(host).map(|it| &*it.name);
        self.forbid(
            strands,
            Promise::DoesNotStrandItself,
            name,
            "disrupted the leader's node",
        );
    }

    fn check_readings(&mut self, effect: Effect<'_>) {
        let caller = &self.caller;
        let read_at = match effect {
            Effect::RemoveMember(_) => caller.read_etcd_at,
            Effect::Restart(host) | Effect::PowerOff(host)
                if self.answering_voters().any(|it| it == host) =>
            {
                caller.read_etcd_at
            }
            Effect::Restart(_) | Effect::PowerOff(_) | Effect::DeleteMachine(_) => self.now,
            _ => return,
        };
        let read_at = read_at
            .min(caller.read_node_at)
            .min(caller.read_set_at.unwrap_or(self.now));
        let is_stale = caller.sent_at > Some(read_at + seconds(OLDEST_READING_SECONDS));
        self.forbid(
            is_stale,
            Promise::ReadingsExpire,
            &caller.name.clone(),
            "acted on an old reading",
        );
    }

    fn may_force(&self) -> bool {
        self.scenario.set.spec.repair.drain.on_timeout == OnTimeout::Force
    }

    fn keeps_data(&self) -> bool {
        let keeps = |set: &NodeSet| set.spec.cleanup.local_volumes == LocalVolumePolicy::Keep;
        if self.ledger.has_edited_cleanup {
            self.set.as_deref().is_some_and(keeps) && self.is_old(self.ledger.edited_at)
        } else {
            keeps(&self.scenario.set)
        }
    }

    /// Comes before each power action that reaches its machine.
    pub fn check_power(&mut self, host: usize, effect: Effect<'_>) {
        let Some(repair) = self.caller.repair.clone() else {
            return self.breach(Promise::Identity, "power was touched with no repair".into());
        };
        let name = repair.name();
        self.ledger.stopped_by.remove(&host);
        if self.is_overdue() {
            // It comes out of the blue, as a person's would.
            self.hosts[host].disturbed_at = self.now;
            if matches!(effect, Effect::Restart(_)) {
                self.ledger.overdue.push(repair.metadata.uid.clone());
            }
            return;
        }
        match effect {
            Effect::PowerOn(_) => return,
            Effect::PowerOff(_) => drop(self.ledger.stopped_by.insert(host, repair.clone())),
            _ => self.check_restart(repair.metadata.uid.clone(), name),
        }
        self.check_stop(name, host);
    }

    /// Comes as a repair of this UID restarts its machine.
    pub fn check_restart(&mut self, uid: Option<String>, who: &str) {
        let again =
            self.ledger.restarted.contains(&uid) && !self.ledger.overdue_pods.contains(&uid);
        self.forbid(
            again,
            Promise::EachEffectOnce,
            who,
            "restarted its machine twice",
        );
        self.check_roll(&uid);
        self.ledger.restarted.push(uid);
    }

    /// Comes as a reboot pod is created. Nothing can check anything when it starts.
    pub fn check_reboot_pod(&mut self, host: usize) {
        let uid = (self.caller.repair.as_ref()).and_then(|it| it.metadata.uid.clone());
        if self.is_overdue() {
            self.hosts[host].disturbed_at = self.now;
            self.ledger.overdue_pods.push(uid);
        } else {
            self.check_stop(&self.caller.name.clone(), host);
        }
    }

    fn check_stop(&mut self, who: &str, host: usize) {
        let live = self.hosts[host].answers(self.now)
            && self
                .node_of(host)
                .is_some_and(|node| !node.is_unreachable())
            && self.is_old(self.hosts[host].reported_at);
        let serves = self
            .pods
            .iter()
            .any(|it| it.host == host && it.stops_at.is_none());
        let what = "stopped a live node that had not been drained";
        self.forbid(
            live && serves && self.is_undisturbed(host),
            Promise::BudgetsHold,
            who,
            what,
        );
        let (own, left): (Vec<_>, Vec<_>) = self.copies_up().partition(|osd| osd.host == host);
        let foreseeable = self.osds().all(|osd| self.is_undisturbed(osd.host));
        let halts = live && foreseeable && !own.is_empty() && left.len() < MIN_COPIES;
        self.forbid(
            halts,
            Promise::CephStaysAvailable,
            who,
            "left Ceph too few copies",
        );
        if self.answering_voters().any(|it| it == host) {
            self.check_majority(who, host, self.voters().count());
        }
    }

    fn check_majority(&mut self, who: &str, without: usize, voters: usize) {
        let left = self.answering_voters().filter(|it| *it != without).count();
        let foreseeable = self.voters().all(|host| self.is_undisturbed(host));
        let what = format!("left {left} of {voters} etcd voters answering");
        self.forbid(
            left <= voters / 2 && foreseeable,
            Promise::QuorumHolds,
            who,
            &what,
        );
    }

    pub fn check_member_removal(&mut self, id: u64) {
        if let Some(seat) = self.members.iter().find(|it| it.id == id && !it.learner) {
            self.check_majority("a member's removal", seat.host, self.voters().count() - 1);
        }
    }

    /// Comes before an OSD is marked out or purged.
    pub fn check_osd_change(&mut self, index: usize, purges: bool) {
        let (osd, who) = (&self.ceph.osds[index], self.caller.name.clone());
        let (id, host, has_copy) = (osd.id, osd.host, osd.has_copy);
        self.log(format_args!("{who}: takes osd.{id} out; purges: {purges}"));
        // Ceph's commands name an OSD by its number alone, which may be another's by now.
        if self.is_overdue() && !(purges && has_copy) {
            return;
        }
        let repair = self.caller.repair.as_ref();
        let is_own = repair
            .is_some_and(|it| it.state().committed() && it.node_name() == self.hosts[host].name);
        self.forbid(
            !is_own,
            Promise::Identity,
            &who,
            "touched an OSD of a node that it is not retiring",
        );
        let unfenced = self.hosts[host].runs() && self.is_undisturbed(host);
        self.forbid(
            unfenced,
            Promise::NoReleaseWithoutFence,
            &who,
            "touched a running machine's OSD",
        );
        let loses = (purges && has_copy) || self.scenario.set.spec.cleanup.ceph == CephPolicy::Keep;
        self.forbid(
            loses,
            Promise::DataHolds,
            &who,
            "gave up an OSD that was to be kept",
        );
    }

    pub fn check_deletion(&mut self, host: usize) {
        let who = format!("the deletion of machine {host}");
        let loses =
            self.hosts[host].volume.is_some() && self.keeps_data() && self.is_undisturbed(host);
        self.forbid(loses, Promise::DataHolds, &who, "lost a local volume");
        let loses = self.osds().any(|osd| osd.host == host)
            && self.hosts[host].exists()
            && self.is_undisturbed(host);
        self.forbid(loses, Promise::DataHolds, &who, "lost an OSD");
        self.check_stop(&who, host);
    }

    pub fn check_launch(&mut self, launch: &LaunchRequest) {
        let (token, replaces) = (
            launch.labels.get(keys::LAUNCH).cloned(),
            launch.labels.get(keys::REPLACES),
        );
        if self.is_overdue() {
            self.ledger.overdue.push(token.clone());
        }
        // Nothing shows of a machine that a person deleted before it was seen, or had a Node.
        let left_a_trace =
            |host: &Host| host.exists() || host.joined || host.disturbed_at < host.started_at;
        let again = self
            .hosts
            .iter()
            .any(|host| host.name == launch.name && left_a_trace(host))
            && !self.ledger.overdue.contains(&token);
        self.forbid(
            again,
            Promise::EachEffectOnce,
            &launch.name,
            "was launched twice",
        );
        let is_recorded = |id: &str| {
            let mut launches = self.repairs.values().flat_map(|it| it.launches());
            launches.any(|it| it.provider_id == id)
        };
        let forgets = self.hosts.iter().enumerate().any(|(index, host)| {
            let is_rival = host.labels.get(keys::REPLACES) == replaces && host.name != launch.name;
            let serves = self.node_of(index).is_some_and(|it| it.is_ready());
            is_rival && replaces.is_some() && host.exists() && serves && !is_recorded(&host.id)
        });
        let what = "was launched beside a replacement that its repair forgot";
        self.forbid(
            forgets && self.ledger.overdue.is_empty(),
            Promise::EachEffectOnce,
            &launch.name,
            what,
        );
        let what = "was launched during a pause";
        self.forbid(
            self.is_set_paused() || self.is_cluster_paused(),
            Promise::PausesAndHoldsHold,
            &launch.name,
            what,
        );
    }
}
