//! etcd's write-ahead log: whose it is, where it ends, and the one record that makes etcd apply all of it.
//!
//! A file is a series of frames, each with a length and a `walpb.Record`. A record's checksum covers its data and that
//! of all before it. The layout is the same from 3.0 to 3.7.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use prost::Message;
use prost::bytes::Bytes;
use warden_core::model::{Contents, Id, LogEnd};

use super::{DatabaseFacts, database_in};

const IDS: i64 = 1;
const ENTRY: i64 = 2;
const STATE: i64 = 3;
const CHECKSUM: i64 = 4;
const SNAPSHOT: i64 = 5;

/// `walpb.Record`.
#[derive(Message)]
struct Record {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(uint32, tag = "2")]
    checksum: u32,
    #[prost(bytes = "bytes", tag = "3")]
    data: Bytes,
}

/// `etcdserverpb.Metadata`.
#[derive(Message)]
pub(super) struct Ids {
    #[prost(uint64, tag = "1")]
    pub member: u64,
    #[prost(uint64, tag = "2")]
    pub cluster: u64,
}

/// `raftpb.Entry`.
#[derive(Message)]
struct Entry {
    /// The entry's type: 0 for a request, and any other for a change of membership.
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(uint64, tag = "2")]
    term: u64,
    #[prost(uint64, tag = "3")]
    index: u64,
    #[prost(bytes = "bytes", tag = "4")]
    data: Bytes,
}

/// The kinds of `etcdserverpb.InternalRaftRequest` that can make a revision.
#[derive(PartialEq, Message)]
struct Write {
    #[prost(bytes = "bytes", optional, tag = "4")]
    put: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "5")]
    delete: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "6")]
    transaction: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "9")]
    revoke_lease: Option<Bytes>,
}

/// `raftpb.HardState`.
#[derive(Clone, Copy, Message)]
struct State {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(uint64, tag = "2")]
    vote: u64,
    #[prost(uint64, tag = "3")]
    commit: u64,
}

/// `walpb.Snapshot`, which stands for all entries up to its own.
#[derive(Message)]
struct SnapshotMark {
    #[prost(uint64, tag = "1")]
    index: u64,
    #[prost(uint64, tag = "2")]
    term: u64,
}

impl Entry {
    fn may_write(&self) -> bool {
        self.kind == 0 && Write::decode(self.data.clone()).map_or(true, |write| write != Write::default())
    }
}

/// Reads one file's records, up to the first that is missing, torn or damaged.
struct Records {
    input: BufReader<File>,
    size: u64,
    /// Where the next record begins.
    offset: u64,
    /// The checksum of all records before `offset`.
    checksum: u32,
    /// Whether the next record was written whole and has changed since, so that sound records may follow it.
    is_damaged: bool,
}

/// etcd's own test for a write that a crash has cut short: a sector of the record is still empty.
fn is_torn(offset: u64, bytes: &[u8]) -> bool {
    const SECTOR: usize = 512;
    let (first, rest) = bytes.split_at(bytes.len().min(SECTOR - (offset % SECTOR as u64) as usize));
    [first].into_iter().chain(rest.chunks(SECTOR)).any(|sector| sector.iter().all(|byte| *byte == 0))
}

impl Records {
    fn open(path: &Path) -> Result<Records> {
        let file = File::open(path)?;
        Ok(Records {
            size: file.metadata()?.len(),
            input: BufReader::with_capacity(1 << 16, file),
            offset: 0,
            checksum: 0,
            is_damaged: false,
        })
    }

