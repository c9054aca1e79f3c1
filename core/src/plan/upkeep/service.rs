//! Whether clients should be sent to this node.

use super::consistency::Consistency;
use crate::model::{Phase, Role, Task};
use crate::plan::shared::Situation;

pub fn is_in_service(situation: &Situation, consistency: &Consistency) -> bool {
    situation.seen.running.is_some() && is_fit_for_service(situation, consistency)
}

/// Whether this node is a voter that means to stay, and that upkeep has not taken out of service.
pub fn is_fit_for_service(situation: &Situation, consistency: &Consistency) -> bool {
    let seen = situation.seen;
    let active = situation.newest_record().filter(|record| record.phase == Phase::Active);
    let member = active.and_then(|record| situation.own_member(record.cluster.as_ref()?));
    let is_being_adopted = seen.adoptable.data.is_some();
    let votes = is_being_adopted || member.is_some_and(|member| matches!(member.role, Role::Voter | Role::Promoting));
    // Without the store the turn cannot be given back, and nothing is begun either.
    let is_defragmenting =
        situation.has_defrag_turn() && (situation.trusted().is_some() || seen.task == Some(Task::Defragment));
    votes
        && !seen.stopping
        && !situation.is_leaving()
        && !situation.is_corrupt()
        && !consistency.is_outvoted(situation)
        && !is_defragmenting
}
