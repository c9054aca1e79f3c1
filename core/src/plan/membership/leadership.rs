//! Who should lead: a supervised member, since only the leader's supervisor backs up, and a regular one if there is
//! any.

use std::time::Duration;

use super::members::CAUGHT_UP_WITHIN;
use crate::model::{Action, ActionKind, Change, Member, Outcome, Phase, Role};
use crate::plan::backup::lag::Lag;
use crate::plan::shared::{PASS, Rule, Situation, act};
use crate::plan::upkeep::consistency::Consistency;
use crate::plan::upkeep::service::is_in_service;

/// Whatever else runs the other members may move the leadership too, and each move stalls the writes.
const TAKEN_AT_MOST_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Leadership {
    /// When this node last had the leadership moved.
    moved_at: Option<Duration>,
}

impl Leadership {
    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome, uptime: Duration) {
        if let (ActionKind::MoveLeader, Outcome::Done) = (action.kind(), outcome) {
            self.moved_at = Some(uptime);
        }
    }

    /// Moves the leadership where it should be. An auxiliary needs no store for that: it goes by its local record.
    pub fn place(&self, situation: &Situation, consistency: &Consistency, lag: &Lag) -> Rule {
        let record = situation.newest_record().filter(|record| record.phase == Phase::Active && !record.paused);
        let Some((record, cluster)) = record.and_then(|record| Some((record, record.cluster.as_ref()?))) else {
            return PASS;
        };
        let Some((leader, list)) =
            situation.leader().and_then(|id| cluster.member(id)).zip(situation.seen.quorum.as_ref())
        else {
            return PASS;
        };
        let is_fit = |member: &&Member| {
            let probe = situation.seen.probes.get(&member.id);
            cluster.is_fit_to_lead(member)
                && situation.is_healthy(member.id)
                && probe.is_some_and(|probe| probe.applied_index.saturating_add(CAUGHT_UP_WITHIN) >= list.applied_index)
                && !record.dismissed.contains(&member.node.name)
        };
        let fit = cluster.with_role(Role::Voter).filter(is_fit);
        let Some(heir) = fit.min_by_key(|member| (member.node.auxiliary, member.id)) else { return PASS };

        // An auxiliary that has taken over for the backups' sake keeps the leadership for a while.
        let gives = situation.leads()
            && situation.seen.me.auxiliary
            && !heir.node.auxiliary
            && !lag.has_just_taken_over(situation.seen.uptime);
        let takes = situation.trusted().is_some()
        && situation.seen.running == Some(heir.id)
        && is_in_service(situation, consistency)
        && leader.is_unsupervised()
        // A supervisor that answers there is about to adopt the leader.
        && !situation.seen.live_reports.contains_key(&leader.node.name)
        && self.moved_at.is_none_or(|at| at + TAKEN_AT_MOST_EVERY <= situation.seen.uptime);
        let asked = if gives { &situation.seen.me.endpoint } else { &leader.node.endpoint };
        let action = Action::Ask(asked.clone(), Change::MoveLeader(heir.id));
        if (gives || takes) && situation.retries.backing_off(action.kind(), TAKEN_AT_MOST_EVERY).is_none() {
            return act(action);
        }
        PASS
    }
}
