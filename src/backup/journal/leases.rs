//! Asks etcd for what a watch does not show: which leases there are, and their TTLs.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::segment::{Census, ENDED, JUST_ENDED};
use crate::etcd::{Client, Lease};

const ASKED_AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(1);
/// The pause before each attempt to ask for a segment's TTLs.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(50), Duration::from_millis(200)];
/// A census holds its segment up for no longer. One that takes more goes into a later segment.
const CENSUS_TIME: Duration = Duration::from_millis(250);
/// The pause between two censuses grows with the leases: 10,000 are counted every ten seconds.
const PAUSE_PER_LEASE: Duration = Duration::from_millis(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// Only a census forgets leases that have ended, and none may succeed.
const MOST_KNOWN: usize = 400_000;

fn ask<'a>(etcd: &'a Client, ids: impl Iterator<Item = i64> + 'a) -> impl futures::Stream<Item = Result<Lease>> + 'a {
    let one = move |id| async move { Ok(Lease { id, ttl: etcd.lease_ttl(id).await?.unwrap_or(ENDED) }) };
    stream::iter(ids).map(one).buffered(ASKED_AT_ONCE)
}

/// Each lease's TTL, by its id.
type Ttls = HashMap<i64, i64>;

#[derive(Default)]
pub struct CensusTaker {
    known: Ttls,
    /// At most one census. It works on a copy of `known`, which then replaces that.
    under_way: JoinSet<(Result<Census>, Ttls)>,
    learned_meanwhile: Ttls,
    /// The end of the last segment whose puts named a lease.
    last_used: i64,
    /// A census that was taken after the last segment's end, and so goes into a later segment.
    waiting: Option<Census>,
    /// The last one, if no lease can have outlived it in a replay.
    told: Option<Vec<Lease>>,
    next_at: Option<Instant>,
}

impl CensusTaker {
    /// The leases, and the ids of those that etcd has never told about.
    ///
    /// Asked anew for each segment, since a client may grant an old id again with another TTL. An etcd that has died
    /// is no reason to drop its last revisions, so what it does not tell now is taken as it last told it.
    pub async fn ttls(&mut self, etcd: &Client, ids: BTreeSet<i64>) -> (Vec<Lease>, BTreeSet<i64>) {
        if self.known.len() > MOST_KNOWN {
            self.known.clear();
        }
        let mut untold = ids.clone();
        for pause in PAUSES {
            if untold.is_empty() {
                break;
            }
            sleep(pause).await;
            let mut answers = std::pin::pin!(ask(etcd, untold.clone().into_iter()));
            while let Ok(Ok(Some(lease))) = timeout(PATIENCE, answers.try_next()).await {
                untold.remove(&lease.id);
                self.learn(lease);
            }
            untold.retain(|id| !self.known.contains_key(id));
        }
        let lease = |id: &i64| Lease { id: *id, ttl: self.known.get(id).copied().unwrap_or(ENDED) };
        (ids.difference(&untold).map(lease).collect(), untold)
    }

    fn learn(&mut self, lease: Lease) {
        if lease.ttl > 0 {
            self.known.insert(lease.id, lease.ttl);
            if !self.under_way.is_empty() {
                self.learned_meanwhile.insert(lease.id, lease.ttl);
            }
        }
    }

    /// The census for a segment that ends at `last`, and whose puts name `used`. It is a courtesy, so it never fails.
    /// It is taken beside the segments, since with many leases it outlasts several of them.
    pub async fn for_segment(&mut self, etcd: &Client, last: i64, used: &[Lease], may_wait: bool) -> Option<Census> {
        if !used.is_empty() {
            (self.told, self.last_used) = (None, last);
        }
        if let Some(Ok(count)) = self.under_way.try_join_next() {
            self.accept(count);
        }
        let earlier = self.waiting.take_if(|census| census.not_after <= last);
        if self.waiting.is_none() && self.under_way.is_empty() && self.next_at.is_none_or(|at| at <= Instant::now()) {
            let (etcd, mut known) = (etcd.clone(), self.known.clone());
            self.under_way.spawn(async move { (take(&etcd, last, &mut known).await, known) });
            if may_wait && let Ok(Some(Ok(count))) = timeout(CENSUS_TIME, self.under_way.join_next()).await {
                self.accept(count);
            }
        }
        let due = self.waiting.take_if(|census| census.not_after <= last);
        let census = due.or(earlier).filter(|census| self.told.as_ref() != Some(&census.leases))?;
        self.told = (self.last_used < census.not_before).then(|| census.leases.clone());
        Some(census)
    }

    fn accept(&mut self, (census, known): (Result<Census>, Ttls)) {
        self.known = known;
        self.known.extend(std::mem::take(&mut self.learned_meanwhile));
        self.waiting = census.ok();
        let count = self.waiting.as_ref().and_then(|census| u32::try_from(census.leases.len()).ok());
        self.next_at = Some(Instant::now() + count.map_or(PAUSE_AFTER_FAILURE, |count| PAUSE_PER_LEASE * count));
    }
}

/// `known` is brought up to date as far as it gets, so the next census goes on from one that has failed.
async fn take(etcd: &Client, not_before: i64, known: &mut Ttls) -> Result<Census> {
    let (ids, not_after) = etcd.leases().await?;
    let ids: BTreeSet<i64> = ids.into_iter().collect();
    known.retain(|id, _| ids.contains(id));
    let unknown: Vec<i64> = ids.iter().copied().filter(|id| !known.contains_key(id)).collect();
    let mut answers = std::pin::pin!(ask(etcd, unknown.into_iter()));
    while let Some(lease) = answers.try_next().await? {
        known.extend((lease.ttl > 0).then_some((lease.id, lease.ttl)));
    }
    // One that has ended since the listing may still have keys at `not_after`, so it counts as alive.
    let lease = |id| Lease { id, ttl: known.get(&id).copied().unwrap_or(JUST_ENDED) };
    Ok(Census { not_before, not_after, leases: ids.into_iter().map(lease).collect() })
}
