//! When etcd must not run, and the snapshot that is taken of one whose files are gone.

use super::*;

#[test]
fn a_member_that_may_no_longer_run_is_stopped_and_then_barred_on_its_disk() {
    let cases: [(Twist, &str); 6] = [
        (|it| it.lost(&[A]), "it is no longer a member"),
        (|it| it.with(|it| drop(it.cluster().members.remove(0))), "it is no longer a member"),
        (|it| it.in_phase(Phase::Recovering), "for the recovery"),
        (|it| it.in_phase(Phase::Restoring), "for the restore"),
        (|it| it.with(|it| it.cluster().generation = NEXT_GENERATION), "its generation has ended"),
        (|it| it.with(|it| it.disk.state.as_mut().unwrap().owner = node(D)), "its disk has moved"),
    ];
    for (twist, why) in cases {
        twist(&mut three_voters()).does(ActionKind::StopEtcd).stops_for_good(why);
    }
}

#[test]
fn a_member_that_has_stopped_for_good_stays_down_though_its_record_still_counts_it() {
    let mut scenario = three_voters();
    scenario.data().stopped_for_good = Some("it has left".to_owned());
    scenario.restarts().store_down().waits(Wait::Store("it is down".to_owned()));
}

#[test]
fn a_record_that_is_too_old_to_act_on_still_keeps_an_earlier_generation_from_starting() {
    let in_doubt: Twist = |it| it.restarts().reports_live(B, |report| report.sequence = 99);
    in_doubt(&mut three_voters()).does(ActionKind::StartEtcd);
    in_doubt(three_voters().is_left_behind()).waits(Wait::Repair { by: "b".to_owned() });
}

#[test]
fn a_record_that_has_moved_to_another_scope_still_stops_our_member() {
    let mut scenario = three_voters();
    scenario.is_taken_over().waits_saying("the store belongs to").record().sequence += 1;
    scenario.in_phase(Phase::Recovering).does(ActionKind::StopEtcd).stops_for_good("recovery");
    scenario.silent(&[B, C]).waits_saying("the store belongs to");
}

#[test]
fn an_etcd_whose_files_are_gone_gives_one_snapshot_and_is_stopped() {
    let twists: [Twist; 3] =
        [|it| it.files_are(Files::Missing), |it| it.files_are(Files::Partial), |it| it.with(|it| it.disk.state = None)];
    for twist in twists {
        let mut scenario = three_voters();
        twist(scenario.is_healthy()).begins(ActionKind::Snapshot).waits_saying("taking a snapshot");
        scenario.task_ends(Outcome::Done).does(ActionKind::StopEtcd);
    }
}

#[test]
fn an_earlier_snapshot_does_not_stand_in_for_the_last_one() {
    let mut scenario = three_voters();
    let earlier = Action::Begin(Task::Snapshot(GENERATION, Box::new(scenario.record().clone())));
    scenario.is_healthy().carry_out(&earlier, Outcome::Done).files_are(Files::Missing).does(ActionKind::Snapshot);
}

#[test]
fn the_last_snapshot_waits_for_the_store_and_is_tried_three_times() {
    let mut scenario = three_voters();
    scenario.files_are(Files::Missing).store_down().waits(Wait::Store("it is down".to_owned())).store_up();
    scenario.fails_to(ActionKind::Snapshot).tries(ActionKind::Snapshot, damaged()).fails_to(ActionKind::Snapshot);
    scenario.does(ActionKind::StopEtcd);
}

#[test]
fn no_last_snapshot_is_taken_that_could_be_restored_in_place_of_better_data() {
    let twists: [Twist; 4] = [
        Scenario::is_left_behind,
        Scenario::is_taken_over,
        |it| it.recorded_as_corrupt(A),
        |it| it.with(|it| it.store.record = Stored::Garbled),
    ];
    for twist in twists {
        twist(&mut three_voters()).files_are(Files::Missing).does(ActionKind::StopEtcd);
    }
}

#[test]
fn the_last_snapshot_of_another_history_is_filed_apart() {
    for (stored, folder) in [(100, GENERATION), (101, GENERATION.diverged())] {
        let mut scenario = three_voters();
        let snapshot = Task::Snapshot(folder, Box::new(scenario.record().clone()));
        scenario.is_healthy().journal_reaches(stored).files_are(Files::Missing).does_exactly(Action::Begin(snapshot));
    }
}

#[test]
fn an_etcd_that_has_neither_files_nor_answers_is_stopped_at_once() {
    three_voters().files_are(Files::Missing).silent(&[A]).does(ActionKind::StopEtcd);
}

#[test]
fn a_new_learner_may_lack_its_files_only_until_it_answers() {
    let mut scenario = new_learner();
    scenario.does(ActionKind::StartEtcd).files_are(Files::Missing).waits(Wait::CatchingUp);
    scenario.answers(A).does(ActionKind::Snapshot).does(ActionKind::StopEtcd);
}

#[test]
fn a_member_that_the_record_has_given_up_is_stopped_even_while_its_disk_cannot_be_read() {
    let twists: [Twist; 2] = [|it| it.with(|it| it.cluster().lost.extend([A])), |it| it.is_left_behind()];
    for twist in twists {
        let mut scenario = three_voters();
        scenario.is_healthy().with(|it| it.disk_fails = true).waits_saying("I/O error");
        twist(&mut scenario).does(ActionKind::StopEtcd).waits_saying("I/O error");
    }
}

#[test]
fn a_record_that_is_too_old_to_act_on_still_stops_a_member_whose_disk_cannot_be_read() {
    let mut scenario = three_voters();
    scenario.is_healthy().with(|it| it.disk_fails = true).is_left_behind();
    scenario.reports_live(B, |report| report.sequence = 99).does(ActionKind::StopEtcd);
}

#[test]
fn the_last_snapshot_of_a_member_that_may_have_gone_back_is_filed_apart() {
    for (stored, folder) in [(100, GENERATION), (101, GENERATION.rolled_back())] {
        let mut scenario = three_voters();
        let snapshot = Task::Snapshot(folder, Box::new(scenario.record().clone()));
        scenario.silent(&[B, C]).waits(Wait::Election).has_snapshot(stored).files_are(Files::Missing);
        scenario.does_exactly(Action::Begin(snapshot));
    }
}

#[test]
fn etcd_gets_time_to_finish_its_requests_unless_the_quorum_is_lost() {
    three_voters().in_phase(Phase::Restoring).does_exactly(Action::StopEtcd);
    three_voters().in_phase(Phase::Recovering).does_exactly(Action::StopEtcd);
    three_voters().lost(&[B, C]).in_phase(Phase::Recovering).does_exactly(Action::StopEtcdQuickly);
}
