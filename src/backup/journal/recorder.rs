//! Follows a leading etcd, and cuts what it sees into segments.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use prost::Message;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::leases::CensusTaker;
use super::segment::{self, Revision, Segment};
use super::{Progress, Uploads};
use crate::cluster::{SegmentName, Tail};
use crate::durable::blocking;
use crate::etcd::{Client, Event, Gap, Watch};
use crate::plan::Journaling;
use crate::store::Ledger;

const FULL_SEGMENT: usize = 2 << 20;
/// To a watch that is behind, etcd gives a thousand revisions at a time, and reads all the rest each time with its
/// writes held up. So a backlog longer than this is left to a snapshot.
const LONGEST_BACKLOG: i64 = 20_000;
/// How many snapshots back the journal's end is looked for.
const LOOK_BACK: usize = 3;
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// A watch that is not read falls behind in etcd, so it is closed instead.
const LONGEST_BLOCK: Duration = Duration::from_secs(5);
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

pub struct Recorder<'a> {
    pub ledger: &'a Ledger,
    pub uploads: &'a Uploads,
    pub progress: &'a watch::Sender<Progress>,
    pub etcd: Client,
    pub order: Journaling,
    pub node: &'a str,
    pub interval: Duration,
}

/// A segment that is being filled.
#[derive(Default)]
struct Draft {
    /// Encoded as they come, so that nothing keeps the watch's buffers alive.
    revisions: Vec<u8>,
    first: i64,
    last: i64,
    time: Timestamp,
    leases: BTreeSet<i64>,
}

impl Draft {
    fn add(&mut self, number: i64, time: Timestamp, late: bool, events: Vec<Event>) -> Result<()> {
        for event in &events {
            self.leases.extend(Some(event.key_value()?.lease).filter(|lease| *lease != 0));
        }
        if self.revisions.is_empty() {
            self.first = number;
        }
        let revision = Revision { number, seen_at: time.as_millisecond(), late, events };
        (self.last, self.time) = (number, revision.time());
        Ok(Segment { revisions: vec![revision], ..Segment::default() }.encode(&mut self.revisions)?)
    }
}

