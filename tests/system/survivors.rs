//! A recovery keeps every acknowledged write that a surviving disk holds, and says what it may have lost.

use std::fs;
use std::slice::from_ref;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::node::kill;
use crate::harness::objects::files_in;
use crate::harness::site::{Run, overlay};
use crate::harness::{
    Clients, Node, Platform, SLOW_ELECTIONS, Site, assert_contains, eventually, until, without_journal,
};

/// Only the disks hold the writes, and the leader stays who it is.
async fn site(size: usize) -> Site {
    let mut settings = without_journal();
    overlay(&mut settings, &json!({"etcd": {"extra-args": [SLOW_ELECTIONS]}}));
    Site::running_with(Platform::Static, size, settings).await
}

fn log_holds(node: &Node, text: &str) -> bool {
    // The entries of so short a test lie at the start of a file that is mostly zeros.
    let holds = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes[..bytes.len().min(1 << 20)]).contains(text);
    files_in(&node.data_dir().join("member/wal")).iter().any(|file| holds(fs::read(file).unwrap()))
}

#[tokio::test]
async fn the_leaders_disk_alone_brings_back_every_acknowledged_write() {
    let site = site(3).await;
    // Only some kills fall between a write's acknowledgement and the log's note that it is committed.
    for generation in 2..5 {
        let (leader, clients) = (site.leader().await, Clients::start_unpaced(&site, 32));
        clients.progress().await;
        site.keep_only_the_disk_of(&leader).await;
        site.recovered_to(generation).await;
        clients.assert_nothing_lost(&site).await;
    }
}

#[tokio::test]
async fn a_deposed_leaders_longer_log_does_not_replace_acknowledged_writes() {
    let site = site(5).await;
    let deposed = site.leader().await;
    let (others, etcd) = (site.others(&deposed), deposed.etcd().await);
    kill(&others).await;
    let propose = async |key| etcd.kv_client().put(format!("uncommitted/{key}"), "", None).await;
    let _ = tokio::time::timeout(Duration::from_secs(1), join_all((0..50).map(propose))).await;
    kill(from_ref(&deposed)).await;
    assert!(log_holds(&deposed, "uncommitted/49"));

    others.iter().for_each(|node| site.start(node));
    for key in 0..5 {
        let put = async || others[0].etcd().await.put(format!("acknowledged/{key}"), "", None).await.ok();
        eventually("a write succeeds", put).await;
    }
    kill(&others).await;
    others[1..].iter().for_each(|node| node.wipe());
    site.start_all();
    site.recovered_to(2).await;
    assert_eq!((site.count_keys("acknowledged/").await, site.count_keys("uncommitted/").await), (5, 0));
}

/// The sentence on this generation's origin, from these words on. `status`, `history` and a log must all have it.
async fn report(site: &Site, opening: &str) -> String {
    let status = site.cli(&["status"]).await.succeeded();
    assert_contains(&status, opening);
    let sentence = status[status.find(opening).unwrap()..].lines().next().unwrap();
    assert_contains(site.history().await, sentence);
    until(&format!("a log has {sentence:?}"), async || site.nodes.iter().any(|it| it.log().contains(sentence))).await;
    sentence.to_owned()
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn the_loss_of_every_disk_is_reported_with_its_proof_and_the_time_of_the_last_write() {
    let site = Site::running(Platform::Static, 1).await;
    // Stored times are cut to the millisecond.
    let before_write = Timestamp::now() - Duration::from_millis(1);
    site.backup_reaches(site.put("key", "value").await).await;
    let before_wipe = Timestamp::now();
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;

    let sentence = report(&site, "rebuilt automatically at").await;
    for words in ["finds its data gone", "The last write kept is from", "may be lost"] {
        assert_contains(&sentence, words);
    }
    let origin = &site.overview().await["origin"];
    assert_eq!(origin["loss"], "possible");
    assert_contains(origin["cause"].as_str().unwrap(), "finds its data gone");
    assert_eq!(origin["last_write"]["earliest"], origin["last_write"]["latest"]);
    let times =
        [before_write, time(&origin["last_write"]["latest"]), before_wipe, time(&origin["ended"]), Timestamp::now()];
    assert!(times.is_sorted(), "{times:?}");
}

#[tokio::test]
async fn a_survivor_that_every_write_had_to_reach_proves_that_none_was_lost() {
    let site = Site::running(Platform::Static, 2).await;
    let clients = Clients::start(&site);
    clients.progress().await;
    site.wipe_and_restart(&site.nodes[..1]).await;
    site.recovered_to(2).await;
    assert_contains(report(&site, "rebuilt automatically at").await, "No write was lost");
    assert_eq!(site.overview().await["origin"]["loss"], "none");
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn a_restore_is_reported_with_its_operator() {
    let site = Site::running(Platform::Static, 1).await;
    let wanted = site.put("key", "wanted").await.to_string();
    site.backup_reaches(site.put("key", "undone").await).await;
    let mut restore = site.command(&site.nodes[0], &["restore", "--revision", &wanted, "--yes"]);
    Run::of(restore.env("USER", "alice")).await.succeeded();
    site.recovered_to(2).await;
    assert_contains(report(&site, "restored by alice@").await, "The last write kept is from");
    assert_eq!(site.overview().await["origin"]["loss"], "certain");
}
