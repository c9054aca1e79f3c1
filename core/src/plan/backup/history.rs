//! One history: nothing is added to a generation's backups unless they are a past of the data that it comes from.
//!
//! A cluster that has served from older disks hands out the same revisions again, for other writes. It then goes on as
//! a new generation, and the store keeps the old history as it is.

use crate::model::{Action, ActionKind, Generation, Id, Outcome, OwnData, Task, Wait};
use crate::plan::shared::{PASS, Rule, Situation, act, wait};

/// Whose data `member/` is.
#[derive(Clone, Copy, Debug)]
pub struct DataIds {
    pub generation: Generation,
    pub cluster: Id,
    pub member: Id,
}

/// How the store's backups relate to what our etcd has served since it started.
#[derive(Debug, Default, PartialEq)]
enum Finding {
    #[default]
    Unchecked,
    /// The backups were a past of our member in this raft term.
    Ours { term: u64 },
    /// The backups are of another history, as this evidence shows. Only a restart of etcd ends this.
    Other(String),
}

#[derive(Debug, Default)]
pub struct History {
    /// The data that was last seen on the disk. A running etcd still has it when the disk cannot be read.
    data: Option<DataIds>,
    finding: Finding,
}

impl History {
    pub fn note_observation(&mut self, situation: &Situation) {
        if let Some(evidence) = self.evidence_of_going_back(situation) {
            self.note(Finding::Other(evidence));
        }
        if let Some(&OwnData { generation, cluster, member, .. }) = situation.data() {
            self.data = Some(DataIds { generation, cluster, member });
        }
    }

    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome) {
        match (action, outcome) {
            (_, Outcome::OtherHistory(evidence)) => self.note(Finding::Other(evidence.clone())),
            (&Action::Begin(Task::CheckHistory { term, .. }), Outcome::Done) => self.note(Finding::Ours { term }),
            (Action::StartEtcd(_), Outcome::Done) => self.finding = Finding::Unchecked,
            _ => {}
        }
    }

    fn note(&mut self, finding: Finding) {
        if !self.is_other() {
            self.finding = finding;
        }
    }

    /// A linearizable read cannot show less than was stored before it, unless the cluster has gone back.
    fn evidence_of_going_back(&self, situation: &Situation) -> Option<String> {
        let live = situation.seen.quorum.as_ref().filter(|_| situation.is_serving())?.revision;
        let stored = situation.seen.stored_revision(self.running_data(situation)?.generation);
        (stored > live).then(|| format!("it has revision {stored}, and the cluster has only {live}"))
    }

    /// The data that our etcd runs on.
    pub fn running_data(&self, situation: &Situation) -> Option<DataIds> {
        self.data.filter(|data| Some(data.member) == situation.seen.running)
    }

    /// The raft term in which the backups were last found to be a past of our member.
    pub fn checked_in(&self) -> Option<u64> {
        if let Finding::Ours { term } = self.finding { Some(term) } else { None }
    }

    pub fn is_ours(&self) -> bool {
        self.checked_in().is_some()
    }

    /// A follower that lags can be elected by members whose disks have gone back, without ever having stopped.
    pub fn is_ours_in_this_term(&self, situation: &Situation) -> bool {
        situation.own_probe().is_some_and(|probe| self.checked_in() == Some(probe.term))
    }

    pub fn evidence_of_another(&self) -> Option<&str> {
        if let Finding::Other(evidence) = &self.finding { Some(evidence) } else { None }
    }

    pub fn is_other(&self) -> bool {
        self.evidence_of_another().is_some()
    }

    /// The history is checked once for each start of etcd, and for each term in which it leads. That needs no record,
    /// since the journal goes on while the record is being repaired.
    pub fn check(&self, situation: &Situation) -> Rule {
        let is_due = self.needs_a_check(situation)
            && situation.may_write()
            && situation.seen.task.as_ref().is_none_or(Task::can_give_way)
            && situation.retries.backing_off(ActionKind::CheckHistory, situation.settings.check_interval).is_none();
        match (self.running_data(situation), situation.own_probe()) {
            (Some(data), Some(probe)) if is_due => {
                act(Action::Begin(Task::CheckHistory { generation: data.generation, term: probe.term }))
            }
            _ => PASS,
        }
    }

    fn needs_a_check(&self, situation: &Situation) -> bool {
        let is_outdated = situation.leads() && self.is_ours() && !self.is_ours_in_this_term(situation);
        (self.finding == Finding::Unchecked || is_outdated) && situation.is_serving()
    }

    pub fn report(&self, situation: &Situation) -> Rule {
        // The first failure is retried at once.
        let failure = situation.retries.failure(ActionKind::CheckHistory).filter(|failure| failure.count > 1);
        if let Some(failure) = failure.filter(|_| self.needs_a_check(situation)) {
            return wait(Wait::HistoryUnchecked(failure.error.clone()));
        }
        let evidence = self.evidence_of_another().filter(|_| situation.is_serving());
        evidence.map_or(PASS, |evidence| wait(Wait::OtherHistory(evidence.to_owned())))
    }
}
