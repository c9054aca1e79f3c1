//! The last changes of a history, by which another copy of it is told from a history that has diverged.
//!
//! Each change carries its key's version and revisions, so two histories share one only if they made the same write
//! at the same revision, to a key with the same past.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use etcd_client::GetOptions;
use prost::Message;
use prost::bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::bolt::{Element, Tree};
use super::client::{Client, within};
use super::database::{DatabaseFacts, Event, history, is_tombstone};
use super::keys::{TIMEOUT, unless_compacted};

const CHANGES: usize = 32;
/// Keeps a sample small enough for a snapshot's header.
const LONGEST_KEY: usize = 512;

/// etcd's `mvccpb.KeyValue`, whole.
#[derive(Message)]
struct Pair {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(int64, tag = "2")]
    create_revision: i64,
    #[prost(int64, tag = "3")]
    mod_revision: i64,
    #[prost(int64, tag = "4")]
    version: i64,
    #[prost(bytes = "bytes", tag = "5")]
    value: Bytes,
    #[prost(int64, tag = "6")]
    lease: i64,
}

impl Pair {
    fn digest(&self) -> String {
        hex::encode(&Sha256::digest(self.encode_to_vec())[..16])
    }
}

impl From<&etcd_client::KeyValue> for Pair {
    fn from(pair: &etcd_client::KeyValue) -> Pair {
        Pair {
            key: Bytes::copy_from_slice(pair.key()),
            create_revision: pair.create_revision(),
            mod_revision: pair.mod_revision(),
            version: pair.version(),
            value: Bytes::copy_from_slice(pair.value()),
            lease: pair.lease(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Change {
    revision: i64,
    /// The change's place within its revision.
    place: i64,
    deletes: bool,
    /// The key in hexadecimal. A long one is left out, and compared in files only.
    key: Option<String>,
    digest: String,
}

impl Change {
    fn new(revision: i64, place: i64, event: &Event) -> Result<Change> {
        let mut pair = Pair::decode(event.pair.clone()).context("it holds a key that cannot be decoded")?;
        if event.deletes {
            // A watch adds the revision to a tombstone, which is stored with nothing but its key.
            pair = Pair { key: pair.key, ..Pair::default() };
        }
        let key = (pair.key.len() <= LONGEST_KEY).then(|| hex::encode(&pair.key));
        Ok(Change { revision, place, deletes: event.deletes, key, digest: pair.digest() })
    }

    fn stored(Element { key, value, .. }: Element) -> Result<Change> {
        let number = |at: usize| key.get(at..).and_then(<[u8]>::first_chunk).copied().map(i64::from_be_bytes);
        let (revision, place) = number(0).zip(number(9)).context("it has a revision that is cut short")?;
        Change::new(revision, place, &Event { deletes: is_tombstone(&key), pair: value })
    }
}

/// Consecutive changes, newest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sample(Vec<Change>);

/// Visits a database's changes up to `revision`, newest first.
fn changes_up_to(tree: &Tree, revision: i64, mut visit: impl FnMut(Change) -> bool) -> Result<()> {
    let limit = revision.saturating_add(1).to_be_bytes();
    tree.for_each_before(history(tree)?, &limit, |entry| Ok(visit(Change::stored(entry)?)))
}

impl Sample {
    pub fn of_database(path: &Path) -> Result<Sample> {
        let (tree, mut changes) = (Tree::open(File::open(path)?)?, Vec::new());
        let compacted = DatabaseFacts::of(&tree)?.compacted;
        changes_up_to(&tree, i64::MAX, |change| {
            // Before a compaction, changes are missing.
            let goes_on = change.revision > compacted && changes.len() < CHANGES;
            changes.extend(goes_on.then_some(change));
            goes_on
        })?;
        Ok(Sample(changes))
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= CHANGES
    }

    /// Adds the revision before those that it has, as far as there is room.
    pub fn add_earlier(&mut self, revision: i64, events: &[Event]) -> Result<()> {
        for (place, event) in events.iter().enumerate().rev().take(CHANGES.saturating_sub(self.0.len())) {
            self.0.push(Change::new(revision, i64::try_from(place)?, event)?);
        }
        Ok(())
    }

    /// A revision at which this database, which has come at least as far, made other changes.
    pub fn differs_in(&self, path: &Path) -> Result<Option<i64>> {
        let (Some(newest), Some(oldest)) = (self.0.first(), self.0.last()) else { return Ok(None) };
        let (tree, mut theirs) = (Tree::open(File::open(path)?)?, Vec::new());
        let compacted = DatabaseFacts::of(&tree)?.compacted;
        changes_up_to(&tree, newest.revision, |change| {
            let goes_on = (change.revision, change.place) >= (oldest.revision, oldest.place) && theirs.len() <= CHANGES;
            theirs.extend(goes_on.then_some(change));
            goes_on
        })?;
        // A compaction removes changes, but adds none. A restore adds one without a key.
        let added = theirs.iter().filter(|change| !self.0.contains(change) && change.key.as_deref() != Some(""));
        let missing = self.0.iter().filter(|change| change.revision > compacted && !theirs.contains(change));
        Ok(added.chain(missing).map(|change| change.revision).min())
    }

    /// A revision at which this member, which has come at least as far, made another change. What it has compacted
    /// cannot be told here. The journal cannot go on from there either, and the snapshot that follows is compared.
    pub async fn differs_on(&self, member: &Client) -> Result<Option<i64>> {
        for (index, change) in self.0.iter().enumerate() {
            // A read shows only what a revision has left of a key.
            let is_overwritten =
                self.0[..index].iter().any(|it| (it.revision, &it.key) == (change.revision, &change.key));
            let key = change.key.as_ref().filter(|_| !is_overwritten).and_then(|key| hex::decode(key).ok());
            let Some(key) = key else { continue };
            let differs = match member.read_key(&key, change.revision).await? {
                KeyThen::Compacted => break,
                KeyThen::Present(pair) => change.deletes || Pair::from(&pair).digest() != change.digest,
                // The first change of a revision can only have deleted a key that was there before it.
                KeyThen::Absent if change.deletes => {
                    change.place == 0 && matches!(member.read_key(&key, change.revision - 1).await?, KeyThen::Absent)
                }
                KeyThen::Absent => true,
            };
            if differs {
                return Ok(Some(change.revision));
            }
        }
        Ok(None)
    }
}

/// A key as it was at some revision.
enum KeyThen {
    Present(etcd_client::KeyValue),
    Absent,
    Compacted,
}

impl Client {
    async fn read_key(&self, key: &[u8], revision: i64) -> Result<KeyThen> {
        let options = GetOptions::new().with_revision(revision).with_serializable();
        let found = unless_compacted(within(TIMEOUT, self.keys().get(key, Some(options))).await)?;
        Ok(found
            .map_or(KeyThen::Compacted, |mut found| found.take_kvs().pop().map_or(KeyThen::Absent, KeyThen::Present)))
    }
}
