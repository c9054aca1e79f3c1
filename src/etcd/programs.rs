//! Finding etcd and etcdutl, and running them for a result.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::process::Command;
use warden_core::model::{EtcdVersion, Generation, Node};

use super::isolation::deny_the_network;
use super::process::{bound_to_us, failure_in};

const QUICK: Duration = Duration::from_secs(30);
const SLOW: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct Programs {
    etcd: PathBuf,
    etcdutl: PathBuf,
    pub version: EtcdVersion,
}

fn locate(name: &str, bin_dir: Option<&Path>) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders: Vec<PathBuf> =
        bin_dir.map_or_else(|| std::env::split_paths(&path).collect(), |folder| vec![folder.to_owned()]);
    let is_program =
        |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    let found = folders.iter().map(|folder| folder.join(name)).find(is_program).with_context(|| {
        let place = bin_dir.map_or("on the PATH".to_owned(), |folder| format!("in {}", folder.display()));
        format!(
            "there is no {name} {place}; install etcd 3.5.10 to 3.7 with etcdutl, and name its folder in etcd.bin-dir"
        )
    })?;
    Ok(std::path::absolute(found)?)
}

/// A command with an empty environment: an `ETCD_*` variable would configure etcd behind our back.
fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().stdin(Stdio::null());
    bound_to_us(&mut command, rustix::process::Signal::KILL);
    command
}

async fn output(command: &mut Command, limit: Duration) -> Result<Output> {
    let program = command.as_std().get_program().display().to_string();
    let output = tokio::time::timeout(limit, command.output())
        .await
        .map_err(|_| anyhow!("{program} did not finish in {limit:?}"))?;
    output.with_context(|| format!("cannot run {program}"))
}

fn complaint(output: &Output) -> String {
    let text = String::from_utf8_lossy(&output.stderr);
    text.lines().find_map(failure_in).unwrap_or_else(|| output.status.to_string())
}

async fn version_of(program: &Path, argument: &str) -> Result<EtcdVersion> {
    let output = output(command(program).arg(argument), QUICK).await?;
    super::version::supported(&String::from_utf8_lossy(&output.stdout))
        .with_context(|| format!("cannot use {}", program.display()))
}

impl Programs {
    pub async fn find(bin_dir: Option<&Path>) -> Result<Programs> {
        let etcd = locate("etcd", bin_dir)?;
        let version = version_of(&etcd, "--version").await?;
        let etcdutl = locate("etcdutl", bin_dir)?;
        let utility = version_of(&etcdutl, "version").await?;
        ensure!(
            utility.minor == version.minor,
            "etcd is {version} and etcdutl is {utility}; install both from one release"
        );
        Ok(Programs { etcd, etcdutl, version })
    }

    /// The etcdctl for a person to type: the one beside etcd, else whichever the PATH has.
    pub fn etcdctl(&self) -> PathBuf {
        Some(self.etcd.with_file_name("etcdctl")).filter(|beside| beside.exists()).unwrap_or_else(|| "etcdctl".into())
    }

    pub(super) fn etcd(&self) -> Command {
        command(&self.etcd)
    }

    /// Fails unless etcd can be denied IP sockets. Nothing else keeps a private copy from talking to plain peers.
    pub async fn check_isolation(&self) -> Result<()> {
        let mut etcd = self.etcd();
        deny_the_network(&mut etcd, true)?;
        output(etcd.arg("--version"), QUICK).await.map(drop).context(
            "peers in plain HTTP need seccomp, to cut a private copy of etcd off from them; allow that system call, or \
             set etcd.peer-transport-security.auto-tls",
        )
    }

    /// etcd parses its flags before it looks at `--version`, so this finds a bad one without starting anything.
    pub async fn check_arguments(&self, arguments: &[String]) -> Result<()> {
        let output = output(self.etcd().arg("--version").args(arguments), QUICK).await?;
        let text = String::from_utf8_lossy(&output.stderr);
        let complaint = text.lines().next().unwrap_or_default();
        ensure!(
            output.status.success(),
            "etcd {} refuses etcd.extra-args: {complaint}; see `etcd --help`",
            self.version
        );
        Ok(())
    }

    /// Makes `data_dir` a one-member cluster out of a database whose hash has been checked. With `bump`,
    /// the revision is raised by as much, and compacted.
    pub async fn restore(
        &self,
        snapshot: &Path,
        data_dir: &Path,
        node: &Node,
        generation: Generation,
        bump: Option<i64>,
    ) -> Result<()> {
        let url = node.peer_url();
        let mut restore = command(&self.etcdutl);
        restore.args(["snapshot", "restore"]).arg(snapshot).arg("--data-dir").arg(data_dir).args([
            format!("--name={}", node.name),
            format!("--initial-cluster={}={url}", node.name),
            format!("--initial-advertise-peer-urls={url}"),
            format!("--initial-cluster-token={generation}"),
            "--skip-hash-check".to_owned(),
        ]);
        restore.args(bump.iter().flat_map(|bump| [format!("--bump-revision={bump}"), "--mark-compacted".to_owned()]));
        let output = output(&mut restore, SLOW).await?;
        ensure!(output.status.success(), "etcdutl cannot restore the snapshot: {}", complaint(&output));
        Ok(())
    }

    /// Walks every page of a database, and returns what is wrong with it.
    pub async fn find_damage(&self, database: &Path) -> Result<Option<String>> {
        let mut status = command(&self.etcdutl);
        // Go would spend a third of the check on collecting garbage, to save a few per cent of its memory.
        let output = output(status.env("GOGC", "400").args(["snapshot", "status"]).arg(database), SLOW).await?;
        let complaint = complaint(&output);
        ensure!(
            output.status.code().is_some() && !super::process::blames_the_host(&complaint),
            "etcdutl failed: {complaint}"
        );
        Ok((!output.status.success()).then_some(complaint))
    }
}
