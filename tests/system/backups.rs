//! Snapshots: when they are taken, what they hold, and what happens when they are damaged.

use std::time::Duration;

use aws_sdk_s3::types::{BucketVersioningStatus, VersioningConfiguration};
use etcd_client::{AlarmAction, AlarmType, GetOptions, WatchOptions};
use serde_json::json;

use crate::harness::backups::{age_of, revision_of, time_of};
use crate::harness::bucket::BUCKET;
use crate::harness::node::{kill, stop};
use crate::harness::objects::Objects;
use crate::harness::s3_proxy::Fault;
use crate::harness::site::Run;
use crate::harness::tools::{etcd_tool, tool};
use crate::harness::{Clients, Platform, Site, assert_contains, eventually, throughout, until, without_journal};

#[tokio::test]
async fn the_cluster_takes_one_snapshot_an_interval_however_often_the_leader_changes() {
    let site = Site::running_with(Platform::Static, 3, json!({"snapshot": {"interval": "8s"}})).await;
    let (clients, mut changes) = (Clients::start(&site), 0);
    let wanted = site.snapshots().await.len() + 3;
    let snapshots = eventually("three more snapshots are taken", async || {
        let snapshots = site.snapshots().await;
        // A change while one is being taken may give a second, so the leader stays when the next is nearly due.
        if age_of(snapshots.last()?).as_secs() < 4 {
            let leader = site.leader().await;
            let heir = site.others(&leader)[fastrand::usize(..2)].status().await;
            let heir = u64::from_str_radix(heir["member_id"].as_str()?, 16).unwrap();
            changes += usize::from(leader.etcd().await.move_leader(heir).await.is_ok());
        }
        (snapshots.len() >= wanted).then_some(snapshots)
    })
    .await;
    clients.assert_nothing_lost(&site).await;

    assert!(changes >= 2);
    let times: Vec<_> = snapshots.iter().map(time_of).collect();
    assert!(times.windows(2).all(|pair| pair[1].duration_since(pair[0]).as_secs() >= 8), "{times:?}");
}

#[tokio::test]
async fn an_idle_cluster_takes_none_but_a_new_user_counts_as_a_change() {
    let site = Site::running_with(Platform::Static, 1, json!({"snapshot": {"interval": "1s"}})).await;
    site.snapshot_reaches(site.put("key", "value").await).await;
    let before = site.snapshots().await;
    throughout(Duration::from_secs(4), "no snapshot is taken", async || site.snapshots().await.len() == before.len())
        .await;

    site.nodes[0].etcd().await.user_add("reader", "password", None).await.unwrap();
    until("the user is backed up", async || site.snapshots().await.len() == before.len() + 1).await;
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    assert_eq!(site.nodes[0].etcd().await.user_list().await.unwrap().users(), ["reader"]);
}

#[tokio::test]
async fn zstd_and_export_each_give_a_file_that_etcdutl_restores_at_the_recorded_revision() {
    let site = Site::running(Platform::StaticOnS3, 1).await;
    let mut noise = vec![0; 1 << 20];
    for key in 0..20 {
        fastrand::fill(&mut noise);
        site.nodes[0].etcd().await.put(format!("large/{key}"), noise.clone(), None).await.unwrap();
    }
    let clients = Clients::start_several(&site, 8);
    clients.progress().await;
    let name = site.save_snapshot().await;
    clients.assert_nothing_lost(&site).await;
    kill(&site.nodes).await;

    let path = |name: &str| site.folder.path().join(name).display().to_string();
    std::fs::write(path("by-hand.db.zst"), site.store.get(&format!("backups/{name}")).await.unwrap()).unwrap();
    Run::of(tool("zstd").args(["-d", &path("by-hand.db.zst")])).await.succeeded();
    site.cli(&["snapshot", "export", "--snapshot", &name, "--output", &path("exported.db")]).await.succeeded();
    site.cli(&["snapshot", "export", "--output", &path("exported.db")]).await.failed(2, "exists");

    assert!(std::fs::read(path("by-hand.db")).unwrap() == std::fs::read(path("exported.db")).unwrap());
    let status =
        Run::of(etcd_tool("etcdutl").args(["snapshot", "status", "-w", "json", &path("exported.db")])).await.json();
    assert_eq!(status["revision"], revision_of(&name));
    Run::of(etcd_tool("etcdutl").args(["snapshot", "restore", &path("exported.db"), "--data-dir", &path("restored")]))
        .await
        .succeeded();

    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    assert!(site.nodes[0].etcd().await.get("large/19", None).await.unwrap().kvs()[0].value() == noise);
}

#[tokio::test]
async fn a_snapshot_cut_in_half_is_passed_over_and_reported() {
    let site = Site::running_with(Platform::Static, 1, without_journal()).await;
    site.put("key", "older").await;
    site.save_snapshot().await;
    site.put("key", "newer").await;
    let newest = site.save_snapshot().await;
    site.store.cut_in_half(&format!("backups/{newest}")).await;
    let output = site.folder.path().join("export.db");
    site.cli(&["snapshot", "export", "--output", output.to_str().unwrap()]).await.failed(1, "it is cut short");
    assert!(!output.exists());

    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await.unwrap(), "older");
    assert_contains(site.cli(&["status"]).await.succeeded(), &format!("passed over the damaged {newest}"));
}

