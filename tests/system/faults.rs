//! Faults of single hosts: frozen processes, bad disks, new addresses, and members that return late.

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use etcd_client::MemberAddOptions;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::network::Volume;
use crate::harness::node::{kill, signal, stop};
use crate::harness::objects::files_in;
use crate::harness::{Clients, Node, Platform, Site, assert_contains, throughout, until, without_journal};

fn impatient() -> Value {
    json!({"unhealthy-member-ttl": "8s", "recovery": {"wait": "8s"}})
}

/// Overwrites some bytes of one of etcd's files, wherever `marker` stands in it.
fn scribble_on(node: &Node, ending: &str, marker: &[u8]) {
    let files = files_in(&node.data_dir().join("member"));
    let path = files.iter().find(|file| file.to_str().unwrap().ends_with(ending)).unwrap();
    let (file, mut start) = (fs::File::options().read(true).write(true).open(path).unwrap(), vec![0; 16 << 10]);
    file.read_exact_at(&mut start, 0).unwrap();
    let places: Vec<usize> = (0..start.len()).filter(|at| start[*at..].starts_with(marker)).collect();
    assert!(!places.is_empty());
    places.into_iter().for_each(|at| file.write_all_at(b"oops", at as u64).unwrap());
}

#[tokio::test]
async fn a_rolling_restart_that_waits_for_readiness_never_drops_the_quorum() {
    let site = Site::running(Platform::Static, 3).await;
    let (before, clients) = (site.healthy().await, Clients::start(&site));
    for node in &site.nodes {
        stop(std::slice::from_ref(node)).await;
        // Only a quorum can take these, and the node has them all to catch up on.
        let mut etcd = site.others(node)[0].etcd().await;
        for _ in 0..20 {
            etcd.put("bulk", vec![b'x'; 1 << 20], None).await.unwrap();
        }
        let missed = clients.progress().await;
        site.start(node);
        until("it is ready", async || node.is_ready().await).await;
        assert!(node.revision().await >= missed);
    }
    assert_eq!(site.healthy().await, before);
    assert_eq!(site.snapshots().await.len(), 1, "a node that leaves a quorum behind uploads nothing");
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn a_frozen_etcd_is_replaced_and_a_frozen_supervisor_harms_nothing() {
    let site = Site::running_with(Platform::Static, 3, impatient()).await;
    let (before, clients) = (site.healthy().await, Clients::start(&site));
    let victim = site.leader().await;
    let bystander = site.others(&victim)[0].clone();
    let (member, bystanders_member) =
        (victim.status().await["member_id"].clone(), bystander.status().await["member_id"].clone());

    signal(victim.etcd_pid().await, Signal::STOP);
    until("it has a new member id", async || {
        Some(victim.status().await["member_id"].clone()).is_some_and(|id| id.is_string() && id != member)
    })
    .await;
    assert_eq!(site.healthy().await, before);

    bystander.signal(Signal::STOP);
    site.wipe_and_restart(std::slice::from_ref(&victim)).await;
    victim.reaches("healthy").await;
    bystander.signal(Signal::CONT);
    assert_eq!(site.healthy().await, before);
    assert_eq!(bystander.status().await["member_id"], bystanders_member);
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn a_damaged_log_or_database_is_replaced() {
    let site = Site::running(Platform::Static, 3).await;
    let (before, clients) = (site.healthy().await, Clients::start(&site));
    let bolt_magic = 0xED0C_DAED_u32.to_le_bytes();
    for (node, (ending, marker)) in site.nodes.iter().zip([(".wal", &b"write/"[..]), ("/db", &bolt_magic)]) {
        clients.progress().await;
        kill(std::slice::from_ref(node)).await;
        scribble_on(node, ending, marker);
        site.start(node);
        assert_eq!(site.healthy().await, before);
    }
    kill(&site.nodes[2..]).await;
    fs::remove_dir_all(site.nodes[2].data_dir().join("member/wal")).unwrap();
    site.start_all();
    assert_eq!(site.healthy().await, before);

    let history = site.history().await;
    assert_eq!(
        (history.matches("its data is corrupt").count(), history.matches("its files are gone").count()),
        (2, 1),
        "{history}"
    );
    clients.assert_nothing_lost(&site).await;
    site.assert_members_agree().await;
}

#[tokio::test]
async fn the_only_member_keeps_its_database_when_its_log_is_damaged() {
    let site = Site::running_with(Platform::Static, 1, without_journal()).await;
    site.put("key", "in no snapshot").await;
    let database = site.nodes[0].data_dir().join("member/snap/db");
    until("etcd has flushed it", async || {
        String::from_utf8_lossy(&fs::read(&database).unwrap()).contains("in no snapshot")
    })
    .await;
    site.nodes[0].etcd().await.hash().await.unwrap();
    kill(&site.nodes).await;
    scribble_on(&site.nodes[0], ".wal", b"in no snapshot");
    site.start_all();
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await.unwrap(), "in no snapshot");
}

#[tokio::test]
async fn files_deleted_under_every_running_etcd_are_rescued() {
    let site = Site::running_with(Platform::Static, 1, without_journal()).await;
    site.put("key", "in no snapshot").await;
    fs::rename(site.nodes[0].data_dir(), site.folder.path().join("gone")).unwrap();
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await.unwrap(), "in no snapshot");
}