    fn next(&mut self) -> Result<Option<Record>> {
        let (mut frame, left) = ([0; 8], self.size - self.offset);
        if left < 8 {
            return Ok(None);
        }
        self.input.read_exact(&mut frame)?;
        // The frame's first seven bytes hold the record's length, and the eighth tells its padding.
        let length = u64::from_le_bytes(frame) & (u64::MAX >> 8);
        let padded = length + u64::from(frame[7] & 7);
        if length == 0 || padded > left - 8 {
            return Ok(None);
        }
        let mut bytes = vec![0; usize::try_from(padded)?];
        self.input.read_exact(&mut bytes)?;
        let bytes = Bytes::from(bytes);
        let record = Record::decode(bytes.slice(..usize::try_from(length)?)).ok();
        let is_sound =
            |it: &Record| it.kind == CHECKSUM || it.checksum == crc32c::crc32c_append(self.checksum, &it.data);
        let Some(record) = record.filter(is_sound) else {
            self.is_damaged = !is_torn(self.offset + 8, &bytes);
            return Ok(None);
        };
        (self.offset, self.checksum) = (self.offset + 8 + padded, record.checksum);
        Ok(Some(record))
    }
}

fn frame(kind: i64, checksum_before: u32, data: Vec<u8>) -> Vec<u8> {
    let checksum = crc32c::crc32c_append(checksum_before, &data);
    let record = Record { kind, checksum, data: data.into() }.encode_to_vec();
    let padding = record.len().next_multiple_of(8) - record.len();
    let length = record.len() as u64 | if padding > 0 { (0x80 | padding as u64) << 56 } else { 0 };
    [&length.to_le_bytes()[..], &record, &vec![0; padding]].concat()
}

/// The log's files, oldest first, each with the index of the entry that it begins with.
fn files(data_dir: &Path) -> Result<Vec<(PathBuf, u64)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(data_dir.join("member/wal"))? {
        let path = entry?.path();
        let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".wal")?.split_once('-'));
        files
            .extend(name.and_then(|(_, index)| u64::from_str_radix(index, 16).ok()).map(|index| (path.clone(), index)));
    }
    files.sort();
    Ok(files)
}

pub(super) fn read_ids(data_dir: &Path) -> Result<Ids> {
    let mut records = Records::open(&files(data_dir)?.pop().context("it has no log")?.0)?;
    let found = loop {
        match records.next()? {
            Some(record) if record.kind == CHECKSUM => {}
            other => break other.filter(|record| record.kind == IDS),
        }
    };
    let ids = found.and_then(|record| Ids::decode(record.data).ok());
    ids.filter(|ids| ids.member != 0 && ids.cluster != 0).context("its log is damaged")
}

struct Log {
    end: LogEnd,
    state: State,
    /// The indexes of the unapplied entries that may make a revision, or `None` if the log lacks some entries.
    unapplied_writes: Option<Vec<u64>>,
    /// Whether a record is damaged or lost, so that the log may have held more than was read.
    is_damaged: bool,
    /// The newest file and its reader, which has stopped where the next record would go.
    last_file: (PathBuf, Records),
}

impl Log {
    fn read(data_dir: &Path, applied_index: u64) -> Result<Log> {
        let files = files(data_dir)?;
        // Reading begins at the file with the applied entry, so the log's last entry is read in any case.
        let first = files.iter().rposition(|(_, index)| *index <= applied_index).unwrap_or(0);
        let (mut end, mut state, mut last_file) = (LogEnd::default(), State::default(), None::<(PathBuf, Records)>);
        let (mut writes, mut known_to, mut is_damaged) = (Vec::new(), applied_index, false);
        // The first entry of each term, which tells the term of every entry that has been read.
        let mut term_starts: Vec<LogEnd> = Vec::new();
        for (path, _) in files.into_iter().skip(first) {
            let mut records = Records::open(&path)?;
            while let Some(record) = records.next()? {
                match record.kind {
                    // A file begins with the checksum that the one before it ended with, unless that has lost records.
                    CHECKSUM => is_damaged |= last_file.as_ref().is_some_and(|(_, it)| it.checksum != record.checksum),
                    STATE => state = State::decode(record.data)?,
                    SNAPSHOT => {
                        let SnapshotMark { index, term } = SnapshotMark::decode(record.data)?;
                        // A member's own snapshot ends at an entry of its log. A leader's replaces the whole log.
                        let logged = term_starts.iter().rfind(|start| start.index <= index);
                        if index > end.index || term > end.term || logged.is_some_and(|start| start.term != term) {
                            (end, known_to) = (LogEnd { term, index }, applied_index);
                            writes.clear();
                            term_starts.clear();
                        }
                    }
                    ENTRY => {
                        let entry = Entry::decode(record.data)?;
                        // An entry replaces the one with its index, and all after that.
                        writes.truncate(writes.partition_point(|index| *index < entry.index));
                        writes.extend((entry.index > applied_index && entry.may_write()).then_some(entry.index));
                        if entry.index <= known_to.saturating_add(1) {
                            known_to = entry.index.max(applied_index);
                        }
                        end = LogEnd { term: entry.term, index: entry.index };
                        term_starts.truncate(term_starts.partition_point(|start| start.index < end.index));
                        if term_starts.last().is_none_or(|start| start.term != end.term) {
                            term_starts.push(end);
                        }
                    }
                    _ => {}
                }
            }
            is_damaged |= records.is_damaged;
            last_file = Some((path, records));
        }
        let unapplied_writes = (known_to >= end.index && !is_damaged).then_some(writes);
        Ok(Log { end, state, unapplied_writes, is_damaged, last_file: last_file.context("it has no log")? })
    }

