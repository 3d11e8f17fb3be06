//! Every reason that a condition or an Event gives. `docs/reasons.md` explains each.

use std::fmt;

macro_rules! reasons {
    ($($reason:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Reason { $($reason),* }

        impl Reason {
            pub const ALL: &[Reason] = &[$(Reason::$reason),*];
        }
    };
}

reasons! {
    // A repair is on its way.
    Progressing, Planned, Evicting, DetachingVolumes, Drained, AwaitingReboot, AwaitingPowerOff,
    Fenced, Launching, AwaitingJoin, Stabilizing, DeletingMachine, DeletingNode, RemovingSurplus,
    // Something holds it back.
    Paused, Held, Overlap, TooManyUnhealthy, ZoneUnreachable, CoolingDown, TimerRunning,
    ConcurrencyLimit, HourlyLimit, OtherRepairActive, BudgetExhausted, PodBlocksDrain, DrainTimedOut,
    ApiUnavailable, ProviderUnavailable, ProviderThrottled, LaunchBackOff, KubeletAlive,
    EtcdUnavailable, QuorumAtRisk, ControlPlaneBusy, TooFewReady, HandingOver, GroupBusy,
    CephUnavailable, CephNotOkToStop, CephNotSafeToDestroy,
    // A person is needed.
    NodeNotFound, StepUnsupported, ProviderCredentials, ProviderRefused, ProviderIdUnusable,
    MachineNotFound, RebootOutcomeUnknown, FenceNeeded, BootstrapUnusable, LaunchesStopped,
    InvalidObject, ProbeNotMade, EtcdAccess, MemberUnmatched, LastControlPlane, CephToolboxMissing,
    ClusterStatusUnparsable, PowerOffStuck, GroupLimit, NotInGroup, HealingDisabled, HoldsData,
    // How it ended.
    Rebooted, Replaced, Removed, Recovered, Deleted, Withdrawn, Superseded, NodeGone, NodeSetChanged,
    Restored, StepsExhausted, Kept,
    // How a set stands.
    Usable, AllHealthy, NodesUnhealthy, WithinLimits, Converged, Observing, ScalingUp, ScalingDown,
    RollingOut, VersionSkew, EvenEtcdMembers, NodesExcluded,
}

impl Reason {
    /// Whether an unfinished repair that gives this reason is held back, rather than on its way.
    pub fn is_obstacle(self) -> bool {
        let position = |reason| Self::ALL.iter().position(|it| *it == reason);
        (position(Self::Paused)..position(Self::Rebooted)).contains(&position(self))
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|reason| reason.to_string() == text)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
