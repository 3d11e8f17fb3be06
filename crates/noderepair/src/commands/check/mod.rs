//! `noderepair check`: what would stop a repair, found before one is needed. It stores nothing.

mod budgets;
mod etcd;
mod grants;
mod machines;
mod maintenance;
mod rbac;
mod rivals;
mod settings;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use kube::ResourceExt;
use noderepair_api::conditions::some_of;
use noderepair_fleet::window::{self, State};
use noderepair_fleet::{Severity, Wait};
use noderepair_provisioning::{Backends, Machines};
use noderepair_runtime::{ApiError, Kube, Replica};
use noderepair_teardown::etcd::Credentials;
use serde::Serialize;
use serde_json::json;

use super::Session;
use super::output::{Exit, table};
use super::presence::Presence;
use super::snapshot::Snapshot;
use crate::connect;

#[derive(clap::Args)]
pub struct Options {
    /// The operator's service account, in its namespace.
    #[arg(long, default_value = "noderepair", value_parser = super::name)]
    service_account: String,
    /// The user that the operator runs as, if it is no service account.
    #[arg(long, conflicts_with = "service_account")]
    operator_user: Option<String>,
    /// The Secret with etcd's client credentials.
    #[arg(long, default_value = "etcd", value_parser = super::name)]
    etcd_secret: String,
    /// A folder on this computer with etcd's client credentials, in place of the Secret.
    #[arg(long, conflicts_with = "etcd_secret")]
    etcd_cert_dir: Option<PathBuf>,
    /// The operator's --reboot-image, if its Deployment does not show it.
    #[arg(long)]
    reboot_image: Option<String>,
    /// The operator's --reboot-namespace, if its Deployment does not show it.
    #[arg(long, value_parser = super::name)]
    reboot_namespace: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    /// The check could not be made from here.
    Unknown,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    check: &'static str,
    message: String,
}

/// The findings so far, and the check that the next belongs to.
#[derive(Default)]
struct Report {
    check: &'static str,
    findings: Vec<Finding>,
}

impl Report {
    fn on(&mut self, check: &'static str) -> &mut Self {
        self.check = check;
        self
    }

    fn add(&mut self, level: Level, message: impl Into<String>) {
        let (check, message) = (self.check, message.into());
        self.findings.push(Finding {
            level,
            check,
            message,
        });
    }

    fn ok(&mut self, message: impl Into<String>) {
        self.add(Level::Ok, message);
    }

    fn warn(&mut self, message: impl Into<String>) {
        self.add(Level::Warning, message);
    }

    fn fail(&mut self, message: impl Into<String>) {
        self.add(Level::Failed, message);
    }

    /// Says that all is well, unless this check has found otherwise.
    fn otherwise(&mut self, message: impl Into<String>) {
        let mut own = self.findings.iter().filter(|it| it.check == self.check);
        if own.all(|it| it.level == Level::Ok) {
            self.ok(message);
        }
    }

    /// What would need a person has failed. What may pass by itself proves nothing.
    fn obstacle(&mut self, subject: &str, wait: &Wait) {
        let level = match wait.severity {
            Severity::Stalled => Level::Failed,
            _ => Level::Unknown,
        };
        self.add(level, format!("{subject}: {}", wait.message));
    }

    fn unless_made(&mut self, result: Result<(), ApiError>) {
        if let Err(error) = result {
            self.add(Level::Unknown, error.to_string());
        }
    }

    fn count(&self, level: Level) -> usize {
        self.findings.iter().filter(|it| it.level == level).count()
    }
}

