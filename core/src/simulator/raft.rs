//! One generation's raft log. It holds committed entries only; a proposal that commits later is a late change, and
//! one that never does is its peer's `uncommitted`.

use super::histories::{Branch, Branches};
use super::world::Millis;
use crate::model::{Generation, Id, LogEnd, Position};

/// A set of peers, one bit each.
pub type Peers = u128;

pub fn each(mut peers: Peers) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let peer = (peers != 0).then(|| peers.trailing_zeros() as usize)?;
        peers &= peers - 1;
        Some(peer)
    })
}

pub fn has(peers: Peers, peer: usize) -> bool {
    peers >> peer & 1 == 1
}

/// The state once an entry is applied.
#[derive(Clone, Copy)]
pub struct Entry {
    pub term: u64,
    pub revision: i64,
    pub members: Peers,
    pub voters: Peers,
    pub removed: Peers,
}

impl Entry {
    pub fn is_quorum(&self, peers: Peers) -> bool {
        (peers & self.voters).count_ones() > self.voters.count_ones() / 2
    }
}

pub struct Peer {
    pub id: Id,
    pub host: usize,
    /// The address in its peer URL.
    pub address: usize,
    pub logged: usize,
    /// The last entry that it knows to be committed. Its idea of the membership is that entry's.
    pub applied: usize,
    pub started: bool,
    /// By a fault, or because its node was told to leave: never by a supervisor's own choice.
    pub destroyed: bool,
    pub bloated: bool,
    /// Its data differs from the others', and its etcd does not notice.
    pub diverged: bool,
    /// The term in which it led, and how many writes it logged then that nobody else has.
    pub uncommitted: Option<(u64, usize)>,
}

impl Peer {
    pub fn new(id: Id, host: usize, address: usize) -> Peer {
        Peer {
            id,
            host,
            address,
            logged: 0,
            applied: 0,
            started: false,
            destroyed: false,
            bloated: false,
            diverged: false,
            uncommitted: None,
        }
    }
}

pub struct Raft {
    pub generation: Generation,
    pub cluster: Id,
    pub is_empty_start: bool,
    pub log: Vec<Entry>,
    pub peers: Vec<Peer>,
    pub leader: Option<usize>,
    /// An operator has declared these gone, though their data is not.
    pub banished: Peers,
    /// These set their data aside when they saw that a quorum had it.
    pub handed_over: Peers,
    pub highest_upload: Position,
    pub committed: bool,
    /// When the record first ended it.
    pub ended_at: Option<Millis>,
    /// An operator's restore has ended it.
    pub replaced: bool,
    pub backup_damaged_at: Option<Millis>,
    pub served_at: Option<Millis>,
    pub promoted_at: Millis,
    /// When each revision was committed, on any branch: the store keeps the one that was left behind.
    pub written_at: Vec<(i64, Millis)>,
    pub term: u64,
    pub branches: Branches,
    /// The one that `log` is on.
    pub branch: Branch,
    /// When a disk last went back to an earlier state.
    pub rolled_back_at: Option<Millis>,
    /// The highest revision that a later generation was built from.
    pub recovered_to: i64,
}

impl Raft {
    pub fn new(generation: Generation, cluster: Id, revision: i64, is_empty_start: bool, founder: Peer) -> Raft {
        Raft {
            generation,
            cluster,
            is_empty_start,
            log: vec![Entry { term: 0, revision, members: 1, voters: 1, removed: 0 }],
            peers: vec![founder],
            leader: None,
            banished: 0,
            handed_over: 0,
            highest_upload: Position::default(),
            committed: false,
            ended_at: None,
            replaced: false,
            backup_damaged_at: None,
            served_at: None,
            promoted_at: 0,
            written_at: Vec::new(),
            term: 0,
            branches: Branches::default(),
            branch: Branch::default(),
            rolled_back_at: None,
            recovered_to: 0,
        }
    }

    pub fn last(&self) -> Entry {
        self.log[self.log.len() - 1]
    }

    pub fn view(&self, peer: usize) -> Entry {
        self.log[self.peers[peer].applied]
    }

    /// The revision of the last committed write that the peer has logged.
    pub fn logged_revision(&self, peer: usize) -> i64 {
        self.log[self.peers[peer].logged].revision
    }

    pub fn log_end(&self, peer: usize) -> LogEnd {
        let Peer { logged, uncommitted, .. } = self.peers[peer];
        let (term, more) = uncommitted.unwrap_or((self.log[logged].term, 0));
        LogEnd { term, index: (logged + more) as u64 }
    }

    pub fn position(&self, peer: usize) -> Position {
        Position::new(self.view(peer).revision, 1, false)
    }

    pub fn peer(&self, id: Id) -> Option<usize> {
        self.peers.iter().position(|peer| peer.id == id)
    }

    pub fn select(&self, among: Peers, test: impl Fn(usize, &Peer) -> bool) -> Peers {
        each(among).filter(|p| test(*p, &self.peers[*p])).fold(0, |peers, p| peers | 1 << p)
    }

    pub fn everyone(&self) -> Peers {
        self.last().members | self.last().removed
    }

    /// Whether the candidate wins an election among the peers that hear it, by the membership that it knows.
    pub fn wins(&self, candidate: usize, hearers: Peers) -> bool {
        let logged = self.peers[candidate].logged;
        let votes = self.select(hearers, |p, peer| peer.logged <= logged && !has(self.view(p).removed, candidate));
        has(self.view(candidate).voters, candidate) && self.view(candidate).is_quorum(votes)
    }

    /// Whether these peers would come to commit writes, if they all ran and heard one another.
    pub fn could_serve(&self, peers: Peers) -> bool {
        self.last().is_quorum(peers) && each(peers).any(|candidate| self.wins(candidate, peers))
    }

    pub fn catch_up(&mut self, peers: Peers) {
        let last = self.log.len() - 1;
        for p in each(peers) {
            let peer = &mut self.peers[p];
            (peer.logged, peer.applied, peer.uncommitted) = (last, last, None);
        }
    }

    /// Commits an entry that `receivers` have logged. Only `learn` hear at once that it is committed.
    pub fn commit(&mut self, entry: Entry, receivers: Peers, learn: Peers) {
        self.catch_up(receivers);
        self.log.push(Entry { term: self.term, ..entry });
        each(receivers).for_each(|p| self.peers[p].logged += 1);
        self.catch_up(receivers & learn);
    }
}
