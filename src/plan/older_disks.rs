//! Disks that are older than the store, as after a virtual machine's snapshot is put back.
//!
//! One such disk is a follower that lags, and cannot win an election. A quorum of them would elect a leader that lacks
//! committed writes, and cannot come about unless disks have gone back. So a node first says that its disk is older, then
//! reads what the others say, and only then starts etcd: of two that do so at once, at least one sees the other.

use super::situation::Situation;
use super::{PASS, Rule, Wait, history, recovery, wait};
use crate::cluster::{Cause, Cluster, Member, OlderDisk, Record};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Older {
    /// Our disk held no later revision when etcd was last stopped.
    revision: i64,
    /// This later one is known to be committed.
    committed: i64,
    /// Our report said so before this observation began.
    is_announced: bool,
}

impl Older {
    /// The state after this observation.
    pub fn after(now: &Situation) -> Option<Older> {
        let before = now.memory.older;
        // An etcd that runs can vote, whatever has become of its disk.
        if now.seen.running.is_some() {
            let has_caught_up = |it: &Older| now.own_probe().is_some_and(|probe| probe.revision >= it.committed);
            return before.filter(|it| !has_caught_up(it) && !now.is_serving());
        }
        let data = now.data().filter(|data| !data.provisional && data.retired.is_none())?;
        let revision = now.seen.contents.filter(|contents| contents.member == data.member)?.highest_revision;
        let before = before.filter(|_| now.memory.last_data.is_some_and(|(.., member)| member == data.member));
        let committed = history::stored_revision(now.seen, data.generation).max(before.map_or(0, |it| it.committed));
        (revision < committed).then_some(Older { revision, committed, is_announced: before.is_some() })
    }

    pub fn report(self, held_back: bool) -> OlderDisk {
        OlderDisk { revision: self.revision, held_back }
    }
}

/// Whether our own older disk makes a quorum with the others that `count`.
fn make_a_quorum(now: &Situation, cluster: &Cluster, counts: impl Fn(OlderDisk) -> bool) -> bool {
    let is_older = |member: &Member| {
        let report =
            now.seen.live.get(&member.seat.name).filter(|report| report.member().is_none_or(|id| id == member.id));
        now.own_member(cluster) == Some(member)
            || !cluster.is_lost(member) && report.and_then(|report| report.older_disk).is_some_and(&counts)
    };
    // The quorums of two voter sets overlap only if they differ by one member.
    if cluster.members.iter().filter(|member| member.role.is_changing()).count() <= 1 {
        cluster.some_set_has_quorum(is_older)
    } else {
        cluster.every_set_has_quorum(is_older)
    }
}

/// Whether our etcd must not run for now.
pub(super) fn holds_back(now: &Situation) -> bool {
    let cluster = now.newest_record().and_then(|record| record.cluster.as_ref());
    let Some((older, cluster)) = now.memory.older.zip(cluster).filter(|_| now.seen.quorum.is_none()) else {
        return false;
    };
    !older.is_announced && now.seen.running.is_none() || make_a_quorum(now, cluster, |_| true)
}

/// The store was listed before the others were asked, so they all lack a revision that a quorum had by then.
pub(super) fn answer(now: &Situation, record: &Record, cluster: &Cluster) -> Rule {
    let Some(Older { revision, committed, .. }) = now.memory.older.filter(|_| holds_back(now)) else { return PASS };
    if now.seen.running.is_none() && make_a_quorum(now, cluster, |disk| disk.held_back && disk.revision < committed) {
        recovery::wait_for_unsupervised(cluster)?;
        let proof = format!(
            "the disks of a quorum were older than the store (it had revision {committed}, and {} at most {revision})",
            now.seen.me.name
        );
        recovery::end(now, record, Cause::OlderDisks, proof)?;
    }
    wait(Wait::OlderDisk)
}
