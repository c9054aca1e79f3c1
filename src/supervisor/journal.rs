//! Runs the journal beside the loop. It notices a change of leader by itself, since a loop at rest looks too seldom.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use warden_core::model::Journaling;

use super::Shared;
use crate::backup::journal::{Progress, Recorder, Uploads};

const ASK_EVERY: Duration = Duration::from_millis(250);
/// The longest that the last segment holds up etcd's stop, and then the supervisor's exit.
const LAST_SEGMENT: Duration = Duration::from_secs(2);

pub struct Journal {
    order: watch::Sender<Option<Journaling>>,
    is_connected: watch::Receiver<bool>,
    progress: watch::Sender<Progress>,
    gaps: (watch::Receiver<Progress>, u64),
    uploads: Uploads,
}

impl Journal {
    pub(super) fn start(shared: Arc<Shared>) -> Journal {
        let (order, orders) = watch::channel(None);
        let (connected, is_connected) = watch::channel(false);
        let (progress, gaps) = watch::channel(Progress::default());
        let uploads = Uploads::start(shared.ledger.clone(), progress.clone());
        tokio::spawn(serve(shared, orders, connected, progress.clone(), uploads.clone()));
        Journal { order, is_connected, progress, gaps: (gaps, 0), uploads }
    }

    pub fn want(&self, order: Option<Journaling>) {
        self.order.send_replace(order);
        let backed_up = order.map_or(0, |order| order.backed_up);
        self.progress.send_if_modified(|progress| {
            let longer = progress.tail.as_mut().filter(|tail| tail.after < backed_up);
            longer.map(|tail| Arc::make_mut(tail).forget_up_to(backed_up)).is_some()
        });
    }

    pub fn progress(&self) -> Progress {
        self.progress.borrow().clone()
    }

    pub fn watch_progress(&self) -> watch::Receiver<Progress> {
        self.progress.subscribe()
    }

    /// Returns at each new gap, for which a snapshot is due at once.
    pub async fn gap(&mut self) {
        let (progress, seen) = &mut self.gaps;
        // We hold a sender, so this cannot fail.
        if let Ok(progress) = progress.wait_for(|progress| progress.gaps > *seen).await {
            *seen = progress.gaps;
        }
    }

    /// Takes what etcd has, and ends the watch, which etcd's stop would wait for.
    pub async fn let_go(&mut self) {
        self.order.send_replace(None);
        let _ = self.is_connected.wait_for(|connected| !connected).await;
    }

    pub async fn flush(&self) {
        let _ = timeout(LAST_SEGMENT, self.uploads.idle()).await;
    }
}

async fn serve(
    shared: Arc<Shared>,
    mut orders: watch::Receiver<Option<Journaling>>,
    connected: watch::Sender<bool>,
    progress: watch::Sender<Progress>,
    uploads: Uploads,
) {
    let me = shared.discovery.me();
    while let Ok(Some(order)) = orders.wait_for(Option::is_some).await.map(|order| *order) {
        connected.send_replace(true);
        let (current, interval) = (orders.clone(), shared.config.snapshot.journal_interval);
        let is_withdrawn = |latest: &Option<Journaling>| {
            latest.is_none_or(|latest| (latest.member, latest.attempt) != (order.member, order.attempt))
        };
        let stop = || is_withdrawn(&current.borrow());
        let work = async {
            let mut client = None;
            while !stop() {
                // A connection of its own: a watch that waits must not hold up the loop's calls.
                let Ok(etcd) = (match client.take() {
                    Some(etcd) => Ok(etcd),
                    None => shared.dialer.connect(&me.endpoint).await,
                }) else {
                    return sleep(ASK_EVERY).await;
                };
                let (ledger, uploads, progress) = (&shared.ledger, &uploads, &progress);
                let recorder = Recorder { ledger, uploads, progress, etcd, order, node: &me.name, interval };
                let leads = recorder.leads_at().await;
                let failure = if matches!(leads, Ok(Some(_))) { recorder.record(stop).await.err() } else { None };
                let pause = if failure.is_some() { 4 * ASK_EVERY } else { ASK_EVERY };
                progress.send_if_modified(|progress| {
                    progress.watch_problem = failure.map(|error| format!("the journal has stopped: {error:#}"));
                    progress.tail.take().is_some()
                });
                client = leads.ok().map(|_| recorder.etcd);
                let _ = timeout(pause, current.clone().wait_for(is_withdrawn)).await.map(drop);
            }
        };
        let overdue = async {
            let _ = orders.wait_for(is_withdrawn).await.map(drop);
            // Until the journal's end has been found, there is nothing to finish.
            if progress.borrow().tail.is_some() {
                sleep(LAST_SEGMENT).await;
            }
        };
        tokio::select! {
            () = work => {}
            () = overdue => {}
        }
        progress.send_modify(|progress| (progress.tail, progress.watch_problem) = (None, None));
        connected.send_replace(false);
    }
}
