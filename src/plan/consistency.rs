//! Members that disagree. The members' hashes decide, and never an alarm: a corrupt leader blames its followers.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Duration;

use super::memory::ATTEMPTS;
use super::situation::Situation;
use super::{Action, Alarm, AlarmKind, Change, PASS, Rule, Step, Task, Wait, act, wait};
use crate::cluster::{Cluster, Id, Record, Role, majority};

/// How long a comparison stands for the members' data.
const FRESH_FOR: Duration = Duration::from_secs(30);
/// Hashing is heavy, and a disagreement that only a person can end does not go away by itself.
const SPLIT_STANDS_FOR: Duration = Duration::from_secs(600);

/// Each member's hash of its keys, at one revision. One that could not be asked is left out.
pub type Hashes = BTreeMap<Id, u32>;

#[derive(Clone, Debug)]
pub(super) struct Comparison {
    /// Those that had been raised before it began. None once they have changed: the same alarm may be raised again.
    pub alarms: Option<BTreeSet<Alarm>>,
    pub asked: BTreeSet<Id>,
    pub hashes: Hashes,
    pub at: Duration,
    /// How many in a row, up to this one, have left out a member that was asked.
    pub incomplete: u32,
}

#[derive(Debug, PartialEq)]
pub enum Agreement {
    All,
    /// Those that answered agree.
    Some,
    /// A majority agrees, and these do not.
    Outvoted(BTreeSet<Id>),
    /// They differ, and no majority tells who is right.
    Split,
}

pub fn judge(hashes: &Hashes, voters: &BTreeSet<Id>) -> Agreement {
    let hashes = || hashes.iter().filter(|(id, _)| voters.contains(id));
    let votes = |hash: u32| hashes().filter(|(_, other)| **other == hash).count();
    let winner = hashes().map(|(_, hash)| *hash).max_by_key(|hash| votes(*hash));
    let odd: BTreeSet<Id> = hashes().filter(|(_, hash)| Some(**hash) != winner).map(|(id, _)| *id).collect();
    match winner.map_or(0, votes) {
        most if most == voters.len() => Agreement::All,
        _ if odd.is_empty() => Agreement::Some,
        most if most >= majority(voters.len()) => Agreement::Outvoted(odd),
        _ => Agreement::Split,
    }
}

/// By etcd's own list, since a majority of fewer than the true voters proves nothing.
fn voters(now: &Situation) -> BTreeSet<Id> {
    now.seen.quorum.iter().flat_map(|list| &list.members).filter(|it| !it.learner).map(|it| it.id).collect()
}

pub(super) fn alarms(now: &Situation) -> BTreeSet<Alarm> {
    now.alarms().filter(|alarm| alarm.kind == AlarmKind::Corrupt).collect()
}

fn agreement(now: &Situation) -> Option<Agreement> {
    let comparison = now.memory.comparison.as_ref().filter(|comparison| comparison.alarms == Some(alarms(now)))?;
    Some(judge(&comparison.hashes, &voters(now)))
}

/// The comparison to make before a snapshot or a join, unless the last one still stands.
pub(super) fn if_stale(now: &Situation, cluster: &Cluster) -> Option<Task> {
    comparison_due(now, cluster).filter(|_| now.settings.upkeep.corruption_checks)
}

/// Whether a majority of the voters holds the same data as our member. They are compared even with the checks off.
pub(super) fn confirm_with_majority(now: &Situation, cluster: &Cluster) -> ControlFlow<Step, bool> {
    if let Some(task) = comparison_due(now, cluster) {
        return if now.seen.task.is_none() { act(Action::Begin(task)) } else { PASS }.map_continue(|()| false);
    }
    let voters = voters(now);
    let hash_of = |id: &Id| now.memory.comparison.as_ref()?.hashes.get(id);
    let own = now.seen.running.and_then(|id| hash_of(&id));
    let agreeing = voters.iter().filter(|id| Some(**id) == now.seen.running || own.is_some() && hash_of(id) == own);
    ControlFlow::Continue(agreeing.count() >= majority(voters.len()))
}

fn comparison_due(now: &Situation, cluster: &Cluster) -> Option<Task> {
    let members = voters(now).into_iter().filter(|id| now.seen.probes.contains_key(id));
    let members: Vec<_> = members.filter_map(|id| Some((id, cluster.member(id)?.seat.endpoint.clone()))).collect();
    let stands = now.memory.comparison.as_ref().zip(agreement(now)).is_some_and(|(last, agreement)| {
        let lasts = if agreement == Agreement::Split { SPLIT_STANDS_FOR } else { FRESH_FOR };
        // In the end, a snapshot that could not be compared is better than none.
        let is_worth_repeating = agreement == Agreement::Some && (1..ATTEMPTS).contains(&last.incomplete);
        now.seen.uptime.saturating_sub(last.at) < lasts
            && members.iter().all(|(id, _)| last.asked.contains(id))
            && !is_worth_repeating
    });
    (!stands && members.len() > 1).then(|| Task::Compare(members, alarms(now)))
}

