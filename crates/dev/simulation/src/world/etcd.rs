//! A stacked etcd: one member on each control-plane machine.

use noderepair_cloud::PowerAction;
use noderepair_teardown::etcd::{Health, Member, MemberHealth, MemberList};

use super::{World, seconds};
use crate::scenario::Lie;

pub struct Seat {
    pub id: u64,
    pub host: usize,
    /// Left by a join that stopped halfway.
    pub learner: bool,
}

impl World {
    /// The machines of the voters.
    pub fn voters(&self) -> impl Iterator<Item = usize> {
        let voters = self.members.iter().filter(|seat| !seat.learner);
        voters.map(|seat| seat.host)
    }

    pub fn answering_voters(&self) -> impl Iterator<Item = usize> {
        self.voters()
            .filter(|host| self.hosts[*host].answers(self.now))
    }

    pub fn has_quorum(&self) -> bool {
        self.members.is_empty() || self.answering_voters().count() > self.voters().count() / 2
    }

    /// Says whether the machine has joined. Like kubeadm, it waits for every member.
    pub(super) fn join(&mut self, host: usize) -> bool {
        let dud = self.hosts[host].dud;
        if self.scenario.control_plane && !self.hosts[host].joined {
            if self.answering_voters().count() < self.members.len() {
                return false;
            }
            let id = self.serial();
            self.members.push(Seat {
                id,
                host,
                learner: dud,
            });
            self.log(format!("machine {host} joins etcd as {id}; learner: {dud}"));
        }
        self.hosts[host].joined = true;
        !dud
    }

    /// Without a majority no operator can act, so a person brings the members back.
    pub(super) fn rescue_quorum(&mut self) {
        match self.leaderless_since {
            _ if self.has_quorum() => self.leaderless_since = None,
            None => {
                self.leaderless_since = Some(self.now);
                self.later(90..=90);
            }
            Some(since) if self.now >= since + seconds(90) => {
                self.log("a person restores etcd's majority");
                for host in self.voters().collect::<Vec<_>>() {
                    (self.hosts[host].ailment, self.hosts[host].disturbed_at) = (None, self.now);
                    self.power(host, PowerAction::On);
                }
                self.leaderless_since = None;
            }
            Some(_) => {}
        }
    }

    /// The first voter that answers leads.
    pub fn member_health(&self) -> MemberHealth {
        let member = |seat: &Seat| {
            let host = &self.hosts[seat.host];
            let answered =
                !seat.learner && (host.answers(self.now) || self.lies(Lie::MembersLookHealthy));
            Member {
                id: seat.id,
                name: if seat.learner { "" } else { &host.name }.into(),
                peer_urls: vec![format!("https://{}:2380", host.address)],
                client_urls: Vec::new(),
                learner: seat.learner,
                answered,
                version: String::new(),
                health: match answered {
                    true => Health::Healthy,
                    false if seat.learner => Health::Unstarted,
                    false => Health::Unwell("no answer".into()),
                },
            }
        };
        let members: Vec<_> = self.members.iter().map(member).collect();
        MemberHealth {
            member_list: MemberList {
                cluster_id: 1,
                leader: members.iter().find(|it| it.answered).map(|it| it.id),
                members,
                alarms: Vec::new(),
            },
            external: false,
            hosts: Vec::new(),
        }
    }

    pub fn move_leader(&mut self, transferee: u64) {
        self.members.sort_by_key(|seat| seat.id != transferee);
    }

    pub fn remove_member(&mut self, id: u64) {
        self.check_member_removal(id);
        self.members.retain(|seat| seat.id != id);
        self.touch();
    }
}
