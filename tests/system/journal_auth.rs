//! Users, roles and auth, which a watch does not show, come back from a recovery all the same.

use serde_json::json;

use crate::harness::node::kill;
use crate::harness::pki::Authorities;
use crate::harness::s3_proxy::Fault;
use crate::harness::{Platform, Site, assert_contains, until};
use crate::tls::given;

#[tokio::test]
async fn a_new_user_brings_a_snapshot_forward() {
    let site = Site::running(Platform::Static, 1).await;
    site.nodes[0].etcd().await.user_add("reader", "password", None).await.unwrap();
    until("the user is backed up", async || site.snapshots().await.len() == 2).await;
    site.put_and_journal("key", "value").await;
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    assert_eq!(site.nodes[0].etcd().await.user_list().await.unwrap().users(), ["reader"]);
    assert_eq!(site.value("key").await.unwrap(), "value");
}

/// No snapshot will show it.
async fn enable_auth(site: &Site) {
    site.store.fail(Fault::RefuseSnapshotUploads);
    let mut etcd = site.nodes[0].etcd().await;
    etcd.user_add("root", "password", None).await.unwrap();
    etcd.role_add("root").await.unwrap();
    etcd.user_grant_role("root", "root").await.unwrap();
    etcd.auth_enable().await.unwrap();
}

async fn enable_auth_and_write_a_secret(site: &Site) {
    until("the journal runs", async || site.nodes[0].metric("warden_journal_active").await == 1).await;
    site.put_and_journal("key", "public").await;
    enable_auth(site).await;
    let mut options = etcd_client::ConnectOptions::new().with_user("root", "password");
    let tls = site.root.lock().unwrap().clone();
    let url = format!("{}://{}:2379", if tls.is_some() { "https" } else { "http" }, site.nodes[0].address);
    if let Some(tls) = tls {
        options = options.with_tls(tls);
    }
    let mut root = etcd_client::Client::connect([url], Some(options)).await.unwrap();
    site.backup_reaches(root.put("secret", "value", None).await.unwrap().header().unwrap().revision()).await;
    kill(&site.nodes).await;
    site.store.mend();
}

async fn assert_a_recovery_is_refused(site: &Site) {
    site.wipe_and_restart(&site.nodes).await;
    until("the recovery is refused", async || {
        assert!(!site.nodes[0].accepts_clients().await, "the data is served");
        site.nodes[0].log().contains("this data needs auth on")
    })
    .await;
}

#[tokio::test]
async fn a_secret_written_under_auth_is_not_served_where_nobody_could_log_in() {
    let site = Site::running(Platform::StaticOnS3, 1).await;
    enable_auth_and_write_a_secret(&site).await;
    assert_a_recovery_is_refused(&site).await;
}

#[tokio::test]
async fn auth_that_no_snapshot_or_segment_shows_is_remembered_by_the_record() {
    let site = Site::running_with(Platform::StaticOnS3, 1, json!({"snapshot": {"journal-interval": 0}})).await;
    enable_auth(&site).await;
    until("the record says so", async || site.store.record().await["cluster"]["auth_on"] == true).await;
    kill(&site.nodes).await;
    site.store.mend();
    assert_a_recovery_is_refused(&site).await;
}

#[tokio::test]
async fn auth_that_was_turned_on_since_the_last_snapshot_is_on_after_a_recovery() {
    let mut site = Site::running_with(Platform::Secure, 1, json!({"etcd": {"init-acl": null}})).await;
    enable_auth_and_write_a_secret(&site).await;
    site.destroy(&site.nodes.clone()).await;
    site.recovered_to(2).await;
    assert_eq!(site.value("secret").await.unwrap(), "value");
    let stranger = site.authorities().client.as_user("stranger").await;
    let refused = site.nodes[0].etcd_as(Some(stranger)).await.get("secret", None).await.unwrap_err();
    assert_contains(refused.to_string(), "permission denied");
}

#[tokio::test]
async fn the_journal_shows_auth_that_knows_no_user_for_the_supervisor_and_an_export_says_so() {
    let site = Site::new(Platform::StaticOnS3, 1, json!({})).await;
    let (node, authority) = (&site.nodes[0], Authorities::new(site.folder.path()).await.client);
    let own = authority.sign_host("nobody", &format!("IP:{},IP:127.0.0.1", node.address)).await;
    *node.settings.borrow_mut() = json!({"etcd": {"client-transport-security": given(&own, &authority)}});
    site.connect_through(&authority).await;
    site.start_all();
    site.healthy().await;
    enable_auth_and_write_a_secret(&site).await;
    let output = site.folder.path().join("export.db");
    let export = site.cli(&["snapshot", "export", "--output", output.to_str().unwrap()]).await;
    assert_contains(&export.stderr, "auth was turned on after the last snapshot");
    export.succeeded();
}
