//! `noderepair history`.

use anyhow::Result;
use kube::ResourceExt;
use noderepair_api::conditions::moment;
use noderepair_api::{
    Attempt, HookRun, Launch, NodeRepair, Obstacle, Phase, RebootKind, Request, Step, Target, Time,
    Trigger, keys,
};
use serde::Serialize;
use serde_json::json;

use super::output::Exit;
use super::snapshot;
use super::{Session, with_reason};

#[derive(clap::Args)]
pub struct Options {
    /// Only the repairs of this node, and the one that launched it. It need not exist any more.
    #[arg(value_parser = super::node_name)]
    node: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Record<'a> {
    name: &'a str,
    node: &'a str,
    set: &'a str,
    trigger: Trigger,
    requested_by: Option<&'a str>,
    reason: Option<&'a str>,
    created_at: Option<Time>,
    finished_at: Option<Time>,
    phase: Phase,
    obstacles: &'a [Obstacle],
    steps: Vec<StepRecord>,
    /// What became of the new machines that did not take the node's place.
    other_launches: Vec<String>,
    successor: Option<&'a str>,
    approved_by: Option<&'a str>,
    cancel: Option<&'a str>,
    message: &'a str,
}

#[derive(Serialize)]
struct StepRecord {
    step: Step,
    what: Vec<String>,
}

pub async fn run(session: &Session, options: Options) -> Result<Exit> {
    let repairs = snapshot::repairs(session).await?;
    let node = options.node.as_deref();
    let records: Vec<_> = (repairs.iter())
        .filter(|it| !it.spec.dry_run && node.is_none_or(|node| concerns(it, node)))
        .map(Record::of)
        .collect();
    let blocks: Vec<_> = records.iter().map(Record::lines).collect();
    let mut lines = blocks.join(&String::new());
    if records.is_empty() {
        let of = node.map_or(String::new(), |node| format!(" of node {node}"));
        lines.push(format!("No repair{of} is on record."));
    }
    session
        .output
        .result(&json!({"repairs": records}), &lines)?;
    Ok(Exit::Good)
}

fn concerns(repair: &NodeRepair, node: &str) -> bool {
    repair.node_name() == node || repair.launches().iter().any(|it| it.node_name == node)
}

impl<'a> Record<'a> {
    fn of(repair: &'a NodeRepair) -> Self {
        let status = repair.state();
        let annotation = |key: &str| repair.annotations().get(key).map(String::as_str);
        let reason = Some(repair.spec.reason.as_str()).filter(|it| !it.is_empty());
        let step = |attempt: &Attempt| StepRecord {
            step: attempt.step,
            what: deeds(attempt, &status.target),
        };
        // Until the commit, a new node may yet be taken back.
        let has_replaced =
            |it: &&Launch| status.committed() && !it.unwanted && it.joined_at.is_some();
        let launches = repair.launches().iter();
        Self {
            name: repair.name(),
            node: repair.node_name(),
            set: repair.set_name(),
            trigger: repair.spec.trigger,
            requested_by: annotation(keys::REQUESTED_BY),
            reason: reason.or(repair.cause()),
            created_at: repair.seniority().0,
            finished_at: status.finished_at,
            phase: status.phase,
            obstacles: &status.obstacles,
            steps: status.attempts.iter().map(step).collect(),
            other_launches: launches
                .clone()
                .filter(|it| it.unwanted)
                .map(fate)
                .collect(),
            successor: launches.clone().find(has_replaced).map(|it| &*it.node_name),
            approved_by: annotation(keys::APPROVED_BY),
            cancel: repair.withdrawal(),
            message: repair
                .state()
                .summary()
                .map_or("", |summary| &summary.message),
        }
    }

    fn lines(&self) -> Vec<String> {
        let Self {
            name, node, phase, ..
        } = self;
        let time = |lead: &str, at: Option<Time>| {
            at.map_or(String::new(), |at| format!("{lead}{}", moment(at)))
        };
        let (from, to) = (
            time(", from ", self.created_at),
            time(" to ", self.finished_at),
        );
        let mut lines = vec![format!("{name}: node {node}, {phase:?}{from}{to}")];
        let mut add = |label: &str, text: &str| lines.push(format!("  {label:12}{text}"));
        let asker = match (self.requested_by, self.trigger) {
            (Some(user), _) => user.into(),
            (None, Trigger::Manual) => "a person".into(),
            (None, Trigger::External) => "an outside checker".into(),
            (None, trigger) => format!("the operator ({trigger:?})"),
        };
        add("Asked by", &with_reason(asker, self.reason));
        for Obstacle {
            reason,
            brief,
            since,
        } in self.obstacles
        {
            let what = with_reason(reason.clone(), Some(brief));
            add("Blocked", &format!("{what}, from {}", moment(*since)));
        }
        if let Some(user) = self.approved_by {
            add("Approved by", user);
        }
        for StepRecord { step, what } in &self.steps {
            let what = what.join("; ");
            add(
                &step.to_string(),
                if what.is_empty() { "began" } else { &what },
            );
        }
        for launch in &self.other_launches {
            add("Launch", launch);
        }
        if let Some(successor) = self.successor {
            add("Successor", &format!("{successor} replaced {node}"));
        }
        // The result of a cancelled repair quotes the request.
        if let Some(cancel) = self.cancel.filter(|it| !self.message.contains(it)) {
            add("Cancel", cancel);
        }
        if !self.message.is_empty() {
            add(
                if phase.is_final() { "Result" } else { "Now" },
                self.message,
            );
        }
        lines
    }
}

