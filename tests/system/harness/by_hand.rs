//! etcd as people run it without a supervisor, on a site's hosts and data directories.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::process::Signal;

use super::node::fetch;
use super::{Node, Site, tools, until};

pub struct ByHand {
    pub programs: PathBuf,
    /// Of the client port.
    pub scheme: &'static str,
    pub flags: Vec<String>,
    members: Vec<(Rc<Node>, String)>,
}

impl ByHand {
    /// On every node that the site lists now, with the peer URLs that its settings give.
    pub fn new(site: &Site) -> ByHand {
        let members = site.nodes.iter().map(|node| (node.clone(), site.peer_url(node))).collect();
        ByHand { programs: tools::folder("WARDEN_TEST_ETCD"), scheme: "http", flags: Vec::new(), members }
    }

    pub fn on_minor(site: &Site, minor: u32) -> ByHand {
        ByHand { programs: tools::folder(&format!("WARDEN_TEST_ETCD_{minor}")), ..ByHand::new(site) }
    }

    pub fn nodes(&self) -> Vec<Rc<Node>> {
        self.members.iter().map(|(node, _)| node.clone()).collect()
    }

    pub fn client_url(&self, node: &Node) -> String {
        format!("{}://{}:2379", self.scheme, node.address)
    }

    pub fn start(&self, node: &Node) {
        // Not the names that the supervisors will have.
        let name = |node: &Node| format!("old-{}", node.name);
        let peers: Vec<String> = self.members.iter().map(|(node, url)| format!("{}={url}", name(node))).collect();
        let peer = &self.members.iter().find(|(member, _)| member.name == node.name).unwrap().1;
        let client = &self.client_url(node);
        let mut etcd = tools::command(self.programs.join("etcd"));
        etcd.args(["--name", &name(node), "--initial-cluster", &peers.join(",")])
            .arg("--data-dir")
            .arg(node.data_dir());
        etcd.args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]);
        etcd.args(["--listen-client-urls", client, "--advertise-client-urls", client]);
        etcd.args(peer.starts_with("https").then_some("--peer-auto-tls")).args(&self.flags);
        node.spawn(etcd);
    }

    pub async fn start_all(&self) {
        self.members.iter().for_each(|(node, _)| self.start(node));
        for (node, _) in &self.members {
            ByHand::serves(node).await;
            // A cluster speaks 3.0, or nothing, until its leader has heard from all.
            let has_settled = async || {
                let Some((_, text)) = fetch(&format!("{}/version", self.client_url(node))).await else { return false };
                let versions: serde_json::Value = serde_json::from_str(&text).unwrap();
                versions["etcdserver"].as_str().unwrap()[..4] == versions["etcdcluster"].as_str().unwrap()[..4]
            };
            if self.scheme == "http" {
                until("the cluster has its version", has_settled).await;
            }
        }
    }

    pub async fn serves(node: &Node) {
        until("etcd serves", async || node.etcd().await.get("key", None).await.is_ok()).await;
    }

    pub async fn stop(node: &Node) {
        node.signal(Signal::TERM);
        node.exit().await;
    }

    pub async fn save_snapshot(&self, file: &Path) {
        let mut etcdctl = tools::command(self.programs.join("etcdctl"));
        etcdctl.env("ETCDCTL_API", "3").args(["--endpoints", &self.client_url(&self.members[0].0), "snapshot", "save"]);
        super::site::Run::of(etcdctl.arg(file)).await.succeeded();
    }
}
