//! An etcd without a supervisor.

use std::path::Path;
use std::process::Stdio;

use etcd_client::Client;
use tempfile::TempDir;
use tokio::process::Child;

use super::node::etcd_at;
use super::site::Run;
use super::tools::etcd_tool;
use super::until;

pub struct PlainEtcd {
    pub client: Client,
    _process: Child,
    _folder: TempDir,
}

impl PlainEtcd {
    /// A cluster of one, restored from this file by etcd's own tools.
    pub async fn restored(snapshot: &Path, address: &str) -> PlainEtcd {
        let folder = TempDir::new().unwrap();
        let (data, peer, client) =
            (folder.path().join("data"), format!("http://{address}:2380"), format!("http://{address}:2379"));
        let identity = [format!("--initial-cluster=default={peer}"), format!("--initial-advertise-peer-urls={peer}")];
        let mut restore = etcd_tool("etcdutl");
        Run::of(restore.args(["snapshot", "restore"]).arg(snapshot).arg("--data-dir").arg(&data).args(&identity))
            .await
            .succeeded();
        let mut etcd = etcd_tool("etcd");
        etcd.arg("--data-dir").arg(&data).args(&identity).args(["--listen-peer-urls", &peer]);
        etcd.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
        let process = etcd
            .args(["--heartbeat-interval=20", "--election-timeout=200", "--unsafe-no-fsync"])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut client = etcd_at(address, None).await;
        until("the restored etcd serves", async || client.get("key", None).await.is_ok()).await;
        PlainEtcd { client, _process: process, _folder: folder }
    }
}

/// Members with the same transport as ours have by default.
#[allow(dead_code, reason = "the benchmark's baseline")]
pub struct PlainCluster {
    pub addresses: Vec<String>,
    processes: Vec<Child>,
    folder: TempDir,
}

#[allow(dead_code, reason = "the benchmark's baseline")]
impl PlainCluster {
    pub async fn start(network: &mut super::network::Network, size: usize) -> PlainCluster {
        let mut cluster =
            PlainCluster { addresses: Vec::new(), processes: Vec::new(), folder: TempDir::new().unwrap() };
        for number in 0..size {
            cluster.addresses.push(network.add_host(200 + number).await);
        }
        cluster.start_all();
        cluster
    }

    pub fn start_all(&mut self) {
        let peers: Vec<String> =
            self.addresses.iter().map(|address| format!("{address}=https://{address}:2380")).collect();
        for address in &self.addresses {
            let (peer, client) = (format!("https://{address}:2380"), format!("http://{address}:2379"));
            let mut etcd = etcd_tool("etcd");
            etcd.args([
                "--name",
                address,
                "--initial-cluster",
                &peers.join(","),
                "--peer-auto-tls",
                "--log-level=warn",
            ]);
            etcd.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
            etcd.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
            self.processes.push(
                etcd.arg("--data-dir").arg(self.folder.path().join(address)).stderr(Stdio::null()).spawn().unwrap(),
            );
        }
    }

    pub async fn kill(&mut self) {
        self.processes.iter_mut().for_each(|process| process.start_kill().unwrap());
        for mut process in self.processes.drain(..) {
            process.wait().await.unwrap();
        }
    }
}
