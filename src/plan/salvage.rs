//! Data that will never run again: how much of it is uploaded, and when it may be deleted.
//!
//! A member's log can end in writes that it did not know to be committed. Some of those were acknowledged, and some,
//! on a deposed leader, were replaced by others. So that **tail** is applied only once the generation has ended, in
//! raft's own order of the survivors, and only if it agrees with what the store has by then.

use super::situation::Situation;
use super::{Action, Aside, PASS, Rule, Salvage, act, history, recovery};
use crate::cluster::{Cause, Cluster, Holding, OwnData, Phase, Reached, Record, Report};

/// An upload of what `member/` holds, since etcd last ran.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Salvaged {
    pub with_tail: bool,
    /// The generation's backups have all that was applied.
    pub is_whole: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum TailUse {
    Apply,
    Leave,
    /// A better log has been uploaded whole, and has all of this one that can have been acknowledged.
    Covered,
    /// The others may still commit or replace it. If they are lost instead, it is applied.
    Undecided,
    /// Not until these survivors, whose logs may be better, have uploaded.
    After(Vec<String>),
}

pub(super) fn tail_use(now: &Situation, record: &Record, data: &OwnData) -> TailUse {
    let (Some(contents), Some(cluster)) = (now.seen.contents.filter(|it| it.has_tail), &record.cluster) else {
        return TailUse::Leave;
    };
    if cluster.generation != data.generation {
        return TailUse::Apply;
    }
    let covers_ours = |report: &Report| {
        matches!(report.data, Holding::Data { generation, uploaded_whole: true, .. } if generation == data.generation)
            && report.log_end > Some(contents.log_end)
    };
    if now.seen.store.iter().flat_map(|store| store.reports.values()).any(covers_ours) {
        return TailUse::Covered;
    }
    let log_end = |name: &String| now.stored_report(name).and_then(|report| report.log_end);
    let mut better = recovery::awaited_survivors(now, cluster);
    better.retain(|name| log_end(name).is_none_or(|end| end > contents.log_end));
    // Nobody knows how far the log of a voter without a supervisor goes.
    better.extend(recovery::unsupervised_voters(cluster).into_iter().filter(|name| *name != now.seen.me.name));
    let cannot_wait = now.seen.notices.disk_is_doomed();
    let is_alive = |name: &String| log_end(name).is_some() || now.seen.live.contains_key(name);
    let others_may_commit = cluster.some_set_has_quorum(|member| !cluster.is_lost(member) && member.id != data.member);
    match record.phase {
        // A deposed leader's tail would keep a better log out of the generation's backups.
        Phase::Recovering if cannot_wait && better.iter().any(is_alive) => TailUse::Leave,
        Phase::Recovering if cannot_wait || better.is_empty() => TailUse::Apply,
        Phase::Recovering => TailUse::After(better),
        // This member's own stop has ended it, which the record hears of after the upload.
        Phase::Active if !others_may_commit && better.is_empty() => TailUse::Apply,
        Phase::Active if now.seen.quorum.is_none() && !cannot_wait && !now.is_leaving() => TailUse::Undecided,
        _ => TailUse::Leave,
    }
}

/// A survivor that waits for its turn must not be taken for one that has gone quiet.
pub(super) fn awaits_its_turn(now: &Situation) -> bool {
    let waiting = now.data().filter(|data| data.retired.is_some() && !data.uploaded && now.memory.salvaged.is_some());
    waiting.zip(now.trusted()).is_some_and(|(data, record)| matches!(tail_use(now, record, data), TailUse::After(_)))
}

pub(super) fn task(now: &Situation, record: Option<&Record>, data: &OwnData, with_tail: bool) -> Salvage {
    let ending = record.filter(|record| record.generation() == Some(data.generation)).and_then(|it| it.ending.as_ref());
    // A stop, a restore or a lost quorum can come before the record hears of the other history.
    let is_witness = history::is_other(now);
    let cause = if is_witness { Some(Cause::OtherHistory) } else { ending.map(|ending| ending.cause) };
    Salvage { generation: data.generation, with_tail, cause, is_witness }
}

/// For data that the store may lack a part of. `quorum` is the revision of a quorum that has all that counts of it.
pub(super) fn until_replaced(now: &Situation, record: &Record, data: &OwnData, quorum: Option<i64>) -> Aside {
    // Whoever restores gives up the writes that were under way.
    let is_given_up = record.phase == Phase::Restoring;
    let held = now.seen.contents.map(|it| if is_given_up { it.applied_revision } else { it.highest_revision });
    let revision = held.into_iter().chain(quorum).min();
    revision.map_or(Aside::Keep, |revision| Aside::UntilReplaced(Reached { generation: data.generation, revision }))
}

/// For a node that sees a quorum. The quorum that had the data when it was set aside may have been lost since.
pub(super) fn clear_aside(now: &Situation, cluster: &Cluster) -> Rule {
    let (Ok(disk), Some(list)) = (&now.seen.disk, &now.seen.quorum) else { return PASS };
    if disk.aside.is_empty() || now.is_serving() && !history::is_ours(now) {
        return PASS;
    }
    let is_replaced = |&Reached { generation, revision }: &Reached| {
        let origin = cluster.origin.iter().map(|origin| &origin.source.backup);
        let stored = now.seen.store.iter().filter_map(|store| store.catalog.of(generation).next());
        (origin.filter(|backup| backup.snapshot.generation == generation).map(|backup| backup.revision()))
            .chain(stored.map(|snapshot| snapshot.name.position.revision))
            .chain((cluster.generation == generation).then_some(list.revision))
            .any(|held| held >= revision)
    };
    act(if disk.aside.iter().flatten().all(is_replaced) { Action::DeleteAside } else { Action::KeepAside })
}