#[tokio::test]
async fn a_node_returns_at_a_new_address_with_or_without_its_data() {
    let mut site = Site::running_with(Platform::Static, 3, impatient()).await;
    let (before, clients) = (site.healthy().await, Clients::start(&site));
    for keeps_data in [true, false] {
        let old = site.nodes[0].clone();
        let member = old.status().await["member_id"].clone();
        kill(std::slice::from_ref(&old)).await;
        site.unlist(&old);
        let new = site.add_node(Some(&old.name)).await;
        if keeps_data {
            fs::rename(old.data_dir(), new.data_dir()).unwrap();
        }
        site.reload_all().await;
        site.start(&new);
        assert_eq!(site.healthy().await, before);
        assert_eq!(new.status().await["member_id"] == member, keeps_data);
    }
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn a_survivor_that_returns_late_uploads_its_data_and_joins_anew() {
    let mut settings = impatient();
    settings["snapshot"] = json!({"journal-interval": 0});
    let site = Site::running_with(Platform::Static, 3, settings).await;
    let clients = Clients::start(&site);
    site.put("key", "only the survivor has this").await;
    clients.progress().await;
    kill(&site.nodes).await;
    site.wipe_and_restart(&site.nodes[..2]).await;
    assert_contains(site.nodes[0].reaches("awaiting-survivors").await, "waiting for c");
    until("recovery goes on without it", async || site.nodes[0].is_ready().await).await;

    site.start(&site.nodes[2]);
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await, None);
    clients.assert_only_reported_loss(&site).await;
    let late = site.snapshots().await.into_iter().rfind(|snapshot| snapshot["generation"] == 1).unwrap();
    assert_contains(site.overview().await["problems"].to_string(), late["name"].as_str().unwrap());
    site.cli(&["restore", "--snapshot", late["name"].as_str().unwrap(), "--yes"]).await.succeeded();
    site.healthy().await;
    assert_eq!(site.value("key").await.unwrap(), "only the survivor has this");
}