/// A newcomer copies the leader. Were that corrupt, the two would then outvote the sound member.
pub(super) fn before_joining(now: &Situation, cluster: &Cluster) -> Rule {
    match (if_stale(now, cluster), &now.seen.task) {
        (Some(_), Some(task)) => wait(Wait::Busy(task.clone())),
        (Some(task), None) => act(Action::Begin(task)),
        (None, _) => report_split(now),
    }
}

/// The record may not say so yet, as during a pause.
pub(super) fn is_outvoted(now: &Situation) -> bool {
    matches!(agreement(now), Some(Agreement::Outvoted(odd)) if now.seen.running.is_some_and(|id| odd.contains(&id)))
}

pub(super) fn may_back_up(now: &Situation) -> bool {
    !now.is_corrupt()
        && match agreement(now) {
            Some(Agreement::All) if voters(now).len() > 1 => true,
            Some(Agreement::Outvoted(_)) => !is_outvoted(now),
            Some(Agreement::Split) => false,
            _ => alarms(now).is_empty(),
        }
}

/// Each member compares once after its start, and the leader before a snapshot and for as long as there is doubt.
pub(super) fn check(now: &Situation, record: &Record, cluster: &Cluster) -> Rule {
    let agreement = agreement(now);
    if let (Some(Agreement::Outvoted(odd)), false) = (&agreement, record.paused) {
        let new: Vec<_> = odd.difference(&cluster.corrupt).filter_map(|id| cluster.member(*id)).collect();
        let texts: Vec<_> =
            new.iter().map(|it| format!("{} ({}) disagrees with the majority", it.seat.name, it.id)).collect();
        if !new.is_empty() {
            return now.swap_members(record, texts.join("; "), |cluster| cluster.corrupt.extend(odd));
        }
    }
    let is_settled = cluster.members.iter().all(|member| member.role == Role::Voter && now.is_healthy(member.id));
    let has_started = now.memory.comparison.is_none() && is_settled && cluster.joiner.is_none();
    let has_doubt = !alarms(now).is_empty() || agreement == Some(Agreement::Split);
    if now.is_serving()
        && now.seen.task.is_none()
        && (has_started || has_doubt && (now.leads() || agreement == Some(Agreement::Split)))
        && let Some(task) = if_stale(now, cluster)
    {
        return act(Action::Begin(task));
    }
    PASS
}

/// An alarm stops all writes, so it goes as soon as every voter that is left agrees.
pub(super) fn lift_alarms(now: &Situation) -> Rule {
    let all_agree = agreement(now) == Some(Agreement::All) && voters(now).len() > 1;
    match alarms(now).first().filter(|_| now.leads() && all_agree) {
        Some(alarm) => act(Action::Ask(now.seen.me.endpoint.clone(), Change::Disarm(*alarm))),
        None => PASS,
    }
}

pub(super) fn report_split(now: &Situation) -> Rule {
    if agreement(now) == Some(Agreement::Split) { wait(Wait::Disagreement) } else { PASS }
}

pub(super) fn report(now: &Situation) -> Rule {
    report_split(now)?;
    if alarms(now).is_empty() { PASS } else { wait(Wait::CorruptionAlarm) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_majority_of_all_voters_outvotes() {
        let judge = |hashes: &[u32], voters| {
            judge(&(0..).map(Id).zip(hashes.iter().copied()).collect(), &(0..voters).map(Id).collect())
        };
        assert_eq!(judge(&[7, 7, 7], 3), Agreement::All);
        assert_eq!(judge(&[7, 7, 9], 2), Agreement::All, "a former member has no say");
        assert_eq!([judge(&[7, 7], 3), judge(&[], 3)], [Agreement::Some, Agreement::Some]);
        assert_eq!(judge(&[9, 7, 7], 3), Agreement::Outvoted([Id(0)].into()));
        assert_eq!(judge(&[7, 8, 7, 9, 7], 5), Agreement::Outvoted([Id(1), Id(3)].into()));
        for (hashes, voters) in [(&[7, 9][..], 2), (&[7, 9], 3), (&[7, 8, 9], 3), (&[7, 7, 9], 5)] {
            assert_eq!(judge(hashes, voters), Agreement::Split, "{hashes:?} of {voters}");
        }
    }
}
