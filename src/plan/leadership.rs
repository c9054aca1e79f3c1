//! Who should lead: a supervised member, since only the leader's supervisor backs up, and a regular one if there is any.

use std::time::Duration;

use super::membership::CAUGHT_UP_WITHIN;
use super::situation::Situation;
use super::{Action, Change, PASS, Rule, act};
use crate::cluster::{Member, Phase, Role};

/// Whatever else runs the other members may move the leadership too, and each move stalls the writes.
const TAKEN_AT_MOST_EVERY: Duration = Duration::from_secs(60);

/// Needs no store: an auxiliary hands over by the record that it holds.
pub(super) fn place(now: &Situation) -> Rule {
    let record = now.newest_record().filter(|record| record.phase == Phase::Active && !record.paused);
    let Some((record, cluster)) = record.and_then(|record| Some((record, record.cluster.as_ref()?))) else {
        return PASS;
    };
    let Some((leader, list)) = now.leader().and_then(|id| cluster.member(id)).zip(now.seen.quorum.as_ref()) else {
        return PASS;
    };
    let is_fit = |member: &&Member| {
        let probe = now.seen.probes.get(&member.id);
        member.boot.is_some()
            && now.is_healthy(member.id)
            && probe.is_some_and(|probe| probe.applied_index.saturating_add(CAUGHT_UP_WITHIN) >= list.applied_index)
            && !cluster.is_lost(member)
            && !cluster.corrupt.contains(&member.id)
            && cluster.defragmenting != Some(member.id)
            && !record.dismissed.contains(&member.seat.name)
    };
    let fit = cluster.with_role(Role::Voter).filter(is_fit);
    let Some(heir) = fit.min_by_key(|member| (member.seat.auxiliary, member.id)) else { return PASS };

    // An auxiliary that has taken over for the backups' sake keeps the leadership for a while.
    let gives = now.leads()
        && now.seen.me.auxiliary
        && !heir.seat.auxiliary
        && !now.memory.lag.has_just_taken_over(now.seen.uptime);
    let takes = now.trusted().is_some()
        && now.seen.running == Some(heir.id)
        && now.in_service()
        && leader.boot.is_none()
        // That one is about to say so in the record.
        && !now.seen.live.contains_key(&leader.seat.name)
        && now.memory.moved_leader.is_none_or(|at| at + TAKEN_AT_MOST_EVERY <= now.seen.uptime);
    let asked = if gives { &now.seen.me.endpoint } else { &leader.seat.endpoint };
    let action = Action::Ask(asked.clone(), Change::MoveLeader(heir.id));
    if (gives || takes) && now.memory.backing_off(action.label(), TAKEN_AT_MOST_EVERY).is_none() {
        return act(action);
    }
    PASS
}
