//! Reading the journal back: many small downloads at once, given out in order, each revision once.

use anyhow::{Context, Result, ensure};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use warden_core::model::segment::reach;
use warden_core::model::{Backup, JournalEnd, SegmentName};

use super::segment::{self, Segment};
use crate::backup::{Damaged, damaged};
use crate::durable::blocking;
use crate::ledger::Ledger;

const MOST_AT_ONCE: u64 = 32;
const BYTES_AT_ONCE: u64 = 16 << 20;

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
pub fn download(ledger: &Ledger, names: Vec<SegmentName>) -> BoxStream<'_, (SegmentName, Result<Segment>)> {
    let largest = names.iter().map(|name| name.size).max().unwrap_or(0);
    let at_once = (BYTES_AT_ONCE / largest.max(1)).clamp(1, MOST_AT_ONCE);
    let one = move |name: SegmentName| async move {
        let fetched = fetch(ledger, name.clone()).await.with_context(|| format!("cannot use the segment {name}"));
        (name, fetched)
    };
    stream::iter(names).map(one).buffered(at_once as usize).boxed()
}

/// The revisions after a backup's snapshot, up to its own.
pub struct Reader<'a> {
    segments: BoxStream<'a, (SegmentName, Result<Segment>)>,
    revision: i64,
    to: i64,
}

pub async fn read<'a>(ledger: &'a Ledger, backup: &Backup) -> Result<Reader<'a>> {
    let (from, to) = (backup.snapshot.position.revision, backup.revision());
    let mut names = ledger.segments(backup.snapshot.generation, from, |listed| reach(listed, from) >= to).await?;
    names.retain(|name| name.first <= to);
    Ok(Reader { segments: download(ledger, names), revision: from, to })
}

impl Reader<'_> {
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
