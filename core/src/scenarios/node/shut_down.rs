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
fn data_that_is_corrupt_provisional_or_stored_is_not_uploaded() {
    last_to_stop().recorded_as_corrupt(A).exits_cleanly();
    last_to_stop().with(|it| it.data().provisional = true).exits_cleanly();
    last_to_stop().with(|it| it.data().uploaded = true).exits_cleanly();
}

#[test]
fn data_that_has_served_another_history_fills_no_gap_and_is_preferred_if_the_alarm_was_false() {
    let mut scenario = three_voters();
    scenario.leading().is_healthy().journal_reaches(101).look();
    let upload = scenario.is_told_to_stop().does(ActionKind::StopEtcd).silent(&[B, C]).next_upload();
    assert_eq!(upload.destinations(&Relation::Unknown), [GENERATION.diverged()]);
    assert_eq!(upload.destinations(&Relation::Extends), [GENERATION, GENERATION.diverged()]);
}

/// The only member's files go while its etcd runs, and then the signal comes. From then on etcd is not probed.
fn stopping_without_files(twist: Twist) -> Scenario {
    let mut scenario = voters(&[A]);
    twist(scenario.is_healthy()).is_told_to_stop().silent(&[A]);
    scenario
}

#[test]
fn an_etcd_whose_files_are_gone_gives_a_snapshot_before_it_is_stopped() {
    let twists: [Twist; 2] =
        [|it| it.files_are(Files::Missing), |it| it.files_are(Files::Missing).with(|it| it.disk.state = None)];
    for twist in twists {
        let mut scenario = stopping_without_files(twist);
        scenario.begins(ActionKind::Snapshot).waits_saying("taking a snapshot").task_ends(Outcome::Done);
        scenario.does(ActionKind::StopEtcd).exits_saying("is saved as a snapshot");

        let mut scenario = stopping_without_files(twist);
        scenario.fails_to(ActionKind::Snapshot).fails_to(ActionKind::Snapshot).fails_to(ActionKind::Snapshot);
        scenario.does(ActionKind::StopEtcd).exits_saying("without a last backup");
    }
}

#[test]
fn an_etcd_whose_files_are_gone_is_kept_running_for_five_minutes_while_the_store_is_down() {
    let without_store = || stopping_without_files(|it| it.files_are(Files::Missing).store_down());
    without_store().after_seconds(200).waits_saying("it is down").store_up().begins(ActionKind::Snapshot);
    let mut scenario = without_store();
    assert_eq!(scenario.seconds_until_it_would(ActionKind::StopEtcd), Some(300));
    scenario.does(ActionKind::StopEtcd).exits_saying("without a last backup");
}

#[test]
fn files_that_are_gone_or_partial_pass_for_clean_only_if_the_others_serve_or_all_is_uploaded() {
    last_to_stop().files_are(Files::Missing).exits_saying("without a last backup");
    let mut scenario = last_to_stop();
    scenario.files_are(Files::Partial).tries(ActionKind::LastUpload, Outcome::UploadedInPart);
    scenario.exits_saying(KEEP_THE_DISK);
    last_to_stop().files_are(Files::Partial).does(ActionKind::LastUpload).exits_cleanly();
    let mut scenario = three_voters();
    scenario.is_healthy().files_are(Files::Missing).is_told_to_stop().does(ActionKind::Snapshot);
    scenario.does(ActionKind::StopEtcd).exits_cleanly();
    new_learner().silent(&[B, C]).is_told_to_stop().exits_cleanly();
}
