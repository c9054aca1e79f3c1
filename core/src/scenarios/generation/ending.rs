//! A generation ends by itself only on proof.

use super::verbs::*;
use crate::operator::Recover;
use crate::scenarios::prelude::*;

fn no_quorum(silent: &[Id]) -> Wait {
    Wait::NoQuorum { silent: names(silent) }
}

#[track_caller]
fn ends(scenario: &mut Scenario, cause: Cause) {
    let record = scenario.records("recovering: generation 1 ends").record();
    assert_eq!((record.phase, record.ending.as_ref().map(|it| it.cause)), (Phase::Recovering, Some(cause)));
}

/// `b` is lost while `promoted` is being promoted, and no leader is elected.
fn promotion_cut_short(promoted: Id) -> Scenario {
    let mut scenario = three_voters();
    scenario.is_recorded_as(promoted, Role::Promoting).lost(&[B]).reports_live(C, |it| it.etcd_running = true);
    scenario
}

/// Nothing runs, and the store has a revision that our disk lacks. `b` says this of its own disk.
fn older_disks(revision: i64, held_back: bool) -> Scenario {
    let mut scenario = three_voters();
    scenario.etcd_stopped().silent(&[B, C]).has_snapshot(101);
    scenario.reports_live(B, |report| report.older_disk = Some(OlderDisk { revision, held_back }));
    scenario
}

/// The store has a revision that the serving cluster lacks, and the members turn out to have these hashes.
fn other_history(scenario: &mut Scenario, [a, b, c]: [u32; 3]) -> &mut Scenario {
    scenario.has_snapshot(101).tries(ActionKind::Compare, Outcome::Compared([(A, a), (B, b), (C, c)].into()))
}

#[test]
fn silence_is_an_election_for_five_seconds_and_never_ends_a_generation() {
    let mut scenario = three_voters();
    scenario.silent(&[B, C]).after_seconds(4).waits(Wait::Election);
    scenario.after_seconds(1).waits(no_quorum(&[B, C])).after_seconds(3600).waits(no_quorum(&[B, C]));
}

#[test]
fn a_generation_ends_once_a_majority_is_lost_and_drops_a_pending_restore() {
    let mut scenario = three_voters();
    scenario.silent(&[C]).lost(&[B]).after_seconds(3600).waits(no_quorum(&[C]));
    ends(scenario.olga_restores_100(|_| {}).tries(ActionKind::Rehearse, damaged()).lost(&[C]), Cause::QuorumLost);
    assert_eq!(scenario.does(ActionKind::StopEtcd).record().restore, None);
}

#[test]
fn a_generation_goes_on_while_any_voter_set_that_the_record_allows_has_a_quorum() {
    for (role, goes_on) in
        [(Role::Voter, false), (Role::Learner, true), (Role::Promoting, true), (Role::Removing, true)]
    {
        let mut scenario = voters(&[A, B, C, D]);
        scenario.is_recorded_as(D, role).silent(&[B]).lost(&[C, D]);
        if goes_on {
            scenario.after_seconds(3600).waits(no_quorum(&[B]));
        } else {
            ends(&mut scenario, Cause::QuorumLost);
        }
    }
}

#[test]
fn a_node_that_serves_outweighs_a_record_without_a_quorum() {
    three_voters().lost(&[B, C]).reports_live(D, |it| it.serving = true).after_seconds(3600).waits(no_quorum(&[]));
}

#[test]
fn nothing_ends_beside_an_unsupervised_voter_until_it_is_declared_gone() {
    let mut scenario = voters(&[A, B, C, D, E]);
    scenario.was_never_adopted(E).lost(&[B, C, D]).waits(Wait::Unsupervised(names(&[E])));
    ends(scenario.olga_recovers_without(&[E]), Cause::QuorumLost);

    older_disks(100, true).was_never_adopted(C).waits(Wait::Unsupervised(names(&[C])));
    other_history(three_voters().was_never_adopted(C), [1, 1, 1]).waits_saying("the store holds another history");
}

#[test]
fn nothing_ends_during_a_pause() {
    three_voters().paused().lost(&[B, C]).waits(Wait::Paused);
    other_history(three_voters().paused(), [1, 1, 1]).waits_saying("the store holds another history");
}

#[test]
fn a_manual_recovery_waits_for_the_operator_and_keeps_her_name_and_her_wish() {
    let mut scenario = three_voters();
    scenario.settings.manual_recovery = true;
    scenario.lost(&[B, C]).waits_saying("recovery.mode is manual");
    scenario.olga_runs(|olga, it| olga.recover(it, &Recover { keeps_leases: true, ..recover(&[]) }));
    ends(&mut scenario, Cause::QuorumLost);
    let ending = scenario.record().ending.clone().unwrap();
    assert_eq!((ending.by.as_deref(), ending.keeps_leases), (Some("olga"), true));
}

#[test]
fn a_node_that_leaves_without_a_quorum_stops_for_good_after_the_recovery_wait() {
    let mut scenario = three_voters();
    scenario.silent(&[B, C]).instance(A).listing = Listing::Excluded;
    scenario.after_seconds(59).waits(no_quorum(&[B, C])).after_seconds(1).stops_for_good("it has left");
}

