//! The `upkeep` section.

use std::time::Duration;

use serde::{Serialize, Serializer};
use warden_core::model::{Upkeep, Window};

use super::scalar::{Scalar, write_duration};
use super::{EtcdConfig, file};

impl Scalar for Window {
    fn parse(text: &str) -> Result<Self, String> {
        let time = |text: &str| jiff::civil::Time::strptime("%H:%M", text.trim()).ok();
        let window = text.split_once('-').and_then(|(from, to)| Some(Window { from: time(from)?, to: time(to)? }));
        window
            .filter(|window| window.from != window.to)
            .ok_or_else(|| format!("{text:?} is not a window; write two times in UTC, like 02:00-04:00"))
    }
}

pub fn validate(upkeep: file::Upkeep, etcd: &EtcdConfig) -> Upkeep {
    // Whoever has etcd compact has clients that can do without its history.
    let compacts = etcd.auto_compaction_retention.chars().any(|c| ('1'..='9').contains(&c));
    Upkeep {
        defrag_threshold: upkeep.defrag_threshold.0.map_or((etcd.backend_quota / 8).min(100 << 20), |bytes| bytes.0),
        defrag_window: upkeep.defrag_window.0,
        // A network load balancer needs two checks, five seconds apart.
        defrag_drain: upkeep.defrag_drain.0.unwrap_or(Duration::from_secs(15)),
        compact_when_full: upkeep.compact_when_full.0.unwrap_or(compacts),
        corruption_checks: upkeep.corruption_checks.0.unwrap_or(true),
    }
}

pub fn write<S: Serializer>(upkeep: &Upkeep, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Written {
        defrag_threshold: u64,
        defrag_window: Option<String>,
        #[serde(serialize_with = "write_duration")]
        defrag_drain: Duration,
        compact_when_full: bool,
        corruption_checks: bool,
    }
    let Upkeep { defrag_threshold, defrag_window, defrag_drain, compact_when_full, corruption_checks } = *upkeep;
    let defrag_window = defrag_window.map(|window| window.to_string());
    Written { defrag_threshold, defrag_window, defrag_drain, compact_when_full, corruption_checks }
        .serialize(serializer)
}
