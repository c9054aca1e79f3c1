//! Removing members that are lost, corrupt or silent, and never so that the rest would lack a quorum.

use std::time::Duration;

use super::members::Members;
use crate::model::{Change, EventKind, Instance, Listing, Member, Node, Role, majority};
use crate::plan::shared::{Condition, PASS, Rule, Situation};
use crate::plan::upkeep::defrag;

/// A learner answers nothing while it receives a large database.
const LONGEST_CATCH_UP: Duration = Duration::from_secs(30 * 60);
/// How long a removal is left to the node that recorded it.
const OPENERS_TURN: Duration = Duration::from_secs(2);

pub fn conditions(situation: &Situation) -> Vec<Condition> {
    let cluster =
        situation.active_and_unpaused().filter(|_| situation.seen.quorum.is_some()).map(|(_, cluster)| cluster);
    let members = cluster.into_iter().flat_map(|cluster| &cluster.members);
    members.filter(|member| !situation.is_healthy(member.id)).map(|member| Condition::Silent(member.id)).collect()
}

impl Members<'_> {
    /// Records that the member is being removed. etcd is asked only after that.
    pub fn open_removal(&self, member: &Member, why: &str) -> Rule {
        let text = format!("removing {} ({}): {why}", member.node.name, member.id);
        self.situation.swap(self.record, EventKind::Membership, text, |next| {
            if let Some(cluster) = &mut next.cluster {
                cluster.set_role(member.id, Role::Removing);
                cluster.removal_index = cluster.removal_index.max(self.list.applied_index);
            }
            // A supervisor may come to that host later, under the same name.
            if member.is_unsupervised() {
                next.dismissed.remove(&member.node.name);
            }
        })
    }

    /// Asks etcd for a removal that the record has. A leader hands over first.
    pub fn finish_removals(&self) -> Rule {
        let unfinished = self.cluster.with_role(Role::Removing).filter(|member| self.list.member(member.id).is_some());
        // A corrupt member goes first, or it might be the only one left.
        let spare = unfinished.filter(|member| self.can_spare(member.id));
        let Some(member) = spare.min_by_key(|member| !self.cluster.corrupt.contains(&member.id)) else {
            return PASS;
        };
        // raft drops a change while another is pending, and etcd then leaves its sender waiting for seconds.
        let opened_here = self.record.event.by == self.situation.seen.me.name;
        if !opened_here && self.situation.timers.true_for(&Condition::RecordAt(self.record.sequence)) < OPENERS_TURN {
            return PASS;
        }
        if self.situation.leader() != Some(member.id) {
            return self.ask(Change::Remove(member.id));
        }
        let is_leaving = |voter: &&Member| {
            let listed = self.situation.seen.fleet.as_ref().ok().and_then(|fleet| fleet.instance(&voter.node.name));
            listed.is_none_or(|instance| instance.listing == Listing::Excluded)
                || self.record.dismissed.contains(&voter.node.name)
        };
        let heirs = self.voters().filter(|voter| voter.id != member.id && self.is_dependable(voter));
        heirs
            .min_by_key(|heir| {
                (
                    heir.role == Role::Removing || self.cluster.corrupt.contains(&heir.id),
                    is_leaving(heir),
                    heir.node.auxiliary,
                )
            })
            .map_or(PASS, |heir| self.ask(Change::MoveLeader(heir.id)))
    }

    pub fn remove_the_dead(&self) -> Rule {
        let candidates = self.cluster.members.iter().filter(|member| member.role != Role::Removing);
        let mut removable = candidates.filter(|member| self.can_spare(member.id) && self.changing(member.id).is_none());
        removable
            .find_map(|member| Some((member, self.why_dead(member)?)))
            .map_or(PASS, |(member, why)| self.open_removal(member, why))
    }

    fn why_dead(&self, member: &Member) -> Option<&'static str> {
        if self.cluster.is_lost(member) {
            return Some("it is lost");
        }
        if self.cluster.corrupt.contains(&member.id) {
            return Some("its data is corrupt");
        }
        if member.is_unsupervised() && self.record.dismissed.contains(&member.node.name) {
            return Some("it was told to leave");
        }
        // Only the leader judges silence: a follower's view of it may be the follower's own trouble.
        if !self.situation.leads() {
            return None;
        }
        let silent_for = self.situation.timers.true_for(&Condition::Silent(member.id));
        let still_trying = self.situation.fresh_report(&member.node.name).is_some_and(|report| report.etcd_running);
        let unchanged_for = self.situation.timers.true_for(&Condition::RecordAt(self.record.sequence));
        match member.role {
            _ if still_trying && self.cluster.defragmenting == Some(member.id) && silent_for < defrag::LONGEST_TURN => {
                None
            }
            Role::Learner if still_trying => (unchanged_for >= LONGEST_CATCH_UP).then_some("it has not caught up"),
            Role::Learner if member.is_supervised() => {
                (silent_for >= self.stalled_after()).then_some("its join has stalled")
            }
            Role::Promoting => (unchanged_for >= self.stalled_after()).then_some("its promotion has stalled"),
            _ => (self.is_overdue(member) && (member.role == Role::Learner || self.gains_by_removing(member)))
                .then_some("it has been silent for unhealthy-member-ttl"),
        }
    }

    fn is_overdue(&self, member: &Member) -> bool {
        self.situation.timers.true_for(&Condition::Silent(member.id)) >= self.situation.settings.unhealthy_member_ttl
    }

    /// A silent voter that comes back with its disk can complete a quorum, so it keeps its vote until that has a cost.
    fn gains_by_removing(&self, silent: &Member) -> bool {
        let situation = self.situation;
        let its_node_would_rejoin = situation.fresh_report(&silent.node.name).is_some_and(|report| report.etcd_running);
        let group_would_replace_it = situation.settings.replace_unhealthy;
        // Either the silent member is not expected back, or it keeps another from going.
        let someone_is_to_go =
            situation.is_leaving() || self.cluster.members.iter().any(|member| self.is_unwanted(member));
        // An alarm is lifted only once every member has answered.
        let holds_up_others = self.held_up_node().is_some() || situation.alarms().next().is_some();
        let (voters, overdue) = (self.voters().count(), self.voters().filter(|it| self.is_overdue(it)).count());
        let lowers_the_quorum = majority(voters - overdue) < majority(voters);
        its_node_would_rejoin || group_would_replace_it || someone_is_to_go || holds_up_others || lowers_the_quorum
    }

    fn is_unwanted(&self, member: &Member) -> bool {
        let Node { name, endpoint, .. } = &member.node;
        // An unsupervised member's name need not be that of its instance.
        let is_its_instance = |instance: &Instance| {
            instance.name == *name
                || member.is_unsupervised() && instance.endpoint.iter().any(|it| it.address == endpoint.address)
        };
        member.role == Role::Removing
            || self.cluster.is_lost(member)
            || self.cluster.corrupt.contains(&member.id)
            || self.record.dismissed.contains(name)
            || self.situation.seen.fleet.as_ref().is_ok_and(|fleet| !fleet.wanted().any(is_its_instance))
    }
}
