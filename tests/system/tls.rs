//! Certificates: issued, given and automatic; renewed, rotated and refused.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use etcd_client::TlsOptions;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::node::{kill, stop};
use crate::harness::objects::files_in;
use crate::harness::pki::{Authorities, Key, Pair, ROOT_PASSWORD, acl, opens_peer_port, openssl};
use crate::harness::site::{Run, overlay};
use crate::harness::tools::{command, etcd_tool};
use crate::harness::{Clients, Node, Platform, Site, assert_contains, eventually, throughout, until};

async fn expiry(node: &Node, purpose: &str) -> i64 {
    let start = format!("warden_certificate_expiry_timestamp_seconds{{purpose=\"{purpose}\"");
    let earliest = async || {
        let text = node.get("/metrics").await?.1;
        text.lines().filter(|line| line.starts_with(&start)).map(|line| line.rsplit(' ').next()?.parse().ok()).min()?
    };
    eventually("the expiry is a metric", earliest).await
}

async fn write_as(node: &Node, tls: Option<TlsOptions>, key: &str) -> Result<(), String> {
    node.etcd_as(tls).await.put(key, "x", None).await.map(drop).map_err(|error| error.to_string())
}

#[tokio::test]
async fn only_a_client_with_a_certificate_and_the_role_gets_in() {
    let settings = json!({"etcd": {"advertise-address": "etcd.example"}, "tls": {"extra-names": ["old.example"]}});
    let site = Site::running_with(Platform::Secure, 3, settings).await;
    let (Authorities { client, peer }, node) = (site.authorities(), &site.nodes[0]);
    let writer = client.as_user("writer").await;
    for name in [node.address.as_str(), "etcd.example", "old.example"] {
        assert_eq!(write_as(node, Some(writer.clone().domain_name(name)), "write/a").await, Ok(()), "{name}");
    }
    assert!(write_as(node, Some(writer.clone().domain_name("other.example")), "write/a").await.is_err());

    let stranger = Pair::authority(site.folder.path(), "stranger", Key::EcPkcs8).await;
    let outsiders = [stranger.sign("root", &[]).await, peer.sign("root", &[]).await];
    let outsiders = outsiders.iter().map(|own| Some(client.showing(own))).chain([None, Some(client.anonymous())]);
    for tls in outsiders {
        assert!(write_as(node, tls, "write/b").await.is_err());
    }
    for (tls, key) in [(writer, "other"), (client.as_user("nobody").await, "write/b")] {
        assert_contains(write_as(node, Some(tls), key).await.unwrap_err(), "permission denied");
    }
    assert_eq!(site.value("write/b").await, None);

    assert!(opens_peer_port(node, Some(&peer.sign("member", &[]).await)).await);
    assert!(!opens_peer_port(node, Some(&client.sign("root", &[]).await)).await);
    assert!(!opens_peer_port(node, None).await);

    let folder = site.folder.path().join("issued");
    let issue = ["cert", "issue", "--user", "writer", "--output", folder.to_str().unwrap()];
    site.cli(&issue).await.succeeded();
    site.cli(&issue).await.failed(2, "pass --force");
    site.cli(&[&issue[..], &["--force"]].concat()).await.succeeded();
    let mut etcdctl = etcd_tool("etcdctl");
    etcdctl.current_dir(&folder).args([
        "--cacert=ca.crt",
        "--cert=client.crt",
        "--key=client.key",
        "put",
        "write/c",
        "x",
    ]);
    Run::of(etcdctl.arg(format!("--endpoints=https://{}:2379", node.address))).await.succeeded();
    openssl(&folder, &["verify", "-purpose", "sslclient", "-CAfile", "ca.crt", "client.crt"]).await;

    let keys: Vec<_> = files_in(&node.data_dir()).into_iter().chain(files_in(&folder)).collect();
    let modes = keys.iter().filter(|path| path.extension().is_some_and(|it| it == "key"));
    assert_eq!(modes.map(|key| key.metadata().unwrap().permissions().mode() & 0o777).collect::<Vec<_>>(), [0o600; 3]);
    assert_no_secret_shows(&site).await;
}

