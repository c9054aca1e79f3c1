//! Clients that write and read throughout a test, and the checks on what they were told.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use etcd_client::{Compare, CompareOp, GetOptions, ResponseHeader, Txn, TxnOp};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::node::etcd_at;
use super::pki::Credentials;
use super::{Site, eventually, until};

const PACE: Duration = Duration::from_millis(25);
const PATIENCE: Duration = Duration::from_secs(1);

static NEXT_KEY: AtomicUsize = AtomicUsize::new(0);

/// Where clients may connect, as a load balancer would know it.
pub type Addresses = Arc<Mutex<Vec<String>>>;

#[derive(Clone, Debug)]
struct Answer {
    asked: Instant,
    answered: Instant,
    cluster: u64,
    revision: i64,
    /// None for a read.
    written: Option<String>,
}

pub struct Clients {
    answers: Arc<Mutex<Vec<Answer>>>,
    tasks: JoinSet<()>,
}

impl Clients {
    pub fn start(site: &Site) -> Clients {
        Clients::start_several(site, 1)
    }

    pub fn start_several(site: &Site, count: usize) -> Clients {
        Clients::start_at(site, count, PACE)
    }

    /// Each sends its next request as soon as it has an answer, so that writes are in flight at every moment.
    pub fn start_unpaced(site: &Site, count: usize) -> Clients {
        Clients::start_at(site, count, Duration::ZERO)
    }

    fn start_at(site: &Site, count: usize, pace: Duration) -> Clients {
        let mut clients = Clients { answers: Arc::default(), tasks: JoinSet::new() };
        for _ in 0..count {
            clients.tasks.spawn(work(site.addresses.clone(), site.writer.clone(), clients.answers.clone(), pace));
        }
        clients
    }

    pub fn acknowledged(&self) -> usize {
        self.answers.lock().unwrap().iter().filter(|answer| answer.written.is_some()).count()
    }

    /// Waits for more writes to be acknowledged, and returns the last one's revision.
    pub async fn progress(&self) -> i64 {
        let target = self.acknowledged() + 20;
        until("writes are acknowledged", async || self.acknowledged() >= target).await;
        self.answers.lock().unwrap().iter().map(|answer| answer.revision).max().unwrap()
    }

    pub async fn assert_no_gap_over(&self, limit: Duration) {
        self.progress().await;
        let answers = self.answers.lock().unwrap();
        let writes: Vec<&Answer> = answers.iter().filter(|answer| answer.written.is_some()).collect();
        let longest = writes.windows(2).map(|pair| pair[1].answered - pair[0].answered).max().unwrap();
        println!("the longest gap between {} writes was {longest:?}", writes.len());
        assert!(longest <= limit, "no write was acknowledged for {longest:?}");
    }

    pub async fn assert_nothing_lost(self, site: &Site) {
        self.assert_kept(site, |_, _| true).await;
    }

    /// Every write must be there, but those that the cluster before this one made after `revision`.
    pub async fn assert_lost_only_after(self, site: &Site, revision: i64) {
        let now = site.store.record().await["cluster"]["first_revision"].as_i64().unwrap();
        self.assert_kept(site, |_, written| written <= revision || written > now).await;
    }

    /// Every write must be there, unless the history says that its generation was restored to an earlier revision.
    pub async fn assert_only_reported_loss(self, site: &Site) -> usize {
        let cuts = site.reported_cuts().await;
        let is_reported_kept = |cluster, revision| cuts.get(&cluster).is_none_or(|cut| revision <= *cut);
        let (kept, lost) = self.assert_kept(site, is_reported_kept).await;
        // With nothing missing up to a cut and nothing kept after it, what came back is a prefix of the history.
        let beyond = kept.iter().find(|write| !is_reported_kept(write.cluster, write.revision));
        assert!(beyond.is_none(), "{beyond:?} was kept, though its cluster was cut before it: {cuts:?}");
        lost.len()
    }

    #[allow(dead_code, reason = "the benchmark reports what a test would assert")]
    pub async fn count_lost(self, site: &Site) -> usize {
        self.assert_kept(site, |_, _| false).await.1.len()
    }

