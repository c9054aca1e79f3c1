//! Disks that go back in time, and strangers with our ids. Two histories are never joined, and neither is lost.

use std::fs;
use std::slice::from_ref;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::backups::range_of;
use crate::harness::by_hand::ByHand;
use crate::harness::node::{copy_disks, freeze, kill, stop};
use crate::harness::objects::files_in;
use crate::harness::s3_proxy::Fault;
use crate::harness::site::Run;
use crate::harness::tools::etcd_tool;
use crate::harness::{Clients, Platform, Site, assert_contains, eventually, throughout, until, without_journal};

/// Keys that are written after the disks were copied, and reach the store.
const STORED: &str = "stored/";
/// Keys that are written to the disks after they were put back.
const OTHER: &str = "other/";

/// A cluster whose disks were copied before it took 40 more keys, and the revision of the last of those.
async fn copied_and_written_on(size: usize, settings: Value) -> (Site, i64) {
    let site = Site::running_with(Platform::Static, size, settings).await;
    site.put("key", "on the old disk").await;
    site.assert_members_agree().await;
    copy_disks(&site.nodes).await;
    site.put("key", "in the store").await;
    let last = site.put_keys(STORED, 40).await;
    if site.settings == without_journal() {
        site.save_snapshot().await;
    }
    site.backup_reaches(last).await;
    (site, last)
}

async fn roll_back_all(site: &Site) {
    kill(&site.nodes).await;
    for node in &site.nodes {
        node.roll_back().await;
    }
}

async fn stored_and_other_keys(site: &Site) -> (i64, i64) {
    (site.count_keys(STORED).await, site.count_keys(OTHER).await)
}

async fn old_disks_never_serve(size: usize) {
    let (site, _) = copied_and_written_on(size, json!({})).await;
    let clients = Clients::start(&site);
    let stored = clients.progress().await;
    site.backup_reaches(stored).await;
    roll_back_all(&site).await;
    site.start_all();
    assert_eq!(site.count_keys(STORED).await, 40, "the old disk has served");
    assert_eq!(site.healthy().await.generation, 2);
    clients.assert_lost_only_after(&site, stored).await;
    assert_contains(site.cli(&["status"]).await.succeeded(), "older than the store");
    assert_contains(site.history().await, "older than the store");

    let set_aside = async || site.snapshots().await.into_iter().rfind(|snapshot| snapshot["generation"] == 0);
    let set_aside = eventually("what the disk held is listed", set_aside).await;
    site.cli(&["restore", "--snapshot", set_aside["name"].as_str().unwrap(), "--yes"]).await.succeeded();
    assert_eq!(site.value("key").await.unwrap(), "on the old disk");
    assert_eq!(site.count_keys(STORED).await, 0);
}

#[tokio::test]
async fn a_disk_that_is_older_than_the_store_never_serves() {
    old_disks_never_serve(1).await;
}

#[tokio::test]
async fn three_disks_that_are_older_than_the_store_never_serve() {
    old_disks_never_serve(3).await;
}

async fn old_disks_take_writes_while_the_store_is_away(size: usize, writes: i64, settings: Value) {
    let (site, last_stored) = copied_and_written_on(size, settings).await;
    roll_back_all(&site).await;
    site.store.fail(Fault::Answer(500));
    site.start_all();
    site.put_keys(OTHER, writes).await;
    site.store.mend();
    assert_eq!(site.recovered_to(2).await.generation, 2);
    assert_eq!(stored_and_other_keys(&site).await, (0, writes));
    assert_contains(site.cli(&["status"]).await.succeeded(), "another history");

    site.wipe_and_restart(&site.nodes).await;
    assert_eq!(stored_and_other_keys(&site).await, (0, writes));
    site.recovered_to(3).await;
    site.cli(&["restore", "--revision", &last_stored.to_string(), "--yes"]).await.succeeded();
    assert_eq!(stored_and_other_keys(&site).await, (40, 0));
}

#[tokio::test]
async fn an_old_disk_that_has_passed_the_stores_revision_goes_on_as_a_new_generation() {
    old_disks_take_writes_while_the_store_is_away(1, 60, json!({})).await;
}

#[tokio::test]
async fn three_old_disks_that_have_taken_writes_go_on_as_a_new_generation() {
    old_disks_take_writes_while_the_store_is_away(3, 60, json!({})).await;
}

#[tokio::test]
async fn an_old_disk_that_has_taken_fewer_writes_than_it_lacks_keeps_them() {
    old_disks_take_writes_while_the_store_is_away(1, 10, json!({})).await;
}

