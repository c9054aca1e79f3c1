//! `etcd-warden history`

use anyhow::Result;
use serde::Serialize;
use warden_core::model::Event;

use super::ConfigFile;
use super::operator::Deployment;
use super::output::{key, show, show_json, table, time};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ConfigFile,
    /// Show at most this many of the newest entries
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Entry {
    sequence: u64,
    generation: u32,
    #[serde(flatten)]
    event: Event,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let records = Deployment::open(&arguments.file)?.ledger.history(arguments.limit).await?;
    let entries = records.into_iter().map(|record| Entry {
        sequence: record.sequence,
        generation: record.generation_number(),
        event: record.event,
    });
    if arguments.json {
        return show_json(&entries.collect::<Vec<_>>());
    }
    let rows = entries.map(|Entry { generation, event: Event { time: at, by, text, reason, .. }, .. }| {
        let reason = reason.map(|reason| format!(" (reason: {})", key(reason.as_bytes()))).unwrap_or_default();
        [time(at), generation.to_string(), key(by.as_bytes()), text + &reason]
    });
    show(table(["TIME", "GENERATION", "BY", "EVENT"], rows))
}
