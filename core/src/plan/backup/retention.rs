//! What expires. A snapshot stays for as long as any moment within the ttl needs it, and the journal after it too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::verdicts::{Place, Verdicts};
use crate::model::{
    Action, ActionKind, Catalog, Cluster, DrillName, Expiry, Generation, Keep, Observation, Outcome, Record, Snapshot,
    StoreView, Task,
};
use crate::plan::shared::{Condition, Situation};

/// The generation's newest sound snapshots that are kept whatever their age.
const ALWAYS_KEPT: usize = 2;

#[derive(Debug, Default)]
pub struct Retention {
    store_clock: StoreClock,
    /// The revision up to which this run has deleted each generation's journal.
    trimmed: BTreeMap<Generation, i64>,
    /// A snapshot has been taken since retention last finished or failed.
    has_the_turn: bool,
}

impl Retention {
    pub fn note_observation(&mut self, seen: &Observation) {
        self.store_clock.note(seen);
    }

    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome) {
        if let (Action::Begin(Task::Expire(expiry)), Outcome::Done) = (action, outcome) {
            self.trimmed.extend(&expiry.journal);
        }
        match (action.kind(), outcome) {
            (ActionKind::Snapshot, Outcome::Done) => self.has_the_turn = true,
            (ActionKind::Expire, _) | (ActionKind::Verify, Outcome::Failed(_)) => self.has_the_turn = false,
            _ => {}
        }
    }

    /// Whether retention goes before a snapshot that is due too.
    pub fn has_the_turn(&self) -> bool {
        self.has_the_turn
    }

    /// The deletion that is due, or the verification that must come first.
    pub fn next_task(
        &self,
        situation: &Situation,
        verdicts: &Verdicts,
        store: &StoreView,
        record: &Record,
        cluster: &Cluster,
    ) -> Option<Task> {
        if record.paused || record.restore.is_some() {
            return None;
        }
        let (catalog, settings, current) = (&store.catalog, situation.settings, cluster.generation);
        let time = situation.seen.time.min(self.store_clock.at(situation.seen.uptime)?);
        let ages = Ages { now: time, ttl: settings.snapshot_ttl, catalog, current, formed: cluster.formed };
        let is_sound = |snapshot: &Snapshot| !verdicts.is_damaged(snapshot, Place::Own);
        let mut needed: Vec<&Snapshot> = catalog.of(current).filter(|it| is_sound(it)).take(ALWAYS_KEPT).collect();
        let has_backup = !needed.is_empty();
        needed.extend(if settings.has_journal() { ages.anchors(is_sound) } else { Vec::new() });
        let (bases, old): (Vec<&Snapshot>, Vec<&Snapshot>) = catalog.snapshots.iter().partition(|snapshot| {
            !has_backup || needed.contains(snapshot) || !ages.has_expired(time_of(snapshot)) || ages.undoes(snapshot)
        });
        let served = old.iter().copied().filter(|it| catalog.committed.contains(&it.name.generation) && is_sound(it));
        let spared = thinned(served, settings.keep);
        let snapshots: Vec<Snapshot> = old.iter().filter(|it| !spared.contains(*it)).map(|it| (*it).clone()).collect();

        let floor = |generation: &Generation| {
            let own = bases.iter().filter(|snapshot| snapshot.name.generation == *generation);
            (*generation, own.map(|snapshot| snapshot.name.position.revision).min().unwrap_or(i64::MAX))
        };
        // With the journal off, what an earlier one has left goes along with the snapshots.
        let trims = has_backup && (settings.has_journal() || !snapshots.is_empty());
        let floors = catalog.committed.range(..=current).filter(|_| trims).map(floor);
        let journal: BTreeMap<Generation, i64> =
            floors.filter(|(generation, floor)| self.trimmed.get(generation) < Some(floor)).collect();

        // Nothing goes until what stays has been read back whole.
        let drops_backups = !snapshots.is_empty() || !old.is_empty() && !journal.is_empty();
        if let Some(unverified) = needed.iter().find(|snapshot| drops_backups && !verdicts.is_verified(snapshot)) {
            return Some(Task::Verify((*unverified).clone()));
        }
        let is_spent = |drill: &&DrillName| {
            ages.has_expired(catalog.time_of_drill(drill)) && catalog.newest_drill(current) != Some(drill)
        };
        let has_departed = |node: &&String| {
            situation.timers.true_for(&Condition::Departed((*node).clone())) > settings.unhealthy_member_ttl
        };
        let expiry = Expiry {
            snapshots,
            journal,
            drills: catalog.drills.iter().filter(is_spent).cloned().collect(),
            reports: store.reports.keys().filter(has_departed).cloned().collect(),
        };
        (expiry != Expiry::default()).then_some(Task::Expire(expiry))
    }
}

/// The reports that may be deleted in time.
pub fn conditions(situation: &Situation) -> Vec<Condition> {
    let seen = situation.seen;
    let (Some((_, cluster)), Some(_), Ok(fleet), Ok(store)) =
        (situation.active_and_unpaused(), &seen.quorum, &seen.fleet, &seen.store)
    else {
        return Vec::new();
    };
    let has_departed =
        |name: &&String| fleet.instance(name).is_none() && cluster.members.iter().all(|it| it.node.name != **name);
    store.reports.keys().filter(has_departed).cloned().map(Condition::Departed).collect()
}

/// The store's clock, as a second opinion on ours: a time that it has shown, and our uptime when we saw that.
#[derive(Clone, Copy, Debug, Default)]
struct StoreClock(Option<(Timestamp, Duration)>);

impl StoreClock {
    /// The store's clock shows at least this by now.
    fn at(self, uptime: Duration) -> Option<Timestamp> {
        self.0.and_then(|(time, seen_at)| time.checked_add(uptime.saturating_sub(seen_at)).ok())
    }

