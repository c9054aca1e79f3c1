//! A test's addresses: a /24 of loopback, or one network namespace for each host, on a bridge.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::process::{Child, Command};

use super::{tools, until};

static NEXT_SUBNET: AtomicU32 = AtomicU32::new(1);

pub struct Network {
    subnet: String,
    bridge: Option<String>,
    /// For each address, the process that keeps its namespace alive.
    hosts: BTreeMap<String, Child>,
    /// What each host has as /etc/hosts.
    pub names: Option<PathBuf>,
}

/// Bridges and mounts are made only inside the namespaces that `scripts/test` sets up for root.
pub fn require_isolation() {
    assert!(std::env::var_os("WARDEN_TEST_ISOLATED").is_some(), "run this test as root, through scripts/test");
}

fn system(program: &str) -> Command {
    let mut command = tools::command(program);
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command
}

async fn succeed(mut command: Command, arguments: &str) {
    let output = command.args(arguments.split(' ')).output().await.unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
}

impl Network {
    pub fn loopback() -> Network {
        // The process id keeps two test runs on one machine apart.
        let subnet = format!("127.{}.{}", 1 + std::process::id() % 250, NEXT_SUBNET.fetch_add(1, Ordering::Relaxed));
        Network { subnet, bridge: None, hosts: BTreeMap::new(), names: None }
    }

    pub async fn namespaces() -> Network {
        require_isolation();
        let number = NEXT_SUBNET.fetch_add(1, Ordering::Relaxed);
        let (subnet, bridge) = (format!("198.18.{number}"), format!("site{number}"));
        succeed(system("ip"), &format!("link add {bridge} up address 02:00:00:00:00:01 type bridge")).await;
        for host in [1, 2] {
            succeed(system("ip"), &format!("address add {subnet}.{host}/24 dev {bridge}")).await;
        }
        Network { subnet, bridge: Some(bridge), hosts: BTreeMap::new(), names: None }
    }

    /// Where the test's own servers listen.
    pub fn gateway(&self) -> String {
        format!("{}.1", self.subnet)
    }

    /// The store has an address of its own, so that a host can lose it and still be reached by the test.
    pub fn store(&self) -> String {
        format!("{}.2", self.subnet)
    }

    pub async fn add_host(&mut self, number: usize) -> String {
        let address = format!("{}.{number}", self.subnet);
        let Some(bridge) = &self.bridge else { return address };
        let keeper = system("unshare").args(["--net", "sleep", "86400"]).spawn().unwrap();
        let pid = keeper.id().unwrap();
        until("the namespace exists", async || {
            std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() == "sleep\n"
        })
        .await;
        succeed(
            system("ip"),
            &format!("link add {bridge}h{number} up master {bridge} type veth peer name eth0 netns {pid}"),
        )
        .await;
        self.hosts.insert(address.clone(), keeper);
        for setup in ["link set lo up", "link set eth0 up", &format!("address add {address}/24 dev eth0")] {
            succeed(self.on_host(&address, Path::new("ip")), setup).await;
        }
        address
    }

    pub fn on_host(&self, address: &str, program: &Path) -> Command {
        let Some(keeper) = self.hosts.get(address) else { return tools::command(program) };
        let mut command = system("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", keeper.id().unwrap()));
        if let Some(names) = &self.names {
            command
                .args(["unshare", "--mount", "sh", "-c", r#"mount -n --bind "$0" /etc/hosts && exec "$@""#])
                .arg(names);
        }
        command.arg(program);
        command
    }

    /// Packets between the two vanish, as in a real partition: each sends to a hardware address that nobody has.
    pub async fn cut(&self, one: &str, other: &str) {
        for (from, to) in [(one, other), (other, one)].into_iter().filter(|(from, _)| self.hosts.contains_key(*from)) {
            succeed(
                self.on_host(from, Path::new("ip")),
                &format!("neighbour replace {to} lladdr 02:00:00:00:de:ad dev eth0"),
            )
            .await;
        }
    }

    /// Calls to this port get no answer, as behind a firewall. The host's own calls go out.
    pub async fn block_port(&self, address: &str, port: u16) {
        succeed(self.on_host(address, Path::new("ip")), &format!("rule add ipproto tcp sport {port} blackhole")).await;
    }

    pub async fn unblock_port(&self, address: &str, port: u16) {
        succeed(self.on_host(address, Path::new("ip")), &format!("rule del ipproto tcp sport {port} blackhole")).await;
    }

    pub async fn heal(&self) {
        for address in self.hosts.keys() {
            succeed(self.on_host(address, Path::new("ip")), "neighbour flush dev eth0 nud permanent").await;
        }
    }
}

/// A small file system that can be filled, or be mounted late.
pub struct Volume(String);

impl Volume {
    pub async fn create(folder: &Path, megabytes: u32) -> Volume {
        Volume::mount(folder, &format!("-t tmpfs -o size={megabytes}m,mode=0700 tmpfs")).await
    }

    pub async fn bind(&self, folder: &Path) -> Volume {
        Volume::mount(folder, &format!("--bind {}", self.0)).await
    }

    /// Makes the folder a mount of its own, with the same files on the same file system.
    pub async fn bind_to_itself(folder: &Path) -> Volume {
        Volume::mount(folder, &format!("--bind {}", folder.display())).await
    }

    async fn mount(folder: &Path, source: &str) -> Volume {
        require_isolation();
        std::fs::create_dir_all(folder).unwrap();
        succeed(system("mount"), &format!("-n {source} {}", folder.display())).await;
        Volume(folder.display().to_string())
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = system("umount").into_std().args(["-n", "--lazy", &self.0]).status();
    }
}
