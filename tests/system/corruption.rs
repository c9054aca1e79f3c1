//! A member whose data has changed under it, though etcd runs on it without complaint.

use std::time::Duration;

use etcd_client::{
    AlarmAction, AlarmOptions, AlarmType, CompactionOptions, DeleteOptions, LeaseGrantOptions, Txn, TxnOp,
};
use serde_json::json;

use crate::harness::node::stop;
use crate::harness::objects::files_in;
use crate::harness::versions::etcd_minor;
use crate::harness::{Clients, Node, Platform, SLOW_ELECTIONS, Site, assert_contains, throughout, until};

const TRUE_VALUE: &str = "the true value";
const COMPARED: &str = r#"warden_actions_total{action="compare",outcome="done"}"#;

/// etcd maps its file, so it serves what is written there.
async fn corrupt(site: &Site, node: &Node) -> serde_json::Value {
    let id = node.status().await["member_id"].clone();
    let is_served_wrong = async || {
        node.corrupt_value(TRUE_VALUE.as_bytes());
        // Until the next commit, etcd may read a small database from a copy in memory.
        let _ = node.etcd().await.put("other", "write", None).await;
        let found = node.etcd().await.get("key", None).await;
        found.is_ok_and(|found| found.kvs()[0].value() != TRUE_VALUE.as_bytes())
            || site.history().await.contains("disagrees")
    };
    until("the member serves another value", is_served_wrong).await;
    id
}

async fn raise_alarm(site: &Site) {
    let mut options = AlarmOptions::new();
    options.with_member(u64::from_str_radix(site.nodes[1].status().await["member_id"].as_str().unwrap(), 16).unwrap());
    site.nodes[0].etcd().await.alarm(AlarmAction::Activate, AlarmType::Corrupt, Some(options)).await.unwrap();
}

async fn assert_rebuilt(site: &Site, node: &Node, old_id: &serde_json::Value) {
    until("it has a new id", async || {
        Some(&node.status().await["member_id"]).filter(|id| id.is_string()).is_some_and(|id| id != old_id)
    })
    .await;
    assert_eq!(site.healthy().await.generation, 1);
    site.assert_members_agree().await;
    assert_eq!(site.history().await.matches("disagrees with the majority").count(), 1);
    assert!(files_in(&node.data_dir().join("warden/kept")).iter().any(|file| file.ends_with("snap/db")));
    assert_eq!(node.etcd().await.get("key", None).await.unwrap().kvs()[0].value_str().unwrap(), TRUE_VALUE);
}

#[tokio::test]
async fn a_corrupt_member_is_found_as_it_starts_and_keeps_no_sound_one_from_starting() {
    let site = Site::running(Platform::Static, 3).await;
    site.put("key", TRUE_VALUE).await;
    site.assert_members_agree().await;
    let old_id = site.nodes[0].status().await["member_id"].clone();
    stop(&site.nodes[1..2]).await;
    stop(&site.nodes[..1]).await;
    assert!(site.nodes[0].corrupt_value(TRUE_VALUE.as_bytes()));
    site.start_all();
    assert_rebuilt(&site, &site.nodes[0], &old_id).await;
}

#[tokio::test]
async fn during_a_pause_a_corrupt_member_is_not_ready() {
    let site = Site::running(Platform::Static, 3).await;
    site.put("key", TRUE_VALUE).await;
    site.assert_members_agree().await;
    site.cli(&["pause"]).await.succeeded();
    let node = &site.nodes[0];
    stop(&site.nodes[..1]).await;
    assert!(node.corrupt_value(TRUE_VALUE.as_bytes()));
    site.start_all();
    until("it has compared", async || !node.status().await.is_null() && node.metric(COMPARED).await > 0).await;
    until("it leaves service", async || node.status().await["state"] == "OK" && !node.is_ready().await).await;
    throughout(Duration::from_secs(2), "it stays out", async || !node.is_ready().await).await;
}

#[tokio::test]
async fn a_member_that_lacks_a_revision_is_found_though_it_refused_the_compaction_to_it() {
    let site = Site::running(Platform::Static, 3).await;
    site.put("key", TRUE_VALUE).await;
    site.assert_members_agree().await;
    let (node, others) = (&site.nodes[0], &site.nodes[1..]);
    let old_id = node.status().await["member_id"].clone();
    let newest = node.etcd().await.get("key", None).await.unwrap().header().unwrap().revision();
    stop(&site.nodes[..1]).await;
    // etcd files each change under its revision and its place in that. The newest becomes part of the one before.
    let filed = |revision: i64, place: i64| [&revision.to_be_bytes()[..], b"_", &place.to_be_bytes()].concat();
    assert!(node.overwrite(&filed(newest, 0), &filed(newest - 1, 1)));
    let is_compacted = async || {
        let answer = others[0].etcd().await.compact(newest, Some(CompactionOptions::new().with_physical())).await;
        answer.is_err_and(|error| error.to_string().contains("has been compacted"))
    };
    until("the others have compacted", is_compacted).await;
    site.start(node);
    assert_rebuilt(&site, node, &old_id).await;
}

