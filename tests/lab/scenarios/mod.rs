//! The scenarios. Each finds the cluster at full strength, and needs none of the others.

mod broken_join;
mod client;
mod control_plane;
mod ledger;
mod partition;
mod power_cut;
mod reboots;
mod rollout;
mod surge;

use anyhow::Result;
use futures::future::LocalBoxFuture;

use crate::lab::Lab;

pub type Scenario = (&'static str, fn(&Lab) -> LocalBoxFuture<'_, Result<()>>);

pub const SCENARIOS: [Scenario; 8] = [
    (
        "power_cut: a worker is replaced, and its StatefulSet's pod moves",
        |lab| Box::pin(power_cut::run(lab)),
    ),
    (
        "control_plane: the host of both leaders dies, and no write is lost",
        |lab| Box::pin(control_plane::dead(lab)),
    ),
    (
        "partition: a running worker is fenced before its pod starts elsewhere",
        |lab| Box::pin(partition::run(lab)),
    ),
    ("rollout: every worker is replaced within a budget", |lab| {
        Box::pin(rollout::run(lab))
    }),
    (
        "handover: the live host of both leaders is replaced",
        |lab| Box::pin(control_plane::alive(lab)),
    ),
    (
        "broken_join: a Ready Node that never joined etcd replaces nothing",
        |lab| Box::pin(broken_join::run(lab)),
    ),
    (
        "surge: a lone pod's node is replaced, and no request fails",
        |lab| Box::pin(surge::run(lab)),
    ),
    (
        "reboots: with no provider, one edit reboots every host, and no request fails",
        |lab| Box::pin(reboots::run(lab)),
    ),
];
