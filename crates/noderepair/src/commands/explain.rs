//! `noderepair explain`.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use noderepair_api::conditions::{self, from_k8s, moment, some_of};
use noderepair_api::{Mode, NodeRepair, NodeSet, Phase, Reason, Time, keys};
use noderepair_fleet::KuredLock;
use noderepair_runtime::kured;
use serde::Serialize;

use super::Session;
use super::output::Exit;
use super::presence::Presence;
use super::snapshot::{Snapshot, is_open, set_condition};
use super::timeline::{self, Entry};

const CLOCK_NOTE: &str = "This is an estimate. Timers run on the operator's clock, and start again after a pause, \
    a breaker or an API outage; health timers also when the operator restarts.";

#[derive(clap::Args)]
pub struct Options {
    /// The Node's name.
    #[arg(value_parser = super::node_name)]
    node: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    node: String,
    sets: Vec<String>,
    summary: String,
    reasons: Vec<Why>,
    estimated_deadline: Option<Entry>,
    timeline: Vec<Entry>,
}

#[derive(Serialize)]
struct Why {
    reason: String,
    message: String,
    command: Option<String>,
}

struct Inquiry<'a> {
    session: &'a Session,
    snapshot: &'a Snapshot,
    name: &'a str,
    node: Option<Node>,
    locks: Vec<KuredLock>,
    /// The first of its sets, which the remedies name.
    set: Option<&'a NodeSet>,
    found: Explanation,
}

pub async fn run(session: &Session, options: Options) -> Result<Exit> {
    let (snapshot, name) = (Snapshot::read(session).await?, options.node.as_str());
    let node = session.all::<Node>().get(name).await?;
    let (sets, repairs) = (snapshot.sets_of(name), snapshot.repairs_of(name));
    ensure!(
        node.is_some() || !sets.is_empty() || !repairs.is_empty(),
        "there is no Node {name}, and no repair of one"
    );
    let mut inquiry = Inquiry {
        // Somebody who may not read these still gets the rest.
        locks: kured::locks(&session.client).await.unwrap_or_default(),
        session,
        snapshot: &snapshot,
        name,
        node,
        set: sets.first().copied(),
        found: Explanation {
            node: name.into(),
            sets: sets.iter().map(|set| set.name_any()).collect(),
            timeline: repairs.iter().flat_map(|it| timeline::of(it)).collect(),
            ..Explanation::default()
        },
    };
    inquiry.follow(&sets, &repairs);
    if let Some(absence) = Presence::absence(session).await {
        inquiry.because("NoOperator", &absence, None);
    }
    let found = inquiry.found;
    session.output.result(&found, &found.lines())?;
    Ok(Exit::Good)
}

