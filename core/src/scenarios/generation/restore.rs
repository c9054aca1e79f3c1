//! Nothing stops for a restore until enough voters have tried it in private.

use super::verbs::*;
use crate::scenarios::prelude::*;

fn requested() -> Scenario {
    let mut scenario = three_voters();
    scenario.olga_restores_100(|_| {});
    scenario
}

fn rehearsed(request: Id, error: Option<&str>) -> impl FnOnce(&mut Report) {
    move |report| report.rehearsal = Some(Rehearsal { request, error: error.map(str::to_owned) })
}

#[test]
fn a_restore_stops_the_generation_once_a_majority_has_rehearsed_this_request() {
    let mut scenario = requested();
    scenario.begins(ActionKind::Rehearse).is_healthy().task_ends(Outcome::Done).is_healthy();
    assert!(scenario.decision().report.has_rehearsed(REQUEST));
    scenario.reports(B, rehearsed(Id(1), None)).is_healthy();
    scenario.reports(B, rehearsed(REQUEST, Some("no room"))).is_healthy();
    scenario.reports(B, rehearsed(REQUEST, None)).records("generation 1 stops").does(ActionKind::StopEtcd);
    assert_eq!(scenario.record().phase, Phase::Restoring);
}

#[test]
fn a_lost_voter_need_not_rehearse() {
    requested().lost(&[C]).does(ActionKind::Rehearse).records("generation 1 stops");
}

#[test]
fn a_pause_holds_a_rehearsed_restore_back() {
    requested().reports(B, rehearsed(REQUEST, None)).does(ActionKind::Rehearse).paused().waits(Wait::Paused);
}

#[test]
fn a_node_that_finds_the_backup_damaged_says_so_and_stops_nothing() {
    let mut scenario = requested();
    scenario.reports(B, rehearsed(REQUEST, None)).tries(ActionKind::Rehearse, damaged()).is_healthy();
    assert_eq!(scenario.decision().report.rehearsal.unwrap().error, damaged().objection());
}

#[test]
fn each_request_gets_three_attempts_at_its_rehearsal() {
    let mut scenario = requested();
    for request in [Id(1), Id(2)] {
        scenario.record().restore.as_mut().unwrap().id = request;
        scenario.fails_to(ActionKind::Rehearse).fails_to(ActionKind::Rehearse).fails_to(ActionKind::Rehearse);
        let error = Some("it has failed".to_owned());
        assert_eq!(scenario.is_healthy().decision().report.rehearsal, Some(Rehearsal { request, error }));
    }
}

#[test]
fn a_request_that_too_few_have_rehearsed_expires() {
    let mut scenario = requested();
    scenario.does(ActionKind::Rehearse).after_seconds(599).is_healthy().after_seconds(1).records("has expired");
    assert_eq!(scenario.record().restore, None);
}

#[test]
fn one_voters_objection_holds_the_restore_back_unless_that_voter_is_lost() {
    let mut scenario = requested();
    scenario.reports(B, rehearsed(REQUEST, None)).reports(C, rehearsed(REQUEST, Some("no room")));
    scenario.does(ActionKind::Rehearse).after_seconds(100).is_healthy().lost(&[C]).records("generation 1 stops");
}

#[test]
fn a_voter_whose_supervisor_answers_gets_the_time_to_notice_the_request() {
    let mut scenario = requested();
    scenario.reports(B, rehearsed(REQUEST, None)).reports_live(C, |_| {}).does(ActionKind::Rehearse);
    assert_eq!(scenario.seconds_until(|it| it.would_record("generation 1 stops")), Some(15));
}

#[test]
fn a_voter_that_is_still_rehearsing_is_waited_for_as_long_as_its_supervisor_answers() {
    let mut scenario = requested();
    assert_eq!(scenario.begins(ActionKind::Rehearse).decision().report.rehearsing, Some(REQUEST));
    scenario.reports(B, rehearsed(REQUEST, None)).reports_live(C, |report| report.rehearsing = Some(REQUEST));
    assert_eq!(scenario.task_ends(Outcome::Done).after_seconds(500).is_healthy().decision().report.rehearsing, None);
    scenario.silent(&[C]).records("generation 1 stops");
}

#[test]
fn the_first_member_whose_supervisor_answers_tries_the_room_in_the_store_for_all() {
    let uploads = |scenario: &mut Scenario| match scenario.restore_is_pending().action(ActionKind::Rehearse) {
        Action::Begin(Task::Rehearse(_, _, last_uploads)) => last_uploads,
        _ => unreachable!(),
    };
    assert_eq!(uploads(three_voters().reports_live(B, |_| {})), Some(3));
    assert_eq!(uploads(voters(&[B, A, C]).reports_live(B, |_| {})), None);
    assert_eq!(uploads(voters(&[B, A, C]).reports_live(C, |_| {})), Some(3));
}
