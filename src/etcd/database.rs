//! What etcd keeps in its bbolt file, as far as backups need it. The layout is the same from 3.0 to 3.7.
//!
//! The `key` bucket is the history: one entry for each change, under its revision. A watch gives exactly those entries,
//! so appending them is an exact replay, whatever request made them.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use prost::Message;
use prost::bytes::Bytes;
use warden_core::model::Position;

use super::bolt::{Appender, Node, Tree, Writer};

pub(super) const HISTORY: &[u8] = b"key";
pub(super) const META: &[u8] = b"meta";
/// In the `meta` bucket: the revisions of the last compaction that was begun, and of the last that was finished.
pub(super) const COMPACTION_MARKS: [&[u8]; 2] = [b"scheduledCompactRev", b"finishedCompactRev"];
pub(super) const LEASES: &[u8] = b"lease";
const TOMBSTONE: u8 = b't';
/// The revision, `_`, and the change's place within the revision.
const HISTORY_KEY: usize = 17;

/// etcd's `mvccpb.KeyValue`.
#[derive(Clone, PartialEq, Message)]
pub struct KeyValue {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(int64, tag = "2")]
    pub create_revision: i64,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(int64, tag = "4")]
    pub version: i64,
    #[prost(bytes = "bytes", tag = "5")]
    pub value: Bytes,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

/// etcd's `mvccpb.Event`. The pair stays as etcd encoded it, since HashKV covers those very bytes.
#[derive(Clone, PartialEq, Message)]
pub struct Event {
    #[prost(bool, tag = "1")]
    pub deletes: bool,
    #[prost(bytes = "bytes", tag = "2")]
    pub pair: Bytes,
}

impl Event {
    pub fn key_value(&self) -> Result<KeyValue> {
        KeyValue::decode(self.pair.clone()).context("it holds a key that cannot be decoded")
    }
}

/// etcd's `leasepb.Lease`.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Lease {
    #[prost(int64, tag = "1")]
    pub id: i64,
    /// The TTL in seconds, as it was granted.
    #[prost(int64, tag = "2")]
    pub ttl: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DatabaseFacts {
    /// A snapshot carries its revision nowhere else, and `etcdutl snapshot status` misses one that was compacted away.
    pub position: Position,
    /// The revision of the newest key, which is what `etcdutl --bump-revision` adds to.
    pub last_key_revision: i64,
    pub ends_with_a_delete: bool,
    /// Changes up to this revision may have been removed.
    pub compacted: i64,
    /// The last entry of raft's log that it has applied.
    pub applied_index: u64,
}

pub(super) fn number(bytes: &[u8]) -> Result<i64> {
    bytes.first_chunk().copied().map(i64::from_be_bytes).context("it has a number that is cut short")
}

pub(super) fn history_key(revision: i64, place: i64) -> Vec<u8> {
    [&revision.to_be_bytes()[..], b"_", &place.to_be_bytes()].concat()
}

pub(super) fn is_tombstone(history_key: &[u8]) -> bool {
    history_key.get(HISTORY_KEY) == Some(&TOMBSTONE)
}

/// The revision of the last compaction, finished or not, or 0.
pub(super) fn compacted(tree: &Tree) -> Result<i64> {
    let Some(meta) = tree.bucket(META)? else { return Ok(0) };
    let [begun, finished] = COMPACTION_MARKS.map(|mark| tree.get(meta.clone(), mark)?.map_or(Ok(0), |it| number(&it)));
    Ok(begun?.max(finished?))
}

pub(super) fn history(tree: &Tree) -> Result<Node> {
    tree.bucket(HISTORY)?.context("it has no keys bucket")
}

pub(super) fn leases(tree: &Tree) -> Result<BTreeMap<i64, Lease>> {
    let mut leases = BTreeMap::new();
    tree.for_each(tree.bucket(LEASES)?.context("it has no leases bucket")?, |entry| {
        let lease = Lease::decode(entry.value).context("it holds a lease that cannot be decoded")?;
        leases.insert(lease.id, lease);
        Ok(())
    })?;
    Ok(leases)
}

