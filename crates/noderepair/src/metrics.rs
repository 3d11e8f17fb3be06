//! Prometheus metrics. Every label value comes from an enum, so none grows with the cluster.
//!
//! Gauges are read from the caches at each scrape, on every replica. Counters move on the leader.

use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use noderepair_api::{NodeRepair, NodeSetStatus, Phase, Reason, Step, Time, conditions};
use noderepair_runtime::{Change, Cluster};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    cluster: Arc<Cluster>,
    finished: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    /// When each open repair entered its phase, by name.
    entered: Mutex<HashMap<String, Time>>,
}

impl Metrics {
    pub fn start(cluster: &Arc<Cluster>) -> Arc<Self> {
        let metrics = Arc::new(Self {
            cluster: cluster.clone(),
            finished: Family::default(),
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.25, 3.0, 10))
            }),
            entered: Mutex::default(),
        });
        // A counter that first appears at one hides that event from `increase()`.
        for step in crate::STEPS {
            for outcome in [Phase::Succeeded, Phase::Failed, Phase::Cancelled] {
                drop(metrics.finished.get_or_create(&ending(Some(step), outcome)));
            }
        }
        let listener = Arc::downgrade(&metrics);
        cluster.listen(move |_, change| {
            if let (Change::Repair { before, after }, Some(metrics)) = (change, listener.upgrade())
            {
                metrics.note(*before, *after);
            }
        });
        metrics
    }

    fn note(&self, before: Option<&NodeRepair>, after: Option<&NodeRepair>) {
        let Some(repair) = after.or(before).filter(|repair| !repair.spec.dry_run) else {
            return;
        };
        if before.map(NodeRepair::phase) == after.map(NodeRepair::phase) {
            return;
        }
        let (now, mut entered) = (self.cluster.now(), self.entered.lock());
        let since = entered.remove(repair.name());
        if after.is_some_and(|repair| !repair.phase().is_final()) {
            entered.insert(repair.name().into(), now);
        }
        let Some(before) = before.filter(|_| self.cluster.leadership.leads()) else {
            return;
        };
        if let Some(since) = since {
            let phase = vec![("phase", format!("{:?}", before.phase()))];
            let seconds = (now - since).as_seconds_f64();
            self.durations.get_or_create(&phase).observe(seconds);
        }
        if after.is_some_and(|repair| repair.phase().is_final()) {
            let labels = ending(repair.state().step, repair.phase());
            self.finished.get_or_create(&labels).inc();
        }
    }

    pub fn render(&self) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("noderepair");
        let help = "Repairs that have ended, by their last step and outcome";
        registry.register("repairs_finished", help, self.finished.clone());
        let help = "How long repairs stayed in each phase";
        let durations = self.durations.clone();
        registry.register_with_unit("phase_duration", help, Unit::Seconds, durations);
        let calls = Family::<Labels, Counter>::default();
        for (result, count) in noderepair_cloud::calls() {
            let labels = vec![("result", result.into())];
            calls.get_or_create(&labels).inc_by(count);
        }
        let help = "Requests sent to providers, by result";
        registry.register("cloud_calls", help, calls);
        self.register_reconciles(&mut registry);
        self.register_repairs(&mut registry);
        self.register_sets(&mut registry);
        let paused = self.cluster.fleet().paused(None).is_some();
        let leads = self.cluster.leadership.leads();
        let ready = self.cluster.unready().is_none();
        for (name, help, value) in [
            ("leader", "Whether this replica may act", leads),
            ("ready", "Whether this replica's watches are current", ready),
            ("paused", "Whether the whole cluster is paused", paused),
        ] {
            registry.register(name, help, ConstGauge::new(i64::from(value)));
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
    }

    fn register_reconciles(&self, registry: &mut Registry) {
        let counts = Family::<Labels, Counter>::default();
        let errors = Family::<Labels, Counter>::default();
        let seconds = Family::<Labels, Counter<f64, AtomicU64>>::default();
        for (name, total) in self.cluster.reconciles.lock().iter() {
            let labels = vec![("controller", (*name).into())];
            counts.get_or_create(&labels).inc_by(total.count);
            errors.get_or_create(&labels).inc_by(total.errors);
            seconds.get_or_create(&labels).inc_by(total.seconds);
        }
        registry.register("reconciles", "Reconciles, by controller", counts);
        let help = "Reconciles that the API server cut short, by controller";
        registry.register("reconcile_errors", help, errors);
        let help = "Time spent in reconciles, by controller";
        registry.register_with_unit("reconcile", help, Unit::Seconds, seconds);
    }

    fn register_repairs(&self, registry: &mut Registry) {
        let mut repairs = self.cluster.repairs.state();
        repairs.retain(|repair| !repair.spec.dry_run && repair.state().released_at.is_none());
        let all = || repairs.iter().map(|repair| repair.state());
        let open = || all().filter(|status| !status.phase.is_final());

        let phases = tally("phase", open().map(|status| status.phase));
        registry.register("repairs", "Repairs that have not ended", phases);

        let waits = open().filter_map(|status| status.reason());
        let blocked = tally("reason", waits.filter(|reason| reason.is_obstacle()));
        let help = "Repairs that something holds back";
        registry.register("repairs_blocked", help, blocked);

        let stalls = all().filter_map(|status| reason(&status.conditions, conditions::STALLED));
        let help = "Repairs that need a person, Failed ones included";
        registry.register("repairs_stalled", help, tally("reason", stalls));
    }

    fn register_sets(&self, registry: &mut Registry) {
        let sets = self.cluster.sets.state();
        let statuses = || sets.iter().filter_map(|set| set.status.as_ref());
        let mut sum = |name: &str, help: &str, count: fn(&NodeSetStatus) -> u32| {
            let total: i64 = statuses().map(count).map(i64::from).sum();
            registry.register(name, help, ConstGauge::new(total));
        };
        sum("nodes", "Nodes that a NodeSet selects", |it| it.nodes);
        let help = "Nodes that count toward a breaker";
        sum("unhealthy_nodes", help, |it| it.unhealthy_nodes);
        let help = "Nodes made from an older template";
        sum("outdated_nodes", help, |it| it.outdated_nodes);
        let help = "Machines that belong to no Node, launch or repair";
        sum("leaked_machines", help, |it| it.leaked_machines);
        sum("breakers_open", "NodeSets whose breaker is open", |it| {
            conditions::is_true(&it.conditions, conditions::BREAKER_OPEN).into()
        });

        let stalls = statuses().filter_map(|it| reason(&it.conditions, conditions::STALLED));
        let help = "NodeSets that need a person";
        registry.register("nodesets_stalled", help, tally("reason", stalls));
    }
}

fn ending(step: Option<Step>, outcome: Phase) -> Labels {
    vec![
        ("step", step.map_or("None".into(), |step| step.to_string())),
        ("outcome", format!("{outcome:?}")),
    ]
}

fn reason(all: &[Condition], type_: &str) -> Option<Reason> {
    Reason::parse(&conditions::find(all, type_)?.reason)
}

/// How often each value occurs.
fn tally(label: &'static str, values: impl Iterator<Item = impl Debug>) -> Family<Labels, Gauge> {
    let family = Family::<Labels, Gauge>::default();
    for value in values {
        let labels = vec![(label, format!("{value:?}"))];
        family.get_or_create(&labels).inc();
    }
    family
}