#[tokio::test]
async fn with_no_sound_snapshot_nothing_starts_until_an_operator_chooses() {
    let site = Site::running(Platform::Static, 1).await;
    site.put("key", "first generation").await;
    let earlier = site.save_snapshot().await;
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    for snapshot in site.snapshots().await.iter().filter(|snapshot| snapshot["generation"] == 2) {
        site.store.cut_in_half(&format!("backups/{}", snapshot["name"].as_str().unwrap())).await;
    }

    site.wipe_and_restart(&site.nodes).await;
    assert_contains(site.nodes[0].reaches("nothing-to-restore").await, "generation 2 has no sound snapshot");
    site.cli(&["restore", "--snapshot", &earlier, "--yes"]).await.succeeded();
    assert_eq!(site.value("key").await.unwrap(), "first generation");
}

#[tokio::test]
async fn a_download_that_fails_is_retried_and_not_passed_over() {
    let site = Site::running(Platform::StaticOnS3, 1).await;
    site.put("key", "value").await;
    stop(&site.nodes).await;
    site.store.fail(Fault::RefuseSnapshotDownloads);
    site.wipe_and_restart(&site.nodes).await;
    assert_contains(site.nodes[0].reaches("backing-off").await, "InternalError");
    site.store.mend();
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await.unwrap(), "value");
}

