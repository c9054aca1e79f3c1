//! `doctor`: each fault is named under its check, with its remedy.

use serde_json::{Value, json};

use crate::harness::node::kill;
use crate::harness::pki::{Key, Pair};
use crate::harness::s3_proxy::Fault;
use crate::harness::site::Run;
use crate::harness::{Platform, Site, assert_contains};

/// The checks that did not pass, but for the speed of this machine's disk.
async fn complaints(site: &Site) -> Vec<String> {
    complaints_with(site, &[]).await
}

async fn complaints_with(site: &Site, environment: &[(&str, &str)]) -> Vec<String> {
    let run = Run::of(site.command(&site.nodes[0], &["doctor", "--json"]).envs(environment.iter().copied())).await;
    let findings: Vec<Value> = serde_json::from_str(&run.stdout).expect(&run.stderr);
    assert_eq!(run.code, i32::from(findings.iter().any(|finding| finding["result"] == "failed")));
    let line = |finding: &Value| ["result", "check", "text"].map(|field| finding[field].as_str().unwrap()).join(": ");
    findings.iter().filter(|finding| finding["result"] != "ok" && finding["check"] != "fsync").map(line).collect()
}

async fn assert_finds(site: &Site, start: &str, remedy: &str) {
    let complaints = complaints(site).await;
    assert!(complaints.len() == 1 && complaints[0].starts_with(start), "{complaints:?}");
    assert_contains(&complaints[0], remedy);
}

#[tokio::test]
async fn before_the_first_start_it_finds_each_fault_of_the_host_and_the_store() {
    let site = Site::new(Platform::StaticOnS3, 1, json!({"etcd": {"backend-quota": "10MB"}})).await;
    let node = &site.nodes[0];
    let text = site.cli(&["doctor"]).await.succeeded();
    for check in
        ["configuration", "etcd", "permissions", "disk space", "fsync", "certificates", "ports", "conditional writes"]
    {
        assert!(text.lines().any(|line| line[9..].starts_with(check)), "{check}: {text}");
    }
    assert!(!node.data_dir().exists() && site.store.keys().await.is_empty());

    let missing = json!({"cert-file": "/missing.crt", "key-file": "/missing.key"});
    let open = json!({"auto-tls": true});
    let elsewhere =
        json!({"bind-address": "192.0.2.1", "client-transport-security": open, "peer-transport-security": open});
    for (settings, start, remedy) in [
        (json!({"etcd": {"bin-dir": "/missing"}}), "failed: etcd", "etcd.bin-dir"),
        (json!({"etcd": {"extra-args": ["--no-such-flag=1"]}}), "failed: etcd", "etcd --help"),
        (json!({"etcd": {"backend-quota": "900TiB"}}), "warning: disk space", "enlarge the volume"),
        (json!({"etcd": elsewhere}), "failed: ports", "etcd.bind-address"),
        (json!({"etcd": {"client-transport-security": missing}}), "failed: certificates", "/missing."),
        (json!({"asg": {"name": "stranger"}}), "failed: discovery", "set asg.name"),
    ] {
        node.settings.replace(settings);
        assert_finds(&site, start, remedy).await;
    }
    node.settings.replace(json!({"etcd": {"data-dir": "/proc/etcd"}}));
    assert_contains(&complaints(&site).await[0], "failed: permissions: cannot write to /proc");
    node.settings.replace(json!({"check-interval": "soon"}));
    site.cli(&["doctor"]).await.failed(2, "is not a duration");
    node.settings.replace(json!({}));

    let taken = std::net::TcpListener::bind((node.address.as_str(), 2380)).unwrap();
    assert_finds(&site, "failed: ports: port 2380", "stop whatever listens").await;
    drop(taken);
    site.store.fail(Fault::Answer(403));
    assert_finds(&site, "failed: store", "the credentials").await;
    site.store.fail(Fault::IgnorePreconditions);
    assert_finds(&site, "failed: conditional writes", "use another").await;
    site.store.fail(Fault::IgnoreBareTags);
    assert_finds(&site, "failed: conditional writes", "use another").await;
    site.store.fail(Fault::RefuseBackups);
    assert_finds(&site, "failed: backups", "the credentials").await;
    site.store.fail(Fault::RefuseMultipartUploads);
    assert_finds(&site, "failed: backups", "a multipart upload").await;
    site.store.fail(Fault::RefuseRanges);
    assert_finds(&site, "failed: backups", "in ranges").await;
    assert_eq!(site.store.keys().await, [""; 0]);
}

