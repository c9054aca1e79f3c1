//! When our etcd must not run.

use crate::model::{Action, ActionKind, Disk, Files, Generation, Outcome, Phase, Record, Task, Wait};
use crate::plan::backup::history::History;
use crate::plan::shared::{ATTEMPTS, Condition, PASS, RecordStatus, Retries, Rule, Situation, Timers, act, wait};

#[derive(Debug, Default)]
pub struct Stops {
    /// Our etcd's files are gone, and the store has been offered a snapshot of what it still held in memory.
    has_offered_snapshot: bool,
}

impl Stops {
    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome, timers: &Timers, retries: &Retries) {
        let has_failed = matches!(outcome, Outcome::Failed(_) | Outcome::Damaged(_));
        let is_over = !has_failed || retries.failures_of(ActionKind::Snapshot) >= ATTEMPTS;
        if action.kind() == ActionKind::Snapshot && is_over {
            self.has_offered_snapshot = !timers.is_true(&Condition::EtcdUp);
        }
    }

    /// Stops an etcd whose files are gone, or whose member may no longer run.
    pub fn stop_if_barred(&self, situation: &Situation, history: &History, disk: &Disk) -> Rule {
        let Some(running) = situation.seen.running else { return PASS };
        let data = situation.data().filter(|data| data.member == running);
        // On its first start, etcd has written its files by the time that it answers.
        if data.is_none_or(|data| {
            (data.etcd_minor.is_some() || situation.own_probe().is_some()) && disk.files != Files::Whole
        }) {
            self.snapshot_before_stop(situation, history)?;
            return act(Action::StopEtcd);
        }
        let ours =
            |record: &&Record| situation.state().is_some_and(|state| state.record.deployment == record.deployment);
        match situation.newest_record().filter(ours).filter(|record| !may_run(situation, record)) {
            // Without a quorum no request can finish, and the recovery waits for this member's data.
            Some(record) if record.phase == Phase::Recovering && situation.seen.quorum.is_none() => {
                act(Action::StopEtcdQuickly)
            }
            Some(_) => act(Action::StopEtcd),
            None => PASS,
        }
    }

    /// Files that were deleted under a running etcd live on while it does, and may be the last copy.
    fn snapshot_before_stop(&self, situation: &Situation, history: &History) -> Rule {
        let record = match &situation.record_status {
            _ if situation.own_probe().is_none() || situation.is_corrupt() || self.has_offered_snapshot => return PASS,
            RecordStatus::Trusted(_, record) => *record,
            RecordStatus::Unknown(reason) => return wait(reason.clone()),
            RecordStatus::Doubted(_) | RecordStatus::OutOfScope(_) => return PASS,
        };
        // The files no longer say which generation the data is of, and under another's name it would be restored.
        let cluster = record
            .cluster
            .as_ref()
            .filter(|cluster| situation.seen.running.is_some_and(|id| cluster.member(id).is_some()));
        let folder = cluster.map(|cluster| folder_for(situation, history, cluster.generation));
        match (&situation.seen.task, folder) {
            (Some(task @ Task::Snapshot(..)), _) => wait(Wait::Busy(task.clone())),
            (_, Some(generation)) => act(Action::Begin(Task::Snapshot(generation, Box::new(record.clone())))),
            (_, None) => PASS,
        }
    }
}

/// Where a snapshot of our running etcd belongs.
fn folder_for(situation: &Situation, history: &History, generation: Generation) -> Generation {
    let is_behind = situation.own_probe().is_some_and(|own| own.revision < situation.seen.stored_revision(generation));
    if history.is_other() {
        generation.diverged()
    } else if is_behind && !history.is_ours() {
        // The disk may have gone back and served since, and the store may have nothing to compare its end with.
        generation.rolled_back()
    } else {
        generation
    }
}

/// Whether the data on our disk is that of a member of the running generation.
pub fn may_run(situation: &Situation, record: &Record) -> bool {
    // A stored record may be too old to act on, and still show that a later generation was committed.
    let has_ended = situation.seen.stored_record().is_some_and(|stored| {
        stored.deployment == record.deployment && stored.generation_number() > record.generation_number()
    });
    record.phase == Phase::Active
        && !has_ended
        && situation.data().is_some_and(|data| !data.provisional)
        && record.cluster.as_ref().is_some_and(|cluster| situation.own_member(cluster).is_some())
}

/// Whether the record alone shows that our running etcd must stop. This needs no disk.
pub fn record_has_given_up(situation: &Situation, history: &History) -> bool {
    let (Some(local), Some(data)) = (situation.local_record, history.running_data(situation)) else { return false };
    // Even a record that is too old to act on is right about what has ended.
    let stored = situation.seen.stored_record().filter(|stored| stored.deployment == local.deployment);
    let mut clusters = stored.into_iter().chain([local]).filter_map(|record| record.cluster.as_ref());
    clusters.any(|cluster| cluster.generation.number > data.generation.number || cluster.lost.contains(&data.member))
}
