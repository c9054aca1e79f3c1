//! Whether the end of a stopped member's log is uploaded too.
//!
//! A member's log can end in writes that it did not know to be committed. Some of those were acknowledged, and some,
//! on a deposed leader, were replaced by others. So that **tail** is applied only once the generation has ended, in
//! raft's own order of the survivors, and only if it agrees with what the store has by then.

use super::survivors;
use crate::model::{Holding, OwnData, Phase, Record, Report};
use crate::plan::shared::Situation;

#[derive(Debug, PartialEq)]
pub enum TailUse {
    Apply,
    Leave,
    /// A better log has been uploaded whole, and has all of this one that can have been acknowledged.
    Covered,
    /// The other members may still commit or replace the tail. If they are lost instead, it is applied.
    Undecided,
    /// The tail waits until these survivors, whose logs may be better, have uploaded.
    After(Vec<String>),
}

pub fn tail_use(situation: &Situation, record: &Record, data: &OwnData) -> TailUse {
    let (Some(contents), Some(cluster)) = (situation.seen.contents.filter(|it| it.has_tail), &record.cluster) else {
        return TailUse::Leave;
    };
    if cluster.generation != data.generation {
        return TailUse::Apply;
    }
    let covers_ours = |report: &Report| {
        matches!(report.data, Holding::Data { generation, uploaded_whole: true, .. } if generation == data.generation)
            && report.log_end > Some(contents.log_end)
    };
    if situation.seen.store.iter().flat_map(|store| store.reports.values()).any(covers_ours) {
        return TailUse::Covered;
    }
    let log_end = |name: &String| situation.stored_report(name).and_then(|report| report.log_end);
    let mut better = survivors::awaited(situation, cluster);
    better.retain(|name| log_end(name).is_none_or(|end| end > contents.log_end));
    // Nobody knows how far the log of a voter without a supervisor goes.
    better.extend(
        cluster
            .unsupervised_voters()
            .map(|voter| voter.node.name.clone())
            .filter(|name| *name != situation.seen.me.name),
    );
    let cannot_wait = situation.seen.notices.disk_is_doomed();
    let is_alive = |name: &String| log_end(name).is_some() || situation.seen.live_reports.contains_key(name);
    let others_may_commit = cluster.some_set_has_quorum(|member| !cluster.is_lost(member) && member.id != data.member);
    match record.phase {
        // A deposed leader's tail would keep a better log out of the generation's backups.
        Phase::Recovering if cannot_wait && better.iter().any(is_alive) => TailUse::Leave,
        Phase::Recovering if cannot_wait || better.is_empty() => TailUse::Apply,
        Phase::Recovering => TailUse::After(better),
        // This member's own stop has ended it, which the record hears of after the upload.
        Phase::Active if !others_may_commit && better.is_empty() => TailUse::Apply,
        Phase::Active if situation.seen.quorum.is_none() && !cannot_wait && !situation.is_leaving() => {
            TailUse::Undecided
        }
        _ => TailUse::Leave,
    }
}