impl Recorder<'_> {
    /// Our member's revision, if it leads.
    pub async fn leads_at(&self) -> Result<Option<i64>> {
        let status = self.etcd.status().await?;
        ensure!((status.cluster, status.member) == (self.order.cluster, self.order.member), "another member answers");
        Ok((status.probe.leader == Some(status.member)).then_some(status.probe.revision))
    }

    /// Carries the journal on from its end in the store, until the member leads no more or `stop` is true.
    pub async fn record(&self, stop: impl Fn() -> bool) -> Result<()> {
        self.uploads.idle().await;
        let (mut tail, journalled, ends) = self.find_the_end().await?;
        let mut ends = ends.into_iter();
        let mut gap = None;
        while let Some(now) = self.leads_at().await?.filter(|_| !stop()) {
            let in_reach = ends.find(|end| now - end <= LONGEST_BACKLOG);
            let from = in_reach.unwrap_or(now);
            let leaves_a_gap = in_reach.is_none() || journalled.is_some_and(|end| end < from);
            if leaves_a_gap {
                let why = gap.take().unwrap_or_else(|| "it is too far behind".to_owned());
                tracing::warn!("the journal goes on from revision {from}, after a snapshot, since {why}");
            }
            tail.resumed_at = from;
            self.progress.send_modify(|progress| {
                progress.gaps += u64::from(leaves_a_gap);
                (progress.tail, progress.watch_problem) = (Some(Arc::new(tail.clone())), None);
            });
            let read = AtomicI64::new(from);
            match self.follow(&read, now, &stop).await {
                Err(error) if error.is::<Gap>() => gap = Some(error.to_string()),
                other => return other,
            }
            if read.into_inner() > from {
                self.uploads.idle().await;
                tail = self.progress.borrow().tail.as_deref().cloned().unwrap_or(tail);
                ends = Vec::new().into_iter();
            }
        }
        Ok(())
    }

    /// What follows the newest snapshot, the journal's last revision, and the revisions to go on from, best first.
    async fn find_the_end(&self) -> Result<(Tail, Option<i64>, Vec<i64>)> {
        let (generation, catalog) = (self.order.generation, self.ledger.catalog().await?);
        let mut bases: Vec<i64> = catalog.of(generation).map(|snapshot| snapshot.name.position.revision).collect();
        bases.dedup();
        bases.truncate(LOOK_BACK);
        let newest = *bases.first().context("the store has no snapshot of this generation")?;
        let mut segments = Vec::new();
        for base in &bases {
            segments = self.ledger.all_segments(generation, *base).await?;
            if !segments.is_empty() {
                break;
            }
        }
        // Even what a snapshot has is worth filling in: it joins two spans, and stands in should that one be damaged.
        let end = segments.last().map(|segment| segment.last);
        let later = bases.into_iter().rev().filter(|base| Some(*base) > end);
        let mut tail = Tail::new(generation, newest, segments);
        tail.forget_up_to(newest);
        Ok((tail, end, end.into_iter().chain(later).collect()))
    }

    /// Nothing that reads the watch waits for etcd or the store, so each revision gets its true time.
    async fn follow(&self, read: &AtomicI64, began_at: i64, stop: impl Fn() -> bool) -> Result<()> {
        let (drafts, to_seal) = mpsc::channel(1);
        let reading = async move {
            let (mut draft, mut ended) = (Draft::default(), std::pin::pin!(self.until_over(read, stop)));
            let result = tokio::select! {
                result = self.read(read, began_at, &mut draft, &drafts) => result,
                result = &mut ended => result,
                () = drafts.closed() => Ok(()),
            };
            if !draft.revisions.is_empty() {
                let _ = drafts.send(draft).await;
            }
            result
        };
        let (read, sealed) = tokio::join!(reading, self.seal_all(to_seal));
        sealed.and(read)
    }

    /// Cancelled at any point, it leaves in `draft` what follows the drafts that it has sent.
    async fn read(
        &self,
        read: &AtomicI64,
        began_at: i64,
        draft: &mut Draft,
        drafts: &mpsc::Sender<Draft>,
    ) -> Result<()> {
        let mut watch = Watch::after(self.etcd.clone(), self.order.cluster.0, read.load(Ordering::Relaxed));
        let mut ticks = interval(self.interval.max(Duration::from_millis(10)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let cut = async |draft: &mut Draft| {
            let Ok(place) = timeout(LONGEST_BLOCK, drafts.reserve()).await else { bail!("the store does not keep up") };
            place?.send(std::mem::take(draft));
            Ok(())
        };
        loop {
            tokio::select! {
                revisions = watch.next() => {
                    let time = crate::clock::now();
                    for events in revisions? {
                        let number = read.load(Ordering::Relaxed) + 1;
                        draft.add(number, time, number <= began_at, events)?;
                        read.store(number, Ordering::Relaxed);
                        if draft.revisions.len() >= FULL_SEGMENT {
                            cut(draft).await?;
                        }
                    }
                }
                // While the store is slow or down, one large segment is better than many small ones.
                _ = ticks.tick() => match draft.revisions.is_empty() {
                    true => {}
                    false if self.uploads.is_idle() && drafts.capacity() > 0 => cut(draft).await?,
                    false => ticks.reset_after(Duration::from_millis(50)),
                },
            }
        }
    }

    /// Returns when the member no longer leads, or, after `stop`, once all that it had by then has been read.
    async fn until_over(&self, read: &AtomicI64, stop: impl Fn() -> bool) -> Result<()> {
        let read = || read.load(Ordering::Relaxed);
        let mut progressed = (read(), Instant::now());
        loop {
            let checked = Instant::now();
            while !stop() && checked.elapsed() < CHECK_EVERY {
                sleep(CHECK_EVERY / 20).await;
            }
            let is_last = stop();
            let status = match self.etcd.status().await {
                // A member that is busy for a moment is no reason to start over. One that has died ends the watch.
                Err(_) if !is_last && progressed.1.elapsed() < LONGEST_SILENCE => continue,
                other => other?,
            };
            if status.probe.leader != Some(status.member) || is_last {
                let deadline = Instant::now() + CHECK_EVERY;
                while read() < status.probe.revision && Instant::now() < deadline {
                    sleep(Duration::from_millis(5)).await;
                }
                return Ok(());
            }
            if read() > progressed.0 || read() >= status.probe.revision {
                progressed = (read(), Instant::now());
            }
            ensure!(progressed.1.elapsed() < LONGEST_SILENCE, "the watch has stalled at revision {}", read());
        }
    }

    async fn seal_all(&self, mut drafts: mpsc::Receiver<Draft>) -> Result<()> {
        let mut census = CensusTaker::default();
        while let Some(Draft { revisions: mut body, first, last, time, leases }) = drafts.recv().await {
            let leases = census.ttls(&self.etcd, leases).await;
            let census = census.for_segment(&self.etcd, last, &leases).await;
            Segment { revisions: Vec::new(), leases, census }.encode(&mut body)?;
            let (generation, size, node) = (self.order.generation, body.len() as u64, self.node.to_owned());
            let name = SegmentName { generation, first, last, time, size, node };
            let (name, bytes) = blocking(move || segment::pack(&name, &body).map(|bytes| (name, bytes))).await?;
            self.uploads.add(name, bytes).await?;
        }
        Ok(())
    }
}