#[tokio::test]
async fn an_old_disk_that_has_taken_writes_is_noticed_with_the_journal_off() {
    old_disks_take_writes_while_the_store_is_away(1, 60, without_journal()).await;
}

async fn old_disks_serve_reads_while_the_store_is_away(size: usize) {
    let (site, _) = copied_and_written_on(size, json!({})).await;
    roll_back_all(&site).await;
    site.store.fail(Fault::Answer(500));
    site.start_all();
    assert_eq!(site.value("key").await.unwrap(), "on the old disk");
    site.store.mend();
    assert_eq!(site.recovered_to(2).await.generation, 2);
    assert_eq!(site.count_keys(STORED).await, 40);
}

#[tokio::test]
async fn an_old_disk_that_has_only_been_read_gives_way_to_the_store() {
    old_disks_serve_reads_while_the_store_is_away(1).await;
}

#[tokio::test]
async fn three_old_disks_that_have_only_been_read_give_way_to_the_store() {
    old_disks_serve_reads_while_the_store_is_away(3).await;
}

#[tokio::test]
async fn one_follower_on_an_old_disk_costs_neither_the_generation_nor_a_write() {
    let (site, _) = copied_and_written_on(3, json!({})).await;
    let (before, clients) = (site.healthy().await, Clients::start(&site));
    let follower = site.others(&*site.leader().await).remove(0);
    kill(from_ref(&follower)).await;
    follower.roll_back().await;
    site.start(&follower);
    assert_eq!(site.healthy().await, before);
    assert_eq!(site.count_keys(STORED).await, 40);
    clients.assert_nothing_lost(&site).await;
    site.assert_members_agree().await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_follower_that_lags_and_is_elected_by_old_disks_adds_nothing_to_the_stores_history() {
    let site = Site::running_with(Platform::Partitionable, 3, json!({"unhealthy-member-ttl": "10m"})).await;
    // The last follower, since the site writes through its first node.
    let lagging = site.others(&*site.leader().await).remove(1);
    let others = site.others(&lagging);
    site.assert_members_agree().await;
    for other in &others {
        site.network.cut(&lagging.address, &other.address).await;
    }
    // etcd panics as a leader whose follower has committed more than it holds. So the copy comes after the cut, and
    // after the old connections: even a dead process's socket delivers what it holds once the cut heals.
    kill(&others).await;
    others.iter().for_each(|node| site.start(node));
    site.put("key", "by two of three").await;
    copy_disks(&others).await;
    let last_stored = site.put_keys(STORED, 5).await;
    site.backup_reaches(last_stored).await;

    kill(&others).await;
    site.store.fail(Fault::Answer(500));
    site.network.heal().await;
    for other in &others {
        other.roll_back().await;
        site.start(other);
    }
    until("the follower leads", async || {
        let Ok(status) = lagging.etcd().await.status().await else { return false };
        for other in &others {
            let _ = other.etcd().await.move_leader(status.header().unwrap().member_id()).await;
        }
        lagging.leads().await
    })
    .await;
    site.put_keys(OTHER, 20).await;
    // The others would end the generation, perhaps before the leader's journal had had its chance.
    others.iter().for_each(|node| node.signal(Signal::STOP));
    site.store.mend();
    until("the leader notices", async || {
        assert!(
            site.segments().await.iter().all(|key| !(last_stored + 1..last_stored + 99).contains(&range_of(key).1))
        );
        lagging.log().contains("another history")
    })
    .await;

    others.iter().for_each(|node| node.signal(Signal::CONT));
    site.recovered_to(2).await;
    assert_eq!(stored_and_other_keys(&site).await, (0, 20));
    site.cli(&["restore", "--revision", &last_stored.to_string(), "--yes"]).await.succeeded();
    assert_eq!(stored_and_other_keys(&site).await, (5, 0));
}

#[tokio::test]
async fn a_follower_that_only_lags_behind_the_store_completes_a_quorum() {
    let site = Site::running(Platform::Static, 3).await;
    let before = site.healthy().await;
    let [_, third, lagging] = &site.nodes[..] else { unreachable!() };
    stop(from_ref(lagging)).await;
    site.backup_reaches(site.put_keys(STORED, 40).await).await;
    kill(from_ref(third)).await;
    site.start(lagging);
    site.backup_reaches(site.put("key", "by two of three").await).await;
    assert_eq!(site.count_keys(STORED).await, 40);
    site.start(third);
    assert_eq!(site.healthy().await, before);
}

#[tokio::test]
async fn data_that_etcdutl_has_restored_in_place_is_refused_with_the_way_that_works() {
    let site = Site::running(Platform::Static, 1).await;
    let (node, path) = (&site.nodes[0], |name: &str| site.folder.path().join(name));
    site.put("key", "in the file").await;
    ByHand::new(&site).save_snapshot(&path("saved.db")).await;
    site.put("key", "later").await;
    stop(&site.nodes).await;
    let (member, peer) = (node.data_dir().join("member"), site.peer_url(node));
    let mut restore = etcd_tool("etcdutl");
    restore.args(["snapshot", "restore"]).arg(path("saved.db")).arg("--data-dir").arg(path("restored"));
    restore.args(["--name", &node.name, "--initial-cluster", &format!("{}={peer}", node.name)]);
    Run::of(restore.args(["--initial-advertise-peer-urls", &peer])).await.succeeded();
    fs::remove_dir_all(&member).unwrap();
    fs::rename(path("restored/member"), &member).unwrap();

    let contents = || files_in(&member).into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect::<Vec<_>>();
    let before = contents();
    let mut run = site.command(node, &["run"]);
    tokio::select! {
        run = Run::of(&mut run) => run.failed(1, "restore --file"),
        () = until("etcd listens", async || node.accepts_clients().await) => panic!("etcd was started"),
    }
    assert!(contents() == before, "the member's files were touched");

    fs::rename(&member, path("moved-away")).unwrap();
    site.start_all();
    site.healthy().await;
    site.cli(&["restore", "--file", path("saved.db").to_str().unwrap(), "--yes"]).await.succeeded();
    assert_eq!(site.value("key").await.unwrap(), "in the file");
}

async fn members_in_record(site: &Site) -> Vec<Value> {
    let record = site.store.record().await;
    record["cluster"]["members"].as_array().unwrap().iter().map(|it| json!([it["id"], it["role"]])).collect()
}

async fn assert_the_stranger_is_ignored(site: &Site, members: &[Value]) {
    let keeps_all = async || {
        let has_data = site.nodes.iter().all(|node| node.data_dir().join("member/snap/db").exists());
        has_data && members_in_record(site).await == members
    };
    for node in &site.nodes {
        until("our node knows the stranger for one", async || {
            assert!(keeps_all().await, "a member or its data is gone");
            node.status().await["step"] == "other-cluster"
        })
        .await;
    }
    throughout(Duration::from_secs(3), "the members and their data stay", keeps_all).await;
    assert_eq!(site.cli(&["status"]).await.code, 1);
}

#[tokio::test]
async fn old_members_that_form_anew_under_the_same_ids_during_a_join_are_strangers() {
    let plain_peers = json!({"etcd": {"peer-transport-security": {"auto-tls": false}}});
    let mut site = Site::new(Platform::Static, 3, plain_peers).await;
    let old = ByHand::new(&site);
    old.start_all().await;
    let old_nodes = old.nodes();
    for node in &old_nodes {
        site.unlist(node);
        site.add_node(None).await;
    }
    site.settings["join"] = old_nodes.iter().map(|node| old.client_url(node)).collect();
    site.start_all();
    site.cli(&["status", "--wait"]).await.succeeded();
    let are_voters = async || members_in_record(&site).await.iter().filter(|it| it[1] == "voter").count() == 6;
    until("all six are voters", are_voters).await;
    let (members, clients) = (members_in_record(&site).await, Clients::start(&site));
    site.put_keys(STORED, 40).await;
    let ours = clients.progress().await;

    kill(&old_nodes).await;
    // As in a partition, our leader steps down. Its heartbeats would crash the strangers, whose logs are shorter.
    for node in &site.nodes {
        node.reaches("no-quorum").await;
    }
    let frozen = freeze(&site.nodes).await;
    old_nodes.iter().for_each(|node| node.wipe());
    old.start_all().await;
    drop(frozen);
    assert_the_stranger_is_ignored(&site, &members).await;

    // The clients may have been ahead of `ours` by the time that the quorum was lost.
    let mut stranger = old_nodes[0].etcd().await;
    while stranger.put("stranger", "", None).await.unwrap().header().unwrap().revision() < ours + 200 {}
    assert_the_stranger_is_ignored(&site, &members).await;
    stop(&site.nodes).await;
    site.start_all();
    assert_the_stranger_is_ignored(&site, &members).await;

    kill(&old_nodes).await;
    site.cli(&["recover", "--gone", "old-a", "--gone", "old-b", "--gone", "old-c", "--yes"]).await.succeeded();
    site.recovered_to(2).await;
    assert_eq!((site.count_keys(STORED).await, site.value("stranger").await), (40, None));
    clients.assert_nothing_lost(&site).await;
}
