//! The end of a generation at an operator's request to restore.

use crate::model::{
    Action, ActionKind, Cluster, EventKind, Member, Outcome, Phase, Record, Rehearsal, StoreView, Task,
};
use crate::plan::shared::{ATTEMPTS, PASS, Retries, Rule, Situation, act};
use crate::plan::upkeep::users::access_for_next_generation;

#[derive(Debug, Default)]
pub struct Restores {
    /// How this node's last trial of a requested restore ended.
    rehearsal: Option<Rehearsal>,
}

impl Restores {
    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome, retries: &mut Retries) {
        let Action::Begin(Task::Rehearse(request, _)) = action else { return };
        let error = match outcome {
            Outcome::Failed(_) if retries.failures_of(ActionKind::Rehearse) < ATTEMPTS => return,
            Outcome::Failed(error) => Some(error.clone()),
            _ => outcome.objection(),
        };
        self.rehearsal = Some(Rehearsal { request: request.id, error });
        // The next request gets attempts of its own.
        retries.forget(ActionKind::Rehearse);
    }

    pub fn rehearsal(&self) -> Option<&Rehearsal> {
        self.rehearsal.as_ref()
    }

    /// Nothing stops for a restore until so many voters have tried it in private that the rest can have no quorum.
    pub fn answer_operator(
        &self,
        situation: &Situation,
        store: &StoreView,
        record: &Record,
        cluster: &Cluster,
    ) -> Rule {
        let Some(request) = &record.restore else { return PASS };
        if situation.seen.time >= request.expires {
            return situation.swap(
                record,
                EventKind::Operator,
                "the request to restore has expired".to_owned(),
                |next| next.restore = None,
            );
        }
        let Some(own) = self.rehearsal.as_ref().filter(|rehearsal| rehearsal.request == request.id) else {
            let task = Task::Rehearse(Box::new(request.clone()), access_for_next_generation(situation, store, record));
            return if situation.seen.task.as_ref() == Some(&task) { PASS } else { act(Action::Begin(task)) };
        };
        let agrees = |member: &Member| {
            member.node.name == situation.seen.me.name
                || situation.stored_report(&member.node.name).is_some_and(|report| report.has_rehearsed(request.id))
        };
        if own.error.is_some()
            || record.paused
            || cluster.some_set_has_quorum(|member| !cluster.is_lost(member) && !agrees(member))
        {
            return PASS;
        }
        let text = format!("restoring {}: generation {} stops", request.backup, cluster.generation.number);
        situation.swap(record, EventKind::Recovery, text, |next| next.phase = Phase::Restoring)
    }
}
