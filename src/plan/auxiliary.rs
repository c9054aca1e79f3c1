//! Auxiliary members, which stand in until enough regular ones have come, and then retire for good.
//!
//! One retires by dismissing itself in the record. That takes them out one at a time, and outlasts its disk.

use std::time::Duration;

use super::situation::Situation;
use super::{Action, Fleet, Instance, PASS, Rule, Task, Wait, act, exit, salvage, wait};
use crate::cluster::{Cluster, EventKind, Member, Record, Role};

/// The last run of `auxiliary-gate`.
#[derive(Clone, Debug)]
pub(super) struct GateAnswer {
    pub at: Duration,
    /// None: it succeeded.
    pub refusal: Option<String>,
}

pub fn has_retired(record: &Record, name: &str) -> bool {
    record.dismissed.contains(name) && record.members().iter().all(|member| member.seat.name != name)
}

impl Fleet {
    /// A retired auxiliary may stay on the list. It is neither missed nor waited for.
    pub fn without_retired(mut self, record: Option<&Record>) -> Fleet {
        let is_gone = |it: &Instance| it.auxiliary && record.is_some_and(|record| has_retired(record, &it.name));
        let listed = self.instances.len();
        self.instances.retain(|instance| !is_gone(instance));
        self.desired = self.desired.saturating_sub(listed - self.instances.len());
        self
    }
}

fn is_due(now: &Situation, record: &Record, cluster: &Cluster) -> bool {
    let stays = |member: &Member| member.role == Role::Voter && !record.dismissed.contains(&member.seat.name);
    let is_sound_regular =
        |member: &&Member| !member.seat.auxiliary && now.is_healthy(member.id) && !cluster.corrupt.contains(&member.id);
    now.seen.me.auxiliary
        && now.in_service()
        && cluster.joiner.is_none()
        && cluster.members.iter().all(stays)
        && cluster.not_lost().filter(is_sound_regular).count() >= now.settings.auxiliary_threshold
}

pub(super) fn retire_when_due(now: &Situation, record: &Record, cluster: &Cluster) -> Rule {
    if !is_due(now, record, cluster) {
        return PASS;
    }
    let stands_for = 3 * now.settings.check_interval.max(Duration::from_secs(1));
    match now.memory.gate.as_ref().filter(|answer| now.seen.uptime < answer.at + stands_for) {
        _ if !now.settings.has_auxiliary_gate => {}
        Some(GateAnswer { refusal: None, .. }) => {}
        None if now.seen.task.is_none() => return act(Action::Begin(Task::Gate)),
        Some(_) | None => return PASS,
    }
    let name = &now.seen.me.name;
    now.swap(record, EventKind::Membership, format!("the auxiliary {name} retires"), |next| {
        next.dismissed.insert(name.clone());
    })
}

pub(super) fn report(now: &Situation, record: &Record, cluster: &Cluster) -> Rule {
    match now.memory.gate.as_ref().and_then(|answer| answer.refusal.clone()) {
        Some(refusal) if is_due(now, record, cluster) => wait(Wait::Gate(refusal)),
        _ => PASS,
    }
}

/// What it has set aside goes only while a quorum shows that the data lives on.
pub(super) fn finish(now: &Situation) -> Rule {
    let has_retired = now.newest_record().is_some_and(|record| has_retired(record, &now.seen.me.name));
    // A repair waits for every listed node's report, and an older record does not say that this one has retired.
    let is_needed = now.memory.in_doubt;
    if !now.seen.me.auxiliary || !has_retired || now.data().is_some() || is_needed {
        return PASS;
    }
    match now.newest_record().and_then(|record| record.cluster.as_ref()) {
        Some(cluster) if now.seen.disk.as_ref().is_ok_and(|disk| !disk.aside.is_empty()) => {
            salvage::clear_aside(now, cluster)
        }
        _ => exit(None),
    }
}
