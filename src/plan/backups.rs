//! When the leader takes a snapshot, and who writes the journal. The schedule comes from the listing, so it survives
//! a change of leader.

use std::time::Duration;

use super::situation::Situation;
use super::{Action, Change, PASS, Rule, StoreView, Task, act, consistency, history, lag, retention, source};
use crate::cluster::{Cluster, Generation, Id, Phase, Record, Role, SegmentName, SnapshotName, Verdict, segment};

/// A snapshot that is brought forward still keeps this distance from the last.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_REPLAY: Duration = Duration::from_secs(60);

/// The journal that this node writes whenever its etcd leads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Journaling {
    pub generation: Generation,
    pub cluster: Id,
    pub member: Id,
    /// The newest snapshot's revision, or 0. What the journal holds up to there no longer matters to planning.
    pub backed_up: i64,
    /// Changes when a recorder that has stored nothing through a lag is to start afresh.
    pub attempt: u32,
    /// In any other raft term, the recorder must itself show that the backups are a past of its member.
    pub checked_in: u64,
}

pub(super) fn journaling(now: &Situation) -> Option<Journaling> {
    // While its etcd runs, it goes on even if the disk cannot be read or is gone: it may then be the last copy.
    let (generation, cluster, member) =
        now.memory.last_data.filter(|(.., member)| Some(*member) == now.seen.running)?;
    let is_active = now.newest_record().is_some_and(|record| record.phase == Phase::Active);
    let newest = now.seen.store.as_ref().ok().and_then(|store| store.catalog.of(generation).next());
    let backed_up = newest.map_or(0, |snapshot| snapshot.name.position.revision);
    let is_sound = !now.is_corrupt() && !consistency::is_outvoted(now);
    (now.settings.has_journal() && now.memory.in_scope && is_active && is_sound).then_some(Journaling {
        generation,
        cluster,
        member,
        backed_up,
        attempt: now.memory.lag.restarts,
        checked_in: history::checked_in(now)?,
    })
}

/// Only a marked generation's backups count as states that the cluster had. An adopted one has no mark at first, nor
/// has one whose store was emptied.
pub(super) fn mark_as_committed(store: &StoreView, record: &Record, cluster: &Cluster) -> Rule {
    if store.catalog.committed.contains(&cluster.generation) {
        return PASS;
    }
    act(Action::CopyRecord(Box::new(record.clone())))
}

pub(super) fn keep_up(now: &Situation, store: &StoreView, record: &Record, cluster: &Cluster) -> Rule {
    let lags = lag::calls_for_a_snapshot(now);
    if !now.leads()
        || !history::is_ours_in_this_term(now)
        || now.seen.task.as_ref().is_some_and(|it| !lags || !it.can_give_way())
    {
        return PASS;
    }
    // Only the leader takes snapshots. It gives way once, since the next one's file may be a copy of its own.
    let heir = cluster.with_role(Role::Voter).find(|it| Some(it.id) != now.seen.running && now.is_healthy(it.id));
    if let Some(heir) = heir.filter(|_| now.memory.damaged_pages == Some(false)) {
        return act(Action::Ask(now.seen.me.endpoint.clone(), Change::MoveLeader(heir.id)));
    }
    let take = || consistency::may_back_up(now).then(|| Task::Snapshot(cluster.generation, Box::new(record.clone())));
    let longest_snapshot_pause = now.settings.snapshot_interval.min(Duration::from_secs(60));
    let is_resting = [Task::SNAPSHOT, Action::COPY_RECORD]
        .iter()
        .any(|label| now.memory.backing_off(label, longest_snapshot_pause).is_some());
    let snapshot = ((lags || is_due(now, store, cluster)) && !is_resting)
        .then(|| consistency::if_stale(now, cluster).or_else(take))
        .flatten();
    if matches!(snapshot, Some(Task::Snapshot(..))) {
        mark_as_committed(store, record, cluster)?;
    }
    let retention = retention::next_task(now, store, record, cluster)
        .filter(|_| now.seen.task.is_none() && !(lags && snapshot.is_some()))
        .filter(|task| now.memory.backing_off(task.label(), now.settings.snapshot_interval).is_none());
    // They take turns: where a snapshot takes longer than the interval, the next one is always due.
    let tasks = if now.memory.expiry_is_next { [retention, snapshot] } else { [snapshot, retention] };
    tasks.into_iter().flatten().next().map_or(PASS, |task| act(Action::Begin(task)))
}