#[track_caller]
fn assert_both_clients_say(complaints: &[String], words: &str) {
    assert_eq!(complaints.len(), 2, "{complaints:?}");
    for (complaint, check) in complaints.iter().zip(["failed: discovery", "failed: store"]) {
        assert!(complaint.starts_with(check) && !complaint.contains("credentials"), "{complaint}");
        assert!(!complaint.contains("s3cret"), "{complaint}");
        assert_contains(complaint, words);
    }
}

#[tokio::test]
async fn a_private_ca_is_trusted_through_aws_ca_bundle() {
    let site = Site::new(Platform::Aws, 1, json!({"etcd": {"backend-quota": "10MB"}})).await;
    let authority = Pair::authority(site.folder.path(), "private", Key::EcPkcs8).await;
    let (store, cloud) = (authority.secure(&site.store.proxy().url).await, authority.secure(&site.cloud().url).await);
    site.nodes[0].settings.replace(json!({"snapshot": {"endpoint": store}}));
    let with_bundle = async |file: &std::path::Path| {
        complaints_with(&site, &[("AWS_ENDPOINT_URL", &cloud), ("AWS_CA_BUNDLE", file.to_str().unwrap())]).await
    };
    let usual = with_bundle(&authority.cert).await;
    assert!(usual.iter().all(|complaint| complaint.starts_with("warning")), "{usual:?}");

    let garbled = site.folder.path().join("garbled.crt");
    std::fs::write(&garbled, "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n").unwrap();
    for (file, words) in [
        ("".as_ref(), "name its CA in AWS_CA_BUNDLE"),
        ("/missing.crt".as_ref(), "AWS_CA_BUNDLE: cannot read /missing.crt"),
        (authority.key.as_path(), "holds no certificate"),
        (garbled.as_path(), "holds a garbled certificate"),
    ] {
        let mut complaints = with_bundle(file).await;
        complaints.retain(|complaint| !usual.contains(complaint));
        assert_both_clients_say(&complaints, words);
    }
}

#[tokio::test]
async fn a_proxy_in_the_way_is_named_with_the_host_that_was_tried() {
    let site = Site::new(Platform::Aws, 1, json!({"etcd": {"backend-quota": "10MB"}})).await;
    let listener = tokio::net::TcpListener::bind((site.network.gateway(), 0)).await.unwrap();
    let refusing = listener.local_addr().unwrap().to_string();
    let forbid = axum::Router::new().fallback(async || (axum::http::StatusCode::FORBIDDEN, "<html>Denied</html>"));
    tokio::spawn(axum::serve(listener, forbid).into_future());
    // Only the proxy is dialled, so nobody looks this name up.
    site.nodes[0].settings.replace(json!({"snapshot": {"endpoint": "http://s3.test:9000", "path-style": false}}));
    for proxy in [refusing, format!("{}:3128", site.network.gateway())] {
        let mut complaints = complaints_with(&site, &[("HTTP_PROXY", &format!("http://user:s3cret@{proxy}"))]).await;
        complaints.retain(|complaint| complaint.starts_with("failed"));
        assert_both_clients_say(&complaints, &format!("through the proxy {proxy}"));
        assert_contains(&complaints[1], "http://backups.s3.test:9000");
        assert_contains(&complaints[1], "path-style");
    }

    let proxy = format!("{}:3128", site.network.gateway());
    let mut doctor = site.command(&site.nodes[0], &["doctor"]);
    doctor.env("HTTP_PROXY", &proxy).env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
    let text = Run::of(doctor.env("HOME", site.folder.path())).await.stdout;
    assert_contains(&text, &format!("the instance metadata is asked through the proxy {proxy}"));
    assert!(!text.contains("that the credentials have"), "{text}");
}

#[tokio::test]
async fn beside_a_running_cluster_it_finds_a_dead_peer_and_a_foreign_store() {
    let site = Site::running_with(Platform::Secure, 3, json!({"etcd": {"backend-quota": "10MB"}})).await;
    assert_eq!(complaints(&site).await, [""; 0]);
    site.nodes[0].settings.replace(json!({"name": "staging"}));
    assert_finds(&site, "failed: store", "its own store or prefix").await;
    site.nodes[0].settings.replace(json!({}));
    kill(&site.nodes[2..]).await;
    assert_finds(&site, &format!("failed: peers: {}", site.nodes[2].name), "on 2378, 2379, 2380; start its supervisor")
        .await;
}
