//! The promises hold under seeded faults, and each checker fails when the model lies.

use anyhow::{Result, bail};
use noderepair_simulation::{Lie, Options, Promise, Simulator};

const TRACED: Options = Options {
    trace: true,
    lie: None,
};

fn assert_holds(seed: u64) -> Result<()> {
    let report = Simulator::new(TRACED).run(seed)?;
    if let Some(breach) = report.breach {
        let trace = report.trace.join("\n");
        bail!("{trace}\n{breach:?}\nTo replay: just simulate --replay {seed}");
    }
    Ok(())
}

#[test]
fn the_promises_hold_and_the_world_comes_to_rest() -> Result<()> {
    let simulator = Simulator::new(Options::default());
    let summary = simulator.run_all(0..100)?;
    for seed in summary.breaches.keys() {
        assert_holds(*seed)?;
    }
    assert!(summary.breaches.is_empty(), "{:?}", summary.breaches);
    assert!(summary.late_calls > 0, "no leaders overlapped");
    for outcome in ["Rebooted", "Replaced", "Removed", "Recovered"] {
        assert!(
            summary.outcomes.contains_key(outcome),
            "no repair ended as {outcome}"
        );
    }
    Ok(())
}

/// Each failed before its bug was fixed. A change to the model can make a seed play out otherwise.
macro_rules! holds {
    ($($name:ident: $seed:literal;)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            assert_holds($seed)
        }
    )*};
}

holds! {
    a_former_leader_leaves_no_annotation_on_a_new_node: 4131;
    a_repair_past_its_drain_and_the_one_that_took_over_do_not_wait_for_each_other: 3623;
    no_repair_starts_on_the_node_of_one_that_is_being_restored: 50769;
    a_second_node_of_its_machine_wakes_a_repair: 62817;
    credentials_that_are_mended_between_two_reads_prove_no_machine_gone: 87659;
    a_removal_does_not_wait_for_a_repair_that_waits_for_its_parent: 81959;
    a_group_that_replaced_the_old_machine_itself_is_shrunk_again: 81984;
    a_group_is_not_grown_while_it_gives_a_machine_back: 82099;
    a_restored_repair_believes_no_list_from_before_its_credentials_were_mended: 84877;
    a_group_that_replaced_an_unwanted_node_itself_is_shrunk_again: 97967;
    a_late_record_of_planned_work_causes_no_second_reboot: 18555;
    a_node_that_comes_back_late_runs_no_hook_twice: 18960;
    a_queued_repair_notices_one_that_gets_ahead_of_it: 32295;
    a_backup_may_forget_a_launch_that_had_left_its_group: 44318;
    a_machine_that_goes_off_during_a_blocked_drain_is_noticed: 45333;
    a_former_leaders_write_that_beats_ours_wakes_every_controller: 49425;
    a_blocked_drain_notices_that_another_node_can_take_its_traffic: 80275;
    a_cancelled_drain_holds_no_slot_while_it_waits_for_its_node: 93632;
    two_replaces_that_overlap_leave_their_group_at_its_size: 30419;
    an_unwanted_machine_that_holds_an_osd_stays_in_its_group: 97794;
    a_replace_does_not_count_a_surplus_that_is_removed_meanwhile: 84644;
    a_replace_does_not_count_the_surplus_of_a_deleted_repair: 95661;
    a_restored_repair_that_is_deleted_unseen_may_leave_its_cordon: 54688;
    planned_work_notices_that_a_node_has_stopped_flapping: 89650;
}

#[test]
fn a_seed_replays_exactly() -> Result<()> {
    let simulator = Simulator::new(TRACED);
    for seed in 0..5 {
        assert_eq!(simulator.run(seed)?, simulator.run(seed)?);
    }
    Ok(())
}

/// The search starts at `from` only to be quick.
fn assert_caught(lie: Lie, promise: Promise, from: u64) -> Result<()> {
    let simulator = Simulator::new(Options {
        lie: Some(lie),
        ..Options::default()
    });
    for seed in from..from + 600 {
        if simulator
            .run(seed)?
            .breach
            .is_some_and(|it| it.promise == promise)
        {
            println!("{lie:?} is caught by seed {seed}");
            return Ok(());
        }
    }
    bail!("no seed showed that {lie:?} breaks {promise:?}")
}

macro_rules! caught {
    ($($name:ident: $lie:ident, $promise:ident, $from:literal;)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            assert_caught(Lie::$lie, Promise::$promise, $from)
        }
    )*};
}

caught! {
    a_repeated_side_effect_is_caught: LostRepliesLookRefused, EachEffectOnce, 69;
    two_repairs_of_one_node_are_caught: RivalsAreHidden, OneRepairAtATime, 2;
    touching_a_recreated_node_is_caught: RecreatedNodesLookTheSame, Identity, 19;
    escalating_after_a_refusal_is_caught: RefusalsLookAccepted, UnknownIsNotGone, 18;
    a_release_without_a_fence_is_caught: MachinesLookOff, NoReleaseWithoutFence, 2;
    a_skipped_drain_is_caught: NodesLookEmpty, BudgetsHold, 0;
    a_lost_majority_is_caught: MembersLookHealthy, QuorumHolds, 237;
    a_lost_volume_is_caught: DisksLookEmpty, DataHolds, 46;
    an_ignored_breaker_is_caught: BreakerHasNoLimit, BreakerHolds, 96;
    an_ignored_pause_is_caught: PauseIsHidden, PausesAndHoldsHold, 45;
    an_abandoned_repair_is_caught: FinalizersAreIgnored, UndoesOrFinishes, 2;
    retiring_for_a_deleted_set_is_caught: DeletedSetLingers, DeletedSetRetiresNothing, 38;
    disrupting_the_leader_is_caught: OwnNodeIsHidden, DoesNotStrandItself, 0;
    a_missed_timer_is_caught: TimersNeverFire, ComesToRest, 3;
    a_missed_deadline_is_caught: LongTimersNeverFire, NoSilentWait, 29;
    an_ignored_edit_is_caught: EditedStepsAreHidden, PresentPolicyDecides, 9;
    a_restored_repair_that_acts_again_is_caught: BackupsLackTheRecord, EachEffectOnce, 42;
    an_ignored_cluster_pause_is_caught: ClusterPauseIsHidden, PausesAndHoldsHold, 9;
    acting_on_an_old_reading_is_caught: SlowCallsTakeNoTime, ReadingsExpire, 50;
    a_lost_osd_is_caught: RookIsHidden, DataHolds, 13;
    stopping_a_needed_osd_is_caught: CephAgreesToAnything, CephStaysAvailable, 159;
    work_outside_its_window_is_caught: WindowsAreHidden, PlannedWorkWaits, 0;
    an_unapproved_step_is_caught: ApprovalIsHidden, ApprovalAndHooksHold, 90;
    a_skipped_hook_is_caught: JobsLookDone, ApprovalAndHooksHold, 5;
}
