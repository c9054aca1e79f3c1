//! Follows a leading etcd, and cuts what it sees into segments.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use tokio::sync::{mpsc, watch};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use warden_core::model::{JournalTail, Journaling, segment};

use super::draft::Draft;
use super::sealer::Cut;
use super::uploader::Obstacle;
use super::{Progress, Uploads, auth};
use crate::backup::lineage;
use crate::etcd::{Client, Gap, Watch};
use crate::ledger::Ledger;

const FULL_SEGMENT: usize = 2 << 20;
/// To a watch that is behind, etcd gives a thousand revisions at a time, and reads all the rest each time with its
/// writes held up. So a backlog longer than this is left to a snapshot.
const LONGEST_BACKLOG: i64 = 20_000;
/// How many snapshots back the journal's end is looked for.
const LOOK_BACK: usize = 3;
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// A watch that is not read falls behind in etcd, so it is closed instead.
const LONGEST_BLOCK: Duration = Duration::from_secs(5);
/// A watch has stalled if etcd is ahead at this many checks in a row, and it has not moved. Checks are counted, and
/// not seconds, since a supervisor that was frozen has given its watch no chance.
const CHECKS_TO_STALL: u32 = 12;
/// How long the recorder waits for a member that does not tell its status, while its watch does not move.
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

/// How far the watch has been read.
struct Cursor {
    revision: AtomicI64,
    waits_for_the_store: AtomicBool,
}

impl Cursor {
    fn revision(&self) -> i64 {
        self.revision.load(Ordering::Relaxed)
    }
}

/// etcd takes minutes to cut one revision with very many events into fragments. Whatever the cause, it is a gap.
#[derive(Debug, thiserror::Error)]
#[error("the watch has stalled at revision {0}")]
struct Stalled(i64);

