//! Whether the stored record may be believed, and the copy that this node has of its own.

use super::eco;
use crate::model::{Cluster, LocalState, Observation, Record, Settings, StoreView, Wait};

pub enum RecordStatus<'a> {
    /// The store or the cloud cannot be asked, or the store is not ours to use yet.
    Unknown(Wait),
    /// The record's scope is not this node's: it is another deployment's, or ours has moved.
    OutOfScope(Wait),
    /// The record is missing, garbled, or older than something that we know. It is replaced, never acted on.
    Doubted(&'a StoreView),
    Trusted(&'a StoreView, &'a Record),
}

impl<'a> RecordStatus<'a> {
    /// `local` is the newest record that this node holds.
    pub fn of(seen: &'a Observation, local: Option<&Record>, settings: &Settings) -> RecordStatus<'a> {
        let (store, scope) = match (&seen.store, &seen.scope) {
            (Err(error), _) => return RecordStatus::Unknown(Wait::Store(error.clone())),
            (_, Err(error)) => return RecordStatus::Unknown(Wait::Cloud(error.clone())),
            (Ok(store), Ok(scope)) => (store, scope),
        };
        if let Some(reason) = eco::may_still_run(seen, store, settings).filter(|_| local.is_none()) {
            return RecordStatus::Unknown(reason);
        }
        // A record that was rolled back may name none of today's addresses, so a newer copy of ours counts too.
        let stored = store.record.valid();
        if let Some(record) = store.record_copy.as_ref().or(stored) {
            let newer = local.filter(|local| local.supersedes(record));
            let listed = || seen.fleet.iter().flat_map(|fleet| fleet.endpoints()).chain([&seen.me.endpoint]);
            if !newer.into_iter().chain([record]).any(|record| record.admits(scope, listed())) {
                let (theirs, ours) = (record.scope.clone().into(), scope.clone().into());
                return RecordStatus::OutOfScope(Wait::OutOfScope { theirs, ours });
            }
        }
        let Some(record) = stored else { return RecordStatus::Doubted(store) };
        let local = local.filter(|local| store.deployment().is_none_or(|ours| ours == local.deployment));
        let is_outdated = store.needs_evidence()
            || local.is_some_and(|local| {
                local.sequence > record.sequence || local.generation_number() > record.generation_number()
            })
            || seen.all_reports(store).any(|report| {
                report.sequence > record.sequence
                    || report.generation().is_some_and(|it| it.number > record.generation_number())
            });
        if is_outdated { RecordStatus::Doubted(store) } else { RecordStatus::Trusted(store, record) }
    }
}

/// What this run of the supervisor remembers of the record.
#[derive(Debug, Default)]
pub struct KnownRecord {
    /// The newest record that was trusted. A node without data has nowhere else to keep it.
    trusted: Option<Record>,
    was_in_scope: bool,
    needed_repair: bool,
}

impl KnownRecord {
    pub fn note_observation(&mut self, seen: &Observation, settings: &Settings) {
        match RecordStatus::of(seen, self.local(seen.local_state()), settings) {
            RecordStatus::Trusted(_, record) => {
                if self.trusted.as_ref() != Some(record) {
                    self.trusted = Some(record.clone());
                }
                (self.was_in_scope, self.needed_repair) = (true, false);
            }
            RecordStatus::OutOfScope(_) => (self.was_in_scope, self.needed_repair) = (false, false),
            RecordStatus::Doubted(_) => self.needed_repair = true,
            RecordStatus::Unknown(_) => {}
        }
    }

    /// The store was ours when we could last tell.
    pub fn was_in_scope(&self) -> bool {
        self.was_in_scope
    }

    /// The record needed repair when we could last tell.
    pub fn needed_repair(&self) -> bool {
        self.needed_repair
    }

    /// The newest record that this node holds, in memory or in its local state.
    pub fn local<'a>(&'a self, state: Option<&'a LocalState>) -> Option<&'a Record> {
        match (self.trusted.as_ref(), state.map(|state| &state.record)) {
            (Some(trusted), Some(saved)) if trusted.supersedes(saved) => Some(trusted),
            (trusted, saved) => saved.or(trusted),
        }
    }

    /// The cluster whose members an observation must ask: that of the newer of the stored record and the local one.
    pub fn cluster_to_observe<'a>(
        &'a self,
        stored: Option<&'a Record>,
        state: Option<&'a LocalState>,
    ) -> Option<&'a Cluster> {
        let has_data = state.is_some_and(|state| state.data.is_some());
        let newest = match (stored, self.local(state)) {
            (Some(stored), Some(local)) if stored.deployment != local.deployment && has_data => local,
            (Some(stored), Some(local)) if local.supersedes(stored) => local,
            (stored, local) => stored.or(local)?,
        };
        newest.cluster.as_ref()
    }
}