pub async fn run(session: &Session, options: Options) -> Result<Exit> {
    let snapshot = Snapshot::read(session).await?;
    let namespace = &session.namespace;
    // Its watches are never started.
    let kube = Kube::new(session.client.clone(), namespace.clone(), Duration::ZERO);
    let cluster = connect::cluster(&kube, Replica::default());
    let identity = match &options.operator_user {
        Some(user) => rbac::Identity::user(user),
        None => rbac::Identity::service_account(namespace, &options.service_account),
    };
    let secret = Credentials::Secret(options.etcd_secret);
    let credentials = options.etcd_cert_dir.map_or(secret, Credentials::Folder);
    let reboot =
        maintenance::reboot_settings(session, options.reboot_namespace, options.reboot_image).await;
    let machines = Machines::new(
        cluster,
        Backends::connect(&kube, credentials, reboot.clone()),
    );

    let mut report = Report::default();
    let made = operator(session, &snapshot, report.on("operator")).await;
    report.unless_made(made);
    sets(&snapshot, report.on("sets"));
    settings::check(&snapshot, report.on("settings"));
    let made = rbac::check(
        session,
        &snapshot,
        &identity,
        &reboot.namespace,
        report.on("rbac"),
    )
    .await;
    report.unless_made(made);
    for set in snapshot.sets() {
        machines::check(session, &snapshot, &machines, set, &mut report).await;
    }
    maintenance::check(&kube, &snapshot, reboot, &mut report).await;
    etcd::check(&snapshot, &*machines.backends.etcd, report.on("etcd")).await;
    let made = budgets::check(session, &snapshot, report.on("budgets")).await;
    report.unless_made(made);
    let made = rivals::check(session, &snapshot, report.on("rivals")).await;
    report.unless_made(made);

    let [failed, unknown, warnings] =
        [Level::Failed, Level::Unknown, Level::Warning].map(|it| report.count(it));
    let rows = report.findings.iter().map(row);
    let mut lines = table(["RESULT", "CHECK", "FINDING"], rows);
    lines.push(String::new());
    lines.push(format!(
        "Failed: {failed}. Could not be checked: {unknown}. Warnings: {warnings}."
    ));
    let result = json!({"failed": failed, "unknown": unknown, "warnings": warnings, "findings": report.findings});
    session.output.result(&result, &lines)?;
    Ok(match (failed, unknown) {
        (0, 0) => Exit::Good,
        (0, _) => Exit::Unknown,
        _ => Exit::Bad,
    })
}

fn row(finding: &Finding) -> [String; 3] {
    let level = match finding.level {
        Level::Ok => "ok",
        Level::Warning => "warning",
        Level::Unknown => "UNKNOWN",
        Level::Failed => "FAILED",
    };
    [level.into(), finding.check.into(), finding.message.clone()]
}

async fn operator(
    session: &Session,
    snapshot: &Snapshot,
    report: &mut Report,
) -> Result<(), ApiError> {
    if let Some(pause) = &snapshot.pause {
        report.warn(pause.to_string());
    }
    let presence = Presence::read(session).await?;
    if presence.runs_here() {
        report.ok(presence.describe());
    } else {
        report.warn(presence.describe());
    }
    Ok(())
}

fn sets(snapshot: &Snapshot, report: &mut Report) {
    let fleet = &snapshot.fleet;
    if fleet.sets().next().is_none() {
        return report.warn("There is no NodeSet, so no node is watched.");
    }
    let mut overlaps = BTreeMap::<_, Vec<_>>::new();
    for node in fleet.contested() {
        let sets = some_of(fleet.sets_of(node));
        overlaps.entry(sets).or_default().push(node);
    }
    for (sets, nodes) in overlaps {
        let nodes = some_of(nodes);
        report.fail(format!(
            "NodeSets {sets} overlap, so none of them repairs {nodes}."
        ));
    }
    for (_, set) in fleet.sets() {
        let (name, spec) = (set.object.name_any(), &set.object.spec);
        if let State::Invalid(why) = window::state(&spec.maintenance.windows, snapshot.now) {
            report.fail(format!("NodeSet {name}: {why}"));
        }
        if set.size() == 0 && spec.replicas.is_none() {
            report.warn(format!("NodeSet {name} selects no node."));
        }
        if spec.steps().is_empty() {
            report.warn(format!(
                "NodeSet {name} has no steps: give it a provider, repair.softReboot or repair.steps."
            ));
        }
        if let Some(why) = spec.any_obstacle() {
            report.fail(format!("NodeSet {name}: {why}."));
        }
    }
    let all = fleet.nodes().count();
    let is_watched = |name: &str| fleet.sets_of(name).next().is_some();
    let watched = fleet.nodes().filter(|it| is_watched(&it.name)).count();
    report.otherwise(format!(
        "{watched} of {all} nodes are in a set, and none is in two."
    ));
}
