//! Members that disagree. The members' hashes decide, and never an alarm: a corrupt leader blames its followers.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::Duration;

use crate::model::{
    Action, Alarm, AlarmKind, Change, Cluster, Hashes, Id, Outcome, Record, Role, Step, Task, Wait, majority,
};
use crate::plan::shared::{ATTEMPTS, Condition, PASS, Rule, Situation, act, wait};

/// How long a comparison stands for the members' data.
const FRESH_FOR: Duration = Duration::from_secs(30);
/// Hashing is heavy, and a disagreement that only a person can end does not go away by itself.
const SPLIT_STANDS_FOR: Duration = Duration::from_secs(600);
const NEXT_JOIN_WITHIN: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub enum Agreement {
    All,
    /// The voters that answered agree.
    Some,
    /// A majority agrees, and these do not.
    Outvoted(BTreeSet<Id>),
    /// The voters differ, and no majority tells who is right.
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

/// The voters by etcd's own list, since a majority of fewer than the true voters proves nothing.
fn voters(situation: &Situation) -> BTreeSet<Id> {
    situation.seen.quorum.iter().flat_map(|list| &list.members).filter(|it| !it.learner).map(|it| it.id).collect()
}

fn corruption_alarms(situation: &Situation) -> BTreeSet<Alarm> {
    situation.alarms().filter(|alarm| alarm.kind == AlarmKind::Corrupt).collect()
}

#[derive(Debug)]
struct Comparison {
    /// The corruption alarms from before the comparison. None once they have changed: one may be raised again.
    alarms: Option<BTreeSet<Alarm>>,
    asked: BTreeSet<Id>,
    hashes: Hashes,
    at: Duration,
    /// How many comparisons in a row, up to this one, have left out a member that was asked.
    incomplete: u32,
}

#[derive(Debug, Default)]
pub struct Consistency {
    /// The last comparison since our etcd started.
    last: Option<Comparison>,
}

impl Consistency {
    pub fn note_observation(&mut self, situation: &Situation) {
        if let Some(last) = self.last.as_mut().filter(|_| situation.seen.quorum.is_some()) {
            last.alarms.take_if(|before| *before != corruption_alarms(situation));
        }
    }

    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome, uptime: Duration) {
        match (action, outcome) {
            // Even a request that failed may have lifted the alarm.
            (Action::Ask(_, Change::Disarm(_)), _) => self.last.iter_mut().for_each(|last| last.alarms = None),
            (Action::StartEtcd(_), Outcome::Done) => self.forget_comparison(),
            (Action::Begin(Task::Compare(members, alarms)), Outcome::Compared(hashes)) => {
                let asked: BTreeSet<Id> = members.iter().map(|(id, _)| *id).collect();
                let before = self.last.as_ref().map_or(0, |last| last.incomplete % ATTEMPTS);
                let incomplete = if hashes.len() < asked.len() { before + 1 } else { 0 };
                let (alarms, hashes) = (Some(alarms.clone()), hashes.clone());
                self.last = Some(Comparison { alarms, asked, hashes, at: uptime, incomplete });
            }
            _ => {}
        }
    }

    pub fn forget_comparison(&mut self) {
        self.last = None;
    }

    /// Each member compares once after its start, and the leader before a snapshot and for as long as there is doubt.
    pub fn check(&self, situation: &Situation, record: &Record, cluster: &Cluster) -> Rule {
        let agreement = self.agreement(situation);
        if let (Some(Agreement::Outvoted(odd)), false) = (&agreement, record.paused) {
            let new: Vec<_> = odd.difference(&cluster.corrupt).filter_map(|id| cluster.member(*id)).collect();
            let texts: Vec<_> =
                new.iter().map(|it| format!("{} ({}) disagrees with the majority", it.node.name, it.id)).collect();
            if !new.is_empty() {
                return situation.swap_members(record, texts.join("; "), |cluster| cluster.corrupt.extend(odd));
            }
        }
        let is_settled =
            cluster.members.iter().all(|member| member.role == Role::Voter && situation.is_healthy(member.id));
        // A joiner has the members compared itself, and would wait while they all hash the same data again.
        let expects_a_join = situation.seen.fleet.as_ref().is_ok_and(|fleet| fleet.desired > cluster.members.len())
            && situation.timers.true_for(&Condition::RecordAt(record.sequence)) < NEXT_JOIN_WITHIN;
        let has_started = self.last.is_none() && is_settled && cluster.joiner.is_none() && !expects_a_join;
        let has_doubt = !corruption_alarms(situation).is_empty() || agreement == Some(Agreement::Split);
        if situation.is_serving()
            && situation.seen.task.is_none()
            && (has_started || has_doubt && (situation.leads() || agreement == Some(Agreement::Split)))
            && let Some(task) = self.if_stale(situation, cluster)
        {
            return act(Action::Begin(task));
        }
        PASS
    }

    /// An alarm stops all writes, so it goes as soon as every voter that is left agrees.
    pub fn lift_alarms(&self, situation: &Situation) -> Rule {
        let all_agree = self.agreement(situation) == Some(Agreement::All) && voters(situation).len() > 1;
        match corruption_alarms(situation).first().filter(|_| situation.leads() && all_agree) {
            Some(alarm) => act(Action::Ask(situation.seen.me.endpoint.clone(), Change::Disarm(*alarm))),
            None => PASS,
        }
    }

    /// A newcomer copies the leader. Were that corrupt, the two would then outvote the sound member.
    pub fn before_joining(&self, situation: &Situation, cluster: &Cluster) -> Rule {
        match (self.if_stale(situation, cluster), &situation.seen.task) {
            (Some(_), Some(task)) => wait(Wait::Busy(task.clone())),
            (Some(task), None) => act(Action::Begin(task)),
            (None, _) => self.report_split(situation),
        }
    }

    /// Whether a majority of the voters holds the same data as our member. They are compared even with the checks off.
    pub fn confirm_with_majority(&self, situation: &Situation, cluster: &Cluster) -> ControlFlow<Step, bool> {
        if let Some(task) = self.comparison_due(situation, cluster) {
            return if situation.seen.task.is_none() { act(Action::Begin(task)) } else { PASS }
                .map_continue(|()| false);
        }
        let voters = voters(situation);
        let hash_of = |id: &Id| self.last.as_ref()?.hashes.get(id);
        let own = situation.seen.running.and_then(|id| hash_of(&id));
        let agreeing =
            voters.iter().filter(|id| Some(**id) == situation.seen.running || own.is_some() && hash_of(id) == own);
        ControlFlow::Continue(agreeing.count() >= majority(voters.len()))
    }

    /// The comparison to make before a snapshot or a join, unless the last one still stands.
    pub fn if_stale(&self, situation: &Situation, cluster: &Cluster) -> Option<Task> {
        self.comparison_due(situation, cluster).filter(|_| situation.settings.upkeep.corruption_checks)
    }

    /// Whether a majority disagrees with our member. The record may not say so yet, as during a pause.
    pub fn is_outvoted(&self, situation: &Situation) -> bool {
        matches!(self.agreement(situation), Some(Agreement::Outvoted(odd)) if situation.seen.running.is_some_and(|id| odd.contains(&id)))
    }

    pub fn may_back_up(&self, situation: &Situation) -> bool {
        !situation.is_corrupt()
            && match self.agreement(situation) {
                Some(Agreement::All) if voters(situation).len() > 1 => true,
                Some(Agreement::Outvoted(_)) => !self.is_outvoted(situation),
                Some(Agreement::Split) => false,
                _ => corruption_alarms(situation).is_empty(),
            }
    }

    pub fn report_split(&self, situation: &Situation) -> Rule {
        if self.agreement(situation) == Some(Agreement::Split) { wait(Wait::Disagreement) } else { PASS }
    }

    pub fn report(&self, situation: &Situation) -> Rule {
        self.report_split(situation)?;
        if corruption_alarms(situation).is_empty() { PASS } else { wait(Wait::CorruptionAlarm) }
    }

    fn agreement(&self, situation: &Situation) -> Option<Agreement> {
        let comparison =
            self.last.as_ref().filter(|comparison| comparison.alarms == Some(corruption_alarms(situation)))?;
        Some(judge(&comparison.hashes, &voters(situation)))
    }

    fn comparison_due(&self, situation: &Situation, cluster: &Cluster) -> Option<Task> {
        let members = voters(situation).into_iter().filter(|id| situation.seen.probes.contains_key(id));
        let members: Vec<_> = members.filter_map(|id| Some((id, cluster.member(id)?.node.endpoint.clone()))).collect();
        let stands = self.last.as_ref().zip(self.agreement(situation)).is_some_and(|(last, agreement)| {
            let lasts = if agreement == Agreement::Split { SPLIT_STANDS_FOR } else { FRESH_FOR };
            // In the end, a snapshot that could not be compared is better than none.
            let is_worth_repeating = agreement == Agreement::Some && (1..ATTEMPTS).contains(&last.incomplete);
            situation.seen.uptime.saturating_sub(last.at) < lasts
                && members.iter().all(|(id, _)| last.asked.contains(id))
                && !is_worth_repeating
        });
        (!stands && members.len() > 1).then(|| Task::Compare(members, corruption_alarms(situation)))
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
