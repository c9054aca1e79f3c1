//! The leader's snapshots and their expiry. The schedule comes from the listing, so it survives a change of leader.

use std::time::Duration;

use jiff::Timestamp;

use super::memory::Condition;
use super::situation::Situation;
use super::{Action, PASS, Rule, StoreView, Task, act};
use crate::cluster::{Cluster, Record, Snapshot};

/// The generation's newest sound snapshots that are kept whatever their age.
const ALWAYS_KEPT: usize = 2;

pub(super) fn keep_up(now: &Situation, store: &StoreView, record: &Record, cluster: &Cluster) -> Rule {
    if !now.leads() || now.seen.task.is_some() {
        return PASS;
    }
    let snapshot = is_due(now, store, cluster).then(|| Task::Snapshot(cluster.generation, Box::new(record.clone())));
    let longest_pause = |task: &Task| match task {
        Task::Snapshot(..) => now.settings.snapshot_interval.min(Duration::from_secs(60)),
        _ => now.settings.snapshot_interval,
    };
    let retention = retention(now, store, record, cluster);
    // They take turns: where a snapshot takes longer than the interval, the next one is always due.
    let tasks = if now.memory.expiry_is_next { [retention, snapshot] } else { [snapshot, retention] };
    tasks
        .into_iter()
        .flatten()
        .find(|task| now.memory.backing_off(task.label(), longest_pause(task)).is_none())
        .map_or(PASS, |task| act(Action::Begin(task)))
}

fn is_due(now: &Situation, store: &StoreView, cluster: &Cluster) -> bool {
    let interval = now.settings.snapshot_interval;
    let mut usable = store.catalog.of(cluster.generation).filter(|snapshot| !now.memory.is_damaged(snapshot, false));
    let position = now.seen.quorum.as_ref().and_then(|list| list.position);
    let unchanged = usable.clone().any(|snapshot| Some(snapshot.name.position) == position);
    let recent = usable.any(|snapshot| now.seen.time.duration_since(snapshot.name.time).unsigned_abs() < interval);
    !store.catalog.committed.contains(&cluster.generation) || !unchanged && !recent
}

fn retention(now: &Situation, store: &StoreView, record: &Record, cluster: &Cluster) -> Option<Task> {
    if record.paused || record.restore.is_some() {
        return None;
    }
    let ttl = now.settings.snapshot_ttl;
    let undamaged = store.catalog.of(cluster.generation).filter(|snapshot| !now.memory.is_damaged(snapshot, false));
    let kept: Vec<&Snapshot> = undamaged.take(ALWAYS_KEPT).collect();
    let has_expired =
        |time: Timestamp| Duration::try_from(now.seen.time.duration_since(time)).is_ok_and(|age| age > ttl);
    // An earlier generation's last state is what undoes a restore, however long ago its snapshot was taken.
    let undoes = |snapshot: &Snapshot| {
        let generation = snapshot.name.generation;
        generation != cluster.generation
            && !has_expired(cluster.formed)
            && store.catalog.of(generation).next() == Some(snapshot)
    };
    let expendable = |snapshot: &&Snapshot| {
        !kept.is_empty() && !kept.contains(snapshot) && has_expired(snapshot.name.time) && !undoes(snapshot)
    };
    let expired: Vec<Snapshot> = store.catalog.snapshots.iter().filter(expendable).cloned().collect();
    // Nothing goes until what stays has been read back whole.
    if let Some(unverified) = kept.iter().find(|snapshot| !expired.is_empty() && !now.memory.sound.contains(snapshot)) {
        return Some(Task::Verify((*unverified).clone()));
    }
    let departed = store
        .reports
        .keys()
        .filter(|node| now.memory.held(&Condition::Departed((*node).clone())) > now.settings.unhealthy_member_ttl);
    let departed: Vec<String> = departed.cloned().collect();
    (!expired.is_empty() || !departed.is_empty()).then_some(Task::Expire(expired, departed))
}