async fn assert_no_secret_shows(site: &Site) {
    let mut shown = Vec::new();
    for arguments in [&["config", "check"][..], &["status", "--wait"], &["status", "--wait", "--json"], &["history"]] {
        let run = site.cli(arguments).await;
        shown.extend([run.stderr.clone(), run.succeeded()]);
    }
    for node in &site.nodes {
        let command_line = fs::read_to_string(format!("/proc/{}/cmdline", node.etcd_pid().await)).unwrap();
        shown.extend([
            node.log(),
            node.status().await.to_string(),
            node.get("/metrics").await.unwrap().1,
            command_line,
        ]);
        shown.push(fs::read_to_string(node.data_dir().join("warden/state.json")).unwrap());
    }
    for key in site.store.keys().await.iter().filter(|key| key.ends_with(".json")) {
        shown.push(String::from_utf8(site.store.get(key).await.unwrap()).unwrap());
    }
    let key = fs::read_to_string(&site.authorities().client.key).unwrap();
    for secret in [ROOT_PASSWORD, "PRIVATE KEY", key.lines().nth(2).unwrap()] {
        assert_eq!(shown.iter().find(|text| text.contains(secret)), None, "{secret}");
    }
}

#[tokio::test]
async fn certificates_of_one_minute_are_renewed_without_a_restart() {
    let site = Site::running_with(Platform::Secure, 3, json!({"tls": {"cert-ttl": "1m"}})).await;
    let clients = Clients::start(&site);
    let (mut first_ends, mut pids) = (0, Vec::new());
    for node in &site.nodes {
        first_ends = first_ends.max(expiry(node, "server").await).max(expiry(node, "peer").await);
        pids.push(node.etcd_pid().await);
    }
    assert!(first_ends <= Timestamp::now().as_second() + 60);
    let month = Timestamp::now().as_second() + 30 * 86_400;
    for authority in ["client-ca", "peer-ca"] {
        assert!((month - 600..=month).contains(&expiry(&site.nodes[0], authority).await));
    }
    until("the first certificates have ended", async || Timestamp::now().as_second() > first_ends).await;

    // Every connection of this node is new, so each side must show a renewed certificate.
    site.wipe_and_restart(&site.nodes[2..]).await;
    site.healthy().await;
    for (node, pid) in site.nodes[..2].iter().zip(pids) {
        assert_eq!(node.etcd_pid().await, pid);
        assert!(expiry(node, "server").await > first_ends && expiry(node, "peer").await > first_ends);
    }
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn both_cas_are_rotated_in_three_rolls_without_losing_the_quorum() {
    let mut site = Site::running(Platform::Secure, 3).await;
    let (before, clients) = (site.healthy().await, Clients::start(&site));
    let (old_client, old_peer) = (site.authorities().client.clone(), site.authorities().peer.clone());
    let root = Pair::authority(site.folder.path(), "offline-root", Key::EcPkcs8).await;
    let client = root.intermediate("next-client-ca", Key::EcPkcs8).await;
    let peer = Pair::authority(site.folder.path(), "next-peer-ca", Key::RsaPkcs8).await;
    let (both_clients, both_peers) = ([&old_client, &client, &root], [&old_peer, &peer]);

    for (signs_clients, signs_peers) in [
        (old_client.trusting(&both_clients), old_peer.trusting(&both_peers)),
        (client.trusting(&both_clients), peer.trusting(&both_peers)),
        (client.trusting(&[&client, &root]), peer.clone()),
    ] {
        site.settings["tls"] = json!({"client-ca": signs_clients.config(), "peer-ca": signs_peers.config()});
        site.roll(async |site| {
            assert_eq!(site.healthy().await, before);
            clients.progress().await;
        })
        .await;
        site.connect_through(&client.trusting(&[&client, &root, &old_client])).await;
    }
    let outdated = root.showing(&old_client.sign("writer", &[]).await);
    assert!(write_as(&site.nodes[0], Some(outdated), "write/a").await.is_err());
    assert!(opens_peer_port(&site.nodes[0], Some(&peer.sign("member", &[]).await)).await);
    assert!(!opens_peer_port(&site.nodes[0], Some(&old_peer.sign("member", &[]).await)).await);
    assert!(!site.history().await.contains("removing"));
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn a_running_plain_cluster_is_given_tls_and_users() {
    let mut site = Site::running(Platform::Static, 3).await;
    let before = site.healthy().await;
    site.put("key", "from before").await;
    let authorities = Authorities::new(site.folder.path()).await;
    site.cli(&["pause"]).await.succeeded();
    stop(&site.nodes).await;
    site.settings = authorities.settings();
    site.connect_through(&authorities.client).await;
    site.start_all();
    site.cli(&["resume"]).await.succeeded();
    assert_eq!(site.healthy().await, before);
    assert_eq!(site.value("key").await.unwrap(), "from before");
    let nobody = Some(authorities.client.as_user("nobody").await);
    let is_denied = |error: String| error.contains("permission denied");
    until("auth is on", async || write_as(&site.nodes[0], nobody.clone(), "write/a").await.is_err_and(is_denied)).await;
    Clients::start(&site).assert_nothing_lost(&site).await;
}

pub fn given(own: &Pair, authority: &Pair) -> Value {
    json!({"cert-file": own.cert, "key-file": own.key, "trusted-ca-file": authority.cert, "client-cert-auth": true})
}

#[tokio::test]
async fn hosts_with_their_own_certificates_from_two_cas_recover_with_auth_on() {
    let site = Site::new(Platform::Static, 3, json!({"etcd": {"init-acl": acl()}})).await;
    let Authorities { client, peer } = Authorities::new(site.folder.path()).await;
    for node in &site.nodes {
        // On loopback, a peer calls from 127.0.0.1.
        let names = format!("IP:{},IP:127.0.0.1", node.address);
        *node.settings.borrow_mut() = json!({"etcd": {
            "client-transport-security": given(&client.sign_host(&format!("host-{}", node.name), &names).await, &client),
            "peer-transport-security": given(&peer.sign_host("peer", &names).await, &peer),
        }});
    }
    site.connect_through(&client).await;
    site.start_all();
    site.healthy().await;
    let clients = Clients::start(&site);
    clients.progress().await;
    for (authority, opens) in [(&peer, true), (&client, false)] {
        let own = authority.sign_host("root", "IP:127.0.0.1").await;
        assert_eq!(opens_peer_port(&site.nodes[0], Some(&own)).await, opens);
    }

    // The server's certificate names a root user, which the JSON gateway would lend to any client.
    let own = client.sign("writer", &[]).await;
    let mut curl = command("curl");
    curl.args(["--silent", "--data", "{}", "--write-out", "%{http_code}"]).arg("--cacert").arg(&client.cert);
    curl.arg("--cert").arg(&own.cert).arg("--key").arg(&own.key);
    let answer = Run::of(curl.arg(format!("https://{}:2379/v3/auth/user/list", site.nodes[0].address))).await;
    assert_contains(answer.succeeded(), "404");

    stop(&site.nodes).await;
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn one_certificate_that_names_only_the_load_balancer_serves_all_and_is_still_verified() {
    let mut site = Site::new(Platform::Static, 3, json!({})).await;
    let client = Pair::authority(site.folder.path(), "client-ca", Key::RsaPkcs8).await;
    let (shared, operator) = (client.sign_host("etcd", "DNS:etcd.example").await, client.sign("root", &[]).await);
    site.settings = json!({"etcd": {
        "advertise-address": "etcd.example", "client-transport-security": given(&shared, &client), "init-acl": acl(),
    }});
    *site.root.lock().unwrap() = Some(client.showing(&shared).domain_name("etcd.example"));
    site.start_all();
    site.healthy().await;
    site.nodes[0].logs("the peer port verifies nobody").await;

    let renewed = client.sign("etcd", &["-addext", "subjectAltName=DNS:etcd.example", "-days", "90"]).await;
    let first_end = expiry(&site.nodes[0], "server").await;
    fs::rename(&renewed.key, &shared.key).unwrap();
    fs::rename(&renewed.cert, &shared.cert).unwrap();
    until("the renewal shows", async || expiry(&site.nodes[0], "server").await > first_end).await;

    let operators_file = |authority: &Pair, host: &str| {
        let files = json!({"trusted-ca-file": authority.cert, "client-cert-file": operator.cert, "client-key-file": operator.key});
        json!({"etcd": {"advertise-address": host, "client-transport-security": files}})
    };
    site.settings = operators_file(&client, "etcd.example");
    assert_contains(site.cli(&["status", "--wait"]).await.succeeded(), "healthy");
    site.save_snapshot().await;
    site.cli(&["run"]).await.failed(2, "suits only an operator's commands");
    let stranger = Pair::authority(site.folder.path(), "stranger", Key::EcPkcs8).await;
    for (settings, complaint) in [
        (operators_file(&client, "other.example"), "not valid for name"),
        (operators_file(&stranger, "etcd.example"), "UnknownIssuer"),
    ] {
        site.settings = settings;
        let refused = async || Some(site.cli(&["status"]).await).filter(|run| run.stdout.contains(complaint));
        assert_eq!(eventually("status names the cause", refused).await.code, 1);
    }
    fs::remove_file(&operator.key).unwrap();
    assert!(!site.snapshots().await.is_empty(), "listing needs only the store");
}

#[tokio::test]
async fn under_auto_tls_clients_are_encrypted_and_the_cluster_heals() {
    let site = Site::new(Platform::Static, 3, json!({"etcd": {"client-transport-security": {"auto-tls": true}}})).await;
    let etcdctl = async |arguments: &[&str]| {
        let mut etcdctl = etcd_tool("etcdctl");
        etcdctl
            .arg(format!("--endpoints=https://{}:2379", site.nodes[0].address))
            .args(["--insecure-transport=false", "--insecure-skip-tls-verify"]);
        Run::of(etcdctl.args(arguments)).await.succeeded()
    };
    site.start_all();
    site.cli(&["status", "--wait"]).await.succeeded();
    etcdctl(&["put", "key", "encrypted"]).await;
    assert!(write_as(&site.nodes[0], None, "plain").await.is_err());
    site.wipe_and_restart(&site.nodes[..1]).await;
    site.nodes[0].reaches("healthy").await;
    assert_contains(etcdctl(&["get", "key"]).await, "encrypted");
}

#[tokio::test]
async fn a_node_with_the_wrong_ca_says_so_and_harms_nothing() {
    let site = Site::running(Platform::Secure, 3).await;
    let (before, odd) = (site.healthy().await, &site.nodes[2]);
    let stranger = Pair::authority(site.folder.path(), "stranger", Key::EcPkcs8).await;
    kill(&site.nodes[2..]).await;
    odd.wipe();
    *odd.settings.borrow_mut() = json!({"tls": {"client-ca": stranger.config()}});
    site.start(odd);
    until("it says why", async || odd.status().await["problems"].to_string().contains("UnknownIssuer")).await;
    until("the others have a leader", async || site.nodes[0].is_ready().await).await;
    throughout(Duration::from_secs(3), "the others serve", async || site.nodes[0].is_ready().await).await;

    stop(&site.nodes[2..]).await;
    *odd.settings.borrow_mut() = json!({});
    site.start(odd);
    assert_eq!(site.healthy().await, before);
}

#[tokio::test]
async fn without_client_certificates_issued_tls_still_proves_the_server() {
    let mut site = Site::new(Platform::Static, 1, json!({})).await;
    let client = Pair::authority(site.folder.path(), "client-ca", Key::EcSec1).await;
    site.settings = json!({"tls": {"client-ca": client.config()}});
    overlay(&mut site.settings, &json!({"etcd": {"client-transport-security": {"client-cert-auth": false}}}));
    *site.root.lock().unwrap() = Some(client.anonymous());
    site.start_all();
    site.healthy().await;
    assert_eq!(write_as(&site.nodes[0], Some(client.anonymous()), "key").await, Ok(()));
}

#[tokio::test]
async fn plain_peers_get_tls_by_a_rebuild_and_not_by_a_restart() {
    let plain = json!({"etcd": {"peer-transport-security": {"auto-tls": false}}});
    let mut site = Site::running_with(Platform::Static, 2, plain).await;
    site.put("key", "value").await;
    stop(&site.nodes).await;
    site.settings = json!({});
    site.start_all();
    for node in &site.nodes {
        node.reaches("peer-scheme-mismatch").await;
    }
    stop(&site.nodes).await;
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await.unwrap(), "value");
}
