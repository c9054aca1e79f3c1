//! `etcd-warden pause` and `resume`

use anyhow::Result;

use super::ConfigFile;
use super::operator::{Deployment, Reason};
use super::output::show;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ConfigFile,
    #[command(flatten)]
    reason: Reason,
}

pub async fn run(Arguments { file, reason }: &Arguments, paused: bool) -> Result<()> {
    let deployment = Deployment::open(file)?;
    let (_, record) = deployment.own_record().await?;
    if record.paused != paused {
        deployment.change(&record, reason, |operator, record| Ok(operator.set_paused(record, paused))).await?;
    }
    show(if paused {
        "Paused. No member is added or removed, and no recovery starts, until `etcd-warden resume`."
    } else {
        "Resumed."
    })
}
