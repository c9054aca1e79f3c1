//! Reading the journal back: many small downloads at once, given out in order, each revision once.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, mpsc};
use warden_core::model::segment::reach;
use warden_core::model::{Backup, JournalEnd, SegmentName};

use super::segment::{self, Segment};
use crate::backup::{Damaged, damaged};
use crate::durable::blocking;
use crate::ledger::Ledger;
use crate::store::outlast;

const MOST_AT_ONCE: usize = 32;
/// The most that is fetched, or being fetched, ahead of the caller. A larger segment is fetched alone.
const BYTES_AHEAD: u64 = 16 << 20;
/// What a small segment counts as, for the memory that it takes beside its bytes.
const LEAST_SIZE: u64 = 16 << 10;

async fn fetch(ledger: &Ledger, name: SegmentName) -> Result<Segment> {
    let mut chunks = ledger.download_segment(&name).await?.ok_or_else(|| damaged("it is gone"))?;
    // Compression adds little even to noise.
    let (mut stored, largest) = (Vec::new(), name.size.min(segment::LARGEST) * 101 / 100 + (64 << 10));
    while let Some(chunk) = chunks.try_next().await? {
        stored.extend(chunk);
        ensure!(stored.len() as u64 <= largest, damaged("it is larger than its name says"));
    }
    blocking(move || segment::unpack(&name, &stored)).await
}

/// Downloads several segments at once, and gives them in the order of `names`.
pub fn download(ledger: &Ledger, names: Vec<SegmentName>) -> BoxStream<'static, (SegmentName, Result<Segment>)> {
    let ledger = ledger.clone();
    read_ahead(names, move |name| {
        let ledger = ledger.clone();
        async move { fetch(&ledger, name).await }
    })
}

/// Fetches in a task of its own, which ends with the stream. It goes on past a segment that is slow to come, and while
/// the caller is busy, until `BYTES_AHEAD` are waiting.
fn read_ahead<F: Future<Output = Result<Segment>> + Send + 'static>(
    names: Vec<SegmentName>,
    fetch: impl Fn(SegmentName) -> F + Send + 'static,
) -> BoxStream<'static, (SegmentName, Result<Segment>)> {
    let (budget, (queue, queued)) = (Arc::new(Semaphore::new(BYTES_AHEAD as usize)), mpsc::unbounded_channel());
    let admitted = stream::iter(names).then(move |name| {
        let size = name.size.clamp(LEAST_SIZE, BYTES_AHEAD) as u32;
        budget.clone().acquire_many_owned(size).map(|room| (name, room))
    });
    let fetch_all = admitted.for_each_concurrent(MOST_AT_ONCE, move |(name, room)| {
        let (fetching, fetched) = fetch(name.clone()).remote_handle();
        let _ = queue.send((name, fetched, room));
        fetching
    });
    let (task, running) = fetch_all.remote_handle();
    tokio::spawn(task);
    let next = stream::unfold((queued, running), |(mut queued, running)| async {
        let (name, fetched, _room) = queued.recv().await?;
        let fetched = fetched.await.with_context(|| format!("cannot use the segment {name}"));
        Some(((name, fetched), (queued, running)))
    });
    next.fuse().boxed()
}

/// The revisions after a backup's snapshot, up to its own.
pub struct Reader {
    segments: BoxStream<'static, (SegmentName, Result<Segment>)>,
    revision: i64,
    to: i64,
}

/// A failure here throws away the snapshot and all that was replayed, so each call outlasts a short outage.
pub async fn read(ledger: &Ledger, backup: &Backup) -> Result<Reader> {
    let (from, to) = (backup.snapshot.position.revision, backup.revision());
    let list = || ledger.segments(backup.snapshot.generation, from, |listed| reach(listed, from) >= to);
    let mut names = outlast(list).await?;
    names.retain(|name| name.first <= to);
    let ledger = ledger.clone();
    let segments = read_ahead(names, move |name| {
        let ledger = ledger.clone();
        async move { outlast(|| fetch(&ledger, name.clone())).await }
    });
    Ok(Reader { segments, revision: from, to })
}

impl Reader {
    /// Fails with `JournalEnd` where no sound segment leads on.
    pub async fn next(&mut self) -> Result<Option<Segment>> {
        let mut why = None;
        while self.revision < self.to {
            let Some((name, fetched)) = self.segments.next().await else {
                let why = why.unwrap_or_else(|| "no segment holds the next one".to_owned());
                return Err(JournalEnd { revision: self.revision, why }.into());
            };
            match fetched {
                _ if !name.continues(self.revision) => {}
                // Another leader's segment may cover the same revisions.
                Err(error) if error.is::<Damaged>() => why = Some(format!("{error:#}")),
                Err(error) => return Err(error),
                Ok(mut segment) => {
                    segment.revisions.retain(|revision| self.revision < revision.number && revision.number <= self.to);
                    self.revision = name.last.min(self.to);
                    return Ok(Some(segment));
                }
            }
        }
        Ok(None)
    }

    /// Checks every byte that a replay would use.
    pub async fn verify(mut self) -> Result<()> {
        while self.next().await?.is_some() {}
        Ok(())
    }
}
