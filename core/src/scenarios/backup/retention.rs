//! What the leader deletes, and what it reads back first.

use crate::scenarios::cases::{a_leader, each_prevents, prepared};
use crate::scenarios::prelude::*;

const HOUR: u64 = 3600;
const TTL: u64 = 24 * HOUR;
const EARLIER: Generation = Generation { number: 1, id: Id(0x10) };

impl Scenario {
    /// The store gets snapshots of this generation, each as its revision and its age in seconds.
    fn has_aged_snapshots(&mut self, generation: Generation, snapshots: &[(i64, u64)]) -> &mut Self {
        let now = self.seen.time;
        for &(revision, age) in snapshots {
            self.seen.time = now - Duration::from_secs(age);
            self.has_snapshot_of(generation, revision);
        }
        self.store.catalog.committed.insert(generation);
        self.with(|it| (it.seen.time, it.store.last_written) = (now, Some(now)))
    }

    /// Lets the leader read back what it wants to, of which the `damaged` revisions fail. Returns the revisions that
    /// it has read, and what it would then delete.
    fn expiry_with(&mut self, damaged: &[i64]) -> (Vec<i64>, Expiry) {
        let mut read = Vec::new();
        while let Step::Act(Action::Begin(Task::Verify(snapshot))) = self.step() {
            let revision = snapshot.name.position.revision;
            assert!(!read.contains(&revision), "{revision} is read twice");
            read.push(revision);
            let outcome = if damaged.contains(&revision) { Outcome::Damaged("page 7".into()) } else { Outcome::Done };
            self.tries(ActionKind::Verify, outcome);
        }
        let Step::Act(Action::Begin(Task::Expire(expiry))) = self.step() else { return (read, Expiry::default()) };
        (read, expiry)
    }

    /// The revisions of the snapshots that the leader would delete.
    fn expired(&mut self) -> Vec<i64> {
        revisions(&self.expiry_with(&[]).1)
    }
}

fn revisions(expiry: &Expiry) -> Vec<i64> {
    expiry.snapshots.iter().map(|snapshot| snapshot.name.position.revision).collect()
}

/// `a` leads. Beside the new snapshot at revision 100, the store has these.
fn with_older(snapshots: &[(i64, u64)]) -> Scenario {
    prepared(a_leader(), |it| _ = it.has_aged_snapshots(GENERATION, snapshots))
}

/// The snapshot at 80 is the last before the ttl, and the one at 70 is needed no more.
fn one_expired() -> Scenario {
    with_older(&[(90, HOUR), (80, TTL + HOUR), (70, TTL + 2 * HOUR)])
}

#[test]
fn what_stays_is_read_back_before_a_snapshot_and_its_journal_are_deleted() {
    let mut scenario = one_expired();
    let (read, expiry) = scenario.expiry_with(&[]);
    assert_eq!((read, revisions(&expiry), &expiry.journal), (vec![100, 90, 80], vec![70], &[(GENERATION, 80)].into()));
    scenario.does(ActionKind::Expire).store.catalog.snapshots.pop_first();
    scenario.is_healthy();
}

#[test]
fn a_snapshot_stays_for_as_long_as_a_moment_within_the_ttl_needs_it() {
    for (age, expired) in [(TTL, vec![]), (TTL + 1, vec![70])] {
        assert_eq!(with_older(&[(90, HOUR), (80, age), (70, 2 * TTL)]).expired(), expired);
    }
}

#[test]
fn with_the_journal_off_only_the_two_newest_outlast_the_ttl() {
    let mut scenario = with_older(&[(90, 2 * TTL), (80, 3 * TTL)]);
    scenario.settings.journal_interval = Duration::ZERO;
    assert_eq!(scenario.expired(), [80]);
    assert_eq!(one_expired().with(|it| it.settings.journal_interval = Duration::ZERO).expired(), [70, 80]);
}

#[test]
fn with_the_journal_off_what_is_left_of_it_goes_only_along_with_a_snapshot() {
    for (older, journal) in [(&[(90, 2 * TTL)][..], vec![]), (&[(90, 2 * TTL), (80, 3 * TTL)], vec![(GENERATION, 90)])]
    {
        let mut scenario = with_older(older);
        scenario.settings.journal_interval = Duration::ZERO;
        assert_eq!(Vec::from_iter(scenario.expiry_with(&[]).1.journal), journal);
    }
}

#[test]
fn an_older_snapshot_stays_in_the_place_of_a_damaged_one() {
    let (read, expiry) = one_expired().expiry_with(&[80]);
    assert_eq!(
        (read, revisions(&expiry), expiry.journal),
        (vec![100, 90, 80, 70], vec![80], [(GENERATION, 70)].into())
    );
    let (_, expiry) = with_older(&[(90, 2 * TTL), (80, 3 * TTL), (70, 4 * TTL)]).expiry_with(&[90, 80]);
    assert_eq!(revisions(&expiry), [80, 90]);
}

