//! Defragmentation. A member answers nothing meanwhile, so the record gives the turn to one at a time.

use std::fmt;
use std::time::Duration;

use jiff::{Timestamp, civil::Time, tz::TimeZone};

use super::alarms::{quota_is_full, roomy_below};
use super::conditions::Condition;
use super::situation::Situation;
use super::{Action, Change, MAX_VOTERS, PASS, Probe, Rule, Task, Wait, act, wait};
use crate::cluster::{Cluster, Id, Member, Record, Role};

/// A turn that lasts longer is taken away, and its member judged like any other.
pub(super) const LONGEST_TURN: Duration = Duration::from_secs(30 * 60);
/// A busy cluster frees pages with each compaction, and would have its watches dropped as often.
const REST: Duration = Duration::from_secs(6 * 3600);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// A time of day in UTC, which may run over midnight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub from: Time,
    pub to: Time,
}

impl Window {
    fn holds(self, time: Timestamp) -> bool {
        let time = TimeZone::UTC.to_datetime(time).time();
        if self.from < self.to { self.from <= time && time < self.to } else { self.from <= time || time < self.to }
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.from.strftime("%H:%M"), self.to.strftime("%H:%M"))
    }
}

/// This node's last defragmentation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Defragmented {
    pub at: Duration,
    /// The database's size, and what was in use, as first seen afterwards.
    pub sizes: Option<(i64, i64)>,
    /// How many in a row were made while the quota stayed full.
    pub in_vain: u32,
}

impl Defragmented {
    /// Under a full quota. etcd counts a page as free only at its next write, and there is none. So any change to the
    /// file may have freed enough, and is worth a try, though ever more seldom.
    fn is_worth_repeating(self, uptime: Duration, sizes: (i64, i64), is_sure: bool) -> bool {
        let pause = Duration::from_secs(2 << self.in_vain.min(10)).min(LONGEST_PAUSE);
        let has_changed = self.sizes.is_some_and(|it| it != sizes);
        let rest = match (has_changed, is_sure) {
            (true, true) => Duration::ZERO,
            (true, false) | (false, true) => pause,
            // A compaction may have come between the defragmentation and the first look at its result.
            (false, false) => LONGEST_PAUSE,
        };
        self.at + rest <= uptime
    }
}

fn has_much_to_free(now: &Situation, probe: &Probe) -> bool {
    let (free, threshold) = (probe.database_size - probe.database_in_use, now.settings.upkeep.defrag_threshold);
    threshold > 0 && free.unsigned_abs() >= threshold && probe.is_a_third_free()
}

fn blocks_writes(now: &Situation, probe: &Probe) -> bool {
    quota_is_full(now) && probe.database_size >= roomy_below(now)
}

fn is_due(now: &Situation) -> bool {
    let Some(own) = now.own_probe().filter(|_| now.settings.defrag_is_safe) else { return false };
    let last = now.memory.defragmented;
    if !blocks_writes(now, own) {
        let has_rested = last.is_none_or(|last| last.at + REST <= now.seen.uptime);
        let is_in_window = now.settings.upkeep.defrag_window.is_none_or(|window| window.holds(now.seen.time));
        // Each attempt drops the member's watches, whether or not it succeeds.
        let keeps_failing = now
            .memory
            .failure(Task::Defragment.label())
            .is_some_and(|it| it.count > 1 && now.seen.uptime < it.at + REST);
        return has_much_to_free(now, own) && is_in_window && has_rested && !keeps_failing;
    }
    let is_sure = own.database_in_use < roomy_below(now) / 10 * 9;
    let compaction_had_its_turn = now.memory.held(&Condition::QuotaFull) >= Duration::from_secs(2);
    let sizes = (own.database_size, own.database_in_use);
    (is_sure || compaction_had_its_turn)
        && last.is_none_or(|last| last.is_worth_repeating(now.seen.uptime, sizes, is_sure))
}

fn is_calm(now: &Situation, record: &Record, cluster: &Cluster) -> bool {
    let is_sound = |member: &Member| {
        member.role == Role::Voter
            && now.is_healthy(member.id)
            && !cluster.is_lost(member)
            && !cluster.corrupt.contains(&member.id)
    };
    // A full quota has stopped the writes already, and must not wait for an instance that may never come.
    let is_whole = now.seen.fleet.as_ref().is_ok_and(|fleet| cluster.members.len() >= fleet.desired.min(MAX_VOTERS));
    cluster.members.iter().all(is_sound)
        && (is_whole || quota_is_full(now))
        && cluster.joiner.is_none()
        && record.restore.is_none()
        && !record.paused
        && !now.is_leaving()
}

