//! What has failed how often, and when it may be tried again.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Condition, Timers};
use crate::model::{Action, ActionKind, Observation, Outcome};

/// After this many failures in a row, nobody waits for a task any longer.
pub const ATTEMPTS: u32 = 3;
/// etcd counts as crash-looping until it has stayed up this long.
const STABLE_AFTER: Duration = Duration::from_secs(30);
const LONGEST_PAUSE_FOR_ETCD: Duration = Duration::from_secs(15);

/// The last of some failures in a row.
#[derive(Clone, Debug)]
pub struct Failure {
    pub count: u32,
    pub at: Duration,
    pub error: String,
}

impl Failure {
    fn after(before: Option<&Failure>, at: Duration, error: &str) -> Failure {
        Failure { count: before.map_or(0, |it| it.count).saturating_add(1), at, error: error.to_owned() }
    }

    /// The first retry is at once. Then the pause doubles, up to `longest`.
    fn is_too_recent(&self, uptime: Duration, longest: Duration) -> bool {
        let pause = Duration::from_millis(250 << self.count.min(16)).min(longest);
        self.count > 1 && uptime < self.at + pause
    }
}

#[derive(Debug, Default)]
pub struct Retries {
    uptime: Duration,
    actions: BTreeMap<ActionKind, Failure>,
    /// The times that etcd has ended without being told to.
    etcd: Option<Failure>,
    was_stopping: bool,
}

impl Retries {
    pub fn note_observation(&mut self, seen: &Observation, timers: &Timers) {
        if timers.true_for(&Condition::EtcdUp) >= STABLE_AFTER {
            self.etcd = None;
        }
        if seen.stopping != self.was_stopping {
            // The last upload gets attempts of its own.
            self.actions.clear();
        } else if seen.store.is_err() && !seen.stopping {
            // What failed for want of the store says nothing about our data.
            self.actions.retain(|kind, _| !kind.needs_the_store());
        }
        (self.uptime, self.was_stopping) = (seen.uptime, seen.stopping);
    }

    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome) {
        let kind = action.kind();
        match (kind, outcome) {
            // Unlike damage in what other tasks read, damage in a new snapshot may be gone the next time.
            (_, Outcome::Failed(error)) | (ActionKind::Snapshot, Outcome::Damaged(error)) => {
                self.actions.insert(kind, Failure::after(self.actions.get(&kind), self.uptime, error));
            }
            // Every failure so far was met with data that is gone now.
            (ActionKind::SetAside, _) => (self.actions, self.etcd) = (BTreeMap::new(), None),
            _ => self.forget(kind),
        }
    }

    pub fn note_etcd_exit(&mut self, how: &str) {
        self.etcd = Some(Failure::after(self.etcd.as_ref(), self.uptime, how));
    }

    pub fn forget(&mut self, kind: ActionKind) {
        self.actions.remove(&kind);
    }

    pub fn failure(&self, kind: ActionKind) -> Option<&Failure> {
        self.actions.get(&kind)
    }

    pub fn failures_of(&self, kind: ActionKind) -> u32 {
        self.failure(kind).map_or(0, |failure| failure.count)
    }

    pub fn last_error(&self, kind: ActionKind) -> Option<&str> {
        self.failure(kind).map(|failure| failure.error.as_str())
    }

    /// The action's last failure, if it is too soon to try again. No pause is longer than `longest`.
    pub fn backing_off(&self, kind: ActionKind, longest: Duration) -> Option<&Failure> {
        self.failure(kind).filter(|failure| failure.is_too_recent(self.uptime, longest))
    }

    pub fn etcd_failure(&self) -> Option<&Failure> {
        self.etcd.as_ref()
    }

    /// etcd's last crash, if it is too soon to start it again.
    pub fn etcd_backing_off(&self) -> Option<&Failure> {
        self.etcd_failure().filter(|failure| failure.is_too_recent(self.uptime, LONGEST_PAUSE_FOR_ETCD))
    }
}
