//! Claim, build in private, commit: one node at a time, and only once the old generation can have no quorum.

use super::verbs::*;
use crate::scenarios::prelude::*;

/// `e`, which was no member, holds the claim.
fn claimed_by_e() -> Scenario {
    let mut scenario = all_disks_lost();
    let (node, terms) = (node(E), Terms::default());
    scenario.record().claim =
        Some(Claim { generation: SECOND, node, boot: Id(1), source: None, terms, first_revision: 1 });
    scenario
}

fn claim_of_e() -> Wait {
    Wait::Claim { by: "e".to_owned() }
}

#[test]
fn a_first_cluster_opens_its_ports_only_after_its_commit_and_the_copy_of_that() {
    let mut scenario = no_cluster_yet();
    let claim = scenario.new_claim();
    assert_eq!((claim.generation.number, claim.source, claim.first_revision), (1, None, 1));
    scenario.builds_its_claim().records("generation 1 is active, empty");
    scenario.does(ActionKind::CopyRecord).does(ActionKind::SaveState).does(ActionKind::StartEtcd);
}

#[test]
fn a_commit_leaves_one_voter_and_nothing_of_the_recovery() {
    let mut scenario = all_disks_lost();
    scenario.was_ended_by(Cause::QuorumLost).olga_recovers_without(&[]).olga_restores_100(|_| {});
    scenario.record().scope.moved_to.push("10.0.0.10".to_owned());
    let claim = scenario.new_claim();
    let record = scenario.builds_its_claim().records("generation 2 is active").record().clone();
    assert_eq!((record.phase, record.claim, record.restore, record.ending), (Phase::Active, None, None, None));
    assert!(!record.recovery_released && record.scope.moved_to.is_empty());

    let cluster = record.cluster.unwrap();
    let founder = Member { id: A, node: node(A), role: Role::Voter, supervisor: Supervisor::Run(claim.boot) };
    assert_eq!((cluster.generation, cluster.first_revision), (claim.generation, claim.first_revision));
    assert_eq!((cluster.id, cluster.members), (Id(0xc2), vec![founder]));
}

#[test]
fn nothing_is_claimed_while_the_old_voters_can_make_a_quorum() {
    let mut scenario = voters(&[B, C, D, E]);
    scenario.is_recorded_as(E, Role::Learner).in_phase(Phase::Recovering).journal_reaches(100).lost(&[D]);
    scenario.after_seconds(3600).waits(Wait::VotersToStop(names(&[B, C]))).lost(&[C]).claims_revision(100);
}

#[test]
fn nothing_is_claimed_during_a_pause_or_by_a_node_that_may_not_be_a_member() {
    all_disks_lost().paused().waits(Wait::Paused);
    all_disks_lost().with(|it| it.instance(A).listing = Listing::Excluded).waits(Wait::Left);
    no_cluster_yet().with(|it| it.instance(A).endpoint = None).waits(Wait::NotListed);
}

#[test]
fn a_generation_that_ends_before_its_first_snapshot_is_still_marked_as_committed() {
    all_disks_lost().with(|it| it.store.catalog.committed.clear()).does(ActionKind::CopyRecord).claims_revision(100);
}

#[test]
fn a_claim_stands_for_the_recovery_wait_after_its_last_progress_or_the_last_swap() {
    let mut scenario = claimed_by_e();
    scenario.after_seconds(59).waits(claim_of_e()).reports(E, |report| report.progress = 1);
    scenario.after_seconds(59).waits(claim_of_e()).record().sequence += 1;
    scenario.after_seconds(59).waits(claim_of_e()).after_seconds(1).claims_revision(100);
}

#[test]
fn a_claimant_that_keeps_restarting_loses_its_claim() {
    let mut scenario = claimed_by_e();
    for boot in 1..=6 {
        scenario.reports(E, |report| report.boot = Id(boot)).waits(claim_of_e()).after_seconds(10);
    }
    scenario.claims_revision(100);
}

#[test]
fn the_claim_of_a_terminated_instance_or_of_our_own_earlier_run_is_taken_over_at_once() {
    claimed_by_e().meets(E, Fate::Forgotten).waits(claim_of_e()).meets(E, Fate::Terminated).claims_revision(100);
    all_disks_lost().claims_revision(100).restarts().claims_revision(100);
}

#[test]
fn a_build_is_not_committed_once_newer_data_has_come() {
    all_disks_lost().claims_revision(100).builds_its_claim().has_snapshot(120).claims_revision(120);
}

#[test]
fn a_build_is_not_committed_without_its_first_snapshot_or_its_files() {
    let mut scenario = all_disks_lost();
    scenario.claims_revision(100).builds_its_claim().disk.files = Files::Partial;
    scenario.builds_its_claim().store.catalog.snapshots.retain(|snapshot| snapshot.name.generation == GENERATION);
    scenario.claims_revision(100);
}

#[test]
fn a_generation_begins_far_above_the_highest_revision_that_anything_shows() {
    let witnesses: [Edit<Scenario>; 7] = [
        |it| _ = it.has_snapshot(500),
        |it| _ = it.has_snapshot_of(SECOND, 500),
        |it| _ = it.holds_ecos_snapshot(500),
        |it| _ = it.reports(B, |report| report.revision = Some(500)),
        |it| it.cluster().first_revision = 500,
        |it| _ = it.journal_reaches(500),
        |it| {
            let tail = JournalTail { resumed_at: 500, ..JournalTail::new(GENERATION, 1, Vec::new()) };
            it.seen.journal_tail = Some(Ok(tail.into()));
        },
    ];
    for (row, witness) in witnesses.into_iter().enumerate() {
        assert_eq!(all_disks_lost().with(witness).new_claim().first_revision, 500 + (1 << 36), "row {row}");
    }
}

#[test]
fn the_revision_that_our_own_etcd_showed_counts_after_its_disk_is_gone() {
    let mut scenario = three_voters();
    scenario.all_say(|probe| probe.revision = 500).is_healthy().etcd_stopped().disk = Scenario::blank().disk;
    scenario.lost(&[A, B, C]).in_phase(Phase::Recovering).journal_reaches(100);
    assert_eq!(scenario.new_claim().first_revision, 500 + (1 << 36));
}