#[test]
fn a_stalemate_is_given_up_after_the_longer_of_the_two_waits() {
    for (ttl, patience) in [(30, 60), (90, 90)] {
        let mut scenario = promotion_cut_short(C);
        scenario.settings.unhealthy_member_ttl = Duration::from_secs(ttl);
        scenario.after_seconds(patience - 1).waits(no_quorum(&[])).after_seconds(1).stops_for_good("cut short");
    }
}

#[test]
fn a_stalemate_counts_only_while_every_other_member_has_had_its_chance() {
    let its_data = Holding::Data { generation: GENERATION, member: C, uploaded: false, uploaded_whole: false };
    for (promoted, data, etcd_running, serving, counts) in [
        (C, its_data.clone(), false, false, true),
        (A, its_data.clone(), true, false, true),
        (A, its_data.clone(), false, false, false),
        (C, its_data, true, true, false),
        // A volume that is late shows as unknown, or as empty where the member has not been adopted yet.
        (C, Holding::Unknown, false, false, false),
        (C, Holding::Nothing, false, false, false),
    ] {
        let mut scenario = promotion_cut_short(promoted);
        scenario.reports_live(C, |it| (it.data, it.etcd_running, it.serving) = (data, etcd_running, serving));
        match counts {
            true => scenario.after_seconds(60).stops_for_good("cut short"),
            false => scenario.after_seconds(3600).waits(no_quorum(&[])),
        };
    }
}

#[test]
fn the_time_without_our_own_volume_is_no_stalemate() {
    let mut scenario = promotion_cut_short(A);
    let volume = std::mem::replace(&mut scenario.disk, Scenario::blank().disk);
    scenario.etcd_stopped().seen.me.mount = "/".to_owned();
    scenario.after_seconds(600).waits_saying("waiting for the data volume");
    (scenario.disk, scenario.seen.me) = (volume, node(A));
    scenario.does(ActionKind::StartEtcd).waits(no_quorum(&[]));
}

#[test]
fn members_that_are_a_quorum_of_every_voter_set_never_give_up() {
    promotion_cut_short(C).is_recorded_as(C, Role::Voter).after_seconds(3600).waits(no_quorum(&[]));
}

#[test]
fn a_member_whose_etcd_crashes_without_a_quorum_names_the_crash() {
    three_voters().silent(&[B, C]).etcd_crashes(2).waits(Wait::BackingOff { after: "etcd has crashed".to_owned() });
}

#[test]
fn a_learner_whose_first_start_failed_says_that_the_quorum_is_gone() {
    let mut scenario = three_voters();
    scenario.is_recorded_as(A, Role::Learner).member(A).supervisor = Supervisor::Run(scenario.seen.boot);
    (scenario.data().etcd_minor, scenario.disk.files) = (None, Files::Missing);
    scenario.silent(&[B, C]).etcd_crashes(1).after_seconds(5).waits(no_quorum(&[A, B, C]));
}

#[test]
fn older_disks_end_a_generation_only_if_a_quorum_is_held_back_below_the_store() {
    ends(&mut older_disks(100, true), Cause::OlderDisks);
    older_disks(100, false).after_seconds(3600).waits(Wait::OlderDisk);
    older_disks(101, true).after_seconds(3600).waits(Wait::OlderDisk);
}

#[test]
fn a_manual_recovery_from_older_disks_is_noted_and_then_released_or_called_off() {
    let noted = || {
        let mut scenario = older_disks(100, true);
        scenario.settings.manual_recovery = true;
        scenario.records("a recovery is needed").waits_saying("recovery.mode is manual");
        scenario
    };
    ends(noted().olga_recovers_without(&[]), Cause::OlderDisks);

    let mut put_right = noted();
    put_right.contents.as_mut().unwrap().highest_revision = 101;
    put_right.does(ActionKind::StartEtcd).answers(B).all_say(|probe| probe.revision = 101);
    assert_eq!(put_right.records("needs no recovery").record().ending, None);
}

#[test]
fn a_member_that_no_longer_serves_does_not_call_off_a_recovery_from_older_disks() {
    three_voters().is_healthy().silent(&[B, C]).was_ended_by(Cause::OlderDisks).waits(Wait::Election);
}

#[test]
fn another_history_ends_a_generation_only_if_a_majority_serves_it() {
    ends(other_history(&mut three_voters(), [1, 1, 1]), Cause::OtherHistory);
    assert_eq!(other_history(&mut three_voters(), [1, 2, 2]).records("a (a) disagrees").record().ending, None);
    other_history(&mut three_voters(), [1, 2, 3]).waits(Wait::Disagreement);
}

#[test]
fn a_member_that_agrees_with_the_store_does_not_call_off_a_recovery_from_another_history() {
    three_voters().was_ended_by(Cause::OtherHistory).is_healthy();
}

#[test]
fn a_lost_quorum_does_not_hide_that_the_disks_had_gone_back_before_it() {
    for cause in [Cause::OtherHistory, Cause::OlderDisks] {
        let mut scenario = three_voters();
        scenario.settings.manual_recovery = true;
        ends(scenario.was_ended_by(cause).lost(&[B, C]).olga_recovers_without(&[]), cause);
    }
}

#[test]
fn older_disks_do_not_hide_that_they_have_served_another_history() {
    let mut scenario = older_disks(100, true);
    scenario.settings.manual_recovery = true;
    ends(scenario.was_ended_by(Cause::OtherHistory).olga_recovers_without(&[]), Cause::OtherHistory);
}
