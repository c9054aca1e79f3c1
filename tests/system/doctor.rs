//! `doctor`: each fault is named under its check, with its remedy.

use serde_json::{Value, json};

use crate::harness::node::kill;
use crate::harness::s3_proxy::Fault;
use crate::harness::{Platform, Site, assert_contains};

/// The checks that did not pass, but for the speed of this machine's disk.
async fn complaints(site: &Site) -> Vec<String> {
    let run = site.cli(&["doctor", "--json"]).await;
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
