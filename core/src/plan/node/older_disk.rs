//! Disks that are older than the store, as after a virtual machine's snapshot is put back.
//!
//! One such disk is a follower that lags, and cannot win an election. A quorum of them would elect a leader that lacks
//! committed writes, and cannot come about unless disks have gone back. So a node first says that its disk is older,
//! then reads what the others say, and only then starts etcd: of two that do so at once, at least one sees the other.

use crate::model::{Cluster, Id, Member, OlderDisk};
use crate::plan::shared::Situation;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Older {
    /// Our disk held no later revision when etcd was last stopped.
    revision: i64,
    /// This later revision is known to be committed.
    committed: i64,
    /// Our report said that the disk is older before this observation began.
    is_announced: bool,
}

#[derive(Debug, Default)]
pub struct OlderDiskCheck {
    older: Option<Older>,
    /// The member whose data was last seen on the disk.
    member: Option<Id>,
}

impl OlderDiskCheck {
    pub fn note_observation(&mut self, situation: &Situation) {
        self.older = self.judge(situation);
        self.member = situation.data().map(|data| data.member).or(self.member);
    }

    fn judge(&self, situation: &Situation) -> Option<Older> {
        let before = self.older;
        // An etcd that runs can vote, whatever has become of its disk.
        if situation.seen.running.is_some() {
            let has_caught_up = |it: &Older| situation.own_probe().is_some_and(|probe| probe.revision >= it.committed);
            return before.filter(|it| !has_caught_up(it) && !situation.is_serving());
        }
        let data = situation.data().filter(|data| !data.provisional && data.stopped_for_good.is_none())?;
        let revision = situation.seen.contents.filter(|contents| contents.member == data.member)?.highest_revision;
        let before = before.filter(|_| self.member == Some(data.member));
        let committed = situation.seen.stored_revision(data.generation).max(before.map_or(0, |it| it.committed));
        (revision < committed).then_some(Older { revision, committed, is_announced: before.is_some() })
    }

    /// What our report says of the disk. `held_back` means that etcd is neither running nor being started.
    pub fn for_report(&self, held_back: bool) -> Option<OlderDisk> {
        self.older.map(|older| OlderDisk { revision: older.revision, held_back })
    }

    /// Whether our etcd must not run for now.
    pub fn holds_back(&self, situation: &Situation) -> bool {
        let (Some(older), Some(cluster), None) = (self.older, situation.newest_cluster(), &situation.seen.quorum)
        else {
            return false;
        };
        !older.is_announced && situation.seen.running.is_none() || make_a_quorum(situation, cluster, |_| true)
    }

    /// The proof that the disks of a quorum have gone back. The store was listed before the other nodes were asked, so
    /// they all lack a revision that a quorum had by then.
    pub fn proof(&self, situation: &Situation, cluster: &Cluster) -> Option<String> {
        let Older { revision, committed, .. } = self.older.filter(|_| situation.seen.running.is_none())?;
        make_a_quorum(situation, cluster, |disk| disk.held_back && disk.revision < committed).then(|| {
            format!(
                "the disks of a quorum were older than the store (it had revision {committed}, and {} at most {revision})",
                situation.seen.me.name
            )
        })
    }
}

/// Whether our own older disk makes a quorum with the others that `count`.
fn make_a_quorum(situation: &Situation, cluster: &Cluster, counts: impl Fn(OlderDisk) -> bool) -> bool {
    let is_older = |member: &Member| {
        let report = situation
            .seen
            .live_reports
            .get(&member.node.name)
            .filter(|report| report.member().is_none_or(|id| id == member.id));
        situation.own_member(cluster) == Some(member)
            || !cluster.is_lost(member) && report.and_then(|report| report.older_disk).is_some_and(&counts)
    };
    // The quorums of two voter sets overlap only if they differ by one member.
    if cluster.members.iter().filter(|member| member.role.is_changing()).count() <= 1 {
        cluster.some_set_has_quorum(is_older)
    } else {
        cluster.every_set_has_quorum(is_older)
    }
}
