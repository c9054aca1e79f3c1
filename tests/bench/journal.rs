//! How far the journal falls behind under heavy writes to a distant store, and after a huge delete.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use etcd_client::{DeleteOptions, Txn, TxnOp};
use futures::future::join_all;
use serde_json::json;

use crate::harness::node::kill;
use crate::harness::s3_proxy::Fault;
use crate::harness::{Platform, Site, eventually, until};
use crate::{Samples, load, report, running, runs, time_until};

pub async fn under_strain() {
    heavy_writes().await;
    huge_delete().await;
}

/// The last revision that a recovery would bring back.
async fn restorable(site: &Site) -> i64 {
    site.snapshots().await.last().unwrap()["span"]["to"]["revision"].as_i64().unwrap()
}

async fn heavy_writes() {
    const WRITERS: usize = 15;
    const VALUE: usize = 100_000;
    let [mut lost, mut rates, mut memory] = [(); 3].map(|()| Samples::default());
    for _ in 0..runs(3) {
        let site = running(Platform::StaticOnS3, 1, json!({})).await;
        let (node, acknowledged) = (&site.nodes[0], RefCell::new(Vec::new()));
        site.store.fail(Fault::Latency(200));
        let writer = async |index: usize| {
            let (mut etcd, mut noise) = (node.etcd().await, vec![0; VALUE]);
            let mut ticks = tokio::time::interval(Duration::from_millis(100));
            loop {
                ticks.tick().await;
                fastrand::fill(&mut noise);
                if let Ok(answer) = etcd.put(format!("/{index}"), noise.clone(), None).await {
                    acknowledged.borrow_mut().push((answer.header().unwrap().revision(), Instant::now()));
                }
            }
        };
        let disaster = async {
            tokio::time::sleep(Duration::from_secs(60)).await;
            memory.0.push(load::memory(node.pid().unwrap(), "VmHWM"));
            let struck = Instant::now();
            kill(&site.nodes).await;
            struck
        };
        let struck = tokio::select! {
            struck = disaster => struck,
            _ = join_all((0..WRITERS).map(writer)) => unreachable!("the writers never end"),
        };
        site.store.mend();
        site.wipe_and_restart(&site.nodes).await;
        time_until(Instant::now(), async || node.is_ready().await).await;

        let (kept, acknowledged) = (site.restored_revision().await, acknowledged.into_inner());
        let first_lost = acknowledged.iter().find(|(revision, _)| *revision > kept);
        lost.0.push(first_lost.map_or(0.0, |(_, time)| struck.saturating_duration_since(*time).as_secs_f64()));
        rates.0.push((acknowledged.len() * VALUE) as f64 / 60e6);
    }
    report("writes lost with every disk, under heavy writes and 200 ms from the store, s", lost, "3");
    report("those writes, which do not compress, MB/s", rates, "15");
    report("supervisor memory under them, peak, MiB", memory, "100");
}

async fn huge_delete() {
    let mut seconds = Samples::default();
    for _ in 0..runs(3) {
        let site = running(Platform::StaticOnS3, 1, json!({"etcd": {"extra-args": ["--max-txn-ops=15000"]}})).await;
        let node = &site.nodes[0];
        for batch in 0..40 {
            let puts = (0..15_000).map(|index| TxnOp::put(format!("/{batch:029}{index:030}"), "", None));
            let puts = Txn::new().and_then(puts.collect::<Vec<_>>());
            until("a write succeeds", async || node.etcd().await.txn(puts.clone()).await.is_ok()).await;
        }
        site.backup_reaches(node.revision().await).await;
        let delete = async || node.etcd().await.delete("/", Some(DeleteOptions::new().with_prefix())).await.ok();
        eventually("the keys are deleted", delete).await;
        let (later, started) = (site.put("later", "write").await, Instant::now());
        seconds.0.push(time_until(started, async || restorable(&site).await >= later).await);
    }
    report("a write after one delete of 600,000 keys, until it is stored, s", seconds, "20");
}
