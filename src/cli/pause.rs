//! `etcd-warden pause` and `resume`

use anyhow::Result;

use super::ConfigFile;
use super::operator::Deployment;
use super::output::show;

pub async fn run(file: &ConfigFile, paused: bool) -> Result<()> {
    let deployment = Deployment::open(file)?;
    let (_, record) = deployment.own_record().await?;
    if record.paused != paused {
        deployment.change(&record, |operator, record| Ok(operator.set_paused(record, paused))).await?;
    }
    show(if paused {
        "Paused. No member is added or removed, and no recovery starts, until `etcd-warden resume`."
    } else {
        "Resumed."
    })
}
