//! Members that disagree. The members' hashes decide, and never an alarm: a corrupt leader blames its followers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::situation::Situation;
use super::{Action, Alarm, AlarmKind, Change, PASS, Rule, Task, Wait, act, wait};
use crate::cluster::{Cluster, Id, Record, Role, majority};

/// How long a comparison stands for the members' data.
const FRESH_FOR: Duration = Duration::from_secs(30);

/// Each member's hash of its keys, at one revision. One that could not be asked is left out.
pub type Hashes = BTreeMap<Id, u32>;

#[derive(Clone, Debug)]
pub(super) struct Comparison {
    /// Those that had been raised before it began. None once they have changed: the same alarm may be raised again.
    pub alarms: Option<BTreeSet<Alarm>>,
    pub hashes: Hashes,
    pub at: Duration,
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

/// The comparison to make before a snapshot, unless the last one still stands.
pub(super) fn if_stale(now: &Situation, cluster: &Cluster) -> Option<Task> {
    let is_fresh = agreement(now).is_some()
        && now.memory.comparison.as_ref().is_some_and(|last| now.seen.uptime.saturating_sub(last.at) < FRESH_FOR);
    let members = voters(now).into_iter().filter(|id| now.seen.probes.contains_key(id));
    let members: Vec<_> = members.filter_map(|id| Some((id, cluster.member(id)?.seat.endpoint.clone()))).collect();
    (now.settings.upkeep.corruption_checks && !is_fresh && members.len() > 1)
        .then(|| Task::Compare(members, alarms(now)))
}

pub(super) fn may_back_up(now: &Situation) -> bool {
    let is_ours = |id: &Id| Some(*id) == now.seen.running;
    !now.is_corrupt()
        && match agreement(now) {
            Some(Agreement::All) if voters(now).len() > 1 => true,
            Some(Agreement::Outvoted(odd)) => !odd.iter().any(is_ours),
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

pub(super) fn report(now: &Situation) -> Rule {
    match agreement(now) {
        Some(Agreement::Split) => wait(Wait::Disagreement),
        _ if !alarms(now).is_empty() => wait(Wait::CorruptionAlarm),
        _ => PASS,
    }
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
