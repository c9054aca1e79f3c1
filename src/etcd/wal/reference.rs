//! A second writer of etcd's log, after `server/storage/wal` in etcd, and a model of the raft log that it stands for.
//! As the tests' oracle, it shares no code and no constant with the reader.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;

use crate::etcd::bolt::seeded::noise;

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// Encodes protobuf fields 1, 2 and so on. Like etcd, and unlike prost, it writes zeros too.
fn numbers(values: &[u64]) -> Vec<u8> {
    (1..).zip(values).flat_map(|(tag, value)| [varint(tag << 3), varint(*value)].concat()).collect()
}

fn bytes_field(tag: u64, bytes: &[u8]) -> Vec<u8> {
    [&varint(tag << 3 | 2), &varint(bytes.len() as u64), bytes].concat()
}

/// What raft knows once it has read the log up to some record.
#[derive(Clone, Default)]
pub struct Raft {
    pub term: u64,
    pub vote: u64,
    pub commit: u64,
    /// Each entry's term, and whether it may make a revision, by index. The first stands for the newest snapshot from a
    /// leader, or has index 0.
    entries: BTreeMap<u64, (u64, bool)>,
}

impl Raft {
    /// The term and the index of the last entry.
    pub fn end(&self) -> (u64, u64) {
        self.entries.last_key_value().map(|(index, (term, _))| (*term, *index)).unwrap()
    }

    fn start(&self) -> u64 {
        *self.entries.keys().next().unwrap()
    }

    /// The number of later entries that may make a revision. None: a snapshot has taken the place of some.
    pub fn writes_after(&self, applied: u64) -> Option<i64> {
        (applied >= self.start()).then(|| self.entries.range(applied + 1..).filter(|(_, it)| it.1).count() as i64)
    }
}

#[derive(Clone)]
pub struct Written {
    /// Where the record lies in its file, with its length and its padding.
    pub frame: Range<usize>,
    /// Where its data lies, which is all that the checksum covers.
    pub data: Range<usize>,
    checksum: u32,
    raft: Raft,
}

#[derive(Clone, Default)]
pub struct Segment {
    /// The index in the file's name.
    pub index: u64,
    pub bytes: Vec<u8>,
    pub records: Vec<Written>,
    /// The number of records that etcd had synced before it gave the file its name.
    pub head: usize,
}

#[derive(Clone, Default)]
pub struct Wal {
    pub member: u64,
    pub cluster: u64,
    pub segments: Vec<Segment>,
    pub raft: Raft,
    checksum: u32,
    /// etcd's `enti`, which gives the next file its name.
    last_index: u64,
}

impl Wal {
    pub fn last(&mut self) -> &mut Segment {
        self.segments.last_mut().unwrap()
    }

    fn record(&mut self, kind: u64, data: &[u8]) {
        self.checksum = crc32c::crc32c_append(self.checksum, data);
        let mut record = numbers(&[kind, self.checksum.into()]);
        record.extend(if data.is_empty() { Vec::new() } else { bytes_field(3, data) });
        let padding = (8 - record.len() % 8) % 8;
        let mut length = (record.len() as u64).to_le_bytes();
        length[7] = if padding == 0 { 0 } else { 0x80 + padding as u8 };
        let (checksum, raft, segment) = (self.checksum, self.raft.clone(), self.last());
        let (start, end) = (segment.bytes.len(), segment.bytes.len() + 8 + record.len());
        segment.bytes.extend([&length[..], &record, &vec![0; padding]].concat());
        segment.records.push(Written { frame: start..end + padding, data: end - data.len()..end, checksum, raft });
    }

    fn save_state(&mut self) {
        self.record(3, &numbers(&[self.raft.term, self.raft.vote, self.raft.commit]));
    }

    /// Adds the record that `commit_to_the_end` should, which leaves out a vote of 0.
    pub fn commit_all(&mut self) {
        let (term, index) = self.raft.end();
        (self.raft.term, self.raft.commit) = (self.raft.term.max(term), index);
        let vote = if self.raft.vote == 0 { Vec::new() } else { [vec![2 << 3], varint(self.raft.vote)].concat() };
        self.record(3, &[numbers(&[self.raft.term]), vote, vec![3 << 3], varint(index)].concat());
    }

    fn save_snapshot(&mut self, index: u64, term: u64) {
        self.record(5, &[numbers(&[index, term]), bytes_field(3, &numbers(&[self.member]))].concat());
        self.last_index = self.last_index.max(index);
    }

