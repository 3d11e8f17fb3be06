//! A set's credentials, the machine behind each of its nodes, and what a new one would join with.

use std::collections::BTreeMap;
use std::net::IpAddr;

use futures::{StreamExt, stream};
use kube::ResourceExt;
use noderepair_api::conditions::some_of;
use noderepair_api::{NodeSet, uuid_in};
use noderepair_cloud::{ErrorKind, Machine, MachineState, Provider, capabilities};
use noderepair_fleet::{Fleet, NodeView, Wait, skew};
use noderepair_provisioning::bootstrap::{Depth, oldest_server};
use noderepair_provisioning::{Failure, Machines, matching};
use noderepair_runtime::bounded;

use super::{Report, Session, Snapshot};

const CALLS_AT_ONCE: usize = 4;

pub async fn check(
    session: &Session,
    snapshot: &Snapshot,
    machines: &Machines,
    set: &NodeSet,
    report: &mut Report,
) {
    let (fleet, subject) = (&snapshot.fleet, format!("NodeSet {}", set.name_any()));
    report.on("credentials");
    if let Some(spec) = &set.spec.provider {
        let accepted = async {
            let calls = machines.at(Some(spec), "");
            let provider = calls.provider().await?;
            calls.answer(provider.check().await).map(|()| provider)
        };
        match accepted.await {
            Ok(provider) => {
                let name = spec.name();
                report.ok(format!("{subject}: {name} accepts the credentials."));
                let mapped = map_nodes(fleet, &*provider, set, report.on("machines")).await;
                limitations(machines, set, &mapped, report).await;
                let missing = machines.check_server(set).await;
                judge_server(&subject, missing, report.on("server"));
            }
            Err(failure) => report.obstacle(&subject, &failure.wait),
        }
    } else {
        report.warn(format!(
            "{subject} has no provider, so it cannot reset, fence or replace a machine."
        ));
    }
    let Some(template) = &set.spec.template else {
        return;
    };
    report.on("join");
    let joinable = async {
        machines.check_bootstrap(template, Depth::Rehearse).await?;
        let (bootstrap, etcd) = (&machines.backends.bootstrap, &*machines.backends.etcd);
        let oldest = oldest_server(fleet);
        bootstrap.check_prerequisites(template, etcd, oldest).await
    };
    match joinable.await {
        Ok(()) => report.ok(format!("{subject}: a new machine's user data can be made.")),
        Err(failure) => report.obstacle(&subject, &failure.wait),
    }
    if template.version.is_some() {
        match bounded(session.client.apiserver_version()).await {
            Ok(served) => {
                if let Some(wait) = skew::obstacle(template, fleet, &served.git_version) {
                    report.warn(format!("{subject}: {}", wait.message));
                }
            }
            Err(error) => report.unless_made(Err(error)),
        }
    }
}

fn judge_server(subject: &str, missing: Result<Vec<String>, Failure>, report: &mut Report) {
    match missing {
        Ok(missing) => missing
            .iter()
            .for_each(|it| report.fail(format!("{subject}: {it}"))),
        Err(failure) => report.warn(format!(
            "{subject}: its type, image and locations could not be looked up: {}",
            failure.wait.message
        )),
    }
}

/// One warning for each limitation, however many machines have it.
async fn limitations(
    machines: &Machines,
    set: &NodeSet,
    mapped: &[(&str, String)],
    report: &mut Report,
) {
    let calls = &machines.at(set.spec.provider.as_ref(), "");
    let mut answers = stream::iter(mapped)
        .map(|(node, id)| async move { (*node, calls.limitations(id).await) })
        .buffered(CALLS_AT_ONCE);
    let mut limited = BTreeMap::<_, Vec<_>>::new();
    while let Some((node, answer)) = answers.next().await {
        match answer {
            Ok(clauses) => clauses
                .into_iter()
                .for_each(|it| limited.entry(it).or_default().push(node)),
            Err(failure) => {
                report.warn(format!(
                    "From node {node} on, it is not known what the machines allow: {}",
                    failure.wait.message
                ));
                break;
            }
        }
    }
    for (clause, nodes) in limited {
        let nodes = some_of(nodes);
        report.warn(format!(
            "A repair of {nodes} may be held up by the machine: {clause}."
        ));
    }
}

