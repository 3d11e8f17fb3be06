//! The promises hold under seeded faults, and each checker fails when the shell lies.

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
    let summary = simulator.run_all(0..200)?;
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

#[test]
fn a_kept_machine_that_is_started_again_counts_as_a_node() -> Result<()> {
    assert_holds(490)
}

#[test]
fn credentials_for_another_project_do_not_repeat_a_lost_launch() -> Result<()> {
    assert_holds(2567)
}

#[test]
fn a_stopped_launch_follows_the_launches_of_other_repairs() -> Result<()> {
    assert_holds(2594)
}

#[test]
fn somebody_elses_power_on_is_not_taken_for_a_lost_reboot() -> Result<()> {
    assert_holds(3607)
}

#[test]
fn a_repair_that_started_with_no_set_is_given_its_default_drain_timeout() -> Result<()> {
    assert_holds(11116)
}

#[test]
fn a_former_leaders_cordon_does_not_outlast_a_cancelled_repair() -> Result<()> {
    [1290, 1377].into_iter().try_for_each(assert_holds)
}

#[test]
fn an_earlier_boot_is_not_taken_for_a_lost_reboot() -> Result<()> {
    assert_holds(7959)
}

#[test]
fn a_namesakes_finished_removal_does_not_pass_for_another() -> Result<()> {
    assert_holds(8361)
}

#[test]
fn a_repair_that_quorum_blocks_does_not_take_and_yield_its_slot_for_ever() -> Result<()> {
    assert_holds(1443)
}

#[test]
fn a_former_leader_leaves_no_stale_message_in_status() -> Result<()> {
    assert_holds(11391)
}

#[test]
fn an_unanswered_deletion_does_not_make_not_found_a_proof() -> Result<()> {
    assert_holds(19770)
}

#[test]
fn two_repairs_do_not_fight_over_a_new_nodes_shield() -> Result<()> {
    assert_holds(21269)
}

#[test]
fn a_surplus_node_that_a_person_spared_is_left_in_peace() -> Result<()> {
    assert_holds(15820)
}

#[test]
fn only_its_removal_shares_the_turn_of_a_failed_launch() -> Result<()> {
    assert_holds(32521)
}

#[test]
fn a_namesake_does_not_keep_a_lost_launch_from_failing() -> Result<()> {
    assert_holds(52023)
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
    a_repeated_side_effect_is_caught: LostRepliesLookRefused, EachEffectOnce, 0;
    two_repairs_of_one_node_are_caught: RivalsAreHidden, OneRepairAtATime, 0;
    touching_a_namesake_is_caught: NamesakesLookTheSame, Identity, 0;
    escalating_after_a_refusal_is_caught: RefusalsLookAccepted, UnknownIsNotGone, 0;
    a_release_without_a_fence_is_caught: MachinesLookOff, NoReleaseWithoutFence, 0;
    a_skipped_drain_is_caught: NodesLookEmpty, BudgetsHold, 0;
    a_lost_majority_is_caught: MembersLookHealthy, QuorumHolds, 0;
    a_lost_volume_is_caught: DisksLookEmpty, DataHolds, 0;
    an_ignored_breaker_is_caught: BreakerHasNoLimit, BreakerHolds, 520;
    an_ignored_pause_is_caught: PauseIsHidden, PausesAndHoldsHold, 0;
    an_abandoned_repair_is_caught: FinalizerIsLeftOut, UndoesOrFinishes, 0;
    retiring_for_a_deleted_set_is_caught: DeletedSetLingers, DeletedSetRetiresNothing, 0;
    disrupting_the_leader_is_caught: OwnNodeIsHidden, DoesNotStrandItself, 0;
    a_missed_timer_is_caught: TimersNeverFire, ComesToRest, 0;
    an_ignored_edit_is_caught: EditedStepsAreHidden, PresentPolicyDecides, 0;
    a_restored_repair_that_acts_again_is_caught: BackupsLackTheRecord, EachEffectOnce, 0;
}
