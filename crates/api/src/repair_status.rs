//! What a NodeRepair records: enough for another process to finish it from here alone.
//!
//! What only one controller writes at a time is atomic in the schema. That keeps `managedFields` short, which the
//! API server decodes and encodes several times for each write.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::apply;

use crate::conditions::{LONGEST_BRIEF, LONGEST_MESSAGE};
use crate::text::fit;
use crate::{
    CleanupPolicy, CleanupProgress, Controllers, DrainProgress, HealthPolicy, Hook, HookRun,
    MachineProgress, MachineStatus, ProviderSpec, Reason, RepairPolicy, Step, Target, Time,
    conditions, is_default,
};

/// How far the repair has come.
#[apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeRepairStatus {
    /// The generation of the spec that this status describes.
    #[serde_with(skip_apply)]
    pub observed_generation: i64,
    /// Where the repair stands. Succeeded, Failed and Cancelled are final.
    #[serde_with(skip_apply)]
    pub phase: Phase,
    /// The step that is running, is next, or ended the repair.
    pub step: Option<Step>,
    /// What the repair waits for, in a few words. The Succeeded condition has the whole story.
    pub waiting_for: String,
    /// When the present wait began to count towards `stallsAt`. A timer of its own puts that off.
    pub waiting_since: Option<Time>,
    /// When the repair is Stalled, if it has made no progress by then.
    pub stalls_at: Option<Time>,
    /// The first ten things that have held the repair back, oldest first.
    pub obstacles: Vec<Obstacle>,
    /// The NodeSet that the node belongs to.
    pub node_set: String,
    /// The node's identity, which is what every action names.
    pub target: Target,
    /// For a dry run: what would be done, to what.
    pub plan: Vec<String>,
    /// The steps tried and still to try. Unless the repair names its own, they follow the NodeSet's
    /// until it commits.
    pub steps: Vec<Step>,
    /// The NodeSet's settings, copied so that the repair can end without it.
    #[schemars(schema_with = "opaque")]
    pub policy: Option<Policy>,
    /// Which of the set's `maxConcurrent` slots the repair holds.
    pub slot: Option<Slot>,
    /// Which kind of slot the repair is queuing for.
    pub queued_for: Option<Slot>,
    /// Whether the node was unhealthy before the repair began. Such a repair goes first.
    pub node_was_unhealthy: bool,
    /// Whether the repair takes back an unwanted new machine, which no limit delays.
    pub surplus: bool,
    /// One entry for each step that was begun or skipped, oldest first.
    pub attempts: Vec<Attempt>,
    #[serde(flatten)]
    #[serde_with(skip_apply)]
    pub machine: MachineStatus,
    /// What each controller waits for. The Succeeded condition sums them up.
    pub controllers: Controllers,
    /// The kubelet's Lease as last read, to tell whether it is still being renewed.
    pub lease: Option<LeaseSighting>,
    /// Committed: the repair will finish, even if deleted. Cancelled: it takes back what it did.
    /// Written once.
    pub decision: Option<Decision>,
    /// How the repair ends, once that is settled.
    pub outcome: Option<Outcome>,
    /// When the repair reached a final phase.
    pub finished_at: Option<Time>,
    /// When a Failed repair stopped holding its node, which had recovered, gone or been taken over.
    pub released_at: Option<Time>,
    /// Succeeded is Unknown until the end, and says what the repair waits for. Stalled: a person is
    /// needed. Each stage of the running step, such as Drained or Fenced, has a condition too.
    #[schemars(schema_with = "conditions::schema")]
    pub conditions: Vec<Condition>,
}

impl NodeRepairStatus {
    /// Whether the repair has been admitted, and so may have touched something.
    pub fn started(&self) -> bool {
        self.attempts.iter().any(|it| it.started_at.is_some())
    }

    /// Whether the repair has ended, and holds no node.
    pub fn is_over(&self) -> bool {
        self.phase.is_final() && (self.phase != Phase::Failed || self.released_at.is_some())
    }

    pub fn committed(&self) -> bool {
        self.decision == Some(Decision::Committed)
    }

    /// The condition `Succeeded`, which carries the reason and message that the repair gives.
    pub fn summary(&self) -> Option<&Condition> {
        conditions::find(&self.conditions, conditions::SUCCEEDED)
    }

    /// The reason of [`Self::summary`], unless it is a later release's.
    pub fn reason(&self) -> Option<Reason> {
        Reason::parse(&self.summary()?.reason)
    }

