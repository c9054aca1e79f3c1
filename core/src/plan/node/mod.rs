//! The node's own etcd and its files: when it runs, when it must not, and what becomes of its data then.
//!
//! Stopping and starting come first and need no store, so that a member restarts on its own data in any outage.
//! This group depends on `backup` and `upkeep`.

pub mod aside;
mod last_upload;
mod local_state;
pub mod older_disk;
mod refusals;
mod rescue;
pub mod revision;
mod start;
mod stop;
pub mod survivors;
mod tail;

use std::time::Duration;

use self::last_upload::LastUploads;
use self::older_disk::OlderDiskCheck;
use self::rescue::Rescue;
use self::revision::LastRevision;
use self::start::Starts;
use self::stop::Stops;
use crate::model::{Action, ActionKind, Aside, Files, Id, Outcome, Step, Task, Wait};
use crate::plan::backup::history::History;
use crate::plan::shared::{ATTEMPTS, Condition, PASS, Retries, Rule, Situation, Timers, act, wait};

/// etcdutl shows no progress, so a running task counts as progress until it has run for this long.
const LONGEST_WORK: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, Default)]
pub struct NodeRules {
    pub older_disk: OlderDiskCheck,
    pub revision: LastRevision,
    starts: Starts,
    stops: Stops,
    last_upload: LastUploads,
    rescue: Rescue,
    /// The member whose data was on the disk when that could last be read.
    member_on_disk: Option<Id>,
    progress: u64,
}

impl NodeRules {
    pub fn conditions(&self, situation: &Situation) -> Vec<Condition> {
        let seen = situation.seen;
        let is_up = situation.own_probe().is_some()
            && situation.has_whole_data()
            && situation.data().map(|data| data.member) == seen.running;
        let is_awaited = |task: &Task| {
            matches!(task, Task::LastUpload(_))
                || task.is_exclusive() && situation.retries.failures_of(task.kind()) < ATTEMPTS
        };
        let is_working = seen.task.as_ref().is_some_and(is_awaited) || self.last_upload.awaits_its_turn(situation);
        let mut conditions = survivors::conditions(situation);
        conditions.extend(is_up.then_some(Condition::EtcdUp));
        conditions.extend(is_working.then_some(Condition::Working));
        conditions
    }

    pub fn note_observation(&mut self, situation: &Situation) {
        self.older_disk.note_observation(situation);
        self.revision.note_observation(situation);
        self.rescue.note_observation(situation);
        // A volume may have been mounted over the data that was checked or uploaded.
        let member = situation.data().map(|data| data.member);
        if situation.seen.disk.is_ok() && std::mem::replace(&mut self.member_on_disk, member) != member {
            (self.starts, self.last_upload) = Default::default();
        }
        let makes_progress = match situation.timers.is_true(&Condition::Working) {
            true => situation.timers.true_for(&Condition::Working) < LONGEST_WORK,
            // A survivor whose upload fails still has the data, so recovery waits for it.
            false => situation.retries.failure(ActionKind::LastUpload).is_some(),
        };
        if makes_progress {
            self.progress = self.progress.max(situation.seen.uptime.as_secs());
        }
    }

    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome, timers: &Timers, retries: &mut Retries) {
        // All that was known of the data at rest is outdated once etcd has run on it.
        if let (Action::StartEtcd(_), Outcome::Done) = (action, outcome) {
            (self.starts, self.stops, self.last_upload) = Default::default();
            retries.forget(ActionKind::LastUpload);
        }
        self.starts.note_outcome(action, outcome);
        self.stops.note_outcome(action, outcome, timers, retries);
        self.last_upload.note_outcome(action, outcome);
        self.rescue.note_outcome(action, outcome);
    }

    /// A number that rises while this node works on something that others wait for.
    pub fn progress(&self) -> u64 {
        self.progress
    }

    pub fn look_after_data(&self, situation: &Situation, history: &History) -> Rule {
        let disk = match &situation.seen.disk {
            Ok(disk) => disk,
            Err(_) if stop::record_has_given_up(situation, history) => return act(Action::StopEtcd),
            Err(error) => return wait(Wait::Disk(error.clone())),
        };
        self.stops.stop_if_barred(situation, history, disk)?;
        if let Some(task) = situation.seen.task.as_ref().filter(|task| task.is_exclusive()) {
            return wait(Wait::Busy(task.clone()));
        }
        refusals::refuse_foreign_data(situation, disk)?;
        if let Some(expected) = situation.missing_mount() {
            return wait(Wait::Mount { expected: expected.to_owned(), found: situation.seen.me.mount.clone() });
        }
        let (Some(state), Some(record)) = (&disk.state, situation.newest_record()) else { return PASS };
        let rule = match &state.data {
            Some(data) if data.provisional => local_state::settle_provisional(situation, record, data),
            Some(data) if !stop::may_run(situation, record) => {
                self.last_upload.wind_up(situation, history, disk, record, data)
            }
            Some(data) => match (situation.seen.running, self.older_disk.holds_back(situation)) {
                (None, false) => self.starts.start(situation, disk, record, data),
                (Some(_), true) => act(Action::StopEtcd),
                (Some(_), false) | (None, true) => PASS,
            },
            // Setting aside was cut short, or a directory was put back by hand.
            None if disk.files != Files::Missing => act(Action::SetAside(Aside::Keep)),
            None => PASS,
        };
        // Data that cannot be moved stays where it is, barred. The node goes on with all that needs no new data.
        if disk.unfit.is_none() || !matches!(rule, Rule::Break(Step::Act(Action::SetAside(_)))) {
            rule?;
        }
        local_state::keep_current(situation, state, record)
    }

    /// Decides every step once the supervisor has been told to stop.
    pub fn shut_down(&self, situation: &Situation, history: &History) -> Rule {
        if situation.seen.running.is_some() {
            self.rescue.take_snapshot(situation, history)?;
            return act(Action::StopEtcd);
        }
        self.last_upload.upload_and_exit(situation, history, &self.rescue)
    }
}
