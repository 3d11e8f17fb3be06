//! Whether all of a set's unreachable nodes are on one host that its provider has lost.

use std::collections::HashMap;

use noderepair_api::{Duration, NodeSet, Target, Time};
use noderepair_cloud::capabilities;
use noderepair_provisioning::Machines;
use noderepair_runtime::Cluster;
use parking_lot::Mutex;

const ANSWER_STANDS: Duration = Duration::seconds(15);

#[derive(Clone)]
pub(crate) struct Answer {
    nodes: Vec<Target>,
    pub host: Option<String>,
    pub expires: Time,
}

#[derive(Default)]
pub(crate) struct LostHosts(Mutex<HashMap<String, Answer>>);

impl LostHosts {
    /// `None` if there is nothing to ask.
    pub async fn of(
        &self,
        name: &str,
        set: &NodeSet,
        cluster: &Cluster,
        machines: &Machines,
    ) -> Option<Answer> {
        let provider = set
            .spec
            .provider
            .as_ref()
            .filter(|it| capabilities(it).knows_hosts)?;
        let mut nodes: Vec<_> = {
            let fleet = cluster.fleet();
            let silent = fleet.set(name)?.nodes().filter(|it| it.is_unreachable());
            silent.map(|it| it.target()).collect()
        };
        nodes.sort_by(|one, other| one.node_name.cmp(&other.node_name));
        self.0.lock().retain(|_, it| cluster.now() < it.expires);
        let known = self
            .0
            .lock()
            .get(name)
            .filter(|it| it.nodes == nodes)
            .cloned();
        if known.is_some() || nodes.is_empty() {
            return known;
        }
        // This only explains. The repairs report a provider that fails.
        let host = machines.at(Some(provider), name).lost_host(&nodes).await;
        let answer = Answer {
            nodes,
            host: host.ok().flatten(),
            expires: cluster.now() + ANSWER_STANDS,
        };
        self.0.lock().insert(name.into(), answer.clone());
        Some(answer)
    }
}