/// Returns each node that has a machine, with its ID; or none, once the provider has failed to answer.
async fn map_nodes<'a>(
    fleet: &'a Fleet,
    provider: &dyn Provider,
    set: &NodeSet,
    report: &mut Report,
) -> Vec<(&'a str, String)> {
    let set_name = set.name_any();
    let state = fleet.set(&set_name);
    let mut nodes: Vec<_> = state.into_iter().flat_map(|set| set.nodes()).collect();
    nodes.sort_by_key(|node| &node.name);
    let mut answers = stream::iter(nodes.iter().copied())
        .map(|node| async move {
            let spec = set.spec.provider.as_ref();
            let mut id = spec
                .map(|spec| capabilities(spec).machine_id(&node.target()))
                .unwrap_or_default();
            if node.awaits_match() && id == node.provider_id {
                let named = match provider.named(&node.name).await {
                    Ok(named) => named,
                    Err(error) => return Ok((node, id, Some(Err(error)))),
                };
                id.clone_from(&matching::pick(&node.target(), &named)?.provider_id);
            }
            if id.is_empty() {
                return Ok((node, id, None));
            }
            let answer = provider.describe(&id).await;
            Ok::<_, Wait>((node, id, Some(answer)))
        })
        .buffered(CALLS_AT_ONCE);
    let mut mapped = Vec::new();
    while let Some(answered) = answers.next().await {
        let (node, id, answer) = match answered {
            Ok(answered) => answered,
            Err(unmatched) => {
                report.fail(unmatched.message);
                continue;
            }
        };
        let name = &node.name;
        let flaw = match answer {
            None => "has no spec.providerID, so its machine cannot be found".into(),
            Some(_) if fleet.nodes_of_machine(&id).nth(1).is_some() => {
                let sharers = some_of(fleet.nodes_of_machine(&id).map(|it| &it.name));
                format!("has the providerID {id}, which {sharers} share")
            }
            Some(Ok(None)) => format!("names the machine {id}, which these credentials do not see"),
            Some(Err(error)) if error.kind == ErrorKind::ForeignId => {
                format!("has an unusable providerID: {error}")
            }
            // The operator draws on the same allowance of calls, so one failure ends the check.
            Some(Err(error)) => {
                let subject = format!("NodeSet {set_name}, from node {name} on");
                let failure = Failure::of_provider(error, chrono::Utc::now());
                report.obstacle(&subject, &failure.wait);
                return Vec::new();
            }
            Some(Ok(Some(Machine {
                node_name: Some(other),
                ..
            }))) if other != *name => {
                format!("names the machine {id}, which is that of node {other}")
            }
            // A repair would take it for fenced while it runs.
            Some(Ok(Some(machine))) if machine.state == MachineState::Off && node.is_ready() => {
                format!("is Ready, but the provider says that its machine {id} is off")
            }
            Some(Ok(Some(machine))) => {
                if let Some(why_not) = unverified(node, &machine) {
                    report.warn(format!("Node {name} names the machine {id}, but {why_not}. Make sure that it is the right one."));
                }
                mapped.push((name.as_str(), id));
                continue;
            }
        };
        report.fail(format!("Node {name} {flaw}."));
    }
    let count = mapped.len();
    if count == nodes.len() {
        report.ok(format!(
            "NodeSet {set_name}: each of its {count} nodes has a machine."
        ));
    }
    mapped
}

/// A wrong providerID would have a repair power off somebody else's machine.
fn unverified(node: &NodeView, machine: &Machine) -> Option<String> {
    if machine.node_name.is_some() || uuid_in(&machine.provider_id).is_some() {
        return None;
    }
    let (name, addresses) = (&machine.name, &machine.addresses);
    let own = node.addresses.iter().filter_map(|it| it.parse().ok());
    let own: Vec<IpAddr> = own.collect();
    if !own.is_empty() && !addresses.is_empty() {
        // Names often differ by design, so a shared address settles it.
        let is_shared = own.iter().any(|address| addresses.contains(address));
        let (at, own) = (some_of(addresses), some_of(own));
        return (!is_shared).then(|| format!("that is {name} at {at}, and the Node is at {own}"));
    }
    let host = |name: &str| name.split('.').next().map(str::to_ascii_lowercase);
    (!name.is_empty() && host(name) != host(&node.name))
        .then(|| format!("that is called {name}, and there are no addresses to compare"))
}

#[cfg(test)]
mod tests {

    use super::super::Level;
    use super::*;

    #[test]
    fn only_an_answer_can_fail_a_server() {
        let level = |missing| {
            let mut report = Report::default();
            judge_server("NodeSet s", missing, &mut report);
            report.findings.first().map(|it| it.level)
        };
        let unanswered = Failure::from(noderepair_runtime::ApiError::new("no answer"));
        assert!(level(Ok(Vec::new())).is_none());
        assert!(level(Ok(vec!["There is no type cx333.".into()])) == Some(Level::Failed));
        assert!(level(Err(unanswered)) == Some(Level::Warning));
    }

    #[test]
    fn addresses_decide_before_names() {
        let node = NodeView {
            name: "a".into(),
            addresses: vec!["192.0.2.1".into()],
            ..NodeView::default()
        };
        let is_unverified = |name: &str, addresses: &[&str]| {
            let machine = Machine {
                provider_id: String::new(),
                name: name.into(),
                state: MachineState::Running,
                location: None,
                addresses: addresses.iter().map(|it| it.parse().unwrap()).collect(),
                labels: Default::default(),
                created_at: None,
                cannot_stop: None,
                node_name: None,
            };
            unverified(&node, &machine).is_some()
        };
        assert!(!is_unverified("b", &["192.0.2.9", "192.0.2.1"]));
        assert!(is_unverified("a", &["192.0.2.9"]));
        assert!(!is_unverified("A.example", &[]));
        assert!(is_unverified("b", &[]));
    }
}