#[test]
fn nothing_is_deleted_without_a_sound_snapshot_or_while_one_cannot_be_read() {
    let mut scenario = one_expired();
    scenario.fails_to(ActionKind::Verify).fails_to(ActionKind::Verify).is_healthy();

    let mut scenario = one_expired();
    scenario.has_aged_snapshots(EARLIER, &[(60, 9 * TTL), (50, 10 * TTL)]);
    scenario.store.catalog.snapshots.retain(|snapshot| snapshot.name.generation == EARLIER);
    scenario.fails_to(ActionKind::Snapshot).fails_to(ActionKind::Snapshot).is_healthy();
}

#[test]
fn a_snapshot_is_deleted_only_by_the_leader_of_a_cluster_at_rest_and_only_if_every_clock_agrees() {
    each_prevents(
        one_expired,
        |it| !it.expired().is_empty(),
        &[
            |it| it.leader = B,
            |it| _ = it.paused(),
            |it| _ = it.restore_is_pending(),
            |it| it.seen.task = Some(Task::Gate),
            |it| it.store.last_written = None,
            |it| it.store.last_written = Some(it.seen.time - Duration::from_secs(HOUR)),
            |it| it.seen.time -= Duration::from_secs(HOUR),
            |it| {
                let oldest = it.store.catalog.snapshots.pop_first().unwrap();
                it.store.catalog.snapshots.insert(Snapshot { stored: it.seen.time, ..oldest });
            },
            |it| it.settings.keep.daily = 1,
        ],
    );
}

#[test]
fn the_stores_clock_is_taken_to_run_on_while_nothing_is_written() {
    let mut scenario = with_older(&[(90, HOUR), (80, TTL - 100), (70, 2 * TTL)]);
    assert_eq!(scenario.does(ActionKind::Expire).seconds_until_it_would(ActionKind::Verify), Some(101));
}

#[test]
fn a_snapshot_that_is_kept_for_its_period_loses_its_journal_once_the_rest_is_read_back() {
    let (read, expiry) = one_expired().with(|it| it.settings.keep.daily = 1).expiry_with(&[]);
    assert_eq!((read, expiry), (vec![100, 90, 80], Expiry { journal: [(GENERATION, 80)].into(), ..Expiry::default() }));
}

#[test]
fn a_damaged_snapshot_is_not_kept_for_its_period_in_the_place_of_a_sound_one() {
    let mut scenario = with_older(&[(90, HOUR), (80, TTL + HOUR), (70, TTL + 2 * HOUR), (60, TTL + 3 * HOUR)]);
    scenario.settings.keep.daily = 1;
    assert_eq!(revisions(&scenario.expiry_with(&[80]).1), [80]);
}

#[test]
fn an_earlier_generations_last_snapshot_stays_for_the_ttl_after_the_newest_was_formed() {
    for (formed, first_snapshot, expired) in
        [(TTL, TTL + 1, vec![50]), (TTL + 1, TTL, vec![50]), (TTL + 1, TTL + 1, vec![50, 60])]
    {
        let mut scenario = with_older(&[(90, first_snapshot)]);
        scenario.has_aged_snapshots(EARLIER, &[(60, 9 * TTL), (50, 10 * TTL)]);
        scenario.cluster().formed -= Duration::from_secs(formed);
        scenario.settings.journal_interval = Duration::ZERO;
        assert_eq!(scenario.expired(), expired);
    }
}

#[test]
fn retention_and_snapshots_take_turns() {
    let mut scenario = one_expired();
    scenario.after_seconds(1800).applies_up_to(101).does(ActionKind::Snapshot);
    assert_eq!(scenario.expired(), [70]);
    scenario.does(ActionKind::Expire).begins(ActionKind::Snapshot);
}

#[test]
fn retention_loses_its_turn_to_a_snapshot_that_mends_a_lag() {
    let mut scenario = one_expired();
    scenario.after_seconds(1800).applies_up_to(101).does(ActionKind::Snapshot);
    scenario.journal_reaches(100).after_seconds(20).begins(ActionKind::Snapshot);
}

#[test]
fn old_drills_are_deleted_but_for_the_newest() {
    let mut scenario = with_older(&[]);
    scenario.drill_has_ended(Verdict::Matched).after_seconds(1).drill_has_ended(Verdict::Matched);
    assert_eq!(scenario.expiry_with(&[]).1.drills, []);
    scenario.settings.snapshot_ttl = Duration::from_secs(10);
    let first = scenario.store.catalog.drills.first().unwrap().clone();
    assert_eq!(scenario.after_seconds(20).expiry_with(&[]).1.drills, [first]);
}

#[test]
fn a_report_is_deleted_once_its_node_has_been_neither_listed_nor_a_member_for_the_ttl() {
    let start = || prepared(with_older(&[]), |it| _ = it.reports(D, |_| {}));
    assert_eq!(start().seconds_until(|it| it.expiry_with(&[]).1.reports == ["d"]), Some(31));
    each_prevents(
        start,
        |it| !it.after_seconds(31).expiry_with(&[]).1.reports.is_empty(),
        &[
            |it| _ = it.is_listed(D),
            |it| _ = it.cloud_down(),
            |it| it.is_listed(D).fleet().instances.retain(|instance| instance.name != "c"),
        ],
    );
}
