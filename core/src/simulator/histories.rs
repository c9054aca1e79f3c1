//! Disks that go back to an earlier state, deposed leaders' logs, and the diverging histories that both can lead to.

use super::host::{Data, Host};
use super::node::Supervisor;
use super::raft::{each, has};
use super::store::Write;
use super::world::{Late, Millis, World};
use crate::model::{Backup, Contents, Generation, LocalState, Outcome, Relation};

/// One of a generation's histories. The default is the one that it began with.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Branch(usize);

struct Fork {
    from: Branch,
    /// The last revision that the two share.
    revision: i64,
    /// When it was made, if it is a deposed leader's tail, which no client has seen.
    uncommitted_at: Option<Millis>,
}

#[derive(Default)]
pub struct Branches(Vec<Fork>);

impl Branches {
    fn add(&mut self, fork: Fork) -> Branch {
        self.0.push(fork);
        Branch(self.0.len())
    }

    fn fork_of(&self, branch: Branch) -> Option<&Fork> {
        self.0.get(branch.0.checked_sub(1)?)
    }

    /// The branch on which this one's revision was written.
    fn writer(&self, branch: Branch, revision: i64) -> Branch {
        self.fork_of(branch)
            .filter(|fork| revision <= fork.revision)
            .map_or(branch, |it| self.writer(it.from, revision))
    }

    pub fn agree(&self, one: Branch, other: Branch, up_to: i64) -> bool {
        self.writer(one, up_to) == self.writer(other, up_to)
    }
}

/// A copy of a host's disk.
pub struct Image {
    state: LocalState,
    data: Data,
    logged: usize,
    applied: usize,
}

impl World {
    pub fn take_images(&mut self) {
        if !self.chance(100) {
            return;
        }
        for host in &mut self.hosts {
            host.image = host.volume.state.clone().zip(host.volume.usable()).map(|(state, data)| {
                let peer = &self.rafts[data.raft].peers[data.peer];
                Image { state, data, logged: peer.logged, applied: peer.applied }
            });
        }
    }

    /// Only within one membership, and to a member that has not stopped for good: a lost member that votes again
    /// is outside G1.
    fn can_roll_back(&self, h: usize, image: &Image) -> bool {
        let (volume, raft) = (&self.hosts[h].volume, &self.rafts[image.data.raft]);
        let membership = |index: usize| raft.log.get(index).map(|entry| (entry.members, entry.voters));
        volume.usable() == Some(image.data)
            && volume
                .state
                .as_ref()
                .is_some_and(|state| (&state.owner, &state.data) == (&image.state.owner, &image.state.data))
            && image.state.data.as_ref().is_some_and(|data| data.stopped_for_good.is_none())
            && image.state.record.members() == volume.state.as_ref().map_or(&[][..], |state| state.record.members())
            && raft.ended_at.is_none()
            && membership(image.applied) == membership(raft.log.len() - 1)
    }

    pub fn roll_back(&mut self, mut victims: Vec<usize>, until: Millis) {
        if self.rng.bool() {
            victims.truncate(self.rng.usize(1..=2));
        }
        let store_is_away = self.chance(400);
        for h in victims {
            let Some(image) = self.hosts[h].image.take().filter(|image| self.can_roll_back(h, image)) else { continue };
            let raft = &mut self.rafts[image.data.raft];
            let peer = &mut raft.peers[image.data.peer];
            (peer.logged, peer.applied, peer.uncommitted) = (image.logged, image.applied, None);
            raft.rolled_back_at = Some(self.now);
            let revision = raft.logged_revision(image.data.peer);
            note!(self, "FAULT n{h}'s disk goes back to revision {revision}; the store is away: {store_is_away}");
            let diverged = self.rafts[image.data.raft].generation.diverged();
            if self.store.sound_of(diverged).any(|(name, _)| name.position.revision > revision) {
                self.excuse("limit: disks go back again, behind a history that has been filed apart");
            }
            self.hosts[h].volume.state = Some(image.state);
            let restart_at = self.after(500..3000);
            self.kill(h, restart_at);
            if store_is_away {
                self.hosts[h].until.no_store = until;
                self.trouble(h, until);
            }
            // Putting a disk back takes longer than a request can be under way.
            self.late.retain(|(_, late)| !matches!(late, Late::Write(Write::Snapshot(..) | Write::Segment(..))));
        }
    }