    fn has_tail(&self) -> bool {
        self.end.index > self.state.commit
    }
}

/// What a stopped member's files hold.
pub fn read_contents(data_dir: &Path) -> Result<Contents> {
    let (ids, database) = (read_ids(data_dir)?, DatabaseFacts::read(&database_in(data_dir))?);
    let (log, applied_revision) = (Log::read(data_dir, database.applied_index)?, database.position.revision);
    let highest = |writes: &Vec<u64>| applied_revision.saturating_add(writes.len() as i64);
    Ok(Contents {
        cluster: Id(ids.cluster),
        member: Id(ids.member),
        applied_revision,
        // Entries are missing where the leader has sent a snapshot that is not in place yet.
        highest_revision: log.unapplied_writes.as_ref().map_or(i64::MAX, highest),
        log_end: log.end,
        has_tail: log.has_tail(),
    })
}

/// Marks every whole entry as committed. Use this only on a private copy: on a member it would break raft's promises.
/// If the log is damaged, the entries that could be read are marked, and the call then fails. A log in which no
/// uncommitted entry could be read is left as it is, damaged or not.
pub fn commit_to_the_end(copy: &Path) -> Result<()> {
    let log = Log::read(copy, DatabaseFacts::read(&database_in(copy))?.applied_index)?;
    if !log.has_tail() {
        return Ok(());
    }
    // A crash may have come between an entry of a new term and the state that goes with it.
    let state = State { commit: log.end.index, term: log.state.term.max(log.end.term), ..log.state };
    let (path, Records { offset, checksum, size, .. }) = log.last_file;
    let (file, frame) = (File::options().write(true).open(path)?, frame(STATE, checksum, state.encode_to_vec()));
    // What is left of a torn record must not follow the new record.
    file.set_len(offset)?;
    file.set_len(size)?;
    file.write_all_at(&frame, offset)?;
    ensure!(!log.is_damaged, "its log is damaged after entry {}", log.end.index);
    Ok(())
}

#[cfg(test)]
mod properties;
#[cfg(test)]
mod reference;

#[cfg(test)]
mod tests {
    use super::*;

    fn put(term: u64, index: u64) -> (i64, Vec<u8>) {
        let data = Write { put: Some(Bytes::from_static(b"key")), ..Write::default() }.encode_to_vec().into();
        (ENTRY, Entry { kind: 0, term, index, data }.encode_to_vec())
    }

    fn empty(term: u64, index: u64) -> (i64, Vec<u8>) {
        (ENTRY, Entry { term, index, ..Entry::default() }.encode_to_vec())
    }

