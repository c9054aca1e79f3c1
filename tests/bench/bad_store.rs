//! How long a recovery takes from a store that throttles, hangs or is far away.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::faults::{all_vote, first_write};
use crate::harness::node::kill;
use crate::harness::s3_proxy::{Fault, Mishap};
use crate::harness::{Platform, Site, eventually};
use crate::{Samples, load, report, running, runs};

pub async fn recovery_times() {
    failing_reads().await;
    one_large_segment().await;
    distant_store().await;
}

/// A node that is gone with its disk, and the store as it left it.
struct Disaster {
    site: Site,
    objects: BTreeMap<String, Vec<u8>>,
    revision: i64,
}

impl Disaster {
    /// Halfway through the journal lies one write of `large` bytes.
    async fn after(segments: usize, large: usize) -> Disaster {
        let settings = json!({"snapshot": {"journal-interval": "10ms"}, "etcd": {"max-request-bytes": 16 << 20}});
        let (site, mut random) = (running(Platform::StaticOnS3, 1, settings).await, fastrand::Rng::with_seed(1));
        let mut keys = site.nodes[0].etcd().await.kv_client().max_encoding_message_size(usize::MAX);
        let mut noise = vec![0; large];
        random.fill(&mut noise);
        for wanted in [segments / 2, segments] {
            while let missing @ 1.. = wanted.saturating_sub(site.segments().await.len()) {
                for _ in 0..missing {
                    let _ = keys.put(format!("/{}", random.u64(..)), load::document(&mut random), None).await;
                    tokio::time::sleep(Duration::from_millis(15)).await;
                }
            }
            let value = std::mem::take(&mut noise);
            eventually("a write succeeds", async || keys.put(format!("/{wanted}"), value.clone(), None).await.ok())
                .await;
        }
        let revision = site.put_and_journal("last", "write").await;
        assert_eq!(site.snapshots().await.len(), 1);
        kill(&site.nodes).await;
        let mut objects = BTreeMap::new();
        for key in site.store.keys().await {
            objects.insert(key.clone(), site.store.get(&key).await.unwrap());
        }
        Disaster { site, objects, revision }
    }

    /// The seconds to the first write. After each run the store is put back, so that all replay the same journal.
    async fn recoveries(&self, fault: Fault) -> Samples {
        let (Disaster { site, objects, revision }, mut seconds) = (self, Samples::default());
        for _ in 0..runs(3) {
            site.store.fail(fault);
            site.wipe_and_restart(&site.nodes).await;
            seconds.0.push(first_write(&[site.nodes[0].address.clone()], Instant::now()).await);
            kill(&site.nodes).await;
            assert_eq!(site.restored_revision().await, *revision);
            for key in site.store.keys().await.iter().filter(|key| !objects.contains_key(*key)) {
                site.store.delete(key).await;
            }
            for (key, bytes) in objects.iter().filter(|(key, _)| key.ends_with(".json")) {
                site.store.put(key, bytes).await;
            }
        }
        seconds
    }
}

async fn failing_reads() {
    let disaster = Disaster::after(1800, 0).await;
    let sound = disaster.recoveries(Fault::None).await;
    let target = format!("3 × that + 10, which is {:.0}", 3.0 * sound.median() + 10.0);
    report("all wiped, with 1,800 segments on S3, to first write, s", sound, "");
    let throttled = disaster.recoveries(Fault::SegmentReads(150, Mishap::Throttle)).await;
    report("the same, when 15 % of their reads get 503, s", throttled, &target);
    let hanging = disaster.recoveries(Fault::SegmentReads(2, Mishap::Hang)).await;
    report("the same, when 0.2 % of their reads hang, s", hanging, &target);
}

async fn one_large_segment() {
    let small = Disaster::after(1200, 0).await.recoveries(Fault::Latency(100)).await;
    report("all wiped, with 1,200 segments and 100 ms to the store, to first write, s", small, "");
    let large = Disaster::after(1200, 9_000_000).await.recoveries(Fault::Latency(100)).await;
    report("the same, when one of them has 9 MB, s", large, "that + 1");
}

async fn distant_store() {
    let (site, [mut written, mut voting]) =
        (running(Platform::StaticOnS3, 3, json!({})).await, [(); 2].map(|()| Samples::default()));
    let addresses = site.addresses.lock().unwrap().clone();
    site.store.fail(Fault::Latency(50));
    for _ in 0..runs(5) {
        site.healthy().await;
        site.put_and_journal("key", "value").await;
        site.wipe_and_restart(&site.nodes).await;
        let started = Instant::now();
        written.0.push(first_write(&addresses, started).await);
        voting.0.push(all_vote(&site, started).await);
    }
    report("all wiped, with 50 ms to the store, to first write, s", written, "");
    report("the same, to three voters, s", voting, "");
}