/// What one step did, and why the repair went on from it.
fn deeds(attempt: &Attempt, target: &Target) -> Vec<String> {
    if attempt.started_at.is_none() {
        return vec![attempt.given_up.clone()];
    }
    let (machine, cleanup) = (&attempt.machine, &attempt.cleanup);
    let accepted = |it: &Option<Request>| it.as_ref().is_some_and(|it| it.accepted_at.is_some());
    let reboot = match machine.reboot_kind {
        _ if machine.boots_from_off => "power-on",
        Some(RebootKind::Soft) => "soft reboot",
        Some(RebootKind::Hard) => "hard reboot",
        Some(RebootKind::Pod) => "reboot by a pod",
        None => "reboot",
    };
    let unconfirmed = format!("{reboot} asked for, but not confirmed");
    let refusals = machine.refusals.as_ref();
    let refusals =
        refusals.map(|it| format!("refused by the provider ({}x): {}", it.count, it.message));
    let subject = format!("machine {}", target.provider_id);
    let (subject, kept) = (subject.trim_end(), &machine.machine_kept);
    let is_deleted = machine.disposed_at.is_some() && kept.is_empty();
    let given_up = &attempt.given_up;
    [
        attempt.drain.drained_at.map(|_| "drained".into()),
        refusals,
        machine
            .reboot
            .as_ref()
            .map(|it| it.accepted_at.map_or(unconfirmed, |_| reboot.into())),
        (cleanup.member_removed_at.is_some() && !target.etcd_member_id.is_empty())
            .then(|| "etcd member removed".into()),
        machine.fenced_at.map(|_| "fenced".into()),
        accepted(&machine.power_on).then(|| "powered on".into()),
        cleanup.purged_at.map(|_| "OSDs purged".into()),
        is_deleted.then(|| format!("{subject} deleted")),
        (!kept.is_empty()).then(|| format!("{subject} kept, because {kept}")),
        (!given_up.is_empty()).then(|| format!("did not help: {given_up}")),
    ]
    .into_iter()
    .flatten()
    .chain(attempt.hooks.iter().map(
        |HookRun {
             name,
             passed_at,
             failure,
             ..
         }| match passed_at {
            None => format!("hook {name} has not passed"),
            Some(_) if failure.is_empty() => format!("hook {name} passed"),
            Some(_) => format!("hook {name} failed: {failure}"),
        },
    ))
    .collect()
}

fn fate(launch: &Launch) -> String {
    let Launch {
        name,
        message,
        kept,
        ..
    } = launch;
    let what = launch.failed_at.map_or("was not needed", |_| "failed");
    let fate = with_reason(format!("machine {name} {what}"), Some(message));
    match kept.as_str() {
        "" => fate,
        why => format!("{fate}; kept, because {why}"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{TIME, repair};
    use super::*;

    #[test]
    fn a_replacement_is_told_from_its_cause_to_its_successor() {
        let accepted = json!({"requestedAt": TIME, "acceptedAt": TIME});
        let status = json!({
            "phase": "Succeeded",
            "decision": "Committed",
            "target": {"providerID": "hcloud://1"},
            "obstacles": [{"reason": "BudgetExhausted", "for": "budget shop/web", "since": TIME}],
            "attempts": [
                {"step": "Reboot", "startedAt": TIME, "reboot": accepted, "rebootKind": "Hard", "givenUp": "it stayed down"},
                {"step": "Replace", "startedAt": TIME, "fencedAt": TIME, "disposedAt": TIME},
            ],
            "launches": [
                {"name": "a", "unwanted": true, "failedAt": TIME, "message": "no room"},
                {"name": "b", "nodeName": "new", "joinedAt": TIME},
            ],
        });
        let mut repair = repair("Manual", status);
        repair.spec.reason = "bad disk".into();
        repair
            .annotations_mut()
            .insert(keys::REQUESTED_BY.into(), "alice".into());
        let expected = [
            "r: node n, Succeeded",
            "  Asked by    alice: bad disk",
            "  Blocked     BudgetExhausted: budget shop/web, from 2026-01-01T00:00:00Z",
            "  Reboot      hard reboot; did not help: it stayed down",
            "  Replace     fenced; machine hcloud://1 deleted",
            "  Launch      machine a failed: no room",
            "  Successor   new replaced n",
        ];
        assert_eq!(Record::of(&repair).lines(), expected);
        assert_eq!(
            ["n", "new", "other"].map(|it| concerns(&repair, it)),
            [true, true, false]
        );
    }

    #[test]
    fn a_step_claims_no_more_than_its_record_proves() {
        let target = Target {
            provider_id: "m".into(),
            ..Target::default()
        };
        let asked = json!({"requestedAt": TIME});
        let accepted = json!({"requestedAt": TIME, "acceptedAt": TIME});
        let refusals = json!({"count": 3, "firstAt": TIME, "lastAt": TIME, "message": "no"});
        for (mut attempt, expected) in [
            (
                json!({"reboot": accepted, "rebootKind": "Soft"}),
                "soft reboot",
            ),
            (json!({"reboot": accepted}), "reboot"),
            (
                json!({"reboot": accepted, "bootsFromOff": true}),
                "power-on",
            ),
            (
                json!({"reboot": asked}),
                "reboot asked for, but not confirmed",
            ),
            (
                json!({"refusals": refusals}),
                "refused by the provider (3x): no",
            ),
            (json!({"delete": accepted}), ""),
            (
                json!({"disposedAt": TIME, "machineKept": "it has data"}),
                "machine m kept, because it has data",
            ),
        ] {
            attempt["step"] = json!("Reboot");
            attempt["startedAt"] = json!(TIME);
            let attempt: Attempt = serde_json::from_value(attempt).unwrap();
            assert_eq!(deeds(&attempt, &target).join("; "), expected);
        }
    }
}
