//! etcd's alarms: a full quota, and those that members have left behind. `consistency` has the corruption alarm.

use std::time::Duration;

use super::situation::Situation;
use super::{Action, AlarmKind, Change, MemberList, PASS, Probe, Rule, Task, Wait, act, consistency, wait};
use crate::cluster::Id;

/// Leases that expire go on making revisions while the quota is full.
const BETWEEN_COMPACTIONS: Duration = Duration::from_secs(30);

pub(super) fn quota_is_full(now: &Situation) -> bool {
    now.alarms().any(|alarm| alarm.kind == AlarmKind::NoSpace)
}

/// Below this size, a database is far enough from its quota for writes to go on.
pub(super) fn roomy_below(now: &Situation) -> i64 {
    let quota = now.settings.quota;
    (quota / 10 * 9).min(quota.saturating_sub(now.settings.largest_request)).max(quota / 4)
}

pub(super) fn answer(now: &Situation, list: &MemberList) -> Rule {
    consistency::lift_alarms(now)?;
    let Some(own) = now.own_probe().filter(|_| now.leads()) else { return PASS };
    let has_room = |probe: &Probe| probe.database_size < roomy_below(now);
    let all_have_room = list.members.iter().all(|member| now.seen.probes.get(&member.id).is_some_and(has_room));
    // etcd raises one in nobody's name when it cannot tell whose fault it is.
    let has_left = |member: Id| member != Id(0) && list.member(member).is_none();
    if let Some(alarm) = now.alarms().find(|it| has_left(it.member) || it.kind == AlarmKind::NoSpace && all_have_room) {
        return act(Action::Ask(now.seen.me.endpoint.clone(), Change::Disarm(alarm)));
    }
    let task = Task::Compact(own.revision);
    let is_new =
        |(revision, at): (i64, Duration)| revision < own.revision && at + BETWEEN_COMPACTIONS <= now.seen.uptime;
    if quota_is_full(now)
        && now.settings.upkeep.compact_when_full
        && now.seen.probes.values().any(|probe| probe.database_in_use >= roomy_below(now))
        && now.memory.compacted.is_none_or(is_new)
        && now.seen.task.is_none()
        && now.memory.backing_off(task.label(), BETWEEN_COMPACTIONS).is_none()
    {
        return act(Action::Begin(task));
    }
    PASS
}

pub(super) fn report(now: &Situation) -> Rule {
    consistency::report(now)?;
    if !quota_is_full(now) {
        return PASS;
    }
    wait(Wait::QuotaFull { compacts: now.settings.upkeep.compact_when_full, defragments: now.settings.defrag_is_safe })
}
