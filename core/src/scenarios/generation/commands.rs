//! What an operator's commands change in the record, and when they are refused.

use super::verbs::*;
use crate::operator::{Operator, Recover};
use crate::scenarios::prelude::*;

#[track_caller]
fn refuses(scenario: &mut Scenario, words: &str, command: impl FnOnce(&Operator, &Record) -> Result<Record, String>) {
    let refusal = scenario.olga_tries(command).expect_err("the command was accepted");
    assert!(refusal.contains(words), "expected {words:?}, and got: {refusal}");
}

#[test]
fn a_pause_refuses_leave_restore_and_recover_until_it_is_resumed() {
    let mut scenario = three_voters();
    let request = scenario.request_for_100();
    scenario.olga_runs(|olga, it| Ok(olga.set_paused(it, true))).waits(Wait::Paused);
    refuses(&mut scenario, "paused", |olga, it| olga.dismiss(it, "b"));
    refuses(&mut scenario, "paused", |olga, it| olga.request_restore(it, request));
    refuses(&mut scenario, "paused", |olga, it| olga.recover(it, &recover(&names(&[B, C]))));
    scenario.olga_runs(|olga, it| Ok(olga.set_paused(it, false))).is_healthy();
}

#[test]
fn a_remark_changes_nothing_but_the_sequence_and_the_event() {
    let mut scenario = three_voters();
    let (before, time) = (scenario.record().clone(), scenario.seen.time);
    let (by, reason) = ("olga".to_owned(), Some("a drill".to_owned()));
    let after = Operator { name: by.clone(), time, reason: reason.clone() }.remark(&before, "keys restored");
    let event = Event { kind: EventKind::Operator, time, by, text: "keys restored".to_owned(), reason };
    assert_eq!(after, Record { sequence: 11, event, ..before });
}

#[test]
fn the_last_member_that_is_neither_lost_nor_leaving_cannot_be_told_to_leave() {
    let mut scenario = three_voters();
    scenario.lost(&[C]).olga_runs(|olga, it| olga.dismiss(it, "b"));
    refuses(&mut scenario, "a is the last member", |olga, it| olga.dismiss(it, "a"));
    refuses(&mut scenario, "has not been told to leave", |olga, it| olga.readmit(it, "a"));
    scenario.olga_runs(|olga, it| olga.readmit(it, "b")).olga_runs(|olga, it| olga.dismiss(it, "a"));
    assert_eq!(scenario.record().dismissed, ["a".to_owned()].into());
}

#[test]
fn a_name_must_be_that_of_one_member() {
    let mut scenario = three_voters();
    refuses(&mut scenario, "the members are a, b, c", |olga, it| olga.dismiss(it, "d"));
    refuses(&mut scenario, "the members are a, b, c", |olga, it| olga.recover(it, &recover(&names(&[D]))));
    scenario.member(C).node.name = "b".to_owned();
    refuses(&mut scenario, "several members are called b", |olga, it| olga.dismiss(it, "b"));
    refuses(no_cluster_yet().records("forming"), "no cluster", |olga, it| olga.recover(it, &recover(&[])));
}

#[test]
fn a_restore_is_refused_while_a_voter_runs_that_nothing_can_stop() {
    let request = three_voters().request_for_100();
    refuses(three_voters().was_never_adopted(C), "c has no supervisor", |olga, it| olga.request_restore(it, request));
    let mut ended = recovering_without(&[C, D]);
    assert_eq!(ended.was_never_adopted(B).olga_restores_100(|_| {}).record().phase, Phase::Restoring);
}

#[test]
fn a_second_restore_is_refused_until_the_first_has_lapsed_or_is_cancelled() {
    let mut scenario = three_voters();
    refuses(&mut scenario, "no restore is pending", Operator::cancel_restore);
    let request = scenario.olga_restores_100(|_| {}).after_seconds(599).request_for_100();
    refuses(&mut scenario, "is pending", |olga, it| olga.request_restore(it, request));
    scenario.after_seconds(1).olga_restores_100(|_| {}).olga_runs(Operator::cancel_restore).is_healthy();
}

#[test]
fn a_restore_during_a_recovery_replaces_its_claim_and_cannot_be_cancelled() {
    let mut scenario = all_disks_lost();
    assert_eq!(scenario.has_snapshot(120).claims_revision(120).olga_restores_100(|_| {}).record().claim, None);
    refuses(scenario.claims_revision(100), "too late", Operator::cancel_restore);
}

#[test]
fn a_member_that_answers_cannot_be_declared_gone() {
    let (gone, answering) = (names(&[B, C]), [C].into());
    let command = Recover { answering: &answering, ..recover(&gone) };
    refuses(&mut three_voters(), "c still answers", |olga, it| olga.recover(it, &command));
}

#[test]
fn recover_releases_nothing_while_the_rest_can_make_a_quorum() {
    let mut scenario = three_voters();
    refuses(&mut scenario, "a, b, c can still make a quorum", |olga, it| olga.recover(it, &recover(&[])));
    let record = scenario.olga_recovers_without(&[C]).record();
    assert!(!record.recovery_released && record.ending.is_none());
    assert_eq!(scenario.cluster().proofs, [(C, "declared gone by olga".to_owned())].into());

    let record = scenario.olga_recovers_without(&[B]).record();
    assert!(record.recovery_released && record.ending.as_ref().is_some_and(|it| it.cause == Cause::QuorumLost));
}

#[test]
fn a_deployment_is_taken_over_only_once_its_old_members_can_have_no_quorum() {
    let mut scenario = voters(&[B, C, D]);
    let scope = Scope { name: "moved".to_owned(), ..scenario.record().scope.clone() };
    let (one, two) = (names(&[B]), names(&[B, C]));
    let take_over = |gone| Recover { move_to: Some(scope.clone()), ..recover(gone) };
    scenario.was_ended_by(Cause::OlderDisks);
    refuses(&mut scenario, "c, d can still make a quorum", |olga, it| olga.recover(it, &take_over(&one)));
    assert_eq!(scenario.olga_runs(|olga, it| olga.recover(it, &take_over(&two))).record().scope, scope);
}

#[test]
fn of_two_members_with_one_name_each_can_be_declared_gone() {
    let mut scenario = voters(&[A, B, C, D, E]);
    scenario.member(C).node.name = "b".to_owned();
    assert_eq!(scenario.olga_recovers_without(&[B]).cluster().lost, [B].into());
    assert_eq!(scenario.olga_recovers_without(&[B]).cluster().lost, [B, C].into());
}

#[test]
fn a_member_that_answers_does_not_keep_its_namesake_from_being_declared_gone() {
    let mut scenario = three_voters();
    scenario.member(C).node.name = "b".to_owned();
    scenario
        .olga_runs(|olga, record| olga.recover(record, &Recover { answering: &[B].into(), ..recover(&names(&[B])) }));
    assert_eq!(scenario.cluster().lost, [C].into());
}
