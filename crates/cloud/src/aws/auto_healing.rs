//! Keeping a group from replacing an instance that is being restarted.
//!
//! Standby would do it too, but lowers the desired capacity or launches a stand-in. So the group's
//! health processes are suspended instead. Tags on the group say for which instances, and which
//! processes were running before. A tag is written before its suspension and deleted after its
//! resumption, so a call that is cut short anywhere can be repeated or undone.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Aws;
use super::wire::{Member, ScalingGroup};
use crate::Result;

const PROCESSES: [&str; 2] = ["HealthCheck", "ReplaceUnhealthy"];
/// Followed by an instance ID.
const SUSPENDED_FOR: &str = "noderepair.dev/sheltered/";
/// Followed by a process.
const SUSPENDED: &str = "noderepair.dev/suspended/";

/// Tags have no precondition, so changes take turns. That is by endpoint and not by connection,
/// since sets with different Secrets may share a group.
static TURNS: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>> = Mutex::new(BTreeMap::new());

impl Aws {
    pub(super) async fn set_auto_healing_suspended(&self, id: &str, on: bool) -> Result<()> {
        let endpoint = self.scaling.url.clone();
        let turn = TURNS.lock().entry(endpoint).or_default().clone();
        let _turn = turn.lock().await;
        let tag = format!("{SUSPENDED_FOR}{id}");
        let groups = match self.home_of(id).await? {
            Some(group) if on => return self.begin(&group, tag).await,
            None if on => return Ok(()),
            Some(group) => vec![group],
            // It has left its group since, as it does when a reboot gives way to a replacement.
            None => {
                let filter = [
                    ("Filters.member.1.Name", "tag-key"),
                    ("Filters.member.1.Values.member.1", &tag),
                ];
                self.list("DescribeAutoScalingGroups", id, &filter).await?
            }
        };
        for group in &groups {
            if group.tag_keys().any(|key| key == tag) {
                self.end(group, id).await?;
            }
        }
        Ok(())
    }

    async fn begin(&self, group: &ScalingGroup, tag: String) -> Result<()> {
        let mut running = PROCESSES.to_vec();
        running.retain(|process| !group.has_suspended(process));
        let mut tags = vec![tag];
        tags.extend(running.iter().map(|it| format!("{SUSPENDED}{it}")));
        self.change_tags("CreateOrUpdateTags", group, &tags).await?;
        self.switch("SuspendProcesses", group, &running).await
    }

    async fn end(&self, group: &ScalingGroup, id: &str) -> Result<()> {
        // An instance that was marked unhealthy before the suspension never recovers by itself.
        if group.member(id).is_some_and(Member::is_in_service) {
            let params = [("InstanceId", id), ("HealthStatus", "Healthy")];
            self.scaling.send("SetInstanceHealth", id, &params).await?;
        }
        let mut suspended = group
            .tag_keys()
            .filter_map(|it| it.strip_prefix(SUSPENDED_FOR));
        if suspended.any(|other| other != id && group.member(other).is_some()) {
            let own = [format!("{SUSPENDED_FOR}{id}")];
            return self.change_tags("DeleteTags", group, &own).await;
        }
        let mut ours = PROCESSES.to_vec();
        ours.retain(|process| {
            let is_its_tag = |key: &str| key.strip_prefix(SUSPENDED) == Some(process);
            group.has_suspended(process) && group.tag_keys().any(is_its_tag)
        });
        self.switch("ResumeProcesses", group, &ours).await?;
        let tags: Vec<_> = group
            .tag_keys()
            .filter(|key| key.starts_with(SUSPENDED_FOR) || key.starts_with(SUSPENDED))
            .map(String::from)
            .collect();
        self.change_tags("DeleteTags", group, &tags).await
    }

    async fn switch(&self, action: &str, group: &ScalingGroup, processes: &[&str]) -> Result<()> {
        // To AWS, naming no process means all of them.
        if processes.is_empty() {
            return Ok(());
        }
        let mut params = vec![("AutoScalingGroupName".to_owned(), group.name.as_str())];
        for (number, process) in (1..).zip(processes) {
            params.push((format!("ScalingProcesses.member.{number}"), process));
        }
        self.change(action, &group.name, &params).await
    }

    async fn change_tags(&self, action: &str, group: &ScalingGroup, keys: &[String]) -> Result<()> {
        let mut params = Vec::new();
        for (number, key) in (1..).zip(keys) {
            let fields = [
                ("ResourceType", "auto-scaling-group"),
                ("ResourceId", &group.name),
                ("Key", key),
                ("Value", "true"),
                ("PropagateAtLaunch", "false"),
            ];
            let numbered = |(name, value)| (format!("Tags.member.{number}.{name}"), value);
            params.extend(fields.map(numbered));
        }
        self.change(action, &group.name, &params).await
    }

    async fn change(&self, action: &str, group: &str, params: &[(String, &str)]) -> Result<()> {
        let params: Vec<_> = params.iter().map(|(name, it)| (&**name, *it)).collect();
        self.scaling.send(action, group, &params).await
    }
}
