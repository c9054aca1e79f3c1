//! The second voter, which accepts the third at once.

use super::*;
use crate::scenarios::cases::each_prevents;

/// `a` is the learner of the only voter `b`, and has not started etcd yet. `c` is up, and waits.
fn second_member() -> Scenario {
    let mut scenario = voters(&[B]);
    scenario.reports_live(B, |_| {}).waits_to_join(C);
    scenario.records("a is joining").asks(B, Change::AddLearner).records("a (a) is a learner");
    scenario.does(ActionKind::SaveState);
    scenario
}

fn starts_without_the_check(scenario: &mut Scenario) -> bool {
    matches!(scenario.action(ActionKind::StartEtcd), Action::StartEtcd(launch) if launch.admits_at_once)
}

/// `a` has become the second voter without etcd's check, and `c` the third.
fn second_of_three() -> Scenario {
    let mut scenario = second_member();
    scenario.does(ActionKind::StartEtcd).answers(A).records("promoting a").asks(B, Change::Promote(A));
    scenario.records("a (a) is a voter").waits(degraded(2, 3));
    assert!(scenario.look().report.admits_at_once);
    let third = Member { id: C, node: node(C), role: Role::Voter, supervisor: Supervisor::Run(Id(1)) };
    scenario.members.push(listed(&third));
    scenario.cluster().members.push(third);
    scenario.answers(C).reports_live(C, |_| {});
    scenario
}

#[test]
fn only_a_second_voter_with_a_small_database_and_a_third_node_to_admit_starts_without_the_check() {
    let changes: [fn(&mut Scenario); 3] =
        [|it| _ = it.silent(&[C]), |it| _ = it.is_on_its_way_out(C), |it| it.probe(B).database_size = 257 << 20];
    each_prevents(second_member, starts_without_the_check, &changes);
    assert!(!starts_without_the_check(new_learner().reports_live(B, |_| {}).waits_to_join(D)));
}

#[test]
fn it_restarts_with_the_check_once_there_are_three() {
    let mut scenario = second_of_three();
    assert!(!starts_without_the_check(scenario.does_exactly(Action::StopEtcdQuickly)));
    scenario.does(ActionKind::StartEtcd).is_healthy();
    assert!(!scenario.look().report.admits_at_once);
    second_of_three().leading().does_exactly(Action::StopEtcd);
}

#[test]
fn it_does_not_restart_while_the_quorum_or_a_join_needs_it() {
    let changes: [fn(&mut Scenario); 5] = [
        |it| _ = it.silent(&[C]),
        |it| _ = it.is_recorded_as(C, Role::Removing),
        |it| it.cluster().defragmenting = Some(C),
        |it| _ = it.recorded_as_joiner(D),
        |it| _ = it.waits_to_join(D),
    ];
    each_prevents(second_of_three, |it| it.would(ActionKind::StopEtcd), &changes);
    assert_eq!(second_of_three().waits_to_join(D).seconds_until_it_would(ActionKind::StopEtcd), Some(10));
}

#[test]
fn a_joiner_asks_that_voter_and_nobody_is_healthy_until_it_has_restarted() {
    let is_open = |report: &mut Report| report.admits_at_once = true;
    voters(&[B, C]).reports_live(C, is_open).records("a is joining").asks(C, Change::AddLearner);
    three_voters().reports_live(C, is_open).waits(change_of(C)).reports_live(C, |_| {}).is_healthy();
}
