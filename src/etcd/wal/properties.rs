//! Seeded property tests. `reference` writes the log of a random history, and knows what should be read from it.

use std::fs;
use std::path::PathBuf;

use fastrand::Rng;
use tempfile::TempDir;

use super::reference::Wal;
use super::{commit_to_the_end, database_in, read_contents};
use crate::etcd::bolt::reference::{Bucket, build};
use crate::etcd::bolt::seeded::{damage, for_seeds, noise, store};

const SECTOR: usize = 512;

/// A stopped member's data directory.
struct Member {
    folder: TempDir,
    applied_index: u64,
    revision: i64,
    /// The log's files, oldest first. Those that etcd has purged are missing.
    files: Vec<PathBuf>,
}

impl Member {
    /// Stores `wal`, beside a database that has applied some of its committed entries.
    fn new(rng: &mut Rng, wal: &Wal) -> Member {
        let (folder, revision) = (tempfile::tempdir().unwrap(), rng.i64(1..1 << 40));
        let applied_index = wal.raft.commit.saturating_sub(rng.choice([0, 0, 1, 3, 10, 1000]).unwrap());
        let bucket = |key: &[u8], value: &[u8]| Bucket { sequence: 0, entries: [(key.into(), value.into())].into() };
        let history = bucket(&[&revision.to_be_bytes()[..], b"_", &[0; 8]].concat(), b"");
        let model =
            [("key".into(), history), ("meta".into(), bucket(b"consistent_index", &applied_index.to_be_bytes()))];
        let logs = folder.path().join("member/wal");
        fs::create_dir_all(&logs).unwrap();
        fs::create_dir_all(folder.path().join("member/snap")).unwrap();
        store(database_in(folder.path()), build(rng, 1024, &model.into()));
        // The next file, which etcd prepares ahead, and what a repair leaves behind.
        store(logs.join("0.tmp"), [0; 64]);
        store(logs.join("00000000000000ff-0000000000000000.wal.broken"), noise(rng, 64));

        let needed = wal.segments.iter().rposition(|segment| segment.index <= applied_index).unwrap();
        let mut files = Vec::new();
        for (sequence, segment) in wal.segments.iter().enumerate().skip(rng.usize(..=needed)) {
            files.push(logs.join(format!("{sequence:016x}-{:016x}.wal", segment.index)));
            store(files.last().unwrap(), &segment.bytes);
        }
        Member { folder, applied_index, revision, files }
    }

    fn read_files(&self) -> Vec<Vec<u8>> {
        self.files.iter().map(|path| fs::read(path).unwrap()).collect()
    }

    fn highest_revision(&self, wal: &Wal) -> i64 {
        wal.raft.writes_after(self.applied_index).map_or(i64::MAX, |writes| self.revision + writes)
    }

    fn expect_contents(&self, wal: &Wal) {
        let found = read_contents(self.folder.path()).unwrap();
        assert_eq!((found.member.0, found.cluster.0), (wal.member, wal.cluster));
        assert_eq!((found.log_end.term, found.log_end.index), wal.raft.end());
        assert_eq!((found.applied_revision, found.highest_revision), (self.revision, self.highest_revision(wal)));
        assert_eq!(found.has_tail, wal.raft.end().1 > wal.raft.commit);
    }

    /// Expects the contents of `wal`, and then that committing adds one record in the place of whatever followed it.
    fn expect(&self, mut wal: Wal) {
        self.expect_contents(&wal);
        let mut expected = self.read_files();
        if wal.raft.end().1 > wal.raft.commit {
            wal.commit_all();
            let (last, bytes) = (expected.last_mut().unwrap(), &wal.last().bytes);
            *last = [&bytes[..], &vec![0; last.len().saturating_sub(bytes.len())]].concat();
        }
        commit_to_the_end(self.folder.path()).unwrap();
        assert!(self.read_files() == expected, "the files differ after the commit");
        self.expect_contents(&wal);
    }
}

