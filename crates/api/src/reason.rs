//! Every reason that a condition or an Event gives. `docs/reasons.md` explains each.

use derive_more::Display;

macro_rules! reasons {
    ($($group:ident: [$($reason:ident),* $(,)?]),* $(,)?) => {
        #[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash)]
        pub enum Reason { $($($reason),*),* }

        enum Group { $($group),* }

        impl Reason {
            pub const ALL: &[Reason] = &[$($(Reason::$reason),*),*];

            pub fn parse(text: &str) -> Option<Self> {
                match text {
                    $($(stringify!($reason) => Some(Self::$reason),)*)*
                    _ => None,
                }
            }

            fn group(self) -> Group {
                match self {
                    $($(Self::$reason)|* => Group::$group),*
                }
            }
        }
    };
}

reasons! {
    OnItsWay: [
        Progressing, Planned, Evicting, DetachingVolumes, Drained, AwaitingReboot, AwaitingPowerOff,
        Fenced, Launching, AwaitingJoin, Stabilizing, DeletingMachine, DeletingNode, RemovingSurplus,
    ],
    HeldBack: [
        Paused, Held, Overlap, TooManyUnhealthy, ZoneUnreachable, CoolingDown, TimerRunning,
        ConcurrencyLimit, HourlyLimit, OtherRepairActive, BudgetExhausted, PodBlocksDrain,
        DrainTimedOut, ApiUnavailable, ProviderUnavailable, ProviderThrottled, LaunchBackOff,
        KubeletAlive, EtcdUnavailable, QuorumAtRisk, ControlPlaneBusy, TooFewReady, HandingOver,
        GroupBusy, CephUnavailable, CephNotOkToStop, CephNotSafeToDestroy,
    ],
    NeedsAPerson: [
        NodeNotFound, StepUnsupported, ProviderCredentials, ProviderRefused, ProviderIdUnusable,
        MachineNotFound, RebootOutcomeUnknown, FenceNeeded, BootstrapUnusable, LaunchesStopped,
        InvalidObject, ProbeNotMade, EtcdAccess, MemberUnmatched, LastControlPlane,
        CephToolboxMissing, ClusterStatusUnparsable, PowerOffStuck, GroupLimit, NotInGroup,
        HealingDisabled, HoldsData,
    ],
    Ended: [
        Rebooted, Replaced, Removed, Recovered, Deleted, Withdrawn, Superseded, NodeGone,
        NodeSetChanged, Restored, StepsExhausted, Kept,
    ],
    OfAStage: [Done, NotNeeded, PoweredOn, MachineGone, NoNewBoot, NoSuccessor],
    OfASet: [
        Usable, AllHealthy, NodesUnhealthy, WithinLimits, Converged, Observing, ScalingUp,
        ScalingDown, RollingOut, VersionSkew, EvenEtcdMembers, NodesExcluded,
    ],
}

impl Reason {
    /// Whether an unfinished repair that gives this reason is held back, rather than on its way.
    pub fn is_obstacle(self) -> bool {
        matches!(self.group(), Group::HeldBack | Group::NeedsAPerson)
    }
}
