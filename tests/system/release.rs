//! A cluster of the last release is upgraded by the changelog's steps. `make test-upgrade` builds that release.

use std::slice::from_ref;
use std::time::Duration;

use serde_json::json;

use crate::harness::node::stop;
use crate::harness::pki::{Key, Pair};
use crate::harness::site::{Run, WARDEN, overlay};
use crate::harness::{Clients, Platform, Site, tools, until};
use crate::peer_ca::roll_to_the_ca;
use crate::ports::offered;

#[tokio::test]
#[ignore = "needs root"]
async fn a_released_cluster_is_upgraded_node_by_node_under_writes() {
    let unstated = json!({"etcd": {"client-transport-security": null, "peer-transport-security": null}});
    let mut site = Site::new(Platform::Partitionable, 3, unstated).await;
    site.nodes.iter().for_each(|node| drop(node.program.replace(tools::folder("WARDEN_TEST_RELEASE"))));
    site.start_all();
    let (before, clients) = (site.healthy().await, Clients::start_several(&site, 4));
    let released = site.put("key", "from the release").await.to_string();

    // Whoever skips the changelog gets no further than the first node.
    let first = site.nodes[0].clone();
    stop(from_ref(&first)).await;
    first.program.replace(WARDEN.into());
    site.start(&first);
    assert_eq!(first.exit().await.code(), Some(2));
    clients.progress().await;

    overlay(&mut site.settings, &offered(&first.log(), "For a cluster that runs already"));
    for node in &site.nodes {
        // The release takes those lines too.
        Run::of(&mut site.command(node, &["config", "check"])).await.succeeded();
        if node.pid().is_some() {
            stop(from_ref(node)).await;
        }
        node.program.replace(WARDEN.into());
        site.start(node);
        assert_eq!(site.healthy().await, before);
        site.backup_reaches(clients.progress().await).await;
        until("status is healthy", async || site.overview().await["healthy"] == true).await;
    }
    let authority = Pair::authority(site.folder.path(), "peer-ca", Key::EcPkcs8).await;
    site.settings["tls"] = json!({"peer-ca": authority.config()});
    roll_to_the_ca(&mut site, &authority, &clients).await;
    clients.assert_no_gap_over(Duration::from_secs(2)).await;
    clients.assert_nothing_lost(&site).await;

    site.put("key", "from today").await;
    site.cli(&["restore", "--revision", &released, "--yes"]).await.succeeded();
    assert_eq!(site.value("key").await.unwrap(), "from the release");
}