pub(super) fn conditions(now: &Situation, record: &Record, cluster: &Cluster) -> impl Iterator<Item = Condition> {
    let wants_the_turn = cluster.defragmenting.is_none() && is_due(now) && is_calm(now, record, cluster);
    [
        (quota_is_full(now), Condition::QuotaFull),
        (wants_the_turn, Condition::WantsDefrag),
        (now.has_defrag_turn(), Condition::Draining),
    ]
    .into_iter()
    .filter_map(|(holds, condition)| holds.then_some(condition))
}

pub(super) fn tend(now: &Situation, record: &Record, cluster: &Cluster) -> Rule {
    let hand = |text: String, turn: Option<Id>| now.swap_members(record, text, |cluster| cluster.defragmenting = turn);
    let (own, name) = (now.own_member(cluster).map(|member| member.id), &now.seen.me.name);
    let may_go = is_due(now)
        && is_calm(now, record, cluster)
        && now.memory.backing_off(Task::Defragment.label(), LONGEST_PAUSE).is_none();
    let may_have_given_back = now.memory.failed_swap == record.sequence.checked_add(1);
    match cluster.defragmenting {
        Some(_) if now.seen.task == Some(Task::Defragment) => wait(Wait::Busy(Task::Defragment)),
        // A call that timed out or was cancelled does not stop etcd, which answers no read until it is done.
        Some(id) if Some(id) == own && now.seen.running.is_some() && !now.is_serving() => PASS,
        Some(id) if Some(id) == own && may_go && !may_have_given_back => take_turn(now, cluster),
        Some(id) if Some(id) == own => {
            let size = now.own_probe().map(|probe| bytesize::ByteSize(probe.database_size.unsigned_abs()));
            hand(
                format!(
                    "{name} is back in service{}",
                    size.map(|size| format!(", with a database of {size}")).unwrap_or_default()
                ),
                None,
            )
        }
        Some(id) => {
            let has_gone = cluster.member(id).is_none_or(|member| cluster.is_lost(member));
            let is_overdue = now.memory.held(&Condition::RecordAt(record.sequence)) >= LONGEST_TURN;
            if now.leads() && (has_gone || is_overdue) {
                hand(format!("{id} has not finished defragmenting"), None)
            } else {
                PASS
            }
        }
        None if may_go && now.seen.task.is_none() && now.is_serving() && !gives_way(now, cluster) => {
            hand(format!("{name} leaves service to be defragmented"), own)
        }
        None => PASS,
    }
}

/// The leader goes last. A follower that seems to need it takes the turn at its next look, unless it will not at all.
fn gives_way(now: &Situation, cluster: &Cluster) -> bool {
    let followers = cluster.members.iter().filter(|member| Some(member.id) != now.seen.running);
    let mut probes = followers.filter_map(|member| now.seen.probes.get(&member.id));
    now.leads()
        && probes.any(|probe| has_much_to_free(now, probe) || blocks_writes(now, probe))
        && now.memory.held(&Condition::WantsDefrag) < 2 * now.settings.check_interval + Duration::from_secs(3)
}

fn take_turn(now: &Situation, cluster: &Cluster) -> Rule {
    let heir = cluster.members.iter().find(|member| Some(member.id) != now.seen.running);
    if let Some(heir) = heir.filter(|_| now.leads()) {
        return act(Action::Ask(now.seen.me.endpoint.clone(), Change::MoveLeader(heir.id)));
    }
    // Clients have nowhere else to go, or wait for writes that only this brings back.
    let drain = if heir.is_none() || quota_is_full(now) { Duration::ZERO } else { now.settings.upkeep.defrag_drain };
    if now.memory.held(&Condition::Draining) < drain {
        return wait(Wait::Draining);
    }
    act(Action::Begin(Task::Defragment))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_may_run_over_midnight() {
        let open = |from: i8, to: i8| -> Vec<i64> {
            let window = Window { from: Time::constant(from, 0, 0, 0), to: Time::constant(to, 0, 0, 0) };
            (0..24).filter(|hour| window.holds(Timestamp::from_second(hour * 3600).unwrap())).collect()
        };
        assert_eq!(open(2, 4), [2, 3]);
        assert_eq!(open(23, 1), [0, 23]);
    }

    #[test]
    fn under_a_full_quota_even_a_file_that_seems_unchanged_is_tried_again() {
        let last = Defragmented { at: Duration::ZERO, sizes: Some((9, 9)), in_vain: 2 };
        let first_try =
            |sizes, is_sure| (0..1000).find(|at| last.is_worth_repeating(Duration::from_secs(*at), sizes, is_sure));
        assert_eq!([first_try((9, 1), true), first_try((9, 8), false)], [Some(0), Some(8)]);
        assert_eq!([first_try((9, 9), true), first_try((9, 9), false)], [Some(8), Some(600)]);
    }
}
