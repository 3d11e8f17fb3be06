//! Reboot pods, which may be refused, fail, or never start.

use noderepair_api::{NodeRepair, Time};
use noderepair_cloud::PowerAction;
use noderepair_pods::reboot::{self, State};
use rand::Rng;

use super::World;
use super::promises::Effect;

pub struct RebootPod {
    pub state: State,
    /// The UID of its repair.
    pub owner: Option<String>,
    host: usize,
    boot_id: String,
    /// `None` if its image cannot be pulled.
    starts_at: Option<Time>,
}

impl World {
    /// Returns why it was refused, if it was.
    pub fn create_reboot_pod(&mut self, repair: &NodeRepair, boot_id: String) -> Option<String> {
        let (name, host) = (reboot::name(repair), *self.host_of.get(repair.node_uid())?);
        let luck = if self.calm {
            9
        } else {
            self.rng.random_range(0..10)
        };
        if luck == 0 {
            return Some("it violates PodSecurity".into());
        }
        self.check_effect(Effect::Restart(host));
        self.check_reboot_pod(host);
        let pod = RebootPod {
            state: match luck {
                1 => State::Failed("OutOfpods".into()),
                _ => State::Pending {
                    why: "ContainerCreating".into(),
                    is_stuck: luck == 2,
                },
            },
            owner: repair.metadata.uid.clone(),
            host,
            boot_id,
            starts_at: (luck > 3).then(|| self.later(1..=5)),
        };
        self.reboot_pods.entry(name).or_insert(pod);
        self.touch();
        None
    }

    pub(super) fn run_reboot_pods(&mut self) {
        let mut pods = std::mem::take(&mut self.reboot_pods);
        // The garbage collector.
        pods.retain(|_, pod| self.repairs.values().any(|it| it.metadata.uid == pod.owner));
        for pod in pods.values_mut() {
            let runs =
                |time: &mut Time| self.now >= *time && self.hosts[pod.host].answers(self.now);
            if pod.starts_at.take_if(runs).is_some() {
                pod.state = State::Ended;
                if self.boot_id(pod.host) == pod.boot_id {
                    self.log(format_args!("a pod reboots machine {}", pod.host));
                    self.check_restart(pod.owner.clone(), "a reboot pod");
                    // The provider knows nothing of it.
                    self.power(pod.host, PowerAction::Reboot);
                    self.hosts[pod.host].history.remove(0);
                }
            }
        }
        self.reboot_pods = pods;
    }
}
