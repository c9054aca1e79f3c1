//! What users of ECO bring along: its command line, its file, its `/status`, and its snapshots.

use std::fs;

use serde_json::json;

use crate::harness::by_hand::ByHand;
use crate::harness::node::stop;
use crate::harness::site::WARDEN;
use crate::harness::{Clients, Platform, Site, assert_contains, tools, until};

/// Snapshots of a real etcd of that minor version, each with `key` at one of the values, under ECO's names.
async fn snapshots_of(minor: u32, values: &[&str]) -> Vec<(String, Vec<u8>)> {
    let site = Site::new(Platform::Static, 1, json!({})).await;
    let old = ByHand::on_minor(&site, minor);
    old.start_all().await;
    let mut etcd = site.nodes[0].etcd().await;
    let lease = etcd.lease_grant(3600, None).await.unwrap().id();
    etcd.put("leased", "x", Some(etcd_client::PutOptions::new().with_lease(lease))).await.unwrap();
    let mut snapshots = Vec::new();
    for value in values {
        let (revision, file) = (site.put("key", value).await, site.folder.path().join(value));
        old.save_snapshot(&file).await;
        let mut bytes = fs::read(file).unwrap();
        // ECO stores the database without the SHA-256 that etcdctl adds.
        bytes.truncate(bytes.len() - 32);
        snapshots.push((format!("eco_1_{revision:016x}_etcd.backup"), bytes));
    }
    snapshots
}

async fn put_all(site: &Site, snapshots: &[(String, Vec<u8>)]) {
    for (name, bytes) in snapshots {
        site.store.put(name, bytes).await;
    }
}

#[tokio::test]
async fn first_boot_restores_ecos_newest_sound_snapshot_and_none_is_ever_deleted() {
    for (minor, platform) in [(3, Platform::Static), (4, Platform::StaticOnS3)] {
        let mut snapshots = snapshots_of(minor, &["old", "sound", "damaged"]).await;
        snapshots[2].1.truncate(5000);
        let site = Site::new(platform, 1, json!({"snapshot": {"interval": "1s", "ttl": "1s"}})).await;
        put_all(&site, &snapshots).await;
        site.start_all();
        site.healthy().await;
        assert_eq!(site.value("key").await.unwrap(), "sound");
        let mut etcd = site.nodes[0].etcd().await;
        let lease = etcd.get("leased", None).await.unwrap().kvs()[0].lease();
        assert_eq!(etcd.lease_time_to_live(lease, None).await.unwrap().granted_ttl(), 3600);
        assert_contains(site.history().await, &format!("passed over the damaged {}", snapshots[2].0));

        let listed = site.snapshots().await;
        for (revision, (name, _)) in (3..).zip(&snapshots) {
            assert!(listed.iter().any(|it| it["name"] == **name && it["revision"] == revision), "{listed:?}");
        }
        site.cli(&["restore", "--snapshot", &snapshots[0].0, "--yes"]).await.succeeded();
        assert_eq!(site.value("key").await.unwrap(), "old");

        let first_own = site.store.keys().await.into_iter().find(|key| key.ends_with(".db.zst")).unwrap();
        until("our own snapshots expire", async || {
            site.put("other", "write").await;
            site.store.get(&first_own).await.is_none()
        })
        .await;
        for (name, bytes) in &snapshots {
            assert!(site.store.get(name).await.as_ref() == Some(bytes), "{name} has changed");
        }
    }
}

#[tokio::test]
async fn ecos_store_is_read_through_restore_from_and_never_starts_a_cluster_empty() {
    let (snapshots, eco) = (snapshots_of(4, &["saved"]).await, Site::new(Platform::Static, 0, json!({})).await);
    eco.store.put(&snapshots[0].0, b"damaged").await;
    let site = Site::new(Platform::Static, 1, json!({"recovery": {"restore-from": eco.store.config()}})).await;
    site.start_all();
    site.nodes[0].reaches("nothing-to-restore").await;
    stop(&site.nodes).await;
    put_all(&eco, &snapshots).await;
    site.start_all();
    site.healthy().await;
    assert_eq!(site.value("key").await.unwrap(), "saved");
    assert_eq!(eco.store.keys().await, [snapshots[0].0.clone()]);
}

#[tokio::test]
async fn ecos_own_store_is_not_written_to_until_its_last_node_is_replaced() {
    let (snapshots, site) = (snapshots_of(5, &["stale"]).await, Site::new(Platform::StaticOnS3, 3, json!({})).await);
    put_all(&site, &snapshots).await;
    ByHand::new(&site).start_all().await;
    site.put("key", "live").await;
    let clients = Clients::start(&site);
    for node in &site.nodes {
        assert_eq!(site.store.keys().await, [snapshots[0].0.clone()]);
        ByHand::stop(node).await;
        site.start(node);
        until("the node is ready", async || node.is_ready().await).await;
        until("ECO's nodes are told so", async || node.status().await["state"] == "OK").await;
        if node.name != "c" {
            assert_contains(node.reaches("store-of-eco").await, "set `snapshot` to another bucket");
            assert_contains(site.cli(&["doctor"]).await.stdout, "while it runs it deletes our backups");
        }
    }
    assert_eq!(site.healthy().await.generation, 1);
    assert_eq!(site.value("key").await.unwrap(), "live");
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn it_is_called_as_ecos_operator_and_answers_with_ecos_status() {
    let site = Site::new(Platform::Aws, 1, json!({})).await;
    let node = &site.nodes[0];
    let mut usual = site.config(node);
    usual["etcd"]["bin-dir"].take();
    fs::write(node.folder.join("eco.yaml"), serde_yaml::to_string(&json!({"eco": usual})).unwrap()).unwrap();
    let operator = node.folder.join("operator");
    std::os::unix::fs::symlink(WARDEN, &operator).unwrap();
    let mut command = tools::command(operator);
    command.arg("-config").arg(node.folder.join("eco.yaml")).args(["-log-level", "warning"]);
    command
        .env_remove("AWS_EC2_METADATA_DISABLED")
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", node.metadata.as_ref().unwrap());
    command.env("AWS_ENDPOINT_URL", &site.cloud().url).env("PATH", tools::folder("WARDEN_TEST_ETCD"));
    node.spawn(command);

    let mut states = Vec::new();
    until("it says OK", async || {
        states.extend(node.status().await["state"].as_str().map(str::to_owned));
        states.last().is_some_and(|state| state == "OK")
    })
    .await;
    assert!(states.iter().all(|state| ["UNKNOWN", "PENDING", "OK"].contains(&state.as_str())), "{states:?}");
    let revision = site.put("key", "value").await;
    until("it tells the revision", async || node.status().await["revision"] == revision).await;
    assert!(!node.log().contains(" INFO "), "{}", node.log());
}
