//! Probes each member's `health.endpoints`, and feeds the results to the model.

mod request;
mod trust;

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use kube::Resource;
use noderepair_api::conditions::some_of;
use noderepair_api::{EndpointRule, Reason};
use noderepair_fleet::{Outcome, Probe};
use noderepair_runtime::{Change, Cluster, Kube};
use tokio::sync::{Notify, Semaphore};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::MissedTickBehavior;

use trust::{Trust, Unusable};

/// Over all sets and endpoints.
const MOST_AT_ONCE: usize = 64;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

/// Runs for ever, with one task for each endpoint of each set.
pub async fn run(cluster: Arc<Cluster>, kube: Kube) {
    let edited = Arc::new(Notify::new());
    let notifier = edited.clone();
    cluster.listen(move |_, change| {
        if matches!(change, Change::Everything) {
            notifier.notify_one();
        }
    });
    let slots = Arc::new(Semaphore::new(MOST_AT_ONCE));
    let mut tasks = JoinSet::new();
    let mut running: Vec<((String, EndpointRule), AbortHandle)> = Vec::new();
    loop {
        edited.notified().await;
        let mut wanted = endpoints(&cluster);
        for (_, task) in running.extract_if(.., |(key, _)| !wanted.contains(key)) {
            task.abort();
        }
        while tasks.try_join_next().is_some() {}
        wanted.retain(|key| running.iter().all(|(known, _)| known != key));
        for (set, rule) in wanted {
            let prober = Prober {
                cluster: cluster.clone(),
                kube: kube.clone(),
                slots: slots.clone(),
                set: set.clone(),
                rule: rule.clone(),
            };
            running.push(((set, rule), tasks.spawn(prober.run())));
        }
    }
}

fn endpoints(cluster: &Cluster) -> Vec<(String, EndpointRule)> {
    let fleet = cluster.fleet();
    let all = fleet.sets().flat_map(|(name, set)| {
        let rules = set.object.spec.health.endpoints.iter();
        rules.map(move |rule| (name.to_owned(), rule.clone()))
    });
    all.collect()
}

struct Prober {
    cluster: Arc<Cluster>,
    kube: Kube,
    slots: Arc<Semaphore>,
    set: String,
    rule: EndpointRule,
}

impl Prober {
    async fn run(self) {
        let mut ticks = tokio::time::interval(self.rule.interval.to_std().max(SHORTEST_INTERVAL));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut trust = Err(String::new());
        let mut reported = None;
        loop {
            ticks.tick().await;
            trust = match Trust::read(&self.kube, &self.rule).await {
                Ok(fresh) => Ok(fresh),
                // The API server that does not answer may be the very one to be found out.
                Err(Unusable::Unread(_)) if trust.is_ok() => trust,
                Err(Unusable::Unread(why) | Unusable::Wrong(why)) => Err(why),
            };
            let round = self.round(&trust).await;
            self.cluster.record_probes(&self.set, &self.rule, &round);
            reported = self.report_not_made(&round, reported.as_deref());
        }
    }

    async fn round(&self, trust: &Result<Trust, String>) -> Vec<Probe> {
        let names: Vec<String> = (self.cluster.fleet().set(&self.set).into_iter())
            .flat_map(|set| set.nodes().map(|node| node.name.clone()))
            .collect();
        let probes = stream::iter(names).map(|name| self.probe(name, trust));
        let probes: Vec<_> = probes.buffer_unordered(MOST_AT_ONCE).collect().await;
        probes.into_iter().flatten().collect()
    }

    /// Returns `None` if the node has left the set while it waited its turn.
    async fn probe(&self, name: String, trust: &Result<Trust, String>) -> Option<Probe> {
        let _slot = self.slots.acquire().await.ok()?;
        let node = self.cluster.fleet().set(&self.set)?.node(&name)?.clone();
        let address = node.addresses.iter().find_map(|text| text.parse().ok());
        let outcome = match (trust, address) {
            (Err(why), _) => Outcome::NotMade(why.clone()),
            (_, None) => Outcome::NotMade("the Node reports no IP address".into()),
            (Ok(trust), Some(address)) => request::probe(&self.rule, trust, address).await,
        };
        Some(Probe { node, outcome })
    }

    /// Speaks once for each cause, and returns the present one.
    fn report_not_made(&self, round: &[Probe], reported: Option<&str>) -> Option<String> {
        let mut missed: Vec<_> = round
            .iter()
            .filter_map(|probe| match &probe.outcome {
                Outcome::NotMade(why) => Some((why.as_str(), probe.node.name.as_str())),
                _ => None,
            })
            .collect();
        missed.sort_unstable();
        let (why, _) = *missed.first()?;
        if reported != Some(why) {
            let nodes = missed.iter().filter(|(cause, _)| *cause == why);
            let note = format!(
                "Endpoint {} is not probed on {}, which counts as neither passing nor failing: {why}.",
                self.rule.name,
                some_of(nodes.map(|(_, node)| *node)),
            );
            tracing::warn!(set = self.set, "{note}");
            let about = self.cluster.fleet().set(&self.set)?.object.object_ref(&());
            self.cluster
                .events
                .warning(about, Reason::ProbeNotMade, &note);
        }
        Some(why.into())
    }
}