fn is_an_obstacle(error: &anyhow::Error) -> bool {
    error.is::<Gap>() || error.is::<Stalled>()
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
        let ((mut tail, journalled, ends), ()) = tokio::try_join!(self.find_the_end(), self.check_history())?;
        let mut ends = ends.into_iter();
        while let Some(etcds_revision) = self.leads_at().await?.filter(|_| !stop()) {
            let obstacle = self.progress.borrow().obstacle.clone().filter(|it| {
                it.generation == self.order.generation && journalled <= Some(it.after) && it.after < etcds_revision
            });
            let is_clear = |end: i64| obstacle.as_ref().is_none_or(|it| it.after < end);
            let in_reach = ends.find(|end| is_clear(*end) && etcds_revision - end <= LONGEST_BACKLOG);
            let from = in_reach.unwrap_or(etcds_revision);
            let leaves_a_gap = in_reach.is_none() || journalled.is_some_and(|end| end < from);
            let why = obstacle.map_or_else(|| Some("it is too far behind".to_owned()), |it| it.untold);
            let new_gap = why.filter(|_| leaves_a_gap).inspect(|why| {
                tracing::warn!("the journal goes on from revision {from}, after a snapshot, since {why}");
            });
            tail.resumed_at = from;
            self.progress.send_modify(|progress| {
                if new_gap.is_some() {
                    progress.gaps += 1;
                    progress.obstacle.iter_mut().for_each(|obstacle| obstacle.untold = None);
                }
                (progress.tail, progress.watch_problem) = (Some(Arc::new(tail.clone())), None);
            });
            let cursor = Cursor { revision: from.into(), waits_for_the_store: false.into() };
            let error = match self.follow(&cursor, etcds_revision, &stop).await {
                Err(error) if is_an_obstacle(&error) => error,
                other => return other,
            };
            // What stalls a watch may lie after the other ends too.
            if cursor.revision() > from || error.is::<Stalled>() {
                self.uploads.idle().await;
                tail = self.progress.borrow().tail.as_deref().cloned().unwrap_or(tail);
                ends = Vec::new().into_iter();
            }
        }
        Ok(())
    }

    /// The loop makes the same check for a new leader and acts on it, but the journal cannot wait for its next look.
    async fn check_history(&self) -> Result<()> {
        if self.etcd.status().await?.probe.term != self.order.checked_in
            && let Some(evidence) = lineage::find_divergence(self.ledger, self.order.generation, &self.etcd).await?
        {
            bail!("the store holds another history ({evidence})");
        }
        Ok(())
    }

    /// What follows the newest snapshot, the journal's last revision, and the revisions to go on from, best first.
    async fn find_the_end(&self) -> Result<(JournalTail, Option<i64>, Vec<i64>)> {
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
        let highest = segments.last().map(|segment| segment.last);
        // A leader that died amid its uploads has left a hole. What lies beyond it is recorded again.
        let end = highest.map(|highest| highest.min(segment::reach(&segments, newest)));
        segments.retain(|segment| Some(segment.last) <= end);
        // Even what a snapshot has is worth filling in: it joins two spans, and stands in should that one be damaged.
        let later = bases.into_iter().rev().chain(highest).filter(|revision| Some(*revision) > end);
        let mut tail = JournalTail::new(generation, newest, segments);
        tail.forget_up_to(newest);
        Ok((tail, end, end.into_iter().chain(later).collect()))
    }

    /// Nothing that reads the watch waits for etcd or the store, so each revision gets its true time.
    async fn follow(&self, cursor: &Cursor, began_at: i64, stop: impl Fn() -> bool) -> Result<()> {
        let (drafts, to_seal) = mpsc::channel(1);
        let reading = async move {
            let mut draft = Draft::default();
            let result = tokio::select! {
                result = self.read(cursor, began_at, &mut draft, &drafts) => result,
                result = self.until_over(cursor, stop) => result,
                () = drafts.closed() => Ok(()),
            };
            if let Some(error) = result.as_ref().err().filter(|error| is_an_obstacle(error)) {
                let (generation, after, untold) = (self.order.generation, cursor.revision(), Some(error.to_string()));
                self.progress.send_modify(|progress| progress.obstacle = Some(Obstacle { generation, after, untold }));
            }
            if !draft.is_empty() {
                let _ = drafts.send((draft, auth::ask(&self.etcd))).await;
            }
            result
        };
        let (read, sealed) = tokio::join!(reading, self.seal_all(to_seal));
        sealed.and(read)
    }

    /// Cancelled at any point, it leaves in `draft` what follows the drafts that it has sent.
    async fn read(&self, cursor: &Cursor, began_at: i64, draft: &mut Draft, drafts: &mpsc::Sender<Cut>) -> Result<()> {
        let mut watch = std::pin::pin!(Watch::after(self.etcd.clone(), self.order.cluster.0, cursor.revision()));
        let mut ticks = interval(self.interval.max(Duration::from_millis(10)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let cut = async |draft: &mut Draft| {
            cursor.waits_for_the_store.store(true, Ordering::Relaxed);
            let Ok(place) = timeout(LONGEST_BLOCK, drafts.reserve()).await else { bail!("the store does not keep up") };
            cursor.waits_for_the_store.store(false, Ordering::Relaxed);
            place?.send((std::mem::take(draft), auth::ask(&self.etcd)));
            Ok(())
        };
        loop {
            tokio::select! {
                Some(revisions) = watch.next() => {
                    let time = crate::clock::now();
                    for events in revisions? {
                        let number = cursor.revision() + 1;
                        draft.add(number, time, number <= began_at, events)?;
                        cursor.revision.store(number, Ordering::Relaxed);
                        if draft.revisions.len() >= FULL_SEGMENT {
                            cut(draft).await?;
                        }
                    }
                }
                // While the store is down or does not keep up, one large segment is better than many small ones.
                _ = ticks.tick() => match draft.is_empty() {
                    true => {}
                    false if self.uploads.keep_up() && drafts.capacity() > 0 => cut(draft).await?,
                    false => ticks.reset_after(Duration::from_millis(50)),
                },
            }
        }
    }

    /// Returns when the member no longer leads, or, after `stop`, once all that it had by then has been read.
    async fn until_over(&self, cursor: &Cursor, stop: impl Fn() -> bool) -> Result<()> {
        let (mut seen, mut still_for, mut heard) = (cursor.revision(), 0, Instant::now());
        loop {
            let checked = Instant::now();
            while !stop() && checked.elapsed() < CHECK_EVERY {
                sleep(CHECK_EVERY / 20).await;
            }
            let is_last = stop();
            if cursor.revision() > seen {
                (seen, still_for, heard) = (cursor.revision(), 0, Instant::now());
            }
            let status = match self.etcd.status().await {
                // A member that is busy for a moment is no reason to start over. One that has died ends the watch.
                Err(_) if !is_last && heard.elapsed() < LONGEST_SILENCE => continue,
                other => other?,
            };
            if status.probe.leader != Some(status.member) || is_last {
                let deadline = Instant::now() + CHECK_EVERY;
                while cursor.revision() < status.probe.revision && Instant::now() < deadline {
                    sleep(Duration::from_millis(5)).await;
                }
                return Ok(());
            }
            let has_a_reason = seen >= status.probe.revision || cursor.waits_for_the_store.load(Ordering::Relaxed);
            still_for = if cursor.revision() > seen || has_a_reason { 0 } else { still_for + 1 };
            heard = Instant::now();
            ensure!(still_for < CHECKS_TO_STALL, Stalled(seen));
        }
    }
}
