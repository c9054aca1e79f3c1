//! A client that writes heavily, deletes in bulk and holds many leases.
//!
//! It writes numbered batches, each in one transaction that also counts them. The keys that must exist follow from
//! that count alone, so any state can be checked for being a prefix of the history, whichever answers were lost.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use etcd_client::{
    Client, Compare, CompareOp, DeleteOptions, GetOptions, LeaseGrantOptions, PutOptions, Txn, TxnOp, TxnOpResponse,
};
use futures::future::join_all;
use tokio::task::JoinSet;

use super::clients::Addresses;
use super::node::etcd_at;
use super::{Site, eventually, until};

/// With the sizes below, at most 2,000 keys and 1.2 MB a second.
const PACE: Duration = Duration::from_millis(50);
const KEYS_PER_BATCH: i64 = 100;
const VALUE_SIZE: usize = 600;
const LEASES_PER_BATCH: i64 = 10;
/// Their ids are used in turn.
const LEASES: i64 = 5000;
/// One request deletes this many batches, once twice as many are there.
const DELETED_AT_ONCE: i64 = 100;
/// The history of this many batches is not compacted, so that a drill still finds its revision.
const HISTORY: usize = 600;
/// Its version is the number of batches. It sorts after all of them.
const COUNTER: &str = "bulk/count";

#[derive(Clone, Copy, Debug)]
struct Acknowledged {
    batch: i64,
    cluster: u64,
    revision: i64,
}

pub struct BulkWriter {
    acknowledged: Arc<Mutex<Vec<Acknowledged>>>,
    task: JoinSet<()>,
}

impl BulkWriter {
    pub fn start(site: &Site) -> BulkWriter {
        let mut writer = BulkWriter { acknowledged: Arc::default(), task: JoinSet::new() };
        writer.task.spawn(work(site.addresses.clone(), writer.acknowledged.clone()));
        writer
    }

    /// Waits for more batches. The writer audits each new cluster before it writes a second batch to it.
    pub async fn progress(&mut self) {
        let target = self.acknowledged.lock().unwrap().len() + 3;
        until("batches are acknowledged", async || {
            assert!(self.task.try_join_next().is_none(), "the bulk writer has failed");
            self.acknowledged.lock().unwrap().len() >= target
        })
        .await;
    }

    /// No batch may be missing, unless it came after a reported cut. Returns how many keys were acknowledged.
    pub async fn assert_only_reported_loss(mut self, site: &Site) -> usize {
        self.progress().await;
        self.task.shutdown().await;
        let (_, count) = eventually("the keys can be read", async || audit(&site.nodes[0].etcd().await).await).await;
        let cuts = site.reported_cuts().await;
        let acknowledged = self.acknowledged.lock().unwrap();
        // A batch that was lost shows in that its number is written again.
        let mut next = count;
        for write in acknowledged.iter().rev() {
            if cuts.get(&write.cluster).is_none_or(|cut| write.revision <= *cut) {
                assert!(write.batch < next, "{write:?} was lost, though no report says so: {cuts:?}");
            }
            next = next.min(write.batch);
        }
        acknowledged.len() * KEYS_PER_BATCH as usize
    }
}

fn key(batch: i64, index: i64) -> String {
    format!("bulk/{batch:08}/{index:03}")
}

fn value(batch: i64, index: i64) -> Vec<u8> {
    let mut value = vec![b'x'; VALUE_SIZE];
    fastrand::Rng::with_seed((batch * KEYS_PER_BATCH + index).cast_unsigned()).fill(&mut value[..VALUE_SIZE / 4]);
    value
}

fn lease(batch: i64, index: i64) -> i64 {
    1 + (batch * LEASES_PER_BATCH + index % LEASES_PER_BATCH) % LEASES
}

/// Longer than any run, so that no lease ends.
fn ttl(lease: i64) -> i64 {
    86_400 * (1 + lease % 3)
}

/// The batches that are there once `count` have been written.
fn live(count: i64) -> Range<i64> {
    ((count - 1) / DELETED_AT_ONCE - 1).max(0) * DELETED_AT_ONCE..count
}

