//! Auxiliary members, which stand in until enough regular ones have come, and then retire for good.
//!
//! An auxiliary retires by dismissing itself in the record. That takes them out one at a time, and outlasts its disk.

use std::time::Duration;

use crate::model::{Action, ActionKind, Cluster, EventKind, Member, Outcome, Record, Role, Task, Wait};
use crate::plan::backup::history::History;
use crate::plan::node::aside;
use crate::plan::shared::{PASS, Rule, Situation, act, exit, wait};
use crate::plan::upkeep::consistency::Consistency;
use crate::plan::upkeep::service::is_in_service;

/// The last run of `auxiliary-gate`.
#[derive(Clone, Debug)]
struct GateAnswer {
    at: Duration,
    /// Why the gate is closed, unless it succeeded.
    refusal: Option<String>,
}

#[derive(Debug, Default)]
pub struct Auxiliary {
    gate: Option<GateAnswer>,
}

impl Auxiliary {
    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome, uptime: Duration) {
        if let (ActionKind::Gate, Outcome::Done | Outcome::Declined(_)) = (action.kind(), outcome) {
            self.gate = Some(GateAnswer { at: uptime, refusal: outcome.objection() });
        }
    }

    pub fn retire_when_due(
        &self,
        situation: &Situation,
        consistency: &Consistency,
        record: &Record,
        cluster: &Cluster,
    ) -> Rule {
        if !is_due(situation, consistency, record, cluster) {
            return PASS;
        }
        let stands_for = 3 * situation.settings.check_interval.max(Duration::from_secs(1));
        match self.gate.as_ref().filter(|answer| situation.seen.uptime < answer.at + stands_for) {
            _ if !situation.settings.has_auxiliary_gate => {}
            Some(GateAnswer { refusal: None, .. }) => {}
            None if situation.seen.task.is_none() => return act(Action::Begin(Task::Gate)),
            Some(_) | None => return PASS,
        }
        let name = &situation.seen.me.name;
        situation.swap(record, EventKind::Membership, format!("the auxiliary {name} retires"), |next| {
            next.dismissed.insert(name.clone());
        })
    }

    pub fn report(&self, situation: &Situation, consistency: &Consistency, record: &Record, cluster: &Cluster) -> Rule {
        match self.gate.as_ref().and_then(|answer| answer.refusal.clone()) {
            Some(refusal) if is_due(situation, consistency, record, cluster) => wait(Wait::Gate(refusal)),
            _ => PASS,
        }
    }
}

fn is_due(situation: &Situation, consistency: &Consistency, record: &Record, cluster: &Cluster) -> bool {
    let stays = |member: &Member| member.role == Role::Voter && !record.dismissed.contains(&member.node.name);
    let is_sound_regular = |member: &&Member| {
        !member.node.auxiliary && situation.is_healthy(member.id) && !cluster.corrupt.contains(&member.id)
    };
    situation.seen.me.auxiliary
        && is_in_service(situation, consistency)
        && cluster.joiner.is_none()
        && cluster.members.iter().all(stays)
        && cluster.not_lost().filter(is_sound_regular).count() >= situation.settings.auxiliary_threshold
}

/// A retired auxiliary exits. What it has set aside goes first, and only while a quorum shows that the data lives on.
pub fn exit_once_retired(situation: &Situation, history: &History) -> Rule {
    let has_retired = situation.newest_record().is_some_and(|record| record.has_left(&situation.seen.me.name));
    // A repair waits for every listed node's report, and an older record does not say that this one has retired.
    let is_needed = situation.known_record.needed_repair();
    if !situation.seen.me.auxiliary || !has_retired || situation.data().is_some() || is_needed {
        return PASS;
    }
    match situation.newest_cluster() {
        Some(cluster) if situation.seen.disk.as_ref().is_ok_and(|disk| !disk.aside.is_empty()) => {
            aside::clear(situation, history, cluster)
        }
        _ => exit(None),
    }
}
