//! A recovery waits for the nodes that may hold newer data, for as long as they make progress.

use super::verbs::*;
use crate::scenarios::prelude::*;

fn b_survives() -> Scenario {
    recovering_without(&[C, D])
}

fn for_b() -> Wait {
    Wait::Survivors(names(&[B]))
}

#[test]
fn a_survivor_is_awaited_for_the_recovery_wait_after_its_last_progress() {
    let mut scenario = b_survives();
    scenario.after_seconds(59).waits(for_b()).reports_live(B, |report| report.progress = 1);
    scenario.after_seconds(59).waits(for_b()).after_seconds(1).claims_revision(100);
}

#[test]
fn only_an_upload_of_this_generation_ends_the_wait_early() {
    let earlier = Generation { id: Id(1), ..GENERATION };
    let of_another = Holding::Data { generation: earlier, member: B, uploaded: true, uploaded_whole: true };
    let mut scenario = b_survives();
    scenario.reports(B, |report| report.data = of_another).waits(for_b());
    scenario.reports(B, |report| report.data = uploaded(B, false)).has_snapshot(120).claims_revision(120);
}

#[test]
fn a_survivor_that_keeps_restarting_does_not_hold_off_the_recovery() {
    let mut scenario = b_survives();
    for boot in 1..=6 {
        scenario.reports(B, |report| report.boot = Id(boot)).waits(for_b()).after_seconds(10);
    }
    scenario.claims_revision(100);
}

#[test]
fn silence_in_one_recovery_does_not_count_in_the_next() {
    let mut scenario = b_survives();
    scenario.after_seconds(59).waits(for_b()).cluster().generation = SECOND;
    scenario.after_seconds(59).waits(for_b());
}

#[test]
fn a_node_that_was_declared_gone_is_awaited_if_it_answers_with_data() {
    all_disks_lost().reports_live(B, |_| {}).waits(for_b());
    all_disks_lost().reports_live(B, |report| report.data = Holding::Nothing).claims_revision(100);
}

#[test]
fn a_member_without_a_supervisor_is_not_awaited() {
    b_survives().was_never_adopted(B).claims_revision(100);
}

#[test]
fn the_time_before_the_generation_ended_does_not_count_as_silence() {
    let mut scenario = recovering_without(&[D]);
    scenario.in_phase(Phase::Active).after_seconds(600).lost(&[C]).records("recovering").waits(for_b());
}
