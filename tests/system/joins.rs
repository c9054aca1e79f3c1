//! Joining a new generation, and keeping a vote that may be needed.

use std::time::Duration;

use serde_json::json;

use crate::harness::node::kill;
use crate::harness::s3_proxy::Fault;
use crate::harness::{Node, Platform, Site, assert_contains, throughout, until};

async fn makes_etcds_check(node: &Node) -> bool {
    let arguments = std::fs::read_to_string(format!("/proc/{}/cmdline", node.etcd_pid().await)).unwrap();
    !arguments.contains("strict-reconfig-check")
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_node_whose_peer_port_is_blocked_gives_way_and_says_why() {
    let site = Site::running(Platform::Partitionable, 3).await;
    let [founder, blocked, sound] = [0, 1, 2].map(|index| &site.nodes[index]);
    site.put_and_journal("key", "value").await;
    kill(&site.nodes).await;
    site.nodes.iter().for_each(|node| node.wipe());
    site.network.block_port(&blocked.address, 2380).await;
    site.start(founder);
    site.cli(&["recover", "--gone", &blocked.name, "--gone", &sound.name, "--yes"]).await.succeeded();
    until("the founder serves", async || founder.is_ready().await).await;
    site.start(blocked);
    blocked.reaches("catching-up").await;

    site.start(sound);
    until("the sound node votes", async || sound.is_ready().await).await;
    assert_contains(blocked.reaches("cannot-join").await, &format!("can reach {}:2380", blocked.address));
    assert_contains(site.history().await, &format!("it gives way to {}", sound.name));
    assert!(!blocked.data_dir().join("member").exists() && !blocked.data_dir().join("warden/aside").exists());

    site.network.unblock_port(&blocked.address, 2380).await;
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await.unwrap(), "value");
    for node in &site.nodes {
        assert!(makes_etcds_check(node).await, "{}", node.name);
    }
}

#[tokio::test]
async fn a_voter_that_was_down_past_the_ttl_completes_a_quorum_when_it_returns() {
    let site = Site::running_with(Platform::Static, 3, json!({"unhealthy-member-ttl": "5s"})).await;
    let (before, leader) = (site.healthy().await, site.leader().await);
    for node in &site.nodes {
        assert!(makes_etcds_check(node).await, "{}", node.name);
    }
    let followers = site.others(&leader);
    kill(&followers[..1]).await;
    leader.reaches("degraded").await;
    let is_a_member = async || site.store.record().await["cluster"]["members"].as_array().unwrap().len() == 3;
    throughout(Duration::from_secs(10), "it stays a member", is_a_member).await;

    kill(&followers[1..]).await;
    site.start(&followers[0]);
    until("the two serve", async || leader.is_ready().await && followers[0].is_ready().await).await;
    site.start(&followers[1]);
    assert_eq!(site.healthy().await, before);
}

#[tokio::test]
async fn a_member_that_restarts_while_the_store_hangs_is_ready_as_soon_as_it_serves() {
    let site = Site::running(Platform::StaticOnS3, 1).await;
    let node = &site.nodes[0];
    site.store.fail(Fault::Hang);
    kill(&site.nodes).await;
    site.start(node);
    until("etcd serves", async || node.etcd().await.get("key", None).await.is_ok()).await;
    assert!(node.is_ready().await);
}