/// Checks every key and its lease. Returns the cluster's id and its count of batches, or None if it did not answer.
async fn audit(etcd: &Client) -> Option<(u64, i64)> {
    let mut keys = etcd.kv_client().max_decoding_message_size(usize::MAX);
    let found = keys.get("bulk/", Some(GetOptions::new().with_prefix())).await.ok()?;
    let cluster = found.header()?.cluster_id();
    let (count, pairs) = found.kvs().split_last().map_or((0, &[][..]), |(counter, pairs)| (counter.version(), pairs));
    let wanted: Vec<_> = live(count).flat_map(|batch| (0..KEYS_PER_BATCH).map(move |index| (batch, index))).collect();
    assert_eq!(pairs.len(), wanted.len(), "keys are missing, or deleted ones are back, after {count} batches");
    // A recovery that may have lost writes gives leases new ids. Keys that shared one must still do so.
    let mut ids = HashMap::new();
    for (pair, (batch, index)) in pairs.iter().zip(wanted) {
        let id = *ids.entry((batch, index % LEASES_PER_BATCH)).or_insert(pair.lease());
        assert_eq!((pair.key_str().unwrap(), pair.lease()), (key(batch, index).as_str(), id));
        assert!(id == lease(batch, index) || id > LEASES, "{} has another key's lease", key(batch, index));
        assert!(pair.value() == value(batch, index), "{} has another value", key(batch, index));
    }

    let mut guessed = 0;
    for batch in live(count) {
        let ask = async |index| etcd.lease_client().time_to_live(ids[&(batch, index)], None).await.ok();
        for (index, answer) in (0..).zip(join_all((0..LEASES_PER_BATCH).map(ask)).await) {
            let answer = answer.filter(|it| it.header().is_some_and(|header| header.cluster_id() == cluster))?;
            let (id, granted) = (lease(batch, index), answer.granted_ttl());
            assert!(granted >= ttl(id), "lease {id} was granted for {} s, and now has {granted}", ttl(id));
            guessed += i64::from(granted != ttl(id));
        }
    }
    // The journal cannot learn the TTL of a lease whose etcd dies just after the grant, and may then guess too long.
    let leases = (count - live(count).start) * LEASES_PER_BATCH;
    assert!(guessed <= leases / 2, "{guessed} of {leases} leases have another TTL than they were granted");
    Some((cluster, count))
}

/// Writes this batch if it is the next. Returns the cluster's id, its count, and the revision if it was written.
async fn write(etcd: &Client, batch: i64) -> Option<(u64, i64, Option<i64>)> {
    // A lease may exist already. If it does not and the grant fails, so does the transaction.
    let grant =
        |id| async move { etcd.lease_client().grant(ttl(id), Some(LeaseGrantOptions::new().with_id(id))).await };
    join_all((0..LEASES_PER_BATCH).map(|index| grant(lease(batch, index)))).await;

    let put = |index| {
        TxnOp::put(key(batch, index), value(batch, index), Some(PutOptions::new().with_lease(lease(batch, index))))
    };
    let mut changes: Vec<TxnOp> = (0..KEYS_PER_BATCH).map(put).chain([TxnOp::put(COUNTER, "", None)]).collect();
    let (from, to) = (live(batch).start, live(batch + 1).start);
    changes.extend((from < to).then(|| TxnOp::delete(key(from, 0), Some(DeleteOptions::new().with_range(key(to, 0))))));
    let txn = Txn::new().when([Compare::version(COUNTER, CompareOp::Equal, batch)]).and_then(changes);
    let done = etcd.kv_client().txn(txn.or_else([TxnOp::get(COUNTER, None)])).await.ok()?;
    let header = done.header()?;
    Some(match done.op_responses().first()? {
        TxnOpResponse::Get(found) => (header.cluster_id(), found.kvs().first().map_or(0, |it| it.version()), None),
        _ => (header.cluster_id(), batch + 1, Some(header.revision())),
    })
}

async fn work(addresses: Addresses, acknowledged: Arc<Mutex<Vec<Acknowledged>>>) {
    let (mut connections, mut audited, mut cluster, mut batch) = (HashMap::new(), None, 0, 0);
    loop {
        tokio::time::sleep(PACE).await;
        let Some(address) = fastrand::choice(addresses.lock().unwrap().clone()) else { continue };
        let etcd = match connections.remove(&address) {
            Some(etcd) => etcd,
            None => etcd_at(&address, None).await,
        };
        if audited != Some(cluster) {
            let Some(found) = audit(&etcd).await else { continue };
            (audited, (cluster, batch)) = (Some(found.0), found);
        }
        let Some((answering, count, revision)) = write(&etcd, batch).await else { continue };
        let compact_to = revision.and_then(|revision| {
            let mut all = acknowledged.lock().unwrap();
            all.push(Acknowledged { batch, cluster: answering, revision });
            let old = all.len().checked_sub(HISTORY).filter(|old| old.is_multiple_of(HISTORY / 3))?;
            Some(all[old].revision)
        });
        if let Some(revision) = compact_to {
            // A recovery or a fault may have compacted further.
            let _ = etcd.kv_client().compact(revision, None).await;
        }
        (cluster, batch) = (answering, count);
        connections.insert(address, etcd);
    }
}
