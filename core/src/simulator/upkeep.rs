//! Databases that bloat or silently diverge, and what is done about them.

use super::raft::each;
use super::world::World;
use crate::model::{Endpoint, Hashes, Id, Record};

impl World {
    pub fn wear(&mut self) {
        if !self.settings.has_journal() || !self.chance(20) {
            return;
        }
        let (diverges, pick) = (self.chance(300), self.rng.usize(..));
        let Some(raft) = self.rafts.last_mut() else { return };
        let voters: Vec<usize> = each(raft.last().voters).collect();
        if !diverges {
            raft.peers.iter_mut().for_each(|peer| peer.bloated = true);
        } else if voters.len() >= 3 && raft.peers.iter().all(|peer| !peer.diverged) {
            raft.peers[voters[pick % voters.len()]].diverged = true;
        }
        note!(self, "FAULT {}", if diverges { "a member may have diverged" } else { "the databases are bloated" });
    }

    pub fn hashes(&self, h: usize, members: &[(Id, Endpoint)]) -> Hashes {
        let answering =
            members.iter().filter_map(|(id, endpoint)| self.etcd_at(h, endpoint).filter(|it| self.id(*it) == *id));
        answering.map(|data| (self.id(data), self.rafts[data.raft].peers[data.peer].diverged.into())).collect()
    }

    /// Returns whether it is done.
    pub fn defragment(&mut self, h: usize, part: u32) -> Result<bool, &'static str> {
        let data = self.answering(h).ok_or("etcd does not answer")?;
        let cluster = self.store.record.content.valid().and_then(|record| record.cluster.as_ref());
        let another_has_the_turn = cluster.is_some_and(|cluster| {
            cluster.defragmenting.is_some_and(|id| id != self.id(data))
                && cluster.member(self.id(data)).is_some_and(|it| !cluster.is_lost(it))
        });
        if another_has_the_turn && !self.oracle.was_tampered && self.oracle.tampered.is_none() {
            self.fail(format!("n{h} defragments out of turn"));
        }
        self.rafts[data.raft].peers[data.peer].bloated &= part == 0;
        Ok(part > 0)
    }

    pub fn check_verdicts(&mut self, next: &Record) {
        let Some((cluster, r)) = next.cluster.as_ref().and_then(|it| Some((it, self.raft_of(it.generation)?))) else {
            return;
        };
        if self.rafts[r].peers.iter().any(|peer| cluster.corrupt.contains(&peer.id) && !peer.diverged) {
            self.fail("a sound member is called corrupt".to_owned());
        } else if !cluster.corrupt.is_empty() {
            self.coverage.count("corrupt member found");
        }
    }
}
