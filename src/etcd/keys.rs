//! The calls on keys, leases and history. Only an operator's `restore` of some keys writes a key.

use std::time::Duration;

use anyhow::{Context, Result};
use etcd_client::{CompactionOptions, GetOptions, KeyValue, KvClient, PutOptions, ResponseHeader, Txn};
use warden_core::model::users::Range;

use super::client::{Client, within};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// The timeout of the calls that go through the whole database.
const LONG_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const KEYS_PER_PAGE: i64 = 100;

/// Two of these are comparable only if they were taken at the same compaction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KeyHash {
    pub hash: u32,
    /// At most 0 if there has been none.
    pub compacted: i64,
}

/// etcd tells this only in words.
pub(super) fn unless_compacted<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.to_string().contains("has been compacted") => Ok(None),
        other => other.map(Some),
    }
}

fn revision_in(header: Option<&ResponseHeader>) -> Result<i64> {
    Ok(header.context("etcd's answer has no header")?.revision())
}

impl Client {
    pub(super) fn keys(&self) -> KvClient {
        self.etcd.kv_client().max_decoding_message_size(usize::MAX)
    }

    /// The ids of the leases, and a revision by which the keys of all others were deleted.
    pub async fn leases(&self) -> Result<(Vec<i64>, i64)> {
        let listed = within(TIMEOUT, self.etcd.lease_client().leases()).await?;
        let revision = revision_in(listed.header())?;
        Ok((listed.leases().iter().map(|lease| lease.id()).collect(), revision))
    }

    /// The lease's TTL in seconds, as it was granted, if there is such a lease.
    pub async fn lease_ttl(&self, id: i64) -> Result<Option<i64>> {
        let answer = within(TIMEOUT, self.etcd.lease_client().time_to_live(id, None)).await?;
        Ok(Some(answer.granted_ttl()).filter(|ttl| *ttl > 0))
    }

    /// Returns its id.
    pub async fn grant_lease(&self, ttl: i64) -> Result<i64> {
        Ok(within(TIMEOUT, self.etcd.lease_client().grant(ttl, None)).await?.id())
    }

    /// The hash of the history up to `revision`. None: that has been compacted.
    pub async fn hash_keys(&self, revision: i64) -> Result<Option<KeyHash>> {
        let hash = async |revision| within(LONG_TIMEOUT, self.etcd.maintenance_client().hash_kv(revision)).await;
        // Asked for the revision of a compaction by its number, etcd gives the hash from before that compaction.
        let mut answer = None;
        if self.status().await?.probe.revision == revision {
            answer = Some(hash(0).await?).filter(|it| it.header().is_some_and(|header| header.revision() == revision));
        }
        if answer.is_none() {
            answer = unless_compacted(hash(revision).await)?;
        }
        let Some(answer) = answer else { return Ok(None) };
        // With no live key, etcd hashes whatever a compaction has not removed yet, so sound members would differ.
        let count = GetOptions::new().with_all_keys().with_count_only().with_serializable().with_revision(revision);
        let live = unless_compacted(within(LONG_TIMEOUT, self.keys().get("", Some(count))).await)?;
        let hash = live.map(|live| if live.count() > 0 { answer.hash() } else { revision as u32 });
        Ok(hash.map(|hash| KeyHash { hash, compacted: answer.compact_version() }))
    }

    /// Whether this member has compacted its history beyond `revision`.
    pub(super) async fn has_compacted(&self, revision: i64) -> Result<bool> {
        let options = GetOptions::new().with_count_only().with_serializable().with_revision(revision);
        match within(TIMEOUT, self.keys().get("health", Some(options))).await {
            Err(error) if error.to_string().contains("future revision") => Ok(false),
            other => unless_compacted(other).map(|found| found.is_none()),
        }
    }

    /// Returns once the history before `revision` is gone from the file, also if that had been asked for before.
    pub async fn compact(&self, revision: i64) -> Result<()> {
        let physical = Some(CompactionOptions::new().with_physical());
        unless_compacted(within(LONG_TIMEOUT, self.keys().compact(revision, physical)).await).map(drop)
    }

    pub async fn defragment(&self) -> Result<()> {
        within(LONG_TIMEOUT, self.etcd.maintenance_client().defragment()).await.map(drop)
    }

    /// Visits the keys in the range as they are at this revision.
    pub async fn read_range(&self, range: Range, revision: i64, mut visit: impl FnMut(&KeyValue)) -> Result<()> {
        let Range { mut key, end } = range;
        loop {
            let options = GetOptions::new().with_range(end.clone()).with_revision(revision).with_limit(KEYS_PER_PAGE);
            let page = within(TIMEOUT, self.keys().get(key, Some(options))).await?;
            page.kvs().iter().for_each(&mut visit);
            match page.kvs().last().filter(|_| page.more()) {
                Some(last) => key = [last.key(), &[0]].concat(),
                None => return Ok(()),
            }
        }
    }

    /// Returns the revision that it wrote. None: its comparisons did not hold.
    pub async fn transact(&self, transaction: Txn) -> Result<Option<i64>> {
        let answer = within(TIMEOUT, self.keys().txn(transaction)).await?;
        answer.succeeded().then(|| revision_in(answer.header())).transpose()
    }

    /// Writes a value so near the size limit that no transaction can hold it. A write that comes in between is put
    /// back.
    pub async fn put_if_unchanged(
        &self,
        key: &[u8],
        value: &[u8],
        lease: i64,
        mod_revision: i64,
    ) -> Result<Option<i64>> {
        let found = within(TIMEOUT, self.keys().get(key, Some(GetOptions::new().with_keys_only()))).await?;
        if found.kvs().first().map_or(0, KeyValue::mod_revision) != mod_revision {
            return Ok(None);
        }
        let put = async |value: &[u8], lease| {
            within(TIMEOUT, self.keys().put(key, value, Some(PutOptions::new().with_lease(lease).with_prev_key())))
                .await
        };
        let answer = put(value, lease).await?;
        match answer.prev_key().filter(|replaced| replaced.mod_revision() != mod_revision) {
            Some(clients) => put(clients.value(), clients.lease()).await.map(|_| None),
            None => revision_in(answer.header()).map(Some),
        }
    }
}