/// The last file, with the zeros that etcd allocates ahead. A file that has outgrown them has none.
fn preallocated(rng: &mut Rng, wal: &mut Wal) -> Vec<u8> {
    [&wal.last().bytes[..], &vec![0; rng.choice([0, 8, 4096, 4096]).unwrap()]].concat()
}

#[test]
fn a_whole_log_is_read_and_committed_as_the_model_says() {
    for_seeds(200, |rng| {
        let mut wal = Wal::random(rng);
        let member = Member::new(rng, &wal);
        store(member.files.last().unwrap(), preallocated(rng, &mut wal));
        member.expect(wal);
    });
}

#[test]
fn after_a_crash_the_log_ends_before_its_first_torn_record() {
    for_seeds(200, |rng| {
        let mut wal = Wal::random(rng);
        let (mut bytes, last) = (preallocated(rng, &mut wal), wal.last().clone());
        let Some(unsynced) = rng.choice(&last.records[last.head..]) else { return };
        // The file's size was not updated, or one sector never reached the disk, or none from there on did.
        let (at, size) = (rng.usize(unsynced.frame.clone()), bytes.len());
        let lost = unsynced.frame.start.max(at - at % SECTOR);
        match rng.u8(..3) {
            0 => bytes.truncate(at),
            1 => bytes[lost..size.min((at + 1).next_multiple_of(SECTOR))].fill(0),
            _ => bytes[lost..].fill(0),
        }
        let whole =
            last.records.iter().take_while(|it| bytes.get(it.frame.clone()) == last.bytes.get(it.frame.clone()));
        wal.keep(whole.count());
        let member = Member::new(rng, &wal);
        store(member.files.last().unwrap(), bytes);
        member.expect(wal);
    });
}

#[test]
fn damage_that_no_crash_explains_never_hides_a_write() {
    for_seeds(200, |rng| {
        let wal = Wal::random(rng);
        let member = Member::new(rng, &wal);
        let age = rng.usize(..member.files.len());
        let (path, segment) = member.files.iter().rev().zip(wal.segments.iter().rev()).nth(age).unwrap();
        let (mut bytes, record) = (segment.bytes.clone(), rng.choice(&segment.records[1..]).unwrap());
        if age > 0 && rng.bool() {
            bytes.truncate(rng.usize(..bytes.len()));
        } else {
            bytes[rng.usize(record.data.clone())] ^= 1 << rng.u8(..8);
            // A record that reaches into a sector with nothing but zeros looks torn, to etcd too.
            if bytes[..record.frame.end].ends_with(&[0; 8]) {
                return;
            }
        }
        store(path, bytes);
        let Ok(found) = read_contents(member.folder.path()) else { return };
        // The damage is either noticed, or lies in a file that holds only applied entries.
        if found.highest_revision < i64::MAX {
            return member.expect(wal);
        }
        // A commit may cut the damage off, where etcd would no longer see it. Then the commit must report it.
        let (before, outcome) = (member.read_files(), commit_to_the_end(member.folder.path()));
        let is_explained = member.highest_revision(&wal) == i64::MAX;
        assert!(outcome.is_err() || member.read_files() == before || is_explained);
    });
}

#[test]
fn random_damage_causes_no_panic_and_no_growth() {
    for_seeds(60, |rng| {
        let wal = Wal::random(rng);
        let member = Member::new(rng, &wal);
        for (path, segment) in member.files.iter().rev().zip(wal.segments.iter().rev()).cycle().take(10) {
            let mut bytes = segment.bytes.clone();
            damage(rng, &mut bytes, &Vec::from_iter(segment.records.iter().map(|record| record.frame.start)));
            store(path, &bytes);
            _ = (read_contents(member.folder.path()), commit_to_the_end(member.folder.path()));
            assert!(path.metadata().unwrap().len() <= bytes.len() as u64 + 64);
            store(path, &segment.bytes);
        }
    });
}
