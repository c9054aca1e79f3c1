//! The journal under loads that strain etcd itself: a huge delete, and very many leases.

use std::cell::Cell;
use std::time::Duration;

use etcd_client::{Client, DeleteOptions, GetOptions, LeaseGrantOptions, PutOptions, Txn, TxnOp};
use futures::{StreamExt, stream};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::backups::range_of;
use crate::harness::node::signal;
use crate::harness::plain::PlainEtcd;
use crate::harness::{Platform, Site, eventually, until};

const DAY: i64 = 86_400;

#[tokio::test]
async fn it_goes_on_after_a_delete_that_etcd_would_take_minutes_to_send() {
    let site = Site::running_with(Platform::Static, 1, json!({"etcd": {"extra-args": ["--max-txn-ops=15000"]}})).await;
    let (node, prefix) = (&site.nodes[0], || Some(DeleteOptions::new().with_prefix()));
    for batch in 0..40 {
        let puts = (0..15_000).map(|index| TxnOp::put(format!("/{batch:029}{index:030}"), "", None));
        let puts = Txn::new().and_then(puts.collect::<Vec<_>>());
        until("a write succeeds", async || node.etcd().await.txn(puts.clone()).await.is_ok()).await;
    }
    site.backup_reaches(node.revision().await).await;
    let deleted = eventually("the keys are deleted", async || node.etcd().await.delete("/", prefix()).await.ok()).await;
    let deleted = deleted.header().unwrap().revision();

    until("a segment holds a later write", async || {
        site.put("later", "first").await;
        site.segments().await.iter().any(|key| range_of(key).0 > deleted)
    })
    .await;
    site.backup_reaches(site.put("later", "last").await).await;
    assert_eq!(node.metric("warden_journal_gaps_total").await, 1);
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    assert_eq!(site.value("later").await.unwrap(), "last");
    let count = Some(GetOptions::new().with_prefix().with_count_only());
    let left = eventually("a read succeeds", async || node.etcd().await.get("/", count.clone()).await.ok()).await;
    assert_eq!(left.count(), 0);
}

#[tokio::test]
async fn every_one_of_many_leases_keeps_its_ttl_though_leaders_die() {
    const LEASES: i64 = 15_000;
    let mut site = Site::running(Platform::Static, 3).await;
    let etcd = site.leader().await.etcd().await;
    let grant = async |id| {
        until("a lease is granted", async || {
            let granted = etcd.lease_client().grant(DAY, Some(LeaseGrantOptions::new().with_id(id))).await;
            granted.err().is_none_or(|error| error.to_string().contains("already exists"))
        })
        .await;
    };
    stream::iter(1..=LEASES).for_each_concurrent(200, grant).await;

    let (written, first_death) = (Cell::new(0), Cell::new(i64::MAX));
    let write = async {
        let members = futures::future::join_all(site.nodes.iter().map(|node| node.etcd())).await;
        let mut ticks = tokio::time::interval(Duration::from_millis(10));
        // From the highest id down, since a census learns them from the lowest up.
        for (id, member) in (1..=LEASES).rev().zip(members.iter().cycle()) {
            ticks.tick().await;
            let put = member.kv_client().put(format!("/{id}"), "", Some(PutOptions::new().with_lease(id))).await;
            written.set(written.get() + usize::from(put.is_ok()));
        }
    };
    let faults = async {
        for _ in 0..2 {
            let (leader, target) = (site.leader().await, written.get() + 150);
            until("writes are acknowledged", async || written.get() >= target).await;
            signal(leader.etcd_pid().await, Signal::KILL);
            first_death.set(first_death.get().min(site.put("after", "the election").await));
            site.healthy().await;
        }
        // A census takes more than eight bytes a lease, which is far more than these writes do.
        let size = |key: &String| key.split("Z_b").nth(1).unwrap().split('_').next().unwrap().parse::<i64>().unwrap();
        let from = site.put("after", "the faults").await;
        let has_a_census = |key: &String| range_of(key).1 >= from && size(key) > 8 * LEASES;
        until("a census is stored", async || site.segments().await.iter().any(has_a_census)).await;
    };
    tokio::select! {
        () = write => panic!("the writes ended first"),
        () = faults => {}
    }
    site.backup_reaches(site.put("after", "the writes").await).await;

    // The leases that were named as a leader died are right before any census has mended them.
    let (file, revision) = (site.folder.path().join("export.db"), first_death.get().to_string());
    site.cli(&["snapshot", "export", "--revision", &revision, "--output", file.to_str().unwrap()]).await.succeeded();
    let mut early = PlainEtcd::restored(&file, &site.network.add_host(100).await).await;
    let keys = early.client.get("/", Some(GetOptions::new().with_prefix())).await.unwrap();
    assert!(keys.count() >= 150);
    assert_each_lasts_a_day(&early.client, keys.kvs().iter().map(|pair| pair.lease())).await;

    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    let etcd = site.leader().await.etcd().await;
    let leases = etcd.lease_client().leases().await.unwrap();
    assert_eq!(leases.leases().len() as i64, LEASES);
    assert_each_lasts_a_day(&etcd, leases.leases().iter().map(|lease| lease.id())).await;
    let keys = etcd.kv_client().get("/", Some(GetOptions::new().with_prefix().with_count_only())).await.unwrap();
    assert!(keys.count() as usize >= written.get());
}

async fn assert_each_lasts_a_day(etcd: &Client, leases: impl Iterator<Item = i64>) {
    let ttl = async |id| {
        let answer = eventually("etcd answers", async || etcd.lease_client().time_to_live(id, None).await.ok()).await;
        (id, answer.granted_ttl())
    };
    let mut wrong: Vec<(i64, i64)> = stream::iter(leases).map(ttl).buffered(64).collect().await;
    wrong.retain(|(_, ttl)| *ttl != DAY);
    assert!(wrong.is_empty(), "{} leases have another TTL, such as {:?}", wrong.len(), wrong[0]);
}