    fn note(&mut self, seen: &Observation) {
        let written = seen.store.as_ref().ok().and_then(|store| store.last_written);
        if let Some(time) = written.filter(|time| Some(*time) > self.at(seen.uptime)) {
            self.0 = Some((time, seen.uptime));
        }
    }
}

/// A snapshot is old only if its writer's clock and the store's both say so.
fn time_of(snapshot: &Snapshot) -> Timestamp {
    snapshot.name.time.max(snapshot.stored)
}

struct Ages<'a> {
    /// The earlier of our time and the store's.
    now: Timestamp,
    ttl: Duration,
    catalog: &'a Catalog,
    current: Generation,
    formed: Timestamp,
}

impl<'a> Ages<'a> {
    fn has_expired(&self, time: Timestamp) -> bool {
        Duration::try_from(self.now.duration_since(time)).is_ok_and(|age| age > self.ttl)
    }

    /// Whether the snapshot is an earlier generation's last state, which undoes a restore however old it is.
    fn undoes(&self, snapshot: &Snapshot) -> bool {
        let generation = snapshot.name.generation;
        let is_long_ago =
            self.has_expired(self.formed) && self.catalog.of(self.current).any(|it| self.has_expired(time_of(it)));
        generation != self.current && !is_long_ago && self.catalog.of(generation).next() == Some(snapshot)
    }

    /// For each generation that served within the ttl, the snapshot from which its oldest such moment is replayed.
    fn anchors(&self, is_sound: impl Fn(&Snapshot) -> bool) -> Vec<&'a Snapshot> {
        let (mut anchors, mut ended) = (Vec::new(), None);
        for generation in self.catalog.committed.range(..=self.current).rev() {
            if ended.is_some_and(|ended| self.has_expired(ended)) {
                break;
            }
            let snapshots = self.catalog.of(*generation);
            anchors.extend(snapshots.clone().find(|it| self.has_expired(time_of(it)) && is_sound(it)));
            // Its predecessor had ended by the time of any of its snapshots.
            ended = snapshots.map(time_of).chain(ended).min().or(Some(self.formed));
        }
        anchors
    }
}

/// The last snapshot in each of the newest periods that have one. Periods are in UTC, and weeks begin on Monday.
fn thinned<'a>(snapshots: impl Iterator<Item = &'a Snapshot> + Clone, keep: Keep) -> BTreeSet<&'a Snapshot> {
    const HOUR: i64 = 3600;
    const MONDAY: i64 = 4 * 24 * HOUR;
    let mut newest_first: Vec<&Snapshot> = snapshots.collect();
    newest_first.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.name.time));
    let tier = |(length, count): (i64, usize)| {
        let mut last_of_each = newest_first.clone();
        last_of_each.dedup_by_key(|snapshot| (snapshot.name.time.as_second() - MONDAY).div_euclid(length));
        last_of_each.into_iter().take(count)
    };
    [(HOUR, keep.hourly), (24 * HOUR, keep.daily), (7 * 24 * HOUR, keep.weekly)].into_iter().flat_map(tier).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Id, Position, SnapshotName};

    fn snapshot(number: u32, time: &str) -> Snapshot {
        let time: Timestamp = format!("2026-{time}:00Z").parse().unwrap();
        let position = Position::new(time.as_second(), 1, false);
        let name = SnapshotName::new(Generation { number, id: Id(1) }, position, time, "a");
        Snapshot { name, size: 1, tag: String::new(), stored: time }
    }

    #[test]
    fn each_period_keeps_its_last_snapshot() {
        // The 21st is a Monday.
        let times =
            ["12-13T09:00", "12-20T22:00", "12-20T23:30", "12-21T00:10", "12-22T05:00", "12-22T06:00", "12-22T06:30"];
        let snapshots = times.map(|time| snapshot(1, time));
        let kept = |hourly, daily, weekly| -> Vec<usize> {
            let spared = thinned(snapshots.iter(), Keep { hourly, daily, weekly });
            (0..times.len()).filter(|index| spared.contains(&snapshots[*index])).collect()
        };
        assert_eq!(kept(0, 0, 0), [0; 0]);
        assert_eq!(kept(2, 0, 0), [4, 6]);
        assert_eq!(kept(0, 3, 0), [2, 3, 6]);
        assert_eq!(kept(2, 0, 9), [0, 2, 4, 6]);
    }

    #[test]
    fn a_generation_has_an_anchor_until_it_has_been_over_for_the_ttl() {
        let snapshots =
            [(1, "12-01T00:00"), (2, "12-02T00:00"), (2, "12-03T00:00"), (2, "12-06T00:00"), (3, "12-07T00:00")];
        let snapshots = snapshots.map(|(number, time)| snapshot(number, time));
        let committed = snapshots.iter().map(|snapshot| snapshot.name.generation).collect();
        let catalog = Catalog { snapshots: snapshots.iter().cloned().collect(), committed, ..Catalog::default() };
        let anchors = |cutoff: &str, damaged: usize| {
            let (current, formed) = (snapshots[4].name.generation, snapshots[4].name.time);
            let ages =
                Ages { now: snapshot(0, cutoff).name.time, ttl: Duration::ZERO, catalog: &catalog, current, formed };
            ages.anchors(|snapshot| *snapshot != snapshots[damaged])
        };
        assert_eq!(anchors("12-01T12:00", 3), [&snapshots[0]]);
        assert_eq!(anchors("12-05T00:00", 3), [&snapshots[2]]);
        assert_eq!(anchors("12-05T00:00", 2), [&snapshots[1]]);
        assert_eq!(anchors("12-08T00:00", 0), [&snapshots[4]]);
    }
}
