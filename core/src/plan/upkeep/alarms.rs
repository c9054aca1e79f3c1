//! etcd's alarms: a full quota, and those that members have left behind. `consistency` has the corruption alarm.

use std::time::Duration;

use crate::model::{Action, AlarmKind, Change, Id, MemberList, Outcome, Probe, Task, Wait};
use crate::plan::shared::{PASS, Rule, Situation, act, wait};

/// Leases that expire go on making revisions while the quota is full.
const BETWEEN_COMPACTIONS: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Alarms {
    /// The revision that this node last compacted to, and when.
    compacted: Option<(i64, Duration)>,
}

impl Alarms {
    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome, uptime: Duration) {
        if let (Action::Begin(Task::Compact(revision)), Outcome::Done) = (action, outcome) {
            self.compacted = Some((*revision, uptime));
        }
    }

    /// The leader lifts the alarms that have no cause any more, and compacts a full database if it may.
    pub fn answer(&self, situation: &Situation, list: &MemberList) -> Rule {
        let Some(own) = situation.own_probe().filter(|_| situation.leads()) else { return PASS };
        let has_room = |probe: &Probe| probe.database_size < roomy_below(situation);
        let all_have_room =
            list.members.iter().all(|member| situation.seen.probes.get(&member.id).is_some_and(has_room));
        // etcd raises one in nobody's name when it cannot tell whose fault it is.
        let has_left = |member: Id| member != Id(0) && list.member(member).is_none();
        if let Some(alarm) =
            situation.alarms().find(|it| has_left(it.member) || it.kind == AlarmKind::NoSpace && all_have_room)
        {
            return act(Action::Ask(situation.seen.me.endpoint.clone(), Change::Disarm(alarm)));
        }
        let task = Task::Compact(own.revision);
        let is_new = |(revision, at): (i64, Duration)| {
            revision < own.revision && at + BETWEEN_COMPACTIONS <= situation.seen.uptime
        };
        if quota_is_full(situation)
            && situation.settings.upkeep.compact_when_full
            && situation.seen.probes.values().any(|probe| probe.database_in_use >= roomy_below(situation))
            && self.compacted.is_none_or(is_new)
            && situation.seen.task.is_none()
            && situation.retries.backing_off(task.kind(), BETWEEN_COMPACTIONS).is_none()
        {
            return act(Action::Begin(task));
        }
        PASS
    }
}

pub fn quota_is_full(situation: &Situation) -> bool {
    situation.alarms().any(|alarm| alarm.kind == AlarmKind::NoSpace)
}

/// Below this size, a database is far enough from its quota for writes to go on.
pub fn roomy_below(situation: &Situation) -> i64 {
    let quota = situation.settings.quota;
    (quota / 10 * 9).min(quota.saturating_sub(situation.settings.largest_request)).max(quota / 4)
}

pub fn report(situation: &Situation) -> Rule {
    if !quota_is_full(situation) {
        return PASS;
    }
    wait(Wait::QuotaFull {
        compacts: situation.settings.upkeep.compact_when_full,
        defragments: situation.settings.defrag_is_safe,
    })
}
