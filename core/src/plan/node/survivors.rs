//! The nodes that are waited for once a generation has ended, and how long each has shown no progress.

use std::time::Duration;

use crate::model::{Cluster, Holding, Phase, Record, Report};
use crate::plan::shared::{Condition, Situation};

pub fn conditions(situation: &Situation) -> Vec<Condition> {
    let Some(record) = situation.trusted().filter(|record| record.phase != Phase::Active) else { return Vec::new() };
    let nodes = record.members().iter().map(|member| &member.node).chain(record.claim.iter().map(|claim| &claim.node));
    nodes.map(|node| &node.name).chain(situation.seen.live_reports.keys()).map(|name| quiet(situation, name)).collect()
}

fn quiet(situation: &Situation, node: &str) -> Condition {
    let progress = situation.stored_report(node).map_or(0, |report| report.progress);
    Condition::Quiet(situation.trusted().and_then(Record::generation), node.to_owned(), progress)
}

/// How long the node's stored report has shown no progress.
pub fn quiet_for(situation: &Situation, node: &str) -> Duration {
    situation.timers.true_for(&quiet(situation, node))
}

/// The nodes that may hold newer data than the store, and have not been quiet for `recovery.wait`.
pub fn awaited(situation: &Situation, cluster: &Cluster) -> Vec<String> {
    let uploaded = |report: &Report| match report.data {
        Holding::Data { generation, uploaded, .. } if generation == cluster.generation => Some(uploaded),
        _ => None,
    };
    // A node marks its own member as lost only after its upload, but an operator may have done it first.
    let holders =
        situation.seen.live_reports.values().filter(|report| uploaded(report).is_some()).map(|report| &report.name);
    let mut survivors: Vec<String> = cluster
        .not_lost()
        .filter(|member| member.is_supervised())
        .map(|member| &member.node.name)
        .chain(holders)
        .filter(|name| **name != situation.seen.me.name)
        .filter(|name| situation.stored_report(name).and_then(uploaded) != Some(true))
        .filter(|name| quiet_for(situation, name) < situation.settings.recovery_wait)
        .cloned()
        .collect();
    survivors.sort();
    survivors.dedup();
    survivors
}
