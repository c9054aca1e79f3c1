//! Real partitions between network namespaces. The clients reach every node throughout.

use std::time::Duration;

use serde_json::json;

use crate::harness::{Clients, Node, Platform, Site, throughout, until};

async fn site(size: usize) -> Site {
    Site::running_with(Platform::Partitionable, size, json!({"unhealthy-member-ttl": "8s", "recovery": {"wait": "5s"}}))
        .await
}

async fn cut_off(site: &Site, node: &Node) {
    for other in site.others(node) {
        site.network.cut(&node.address, &other.address).await;
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_leader_that_is_cut_off_is_removed_and_joins_anew() {
    // Of four, the rest survive more without it.
    let site = site(4).await;
    let (before, clients) = (site.healthy().await, Clients::start_several(&site, 3));
    let leader = site.leader().await;
    cut_off(&site, &leader).await;
    until("it hears of its removal through the store", async || !leader.accepts_clients().await).await;
    clients.progress().await;
    site.network.heal().await;
    assert_eq!(site.healthy().await, before);
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn all_cut_from_one_another_for_longer_than_every_timeout_change_nothing() {
    let site = site(3).await;
    let (before, clients) = (site.healthy().await, Clients::start_several(&site, 3));
    let record = site.store.record().await;
    for node in &site.nodes {
        cut_off(&site, node).await;
    }
    for node in &site.nodes {
        node.reaches("no-quorum").await;
    }
    throughout(Duration::from_secs(40), "the record stands", async || site.store.record().await == record).await;
    site.network.heal().await;
    assert_eq!(site.healthy().await, before);
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_minority_with_the_store_leaves_a_majority_without_it_alone() {
    let site = site(3).await;
    let (before, clients) = (site.healthy().await, Clients::start_several(&site, 3));
    let (minority, record) = (site.leader().await, site.store.record().await);
    for node in site.others(&minority) {
        site.network.cut(&node.address, &site.network.store()).await;
    }
    cut_off(&site, &minority).await;
    minority.reaches("no-quorum").await;
    site.others(&minority)[0].reaches("store-unavailable").await;
    throughout(Duration::from_secs(25), "the record stands", async || site.store.record().await == record).await;
    clients.progress().await;
    site.network.heal().await;
    assert_eq!(site.healthy().await, before);
    clients.assert_nothing_lost(&site).await;
}
