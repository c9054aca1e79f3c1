//! The end of a generation at an operator's request to restore.

use std::time::Duration;

use crate::model::{
    Action, ActionKind, Cluster, EventKind, Member, Outcome, Phase, Record, Rehearsal, Report, RestoreRequest,
    StoreView, Task,
};
use crate::plan::shared::{ATTEMPTS, Condition, PASS, Retries, Rule, Situation, act};
use crate::plan::upkeep::users::access_for_next_generation;

/// On top of two `check-interval`s, the time that a supervisor gets to notice a request.
const TO_NOTICE: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Restores {
    /// How this node's last trial of a requested restore ended.
    rehearsal: Option<Rehearsal>,
}

impl Restores {
    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome, retries: &mut Retries) {
        let Action::Begin(Task::Rehearse(request, ..)) = action else { return };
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

    /// Nothing stops for a restore until so many voters have tried it in private that the rest can have no quorum,
    /// and no other member objects or is still trying.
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
            let access = access_for_next_generation(situation, store, record);
            if matches!(&situation.seen.task, Some(Task::Rehearse(tried, with, _)) if **tried == *request && *with == access)
            {
                return PASS;
            }
            let task = Task::Rehearse(Box::new(request.clone()), access, last_uploads_to_try(situation, cluster));
            return act(Action::Begin(task));
        };
        let agrees = |member: &Member| {
            member.node.name == situation.seen.me.name
                || situation.stored_report(&member.node.name).is_some_and(|report| report.has_rehearsed(request.id))
        };
        if own.error.is_some()
            || record.paused
            || cluster.some_set_has_quorum(|member| !cluster.is_lost(member) && !agrees(member))
            || cluster.not_lost().any(|member| holds_back(situation, record, request, member))
        {
            return PASS;
        }
        let text = format!("restoring {}: generation {} stops", request.backup, cluster.generation.number);
        situation.swap(record, EventKind::Recovery, text, |next| next.phase = Phase::Restoring)
    }
}

/// One node tries the room in the store for all. If each did, they would take it from each other.
fn last_uploads_to_try(situation: &Situation, cluster: &Cluster) -> Option<usize> {
    let is_ours = |member: &Member| situation.data().is_some_and(|data| data.member == member.id);
    let answers =
        |member: &Member| situation.fresh_report(&member.node.name).and_then(Report::member) == Some(member.id);
    let first = cluster.not_lost().find(|member| is_ours(member) || answers(member));
    first.is_none_or(is_ours).then(|| cluster.not_lost().count())
}

/// Whether another member's node objects to the request, or may be about to.
fn holds_back(situation: &Situation, record: &Record, request: &RestoreRequest, member: &Member) -> bool {
    let name = &member.node.name;
    if *name == situation.seen.me.name {
        return false;
    }
    let live = situation.fresh_report(name);
    let mut answers = live.into_iter().chain(situation.stored_report(name)).filter_map(|it| it.rehearsal.as_ref());
    if let Some(answer) = answers.find(|answer| answer.request == request.id) {
        return answer.error.is_some();
    }
    let to_notice = situation.settings.check_interval.saturating_mul(2).saturating_add(TO_NOTICE);
    let may_yet_notice = situation.timers.true_for(&Condition::RecordAt(record.sequence)) < to_notice;
    live.is_some_and(|report| report.rehearsing == Some(request.id) || may_yet_notice)
}
