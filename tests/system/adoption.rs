//! Taking over a cluster that runs without supervisors: in place, and through `join`.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::by_hand::ByHand;
use crate::harness::node::stop;
use crate::harness::objects::files_in;
use crate::harness::site::Run;
use crate::harness::{Clients, Node, Platform, Site, assert_contains, throughout, until};

fn plain_peers() -> Value {
    json!({"etcd": {"peer-transport-security": {"auto-tls": false}}})
}

async fn cluster_id(node: &Node) -> String {
    format!("{:x}", node.etcd().await.status().await.unwrap().header().unwrap().cluster_id())
}

async fn unsupervised(site: &Site) -> usize {
    let status: Value = serde_json::from_str(&site.cli(&["status", "--json"]).await.stdout).unwrap();
    status["nodes"].as_array().unwrap().iter().filter(|node| node["unsupervised"] == true).count()
}

async fn is_backed_up(site: &Site) -> bool {
    let keys = site.store.keys().await;
    ["/record.json", ".db.zst"].iter().all(|ending| keys.iter().any(|key| key.ends_with(ending)))
}

fn contents(node: &Node) -> Vec<Vec<u8>> {
    files_in(&node.data_dir()).iter().map(|file| fs::read(file).unwrap()).collect()
}

async fn refused(site: &Site, node: &Node, message: &str) {
    let before = contents(node);
    Run::of(&mut site.command(node, &["run"])).await.failed(1, message);
    assert!(contents(node) == before, "the data directory was touched");
}

/// The site now lists that many new hosts instead of the old ones, which clients still call.
async fn move_to_new_hosts(site: &mut Site, old: &ByHand, size: usize) {
    site.nodes.clear();
    for _ in 0..size {
        site.add_node(None).await;
    }
    site.settings["join"] = old.nodes().iter().map(|node| old.client_url(node)).collect();
}