    pub fn contents(&self, data: Data) -> Contents {
        let (raft, peer) = (&self.rafts[data.raft], &self.rafts[data.raft].peers[data.peer]);
        let log_end = raft.log_end(data.peer);
        let is_blank = peer.logged == 0 && !has(raft.view(data.peer).members, data.peer);
        let highest_revision = raft.logged_revision(data.peer) + (log_end.index - peer.logged as u64) as i64;
        Contents {
            cluster: raft.cluster,
            member: peer.id,
            applied_revision: if is_blank { 1 } else { raft.view(data.peer).revision },
            highest_revision: if is_blank { 1 } else { highest_revision },
            log_end,
            has_tail: log_end.index > peer.applied as u64,
        }
    }

    /// The store's highest revision that was there to be seen, if the node could see it and hear every running
    /// supervisor.
    pub fn knowledge_at_start(&self, h: usize, node: &Supervisor, generation: Generation) -> Option<i64> {
        let has_it_whole = !self.settings.has_journal() || matches!(node.seen.audit, Some(Ok(_)));
        let is_unheard = |(other, host): (usize, &Host)| {
            let has_spoken = host
                .supervisor
                .as_ref()
                .is_some_and(|it| it.started_at < it.decided_at && it.started_at < node.decided_at);
            other != h && has_spoken && !node.seen.live_reports.contains_key(&host.name)
        };
        let was_deaf = self.hosts.iter().enumerate().any(is_unheard);
        let snapshots = self.store.sound_of(generation).filter(|(_, at)| **at < node.observed_at);
        let highest = snapshots.map(|(name, _)| self.store.sound_reach(name, node.observed_at)).max();
        highest.filter(|_| node.seen.store.is_ok() && has_it_whole && !was_deaf && node.seen.quorum.is_none())
    }

    /// A peer that lacks committed entries has won an election. Returns whether the run goes on, on a new branch.
    pub fn fork(&mut self, r: usize, winner: usize) -> bool {
        let (raft, electors) = (&self.rafts[r], self.hearers(r, winner));
        let (logged, revision) = (raft.peers[winner].logged, raft.logged_revision(winner));
        let knew = |p: usize| {
            self.hosts[raft.peers[p].host].started_knowing
                > Some(self.contents(Data { raft: r, peer: p }).highest_revision)
        };
        if raft.rolled_back_at.is_none() {
            self.fail("G2: a leader lacks committed entries".to_owned());
        } else if each(electors).all(knew) {
            self.fail("G5: disks that are older than the store elect a leader".to_owned());
        } else if raft.peers.iter().any(|peer| peer.logged > logged && !peer.destroyed)
            || raft.log[logged].members != raft.last().members
            || raft.log[logged].voters != raft.last().voters
        {
            self.excuse("limit: older disks make a quorum unseen, beside a member that has not gone back");
        } else {
            note!(self, "etcd: generation {} goes on from revision {revision}", raft.generation.number);
            let raft = &mut self.rafts[r];
            raft.log.truncate(logged + 1);
            raft.peers
                .iter_mut()
                .for_each(|it| (it.logged, it.applied) = (it.logged.min(logged), it.applied.min(logged)));
            raft.branch = raft.branches.add(Fork { from: raft.branch, revision, uncommitted_at: None });
            self.hosts.iter_mut().for_each(|host| host.image = None);
            return true;
        }
        false
    }

    /// The revision and the branch that a member's whole log leads to.
    pub fn apply_tail(&mut self, data: Data) -> (i64, Branch) {
        self.coverage.count("tail applied");
        let raft = &mut self.rafts[data.raft];
        let (revision, from) = (raft.logged_revision(data.peer), raft.branch);
        match raft.peers[data.peer].uncommitted {
            Some((_, writes)) => {
                (revision + writes as i64, raft.branches.add(Fork { from, revision, uncommitted_at: Some(self.now) }))
            }
            None => (revision, from),
        }
    }

