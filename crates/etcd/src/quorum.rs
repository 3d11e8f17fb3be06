//! Whether the cluster can spare a member.

use crate::{Health, MemberList};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disruption {
    /// The member goes silent, and still counts toward quorum.
    Stop,
    /// The member leaves the cluster while it still runs, if it runs.
    Remove,
}

impl MemberList {
    /// Allows a disruption only if the voters that answer keep a majority during and after it.
    ///
    /// With no member, or one that has left, it asks only for a working majority. An alarm keeps
    /// healthy voters running, and all voters in the cluster: etcd can blame the wrong member for
    /// corruption, so the one that looks unwell may hold the good copy.
    pub fn check(&self, member: Option<u64>, disruption: Disruption) -> Result<(), String> {
        let target = member.and_then(|id| self.member(id));
        if target.is_some_and(|target| target.learner) {
            return Ok(());
        }
        let voters = self.voters().count();
        let answering = self.voters().filter(|voter| voter.is_healthy()).count();
        let quorum = voters / 2 + 1;
        let absentees = self.absentees();
        let count = format!("{answering} of {voters} etcd members answer{absentees}");
        let refuse = |why: String| Err(format!("{count}; {why}"));
        if answering < quorum {
            return refuse(format!("quorum needs {quorum}"));
        }
        let Some(target) = target else {
            return Ok(());
        };
        let name = target.short_label();
        let (doing, needed) = match disruption {
            Disruption::Stop => ("stopping", quorum),
            Disruption::Remove => ("removing", (voters - 1) / 2 + 1),
        };
        if voters == 1 {
            return refuse(format!("{name} is the last one"));
        }
        let left = answering - usize::from(target.is_healthy());
        if left < needed {
            return refuse(format!(
                "{doing} {name} would leave {left}, and quorum needs {needed}"
            ));
        }
        if target.is_healthy() && answering < voters {
            return refuse(format!(
                "{name} is healthy, and those that do not answer must recover or be removed first"
            ));
        }
        if !self.alarms.is_empty() && (target.is_healthy() || disruption == Disruption::Remove) {
            return refuse(format!(
                "{doing} {name} waits until etcd's alarms are disarmed: {}",
                self.alarms.join(", ")
            ));
        }
        Ok(())
    }

    fn absentees(&self) -> String {
        let absent: Vec<String> = self
            .voters()
            .filter_map(|voter| {
                let why = match &voter.health {
                    Health::Healthy => return None,
                    Health::Unstarted => "it has never started",
                    Health::Unwell(why) => why,
                };
                Some(format!("{} does not: {why}", voter.short_label()))
            })
            .collect();
        if absent.is_empty() {
            return String::new();
        }
        format!(" ({})", absent.join("; "))
    }
}
