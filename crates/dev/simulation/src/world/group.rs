//! A group that keeps its own size. One that detaches is like an Auto Scaling group, and one that
//! does not is like a Heat stack.

use std::collections::BTreeSet;

use noderepair_api::Time;
use noderepair_cloud::{Group, capabilities};

use super::World;
use super::promises::Effect;
use crate::scenario::ZONES;

/// On the machines that the group has launched.
pub const GROUP_LABEL: &str = "group";

#[derive(Default)]
pub struct MachineGroup {
    pub desired: usize,
    pub members: Vec<usize>,
    /// The provider IDs for whose sake its health checks are suspended.
    pub suspended_for: BTreeSet<String>,
    /// When it will have made up its size.
    resized_at: Option<Time>,
}

impl World {
    fn group_detaches(&self) -> bool {
        let provider = self.scenario.set.spec.provider.as_ref();
        provider.is_some_and(|it| capabilities(it).detaches)
    }

    pub fn describe_group(&self) -> Option<Group> {
        let members = self.group.members.iter();
        (self.now >= self.wrong_project_until).then(|| Group {
            id: "group".into(),
            desired: u32::try_from(self.group.desired).unwrap_or(u32::MAX),
            min: 0,
            max: 20,
            members: members.map(|it| self.hosts[*it].id.clone()).collect(),
            busy: !self.group_detaches() && self.group.resized_at.is_some(),
            failure: None,
        })
    }

    pub fn suspend_healing(&mut self, id: String, on: bool) {
        self.log(format!("the group's healing is suspended for {id}: {on}"));
        // A former leader's call cannot be withdrawn, and its successor cannot know to undo it.
        if on && !self.caller.is_deposed {
            self.group.suspended_for.insert(id);
        } else if !on {
            self.group.suspended_for.remove(&id);
        }
    }

    pub fn resize_group(&mut self, desired: u32) {
        self.log(format!(
            "{}: resizes the group to {desired}",
            self.caller.name
        ));
        self.group.desired = desired as usize;
        self.ledger.resized_late |= self.is_overdue();
        while self.group.members.len() > self.group.desired
            && let Some(host) = self.group.members.pop()
        {
            if !self.is_overdue() {
                self.check_deletion(host);
            }
            self.delete_host(host);
        }
        self.touch();
    }

    /// Says whether the machine was a member.
    pub fn leave_group(&mut self, id: &str, shrink: bool) -> bool {
        let mut members = self.group.members.iter();
        let Some(index) = members.position(|it| self.hosts[*it].id == id) else {
            return false;
        };
        let host = self.group.members.remove(index);
        self.group.desired -= usize::from(shrink);
        self.log(format!(
            "machine {host} leaves the group, whose size is {}",
            self.group.desired
        ));
        if !self.group_detaches() && self.hosts[host].exists() {
            self.check_effect(Effect::DeleteMachine(host));
            self.check_deletion(host);
            self.delete_host(host);
        }
        self.touch();
        true
    }

    pub(super) fn run_group(&mut self) {
        if self.group_detaches() {
            self.group.members.retain(|it| self.hosts[*it].exists());
        }
        if self.group.members.len() >= self.group.desired {
            self.group.resized_at = None;
        } else if self.group.resized_at.is_none() {
            self.group.resized_at = Some(self.later(2..=12));
        } else if self
            .group
            .resized_at
            .take_if(|it| *it <= self.now)
            .is_some()
        {
            let (index, labels) = (self.hosts.len(), [(GROUP_LABEL.into(), String::new())]);
            self.add_host(
                &format!("member-{index}"),
                ZONES[index % ZONES.len()],
                labels.into(),
            );
            self.group.members.push(index);
        }
    }
}
