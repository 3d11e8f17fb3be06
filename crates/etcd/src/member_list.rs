//! Who is in the cluster, and how each member was when asked.

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub id: u64,
    /// Empty until the member first starts.
    pub name: String,
    pub peer_urls: Vec<String>,
    /// The URL at which it answered, if any, and then those that it advertises.
    pub client_urls: Vec<String>,
    pub learner: bool,
    /// Whether it replied at all, however unwell. That proves that its machine runs.
    pub answered: bool,
    /// The release that it runs, such as `3.5.21`. Empty unless it answered.
    pub version: String,
    pub health: Health,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    /// Answered just now as this member of this cluster, has a leader, is not far behind, and has
    /// raised no alarm.
    Healthy,
    /// Was added, and has never run.
    Unstarted,
    Unwell(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemberList {
    pub cluster_id: u64,
    pub leader: Option<u64>,
    pub members: Vec<Member>,
    pub alarms: Vec<String>,
}

impl Member {
    /// For messages. The ID is in hex, as etcdctl takes it.
    pub fn label(&self) -> String {
        format!("{} ({:x})", self.short_label(), self.id)
    }

    pub(crate) fn short_label(&self) -> &str {
        match self.peer_urls.first() {
            Some(url) if self.name.is_empty() => url,
            _ => &self.name,
        }
    }

    pub(crate) fn is_healthy(&self) -> bool {
        self.health == Health::Healthy
    }
}

impl MemberList {
    pub fn member(&self, id: u64) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    /// A healthy voter other than `leaving`: the leader if it is one, so that nothing moves in vain.
    pub fn transferee(&self, leaving: u64) -> Option<u64> {
        self.voters()
            .filter(|voter| voter.id != leaving && voter.is_healthy())
            .map(|voter| voter.id)
            .min_by_key(|id| (Some(*id) != self.leader, *id))
    }

    pub(crate) fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.learner)
    }
}