#[tokio::test]
async fn with_the_checks_off_nothing_is_compared_and_an_alarm_waits_for_a_person() {
    let site = Site::running_with(Platform::Static, 3, json!({"upkeep": {"corruption-checks": false}})).await;
    raise_alarm(&site).await;
    site.cli(&["status"]).await.failed(1, "under a CORRUPT alarm");
    let is_refused = async || site.nodes[0].etcd().await.put("key", "value", None).await.is_err();
    throughout(Duration::from_secs(3), "the alarm stands", is_refused).await;
    for node in &site.nodes {
        assert_eq!(node.metric(COMPARED).await, 0);
    }
}

#[tokio::test]
async fn a_corrupt_leader_is_rebuilt_though_etcd_blames_a_follower_and_writes_go_on() {
    let minor = etcd_minor().await;
    let flag = if minor == 5 { "--experimental-corrupt-check-time=2s" } else { "--corrupt-check-time=2s" };
    let site = Site::running_with(Platform::Secure, 3, json!({"etcd": {"extra-args": [flag]}})).await;
    let (leader, clients) = (site.leader().await, Clients::start(&site));
    site.put("key", TRUE_VALUE).await;
    let old_id = corrupt(&site, &leader).await;
    assert_rebuilt(&site, &leader, &old_id).await;
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn no_snapshot_is_taken_from_a_corrupt_leader() {
    let site = Site::running_with(Platform::Static, 3, json!({"etcd": {"extra-args": [SLOW_ELECTIONS]}})).await;
    let leader = site.leader().await;
    site.put("key", TRUE_VALUE).await;
    site.cli(&["pause"]).await.succeeded();
    leader.reaches("paused").await;
    let old_id = corrupt(&site, &leader).await;
    let saved = site.cli(&["snapshot", "save"]).await;
    assert_contains(&saved.stderr, &format!("{} disagrees with the majority", leader.name));
    assert!(!saved.succeeded().contains(&format!("_{}.db", leader.name)));

    // A new user brings the leader's snapshot forward, once its last comparison no longer stands.
    let compared = async || leader.metric(COMPARED).await;
    let before = compared().await;
    throughout(Duration::from_secs(31), "the member stays", async || leader.is_ready().await).await;
    let snapshots = site.snapshots().await.len();
    leader.etcd().await.user_add("reader", "password", None).await.unwrap();
    until("it compares", async || compared().await > before).await;
    throughout(Duration::from_secs(3), "it takes none", async || site.snapshots().await.len() == snapshots).await;
    site.cli(&["resume"]).await.succeeded();
    assert_rebuilt(&site, &leader, &old_id).await;
    until("a sound member takes it", async || site.snapshots().await.len() > snapshots).await;
    assert_contains(site.cli(&["snapshot", "verify"]).await.succeeded(), "equals the cluster");
}

#[tokio::test]
async fn a_false_alarm_is_lifted_and_without_a_majority_nobody_is_blamed() {
    let site = Site::running(Platform::Static, 2).await;
    raise_alarm(&site).await;
    let revision = site.put("key", TRUE_VALUE).await;
    site.backup_reaches(revision).await;
    site.healthy().await;

    corrupt(&site, &site.nodes[0]).await;
    raise_alarm(&site).await;
    assert_contains(site.leader().await.reaches("members-disagree").await, "run `etcd-warden restore`");
    site.cli(&["snapshot", "save"]).await.failed(1, "no majority agrees");
    assert!(!site.history().await.contains("disagrees"));
    site.cli(&["restore", "--revision", &revision.to_string(), "--yes"]).await.succeeded();
    assert_eq!(site.value("key").await.unwrap(), TRUE_VALUE);
}

#[tokio::test]
async fn nobody_joins_two_members_that_differ_since_its_copy_would_outvote_the_sound_one() {
    let mut site = Site::running(Platform::Static, 2).await;
    let revision = site.put("key", TRUE_VALUE).await;
    site.backup_reaches(revision).await;
    corrupt(&site, &*site.leader().await).await;
    site.grow(3).await;
    site.nodes[2].reaches("members-disagree").await;
    site.cli(&["status"]).await.failed(1, "the members' data differ");
    assert!(!site.history().await.contains("c is joining"));
    site.cli(&["restore", "--revision", &revision.to_string(), "--yes"]).await.succeeded();
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await.unwrap(), TRUE_VALUE);
}

