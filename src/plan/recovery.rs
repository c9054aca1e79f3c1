//! The end of a generation: by proof that its quorum is lost, or at an operator's request.

use std::time::Duration;

use super::conditions::Condition;
use super::situation::Situation;
use super::{Action, PASS, Rule, StoreView, Task, Wait, access, act, backups, formation, impostors, older_disks, wait};
use crate::cluster::{Cause, Cluster, Ending, EventKind, Holding, Member, Phase, Record, Report, Role};

/// Every start and every change of leader passes through a moment without a quorum, which calls for no operator.
const USUAL_ELECTION: Duration = Duration::from_secs(5);

fn names<'a>(members: impl Iterator<Item = &'a Member>) -> Vec<String> {
    members.map(|member| member.seat.name.clone()).collect()
}

pub(super) fn without_quorum(now: &Situation, record: &Record, cluster: &Cluster) -> Rule {
    let answers = |member: &&Member| now.seen.probes.contains_key(&member.id);
    // A node that serves knows better than the record, which it is about to correct.
    if cluster.quorum_possible() || now.seen.live.values().any(|report| report.serving) {
        give_up_own_vote(now, record, cluster)?;
        older_disks::answer(now, record, cluster)?;
        impostors::report(now, cluster)?;
        // Without data, etcd is not tried again until there is a quorum, so that is what the node waits for.
        if let Some(failure) = now.memory.etcd_failure().filter(|_| now.seen.running.is_none() && now.has_whole_data())
        {
            return wait(Wait::BackingOff { after: failure.error.clone() });
        }
        if now.memory.held(&Condition::NoQuorum) < USUAL_ELECTION {
            return wait(Wait::Election);
        }
        return wait(Wait::NoQuorum { silent: names(cluster.not_lost().filter(|member| !answers(member))) });
    }
    wait_for_unsupervised(cluster)?;
    end(now, record, Cause::QuorumLost, cluster.losses())
}

pub(super) fn unsupervised_voters(cluster: &Cluster) -> Vec<String> {
    names(cluster.not_lost().filter(|member| member.boot.is_none() && member.role == Role::Voter))
}

pub(super) fn has_unsupervised_voters(cluster: &Cluster) -> bool {
    !unsupervised_voters(cluster).is_empty()
}

pub(super) fn wait_for_unsupervised(cluster: &Cluster) -> Rule {
    if has_unsupervised_voters(cluster) { wait(Wait::Unsupervised(unsupervised_voters(cluster))) } else { PASS }
}

/// Begins a recovery. Members that still run then stop for good, as they do for a restore.
pub(super) fn end(now: &Situation, record: &Record, cause: Cause, proof: String) -> Rule {
    if record.paused {
        return PASS;
    }
    let is_held = now.settings.manual_recovery && !record.recovery_released;
    // The operator's command sees a lost quorum by itself, and the other causes only once they are in the record.
    if is_held && (cause == Cause::QuorumLost || record.ending.is_some()) {
        return wait(Wait::Release { since: proof });
    }
    let (number, verb) = (record.generation_number(), if is_held { "a recovery is needed" } else { "recovering" });
    let text = format!("{verb}: generation {number} ends, since {proof}");
    let by = record.ending.as_ref().and_then(|ending| ending.by.clone());
    let keeps_leases = record.ending.as_ref().is_some_and(|ending| ending.keeps_leases);
    now.swap(record, EventKind::Recovery, text, |next| {
        next.ending = Some(Ending { time: now.seen.time, cause, proof, by, keeps_leases });
        if !is_held {
            (next.phase, next.restore) = (Phase::Recovering, None);
        }
    })
}

fn give_up_own_vote(now: &Situation, record: &Record, cluster: &Cluster) -> Rule {
    if now.own_member(cluster).is_none() {
        return PASS;
    }
    if now.is_leaving() && now.memory.held(&Condition::NoQuorum) >= now.settings.recovery_wait {
        return now.retire(record, "it has left, with no quorum to remove it");
    }
    // A change that was cut short leaves two possible voter sets. If raft is stuck in the one without a quorum, the
    // other would hold off recovery for ever. Stopping for good turns the doubt into proof.
    if now.memory.held(&Condition::Stalemate) >= now.settings.unhealthy_member_ttl.max(now.settings.recovery_wait) {
        return now
            .retire(record, "a membership change was cut short, and the members that are left cannot elect a leader");
    }
    PASS
}

/// Nothing stops for a restore until so many voters have tried it in private that the rest can have no quorum.
pub(super) fn answer_operator(now: &Situation, store: &StoreView, record: &Record, cluster: &Cluster) -> Rule {
    let Some(request) = &record.restore else { return PASS };
    if now.seen.time >= request.expires {
        return now.swap(record, EventKind::Operator, "the request to restore has expired".to_owned(), |next| {
            next.restore = None
        });
    }
    let Some(own) = now.memory.rehearsal.as_ref().filter(|rehearsal| rehearsal.request == request.id) else {
        let task = Task::Rehearse(Box::new(request.clone()), access::for_next_generation(now, store, record));
        return if now.seen.task.as_ref() == Some(&task) { PASS } else { act(Action::Begin(task)) };
    };
    let agrees = |member: &Member| {
        member.seat.name == now.seen.me.name
            || now.stored_report(&member.seat.name).is_some_and(|report| report.has_rehearsed(request.id))
    };
    if own.error.is_some()
        || record.paused
        || cluster.some_set_has_quorum(|member| !cluster.is_lost(member) && !agrees(member))
    {
        return PASS;
    }
    let text = format!("restoring {}: generation {} stops", request.backup, cluster.generation.number);
    now.swap(record, EventKind::Recovery, text, |next| next.phase = Phase::Restoring)
}

pub(super) fn rebuild(now: &Situation, store: &StoreView, record: &Record, cluster: &Cluster) -> Rule {
    if cluster.quorum_possible() {
        return wait(Wait::VotersToStop(names(cluster.not_lost().filter(|member| member.role != Role::Learner))));
    }
    if record.claim.is_none() {
        let survivors = awaited_survivors(now, cluster);
        if !survivors.is_empty() {
            return wait(Wait::Survivors(survivors));
        }
        backups::mark_as_committed(store, record, cluster)?;
    }
    formation::form(now, store, record)
}

/// The nodes that may hold newer data than the store, and have not been quiet for `recovery.wait`.
pub(super) fn awaited_survivors(now: &Situation, cluster: &Cluster) -> Vec<String> {
    let uploaded = |report: &Report| match report.data {
        Holding::Data { generation, uploaded, .. } if generation == cluster.generation => Some(uploaded),
        _ => None,
    };
    // A node marks its own member as lost only after its upload, but an operator may have done it first.
    let holders = now.seen.live.values().filter(|report| uploaded(report).is_some()).map(|report| &report.name);
    let mut survivors: Vec<String> = cluster
        .not_lost()
        .filter(|member| member.boot.is_some())
        .map(|member| &member.seat.name)
        .chain(holders)
        .filter(|name| **name != now.seen.me.name)
        .filter(|name| now.stored_report(name).and_then(uploaded) != Some(true))
        .filter(|name| now.memory.held(&now.quiet(name)) < now.settings.recovery_wait)
        .cloned()
        .collect();
    survivors.sort();
    survivors.dedup();
    survivors
}
