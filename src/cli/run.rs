//! `etcd-warden run`

use anyhow::Result;

use super::{ConfigFile, wrong_call};
use crate::etcd::Programs;
use crate::{discovery, supervisor};

pub async fn run(file: &ConfigFile) -> Result<()> {
    let config = file.load()?;
    file.check_protection(&config)?;
    discovery::check(&config).map_err(wrong_call)?;
    let programs = Programs::find(config.etcd.bin_dir.as_deref()).await?;
    programs.check_arguments(&config.etcd.extra_args).await.map_err(wrong_call)?;
    if config.has_plain_peers() {
        programs.check_isolation().await?;
    }
    for warning in config.warnings.iter().cloned().chain(crate::etcd::hazards(programs.version)) {
        tracing::warn!("{warning}");
    }
    match supervisor::start(config, &file.path, programs).await? {
        Some(supervisor) => supervisor.run().await,
        None => Ok(()),
    }
}
