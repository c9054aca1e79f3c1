//! An etcd that is to be stopped for SIGTERM, and whose files were deleted under it. They live on only while it runs.

use std::time::Duration;

use crate::model::{Action, ActionKind, Generation, Id, Outcome, Task, Wait};
use crate::plan::backup::history::History;
use crate::plan::shared::{ATTEMPTS, PASS, RecordStatus, Rule, Situation, act, wait};

/// How long the stop waits for a store that is down. The systemd unit allows three times as long.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub struct Rescue {
    /// The data that etcd was last known to have run on.
    data: Option<(Generation, Id)>,
    /// The generation of the data whose files were found gone, and when that was.
    needed: Option<(Generation, Duration)>,
    is_saved: bool,
}

impl Rescue {
    pub fn note_observation(&mut self, situation: &Situation) {
        let (seen, on_disk) = (situation.seen, situation.data());
        let has_files = situation.has_whole_data() && on_disk.map(|data| data.member) == seen.running;
        if let Some(data) = on_disk.filter(|data| data.etcd_minor.is_some() && Some(data.member) == seen.running) {
            self.data = Some((data.generation, data.member));
        }
        let running = self.data.filter(|(_, member)| Some(*member) == seen.running);
        if let Some((generation, _)) = running.filter(|_| seen.stopping && seen.disk.is_ok() && !has_files) {
            self.needed.get_or_insert((generation, seen.uptime));
        }
    }

    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome) {
        let is_stored = matches!(outcome, Outcome::Done | Outcome::OtherHistory(_));
        self.is_saved |= self.needed.is_some() && action.kind() == ActionKind::Snapshot && is_stored;
    }

    /// The generation of the data whose files were deleted under our etcd, if they were.
    pub fn generation(&self) -> Option<Generation> {
        self.needed.map(|(generation, _)| generation)
    }

    pub fn is_saved(&self) -> bool {
        self.is_saved
    }

    /// Passes once etcd may be stopped.
    pub fn take_snapshot(&self, situation: &Situation, history: &History) -> Rule {
        let Some((generation, since)) = self.needed else { return PASS };
        if self.is_saved || situation.is_corrupt() || situation.retries.failures_of(ActionKind::Snapshot) >= ATTEMPTS {
            return PASS;
        }
        if let Some(task @ Task::Snapshot(..)) = &situation.seen.task {
            return wait(Wait::Busy(task.clone()));
        }
        let folder = match history {
            _ if history.is_ours() => generation,
            _ if history.is_other() => generation.diverged(),
            // The disk may have gone back and served since.
            _ => generation.rolled_back(),
        };
        match &situation.record_status {
            RecordStatus::Trusted(_, record) if record.generation() == Some(generation) => {
                act(Action::Begin(Task::Snapshot(folder, Box::new((*record).clone()))))
            }
            RecordStatus::Unknown(reason) if situation.seen.uptime < since + PATIENCE => wait(reason.clone()),
            _ => PASS,
        }
    }
}
