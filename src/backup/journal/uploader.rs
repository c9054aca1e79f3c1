//! The segments that wait for the store. Several go up at once, so one may overtake another. Each is retried for
//! ever, so only a supervisor that ends leaves a hole, which the next recorder fills.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use warden_core::model::{Generation, JournalTail, SegmentName};

use crate::ledger::Ledger;

/// The most bytes of compressed segments that wait in memory.
const MOST_WAITING: u32 = 16 << 20;
/// Full segments then go up at 30 MB/s though each takes 400 ms. Each upload holds a second copy of its segment.
const AT_ONCE: usize = 6;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// How the journal is doing.
#[derive(Clone, Default)]
pub struct Progress {
    /// What the store has. None unless this node writes the journal.
    pub tail: Option<Arc<JournalTail>>,
    pub upload_problem: Option<String>,
    pub watch_problem: Option<String>,
    pub segments: u64,
    pub bytes: u64,
    pub failures: u64,
    pub gaps: u64,
    pub obstacle: Option<Obstacle>,
}

/// Where a watch last could not go on. It outlasts the recorder: asking again for a huge revision keeps etcd so busy
/// that the recorder fails and starts over, which would ask once more.
#[derive(Clone)]
pub struct Obstacle {
    pub(super) generation: Generation,
    /// The last revision that the watch gave.
    pub(super) after: i64,
    /// The cause, until the gap has been logged and counted.
    pub(super) untold: Option<String>,
}

type Waiting = (SegmentName, Vec<u8>, OwnedSemaphorePermit);

#[derive(Clone)]
pub struct Uploads {
    queue: mpsc::UnboundedSender<Waiting>,
    room: Arc<Semaphore>,
    unfinished: Arc<AtomicUsize>,
    progress: watch::Receiver<Progress>,
}

impl Uploads {
    pub fn start(ledger: Ledger, progress: watch::Sender<Progress>) -> Uploads {
        let (queue, mut waiting) = mpsc::unbounded_channel::<Waiting>();
        let (room, unfinished) = (Arc::new(Semaphore::new(MOST_WAITING as usize)), Arc::new(AtomicUsize::new(0)));
        let uploads = Uploads { queue, room, unfinished: unfinished.clone(), progress: progress.subscribe() };
        tokio::spawn(async move {
            let (ledger, progress) = (&ledger, &progress);
            let upload = |(name, bytes, room): Waiting| async move {
                deliver(ledger, &name, &bytes, progress).await;
                (name, bytes.len() as u64, room)
            };
            // They are reported in order, since the planner takes a hole in the tail for a gap.
            let mut stored = stream::poll_fn(|context| waiting.poll_recv(context)).map(upload).buffered(AT_ONCE);
            while let Some((name, size, _room)) = stored.next().await {
                progress.send_modify(|progress| {
                    (progress.segments, progress.bytes) = (progress.segments + 1, progress.bytes + size);
                    progress.upload_problem = None;
                    progress.tail.iter_mut().for_each(|tail| Arc::make_mut(tail).add(name.clone()));
                });
                unfinished.fetch_sub(1, Ordering::Relaxed);
            }
        });
        uploads
    }

    /// Waits while too much is waiting already.
    pub(super) async fn add(&self, name: SegmentName, bytes: Vec<u8>) -> Result<()> {
        let size = u32::try_from(bytes.len()).unwrap_or(u32::MAX).min(MOST_WAITING);
        let room = self.room.clone().acquire_many_owned(size).await?;
        self.unfinished.fetch_add(1, Ordering::Relaxed);
        self.queue.send((name, bytes, room)).map_err(|_| anyhow!("the uploads have ended"))
    }

    /// Whether one more segment would go up at once, to a store that takes them.
    pub(super) fn keep_up(&self) -> bool {
        self.unfinished.load(Ordering::Relaxed) < AT_ONCE && self.progress.borrow().upload_problem.is_none()
    }

    pub async fn idle(&self) {
        drop(self.room.acquire_many(MOST_WAITING).await);
    }
}

async fn deliver(ledger: &Ledger, name: &SegmentName, bytes: &[u8], progress: &watch::Sender<Progress>) {
    // Far shorter than the store's own timeout: every second of it is a second of writes at risk.
    let mut patience = Duration::from_secs(3 + (bytes.len() as u64 >> 20));
    let mut pause = Duration::from_millis(100);
    loop {
        let failure = match tokio::time::timeout(patience, ledger.upload_segment(name, bytes.to_vec())).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => format!("{error:#}"),
            Err(_) => format!("{} does not answer", ledger),
        };
        progress.send_modify(|progress| {
            progress.failures += 1;
            // It names the first object that failed, and stays the same meanwhile.
            progress.upload_problem.get_or_insert(format!("the journal cannot be written: {failure}"));
        });
        tokio::time::sleep(pause).await;
        (pause, patience) = ((pause * 2).min(LONGEST_PAUSE), (patience * 2).min(Duration::from_secs(60)));
    }
}
