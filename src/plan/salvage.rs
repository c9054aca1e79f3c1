//! Data that will never run again: how much of it is uploaded, and when it may be deleted.
//!
//! A member's log can end in writes that it did not know to be committed. Some of those were acknowledged, and some,
//! on a deposed leader, were replaced by others. So that **tail** is applied only once the generation has ended, in
//! raft's own order of the survivors, and only if it agrees with what the store has by then.

use super::situation::Situation;
use super::{Action, Aside, PASS, Rule, Salvage, act, history, recovery};
use crate::cluster::{Cluster, OwnData, Phase, Reached, Record};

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
    let mut better = recovery::awaited_survivors(now, cluster);
    better.retain(|name| now.stored_report(name).and_then(|it| it.log_end).is_none_or(|end| end > contents.log_end));
    let others_may_commit = cluster.some_set_has_quorum(|member| !cluster.is_lost(member) && member.id != data.member);
    match record.phase {
        Phase::Recovering if better.is_empty() || now.seen.notices.disk_is_doomed() => TailUse::Apply,
        Phase::Recovering => TailUse::After(better),
        // This member's own stop has ended it, which the record hears of after the upload.
        Phase::Active if !others_may_commit && better.is_empty() => TailUse::Apply,
        _ => TailUse::Leave,
    }
}

/// A survivor that waits for its turn must not be taken for one that has gone quiet.
pub(super) fn awaits_its_turn(now: &Situation) -> bool {
    let waiting = now.data().filter(|data| data.retired.is_some() && !data.uploaded && now.memory.salvaged.is_some());
    waiting.zip(now.trusted()).is_some_and(|(data, record)| matches!(tail_use(now, record, data), TailUse::After(_)))
}

pub(super) fn task(record: Option<&Record>, data: &OwnData, with_tail: bool) -> Salvage {
    let ending = record.filter(|record| record.generation() == Some(data.generation)).and_then(|it| it.ending.as_ref());
    Salvage { generation: data.generation, with_tail, cause: ending.map(|ending| ending.cause) }
}

/// For data that a quorum at this revision has all of.
pub(super) fn with_quorum(now: &Situation, data: &OwnData, revision: i64) -> Aside {
    let revision = now.seen.contents.map_or(revision, |contents| contents.highest_revision.min(revision));
    Aside::WithQuorum(Reached { generation: data.generation, revision })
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
