//! SIGTERM. A clean exit promises that this node's disk may be wiped.

use super::*;

const KEEP_THE_DISK: &str = "keep this node's disk";

/// We are told to stop, etcd has stopped, and nobody else answers.
fn last_to_stop() -> Scenario {
    let mut scenario = three_voters();
    scenario.silent(&[B, C]).is_told_to_stop().does(ActionKind::StopEtcd);
    scenario
}

#[test]
fn a_node_uploads_nothing_while_the_others_serve() {
    three_voters().is_told_to_stop().does(ActionKind::StopEtcd).exits_cleanly();
}

#[test]
fn a_quorum_of_a_later_generation_does_not_have_our_data() {
    three_voters().is_left_behind().is_told_to_stop().does(ActionKind::StopEtcd).does(ActionKind::LastUpload);
}

#[test]
fn the_last_node_uploads_before_it_exits_and_leaves_its_tail_alone() {
    let upload = LastUpload { generation: GENERATION, with_tail: false, cause: None, is_witness: false };
    last_to_stop()
        .with(|it| it.contents.as_mut().unwrap().has_tail = true)
        .begins(ActionKind::LastUpload)
        .waits(Wait::Busy(Task::LastUpload(upload)))
        .task_ends(Outcome::Done)
        .exits_cleanly();
}

#[test]
fn the_upload_is_tried_three_times_though_the_store_is_down() {
    let mut scenario = last_to_stop();
    scenario.store_down().fails_to(ActionKind::LastUpload).fails_to(ActionKind::LastUpload);
    scenario.waits_saying("waiting to try again").after_seconds(1).fails_to(ActionKind::LastUpload);
    scenario.exits_saying(KEEP_THE_DISK);
}

#[test]
fn failures_from_before_the_signal_do_not_use_up_the_attempts() {
    let mut scenario = last_survivor();
    for _ in 0..3 {
        scenario.after_seconds(10).fails_to(ActionKind::LastUpload);
    }
    scenario.is_told_to_stop().does(ActionKind::LastUpload).exits_cleanly();
}

#[test]
fn a_stop_that_could_not_upload_does_not_pass_for_clean() {
    last_to_stop().with(|it| it.disk_fails = true).exits_saying(KEEP_THE_DISK);
    last_to_stop().tries(ActionKind::LastUpload, damaged()).exits_saying(KEEP_THE_DISK);
    last_to_stop().is_taken_over().exits_saying(KEEP_THE_DISK);
    last_to_stop().with(|it| it.contents.as_mut().unwrap().member = D).exits_saying("has been replaced");
}

#[test]
fn data_that_is_corrupt_provisional_stored_or_gone_is_not_uploaded() {
    last_to_stop().recorded_as_corrupt(A).exits_cleanly();
    last_to_stop().with(|it| it.data().provisional = true).exits_cleanly();
    last_to_stop().with(|it| it.data().uploaded = true).exits_cleanly();
    last_to_stop().files_are(Files::Missing).exits_cleanly();
}

#[test]
fn data_that_has_served_another_history_fills_no_gap_and_is_preferred_if_the_alarm_was_false() {
    let mut scenario = three_voters();
    scenario.leading().is_healthy().journal_reaches(101).look();
    let upload = scenario.is_told_to_stop().does(ActionKind::StopEtcd).silent(&[B, C]).next_upload();
    assert_eq!(upload.destinations(&Relation::Unknown), [GENERATION.diverged()]);
    assert_eq!(upload.destinations(&Relation::Extends), [GENERATION, GENERATION.diverged()]);
}
