//! Comparing the members' data, and what follows when they differ.

use crate::scenarios::cases::{a_leader, each_prevents, prepared};
use crate::scenarios::prelude::*;

const AGREE: &[(Id, u32)] = &[(A, 1), (B, 1), (C, 1)];
const WE_DIFFER: &[(Id, u32)] = &[(A, 2), (B, 1), (C, 1)];
const ALL_DIFFER: &[(Id, u32)] = &[(A, 1), (B, 2), (C, 3)];

fn checking(scenario: Scenario) -> Scenario {
    prepared(scenario, |it| it.settings.upkeep.corruption_checks = true)
}

/// `a` leads, the members agreed half an hour ago, and a snapshot is due.
fn before_a_snapshot() -> Scenario {
    prepared(checking(a_leader()), |it| _ = it.finds_hashes(AGREE).after_seconds(1800).applies_up_to(101))
}

#[test]
fn a_member_compares_once_after_each_start_of_its_etcd() {
    let mut scenario = checking(three_voters());
    scenario.finds_hashes(AGREE).after_seconds(3600).is_healthy();
    scenario.etcd_stopped().does(ActionKind::StartEtcd).finds_hashes(AGREE).is_healthy();
}

#[test]
fn the_first_comparison_waits_until_the_cluster_has_settled() {
    each_prevents(
        || checking(three_voters()),
        |it| it.would(ActionKind::Compare),
        &[
            |it| _ = it.silent(&[C]),
            |it| _ = it.is_recorded_as(C, Role::Learner),
            |it| _ = it.recorded_as_joiner(D),
            |it| it.seen.task = Some(Task::Gate),
        ],
    );
}

#[test]
fn a_member_that_is_outvoted_is_removed_and_a_snapshot_follows() {
    let mut scenario = checking(a_leader());
    scenario.after_seconds(5).finds_hashes(&[(A, 1), (B, 1), (C, 2)]).records("c (c) disagrees with the majority");
    assert_eq!(scenario.cluster().corrupt, [C].into());
    assert!(scenario.begins(ActionKind::Snapshot).records("removing c (c): its data is corrupt").decision().in_service);
}

#[test]
fn during_a_pause_an_outvoted_member_only_leaves_service_and_writes_no_backup() {
    let decision = before_a_snapshot().paused().finds_hashes(WE_DIFFER).waits(Wait::Paused).decision();
    assert!(!decision.in_service && decision.journal.is_none());
}

#[test]
fn a_leader_that_is_recorded_as_corrupt_takes_no_snapshot_even_if_the_hashes_agree() {
    before_a_snapshot().paused().recorded_as_corrupt(A).finds_hashes(AGREE).waits(Wait::Paused);
}

#[test]
fn without_a_majority_no_snapshot_is_taken_and_the_members_are_compared_every_ten_minutes() {
    let mut scenario = before_a_snapshot();
    scenario.finds_hashes(ALL_DIFFER).waits(Wait::Disagreement).paused().waits(Wait::Disagreement);
    assert_eq!(scenario.seconds_until_it_would(ActionKind::Compare), Some(600));
    scenario.finds_hashes(AGREE).begins(ActionKind::Snapshot);

    checking(three_voters()).finds_hashes(ALL_DIFFER).after_seconds(600).finds_hashes(AGREE).is_healthy();
}

#[test]
fn a_comparison_stands_for_half_a_minute_before_a_snapshot() {
    before_a_snapshot().finds_hashes(AGREE).after_seconds(29).begins(ActionKind::Snapshot);
    before_a_snapshot().finds_hashes(AGREE).after_seconds(30).begins(ActionKind::Compare);
}

#[test]
fn a_snapshot_goes_ahead_after_three_comparisons_that_a_member_left_unanswered() {
    let mut scenario = before_a_snapshot();
    for _ in 0..2 {
        scenario.finds_hashes(&AGREE[..2]).finds_hashes(&AGREE[..2]).finds_hashes(&AGREE[..2]);
        scenario.does(ActionKind::Snapshot).after_seconds(30);
    }
}

#[test]
fn a_member_that_answers_again_is_compared_before_the_snapshot() {
    let mut scenario = before_a_snapshot();
    assert!(scenario.silent(&[C]).finds_hashes(&AGREE[..2]).would(ActionKind::Snapshot));
    scenario.answers(C).begins(ActionKind::Compare);
}

#[test]
fn a_corruption_alarm_is_lifted_only_by_a_comparison_that_follows_it() {
    let (mut scenario, alarm) = (checking(a_leader()), Alarm { kind: AlarmKind::Corrupt, member: B });
    scenario.finds_hashes(AGREE).is_healthy();
    for _ in 0..2 {
        scenario.etcd_raises(AlarmKind::Corrupt, B).finds_hashes(AGREE).asks(A, Change::Disarm(alarm));
    }
    scenario.is_healthy();
}

#[test]
fn an_alarm_that_was_lifted_by_hand_and_is_raised_again_needs_a_new_comparison() {
    let mut scenario = checking(a_leader());
    scenario.etcd_raises(AlarmKind::Corrupt, B).finds_hashes(AGREE).all_say(|probe| probe.alarms.clear()).is_healthy();
    scenario.etcd_raises(AlarmKind::Corrupt, B).begins(ActionKind::Compare);
}

#[test]
fn under_a_corruption_alarm_a_snapshot_and_the_lifting_need_every_voter_to_agree() {
    let alarmed = || prepared(before_a_snapshot(), |it| _ = it.etcd_raises(AlarmKind::Corrupt, B));
    alarmed().finds_hashes(AGREE).begins(ActionKind::Snapshot).does(ActionKind::Disarm);
    alarmed().silent(&[C]).finds_hashes(&AGREE[..2]).waits(Wait::Degraded { healthy: 2, desired: 3 });
}

#[test]
fn a_voter_that_is_left_alone_under_a_corruption_alarm_neither_lifts_it_nor_takes_a_snapshot() {
    let mut scenario = checking(voters(&[A, B]));
    scenario.leading().finds_hashes(&AGREE[..2]).after_seconds(1800).applies_up_to(101);
    assert!(scenario.etcd_raises(AlarmKind::Corrupt, A).finds_hashes(&AGREE[..2]).would(ActionKind::Snapshot));
    scenario.members.pop();
    scenario.silent(&[B]).fleet().desired = 1;
    scenario.records("b (b) was removed").waits(Wait::CorruptionAlarm);
}

#[test]
fn a_follower_leaves_a_corruption_alarm_to_the_leader() {
    let mut scenario = checking(three_voters());
    scenario.etcd_raises(AlarmKind::Corrupt, B).finds_hashes(AGREE).after_seconds(29).waits(Wait::CorruptionAlarm);
    scenario.after_seconds(60).waits(Wait::CorruptionAlarm);
}

#[test]
fn a_node_joins_only_members_that_agree() {
    let newcomer = || checking(voters(&[B, C]));
    newcomer().finds_hashes(&AGREE[1..]).records("a is joining");
    newcomer().finds_hashes(&ALL_DIFFER[1..]).waits(Wait::Disagreement);
    newcomer().begins(ActionKind::Compare).waits_saying("comparing the members' data");
}

#[test]
fn the_comparison_after_a_start_is_left_to_a_joiner_for_five_seconds() {
    let mut scenario = voters(&[A, B]);
    scenario.is_listed(C).settings.upkeep.corruption_checks = true;
    assert_eq!(scenario.seconds_until_it_would(ActionKind::Compare), Some(5));
}
