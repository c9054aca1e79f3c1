//! One history: nothing is added to a generation's backups unless they are a past of the data that it comes from.
//!
//! A cluster that has served from older disks hands out the same revisions again, for other writes. It then goes on as
//! a new generation, and the store keeps the old history as it is.

use super::situation::Situation;
use super::{Action, Observation, PASS, Rule, Salvage, Task, Wait, act, consistency, recovery, wait};
use crate::cluster::{Cause, Cluster, EventKind, Generation, Record};

/// How the store's backups relate to what our etcd has served since it started.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum History {
    #[default]
    Unchecked,
    /// As of this raft term.
    Ours { term: u64 },
    /// With the evidence.
    Other(String),
}

/// How a database relates to its generation's backups.
#[derive(Clone, Debug, PartialEq)]
pub enum Relation {
    /// They are a past of it.
    Extends,
    /// It is a past of them.
    Precedes,
    /// They have come further, and nothing in them can be compared with its end.
    Unknown,
    /// They have other writes under the same revisions, as this evidence shows.
    Diverges(String),
}

impl Salvage {
    /// A deposed leader's log may end in writes that were never committed, and that others have replaced.
    pub fn must_drop_tail(&self, with_tail: &Relation) -> bool {
        self.with_tail
            && matches!(with_tail, Relation::Unknown | Relation::Diverges(_))
            && self.cause != Some(Cause::OtherHistory)
    }

    /// The folders that the data goes to, unless they have it.
    pub fn destinations(&self, relation: &Relation) -> Vec<Generation> {
        match (relation, self.cause) {
            (Relation::Diverges(_), _) | (Relation::Unknown, Some(Cause::OtherHistory)) => {
                vec![self.generation.diverged()]
            }
            // The alarm was false. Recovery looks among the diverged first, where a member that lags may put less.
            (Relation::Extends, _) if self.is_witness => vec![self.generation, self.generation.diverged()],
            // Someone may have put that disk back on purpose, and the backups of its time may have expired.
            (Relation::Precedes | Relation::Unknown, Some(Cause::OlderDisks | Cause::OtherHistory)) => {
                vec![self.generation, self.generation.rolled_back()]
            }
            _ => vec![self.generation],
        }
    }
}

/// The highest revision of the generation that the store held before etcd was asked, or 0.
pub(super) fn stored_revision(seen: &Observation, generation: Generation) -> i64 {
    let snapshot = seen.store.iter().filter_map(|store| store.catalog.of(generation).next());
    let journal = seen.audit.iter().flatten().filter(|tail| tail.generation == generation);
    snapshot.map(|it| it.name.position.revision).chain(journal.map(|tail| tail.highest())).max().unwrap_or(0)
}

/// A linearizable read cannot show less than was stored before it, unless the cluster has gone back.
pub(super) fn has_gone_back(now: &Situation) -> Option<History> {
    let live = now.seen.quorum.as_ref().filter(|_| now.is_serving())?.revision;
    let stored = stored_revision(now.seen, running_generation(now)?);
    (stored > live).then(|| History::Other(format!("it has revision {stored}, and the cluster has only {live}")))
}

fn running_generation(now: &Situation) -> Option<Generation> {
    now.memory.last_data.filter(|(.., member)| Some(*member) == now.seen.running).map(|(generation, ..)| generation)
}

/// The raft term in which the backups were last found to be a past of our member.
pub(super) fn checked_in(now: &Situation) -> Option<u64> {
    if let History::Ours { term } = now.memory.history { Some(term) } else { None }
}

pub(super) fn is_ours(now: &Situation) -> bool {
    checked_in(now).is_some()
}

pub(super) fn is_other(now: &Situation) -> bool {
    matches!(now.memory.history, History::Other(_))
}

/// A follower that lags can be elected by members whose disks have gone back, without ever having stopped.
pub(super) fn is_ours_in_this_term(now: &Situation) -> bool {
    now.own_probe().is_some_and(|probe| checked_in(now) == Some(probe.term))
}

/// Once for each start of etcd, and for each term in which it leads. It needs no record, since the journal goes on
/// while that is being repaired.
pub(super) fn check(now: &Situation) -> Rule {
    let is_outdated = now.leads() && is_ours(now) && !is_ours_in_this_term(now);
    let is_due = (now.memory.history == History::Unchecked || is_outdated)
        && now.is_serving()
        && now.may_write()
        && now.seen.task.as_ref().is_none_or(Task::can_give_way);
    let term = now.own_probe().map(|probe| probe.term).filter(|_| is_due);
    let task = running_generation(now).zip(term).map(|(generation, term)| Task::CheckHistory { generation, term });
    task.filter(|task| now.memory.backing_off(task.label(), now.settings.check_interval).is_none())
        .map_or(PASS, |task| act(Action::Begin(task)))
}

pub(super) fn answer(now: &Situation, record: &Record, cluster: &Cluster) -> Rule {
    match &now.memory.history {
        _ if !now.is_serving() || now.own_member(cluster).is_none() => PASS,
        History::Other(evidence) if !now.is_corrupt() => {
            // One member that differs from the store is corrupt, and is rebuilt alone.
            if !consistency::confirm_with_majority(now, cluster)? || recovery::has_unsupervised_voters(cluster) {
                return PASS;
            }
            let proof = format!("the store held another history than the cluster served ({evidence})");
            recovery::end(now, record, Cause::OtherHistory, proof)
        }
        // A recovery waits for its release, and the right disks have been put back meanwhile.
        History::Ours { .. } if record.ending.as_ref().is_some_and(|ending| ending.cause == Cause::OlderDisks) => now
            .swap(record, EventKind::Recovery, "the cluster serves, and needs no recovery".to_owned(), |next| {
                (next.ending, next.recovery_released) = (None, false);
            }),
        _ => PASS,
    }
}

pub(super) fn report(now: &Situation) -> Rule {
    match &now.memory.history {
        History::Other(evidence) if now.is_serving() => wait(Wait::OtherHistory(evidence.clone())),
        _ => PASS,
    }
}
