//! What becomes of the leases and the users.

use super::verbs::*;
use crate::operator::Recover;
use crate::scenarios::prelude::*;

#[test]
fn an_operator_can_keep_the_leases_through_a_loss() {
    for keeps_leases in [false, true] {
        let mut scenario = all_disks_lost();
        scenario.was_ended_by(Cause::QuorumLost);
        scenario.olga_runs(|olga, record| olga.recover(record, &Recover { keeps_leases, ..recover(&[]) }));
        assert_eq!(scenario.new_claim().terms.ends_leases, !keeps_leases);

        let claim = all_disks_lost().olga_restores_100(|request| request.ends_leases = !keeps_leases).new_claim();
        assert_eq!(claim.terms.ends_leases, !keeps_leases);
    }
}

#[test]
fn a_restore_takes_todays_users_if_asked_and_if_they_have_changed_in_a_generation_that_served() {
    for (keeps_users, generation, users, takes_them) in [
        (true, GENERATION, 4, true),
        (false, GENERATION, 4, false),
        (true, GENERATION, 2, false),
        (true, SECOND, 4, false),
    ] {
        let mut scenario = all_disks_lost();
        scenario.with(|it| it.users = users).has_snapshot_of(generation, 120);
        let claim = scenario.olga_restores_100(|request| request.keeps_users = keeps_users).new_claim();
        assert_eq!(claim.terms.users_from, takes_them.then(|| scenario.snapshot_at(120)));
    }
}

#[test]
fn the_users_come_from_the_generation_before_if_the_last_one_has_no_snapshot() {
    let mut scenario = all_disks_lost();
    scenario.with(|it| it.users = 4).has_snapshot(120).cluster().generation = SECOND;
    scenario.does(ActionKind::CopyRecord).olga_restores_100(|request| request.keeps_users = true);
    assert_eq!(scenario.new_claim().terms.users_from, Some(scenario.snapshot_at(120)));
}

#[test]
fn the_users_come_from_the_next_snapshot_if_the_newest_is_damaged() {
    let mut scenario = all_disks_lost();
    scenario.with(|it| it.users = 4).has_snapshot(110).has_snapshot(120).olga_restores_100(|it| it.keeps_users = true);
    scenario.claims_revision(100).tries(ActionKind::Build, Outcome::UsersDamaged("cut off".to_owned()));
    assert_eq!(scenario.new_claim().terms.users_from, Some(scenario.snapshot_at(110)));
}
