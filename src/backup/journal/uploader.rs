//! The segments that wait for the store. They go in order and are retried for ever, so the journal has no holes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};

use crate::cluster::{SegmentName, Tail};
use crate::store::{Ledger, Precondition};

/// Of compressed segments in memory.
const MOST_WAITING: u32 = 16 << 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// How the journal is doing.
#[derive(Clone, Default)]
pub struct Progress {
    /// What the store has. None unless this node writes the journal.
    pub tail: Option<Arc<Tail>>,
    pub upload_problem: Option<String>,
    pub watch_problem: Option<String>,
    pub segments: u64,
    pub bytes: u64,
    pub failures: u64,
    pub gaps: u64,
}

type Waiting = (SegmentName, Vec<u8>, OwnedSemaphorePermit);

#[derive(Clone)]
pub struct Uploads {
    queue: mpsc::UnboundedSender<Waiting>,
    room: Arc<Semaphore>,
}

impl Uploads {
    pub fn start(ledger: Ledger, progress: watch::Sender<Progress>) -> Uploads {
        let (queue, mut waiting) = mpsc::unbounded_channel::<Waiting>();
        tokio::spawn(async move {
            while let Some((name, bytes, _room)) = waiting.recv().await {
                deliver(&ledger, name, &bytes, &progress).await;
            }
        });
        Uploads { queue, room: Arc::new(Semaphore::new(MOST_WAITING as usize)) }
    }

    /// Waits while too much is waiting already.
    pub(super) async fn add(&self, name: SegmentName, bytes: Vec<u8>) -> Result<()> {
        let size = u32::try_from(bytes.len()).unwrap_or(u32::MAX).min(MOST_WAITING);
        let room = self.room.clone().acquire_many_owned(size).await?;
        self.queue.send((name, bytes, room)).map_err(|_| anyhow!("the uploads have ended"))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.room.available_permits() == MOST_WAITING as usize
    }

    pub async fn idle(&self) {
        drop(self.room.acquire_many(MOST_WAITING).await);
    }
}

async fn deliver(ledger: &Ledger, name: SegmentName, bytes: &[u8], progress: &watch::Sender<Progress>) {
    // Far shorter than the store's own timeout: every second of it is a second of writes at risk.
    let mut patience = Duration::from_secs(3 + (bytes.len() as u64 >> 20));
    let mut pause = Duration::from_millis(100);
    loop {
        let failure =
            match tokio::time::timeout(patience, ledger.store.put(&name.key(), bytes.to_vec(), Precondition::None))
                .await
            {
                Ok(Ok(_)) => break,
                Ok(Err(error)) => format!("{error:#}"),
                Err(_) => format!("{} does not answer", ledger.store),
            };
        progress.send_modify(|progress| {
            progress.failures += 1;
            // It names the first object that failed, and stays the same meanwhile.
            progress.upload_problem.get_or_insert(format!("the journal cannot be written: {failure}"));
        });
        tokio::time::sleep(pause).await;
        (pause, patience) = ((pause * 2).min(LONGEST_PAUSE), (patience * 2).min(Duration::from_secs(60)));
    }
    progress.send_modify(|progress| {
        (progress.segments, progress.bytes) = (progress.segments + 1, progress.bytes + bytes.len() as u64);
        progress.upload_problem = None;
        progress.tail.iter_mut().for_each(|tail| Arc::make_mut(tail).add(name.clone()));
    });
}
