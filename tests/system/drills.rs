//! Restore drills, by command and by themselves.

use serde_json::json;

use crate::harness::node::{kill, stop};
use crate::harness::{Clients, Platform, SLOW_ELECTIONS, Site, assert_contains, eventually, until};

const MATCHED: &str = r#"warden_drill_result{result="matched"}"#;
const FAILED: &str = r#"warden_drill_result{result="failed"}"#;
const HELD: &str = r#"warden_actions_total{action="drill",outcome="done"}"#;

#[tokio::test]
async fn a_follower_drills_by_itself_under_load_and_compaction() {
    let etcd =
        json!({"auto-compaction-mode": "periodic", "auto-compaction-retention": "5s", "extra-args": [SLOW_ELECTIONS]});
    let site =
        Site::running_with(Platform::Secure, 3, json!({"etcd": etcd, "snapshot": {"verify-interval": "4s"}})).await;
    let (leader, clients) = (site.leader().await, Clients::start(&site));
    // It held any that were due while it was alone.
    let (by_leader, followers) = (leader.metric(HELD).await, site.others(&leader));
    until("three are held", async || followers[0].metric(HELD).await + followers[1].metric(HELD).await >= 3).await;
    until("every node shows it", async || leader.metric(MATCHED).await == 1).await;
    assert!(leader.metric(HELD).await <= by_leader + 1);
    assert!(leader.metric("warden_drill_timestamp_seconds").await > 0);
    assert!(site.store.keys().await.iter().all(|key| !key.contains("_failed_")));
    assert_contains(site.cli(&["status"]).await.succeeded(), "Last drill: ");
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn a_drill_that_meets_damage_fails_and_brings_a_snapshot() {
    let site = Site::running(Platform::Static, 1).await;
    let (node, revision) = (&site.nodes[0], site.put("key", "value").await);
    site.backup_reaches(revision).await;
    site.store.cut_in_half(&site.segments().await[0]).await;
    site.cli(&["snapshot", "verify"]).await.failed(1, "does not restore: the journal ends at revision 1");
    until("the metric shows it", async || node.metric(FAILED).await == 1).await;
    site.snapshot_reaches(revision).await;
    assert_contains(site.cli(&["snapshot", "verify"]).await.succeeded(), "equals the cluster");
    until("the metric shows it", async || node.metric(MATCHED).await == 1 && node.metric(FAILED).await == 0).await;

    for value in ["missing", "beyond it"] {
        site.backup_reaches(site.put("key", value).await).await;
    }
    site.store.delete(&site.segments().await[1]).await;
    site.cli(&["snapshot", "verify"]).await.failed(1, &format!("has a gap after revision {revision}"));
    site.snapshot_reaches(revision + 2).await;

    kill(&site.nodes).await;
    assert_contains(site.cli(&["snapshot", "verify"]).await.succeeded(), "not compared with the cluster: no member");
}

#[tokio::test]
async fn an_idle_cluster_matches_when_just_compacted_and_when_just_restored() {
    let site = Site::running(Platform::Static, 1).await;
    let verify = async || assert_contains(site.cli(&["snapshot", "verify"]).await.succeeded(), "equals the cluster");
    verify().await;
    site.put("key", "old").await;
    let revision = site.put("key", "new").await;
    site.backup_reaches(revision).await;
    site.nodes[0].etcd().await.compact(revision, None).await.unwrap();
    verify().await;
    site.save_snapshot().await;
    verify().await;
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    verify().await;
    site.backup_reaches(site.put("key", "newer").await).await;
    verify().await;
}

#[tokio::test]
async fn a_backup_that_differs_from_the_cluster_fails() {
    let site = Site::running(Platform::Static, 1).await;
    site.put("key", "the true value").await;
    // A difference in the last changes would be taken for another history, before any drill.
    site.put_keys("later/", 40).await;
    stop(&site.nodes).await;
    assert!(site.nodes[0].corrupt_value(b"the true value"));
    site.start_all();
    eventually("it serves", async || site.value("key").await).await;
    site.cli(&["snapshot", "verify"]).await.failed(1, "differs from the cluster");
}