    fn save_entry(&mut self, rng: &mut Rng, index: u64, term: u64) {
        let length = if rng.u8(..6) == 0 { rng.usize(..3000) } else { rng.usize(..40) };
        let body = noise(rng, length);
        let request = |tag| [bytes_field(tag, &body), bytes_field(100, &[8, 1])].concat();
        let (kind, data, writes) = match rng.usize(..12) {
            // A new leader's empty entry, and a change of membership, whose field 4 is no put.
            0 => (0, Vec::new(), false),
            1 => (1, request(4), false),
            // Compaction, a lease grant, an alarm and a new user; then put, delete, transaction and lease revocation.
            other @ 2..6 => (0, request([7, 8, 10, 1100][other - 2]), false),
            other => (0, request([4, 5, 6, 9][other % 4]), true),
        };
        self.raft.entries.split_off(&index);
        self.raft.entries.insert(index, (term, writes));
        let data = if data.is_empty() { data } else { bytes_field(4, &data) };
        self.record(2, &[numbers(&[kind, term, index]), data].concat());
        self.last_index = index;
    }

    fn cut(&mut self) {
        let is_first = self.segments.is_empty();
        self.segments.push(Segment { index: if is_first { 0 } else { self.last_index + 1 }, ..Segment::default() });
        self.record(4, &[]);
        self.record(1, &numbers(&[self.member, self.cluster]));
        if is_first {
            self.save_snapshot(0, 0)
        } else {
            self.save_state()
        }
        self.last().head = 3;
    }

    /// A leader's term for `index`: at least `lowest`, and not that of the entry which this log has there. It may be
    /// lower than that one, as in figure 8 of the raft paper.
    fn other_term(&self, rng: &mut Rng, index: u64, lowest: u64, current: u64) -> u64 {
        let term = rng.u64(lowest.max(1)..=current);
        if self.raft.entries.get(&index).is_some_and(|it| it.0 == term) { current } else { term }
    }

    /// Does what etcd does with one `Ready` from raft.
    fn step(&mut self, rng: &mut Rng) {
        let (Raft { mut term, mut vote, mut commit, .. }, (_, last)) = (self.raft.clone(), self.raft.end());
        match if term == 0 { 0 } else { rng.u8(..12) } {
            // A new leader replaces some of the uncommitted entries, or none.
            0 | 1 => {
                (term, vote) = (term + rng.u64(1..4), if rng.bool() { rng.u64(..) } else { 0 });
                let index = rng.u64(commit..=last) + 1;
                let entry_term = self.other_term(rng, index, self.raft.entries[&(index - 1)].0, term);
                self.save_entry(rng, index, entry_term);
            }
            // A new leader sends a snapshot, which replaces the whole log.
            2 => {
                term += 1;
                let index = commit + rng.choice([1, 2, 3, 5, 8, 300]).unwrap();
                let snapshot_term = self.other_term(rng, index, self.raft.entries[&commit].0, term);
                (self.raft.entries, commit) = ([(index, (snapshot_term, false))].into(), index);
                self.save_snapshot(index, snapshot_term);
            }
            // The member takes a snapshot of its own, which leaves the log as it is.
            3 => {
                let index = rng.u64(self.raft.start()..=commit);
                return self.save_snapshot(index, self.raft.entries[&index].0);
            }
            4..7 => commit = rng.u64(commit..=last),
            _ => (last + 1..=last + rng.u64(1..5)).for_each(|index| self.save_entry(rng, index, term)),
        }
        if (term, vote, commit) != (self.raft.term, self.raft.vote, self.raft.commit) {
            (self.raft.term, self.raft.vote, self.raft.commit) = (term, vote, commit);
            self.save_state();
        }
        if rng.u8(..8) == 0 {
            self.cut();
        }
    }

    pub fn random(rng: &mut Rng) -> Wal {
        let raft = Raft { entries: [(0, (0, false))].into(), ..Raft::default() };
        let mut wal = Wal { member: rng.u64(1..), cluster: rng.u64(1..), raft, ..Wal::default() };
        wal.cut();
        (0..rng.u8(..30)).for_each(|_| wal.step(rng));
        wal
    }

    /// Forgets all but the first `count` records of the last file.
    pub fn keep(&mut self, count: usize) {
        let Written { frame, checksum, raft, .. } = self.last().records[count - 1].clone();
        self.last().records.truncate(count);
        self.last().bytes.truncate(frame.end);
        (self.checksum, self.raft) = (checksum, raft);
    }
}
