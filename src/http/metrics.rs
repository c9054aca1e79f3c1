//! Prometheus metrics. `docs/http.md` lists them.

use std::collections::BTreeMap;

use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result, TextEncoder};

use super::backup_metrics::BackupMetrics;
use super::{NodeState, Status};
use crate::cluster::{Cluster, Role};
use crate::pki::Expiry;
use crate::plan::{Action, Observation, Outcome};

pub struct Metrics {
    registry: Registry,
    step: IntGaugeVec,
    serving: IntGauge,
    leader: IntGauge,
    generation: IntGauge,
    desired: IntGauge,
    members: IntGaugeVec,
    reachable: IntGaugeVec,
    pub backups: BackupMetrics,
    certificates: IntGaugeVec,
    actions: IntCounterVec,
    pub etcd_exits: IntCounter,
}

pub(super) fn registered<C: Collector + Clone + 'static>(registry: &Registry, collector: Result<C>) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone())).map(|()| collector)
}

pub(super) fn count(items: impl Iterator) -> i64 {
    items.count().try_into().unwrap_or(i64::MAX)
}

impl Metrics {
    pub fn new(etcd_version: &str) -> Result<Metrics> {
        let registry = Registry::new_custom(Some("warden".to_owned()), None)?;
        let gauge = |name, help| registered(&registry, IntGauge::new(name, help));
        let gauges = |name, help, labels| registered(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let build = gauges("build_info", "The versions in use.", &["version", "etcd_version"][..])?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION"), etcd_version]).set(1);
        let actions =
            IntCounterVec::new(Opts::new("actions_total", "Actions that have ended."), &["action", "outcome"]);
        Ok(Metrics {
            step: gauges("step", "1 for what the supervisor is doing or waiting for.", &["step"])?,
            serving: gauge("serving", "1 if this node's etcd answers linearizable reads.")?,
            leader: gauge("leader", "1 if this node's etcd leads.")?,
            generation: gauge("generation", "The generation's number, which each recovery or restore raises.")?,
            desired: gauge("desired_members", "The size that the group or the list asks for.")?,
            members: gauges("members", "Members, by state.", &["state"])?,
            reachable: gauges(
                "dependency_up",
                "1 if the last look at the store or the cloud succeeded.",
                &["dependency"],
            )?,
            backups: BackupMetrics::new(&registry)?,
            certificates: gauges(
                "certificate_expiry_timestamp_seconds",
                "When a certificate that is in use ends.",
                &["purpose", "subject"],
            )?,
            actions: registered(&registry, actions)?,
            etcd_exits: registered(
                &registry,
                IntCounter::new("etcd_exits_total", "Times that etcd ended without being told to."),
            )?,
            registry,
        })
    }

    pub fn note_turn(&self, status: &Status, seen: &Observation, cluster: Option<&Cluster>) {
        if self.step.get_metric_with_label_values(&[&status.step]).is_ok_and(|step| step.get() == 0) {
            self.step.reset();
            self.step.with_label_values(&[&status.step]).set(1);
        }
        self.serving.set((status.state == NodeState::Ok).into());
        self.leader.set(status.leader.into());
        self.generation.set(status.generation.unwrap_or(0).into());
        self.reachable.with_label_values(&["store"]).set(seen.store.is_ok().into());
        self.reachable.with_label_values(&["cloud"]).set(seen.fleet.is_ok().into());
        if let Some(desired) = status.desired_size {
            self.desired.set(desired.try_into().unwrap_or(i64::MAX));
        }
        let Some(cluster) = cluster else { return };
        let state = |member: &crate::cluster::Member| match member.role {
            _ if seen.probes.get(&member.id).is_none_or(|probe| probe.leader.is_none()) => "unhealthy",
            Role::Learner | Role::Promoting => "learner",
            Role::Voter | Role::Removing => "voter",
        };
        for label in ["voter", "learner", "unhealthy"] {
            self.members
                .with_label_values(&[label])
                .set(count(cluster.members.iter().filter(|member| state(member) == label)));
        }
        self.backups.note_turn(seen, cluster, status.leader);
    }

    pub fn note_outcome(&self, action: &Action, outcome: &Outcome) {
        let outcome = match outcome {
            Outcome::Done => "done",
            Outcome::Damaged(_) | Outcome::JournalEnds(_) => "damaged",
            Outcome::Failed(_) => "failed",
        };
        self.count_action(action.label(), outcome);
    }

    pub fn count_action(&self, action: &str, outcome: &str) {
        self.actions.with_label_values(&[action, outcome]).inc();
    }

    /// Of certificates with one purpose and subject, the first to end counts.
    pub fn note_certificates(&self, expiries: &[Expiry]) {
        let mut ends = BTreeMap::new();
        for Expiry { purpose, subject, time } in expiries {
            let end = ends.entry([*purpose, subject.as_str()]).or_insert(*time);
            *end = (*end).min(*time);
        }
        // Not by a reset, in which a scrape could find nothing.
        for series in self.certificates.collect().iter().flat_map(|family| family.get_metric()) {
            let labels: Vec<&str> = series.get_label().iter().map(|label| label.value()).collect();
            if ends.keys().all(|current| *current != *labels) {
                let _ = self.certificates.remove_label_values(&labels);
            }
        }
        ends.iter().for_each(|(labels, end)| self.certificates.with_label_values(labels).set(end.as_second()));
    }

    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
