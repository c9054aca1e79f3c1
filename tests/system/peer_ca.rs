//! Who gets in on the peer port, and the way from `auto-tls` to a CA.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::node::stop;
use crate::harness::pki::{Key, Pair, opens_peer_port};
use crate::harness::site::overlay;
use crate::harness::{Clients, Platform, Site, assert_contains, until};
use crate::tls::given;

/// The two rolls of docs/security.md. The nodes' settings must name the CA or its certificates already.
pub async fn roll_to_the_ca(site: &mut Site, authority: &Pair, clients: &Clients) {
    let before = site.healthy().await;
    for is_first_roll in [true, false] {
        overlay(&mut site.settings, &json!({"etcd": {"peer-transport-security": {"accept-auto-tls": is_first_roll}}}));
        site.roll(async |site| {
            assert_eq!(site.healthy().await, before);
            clients.progress().await;
        })
        .await;
        let member = authority.sign("member", &[]).await;
        for node in &site.nodes {
            assert_eq!(opens_peer_port(node, None).await, is_first_roll);
            assert!(opens_peer_port(node, Some(&member)).await);
        }
        let is_told = async || site.overview().await["problems"].to_string().contains("verifies nobody yet");
        until("status tells whether a roll is left", async || is_told().await == is_first_roll).await;
    }
    assert!(!site.history().await.contains("removing"));
}

/// These measure gaps, so they run without the other tests beside them.
mod alone {
    use super::*;

    #[tokio::test]
    async fn a_cluster_rolls_from_auto_tls_to_a_peer_ca_under_writes() {
        let mut site = Site::running(Platform::Static, 3).await;
        let authority = Pair::authority(site.folder.path(), "peer-ca", Key::RsaPkcs8).await;
        let clients = Clients::start_several(&site, 4);
        site.settings = json!({"tls": {"peer-ca": authority.config()}});
        roll_to_the_ca(&mut site, &authority, &clients).await;
        clients.assert_no_gap_over(Duration::from_secs(2)).await;
        clients.assert_nothing_lost(&site).await;
    }
}

/// On loopback, a peer calls from 127.0.0.1.
async fn own_files(authority: &Pair, address: &str) -> Value {
    given(&authority.sign_host(address, &format!("IP:{address},IP:127.0.0.1")).await, authority)
}

#[tokio::test]
async fn a_cluster_rolls_from_auto_tls_to_its_own_peer_certificates() {
    let mut site = Site::running(Platform::Static, 3).await;
    let (authority, clients) =
        (Pair::authority(site.folder.path(), "peer-ca", Key::EcSec1).await, Clients::start(&site));
    for node in &site.nodes {
        node.settings.replace(json!({"etcd": {"peer-transport-security": own_files(&authority, &node.address).await}}));
    }
    roll_to_the_ca(&mut site, &authority, &clients).await;
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn with_one_ca_for_both_ports_only_a_members_certificate_opens_the_peer_port() {
    let mut site = Site::new(Platform::Static, 2, json!({})).await;
    let authority = Pair::authority(site.folder.path(), "ca", Key::EcPkcs8).await;
    let newcomer = site.nodes.pop().unwrap();
    for node in [&site.nodes[0], &newcomer] {
        let files = own_files(&authority, &node.address).await;
        node.settings.replace(json!({"etcd": {"client-transport-security": files, "peer-transport-security": files}}));
    }
    site.connect_through(&authority).await;
    site.start_all();
    site.healthy().await;
    let (first, client) = (site.nodes[0].clone(), authority.sign("apiserver", &[]).await);
    assert!(!opens_peer_port(&first, Some(&client)).await);
    assert!(!opens_peer_port(&first, Some(&authority.sign_host("apiserver", "IP:127.0.0.1").await)).await);

    site.nodes.push(newcomer.clone());
    site.reload_all().await;
    first.logs(&format!("does not know {} as a peer; restart this supervisor", newcomer.address)).await;
    stop(&site.nodes[..1]).await;
    site.start_all();
    site.healthy().await;
    until("no problem is left", async || site.overview().await["problems"] == json!([])).await;
    assert!(!opens_peer_port(&newcomer, Some(&client)).await);
}

#[tokio::test]
async fn in_a_group_one_ca_for_both_ports_needs_the_members_named() {
    let mut site = Site::new(Platform::Aws, 1, json!({})).await;
    let (authority, node) = (Pair::authority(site.folder.path(), "ca", Key::EcPkcs8).await, site.nodes[0].clone());
    let files = own_files(&authority, &node.address).await;
    site.settings = json!({"etcd": {"client-transport-security": files, "peer-transport-security": files}});
    let refused = site.cli(&["run"]).await;
    assert_contains(&refused.stderr, "--peer-cert-allowed-cn=NAME");
    refused.failed(2, "would open the peer port");

    site.settings["etcd"]["extra-args"] = json!([format!("--peer-cert-allowed-cn={}", node.address)]);
    site.connect_through(&authority).await;
    site.start_all();
    site.healthy().await;
    for (name, opens) in [("apiserver", false), (node.address.as_str(), true)] {
        assert_eq!(opens_peer_port(&node, Some(&authority.sign(name, &[]).await)).await, opens);
    }
}

#[tokio::test]
async fn a_client_ca_below_the_peers_counts_as_the_same_ca() {
    let mut site = Site::new(Platform::Static, 1, json!({})).await;
    let (root, node) = (Pair::authority(site.folder.path(), "root", Key::EcPkcs8).await, site.nodes[0].clone());
    let below = root.intermediate("client-ca", Key::EcPkcs8).await;
    let (clients, peers) = (own_files(&below, &node.address).await, own_files(&root, &node.address).await);
    site.settings = json!({"etcd": {"client-transport-security": clients, "peer-transport-security": peers}});
    site.connect_through(&below).await;
    site.start_all();
    site.healthy().await;
    let client = below.sign("apiserver", &[]).await;
    assert!(!opens_peer_port(&node, Some(&client.trusting(&[&client, &below]))).await);
}
