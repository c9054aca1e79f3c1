//! Another cluster with our ids. etcd derives them from names and URLs, so members that are wiped and started anew
//! without a supervisor get their old ones. What gives them away is that they lack revisions which we know of.

use std::collections::BTreeSet;

use super::situation::Situation;
use super::{Memory, Observation, PASS, Rule, Wait, cluster_to_observe, history, wait};
use crate::cluster::{Cluster, Id, Record};

/// The highest revision that the cluster was known to have committed before etcd was asked.
fn known_revision(seen: &Observation, memory: &Memory, cluster: &Cluster) -> i64 {
    let counts = |generation, member| generation == cluster.generation && !cluster.corrupt.contains(&member);
    let data = seen.disk.iter().filter_map(|disk| disk.state.as_ref()?.data.as_ref());
    let own = data.filter(|data| counts(data.generation, data.member)).flat_map(|data| {
        let on_disk = seen.contents.filter(|contents| contents.member == data.member);
        memory.revision_of(data.member).into_iter().chain(on_disk.map(|contents| contents.applied_revision))
    });
    let reports = seen.store.iter().flat_map(|store| store.reports.values());
    let reported = reports.filter(|it| it.generation().zip(it.member()).is_some_and(|(of, member)| counts(of, member)));
    own.chain(reported.filter_map(|report| report.revision))
        .fold(history::stored_revision(seen, cluster.generation).max(cluster.first_revision), i64::max)
}

impl Memory {
    /// Takes the answers of impostors out of an observation, so that no rule can believe them.
    pub fn screen(&mut self, seen: &mut Observation) {
        seen.impostors.clear();
        if seen.live.values().any(|report| report.serving) {
            self.impostors.clear();
        }
        let state = seen.disk.as_ref().ok().and_then(|disk| disk.state.as_ref());
        let stored = seen.store.as_ref().ok().and_then(|store| store.record.valid());
        let has_data = state.is_some_and(|state| state.data.is_some());
        let Some(cluster) = cluster_to_observe(stored, self.newest_record(state), has_data) else { return };
        if seen.quorum.as_ref().is_some_and(|list| Some(list.from) == seen.running) {
            return self.impostors.clear();
        }
        // An impostor's revision passes ours in time, so one that was seen behind is remembered.
        let is_unsupervised = |id: &Id| cluster.member(*id).is_some_and(|member| member.boot.is_none());
        let mut found: BTreeSet<Id> =
            cluster.impostors.union(&self.impostors).copied().filter(is_unsupervised).collect();
        let known = known_revision(seen, self, cluster);
        if let Some(list) = seen.quorum.take_if(|list| list.revision < known || found.contains(&list.from)) {
            let leader_of = |id: &Id| seen.probes.get(id).and_then(|probe| probe.leader);
            let fellows =
                list.members.iter().map(|member| member.id).filter(|id| leader_of(id) == leader_of(&list.from));
            found.extend(fellows.chain([list.from]).filter(|id| Some(*id) != seen.running));
        }
        self.impostors = found.iter().copied().filter(is_unsupervised).collect();
        seen.probes.retain(|id, _| !found.contains(id));
        seen.impostors = found;
    }
}

/// The record outlasts this run, and tells the nodes that have no data to compare with.
pub(super) fn record_them(now: &Situation, record: &Record, cluster: &Cluster) -> Rule {
    let found = &now.memory.impostors;
    // A node that serves clears the entry, and the others must not put it back.
    let is_news = !found.is_subset(&cluster.impostors) && !now.seen.live.values().any(|report| report.serving);
    let is_over = !cluster.impostors.is_empty() && now.is_serving();
    if !is_news && !is_over {
        return PASS;
    }
    let text = match names(cluster, found).join(", ") {
        names if names.is_empty() => "the cluster has its own quorum again".to_owned(),
        names => format!("another cluster answers under the ids of {names}"),
    };
    now.swap_members(record, text, |cluster| cluster.impostors = found.clone())
}

fn names(cluster: &Cluster, ids: &BTreeSet<Id>) -> Vec<String> {
    cluster.members.iter().filter(|member| ids.contains(&member.id)).map(|member| member.seat.name.clone()).collect()
}

pub(super) fn report(now: &Situation, cluster: &Cluster) -> Rule {
    let names = names(cluster, &(&now.seen.impostors - &cluster.lost));
    if names.is_empty() { PASS } else { wait(Wait::Impostors(names)) }
}