#[tokio::test]
async fn expiry_keeps_sound_snapshots_behind_damaged_ones() {
    let mut site = Site::running(Platform::Static, 1).await;
    let mut names = Vec::new();
    for round in 0..4 {
        site.put("key", &round.to_string()).await;
        names.push(site.save_snapshot().await);
    }
    kill(&site.nodes).await;
    for damaged in &names[2..] {
        site.store.cut_in_half(&format!("backups/{damaged}")).await;
    }
    // With the journal, the damage would bring a new snapshot forward.
    site.settings = json!({"snapshot": {"ttl": "1s", "journal-interval": 0}});
    site.start_all();
    let left = async || {
        site.snapshots().await.iter().map(|snapshot| snapshot["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    until("only the two newest sound ones are left", async || left().await == names[..2]).await;
}

#[tokio::test]
async fn refused_uploads_and_deletes_are_counted_and_cost_no_backup() {
    let site = Site::running_with(Platform::StaticOnS3, 1, json!({"snapshot": {"interval": "1s", "ttl": "2s"}})).await;
    let (node, clients) = (&site.nodes[0], Clients::start(&site));
    site.store.fail(Fault::RefuseDeletes);
    until("deletes are refused", async || {
        node.metric(r#"warden_actions_total{action="expire",outcome="failed"}"#).await >= 2
    })
    .await;
    until("status says so", async || node.status().await["problems"].to_string().contains("AccessDenied")).await;
    site.snapshot_reaches(clients.progress().await).await;

    site.store.fail(Fault::RefuseSnapshotUploads);
    until("uploads fail past the ttl", async || {
        node.metric(r#"warden_actions_total{action="snapshot",outcome="failed"}"#).await >= 4
    })
    .await;
    until("the two newest are left", async || site.snapshots().await.len() == 2).await;
    site.store.mend();
    site.snapshot_reaches(clients.progress().await).await;
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn a_restore_raises_the_revision_and_sends_old_watchers_back_to_list() {
    let site = Site::running_with(Platform::Static, 1, without_journal()).await;
    let kept = site.put("kept", "value").await;
    site.save_snapshot().await;
    let ahead = site.put("lost", "value").await;
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;

    let mut etcd = site.nodes[0].etcd().await;
    let listed = etcd.get("", Some(GetOptions::new().with_all_keys())).await.unwrap();
    assert_eq!(
        listed.kvs().iter().map(|pair| pair.mod_revision()).collect::<Vec<_>>(),
        [kept],
        "the supervisor writes no key"
    );
    assert!(listed.header().unwrap().revision() >= kept + (1 << 36));
    let mut watch = etcd.watch("lost", Some(WatchOptions::new().with_start_revision(ahead + 1))).await.unwrap();
    let cancelled = async || watch.message().await.unwrap().unwrap().compact_revision() > ahead;
    tokio::time::timeout(Duration::from_secs(60), until("the watch is cancelled as compacted", cancelled))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_full_quota_restarts_nothing_and_its_alarm_does_not_survive_a_restore() {
    let mut site = Site::running_with(Platform::Static, 1, json!({"etcd": {"backend-quota": "2MiB"}})).await;
    let node = site.nodes[0].clone();
    let (mut etcd, pid) = (node.etcd().await, node.etcd_pid().await);
    until("the quota is full", async || etcd.put("key", vec![b'x'; 500_000], None).await.is_err()).await;
    assert_eq!(etcd.alarm(AlarmAction::Get, AlarmType::None, None).await.unwrap().alarms().len(), 1);
    node.reaches("quota-full").await;
    throughout(Duration::from_secs(3), "etcd keeps running", async || node.etcd_pid().await == pid).await;
    until("it is ready, whatever it has tried", async || node.is_ready().await).await;

    stop(&site.nodes).await;
    site.settings = json!({});
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    node.etcd().await.put("key", "fits again", None).await.unwrap();
    assert_eq!(node.metric(r#"warden_actions_total{action="disarm",outcome="done"}"#).await, 0);
}

#[tokio::test]
async fn recovery_waits_for_a_survivor_whose_upload_keeps_failing() {
    let settings = json!({"recovery": {"wait": "5s"}, "snapshot": {"journal-interval": 0}});
    let site = Site::running_with(Platform::StaticOnS3, 2, settings).await;
    site.put("key", "only the survivor has this").await;
    site.store.fail(Fault::RefuseSnapshotUploads);
    site.wipe_and_restart(&site.nodes[1..]).await;
    let failures = async || site.nodes[0].metric(r#"warden_actions_total{action="salvage",outcome="failed"}"#).await;
    until("it has failed for longer than recovery.wait", async || failures().await >= 5).await;
    assert!(site.store.record().await["claim"].is_null());
    site.store.mend();
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await.unwrap(), "only the survivor has this");
}

#[tokio::test]
#[ignore = "needs root"]
async fn what_root_writes_to_a_file_store_belongs_to_the_stores_owner() {
    use std::os::unix::fs::{MetadataExt, chown};
    let site = Site::new(Platform::Static, 1, json!({})).await;
    let store = site.folder.path().join("store");
    chown(&store, Some(4321), Some(4321)).unwrap();
    site.start_all();
    site.healthy().await;
    site.cli(&["pause"]).await.succeeded();
    stop(&site.nodes).await;
    let files = crate::harness::objects::files_in(&store);
    let owners: std::collections::BTreeSet<u32> = files
        .iter()
        .flat_map(|file| [file.as_path(), file.parent().unwrap()])
        .map(|path| path.metadata().unwrap().uid())
        .collect();
    assert_eq!(owners, [4321].into());
}

#[tokio::test]
async fn no_port_opens_until_the_new_generation_is_backed_up_and_committed() {
    let site = Site::running(Platform::StaticOnS3, 1).await;
    let node = &site.nodes[0];
    site.store.fail(Fault::RefuseSnapshotUploads);
    site.wipe_and_restart(&site.nodes).await;
    node.reaches("build").await;
    until("two builds have come as far as their upload", async || {
        for port in [2379, 2380, 2381] {
            assert!(tokio::net::TcpStream::connect((node.address.as_str(), port)).await.is_err(), "{port} is open");
        }
        node.metric(r#"warden_actions_total{action="build",outcome="failed"}"#).await >= 2
    })
    .await;
    site.store.mend();
    site.recovered_to(2).await;
}

#[tokio::test]
async fn snapshots_that_take_longer_than_their_interval_still_expire() {
    let site = Site::new(Platform::StaticOnS3, 1, json!({"snapshot": {"interval": "1s", "ttl": "3s"}})).await;
    site.store.fail(Fault::SlowSnapshotUploads);
    let clients = Clients::start(&site);
    site.start_all();
    clients.progress().await;
    let first = site.snapshots().await[0]["name"].clone();
    until("the first snapshot expires", async || site.snapshots().await[0]["name"] != first).await;
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn in_a_versioned_bucket_with_over_a_thousand_objects_expiry_and_recovery_see_the_true_ones() {
    let site = Site::new(Platform::StaticOnS3, 1, json!({"snapshot": {"interval": "1s", "ttl": "1s"}})).await;
    let Objects::S3(bucket, _) = &site.store else { unreachable!() };
    let versioning = VersioningConfiguration::builder().status(BucketVersioningStatus::Enabled).build();
    bucket.client.put_bucket_versioning().bucket(BUCKET).versioning_configuration(versioning).send().await.unwrap();
    // They sort before every generation.
    let keys: Vec<String> = (0..1010).map(|number| format!("backups/-{number}")).collect();
    for some in keys.chunks(10) {
        futures::future::join_all(some.iter().map(|key| site.store.put(key, b"not ours"))).await;
    }
    site.start_all();
    site.healthy().await;
    let first = site.snapshots().await[0]["name"].clone();
    let has_expired = async || {
        site.put("tick", "").await;
        site.snapshots().await[0]["name"] != first
    };
    until("the first snapshot has expired", has_expired).await;
    let marked = bucket.client.list_object_versions().bucket(BUCKET).prefix("clusters/orders/backups/0").send().await;
    let markers = marked.unwrap().delete_markers.unwrap();
    assert_eq!(markers.iter().filter(|it| it.key().unwrap().ends_with(first.as_str().unwrap())).count(), 1);

    site.backup_reaches(site.put("key", "value").await).await;
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await.unwrap(), "value");
    assert_eq!(site.store.keys().await.iter().filter(|key| key.starts_with("backups/-")).count(), keys.len());
}
