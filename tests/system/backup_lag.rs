//! Backups that fall behind the cluster: the supervisors mend that if they can, and say so if they cannot.

use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::node::kill;
use crate::harness::s3_proxy::Fault;
use crate::harness::{Clients, Node, Platform, SLOW_ELECTIONS, Site, assert_contains, eventually, throughout, until};

const BEHIND: &str = "the backups are behind";
const LAG: &str = "warden_backup_lag_seconds";

/// Three members whose leader changes only when a supervisor moves it.
async fn site() -> Site {
    Site::new(Platform::StaticOnS3, 3, json!({"etcd": {"extra-args": [SLOW_ELECTIONS]}})).await
}

async fn raft_term(node: &Node) -> u64 {
    node.etcd().await.status().await.unwrap().raft_term()
}

async fn assert_a_follower_takes_over(site: &Site, leader: &Node, clients: &Clients) {
    let successor = site.successor_of(leader).await;
    let term = raft_term(&successor).await;
    site.backup_reaches(clients.progress().await).await;
    throughout(Duration::from_secs(5), "the successor leads", async || raft_term(&successor).await == term).await;
    site.backup_reaches(clients.progress().await).await;
}

async fn only_the_leader_loses_the_store(fault: Fault) {
    let site = site().await;
    let proxies = site.start_with_own_proxies().await;
    let (before, leader, clients) = (site.healthy().await, site.leader().await, Clients::start(&site));
    site.backup_reaches(clients.progress().await).await;
    proxies[&leader.name].set(fault);
    assert_a_follower_takes_over(&site, &leader, &clients).await;
    until("the old leader's own figure passes the allowance", async || leader.float_metric(LAG).await > 30.0).await;
    assert!(site.overview().await["backup_lag_seconds"].as_f64().unwrap() < 30.0);

    proxies[&leader.name].set(Fault::None);
    assert_eq!(site.healthy().await, before);
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn a_leader_that_the_store_refuses_gives_way_to_a_follower() {
    only_the_leader_loses_the_store(Fault::Answer(403)).await;
}

#[tokio::test]
async fn a_leader_for_which_the_store_hangs_gives_way_to_a_follower() {
    only_the_leader_loses_the_store(Fault::Hang).await;
}

#[tokio::test]
async fn a_leader_whose_supervisor_is_frozen_gives_way_to_a_follower() {
    let site = site().await;
    site.start_all();
    let (before, leader, clients) = (site.healthy().await, site.leader().await, Clients::start(&site));
    site.backup_reaches(clients.progress().await).await;
    leader.signal(Signal::STOP);
    assert_a_follower_takes_over(&site, &leader, &clients).await;

    leader.signal(Signal::CONT);
    assert_eq!(site.healthy().await, before);
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn a_snapshot_holds_the_writes_whose_segments_are_refused() {
    let site = Site::running(Platform::StaticOnS3, 1).await;
    site.store.fail(Fault::RefuseSegmentUploads);
    site.snapshot_reaches(site.put("key", "in no segment").await).await;
    kill(&site.nodes).await;
    assert_eq!(site.segments().await, [""; 0]);
    site.wipe_and_restart(&site.nodes).await;
    assert_eq!(site.value("key").await.unwrap(), "in no segment");
}

#[tokio::test]
async fn a_store_that_refuses_all_backups_is_reported_everywhere_and_clients_are_served() {
    let site = site().await;
    site.start_all();
    let (before, clients) = (site.healthy().await, Clients::start(&site));
    site.backup_reaches(clients.progress().await).await;
    let term = raft_term(&site.nodes[0]).await;
    site.store.fail(Fault::RefuseBackups);

    let overview = eventually("status is not healthy", async || {
        for node in &site.nodes {
            assert!(node.is_ready().await, "{} turns clients away", node.name);
        }
        // Each `status` is a process of its own, and the wait is long.
        tokio::time::sleep(Duration::from_secs(1)).await;
        Some(site.overview().await).filter(|overview| overview["healthy"] == false)
    })
    .await;
    assert!(overview["backup_lag_seconds"].as_f64().unwrap() >= 30.0, "{overview}");
    let restorable: Timestamp = overview["restorable_time"].as_str().unwrap().parse().unwrap();
    assert!(Timestamp::now().duration_since(restorable).as_secs() >= 29, "{overview}");
    site.cli(&["status"]).await.failed(1, BEHIND);
    for node in &site.nodes {
        node.reaches("backups-behind").await;
        assert!(node.status().await["backup_lag_seconds"].as_f64().unwrap() >= 30.0);
        let warns = async || node.log().lines().any(|line| line.contains("WARN") && line.contains(BEHIND));
        until("the log warns", warns).await;
        let lag = node.float_metric(LAG).await;
        until("the lag rises", async || node.float_metric(LAG).await > lag.max(30.0) + 0.5).await;
        assert!(node.is_ready().await, "{} turns clients away", node.name);
    }

    site.store.mend();
    site.backup_reaches(clients.progress().await).await;
    assert_eq!(site.healthy().await, before);
    site.cli(&["status", "--wait"]).await.succeeded();
    for node in &site.nodes {
        until("the lag is gone", async || node.float_metric(LAG).await < 30.0).await;
    }
    assert_eq!(raft_term(&site.nodes[0]).await, term, "the leadership moved, though no member could do better");
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn the_contents_of_a_store_that_cannot_be_read_are_unknown() {
    let site = Site::running(Platform::Static, 1).await;
    site.store.fail(Fault::Answer(500));
    let status = site.cli(&["status"]).await;
    assert_contains(&status.stdout, "Snapshots: unknown");
    status.failed(1, "the store cannot be read");
    assert_eq!(site.overview().await.get("snapshots"), Some(&json!(null)));
}