    /// Bounds all the free text, and makes it printable, since any of it may quote a provider, an
    /// annotation or the API server. Conditions are bounded as they are built.
    pub fn bound_text(&mut self) {
        let (machine, controllers) = (&mut self.machine, &mut self.controllers);
        let attempts = self.attempts.iter_mut().flat_map(|it| {
            let refusal = it.machine.refusals.as_mut().map(|it| &mut it.message);
            [
                &mut it.given_up,
                &mut it.machine.machine_kept,
                &mut it.cleanup.cluster_status_flaw,
            ]
            .into_iter()
            .chain(refusal)
            .chain(it.hooks.iter_mut().map(|it| &mut it.failure))
        });
        let launches = (machine.launches.iter_mut()).flat_map(|it| [&mut it.message, &mut it.kept]);
        let outcome = self.outcome.as_mut().map(|it| &mut it.message);
        let pod = machine.reboot_pod.as_mut().map(|it| &mut it.message);
        let long = itertools::chain!(attempts, launches, pod, outcome, &mut self.plan);
        long.for_each(|text| fit(text, LONGEST_MESSAGE));
        let reports = [
            &mut controllers.drain,
            &mut controllers.machine,
            &mut controllers.cleanup,
        ];
        for waiting in reports.into_iter().flat_map(|it| &mut it.waiting) {
            fit(&mut waiting.message, LONGEST_MESSAGE);
            fit(&mut waiting.brief, LONGEST_BRIEF);
        }
        fit(&mut self.waiting_for, LONGEST_BRIEF);
        (self.obstacles.iter_mut()).for_each(|it| fit(&mut it.brief, LONGEST_BRIEF));
    }

    /// When the retired machine is to be deleted, if it is kept only for a while.
    pub fn kept_until(&self) -> Option<Time> {
        self.attempts.last()?.machine.kept_until
    }

    /// Why the retired machine was not deleted, if it was not.
    pub fn machine_kept(&self) -> Option<&str> {
        let why = &self.attempts.last()?.machine.machine_kept;
        (!why.is_empty()).then_some(why)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Obstacle {
    /// Why, in one word.
    pub reason: String,
    /// What the repair waited for, in a few words.
    #[serde(rename = "for")]
    pub brief: String,
    /// When it first did.
    pub since: Time,
}

/// The NodeSet's schema has already checked these values.
pub(crate) fn opaque(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "x-kubernetes-map-type": "atomic"})
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Planned,
    Draining,
    Drained,
    Rebooting,
    Fencing,
    Replacing,
    CleaningUp,
    Succeeded,
    Failed,
    Cancelled,
}

impl Phase {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Slot {
    Live,
    Unreachable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Decision {
    Committed,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Outcome {
    /// The final phase, which follows once the controllers have taken back what they did.
    pub phase: Phase,
    /// Why, in one word.
    pub reason: String,
    /// Why, in full.
    pub message: String,
}

/// The template is left out: its user data may hold secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Policy {
    #[serde(skip_serializing_if = "is_default")]
    pub provider: Option<ProviderSpec>,
    pub health: HealthPolicy,
    pub repair: RepairPolicy,
    pub cleanup: CleanupPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub hooks: Vec<Hook>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// The step.
    pub step: Step,
    /// When it began. Absent if it was skipped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_at: Option<Time>,
    /// Why the repair went on to the next step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub given_up: String,
    /// Since when the node's etcd member has failed every probe.
    #[serde(default, skip_serializing_if = "is_default")]
    pub member_unhealthy_since: Option<Time>,
    /// The hooks that have been started for this step.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hooks: Vec<HookRun>,
    /// When the evidence had been saved, or that had failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub evidence_at: Option<Time>,
    #[serde(flatten)]
    pub drain: DrainProgress,
    #[serde(flatten)]
    pub machine: MachineProgress,
    #[serde(flatten)]
    pub cleanup: CleanupProgress,
}

impl Attempt {
    pub fn new(step: Step) -> Self {
        Self {
            step,
            started_at: None,
            given_up: String::new(),
            member_unhealthy_since: None,
            hooks: Vec::new(),
            evidence_at: None,
            drain: DrainProgress::default(),
            machine: MachineProgress::default(),
            cleanup: CleanupProgress::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LeaseSighting {
    /// The Lease's `renewTime`. Absent if there was no Lease.
    #[serde(default, skip_serializing_if = "is_default")]
    pub renew_time: Option<Time>,
    /// When the operator first saw that value.
    pub seen_at: Time,
}
