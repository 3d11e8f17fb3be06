//! Whether Ceph stays available without the node.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use noderepair_api::{Reason, Target};
use noderepair_fleet::Wait;
use noderepair_runtime::Next;

use super::daemons::{Daemon, Role, find, recorded};
use super::replies::Verdict;
use super::{Facts, Flow, Group, osd_count, osd_names};

/// Waits until Ceph can do without the node's OSDs and monitors. It asks Ceph nothing about a node
/// that has none. A node that is not live is held back only by Ceph's own word that its daemons
/// are up and needed.
pub fn may_stop(target: &Target, live: bool, facts: &Facts) -> Flow<()> {
    match check(target, live, facts) {
        Break(Next::Wait(wait)) if !live && wait.reason != Reason::CephNotOkToStop => Continue(()),
        other => other,
    }
}

fn check(target: &Target, live: bool, facts: &Facts) -> Flow<()> {
    // The target records only that there are portable OSDs. Their pods tell which.
    let daemons = facts.daemons()?;
    let here = daemons.iter().filter(|daemon| daemon.is_on(target));
    let namespaces: BTreeSet<_> = here
        .map(|daemon| daemon.namespace.as_str())
        .chain(target.osds.iter().map(|osd| osd.namespace.as_str()))
        .chain(recorded_monitors(target).map(|(namespace, _)| namespace))
        .collect();
    let mut unanswered = Continue(());
    for namespace in namespaces {
        let stop = Stop {
            target,
            live,
            facts,
            daemons,
            namespace,
        };
        let checks = [Stop::osds, Stop::monitors];
        match checks.iter().try_for_each(|check| check(&stop)) {
            // One cluster's silence must not hide another's refusal.
            Break(Next::Wait(wait)) if wait.reason != Reason::CephNotOkToStop => {
                unanswered = Break(wait.into());
            }
            other => other?,
        }
    }
    unanswered
}

/// Each as its namespace and its name.
fn recorded_monitors(target: &Target) -> impl Iterator<Item = (&str, &str)> {
    target.monitors.iter().filter_map(|it| it.split_once('/'))
}

struct Stop<'a> {
    target: &'a Target,
    live: bool,
    facts: &'a Facts,
    daemons: &'a [Daemon],
    namespace: &'a str,
}

impl Stop<'_> {
    fn osds(&self) -> Flow<()> {
        let recorded = || recorded(self.target, self.namespace);
        let is_here = |it: &Daemon| it.is_osd_in(self.namespace) && it.is_on(self.target);
        if !self.daemons.iter().any(is_here) && recorded().next().is_none() {
            return Continue(());
        }
        let (mut own, mut lagging) = (Vec::new(), Vec::new());
        let map = self.facts.osd_map(self.namespace)?;
        for osd in map.osds.iter().filter(|it| it.is_up()) {
            let role = Role::Osd(osd.id);
            let known = recorded().any(|it| it.id == osd.id && it.uuid == osd.uuid);
            if self.is_own(&role, known) {
                own.push(osd.id);
            } else if self.may_be_down(&role) {
                lagging.push(osd.id);
            }
        }
        if own.is_empty() {
            return Continue(());
        }
        let group = Group::Osds([own.as_slice(), &lagging].concat());
        let Verdict::Refused(words) = self.facts.verdict(self.namespace, group)? else {
            return Continue(());
        };
        let mut subject = osd_names(&own);
        if !lagging.is_empty() {
            let lagging = osd_names(&lagging);
            subject += &format!(" (counting {lagging} as down, for lack of a Ready pod)");
        }
        self.refuse(&osd_count(&own), &subject, words)
    }

    fn monitors(&self) -> Flow<()> {
        let recorded: Vec<_> = recorded_monitors(self.target)
            .filter_map(|(namespace, name)| (namespace == self.namespace).then_some(name))
            .collect();
        let deployed = self.daemons.iter().filter_map(|it| match &it.role {
            Role::Monitor(name) if it.namespace == self.namespace => Some(name.as_str()),
            _ => None,
        });
        let own: BTreeSet<_> = deployed
            .chain(recorded.iter().copied())
            .filter(|name| self.is_own(&Role::Monitor((*name).into()), recorded.contains(name)))
            .collect();
        if own.is_empty() {
            return Continue(());
        }
        let quorum = self.facts.quorum(self.namespace)?;
        let voting = quorum.quorum_names.iter().cloned();
        let (stopping, mut staying): (Vec<_>, Vec<_>) =
            voting.partition(|name| own.contains(name.as_str()));
        if stopping.is_empty() {
            return Continue(());
        }
        staying.retain(|name| !self.may_be_down(&Role::Monitor(name.clone())));
        let subject = format!("mon.{}", stopping.join(", mon."));
        let all = &quorum.monmap.mons;
        let needed = all.len() / 2 + 1;
        if staying.len() < needed {
            let mut words = format!(
                "{} of {} monitors would be left, and a quorum takes {needed}",
                staying.len(),
                all.len()
            );
            for name in all.iter().map(|it| &it.name) {
                if !quorum.quorum_names.contains(name) {
                    words += &format!("; mon.{name} is out of quorum");
                } else if !staying.contains(name) && !stopping.contains(name) {
                    words += &format!("; mon.{name} has no Ready pod");
                }
            }
            return self.refuse(&subject, &subject, &words);
        }
        let group = Group::Monitors(stopping);
        match self.facts.verdict(self.namespace, group)? {
            Verdict::Ok => Continue(()),
            Verdict::Refused(words) => self.refuse(&subject, &subject, words),
        }
    }

    /// A recorded daemon is the node's until it is seen elsewhere.
    fn is_own(&self, role: &Role, recorded: bool) -> bool {
        match find(self.daemons, self.namespace, role) {
            Some(daemon) if daemon.is_on(self.target) => true,
            Some(daemon) => {
                recorded
                    && daemon.nodes.is_empty()
                    && (daemon.pin.is_none() || daemon.may_be_pinned_to(self.target))
            }
            None => recorded,
        }
    }

    /// Ceph takes seconds to notice that a daemon has stopped, and meanwhile counts on it.
    fn may_be_down(&self, role: &Role) -> bool {
        self.live && find(self.daemons, self.namespace, role).is_some_and(|daemon| !daemon.ready)
    }

    fn refuse(&self, brief: &str, subject: &str, words: &str) -> Flow<()> {
        let message = format!(
            "Ceph in {} cannot do without {subject} on {}: {words}. The repair goes on once Ceph has recovered enough.",
            self.namespace, self.target.node_name
        );
        let brief = format!("Ceph to spare {brief}");
        let wait = Wait::blocked(Reason::CephNotOkToStop, brief, message);
        Break(wait.back_off().into())
    }
}
