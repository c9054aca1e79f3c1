//! Recovery from a store that has other rules than AWS's, or a bad day.

use serde_json::json;

use crate::harness::backups::range_of;
use crate::harness::node::kill;
use crate::harness::s3_proxy::{Fault, Mishap};
use crate::harness::{Platform, Site, eventually, until};

async fn put_noise(site: &Site, key: &str, size: usize) -> Vec<u8> {
    let mut noise = vec![0; size];
    fastrand::fill(&mut noise);
    let put = async || {
        let mut keys = site.nodes[0].etcd().await.kv_client().max_encoding_message_size(usize::MAX);
        keys.put(key, noise.clone(), None).await.ok()
    };
    eventually("a write succeeds", put).await;
    noise
}

#[tokio::test]
async fn a_large_snapshot_is_recovered_from_a_store_that_wants_equal_parts_and_bare_tags() {
    let site = Site::new(Platform::StaticOnS3, 1, json!({})).await;
    site.store.fail(Fault::EqualPartsAndBareTags);
    site.start_all();
    site.healthy().await;
    let mut last = Vec::new();
    for key in 0..18 {
        last = put_noise(&site, &format!("noise/{key}"), 1 << 20).await;
    }
    site.save_snapshot().await;
    site.wipe_and_restart(&site.nodes).await;

    site.recovered_to(2).await;
    assert_eq!(site.count_keys("noise/").await, 18);
    assert!(site.nodes[0].etcd().await.get("noise/17", None).await.unwrap().kvs()[0].value() == last);
    assert!(site.store.proxy().tries("partNumber=3").len() >= 2);
}

#[tokio::test]
async fn a_replay_reads_on_past_a_hung_or_large_segment_and_never_starts_over() {
    let settings = json!({"snapshot": {"journal-interval": "10ms"}, "etcd": {"max-request-bytes": 16 << 20}});
    let site = Site::running_with(Platform::StaticOnS3, 1, settings).await;
    let (proxy, mut written) = (site.store.proxy(), 0);
    site.put_and_journal("first", "value").await;
    put_noise(&site, "large", 9_000_000).await;
    while site.segments().await.len() < 60 {
        site.put(&format!("key/{written}"), "value").await;
        written += 1;
    }
    site.put_and_journal("last", "value").await;
    kill(&site.nodes).await;
    let segments = site.segments().await;

    site.store.fail(Fault::HoldSegmentFrom(range_of(&segments[0]).0));
    site.wipe_and_restart(&site.nodes).await;
    let was_read = |key: &String| !proxy.tries(key.rsplit('/').next().unwrap()).is_empty();
    until("all segments are asked for", async || segments.iter().all(was_read)).await;
    site.store.fail(Fault::SegmentReads(1000, Mishap::Throttle));
    until("the first has used up its quick retries", async || proxy.tries(".seg.zst").iter().any(|it| *it > 8)).await;
    site.store.fail(Fault::SegmentReads(150, Mishap::Throttle));

    site.recovered_to(2).await;
    assert_eq!(site.count_keys("key/").await, written);
    assert!(proxy.segments_served() < segments.len() / 2, "the replay has started over");
}