    /// The generation's sound objects: the revisions that each can be compared at, its branch, and when it came.
    fn sound_objects(&self, generation: Generation) -> impl Iterator<Item = (i64, i64, Branch, Millis)> {
        let snapshots = self.store.sound_of(generation).map(|(name, at)| {
            (name.position.revision, name.position.revision, self.store.snapshot_branches[name], *at)
        });
        let segments = self.store.segments.iter().filter(move |(name, _)| name.generation == generation);
        snapshots.chain(
            segments.filter_map(|(name, at)| Some((name.first, name.last, self.store.segment_branches[name], (*at)?))),
        )
    }

    /// The store has later revisions, but no replay leads to this one.
    pub fn is_in_a_gap(&self, generation: Generation, revision: i64) -> bool {
        let mut snapshots = self.store.sound_of(generation);
        self.store.highest(generation) > revision
            && snapshots.all(|(name, _)| self.store.sound_reach(name, self.now) < revision)
    }

    pub fn relate(&self, r: usize, revision: i64, branch: Branch) -> Relation {
        self.relate_to(self.rafts[r].generation, r, revision, branch)
    }

    pub fn relate_to(&self, folder: Generation, r: usize, revision: i64, branch: Branch) -> Relation {
        let raft = &self.rafts[r];
        let comparable = self.sound_objects(folder).filter(|(first, ..)| *first <= revision);
        let nearest = comparable.map(|(_, last, branch, _)| (last.min(revision), branch)).max_by_key(|(at, _)| *at);
        match nearest {
            Some((at, stored)) if !raft.branches.agree(branch, stored, at) => {
                Relation::Diverges("they differ".to_owned())
            }
            _ if self.store.highest(folder) <= revision => Relation::Extends,
            Some((at, _)) if at == revision => Relation::Precedes,
            _ => Relation::Unknown,
        }
    }

    pub fn check_history(&mut self, h: usize) -> Result<Outcome, &'static str> {
        self.reach_store(h)?;
        let data = self.answering(h).ok_or("etcd does not answer")?;
        let revision = self.linearizable_list(data).ok_or("no quorum")?.revision;
        let shows_corruption = self.rafts[data.raft].peers[data.peer].diverged && self.rng.bool();
        Ok(match self.relate(data.raft, revision, self.rafts[data.raft].branch) {
            Relation::Extends if !shows_corruption => Outcome::Done,
            _ => Outcome::OtherHistory("they differ".to_owned()),
        })
    }

    pub fn branch_of(&self, backup: &Backup) -> Branch {
        let generation = backup.snapshot.generation;
        let holds = |revision| {
            let mut segments =
                self.store.segment_branches.iter().filter(move |(name, _)| name.generation == generation);
            segments.find(|(name, _)| (name.first..=name.last).contains(&revision)).map(|(_, branch)| *branch)
        };
        backup.replay_to.and_then(holds).unwrap_or(self.store.snapshot_branches[&backup.snapshot])
    }

    /// Called before an object that ends at `revision` is added to the generation's backups.
    pub fn check_one_history(&mut self, generation: Generation, revision: i64, branch: Branch) {
        let Some(raft) = self.raft_of(generation).filter(|_| !generation.holds_files()).map(|r| &self.rafts[r]) else {
            return;
        };
        if raft.branches.0.is_empty() {
            return;
        }
        let conflicts = |(_, last, other, _): &(i64, i64, Branch, Millis)| {
            !raft.branches.agree(branch, *other, revision.min(*last))
        };
        let Some((_, _, other, stored_at)) = self.sound_objects(generation).find(conflicts) else { return };
        let uncommitted_at = |branch| raft.branches.fork_of(branch).and_then(|fork| fork.uncommitted_at);
        if uncommitted_at(other).is_some() || uncommitted_at(branch).is_some_and(|compared_at| stored_at >= compared_at)
        {
            return self.excuse("limit: a later leader's writes arrive after a deposed one's tail was compared");
        }
        self.fail("G9: one generation's backups hold two histories".to_owned());
    }
}
