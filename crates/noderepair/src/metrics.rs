//! Prometheus metrics. Every label value comes from an enum, so none grows with the cluster.
//!
//! Gauges are read from the caches at each scrape, on every replica. Counters move on the leader.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use noderepair_api::{NodeRepair, NodeSetStatus, Phase, Reason, Step, Time, conditions};
use noderepair_runtime::{Change, Cluster};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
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
        for step in [
            Step::Drain,
            Step::Reboot,
            Step::PowerCycle,
            Step::Replace,
            Step::Remove,
        ] {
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
            self.durations
                .get_or_create(&vec![("phase", format!("{:?}", before.phase()))])
                .observe((now - since).as_seconds_f64());
        }
        if after.is_some_and(|repair| repair.phase().is_final()) {
            self.finished
                .get_or_create(&ending(repair.state().step, repair.phase()))
                .inc();
        }
    }

    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("noderepair");
        registry.register(
            "repairs_finished",
            "Repairs that have ended, by their last step and outcome",
            self.finished.clone(),
        );
        registry.register_with_unit(
            "phase_duration",
            "How long repairs stayed in each phase",
            Unit::Seconds,
            self.durations.clone(),
        );
        let calls = Family::<Labels, Counter>::default();
        for (result, count) in noderepair_cloud::calls() {
            calls
                .get_or_create(&vec![("result", result.into())])
                .inc_by(count);
        }
        registry.register(
            "cloud_calls",
            "Requests sent to providers, by result",
            calls,
        );
        self.register_reconciles(&mut registry);
        self.register_repairs(&mut registry);
        self.register_sets(&mut registry);
        let (cluster, paused) = (&self.cluster, self.cluster.fleet().paused(None).is_some());
        gauge(
            &mut registry,
            "leader",
            "Whether this replica may act",
            cluster.leadership.leads(),
        );
        gauge(
            &mut registry,
            "ready",
            "Whether this replica's watches are current",
            cluster.unready().is_none(),
        );
        gauge(
            &mut registry,
            "paused",
            "Whether the whole cluster is paused",
            paused,
        );
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
    }

    fn register_reconciles(&self, registry: &mut Registry) {
        let (counts, errors) = (
            Family::<Labels, Counter>::default(),
            Family::<Labels, Counter>::default(),
        );
        let seconds = Family::<Labels, Counter<f64, AtomicU64>>::default();
        for (name, total) in self.cluster.reconciles.lock().iter() {
            let labels = vec![("controller", (*name).into())];
            counts.get_or_create(&labels).inc_by(total.count);
            errors.get_or_create(&labels).inc_by(total.errors);
            seconds.get_or_create(&labels).inc_by(total.seconds);
        }
        registry.register("reconciles", "Reconciles, by controller", counts);
        registry.register(
            "reconcile_errors",
            "Reconciles that the API server cut short, by controller",
            errors,
        );
        registry.register_with_unit(
            "reconcile",
            "Time spent in reconciles, by controller",
            Unit::Seconds,
            seconds,
        );
    }

    fn register_repairs(&self, registry: &mut Registry) {
        let mut repairs = self.cluster.repairs.state();
        repairs.retain(|repair| !repair.spec.dry_run && repair.state().released_at.is_none());
        let open = || repairs.iter().filter(|repair| !repair.phase().is_final());
        tally(
            registry,
            "repairs",
            "Repairs that have not ended",
            "phase",
            open().map(|repair| repair.phase()),
        );
        let obstacles =
            open().filter_map(|repair| reason(&repair.state().conditions, conditions::SUCCEEDED));
        tally(
            registry,
            "repairs_blocked",
            "Repairs that something holds back",
            "reason",
            obstacles.filter(|reason| reason.is_obstacle()),
        );
        let stalls = repairs
            .iter()
            .filter_map(|repair| reason(&repair.state().conditions, conditions::STALLED));
        tally(
            registry,
            "repairs_stalled",
            "Repairs that need a person, Failed ones included",
            "reason",
            stalls,
        );
    }

    fn register_sets(&self, registry: &mut Registry) {
        let sets = self.cluster.sets.state();
        let statuses = || sets.iter().filter_map(|set| set.status.as_ref());
        let sum =
            |count: fn(&NodeSetStatus) -> u32| statuses().map(count).map(i64::from).sum::<i64>();
        gauge(
            registry,
            "nodes",
            "Nodes that a NodeSet selects",
            sum(|status| status.nodes),
        );
        gauge(
            registry,
            "unhealthy_nodes",
            "Nodes that count toward a breaker",
            sum(|status| status.unhealthy_nodes),
        );
        gauge(
            registry,
            "outdated_nodes",
            "Nodes made from an older template",
            sum(|status| status.outdated_nodes),
        );
        gauge(
            registry,
            "leaked_machines",
            "Machines that belong to no Node, launch or repair",
            sum(|status| status.leaked_machines),
        );
        gauge(
            registry,
            "breakers_open",
            "NodeSets whose breaker is open",
            sum(|status| conditions::is_true(&status.conditions, conditions::BREAKER_OPEN).into()),
        );
        tally(
            registry,
            "nodesets_stalled",
            "NodeSets that need a person",
            "reason",
            statuses().filter_map(|status| reason(&status.conditions, conditions::STALLED)),
        );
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

fn gauge(registry: &mut Registry, name: &str, help: &str, value: impl Into<i64>) {
    let gauge = Gauge::<i64>::default();
    gauge.set(value.into());
    registry.register(name, help, gauge);
}

fn tally(
    registry: &mut Registry,
    name: &str,
    help: &str,
    label: &'static str,
    values: impl Iterator<Item = impl std::fmt::Debug>,
) {
    let family = Family::<Labels, Gauge>::default();
    for value in values {
        family
            .get_or_create(&vec![(label, format!("{value:?}"))])
            .inc();
    }
    registry.register(name, help, family);
}