impl Inquiry<'_> {
    /// The first message for a reason stands: the repair's own, if it gives one.
    fn because(&mut self, reason: impl ToString, message: &str, command: Option<String>) {
        let reason = reason.to_string();
        if self.found.reasons.iter().all(|why| why.reason != reason) {
            self.found.reasons.push(Why {
                reason,
                message: message.into(),
                command,
            });
        }
    }

    /// A reason that no repair gives, with its remedy.
    fn obstacle(&mut self, reason: Reason, message: &str) {
        self.because(reason, message, self.remedy(reason, ""));
    }

    fn follow(&mut self, sets: &[&NodeSet], repairs: &[&NodeRepair]) {
        let open = repairs.iter().filter(|repair| is_open(repair));
        let current = open.max_by_key(|it| (it.is_acting(), !it.spec.dry_run, it.seniority()));
        if let Some(repair) = current {
            self.tell_of_repair(repair);
        }
        let state = match sets {
            [] if self.node.is_none() => "no longer exists",
            [] => {
                let message = "No NodeSet selects it, so its health is not watched.";
                self.because("NoNodeSet", message, None);
                "is not watched"
            }
            [set] => self.tell_of_health(set, current.is_some()),
            _ => {
                let names = some_of(&self.found.sets);
                let message = format!("NodeSets {names} all select it, so none repairs it.");
                self.obstacle(Reason::Overlap, &message);
                "is not repaired"
            }
        };
        self.tell_of_obstacles();
        self.found.timeline.sort_by_key(|entry| entry.at);
        let node = self.name;
        self.found.summary = match current {
            Some(repair) => {
                let (name, phase, step) = (repair.name(), repair.phase(), repair.state().step);
                let step = step.map_or(String::new(), |step| format!(", at step {step}"));
                format!("Node {node} has the repair {name}: {phase:?}{step}.")
            }
            None => format!("Node {node} {state}, and no repair is open."),
        };
    }

    fn tell_of_repair(&mut self, repair: &NodeRepair) {
        let Some(summary) = repair.state().summary() else {
            return self.because("Unseen", "The operator has not yet seen the repair.", None);
        };
        let command = Reason::parse(&summary.reason).and_then(|it| self.remedy(it, repair.name()));
        let mut message = summary.message.clone();
        if repair.phase() == Phase::Planned && !repair.state().plan.is_empty() {
            message = format!("{message} The plan: {}.", repair.state().plan.join("; "));
        }
        self.because(&summary.reason, &message, command);
        self.found.estimated_deadline = timeline::deadline(repair);
    }

    /// Returns the node's state in a few words.
    fn tell_of_health(&mut self, set: &NodeSet, has_repair: bool) -> &'static str {
        let (set_name, health) = (set.name_any(), &set.spec.health);
        let broken = self.broken_rules(set);
        let names_node = |message: &str| {
            let mut words = message.split([' ', ',', '(', ')']);
            words.any(|word| word.trim_end_matches('.') == self.name)
        };
        let counted = set_condition(set, conditions::NODES_HEALTHY)
            .filter(|it| it.status == "False" && names_node(&it.message));
        let state = match (broken.iter().min_by_key(|(_, due)| due), counted) {
            _ if self.node.is_none() => {
                let message =
                    format!("Its Node was deleted, which NodeSet {set_name} treats as a failure.");
                self.because("Vanished", &message, None);
                "has vanished"
            }
            (Some((cause, due)), _) => {
                self.because("Unhealthy", cause, None);
                if !has_repair && health.open_repairs {
                    let what = "the health timer ends".into();
                    self.found.estimated_deadline = Some(Entry { at: *due, what });
                }
                "is unhealthy"
            }
            (None, Some(counted)) => {
                let message = format!(
                    "It breaks no condition now, but the operator counts it, as for a failing endpoint or flapping: {}",
                    counted.message
                );
                self.because("Unhealthy", &message, None);
                "is unhealthy"
            }
            (None, None) if health.endpoints.is_empty() && health.flapping.is_none() => {
                "is healthy"
            }
            (None, None) => "breaks no condition (only the operator sees probes and flapping)",
        };
        if set.spec.mode == Mode::Observe {
            let message =
                format!("NodeSet {set_name} is in Observe mode, and opens only dry runs.");
            self.obstacle(Reason::Observing, &message);
        }
        if !health.open_repairs {
            let message =
                format!("NodeSet {set_name} leaves the opening of repairs to another checker.");
            let command = self.session.command(&format!("repair {}", self.name));
            self.because("OpenRepairsOff", &message, Some(command));
        }
        state
    }

    /// Each rule that the node breaks, and when its timer would end by the Node's own timestamps.
    fn broken_rules(&mut self, set: &NodeSet) -> Vec<(String, Time)> {
        let Some(view) = self.snapshot.fleet.node(self.name) else {
            return Vec::new();
        };
        let status = self.node.as_ref().and_then(|it| it.status.as_ref());
        let reported = status.and_then(|it| it.conditions.as_deref());
        let breaker = set_condition(set, conditions::BREAKER_OPEN);
        let restarted = breaker.map_or(Time::default(), |it| from_k8s(&it.last_transition_time));
        let judged_from = view.created_at + set.spec.health.new_node_grace;
        let mut broken = Vec::new();
        for rule in &set.spec.health.conditions {
            let (type_, patience) = (&rule.type_, rule.for_);
            let status = view.condition(type_);
            let Some(status) = status.filter(|_| view.breaks(rule)) else {
                continue;
            };
            let condition = reported.and_then(|all| all.iter().find(|it| it.type_ == *type_));
            let changed = condition.and_then(|it| it.last_transition_time.as_ref());
            let since = changed.map_or(view.created_at, from_k8s);
            let what = format!("the Node says that {type_} became {status:?}");
            self.found.timeline.push(Entry { at: since, what });
            let mut cause =
                format!("{type_} is {status:?}, which calls for a repair after {patience}.");
            if self.snapshot.now < judged_from {
                let until = moment(judged_from);
                cause = format!("{cause} The Node is new, and is not judged until {until}.");
            }
            broken.push((cause, (since.max(restarted) + patience).max(judged_from)));
        }
        broken
    }

    fn tell_of_obstacles(&mut self) {
        let (snapshot, set) = (self.snapshot, self.set);
        if let Some(pause) = &snapshot.pause {
            self.obstacle(Reason::Paused, &pause.to_string());
        }
        if let Some(wait) = snapshot.fleet.paused(set) {
            self.obstacle(wait.reason, &wait.message);
        }
        let node = snapshot.fleet.node(self.name);
        if let Some(hold) =
            node.and_then(|node| snapshot.fleet.hold_under(&self.locks, node, snapshot.now))
        {
            let message = format!("It is left alone while it is {}.", hold.why);
            self.obstacle(Reason::Held, &message);
        }
        let state = set.and_then(|set| snapshot.fleet.set(&set.name_any()));
        let breaker = state
            .filter(|it| it.is_breaker_open())
            .and_then(|it| it.circuit_breaker(snapshot.now));
        if breaker.is_some() || snapshot.pause.is_some() || set.is_some_and(|it| it.spec.paused) {
            // The timers start again when that ends.
            self.found.estimated_deadline = None;
        }
        for type_ in [conditions::BREAKER_OPEN, conditions::READY] {
            if let Some(condition) = set.and_then(|set| set_condition(set, type_))
                && let Some(reason) = Reason::parse(&condition.reason).filter(|it| it.is_obstacle())
            {
                self.obstacle(reason, &condition.message);
            }
        }
        if let Some(wait) = breaker {
            self.obstacle(wait.reason, &wait.message);
        }
    }

    /// The command that ends a wait, or shows what would. `repair` is empty if none gives the reason.
    fn remedy(&self, reason: Reason, repair: &str) -> Option<String> {
        use Reason::*;
        let (node, set) = (self.name, self.set.map(ResourceExt::name_any));
        let patch = |kind: &str, name: &str, spec: &str| {
            format!("kubectl patch {kind} {name} --type merge -p '{{\"spec\":{spec}}}'")
        };
        let annotations = self.node.as_ref().map(ResourceExt::annotations);
        let annotated = annotations.is_some_and(|it| it.contains_key(keys::HOLD));
        Some(match reason {
            Paused if self.snapshot.pause.is_some() => self.session.command("resume"),
            Paused => patch("nodeset", &set?, r#"{"paused":false}"#),
            Observing => patch("nodeset", &set?, r#"{"mode":"Active"}"#),
            Held if annotated => format!("kubectl annotate node {node} {}-", keys::HOLD),
            TooManyUnhealthy | ZoneUnreachable | CoolingDown | TimerRunning | HourlyLimit
            | OutsideWindow | NodesUnhealthy => self.session.command(&format!(
                "repair {node}  # a repair by hand is not held back by this"
            )),
            Overlap | ConcurrencyLimit | StepUnsupported | TooFewReady | VersionSkew
            | WindowInvalid => {
                format!("kubectl edit nodeset {}", set?)
            }
            LaunchesStopped => format!(
                "kubectl annotate nodeset {} --overwrite {}={}",
                set?,
                keys::RESET_LAUNCHES,
                self.snapshot.now.timestamp()
            ),
            ProviderCredentials | ProviderRefused | BootstrapUnusable | EtcdAccess
            | MemberUnmatched | ProviderIdUnusable => self.session.command("check"),
            _ if repair.is_empty() => return None,
            NodeNotReady => format!("kubectl uncordon {node}  # only if it need not be Ready"),
            AwaitingApproval => self.session.command(&format!("approve {repair}")),
            BudgetExhausted | PodBlocksDrain | DrainTimedOut => {
                let spec = r#"{"drain":{"timeout":"0s","onTimeout":"Force"}}"#;
                let force = patch("noderepair", repair, spec);
                format!("{force}  # a last resort: it overrides PodDisruptionBudgets")
            }
            FenceNeeded | MachineNotFound => {
                let assume_powered_off =
                    patch("noderepair", repair, r#"{"assumePoweredOff":true}"#);
                format!("{assume_powered_off}  # only once you have seen that the machine is off")
            }
            Drained | StepsExhausted | NodeNotFound | RebootOutcomeUnknown => {
                self.session.command(&format!("cancel {repair}"))
            }
            _ => return None,
        })
    }
}

impl Explanation {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.summary.clone()];
        if !self.sets.is_empty() {
            lines.push(format!("NodeSet: {}", self.sets.join(", ")));
        }
        for why in &self.reasons {
            lines.extend([String::new(), format!("{}: {}", why.reason, why.message)]);
            lines.extend(why.command.iter().map(|command| format!("  $ {command}")));
        }
        if let Some(Entry { at, what }) = &self.estimated_deadline {
            let deadline = format!("Next deadline: {what} at about {}.", moment(*at));
            lines.extend([String::new(), deadline, format!("  {CLOCK_NOTE}")]);
        }
        if !self.timeline.is_empty() {
            lines.extend([String::new(), "Timeline:".into()]);
            for Entry { at, what } in &self.timeline {
                lines.push(format!("  {}  {what}", moment(*at)));
            }
        }
        lines
    }
}
