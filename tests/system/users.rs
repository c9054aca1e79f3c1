//! `init-acl` and tokens, and backups and restores with auth on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use etcd_client::{Client, ConnectOptions, Permission, TlsOptions, UserAddOptions};
use serde_json::{Value, json};

use crate::harness::node::{kill, stop};
use crate::harness::pki::{Key, ROOT_PASSWORD, make_key, openssl};
use crate::harness::{Platform, Site, assert_contains, eventually, until};

async fn can_read(site: &Site, user: &TlsOptions, key: &str) -> bool {
    let answer = async || match site.nodes[0].etcd_as(Some(user.clone())).await.get(key, None).await {
        Err(error) if error.to_string().contains("permission denied") => Some(false),
        // The read straddled an edit of the users.
        Err(error) if error.to_string().contains("revision of auth store is old") => None,
        other => other.map(|_| Some(true)).unwrap(),
    };
    eventually("etcd answers", answer).await
}

/// The certificate only opens the port: its user does not exist.
async fn log_in(site: &Site, user: &str, password: &str) -> Option<Client> {
    let options =
        ConnectOptions::new().with_tls(site.authorities().client.as_user("port").await).with_user(user, password);
    match Client::connect([format!("https://{}:2379", site.nodes[0].address)], Some(options)).await {
        Err(error) if error.to_string().contains("invalid user ID or password") => None,
        other => Some(other.unwrap()),
    }
}

fn role(name: &str, permissions: Value) -> Value {
    json!({"name": name, "permissions": permissions})
}

/// Its users' position shows in a snapshot's name.
async fn users_position(site: &Site) -> String {
    site.save_snapshot().await.split('_').nth(2).unwrap().to_owned()
}

#[tokio::test]
async fn a_changed_declaration_applies_only_its_differences() {
    let range = |mode| json!([{"mode": "read", "key": "/a"}, {"mode": mode, "key": "/a", "rangeEnd": "/n"}]);
    let first = json!({
        "roles": [role("first", range("readwrite")), role("old", json!([{"mode": "read", "key": "/x", "prefix": true}]))],
        "users": [
            {"name": "stays", "roles": ["first", "old"]},
            {"name": "goes", "roles": ["first"]},
            {"name": "changes", "password": "one", "roles": ["first"]},
            {"name": "loses", "password": "one"},
        ],
    });
    let mut site = Site::running_with(Platform::Secure, 3, json!({"etcd": {"init-acl": first}})).await;
    let authority = site.authorities().client.clone();
    let (stays, goes, guest) =
        (authority.as_user("stays").await, authority.as_user("goes").await, authority.as_user("guest").await);
    assert!(can_read(&site, &stays, "/m").await && !can_read(&site, &stays, "/n").await);
    assert!(log_in(&site, "root", ROOT_PASSWORD).await.is_some() && log_in(&site, "loses", "one").await.is_some());
    assert!(log_in(&site, "stays", "").await.is_none());

    let mut root = site.nodes[0].etcd().await;
    root.user_add("guest", "", Some(UserAddOptions::new().with_no_pwd())).await.unwrap();
    root.user_grant_role("guest", "first").await.unwrap();
    root.role_grant_permission("first", Permission::read("/y")).await.unwrap();
    root.user_delete("goes").await.unwrap();
    until("a declared user is put back", async || can_read(&site, &goes, "/m").await).await;

    let position = users_position(&site).await;
    site.roll(async |site| drop(site.healthy().await)).await;
    let leader = site.leader().await;
    let applied = "warden_actions_total{action=\"declare-users\",outcome=\"done\"}";
    until("the new leader has compared", async || leader.metric(applied).await > 0).await;
    assert_eq!(users_position(&site).await, position, "an unchanged declaration changed something");

    let done = Arc::new(AtomicBool::new(false));
    let mut readers = Vec::new();
    for node in &site.nodes {
        let (mut etcd, done) = (node.etcd_as(Some(stays.clone())).await, done.clone());
        readers.push(tokio::spawn(async move {
            let mut reads = 0;
            while !done.load(Ordering::Relaxed) {
                match etcd.get("/m", None).await {
                    Ok(_) => reads += 1,
                    Err(error) => assert!(!error.to_string().contains("permission denied")),
                }
                tokio::time::sleep(std::time::Duration::from_millis(3)).await;
            }
            reads
        }));
    }
    site.settings["etcd"]["init-acl"] = json!({
        "roles": [role("first", range("read")), role("new", json!([{"mode": "read", "key": "/z"}]))],
        "users": [
            {"name": "stays", "password": "now", "roles": ["first", "new"]},
            {"name": "changes", "password": "two", "roles": ["first"]},
            {"name": "loses"},
        ],
    });
    site.roll(async |site| drop(site.healthy().await)).await;
    let leader = site.leader().await;
    until("the leader has applied it", async || leader.metric(applied).await > 0).await;
    done.store(true, Ordering::Relaxed);
    for reader in readers {
        assert!(reader.await.unwrap() > 0);
    }

    for (user, key, allowed) in
        [(&stays, "/z", true), (&stays, "/x", false), (&stays, "/y", true), (&guest, "/m", true), (&goes, "/m", false)]
    {
        assert_eq!(can_read(&site, user, key).await, allowed, "{key}");
    }
    let narrowed = site.nodes[0].etcd_as(Some(stays)).await.put("/m", "x", None).await;
    assert_contains(narrowed.unwrap_err().to_string(), "permission denied");
    for (user, password, works) in [
        ("stays", "now", true),
        ("changes", "two", true),
        ("changes", "one", false),
        ("loses", "one", false),
        ("root", ROOT_PASSWORD, false),
    ] {
        assert_eq!(log_in(&site, user, password).await.is_some(), works, "{user} {password}");
    }
    let roles = site.nodes[0].etcd().await.role_list().await.unwrap();
    assert_eq!(roles.roles(), ["etcd-warden:declared", "first", "new", "root"]);
}