impl DatabaseFacts {
    pub fn read(path: &Path) -> Result<DatabaseFacts> {
        DatabaseFacts::of(&Tree::open(File::open(path)?)?)
    }

    pub(super) fn of(tree: &Tree) -> Result<DatabaseFacts> {
        let value = |bucket: &[u8], key: &[u8]| tree.bucket(bucket)?.map_or(Ok(None), |bucket| tree.get(bucket, key));
        let number_at = |bucket: &[u8], key: &[u8]| value(bucket, key)?.map_or(Ok(0), |bytes| number(&bytes));
        let last = tree.last(history(tree)?)?.map(|entry| entry.key);
        let last_key_revision = last.as_deref().map_or(Ok(0), number)?;
        let auth_revision = number_at(b"auth", b"authRevision")?.cast_unsigned();
        let auth_enabled = value(b"auth", b"authEnabled")?.is_some_and(|switch| switch.first() == Some(&1));
        Ok(DatabaseFacts {
            position: Position::new(last_key_revision.max(compacted(tree)?).max(1), auth_revision, auth_enabled),
            last_key_revision,
            compacted: compacted(tree)?,
            applied_index: number_at(b"meta", b"consistent_index")?.cast_unsigned(),
            ends_with_a_delete: last.is_some_and(|key| is_tombstone(&key)),
        })
    }
}

pub(super) fn lease_bucket(leases: &BTreeMap<i64, Lease>, writer: &mut Writer) -> Result<Appender> {
    let in_order: BTreeMap<[u8; 8], &Lease> = leases.values().map(|it| (it.id.to_be_bytes(), it)).collect();
    let mut bucket = Appender::empty();
    for (key, lease) in in_order {
        bucket.put(writer, key.to_vec().into(), lease.encode_to_vec().into())?;
    }
    Ok(bucket)
}

/// Visits every change that a database still holds with its revision, oldest first, and returns its leases.
pub fn read_history(path: &Path, mut visit: impl FnMut(i64, Event) -> Result<()>) -> Result<BTreeMap<i64, Lease>> {
    let tree = Tree::open(File::open(path)?)?;
    tree.for_each(history(&tree)?, |entry| {
        visit(number(&entry.key)?, Event { deletes: is_tombstone(&entry.key), pair: entry.value })
    })?;
    leases(&tree)
}

/// Adds revisions to a database file that nothing else has open. Until `commit`, it reads as it did before.
pub struct Extension {
    writer: Writer,
    history: Appender,
    revision: i64,
    pub leases: BTreeMap<i64, Lease>,
}

impl Extension {
    pub fn open(path: &Path) -> Result<Extension> {
        let writer = Writer::open(path)?;
        let tree = &writer.tree;
        let (revision, leases) = (DatabaseFacts::of(tree)?.position.revision, leases(tree)?);
        Ok(Extension { history: Appender::after(tree, history(tree)?)?, writer, revision, leases })
    }

    pub fn append(&mut self, revision: i64, events: &[Event]) -> Result<()> {
        ensure!(revision - 1 == self.revision, "it has revision {}, which {revision} does not follow", self.revision);
        for (place, event) in (0_i64..).zip(events) {
            let mut key = history_key(revision, place);
            key.extend(event.deletes.then_some(TOMBSTONE));
            // A watch adds the revision to a tombstone, which is stored with nothing but its key.
            let tombstone = |pair: KeyValue| KeyValue { key: pair.key, ..KeyValue::default() }.encode_to_vec().into();
            let value = if event.deletes { tombstone(event.key_value()?) } else { event.pair.clone() };
            self.history.put(&mut self.writer, key.into(), value)?;
        }
        self.revision = revision;
        Ok(())
    }

    /// Leaves a bare database, without the SHA-256 that a snapshot ends with.
    pub fn commit(mut self) -> Result<()> {
        let leases = lease_bucket(&self.leases, &mut self.writer)?;
        self.writer.commit(vec![(HISTORY, self.history), (LEASES, leases)])
    }
}