fn is_due(now: &Situation, store: &StoreView, cluster: &Cluster) -> bool {
    let usable = store.catalog.of(cluster.generation).filter(|snapshot| !now.memory.is_damaged(snapshot, false));
    let names = usable.map(|snapshot| &snapshot.name);
    let none_within =
        |interval| names.clone().all(|name| now.seen.time.duration_since(name.time).unsigned_abs() >= interval);
    let position = now.seen.quorum.as_ref().and_then(|list| list.position);
    let changed = names.clone().all(|name| Some(name.position) != position);
    // What a corrupt member backed up before it was found may be wrong.
    let is_suspect = |newest: &SnapshotName| Some(newest.time) < now.memory.corrupt.1;
    let is_urgent = names.clone().next().is_some_and(|newest| {
        is_suspect(newest) || failed_its_drill(store, newest) || journal_falls_short(now, newest)
    });
    !store.catalog.committed.contains(&cluster.generation)
        || changed && none_within(now.settings.snapshot_interval)
        || (is_urgent || now.memory.snapshot_is_owed) && none_within(SHORTEST_INTERVAL)
}

/// The snapshot that a recovery would begin with, unless a drill has shown that it would not bring back the cluster.
pub(super) fn dependable_base<'a>(now: &Situation, store: &'a StoreView, of: Generation) -> Option<&'a SnapshotName> {
    let newest = source::newest_sound(now.memory, &store.catalog, of, false)?;
    Some(&newest.name).filter(|name| !failed_its_drill(store, name))
}

fn failed_its_drill(store: &StoreView, snapshot: &SnapshotName) -> bool {
    let drill = store.catalog.newest_drill(snapshot.generation);
    drill.is_some_and(|drill| drill.verdict == Verdict::Failed && drill.snapshot_time == snapshot.time)
}

/// Whether this snapshot and the journal after it no longer bring back everything, and quickly.
fn journal_falls_short(now: &Situation, snapshot: &SnapshotName) -> bool {
    let position = now.seen.quorum.as_ref().and_then(|list| list.position);
    // A watch shows no change to users or roles.
    let users_changed = position.is_some_and(|position| position.users > snapshot.position.users);
    let from = snapshot.position.revision;
    let tail_falls_short =
        now.seen.tail.iter().flatten().filter(|it| it.generation == snapshot.generation).any(|tail| {
            // A tail that begins later is from beside a newer snapshot, which has gone or is damaged.
            tail.reach(snapshot.generation, from).is_none_or(|reach| reach < tail.highest())
                || segment::chain(&tail.segments, from).map(replay_time).sum::<Duration>() > LONGEST_REPLAY
        });
    now.settings.has_journal() && (users_changed || tail_falls_short)
}

/// A cautious estimate of what the segment adds to a recovery: its download, and etcd's work on its revisions.
fn replay_time(segment: &SegmentName) -> Duration {
    const DOWNLOAD: Duration = Duration::from_millis(5);
    const REVISIONS_A_SECOND: f64 = 20_000.0;
    const BYTES_A_SECOND: f64 = (16 << 20) as f64;
    let work = (segment.last - segment.first + 1) as f64 / REVISIONS_A_SECOND + segment.size as f64 / BYTES_A_SECOND;
    DOWNLOAD + Duration::from_secs_f64(work.min(LONGEST_REPLAY.as_secs_f64()))
}