async fn damage_pages(site: &Site, node: &Node) {
    // Enough for pages of their own. No hash covers leases, and this one's id is then out of order.
    let (mut etcd, first) = (node.etcd().await, i64::from_be_bytes(*b"lease AA"));
    for id in first..first + 200 {
        etcd.lease_grant(3600, Some(LeaseGrantOptions::new().with_id(id))).await.unwrap();
    }
    site.assert_members_agree().await;
    until("the leases are on disk", async || node.corrupt_value(&(first + 199).to_be_bytes())).await;
}

#[tokio::test]
async fn snapshot_save_refuses_damaged_pages() {
    let site = Site::running(Platform::Static, 1).await;
    site.backup_reaches(site.put("key", TRUE_VALUE).await).await;
    damage_pages(&site, &site.nodes[0]).await;
    let snapshots = site.snapshots().await.len();
    site.cli(&["snapshot", "save"]).await.failed(1, "the database of a is corrupt");
    assert_eq!(site.snapshots().await.len(), snapshots);
}

#[tokio::test]
async fn a_leader_with_damaged_pages_lets_another_take_the_snapshot() {
    let site = Site::running(Platform::Static, 3).await;
    let leader = site.leader().await;
    damage_pages(&site, &leader).await;
    let snapshots = site.snapshots().await.len();
    leader.etcd().await.user_add("brings a snapshot forward", "password", None).await.unwrap();
    until("there is a snapshot", async || site.snapshots().await.len() > snapshots).await;
    assert_ne!(site.snapshots().await.last().unwrap()["node"], *leader.name);
    assert_contains(leader.status().await["problems"].to_string(), "restart this node");

    let old_id = leader.status().await["member_id"].clone();
    stop(std::slice::from_ref(&leader)).await;
    site.start(&leader);
    assert_eq!(site.healthy().await.generation, 1);
    assert_ne!(leader.status().await["member_id"], old_id);
}

#[tokio::test]
async fn members_without_a_live_key_agree_during_a_compaction() {
    let experimental = if etcd_minor().await == 5 { "experimental-" } else { "" };
    // etcd rests for 10 ms after each batch.
    let slowly = format!("--{experimental}compaction-batch-limit=1");
    let site = Site::running_with(Platform::Static, 3, json!({"etcd": {"extra-args": [slowly]}})).await;
    let mut etcd = site.nodes[0].etcd().await;
    for batch in 0..60 {
        let puts = (0..128).map(|index| TxnOp::put(format!("/{batch}/{index}"), "", None));
        let puts = Txn::new().and_then(puts.collect::<Vec<_>>());
        until("a write succeeds", async || etcd.txn(puts.clone()).await.is_ok()).await;
    }
    let deleted = etcd.delete("/", Some(DeleteOptions::new().with_prefix())).await.unwrap();
    etcd.compact(deleted.header().unwrap().revision(), None).await.unwrap();

    let saved = site.cli(&["snapshot", "save"]).await;
    assert!(!saved.stderr.contains("disagrees"), "{}", saved.stderr);
    saved.succeeded();
    assert_contains(site.cli(&["snapshot", "verify"]).await.succeeded(), "equals the cluster");
    let hash = etcd.hash_kv(0).await.unwrap().hash();
    until("etcd's own hash shows that it still compacts", async || etcd.hash_kv(0).await.unwrap().hash() != hash).await;
}

#[tokio::test]
async fn a_value_that_looks_like_a_meta_page_is_only_a_value() {
    let site = Site::running(Platform::Static, 1).await;
    // Magic, version, page size and flags; then the root, its sequence, the free list, the size and the transaction.
    let mut meta = [0xED0C_DAED_u32, 2, 65_536, 0].map(u32::to_le_bytes).concat();
    meta.extend([3, 0, 2, 1 << 20, u64::MAX / 2].map(u64::to_le_bytes).concat());
    let fnv = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    meta.extend(meta.iter().fold(0xcbf2_9ce4_8422_2325, fnv).to_le_bytes());
    let mut page = [&[0; 16], &meta[..]].concat();
    page.resize(4096, 0);
    // The first value of a database, under a key of one byte, begins this far into its page.
    page.rotate_left(62);
    let (value, mut etcd) = (page.repeat(25), site.nodes[0].etcd().await);
    etcd.put("k", value.clone(), None).await.unwrap();
    let file = site.nodes[0].data_dir().join("member/snap/db");
    let lies_there = |bytes: Vec<u8>| bytes.get(65_536 + 16..).is_some_and(|rest| rest.starts_with(&meta));
    until("a copy lies at 64 KiB", async || lies_there(std::fs::read(&file).unwrap())).await;

    site.save_snapshot().await;
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    assert!(site.nodes[0].etcd().await.get("k", None).await.unwrap().kvs()[0].value() == value);
}
