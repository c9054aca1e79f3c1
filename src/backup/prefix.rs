//! Puts the keys under one prefix back into a running cluster, as a backup has them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use etcd_client::{Compare, CompareOp, PutOptions, Txn, TxnOp};
use sha2::{Digest, Sha256};

use super::journal::ANY_REVISION;
use super::{blame_the_file, restore};
use crate::cluster::Backup;
use crate::durable::blocking;
use crate::etcd::{Client, Lease, read_history};
use crate::plan::prefix::{Difference, KeyState, Keys};
use crate::store::Ledger;

/// Both are within etcd's default limits. Under lower ones, a batch is halved.
const KEYS_PER_BATCH: usize = 128;
const BYTES_PER_BATCH: usize = 1 << 20;

fn state(value: &[u8], lease: i64, mod_revision: i64) -> KeyState {
    KeyState { digest: Sha256::digest(value).into(), size: value.len(), lease, mod_revision }
}

/// The keys as they are now, and the revision.
pub async fn read_live(etcd: &Client, prefix: &[u8]) -> Result<(Keys, i64)> {
    let mut keys = Keys::new();
    let note = |pair: &etcd_client::KeyValue| {
        keys.insert(pair.key().to_vec(), state(pair.value(), pair.lease(), pair.mod_revision()));
    };
    etcd.read_prefix(prefix, note).await.map(|revision| (keys, revision))
}

/// A prefix as it was. The values stay in a file.
pub struct PastPrefix {
    pub keys: Keys,
    values: File,
    offsets: BTreeMap<[u8; 32], u64>,
    leases: BTreeMap<i64, Lease>,
}

impl PastPrefix {
    pub async fn read(ledger: &Ledger, backup: &Backup, prefix: &[u8], scratch: &Path) -> Result<PastPrefix> {
        let (database, _) = restore::assemble(ledger, backup, scratch, ANY_REVISION).await?;
        let (prefix, values) = (prefix.to_vec(), tempfile::tempfile_in(scratch)?);
        let read = move || {
            let (mut keys, mut offsets, mut end) = (Keys::new(), BTreeMap::new(), 0);
            let leases = read_history(&database, |event| {
                let pair = event.key_value()?;
                // A restore leaves an entry without a key.
                if pair.key.is_empty() || !pair.key.starts_with(&prefix) {
                    return Ok(());
                }
                if event.deletes {
                    keys.remove(&*pair.key);
                    return Ok(());
                }
                let state = state(&pair.value, pair.lease, pair.mod_revision);
                if *offsets.entry(state.digest).or_insert(end) == end {
                    values.write_all_at(&pair.value, end)?;
                    end += pair.value.len() as u64;
                }
                keys.insert(pair.key.to_vec(), state);
                Ok(())
            })?;
            Ok(PastPrefix { keys, values, offsets, leases })
        };
        blocking(read).await.map_err(blame_the_file)
    }

    fn value(&self, state: &KeyState) -> Result<Vec<u8>> {
        let mut value = vec![0; state.size];
        self.values.read_exact_at(&mut value, *self.offsets.get(&state.digest).context("a value is missing")?)?;
        Ok(value)
    }

    /// Undoes these differences. Returns the keys that it left alone because someone has written them since.
    pub async fn write_back<'a>(&self, etcd: &Client, changes: &[(&'a [u8], Difference)]) -> Result<Vec<&'a [u8]>> {
        let (mut batches, mut rest, mut overtaken) = (Vec::new(), changes, Vec::new());
        while !rest.is_empty() {
            let mut bytes = 0;
            let fits = |(key, difference): &&(&[u8], Difference)| {
                bytes += 2 * key.len() + past(*difference).map_or(0, |was| was.size);
                bytes <= BYTES_PER_BATCH
            };
            let batch;
            (batch, rest) = rest.split_at(rest.iter().take(KEYS_PER_BATCH).take_while(fits).count().max(1));
            batches.push(batch);
        }
        batches.reverse();
        while let Some(batch) = batches.pop() {
            self.revive_leases(etcd, batch).await?;
            let is_too_large = |error: &anyhow::Error| {
                ["too large", "too many operations", "larger than max"].iter().any(|it| error.to_string().contains(it))
            };
            let written = match (etcd.transact(self.transaction(batch)?).await, batch) {
                (Err(error), [(key, difference)]) if is_too_large(&error) => {
                    let was = past(*difference).ok_or(error)?;
                    etcd.put_if_unchanged(key, &self.value(&was)?, was.lease, difference.expected_revision()).await?
                }
                (Err(error), _) if is_too_large(&error) => false,
                (other, _) => other?,
            };
            match batch {
                _ if written => {}
                [(key, _)] => overtaken.push(*key),
                _ => batches.extend([&batch[batch.len() / 2..], &batch[..batch.len() / 2]]),
            }
        }
        Ok(overtaken)
    }

    /// A key that was meant to expire must still do so.
    async fn revive_leases(&self, etcd: &Client, batch: &[(&[u8], Difference)]) -> Result<()> {
        let ids: BTreeSet<i64> = batch.iter().filter_map(|(_, it)| past(*it)).map(|was| was.lease).collect();
        for id in ids.into_iter().filter(|id| *id != 0) {
            if etcd.lease_ttl(id).await?.is_none() {
                etcd.grant_lease(id, self.leases.get(&id).map_or(1, |lease| lease.ttl)).await?;
            }
        }
        Ok(())
    }

    fn transaction(&self, batch: &[(&[u8], Difference)]) -> Result<Txn> {
        let unchanged =
            |(key, it): &(&[u8], Difference)| Compare::mod_revision(*key, CompareOp::Equal, it.expected_revision());
        let undo = |(key, difference): &(&[u8], Difference)| match past(*difference) {
            Some(was) => Ok(TxnOp::put(*key, self.value(&was)?, Some(PutOptions::new().with_lease(was.lease)))),
            None => Ok(TxnOp::delete(*key, None)),
        };
        let writes = batch.iter().map(undo).collect::<Result<Vec<_>>>()?;
        Ok(Txn::new().when(batch.iter().map(unchanged).collect::<Vec<_>>()).and_then(writes))
    }
}

fn past(difference: Difference) -> Option<KeyState> {
    match difference {
        Difference::Deleted { was } | Difference::Changed { was, .. } => Some(was),
        Difference::Created { .. } => None,
    }
}
