//! `etcd-warden config`

use anyhow::Result;

use super::ConfigFile;
use super::output::{note, show};
use crate::config::Provider;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate the file, and print it with every default filled in
    Check(ConfigFile),
}

pub fn run(Command::Check(file): Command) -> Result<()> {
    let config = file.load()?;
    // Only a warning: the file may be meant for another host than this one.
    let unlisted =
        matches!(config.asg, Provider::Static { .. }).then(|| crate::discovery::check(&config).err()).flatten();
    for warning in config.warnings.iter().cloned().chain(unlisted.map(|error| error.to_string())) {
        note(format_args!("warning: {warning}"));
    }
    show(serde_yaml::to_string(&config)?.trim_end())
}
