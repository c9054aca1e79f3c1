//! The record deleted, garbled, rolled back, or claimed by another deployment.

use std::time::Duration;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType};
use serde_json::json;

use crate::harness::node::{kill, stop};
use crate::harness::s3_proxy::Fault;
use crate::harness::{Clients, Platform, Site, assert_contains, throughout, until, without_journal};

#[tokio::test]
async fn a_record_that_is_deleted_garbled_or_rolled_back_is_repaired_under_a_running_cluster() {
    let site = Site::running(Platform::StaticOnS3, 3).await;
    let (before, clients) = (site.healthy().await, Clients::start(&site));
    let history: Vec<String> = site.store.keys().await.into_iter().filter(|key| key.starts_with("history/")).collect();
    // The first says "forming", and the second has a single voter.
    let (forming, one_voter) = (site.store.get(&history[0]).await, site.store.get(&history[1]).await);
    for replacement in [None, Some(b"\0garbage".to_vec()), Some(Vec::new()), one_voter, forming] {
        let good = site.store.record().await;
        match replacement {
            Some(bytes) => site.store.put("cluster.json", &bytes).await,
            None => site.store.delete("cluster.json").await,
        }
        until("it is repaired", async || site.store.record().await["sequence"].as_u64() > good["sequence"].as_u64())
            .await;
        assert_eq!(site.healthy().await, before);
        assert_eq!(site.store.record().await["cluster"], good["cluster"]);
    }
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn a_record_that_goes_with_a_majority_is_put_back_by_the_survivor() {
    let site = Site::running_with(Platform::Static, 3, without_journal()).await;
    site.put("key", "in no snapshot").await;
    site.put("later", "").await;
    kill(&site.nodes).await;
    site.store.delete("cluster.json").await;
    site.wipe_and_restart(&site.nodes[1..]).await;
    assert_contains(site.nodes[1].reaches("awaiting-reports").await, "from a");
    site.start_all();
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await.unwrap(), "in no snapshot");
}

#[tokio::test]
async fn a_store_that_is_emptied_under_a_running_cluster_is_filled_again() {
    let site = Site::running(Platform::Static, 1).await;
    site.put("key", "value").await;
    kill(&site.nodes).await;
    for key in site.store.keys().await {
        site.store.delete(&key).await;
    }
    site.start_all();
    assert_eq!(site.healthy().await.generation, 1);
    site.snapshot_reaches(2).await;
}

#[tokio::test]
async fn a_copy_that_cannot_be_put_back_keeps_the_leader_from_nothing_else() {
    let site = Site::running(Platform::StaticOnS3, 1).await;
    let copy = site.store.keys().await.into_iter().find(|key| key.ends_with("/record.json")).unwrap();
    site.store.fail(Fault::RefuseRecordCopies);
    site.store.delete(&copy).await;
    until("the leader has tried", async || site.store.proxy().hits() >= 2).await;
    let mut options = AlarmOptions::new();
    options.with_member(0xdead);
    site.nodes[0].etcd().await.alarm(AlarmAction::Activate, AlarmType::Nospace, Some(options)).await.unwrap();
    site.put("fits", "once the leader has lifted the alarm").await;
    site.store.fail(Fault::None);
    until("the copy is back", async || site.store.get(&copy).await.is_some()).await;
}

#[tokio::test]
async fn history_alone_keeps_an_empty_cluster_from_starting() {
    let site = Site::running(Platform::Static, 1).await;
    kill(&site.nodes).await;
    for key in site.store.keys().await.iter().filter(|key| !key.starts_with("history/")) {
        site.store.delete(key).await;
    }
    site.wipe_and_restart(&site.nodes).await;
    assert_contains(site.nodes[0].reaches("nothing-to-restore").await, "the store shows that there was a cluster");
}

#[tokio::test]
async fn swaps_whose_answers_are_lost_are_settled_by_reading() {
    let site = Site::new(Platform::StaticOnS3, 2, json!({})).await;
    site.store.fail(Fault::LoseAnswers);
    site.start_all();
    assert_eq!(site.healthy().await.generation, 1);
    assert!(site.store.proxy().hits() >= 6);
    assert_eq!(site.history().await.matches("is forming generation").count(), 1);
}

#[tokio::test]
async fn a_second_deployment_on_the_same_store_writes_nothing_until_an_operator_moves_it() {
    let production = Site::running(Platform::Static, 1).await;
    production.backup_reaches(production.put("key", "production").await).await;
    let contents = async || {
        let keys = production.store.keys().await;
        (production.store.get("cluster.json").await, production.store.get("nodes/a.json").await, keys)
    };
    let before = contents().await;
    for name in ["staging", "orders"] {
        let staging =
            Site::new(Platform::Static, 1, json!({"name": name, "snapshot": production.store.config()})).await;
        staging.start_all();
        assert_contains(staging.nodes[0].reaches("out-of-scope").await, "the store belongs to");
        staging.cli(&["pause"]).await.failed(1, "belongs to another deployment");
        staging.cli(&["recover", "--gone", "a", "--yes"]).await.failed(1, "belongs to another deployment");
        staging.cli(&["recover", "--take-over", "--gone", "a", "--yes"]).await.failed(1, "a still answers");
        throughout(Duration::from_secs(2), "the store is untouched", async || contents().await == before).await;
        stop(&staging.nodes).await;
    }

    stop(&production.nodes).await;
    let moved = Site::new(Platform::Static, 1, json!({"snapshot": production.store.config()})).await;
    moved.start_all();
    assert_contains(
        moved.cli(&["recover", "--take-over", "--gone", "a", "--yes"]).await.succeeded(),
        "The store passes to",
    );
    assert_eq!(moved.value("key").await.unwrap(), "production");
    production.start_all();
    production.nodes[0].reaches("out-of-scope").await;
    assert!(!production.nodes[0].accepts_clients().await, "the old host must not serve beside the new one");
}

#[tokio::test]
async fn a_member_that_looks_at_the_wrong_store_starts_no_second_record() {
    let mut site = Site::running(Platform::Static, 3).await;
    let (before, unmounted) = (site.healthy().await, tempfile::tempdir().unwrap());
    kill(&site.nodes[2..]).await;
    site.settings = json!({"snapshot": {"dir": unmounted.path()}});
    site.start_all();
    site.nodes[2].reaches("separate-stores").await;
    assert!(site.nodes[2].is_ready().await && !unmounted.path().join("cluster.json").exists());
    site.nodes[0].reaches("healthy").await;

    kill(&site.nodes[2..]).await;
    site.settings = json!({});
    site.start_all();
    assert_eq!(site.healthy().await, before);
}