#[tokio::test]
async fn a_cluster_is_adopted_in_place_under_load_and_then_outlives_its_disks() {
    let site = Site::new(Platform::Static, 3, json!({})).await;
    ByHand::new(&site).start_all().await;
    let (id, clients) = (cluster_id(&site.nodes[0]).await, Clients::start(&site));
    for (done, node) in (1..).zip(&site.nodes) {
        clients.progress().await;
        ByHand::stop(node).await;
        site.start(node);
        until("the node is ready", async || node.is_ready().await).await;
        until("the record has it", async || unsupervised(&site).await == 3 - done).await;
        until("one supervisor is enough for backups", async || is_backed_up(&site).await).await;
    }
    let identity = site.healthy().await;
    assert_eq!((identity.generation, identity.cluster_id), (1, id));
    site.backup_reaches(clients.progress().await).await;
    site.cli(&["snapshot", "verify"]).await.succeeded();

    stop(&site.nodes).await;
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn a_cluster_is_adopted_through_join_under_load() {
    let mut site = Site::new(Platform::Static, 3, plain_peers()).await;
    let old = ByHand::new(&site);
    old.start_all().await;
    let (id, clients) = (cluster_id(&site.nodes[0]).await, Clients::start(&site));
    clients.progress().await;
    move_to_new_hosts(&mut site, &old, 3).await;
    site.start(&site.nodes[0]);
    until("it is backed up", async || is_backed_up(&site).await).await;
    site.cli(&["status"]).await.failed(1, "of 6 voters are healthy");
    site.cli(&["restore", "--snapshot", &site.save_snapshot().await, "--yes"])
        .await
        .failed(1, "has no supervisor to stop it");
    site.start_all();
    assert_contains(site.cli(&["status", "--wait"]).await.succeeded(), "unsupervised");
    for node in old.nodes() {
        site.cli(&["leave", &format!("old-{}", node.name), "--yes"]).await.succeeded();
        node.exit().await;
        clients.progress().await;
    }
    assert_eq!(site.healthy().await.cluster_id, id);
    assert_eq!(site.store.record().await["dismissed"], json!([]));

    // `join` now leads nowhere, and holds up no recovery.
    stop(&site.nodes).await;
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn a_group_joins_members_with_ecos_kind_of_tls_which_are_then_terminated() {
    let mut site = Site::new(Platform::Secure, 3, json!({"unhealthy-member-ttl": "15s"})).await;
    site.settings["tls"]["peer-ca"].take();
    site.settings["etcd"]["init-acl"].take();
    // ECO's one certificate names only the load balancer.
    const BALANCER: &str = "etcd.orders.example";
    site.settings["tls"]["extra-names"] = json!([BALANCER]);
    for credentials in [&site.root, &site.writer] {
        let mut credentials = credentials.lock().unwrap();
        *credentials = credentials.take().map(|tls| tls.domain_name(BALANCER));
    }
    let authority = site.authorities().client.clone();
    let server = authority.sign_host(BALANCER, &format!("DNS:{BALANCER}")).await;
    let mut old = ByHand::new(&site);
    let files = [("cert", server.cert), ("key", server.key), ("trusted-ca", authority.cert)];
    old.flags = files.iter().map(|(flag, file)| format!("--{flag}-file={}", file.display())).collect();
    old.scheme = "https";
    old.start_all().await;
    // They are of another group.
    old.nodes().iter().for_each(|node| site.cloud().account().instance(&node.name).lifecycle = None);
    let (id, clients) = (cluster_id(&site.nodes[0]).await, Clients::start(&site));

    move_to_new_hosts(&mut site, &old, 3).await;
    site.start_all();
    for node in &site.nodes {
        until("the new node is a voter", async || node.is_ready().await).await;
    }
    for (gone, node) in (1..).zip(old.nodes()) {
        ByHand::stop(&node).await;
        until("its member is removed", async || unsupervised(&site).await == 3 - gone).await;
        clients.progress().await;
    }
    assert_eq!(site.healthy().await.cluster_id, id);
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn an_adoption_is_undone_node_by_node_and_made_again() {
    let site = Site::new(Platform::Static, 3, plain_peers()).await;
    let old = ByHand::new(&site);
    old.start_all().await;
    let clients = Clients::start(&site);
    for node in &site.nodes {
        ByHand::stop(node).await;
        site.start(node);
        until("the node is ready", async || node.is_ready().await).await;
    }
    let adopted = site.healthy().await;
    for node in &site.nodes {
        clients.progress().await;
        stop(std::slice::from_ref(node)).await;
        fs::remove_dir_all(node.data_dir().join("warden")).unwrap();
        old.start(node);
        ByHand::serves(node).await;
    }
    for node in &site.nodes {
        ByHand::stop(node).await;
        site.start(node);
        until("the node is ready", async || node.is_ready().await).await;
    }
    assert_eq!(site.healthy().await, adopted);
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn members_that_have_all_stopped_are_adopted_at_once_and_an_empty_host_waits_for_them() {
    let mut site = Site::new(Platform::Static, 2, json!({})).await;
    ByHand::new(&site).start_all().await;
    site.put("key", "by hand").await;
    for node in &site.nodes {
        ByHand::stop(node).await;
    }
    let empty = site.add_node(None).await;
    site.start(&empty);
    empty.reaches("awaiting-reports").await;
    site.start_all();
    assert_eq!(site.healthy().await.generation, 1);
    assert_eq!(site.value("key").await.unwrap(), "by hand");
}

#[tokio::test]
async fn a_lone_member_is_adopted_under_another_peer_url() {
    let mut site = Site::new(Platform::Static, 1, plain_peers()).await;
    ByHand::new(&site).start_all().await;
    site.put("key", "by hand").await;
    ByHand::stop(&site.nodes[0]).await;
    site.settings = json!({});
    site.start_all();
    site.healthy().await;
    site.grow(2).await;
    site.healthy().await;
    assert_eq!(site.value("key").await.unwrap(), "by hand");
}

#[tokio::test]
async fn etcd_before_3_5_is_refused_with_the_steps_of_a_cutover_that_works() {
    for minor in [3, 4] {
        let mut site = Site::new(Platform::Static, 1, json!({})).await;
        let (old, first) = (ByHand::on_minor(&site, minor), site.nodes[0].clone());
        old.start_all().await;
        site.put("key", "by hand").await;
        let steps = format!("etcd 3.{minor} is older than 3.5, so cut over by snapshot: stop all clients");
        move_to_new_hosts(&mut site, &old, 1).await;
        refused(&site, &site.nodes[0], &steps).await;
        assert!(site.store.record().await.is_null());
        let file = site.folder.path().join("old.db");
        old.save_snapshot(&file).await;
        ByHand::stop(&first).await;

        site.settings = json!({});
        let new = std::mem::replace(&mut site.nodes, vec![first.clone()]);
        refused(&site, &first, &steps).await;
        site.nodes = new;
        site.start_all();
        site.healthy().await;
        site.cli(&["restore", "--file", file.to_str().unwrap(), "--yes"]).await.succeeded();
        assert_eq!(site.value("key").await.unwrap(), "by hand");
    }
}

#[tokio::test]
async fn data_that_does_not_fit_this_node_is_left_as_it_is() {
    let mut site = Site::new(Platform::Static, 2, plain_peers()).await;
    ByHand::on_minor(&site, 5).start_all().await;
    site.put("large", &"x".repeat(1 << 20)).await;
    let (a, b) = (site.nodes[0].clone(), site.nodes[1].clone());
    ByHand::stop(&a).await;
    ByHand::stop(&b).await;

    let programs = |minor: u32| crate::harness::tools::folder(&format!("WARDEN_TEST_ETCD_{minor}"));
    site.settings["etcd"]["bin-dir"] = json!(programs(6));
    refused(&site, &a, "adopt it with 3.5, and upgrade afterwards").await;
    site.settings["etcd"]["bin-dir"] = json!(programs(5));
    for (settings, message) in [
        (
            json!({"peer-transport-security": {"auto-tls": true}}),
            format!("its peers know it as http://{}:2380", a.address),
        ),
        (json!({"data-dir": b.data_dir()}), format!("its peers know it as http://{}:2380", b.address)),
        (json!({"backend-quota": "1MiB"}), "which is over etcd.backend-quota".to_owned()),
    ] {
        a.settings.replace(json!({"etcd": settings}));
        refused(&site, &a, &message).await;
    }
    let log = files_in(&b.data_dir()).into_iter().find(|file| file.extension().is_some_and(|it| it == "wal")).unwrap();
    fs::write(&log, "not a log").unwrap();
    refused(&site, &b, "its log is damaged").await;
    fs::remove_file(log).unwrap();
    refused(&site, &b, "holds part of an etcd's data").await;
    assert!(site.store.record().await.is_null());
}

#[tokio::test]
async fn join_forms_nothing_and_waits_until_the_whole_cluster_fits() {
    let mut site = Site::new(Platform::Static, 3, plain_peers()).await;
    let old = ByHand::new(&site);
    move_to_new_hosts(&mut site, &old, 1).await;
    site.settings["etcd"] = json!({});
    site.start_all();
    let (new, old_nodes) = (site.nodes[0].clone(), old.nodes());
    new.says("cannot ask etcd at").await;
    old_nodes[..2].iter().for_each(|node| old.start(node));
    new.says(&format!("does not answer at {}:2379", old_nodes[2].address)).await;
    old.start(&old_nodes[2]);
    new.reaches("peer-scheme-mismatch").await;
    assert!(site.store.record().await.is_null());
    assert_eq!(old_nodes[0].etcd().await.member_list().await.unwrap().members().len(), 3);
}

#[tokio::test]
async fn a_cluster_that_another_deployment_supervises_is_not_adopted() {
    let other = Site::running(Platform::Static, 1).await;
    let site = Site::new(Platform::Static, 1, json!({"join": [format!("http://{}", other.nodes[0].address)]})).await;
    site.start_all();
    site.nodes[0].reaches("separate-stores").await;
    assert!(site.store.record().await.is_null());
}

#[tokio::test]
async fn nothing_is_rebuilt_while_an_unsupervised_voter_may_be_alive() {
    let site = Site::new(Platform::Static, 3, json!({})).await;
    ByHand::new(&site).start_all().await;
    site.put("key", "by hand").await;
    let (adopted, left) = site.nodes.split_at(2);
    for node in adopted {
        ByHand::stop(node).await;
        site.start(node);
        until("the node is ready", async || node.is_ready().await).await;
    }
    until("it is backed up", async || is_backed_up(&site).await && unsupervised(&site).await == 1).await;
    site.wipe_and_restart(adopted).await;
    assert_contains(adopted[0].reaches("unsupervised-voters").await, "old-c");
    throughout(Duration::from_secs(2), "it waits", async || site.store.record().await["phase"] == "active").await;

    ByHand::stop(&left[0]).await;
    site.cli(&["recover", "--gone", "old-c", "--yes"]).await.succeeded();
    assert_eq!(site.value("key").await.unwrap(), "by hand");

    refused(&site, &left[0], "and the store is another's").await;
}

#[tokio::test]
async fn a_copy_of_a_lone_members_data_never_runs_beside_it() {
    let mut site = Site::new(Platform::Static, 1, json!({})).await;
    let (old, original) = (ByHand::new(&site), site.nodes[0].clone());
    old.start_all().await;
    ByHand::stop(&original).await;
    move_to_new_hosts(&mut site, &old, 2).await;
    for file in files_in(&original.data_dir()) {
        let copy = site.nodes[1].data_dir().join(file.strip_prefix(original.data_dir()).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
    old.start_all().await;
    site.start(&site.nodes[0]);
    until("the new node is a voter", async || site.nodes[0].is_ready().await).await;
    refused(&site, &site.nodes[1], "it is a copy of old-a's").await;
}

#[tokio::test]
async fn neither_leftover_data_nor_an_earlier_boot_passes_for_the_cluster_in_join() {
    let (mut site, meant) =
        tokio::join!(Site::new(Platform::Static, 1, json!({})), Site::new(Platform::Static, 1, json!({})));
    let (trial, old, node) = (ByHand::new(&site), ByHand::new(&meant), site.nodes[0].clone());
    tokio::join!(trial.start_all(), old.start_all());
    ByHand::stop(&node).await;
    let join = json!({"join": [old.client_url(&meant.nodes[0])]});
    site.settings = join.clone();
    refused(&site, &node, "it is not of the cluster in `join`").await;

    node.wipe();
    site.settings = json!({});
    site.start_all();
    site.healthy().await;
    site.settings = join;
    site.cli(&["status"]).await.failed(1, "`join` leads to another cluster");
}

#[tokio::test]
async fn no_empty_cluster_starts_a_folder_above_the_old_data() {
    let site = Site::new(Platform::Static, 1, json!({})).await;
    let node = &site.nodes[0];
    ByHand::new(&site).start_all().await;
    ByHand::stop(node).await;
    node.settings.replace(json!({"etcd": {"data-dir": node.folder}}));
    refused(&site, node, &format!("beside the etcd data in {};", node.data_dir().display())).await;
    assert!(site.store.record().await.is_null());
}
