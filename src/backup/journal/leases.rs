//! Asks etcd for what a watch does not show: which leases there are, and their TTLs.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, timeout};

use super::segment::{Census, ENDED, JUST_ENDED};
use crate::etcd::{Client, Lease};

const ASKED_AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(1);
/// Before each attempt to ask for a segment's TTLs.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(50), Duration::from_millis(200)];
/// A census holds its segment up for no longer. If it has TTLs left to learn, it goes on with the next segment.
const CENSUS_TIME: Duration = Duration::from_millis(250);
/// So a census of 10,000 leases is taken every ten seconds.
const PAUSE_PER_LEASE: Duration = Duration::from_millis(1);
/// A journal that is always behind still takes one this often, or a replay would bring back every lease since the snapshot.
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// Only a census forgets leases that have ended, and none may succeed.
const MOST_KNOWN: usize = 400_000;

fn ask<'a>(etcd: &'a Client, ids: impl Iterator<Item = i64> + 'a) -> impl futures::Stream<Item = Result<Lease>> + 'a {
    let one = move |id| async move { Ok(Lease { id, ttl: etcd.lease_ttl(id).await?.unwrap_or(ENDED) }) };
    stream::iter(ids).map(one).buffered(ASKED_AT_ONCE)
}

#[derive(Default)]
pub struct CensusTaker {
    known: HashMap<i64, i64>,
    /// One that was taken after the last segment's end, and so goes into a later one.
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
        self.known.extend((lease.ttl > 0).then_some((lease.id, lease.ttl)));
    }

    /// The census for a segment that ends at `last`, and whose puts name `used`. It is a courtesy, so it never fails,
    /// and a new one is put off unless the segment `may_wait`.
    pub async fn for_segment(&mut self, etcd: &Client, last: i64, used: &[Lease], may_wait: bool) -> Option<Census> {
        self.told.take_if(|_| !used.is_empty());
        let earlier = self.waiting.take_if(|census| census.not_after <= last);
        let mut fresh = None;
        let due_at =
            *self.next_at.get_or_insert_with(Instant::now) + if may_wait { Duration::ZERO } else { LONGEST_DELAY };
        if self.waiting.is_none() && due_at <= Instant::now() {
            fresh = timeout(CENSUS_TIME, self.take(etcd, last)).await.ok().and_then(Result::ok);
        }
        let now = fresh.take_if(|census| census.not_after <= last);
        self.waiting = self.waiting.take().or(fresh);
        let census = now.or(earlier).filter(|census| self.told.as_ref() != Some(&census.leases))?;
        self.told = Some(census.leases.clone()).filter(|_| used.is_empty());
        Some(census)
    }

    async fn take(&mut self, etcd: &Client, not_before: i64) -> Result<Census> {
        // Should the listing itself fail or take too long, it is not tried with every segment.
        self.next_at = Some(Instant::now() + Duration::from_secs(10));
        let (ids, not_after) = etcd.leases().await?;
        self.next_at = None;
        let ids: BTreeSet<i64> = ids.into_iter().collect();
        self.known.retain(|id, _| ids.contains(id));
        let unknown: Vec<i64> = ids.iter().copied().filter(|id| !self.known.contains_key(id)).collect();
        let mut answers = std::pin::pin!(ask(etcd, unknown.into_iter()));
        while let Some(lease) = answers.try_next().await? {
            self.learn(lease);
        }
        self.next_at = Some(Instant::now() + PAUSE_PER_LEASE * u32::try_from(ids.len())?);
        // One that has ended since the listing may still have keys at `not_after`, so it counts as alive.
        let lease = |id| Lease { id, ttl: self.known.get(&id).copied().unwrap_or(JUST_ENDED) };
        Ok(Census { not_before, not_after, leases: ids.into_iter().map(lease).collect() })
    }
}
