//! Every reason that a condition or an Event gives. `docs/reasons.md` explains each.

use derive_more::Display;

use crate::Duration;

/// How long a repair may wait for one reason before it is `Stalled`, and what would help then.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deadline {
    pub after: Duration,
    /// `NAME` stands for the repair, and `NODE` for its node.
    pub cure: &'static str,
}

const EXPLAIN: &str = "Run: noderepair explain NODE";
const PROVIDER: &str = "Check the provider, and run: noderepair check";
const QUEUE: &str = "Nothing ahead of it is moving. Run: kubectl get noderepairs";
const BREAKER: &str = "Look for a common cause, or run: noderepair repair NODE";
const CEPH: &str = "In the Rook toolbox, run: ceph health detail";

macro_rules! reasons {
    (
        $($waits:ident { $($wait:ident: $minutes:literal min, $cure:expr;)* })*
        ;
        $($group:ident [$($reason:ident),* $(,)?])*
    ) => {
        #[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash)]
        pub enum Reason {
            $($($wait,)*)*
            $($($reason,)*)*
        }

        enum Group {
            $($waits,)*
            $($group,)*
        }

        impl Reason {
            pub const ALL: &[Reason] = &[$($(Self::$wait,)*)* $($(Self::$reason,)*)*];

            pub fn parse(text: &str) -> Option<Self> {
                match text {
                    $($(stringify!($wait) => Some(Self::$wait),)*)*
                    $($(stringify!($reason) => Some(Self::$reason),)*)*
                    _ => None,
                }
            }

            fn group(self) -> Group {
                match self {
                    $($(Self::$wait)|* => Group::$waits,)*
                    $($(Self::$reason)|* => Group::$group,)*
                }
            }

            /// Every reason has one, so no wait can be written without.
            pub fn deadline(self) -> Deadline {
                let (minutes, cure) = match self {
                    $($(Self::$wait => ($minutes, $cure),)*)*
                    _ => (15, EXPLAIN),
                };
                Deadline { after: Duration::minutes(minutes), cure }
            }
        }
    };
}

reasons! {
    OnItsWay {
        Progressing: 15 min, EXPLAIN;
        Evicting: 15 min, "Run: kubectl get pods -A --field-selector spec.nodeName=NODE";
        DetachingVolumes: 15 min, "Run: kubectl get volumeattachments";
        LeavingLoadBalancers: 15 min, EXPLAIN;
        EvacuatingReplicas: 120 min, "Check that Longhorn has room elsewhere. Run: kubectl get replicas.longhorn.io -A";
        AwaitingReboot: 15 min, PROVIDER;
        AwaitingPowerOff: 15 min, PROVIDER;
        Launching: 15 min, PROVIDER;
        AwaitingJoin: 15 min, "Read the machine's console, and run: noderepair check";
        Stabilizing: 15 min, EXPLAIN;
        DeletingMachine: 30 min, PROVIDER;
        DeletingNode: 15 min, "Check the finalizer's controller, or run: kubectl edit node NODE";
        RemovingSurplus: 60 min, QUEUE;
        AwaitingHook: 15 min, "Run: kubectl get jobs -A -l noderepair.dev/hook";
    }
    HeldBack {
        Paused: 60 min, "To see what is paused, run: noderepair status";
        Held: 60 min, "Lift the hold, or run: noderepair cancel NAME";
        TooManyUnhealthy: 60 min, BREAKER;
        ZoneUnreachable: 60 min, BREAKER;
        CoolingDown: 15 min, BREAKER;
        TimerRunning: 15 min, EXPLAIN;
        ConcurrencyLimit: 60 min, QUEUE;
        HourlyLimit: 15 min, "Raise the limit, or run: noderepair repair NODE";
        OtherRepairActive: 60 min, QUEUE;
        OutsideWindow: 15 min, "Check maintenance.windows, or run: noderepair repair NODE";
        NodesUnhealthy: 60 min, "Mend the unhealthy nodes first. Run: noderepair status";
        BudgetExhausted: 15 min, "Run: kubectl get pdb -A";
        PodBlocksDrain: 15 min, EXPLAIN;
        ApiUnavailable: 15 min, "Read the operator's log, and run: noderepair check";
        ProviderUnavailable: 15 min, PROVIDER;
        ProviderThrottled: 15 min, PROVIDER;
        LaunchBackOff: 15 min, PROVIDER;
        KubeletAlive: 15 min, "Check that the right machine is off. Run: noderepair explain NODE";
        EtcdUnavailable: 15 min, "Check the members, and run: noderepair check";
        QuorumAtRisk: 30 min, "Mend the other members first. Run: noderepair check";
        ControlPlaneBusy: 60 min, QUEUE;
        TooFewReady: 60 min, "Run: kubectl get nodes";
        NodeNotReady: 15 min, "Power the machine on, or run: kubectl uncordon NODE";
        HandingOver: 15 min, "Run: kubectl get pods -A -o wide -l app.kubernetes.io/name=noderepair";
        GroupBusy: 60 min, "Check the group, and run: kubectl get noderepairs";
        CephUnavailable: 15 min, CEPH;
        CephNotOkToStop: 60 min, CEPH;
        CephNotSafeToDestroy: 720 min, CEPH;
    }
    ;
    AtRest [Planned, Drained]
    NeedsAPerson [
        Overlap, DrainTimedOut, NodeNotFound, StepUnsupported, ProviderCredentials, ProviderRefused,
        ProviderIdUnusable, MachineNotFound, RebootOutcomeUnknown, FenceNeeded, BootstrapUnusable,
        LaunchesStopped, InvalidObject, ProbeNotMade, EtcdAccess, MemberUnmatched, LastControlPlane,
        CephToolboxMissing, ClusterStatusUnparsable, PowerOffStuck, GroupLimit, NotInGroup,
        HealingDisabled, HoldsData, LastReplica, AwaitingApproval, RebootNeeded, HookFailed, MaintenanceStopped, WindowInvalid,
    ]
    Ended [
        Rebooted, Replaced, Removed, Recovered, Deleted, Withdrawn, Superseded, Postponed, NodeGone,
        NodeSetChanged, Restored, StepsExhausted, Kept,
    ]
    OfAStage [Done, Fenced, NotNeeded, PoweredOn, MachineGone, NoNewBoot, NoSuccessor]
    OfASet [
        Usable, AllHealthy, Maintaining, NothingDue, WithinLimits, Converged, Observing, ScalingUp,
        ScalingDown, RollingOut, VersionSkew, EvenEtcdMembers, NodesExcluded,
    ]
}

impl Reason {
    /// Whether an unfinished repair that gives this reason is held back, rather than on its way.
    pub fn is_obstacle(self) -> bool {
        matches!(self.group(), Group::HeldBack | Group::NeedsAPerson)
    }

    /// Whether a repair that gives this reason has done what was asked, and waits for nothing.
    pub fn is_at_rest(self) -> bool {
        matches!(self.group(), Group::AtRest)
    }

    /// Whether the wait may end with no help from a person.
    pub fn may_pass(self) -> bool {
        matches!(self.group(), Group::OnItsWay | Group::HeldBack)
    }
}
