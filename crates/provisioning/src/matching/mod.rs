//! Finding the machine of a Node whose provider ID names none, as stock k3s's `k3s://<name>` does.

mod task;

use noderepair_api::conditions::{moment, some_of};
use noderepair_api::{Duration, Reason, Target, keys};
use noderepair_cloud::Machine;
use noderepair_fleet::Wait;

pub use task::run;

/// A Node's timestamp is cut to the second. Booting takes longer than clocks usually differ by.
const ROUNDING: Duration = Duration::seconds(2);

/// The one machine, of those that go by the node's name, that the node is.
pub fn pick<'a>(node: &Target, named: &'a [Machine]) -> Result<&'a Machine, Wait> {
    // A webhook may know the ID as it stands.
    if let Some(machine) = named.iter().find(|it| it.provider_id == node.provider_id) {
        return Ok(machine);
    }
    let at_address = |machine: &&Machine| machine.has_any_address(&node.addresses);
    let matches: Vec<_> = named.iter().filter(at_address).collect();
    let why = match matches[..] {
        [] if named.is_empty() => "the provider has no machine of that name".into(),
        [] => format!(
            "no machine of that name has one of its addresses ({})",
            some_of(&node.addresses)
        ),
        [machine] => match machine.created_at.zip(node.node_created_at) {
            Some((created, registered)) if created > registered + ROUNDING => format!(
                "machine {} was created at {}, after the Node, and so may be a successor",
                machine.provider_id,
                moment(created)
            ),
            _ => return Ok(machine),
        },
        _ => format!(
            "its name and address fit {}",
            some_of(matches.iter().map(|it| &it.provider_id))
        ),
    };
    let (name, id) = (&node.node_name, &node.provider_id);
    let message = format!(
        "Node {name} has the providerID {id}, and its machine is unknown: {why}. To name it: kubectl annotate node {name} {}=PROVIDER_ID",
        keys::MACHINE_ID
    );
    Err(Wait::stalled(Reason::ProviderIdUnusable, "a matching machine", message).back_off())
}

#[cfg(test)]
pub(crate) mod tests {
    use noderepair_api::Time;
    use noderepair_cloud::MachineState;
    use noderepair_fleet::NodeView;

    use super::*;

    pub fn machine(id: &str, name: &str, address: &str, created: i64) -> Machine {
        Machine {
            provider_id: id.into(),
            name: name.into(),
            state: MachineState::Running,
            location: None,
            addresses: vec![address.parse().unwrap()],
            labels: [].into(),
            created_at: Some(Time::default() + Duration::seconds(created)),
            cannot_stop: None,
            node_name: None,
        }
    }

    pub fn node(name: &str, id: &str, address: &str) -> NodeView {
        NodeView {
            name: name.into(),
            uid: format!("uid-{name}"),
            provider_id: id.into(),
            addresses: vec![address.into()],
            created_at: Time::default() + Duration::seconds(100),
            ..NodeView::default()
        }
    }

    #[test]
    fn a_node_is_the_one_older_machine_of_its_name_and_address() {
        let at = |id, address, created| machine(id, "n", address, created);
        for (named, expected) in [
            (vec![at("c://1", "fd00::1", 50)], Ok("c://1")),
            (
                vec![at("c://1", "fd00::9", 50), at("c://2", "fd00::1", 101)],
                Ok("c://2"),
            ),
            (vec![at("k3s://n", "fd00::9", 500)], Ok("k3s://n")),
            (vec![], Err("no machine of that name")),
            (
                vec![at("c://1", "fd00::9", 50)],
                Err("one of its addresses"),
            ),
            (vec![at("c://1", "fd00::1", 110)], Err("after the Node")),
            (
                vec![at("c://1", "fd00::1", 50), at("c://2", "fd00::1", 110)],
                Err("fit c://1, c://2"),
            ),
        ] {
            match (
                pick(&node("n", "k3s://n", "fd00:0::1").target(), &named),
                expected,
            ) {
                (Ok(machine), Ok(id)) => assert_eq!(machine.provider_id, id),
                (Err(wait), Err(words)) => assert!(wait.message.contains(words), "{wait:?}"),
                other => panic!("{other:?}"),
            }
        }
    }
}