    /// Returns the acknowledged writes that are there, and those that are missing and allowed to be.
    async fn assert_kept(mut self, site: &Site, must_stay: impl Fn(u64, i64) -> bool) -> (Vec<Answer>, Vec<Answer>) {
        self.progress().await;
        self.tasks.abort_all();
        while let Some(ended) = self.tasks.join_next().await {
            assert!(ended.is_err_and(|error| error.is_cancelled()), "a client has failed");
        }
        let answers = self.answers.lock().unwrap().clone();
        assert_one_history(&answers);
        let read_all = async || {
            let mut keys = site.nodes[0].etcd().await.kv_client().max_decoding_message_size(usize::MAX);
            keys.get("write/", Some(GetOptions::new().with_prefix())).await.ok()
        };
        let found = eventually("the keys can be read", read_all).await;
        let stored: HashMap<&str, i64> =
            found.kvs().iter().map(|pair| (pair.key_str().unwrap(), pair.mod_revision())).collect();
        let is_there =
            |write: &Answer| write.written.as_deref().and_then(|key| stored.get(key)) == Some(&write.revision);
        let (kept, missing): (Vec<_>, Vec<_>) =
            answers.into_iter().filter(|it| it.written.is_some()).partition(is_there);
        let lost: Vec<&Answer> = missing.iter().filter(|write| must_stay(write.cluster, write.revision)).collect();
        assert!(lost.is_empty(), "{} acknowledged writes are lost, the first of them {:?}", lost.len(), lost[0]);
        (kept, missing)
    }
}

/// No request may see less than one that was answered before it began. That rules out a stale read and a revision
/// that goes back, and two writable clusters too: once the newer has answered, the older is behind for good.
fn assert_one_history(answers: &[Answer]) {
    let mut by_start: Vec<&Answer> = answers.iter().collect();
    by_start.sort_by_key(|answer| answer.asked);
    let (mut finished, mut furthest) = (answers.iter().peekable(), None::<&Answer>);
    for answer in by_start {
        while let Some(earlier) = finished.next_if(|earlier| earlier.answered <= answer.asked) {
            furthest = furthest.into_iter().chain([earlier]).max_by_key(|answer| answer.revision);
        }
        let least = furthest.map_or(0, |furthest| furthest.revision + i64::from(answer.written.is_some()));
        assert!(answer.revision >= least, "{answer:?} came after {furthest:?}");
    }
    let mut clusters: Vec<(i64, u64)> = answers.iter().map(|answer| (answer.revision, answer.cluster)).collect();
    clusters.sort_unstable();
    clusters.dedup_by_key(|(_, cluster)| *cluster);
    let distinct: std::collections::HashSet<u64> = clusters.iter().map(|(_, cluster)| *cluster).collect();
    assert_eq!(distinct.len(), clusters.len(), "two clusters took turns: {clusters:?}");
}

async fn work(addresses: Addresses, credentials: Credentials, answers: Arc<Mutex<Vec<Answer>>>, pace: Duration) {
    let mut connections = HashMap::new();
    let mut last_write: Option<(String, u64)> = None;
    let mut pause = pace;
    loop {
        // After a failure, even an unpaced client pauses.
        sleep(std::mem::replace(&mut pause, PACE)).await;
        let Some(address) = fastrand::choice(addresses.lock().unwrap().clone()) else { continue };
        let mut etcd = match connections.remove(&address) {
            Some(etcd) => etcd,
            None => {
                let tls = credentials.lock().unwrap().clone();
                etcd_at(&address, tls).await
            }
        };
        let asked = Instant::now();
        let note = |header: &ResponseHeader, written| {
            let (cluster, revision) = (header.cluster_id(), header.revision());
            let mut answers = answers.lock().unwrap();
            answers.push(Answer { asked, answered: Instant::now(), cluster, revision, written });
        };
        if let Some((key, cluster)) = last_write.take().filter(|_| fastrand::u8(..4) == 0) {
            let Ok(Ok(found)) = timeout(PATIENCE, etcd.get(key.as_str(), None)).await else { continue };
            assert!(
                found.count() == 1 || found.header().unwrap().cluster_id() != cluster,
                "{address} gave a stale read of {key}"
            );
            note(found.header().unwrap(), None);
        } else {
            let key = format!("write/{:08}", NEXT_KEY.fetch_add(1, Ordering::Relaxed));
            let create = [TxnOp::put(key.as_str(), "x".repeat(64), None), TxnOp::put("latest", key.as_str(), None)];
            let txn = Txn::new().when([Compare::version(key.as_str(), CompareOp::Equal, 0)]).and_then(create);
            let Ok(Ok(done)) = timeout(PATIENCE, etcd.txn(txn)).await else { continue };
            assert!(done.succeeded(), "{key} was there before it was written");
            note(done.header().unwrap(), Some(key.clone()));
            last_write = Some((key, done.header().unwrap().cluster_id()));
        }
        connections.insert(address, etcd);
        pause = pace;
    }
}
