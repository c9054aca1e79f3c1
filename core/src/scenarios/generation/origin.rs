//! The record's account of a new generation says truly what was lost, why, and who asked for it.

use super::verbs::*;
use crate::scenarios::prelude::*;

/// `b` and `c`, one of which is in every quorum, have uploaded their whole logs.
fn majority_uploaded() -> Scenario {
    let mut scenario = all_disks_lost();
    scenario.cluster().uploaded = [B, C].into();
    scenario
}

#[test]
fn nothing_is_lost_only_if_every_quorum_has_a_member_whose_whole_log_was_uploaded() {
    for (of_c, loss) in [
        (uploaded(C, true), Loss::None),
        (uploaded(C, false), Loss::Possible),
        (uploaded(E, true), Loss::Possible),
        (Holding::Nothing, Loss::Possible),
    ] {
        let mut scenario = all_disks_lost();
        scenario.cluster().uploaded = [B].into();
        let origin = scenario.reports(C, |report| report.data = of_c.clone()).new_origin();
        assert_eq!((origin.loss, origin.terms.ends_leases), (Some(loss), loss != Loss::None), "{of_c:?}");
    }
}

#[test]
fn whole_uploads_prove_nothing_against_any_other_sign_of_a_loss() {
    let signs: [(Edit<Scenario>, Loss); 8] = [
        (|it| _ = it.was_ended_by(Cause::QuorumLost), Loss::None),
        // An abandoned build is no state that the cluster had.
        (|it| _ = it.has_snapshot_of(SECOND, 500), Loss::None),
        (|it| _ = it.was_ended_by(Cause::OlderDisks), Loss::Possible),
        (|it| _ = it.has_snapshot_of(GENERATION.diverged(), 90), Loss::Possible),
        (|it| _ = it.reports(D, |report| report.revision = Some(101)), Loss::Certain),
        (|it| _ = it.was_ended_by(Cause::OtherHistory).has_snapshot_of(GENERATION.diverged(), 200), Loss::Certain),
        // The journal makes up for the damaged snapshot's keys, but not for its users.
        (
            |it| _ = it.has_snapshot(120).journal_reaches(120).claims_revision(120).tries(ActionKind::Build, damaged()),
            Loss::Possible,
        ),
        (|it| _ = it.has_snapshot(120).olga_restores_100(|_| {}), Loss::Certain),
    ];
    for (row, (sign, loss)) in signs.into_iter().enumerate() {
        assert_eq!(majority_uploaded().with(sign).new_origin().loss, Some(loss), "row {row}");
    }
}

#[test]
fn a_history_that_is_left_behind_is_named() {
    for (cause, is_left_behind) in [(Cause::QuorumLost, true), (Cause::OtherHistory, false)] {
        let mut scenario = all_disks_lost();
        let origin = scenario.was_ended_by(cause).has_snapshot_of(GENERATION.diverged(), 90).new_origin();
        assert_eq!(origin.other_history, is_left_behind.then(|| scenario.snapshot_at(90)));
    }
}

#[test]
fn a_recovery_names_its_proof_and_its_times_and_a_restore_its_operator() {
    let mut scenario = all_disks_lost();
    let ended = scenario.seen.time;
    let origin = scenario.was_ended_by(Cause::QuorumLost).after_seconds(30).new_origin();
    assert_eq!((origin.ended, origin.cause.as_deref(), origin.by), (Some(ended), Some("of a proof"), None));
    assert_eq!(origin.last_write.map(|it| it.latest), Some(scenario.seen.time));

    let origin = all_disks_lost().was_ended_by(Cause::QuorumLost).olga_restores_100(|_| {}).new_origin();
    assert_eq!((origin.cause, origin.by.as_deref()), (None, Some("olga")));
}

#[test]
fn a_build_that_kept_the_leases_is_not_committed_once_a_loss_shows() {
    let mut scenario = majority_uploaded();
    assert!(!scenario.reports(D, |report| report.revision = Some(100)).new_claim().terms.ends_leases);
    scenario.builds_its_claim().reports(D, |report| report.revision = Some(101));
    assert!(scenario.new_claim().terms.ends_leases);
    scenario.does(ActionKind::SetAside).begins(ActionKind::Build);
}