    fn file_of(records: &[(i64, Vec<u8>)]) -> Vec<u8> {
        let head = [(CHECKSUM, Vec::new()), (IDS, Ids { member: 7, cluster: 9 }.encode_to_vec())];
        let (mut bytes, mut checksum) = (Vec::new(), 0);
        for (kind, data) in head.iter().chain(records) {
            bytes.extend(frame(*kind, checksum, data.clone()));
            checksum = crc32c::crc32c_append(checksum, data);
        }
        bytes
    }

    fn data_dir_with(log: &[u8]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir_all(folder.path().join("member/wal")).unwrap();
        fs::write(folder.path().join("member/wal/0000000000000000-0000000000000000.wal"), log).unwrap();
        folder
    }

    fn read(log: &[u8], applied: u64) -> (u64, u64, Option<Vec<u64>>) {
        let log = Log::read(data_dir_with(log).path(), applied).unwrap();
        (log.end.term, log.end.index, log.unapplied_writes)
    }

    #[test]
    fn the_ids_are_found_behind_padding_and_never_in_a_cut_log() {
        let (log, ids) = (file_of(&[]), |log: &[u8]| read_ids(data_dir_with(log).path()).ok());
        assert_eq!(ids(&log).map(|ids| (ids.member, ids.cluster)), Some((7, 9)));
        assert!((0..log.len()).all(|length| ids(&log[..length]).is_none()));
        assert!(ids(&[0; 4096]).is_none() && ids(&[0xff; 4096]).is_none());
    }

    #[test]
    fn a_later_leaders_entry_replaces_the_tail_and_only_writes_count() {
        let log = file_of(&[put(1, 1), put(1, 2), put(1, 3), put(1, 4), put(1, 5), empty(2, 3), put(2, 4)]);
        assert_eq!(read(&log, 1), (2, 4, Some(vec![2, 4])));
    }

    #[test]
    fn a_snapshot_that_is_not_in_place_leaves_the_revision_unknown() {
        let mark = (SNAPSHOT, SnapshotMark { index: 50, term: 3 }.encode_to_vec());
        assert_eq!(read(&file_of(&[put(1, 1), mark.clone()]), 1), (3, 50, None));
        assert_eq!(read(&file_of(&[put(1, 1), mark.clone(), put(3, 51)]), 1), (3, 51, None));
        assert_eq!(read(&file_of(&[put(1, 1), mark, put(3, 51)]), 50), (3, 51, Some(vec![51])));
    }

    #[test]
    fn a_leaders_snapshot_replaces_the_entries_that_it_overlaps() {
        let mark = |term, index| (SNAPSHOT, SnapshotMark { index, term }.encode_to_vec());
        let log_with = |mark| file_of(&[put(1, 1), empty(3, 2), empty(3, 3), put(3, 4), mark]);
        assert_eq!(read(&log_with(mark(4, 3)), 1), (4, 3, None));
        assert_eq!(read(&log_with(mark(4, 3)), 3), (4, 3, Some(vec![])));
        assert_eq!(read(&log_with(mark(2, 3)), 3), (2, 3, Some(vec![])));
        assert_eq!(read(&log_with(mark(3, 3)), 3), (3, 4, Some(vec![4])), "the member's own snapshot");
    }

    #[test]
    fn a_torn_entry_ends_the_log_and_a_flipped_one_leaves_its_end_unknown() {
        let (sound, whole) = (file_of(&[put(1, 1)]).len(), file_of(&[put(1, 1), put(1, 2)]));
        for at in sound..whole.len() {
            assert_eq!(read(&whole[..at], 0).1, 1, "cut at {at}");
        }
        let mut flipped = whole.clone();
        flipped[whole.windows(3).rposition(|it| it == b"key").unwrap()] ^= 1;
        assert_eq!(read(&flipped, 0), (1, 1, None));

        let long = (ENTRY, Entry { kind: 0, term: 1, index: 2, data: vec![1; 2000].into() }.encode_to_vec());
        let mut torn = file_of(&[put(1, 1), long, put(1, 3)]);
        torn[512..1024].fill(0);
        assert_eq!(read(&torn, 0), (1, 1, Some(vec![1])));
    }
}
