//! Another cluster with our ids. etcd derives them from names and URLs, so members that are wiped and started anew
//! without a supervisor get their old ones. What gives them away is that they lack revisions which we know of.

use std::collections::BTreeSet;

use crate::model::{Cluster, Id, Observation, Record, Wait};
use crate::plan::node::revision::LastRevision;
use crate::plan::shared::{KnownRecord, PASS, Rule, Situation, wait};

#[derive(Debug, Default)]
pub struct Impostors {
    /// The unsupervised members under whose ids another cluster has been seen to answer.
    known: BTreeSet<Id>,
}

impl Impostors {
    /// Takes the answers of impostors out of an observation, so that no rule can believe them.
    pub fn screen(&mut self, seen: &mut Observation, record: &KnownRecord, revision: &LastRevision) {
        seen.impostors.clear();
        if seen.live_reports.values().any(|report| report.serving) {
            self.known.clear();
        }
        let state = seen.disk.as_ref().ok().and_then(|disk| disk.state.as_ref());
        let stored = seen.store.as_ref().ok().and_then(|store| store.record.valid());
        let Some(cluster) = record.cluster_to_observe(stored, state) else { return };
        if seen.quorum.as_ref().is_some_and(|list| Some(list.from) == seen.running) {
            return self.known.clear();
        }
        // An impostor's revision passes ours in time, so one that was seen behind is remembered.
        let is_unsupervised = |id: &Id| cluster.member(*id).is_some_and(|member| member.is_unsupervised());
        let mut found: BTreeSet<Id> = cluster.impostors.union(&self.known).copied().filter(is_unsupervised).collect();
        let committed = known_revision(seen, revision, cluster);
        if let Some(list) = seen.quorum.take_if(|list| list.revision < committed || found.contains(&list.from)) {
            let leader_of = |id: &Id| seen.probes.get(id).and_then(|probe| probe.leader);
            let fellows =
                list.members.iter().map(|member| member.id).filter(|id| leader_of(id) == leader_of(&list.from));
            found.extend(fellows.chain([list.from]).filter(|id| Some(*id) != seen.running));
        }
        self.known = found.iter().copied().filter(is_unsupervised).collect();
        seen.probes.retain(|id, _| !found.contains(id));
        seen.impostors = found;
    }

    /// Enters the impostors in the record, which outlasts this run and tells the nodes that have no data to compare
    /// with.
    pub fn record_them(&self, situation: &Situation, record: &Record, cluster: &Cluster) -> Rule {
        let found = &self.known;
        // A node that serves clears the entry, and the others must not put it back.
        let is_news =
            !found.is_subset(&cluster.impostors) && !situation.seen.live_reports.values().any(|report| report.serving);
        let is_over = !cluster.impostors.is_empty() && situation.is_serving();
        if !is_news && !is_over {
            return PASS;
        }
        let text = match names(cluster, found).join(", ") {
            names if names.is_empty() => "the cluster has its own quorum again".to_owned(),
            names => format!("another cluster answers under the ids of {names}"),
        };
        situation.swap_members(record, text, |cluster| cluster.impostors = found.clone())
    }
}

/// The highest revision that the cluster was known to have committed before etcd was asked.
fn known_revision(seen: &Observation, own_revision: &LastRevision, cluster: &Cluster) -> i64 {
    let counts = |generation, member| generation == cluster.generation && !cluster.corrupt.contains(&member);
    let data = seen.disk.iter().filter_map(|disk| disk.state.as_ref()?.data.as_ref());
    let own = data.filter(|data| counts(data.generation, data.member)).flat_map(|data| {
        let on_disk = seen.contents.filter(|contents| contents.member == data.member);
        own_revision.of(data.member).into_iter().chain(on_disk.map(|contents| contents.applied_revision))
    });
    let reports = seen.store.iter().flat_map(|store| store.reports.values());
    let reported = reports.filter(|it| it.generation().zip(it.member()).is_some_and(|(of, member)| counts(of, member)));
    own.chain(reported.filter_map(|report| report.revision))
        .fold(seen.stored_revision(cluster.generation).max(cluster.first_revision), i64::max)
}

fn names(cluster: &Cluster, ids: &BTreeSet<Id>) -> Vec<String> {
    cluster.members.iter().filter(|member| ids.contains(&member.id)).map(|member| member.node.name.clone()).collect()
}

pub fn report(situation: &Situation, cluster: &Cluster) -> Rule {
    let names = names(cluster, &(&situation.seen.impostors - &cluster.lost));
    if names.is_empty() { PASS } else { wait(Wait::Impostors(names)) }
}
