//! What a restore changes in a database file besides the keys: the ids of the leases, and the users.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use prost::Message;

use super::bolt::{Appender, Element, Tree, Writer};
use super::database::{DatabaseFacts, HISTORY, KeyValue, LEASES, Lease, history, lease_bucket, leases};

/// The auth switch and revision, the users with their password hashes, and the roles.
const AUTH_BUCKETS: [&[u8]; 3] = [b"auth", b"authUsers", b"authRoles"];

fn open_to_write(path: &Path) -> Result<Writer> {
    Ok(Writer::new(Tree::open(File::options().read(true).write(true).open(path)?)?))
}

/// Gives every lease a new id and its full TTL. Its keys stay with it, and its holder's keep-alive finds nothing.
pub fn renumber_leases(path: &Path) -> Result<()> {
    let mut writer = open_to_write(path)?;
    let old = leases(&writer.tree)?;
    if old.is_empty() {
        return Ok(());
    }
    let (mut new_ids, mut new) = (BTreeMap::new(), BTreeMap::new());
    for lease in old.values() {
        let mut ids = std::iter::repeat_with(|| fastrand::i64(1..));
        let id = ids.find(|id| !old.contains_key(id) && !new.contains_key(id)).context("no lease id is free")?;
        new_ids.insert(lease.id, id);
        new.insert(id, Lease { id, ..*lease });
    }
    let top = history(&writer.tree)?;
    let history = writer.rewrite(top, &mut |entry| {
        let pair = KeyValue::decode(entry.value.clone()).context("it holds a key that cannot be decoded")?;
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
        let (mut writer, mut buckets) = (open_to_write(path)?, Vec::new());
        for (name, entries) in self.tables {
            let mut bucket = Appender::empty();
            entries.into_iter().try_for_each(|entry| bucket.put(&mut writer, entry.key, entry.value))?;
            buckets.push((name, bucket));
        }
        writer.commit(buckets)
    }
}
