//! Users and roles: when `init-acl` is applied, and who must be let in.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::users::Access;
use crate::model::{Action, Cluster, Generation, Outcome, Record, StoreView, Task};
use crate::plan::shared::{PASS, Rule, Situation, act};

#[derive(Debug, Default)]
pub struct Users {
    /// The last application of `init-acl` that succeeded.
    declared: Option<Task>,
}

impl Users {
    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome) {
        if let (Action::Begin(task @ Task::DeclareUsers { .. }), Outcome::Done) = (action, outcome) {
            self.declared = Some(task.clone());
        }
    }

    /// The leader applies `init-acl` again whenever anyone has changed a user or a role.
    pub fn keep_declared(&self, situation: &Situation, record: &Record) -> Rule {
        let position = situation.seen.quorum.as_ref().and_then(|list| list.position);
        let Some(position) =
            position.filter(|_| situation.settings.declares_users && situation.leads() && !record.paused)
        else {
            return PASS;
        };
        let task = Task::DeclareUsers {
            supervisors: supervisors(situation),
            at: (record.generation_number(), position.users),
        };
        let is_due = situation.seen.task.is_none()
            && self.declared.as_ref() != Some(&task)
            && situation.retries.backing_off(task.kind(), Duration::from_secs(60)).is_none();
        if is_due { act(Action::Begin(task)) } else { PASS }
    }
}

/// Records that auth is on. Turned on by hand, it may lock this supervisor out, so that no snapshot ever shows it.
pub fn remember_auth(situation: &Situation, store: &StoreView, record: &Record, cluster: &Cluster) -> Rule {
    let text = match situation.seen.auth_on.filter(|_| situation.own_member(cluster).is_some()) {
        Some(true) if !cluster.auth_on && !has_auth_on(store, cluster.generation) => "auth is on",
        Some(false) if cluster.auth_on => "auth is off",
        _ => return PASS,
    };
    situation.swap_members(record, text.to_owned(), |cluster| cluster.auth_on ^= true)
}

pub fn access_for_next_generation(situation: &Situation, store: &StoreView, record: &Record) -> Access {
    let was_on = |cluster: &Cluster| {
        cluster.auth_on || [cluster.generation, cluster.generation.diverged()].iter().any(|it| has_auth_on(store, *it))
    };
    Access {
        supervisors: supervisors(situation),
        can_log_in: situation.settings.user.is_some(),
        was_on: record.cluster.as_ref().is_some_and(was_on),
    }
}

/// The users that the supervisors log in as. Only stored reports count: anyone could answer on a status port.
fn supervisors(situation: &Situation) -> BTreeSet<String> {
    let reports = situation.seen.store.iter().flat_map(|store| store.reports.values());
    let others =
        reports.filter(|report| report.name != situation.seen.me.name).filter_map(|report| report.user.clone());
    others.chain(situation.settings.user.clone()).collect()
}

fn has_auth_on(store: &StoreView, generation: Generation) -> bool {
    store.catalog.of(generation).next().is_some_and(|newest| newest.name.position.auth_is_on())
}
