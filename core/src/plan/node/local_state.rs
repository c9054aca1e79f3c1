//! Keeping the local state true, since a restart in an outage has nothing else to go by.

use crate::model::{Action, Aside, LocalState, OwnData, Record};
use crate::plan::shared::{PASS, RecordStatus, Rule, Situation, act};
use crate::plan::upkeep::versions;

/// Saves the newest record, this node's address and the versions of etcd, whenever one of them has changed.
pub fn keep_current(situation: &Situation, state: &LocalState, record: &Record) -> Rule {
    let mut data = state.data.clone();
    if let Some(data) = data.as_mut().filter(|_| situation.own_probe().is_some() && situation.has_whole_data()) {
        data.etcd_minor = Some(situation.settings.etcd.minor);
        if record.members().iter().all(|member| situation.seen.probes.contains_key(&member.id)) {
            data.oldest_etcd = versions::oldest(situation.seen.probes.values());
        }
    }
    let moved = state.owner.name == situation.seen.me.name && state.owner != situation.seen.me;
    if moved || *record != state.record || data != state.data { situation.save(record, data) } else { PASS }
}

/// Data built for a claim opens its ports only once the claim is committed, and the backups say so too.
pub fn settle_provisional(situation: &Situation, record: &Record, data: &OwnData) -> Rule {
    let RecordStatus::Trusted(store, _) = situation.record_status else { return PASS };
    if record.generation() == Some(data.generation) {
        if !store.catalog.committed.contains(&data.generation) {
            return act(Action::CopyRecord(Box::new(record.clone())));
        }
        return situation.save(record, Some(OwnData { provisional: false, ..data.clone() }));
    }
    // While the claim stands, a commit that timed out may still take effect.
    if record.claim.as_ref().is_some_and(|claim| claim.generation == data.generation) {
        return PASS;
    }
    act(Action::SetAside(Aside::Stored))
}
