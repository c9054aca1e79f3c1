//! What makes a join slow, or impossible: etcd's fixed waits, and a peer port that is blocked.

use super::host::Data;
use super::raft::has;
use super::world::{Millis, World};
use crate::model::{Intake, Wait};

/// etcd's request timeout, after which a member announces itself again.
pub const ANNOUNCES_AGAIN_AFTER: Millis = 7000;
/// How long the voters must have been connected before etcd accepts another member.
const CONNECTED_FOR: Millis = 5000;
/// A real cluster takes about 17 seconds. The model's nodes look less often.
const JOINS_WITHIN: Millis = 75_000;

impl World {
    /// Whether the peer is a new learner behind a firewall.
    pub fn is_blocked(&self, r: usize, peer: usize) -> bool {
        let (raft, it) = (&self.rafts[r], &self.rafts[r].peers[peer]);
        self.hosts[it.host].until.peer_port_blocked > self.now && it.logged == 0 && !has(raft.last().voters, peer)
    }

    pub fn admits_at_once(&self, Data { raft, peer }: Data) -> bool {
        self.hosts[self.rafts[raft].peers[peer].host].etcd.is_some_and(|etcd| etcd.admits_at_once)
    }

    pub fn is_too_soon_to_add(&self, r: usize) -> bool {
        self.rafts[r].last().voters.count_ones() > 1 && self.now < self.rafts[r].promoted_at + CONNECTED_FOR
    }

    pub fn intake(&self, h: usize) -> Option<Intake> {
        let Data { raft, peer } = self.hosts[h].etcd.filter(|_| self.answering(h).is_none())?.data;
        let (raft, logged) = (&self.rafts[raft], self.rafts[raft].peers[peer].logged);
        let intake = Intake { bytes: logged as u64, has_snapshot: logged > 0 && !raft.is_empty_start };
        (!has(raft.last().voters, peer)).then_some(intake)
    }

    /// A healthy cluster gets a node that cannot join, and then one that can.
    pub fn obstruct_a_join(&mut self) {
        if self.hosts.iter().any(|host| host.auxiliary) {
            return;
        }
        let (blocked, sound) = (self.hosts.len(), self.hosts.len() + 1);
        self.cloud.desired += 1;
        self.launch();
        self.hosts[blocked].until.peer_port_blocked = Millis::MAX;
        if !self.run_for(JOINS_WITHIN, |world| world.hosts[blocked].etcd.is_some()) {
            return;
        }
        self.cloud.desired += 1;
        self.launch();
        let votes = |world: &mut World| {
            world.hosts[sound].etcd.is_some_and(|it| has(world.rafts[it.data.raft].last().voters, it.data.peer))
        };
        let says_why = |world: &mut World| {
            matches!(
                world.hosts[blocked].supervisor.as_ref().and_then(|it| it.waits.as_ref()),
                Some(Wait::CannotJoin(_))
            )
        };
        if !self.run_for(JOINS_WITHIN, votes) {
            self.fail(format!("n{blocked} cannot join, and holds up n{sound}"));
        } else if !self.run_for(JOINS_WITHIN, says_why) {
            self.fail(format!("n{blocked} does not say why it cannot join"));
        }
        self.coverage.count("joined past a blocked node");
    }
}