#[tokio::test]
async fn a_restore_brings_back_the_data_but_not_a_user_who_was_dropped() {
    let mut site = Site::new(Platform::Secure, 1, json!({})).await;
    let folder = site.folder.path();
    let private = make_key(folder, "jwt", Key::RsaPkcs1).await;
    openssl(folder, &["pkey", "-in", "jwt.key", "-pubout", "-out", "jwt.pub"]).await;
    site.settings["etcd"]["jwt-auth-token-config"] =
        json!({"private-key-file": private, "public-key-file": folder.join("jwt.pub")});
    let reports = json!({"name": "reports", "password": "one", "roles": ["writing"]});
    site.settings["etcd"]["init-acl"]["users"].as_array_mut().unwrap().push(reports.clone());
    site.start_all();
    site.healthy().await;
    let mut session = log_in(&site, "reports", "one").await.unwrap();
    session.put("write/key", "before", None).await.unwrap();

    stop(&site.nodes).await;
    site.destroy(&site.nodes.clone()).await;
    site.recovered_to(2).await;
    let token = site.nodes[0].etcd().await.auth_client().authenticate("reports".into(), "one".into()).await.unwrap();
    assert_eq!(token.token().split('.').count(), 3, "it is no JWT");
    let snapshot = site.save_snapshot().await;

    stop(&site.nodes).await;
    site.settings["etcd"]["init-acl"]["users"] = json!([reports]);
    site.start_all();
    site.put("write/key", "after").await;
    let writer = site.authorities().client.as_user("writer").await;
    until("the user is gone", async || !can_read(&site, &writer, "write/key").await).await;
    let mut session = log_in(&site, "reports", "one").await.unwrap();
    site.cli(&["restore", "--snapshot", &snapshot, "--yes"]).await.succeeded();
    assert!(!can_read(&site, &writer, "write/key").await);
    let found = eventually("an old token works", async || session.get("write/key", None).await.ok()).await;
    assert_eq!(found.kvs()[0].value(), b"before");
}

#[tokio::test]
async fn auth_that_was_turned_on_by_hand_stays_on_after_a_restore_from_before() {
    let site = Site::running_with(Platform::Secure, 1, json!({"etcd": {"init-acl": null}})).await;
    let nobody = site.authorities().client.as_user("nobody").await;
    site.put("key", "secret").await;
    let snapshot = site.save_snapshot().await;
    assert!(can_read(&site, &nobody, "key").await);
    let mut root = site.nodes[0].etcd().await;
    root.user_add("root", "by hand", None).await.unwrap();
    root.user_grant_role("root", "root").await.unwrap();
    root.auth_enable().await.unwrap();

    site.cli(&["restore", "--snapshot", &snapshot, "--yes"]).await.succeeded();
    assert_eq!(site.healthy().await.generation, 2);
    assert!(!can_read(&site, &nobody, "key").await);
    assert_eq!(site.value("key").await.unwrap(), "secret");
}

#[tokio::test]
async fn data_with_auth_on_is_not_restored_where_it_would_lock_the_supervisors_out() {
    let (plain, secure) = tokio::join!(Site::running(Platform::Static, 1), Site::running(Platform::Secure, 1));
    kill(&secure.nodes).await;
    let file = secure.folder.path().join("saved.db");
    secure.cli(&["snapshot", "export", "--output", file.to_str().unwrap()]).await.succeeded();
    let before = plain.healthy().await;
    plain.cli(&["restore", "--file", file.to_str().unwrap(), "--yes"]).await.failed(1, "no certificate to log in with");
    assert_eq!(plain.healthy().await, before);
}

#[tokio::test]
async fn a_cluster_with_auth_on_is_not_recovered_by_nodes_that_could_not_log_in() {
    let mut site = Site::running(Platform::Secure, 1).await;
    stop(&site.nodes).await;
    let secure = std::mem::replace(&mut site.settings, json!({}));
    site.terminate(&site.nodes.clone()).await;
    site.nodes[0].says("no certificate to log in with").await;
    assert!(!site.nodes[0].accepts_clients().await);
    stop(&site.nodes).await;
    site.settings = secure;
    site.start_all();
    site.recovered_to(2).await;
}
