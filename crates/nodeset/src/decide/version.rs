//! Taking back the version that an abandoned upgrade left in kubeadm's configuration.

use std::ops::ControlFlow::Continue;

use noderepair_api::{NodeSet, Template};
use noderepair_runtime::known;

use super::{Action, Flow, Query, Set, all_launches};

fn kubeadm_control_plane(set: &NodeSet) -> Option<&Template> {
    let template = set.spec.template.as_ref();
    template.filter(|template| {
        set.spec.launches_control_plane() && template.bootstrap.kubeadm.is_some()
    })
}

fn numbers(version: &str) -> Vec<u32> {
    let parts = version.trim_start_matches('v').split(['.', '-', '+']);
    parts.take(3).map_while(|part| part.parse().ok()).collect()
}

impl Set<'_> {
    /// A control-plane launch writes its version there. Once no node runs that version and no
    /// template asks for it, the newest that does run takes its place.
    pub(super) fn set_version_back(&self) -> Flow {
        let fleet = self.fleet;
        let mut launches = all_launches(fleet, self.repairs).chain(&self.status.launches);
        if kubeadm_control_plane(self.object).is_none()
            || self.flaw.is_some()
            || launches.any(|launch| launch.control_plane && launch.in_flight())
        {
            return Continue(());
        }
        let Some(written) = known(self.facts.written_version.as_ref(), Query::WrittenVersion)?
        else {
            return Continue(());
        };
        let servers = fleet.control_plane().filter(|node| node.runs_api_server());
        let running: Vec<_> = servers.map(|node| &node.kubelet_version).collect();
        let wanted = fleet
            .sets()
            .filter_map(|(_, set)| kubeadm_control_plane(&set.object)?.version.as_ref());
        let mut in_use = running.iter().copied().chain(wanted);
        if in_use.any(|version| numbers(version) == numbers(written)) {
            return Continue(());
        }
        let reported = running.into_iter().filter(|version| !version.is_empty());
        let Some(newest) = reported.max_by_key(|version| numbers(version)) else {
            return Continue(());
        };
        self.confirm()?;
        self.facts.tried.act(Action::SetVersion(newest.clone()))
    }
}

#[cfg(test)]
mod tests {
    use noderepair_fuzz::{check, text};

    use super::*;

    #[test]
    fn a_version_is_its_three_numbers_whatever_follows_them() {
        check(
            ([0..999_u32, 0..999, 0..999], text()),
            |([a, b, c], rest)| {
                assert_eq!(numbers(&format!("v{a}.{b}.{c}+{rest}")), [a, b, c]);
                assert!(numbers(&rest).len() <= 3);
            },
        );
    }
}
