//! What a restore changes in a database file besides the keys: the ids of the leases, and the users.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use prost::Message;

use super::bolt::{Appender, Element, Tree, Writer};
use super::database::{DatabaseFacts, Event, HISTORY, KeyValue, LEASES, Lease, history, lease_bucket, leases};

/// The auth switch and revision, the users with their password hashes, and the roles.
const AUTH_BUCKETS: [&[u8]; 3] = [b"auth", b"authUsers", b"authRoles"];

/// An id that takes as many bytes in a key's entry, so that pages keep their size. A short one, which a client has
/// chosen, is not matched: the client could choose the same again.
fn random_id_like(id: i64) -> i64 {
    let bytes = prost::encoding::encoded_len_varint(id.cast_unsigned()).clamp(6, 9);
    fastrand::i64(1 << (7 * (bytes - 1))..=i64::MAX >> (7 * (9 - bytes)))
}

/// Gives every lease a new id and its full TTL. Its keys stay with it, and its holder's keep-alive finds nothing.
pub fn renumber_leases(path: &Path) -> Result<()> {
    let mut writer = Writer::open(path)?;
    let old = leases(&writer.tree)?;
    if old.is_empty() {
        return Ok(());
    }
    let (mut new_ids, mut new) = (BTreeMap::new(), BTreeMap::new());
    for lease in old.values() {
        let mut ids = std::iter::repeat_with(|| random_id_like(lease.id));
        let id = ids.find(|id| !old.contains_key(id) && !new.contains_key(id)).context("no lease id is free")?;
        new_ids.insert(lease.id, id);
        new.insert(id, Lease { id, ..*lease });
    }
    let top = history(&writer.tree)?;
    let history = writer.rewrite(top, &mut |entry| {
        let pair = Event { deletes: false, pair: entry.value.clone() }.key_value()?;
        Ok(new_ids.get(&pair.lease).map(|&lease| KeyValue { lease, ..pair }.encode_to_vec().into()))
    })?;
    let leases = lease_bucket(&new, &mut writer)?.finish(&mut writer)?;
    writer.commit_pages([(LEASES, leases)].into_iter().chain(history.map(|page| (HISTORY, page))).collect())
}

/// All that a database knows of users and roles.
pub struct UserTables {
    /// The database's revision.
    pub revision: i64,
    tables: Vec<(&'static [u8], Vec<Element>)>,
}

impl UserTables {
    pub fn read(path: &Path) -> Result<UserTables> {
        let (tree, mut tables) = (Tree::open(File::open(path)?)?, Vec::new());
        for name in AUTH_BUCKETS {
            let mut entries = Vec::new();
            tree.for_each(tree.bucket(name)?.context("it lacks a bucket for users")?, |entry| {
                entries.push(entry);
                Ok(())
            })?;
            tables.push((name, entries));
        }
        Ok(UserTables { revision: DatabaseFacts::of(&tree)?.position.revision, tables })
    }

    /// Puts these in the place of the database's own.
    pub fn write_into(self, path: &Path) -> Result<()> {
        let (mut writer, mut buckets) = (Writer::open(path)?, Vec::new());
        for (name, entries) in self.tables {
            let mut bucket = Appender::empty();
            entries.into_iter().try_for_each(|entry| bucket.put(&mut writer, entry.key, entry.value))?;
            buckets.push((name, bucket));
        }
        writer.commit(buckets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::compaction::tests::database;
    use crate::etcd::{Extension, read_history};

    #[test]
    fn new_ids_for_leases_that_etcd_has_granted_take_no_more_room() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (path, base) = (file.path(), database(file.path(), &[]));
        let (ids, mut extension) = ([0x694d_9b73_1c2e_8f05, 0x4d_9b73_1c2e_8f07], Extension::open(path).unwrap());
        extension.leases = ids.map(|id| (id, Lease { id, ttl: 60 })).into();
        for (mod_revision, lease) in (base + 1..base + 20_000).zip(ids.into_iter().cycle()) {
            let pair = KeyValue { key: "/key".into(), mod_revision, lease, ..KeyValue::default() };
            extension.append(mod_revision, &[Event { deletes: false, pair: pair.encode_to_vec().into() }]).unwrap();
        }
        extension.commit().unwrap();
        let size = || path.metadata().unwrap().len();
        let before = size();

        renumber_leases(path).unwrap();
        assert!(size() <= before + 4 * 4096, "{before} bytes have become {}", size());
        let mut named = std::collections::BTreeSet::new();
        let leases = read_history(path, |_, event| event.key_value().map(|pair| _ = named.insert(pair.lease))).unwrap();
        assert!(named.iter().filter(|id| **id != 0).eq(leases.keys()) && leases.len() == 2);
        assert!(ids.iter().all(|id| !leases.contains_key(id)));
    }
}