#[tokio::test]
async fn changes_made_with_etcdctl_are_copied_into_the_record() {
    let site = Site::running_with(Platform::Static, 3, impatient()).await;
    let (before, mut etcd) = (site.healthy().await, site.nodes[0].etcd().await);
    let (url, learner) =
        (format!("https://{}:2380", site.network.gateway()), MemberAddOptions::new().with_is_learner());
    until("a learner is added", async || etcd.member_add([url.as_str()], Some(learner.clone())).await.is_ok()).await;
    until("it is removed as silent", async || site.history().await.contains("silent for unhealthy-member-ttl")).await;
    site.healthy().await;

    let member = site.nodes[2].status().await["member_id"].as_str().unwrap().to_owned();
    until("c is removed", async || etcd.member_remove(u64::from_str_radix(&member, 16).unwrap()).await.is_ok()).await;
    until("the record follows", async || site.history().await.contains(&format!("c ({member}) was removed"))).await;
    assert_eq!(site.healthy().await, before);
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_full_disk_is_waited_out_and_not_taken_for_damage() {
    let site = Site::new(Platform::Static, 1, impatient()).await;
    let node = &site.nodes[0];
    let _volume = Volume::create(&node.data_dir(), 320).await;
    site.start_all();
    let (before, clients) = (site.healthy().await, Clients::start(&site));
    clients.progress().await;

    let ballast = node.data_dir().join("ballast");
    let fill = || {
        assert!(
            std::io::copy(
                &mut std::io::repeat(1),
                &mut fs::File::options().create(true).append(true).open(&ballast).unwrap()
            )
            .is_err()
        )
    };
    until("etcd keeps failing, and so does the check of its data", async || {
        fill();
        let _ = node.etcd().await.put("bulk", vec![b'x'; 1 << 20], None).await;
        node.metric(r#"warden_actions_total{action="check-data",outcome="failed"}"#).await > 0
    })
    .await;
    fs::remove_file(ballast).unwrap();
    assert_eq!(site.healthy().await, before);
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_volume_that_mounts_late_is_not_a_wiped_disk() {
    let site = Site::new(Platform::Static, 1, impatient()).await;
    let node = &site.nodes[0];
    let volume = Volume::create(&node.folder.join("volume"), 320).await;
    let mounted = volume.bind(&node.data_dir()).await;
    site.start_all();
    let before = site.healthy().await;
    site.put("key", "in no snapshot").await;
    kill(&site.nodes).await;
    drop(mounted);

    site.start_all();
    node.reaches("mount-missing").await;
    throughout(Duration::from_secs(10), "it waits", async || node.status().await["step"] == "mount-missing").await;
    assert_eq!(fs::read_dir(node.data_dir()).unwrap().count(), 0);
    let _mounted = volume.bind(&node.data_dir()).await;
    assert_eq!(site.healthy().await, before);
    assert_eq!(site.value("key").await.unwrap(), "in no snapshot");
}

#[tokio::test]
#[ignore = "needs root"]
async fn without_room_for_a_copy_a_snapshot_is_refused_and_the_last_upload_is_made_in_place() {
    let site = Site::new(Platform::Static, 1, json!({"snapshot": {"interval": "1s", "journal-interval": 0}})).await;
    let node = &site.nodes[0];
    let volume = Volume::create(&node.data_dir(), 320).await;
    site.start_all();
    site.healthy().await;
    let space = rustix::fs::statvfs(node.data_dir()).unwrap();
    fs::write(node.data_dir().join("ballast"), vec![1; (space.f_bavail * space.f_frsize) as usize - (40 << 20)])
        .unwrap();
    site.put("key", "in no snapshot").await;
    until("status says why", async || node.status().await["problems"].to_string().contains("not enough free space"))
        .await;
    assert_eq!(node.metric("warden_etcd_exits_total").await, 0);

    stop(&site.nodes).await;
    drop(volume);
    site.start_all();
    node.reaches("mount-missing").await;
    site.cli(&["recover", "--gone", "a", "--yes"]).await.succeeded();
    assert_eq!(site.value("key").await.unwrap(), "in no snapshot");
}

#[tokio::test]
async fn a_torn_peer_certificate_is_made_anew() {
    let site = Site::running(Platform::Static, 1).await;
    let before = site.healthy().await;
    kill(&site.nodes).await;
    fs::write(site.nodes[0].data_dir().join("fixtures/peer/cert.pem"), "").unwrap();
    site.start_all();
    assert_eq!(site.healthy().await, before);
}
