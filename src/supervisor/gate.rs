//! Runs `auxiliary-gate`.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Ends whatever the command has started, also when the task is cancelled.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

pub(super) async fn run(command: &[String]) -> Result<()> {
    let (program, arguments) = command.split_first().context("it is empty")?;
    let mut command = Command::new(program);
    // Its errors go to our log. systemd would take what it sends for ours.
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).env_remove("NOTIFY_SOCKET");
    let mut child =
        command.process_group(0).kill_on_drop(true).spawn().with_context(|| format!("cannot run {program}"))?;
    let _group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let status =
        timeout(TIMEOUT, child.wait()).await.ok().with_context(|| format!("it did not end in {TIMEOUT:?}"))??;
    ensure!(status.success(), "it ended with {status}");
    Ok(())
}
