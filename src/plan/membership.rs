//! Joins, promotions and removals. Each is written to the record before etcd is asked, so that the record always
//! covers the true voter set.

use std::time::Duration;

use super::conditions::Condition;
use super::situation::Situation;
use super::{
    Action, Change, EtcdMember, Listing, MemberList, PASS, Rule, Wait, act, consistency, defrag, salvage, versions,
    wait,
};
use crate::cluster::{Cluster, EventKind, Id, Joiner, Member, Record, Role, Seat, majority};

pub const MAX_VOTERS: usize = 7;
/// A learner this close to the others is worth asking for; etcd has the last word.
pub(super) const CAUGHT_UP_WITHIN: u64 = 1000;
/// A learner answers nothing while it receives a large database.
const LONGEST_CATCH_UP: Duration = Duration::from_secs(30 * 60);
/// A join in which nothing happens for this long is given up, unless `unhealthy-member-ttl` is shorter still.
const STALLED_AFTER: Duration = Duration::from_secs(30);

/// How long a removal is left to the node that recorded it.
const OPENERS_TURN: Duration = Duration::from_secs(2);

/// Closes the changes that etcd has applied, and takes over those that were made by hand.
pub(super) fn copy_from_etcd(now: &Situation, record: &Record, cluster: &Cluster) -> Rule {
    let mut next = cluster.clone();
    let changes = match (&now.seen.quorum, &now.seen.applied) {
        (Some(list), _) => merge(now, &mut next, list),
        (None, Some(list)) => close_applied(&mut next, list),
        (None, None) => return PASS,
    };
    if changes.is_empty() { PASS } else { now.swap_members(record, changes.join("; "), |cluster| *cluster = next) }
}

/// Makes the members those of a list that is known to be newer, and says what changed.
pub(super) fn merge(now: &Situation, cluster: &mut Cluster, list: &MemberList) -> Vec<String> {
    let mut changes =
        update(cluster, list, |member| member.role != Role::Removing || removal_has_spread(now, list, member));
    for listed in &list.members {
        if cluster.member(listed.id).is_some() {
            continue;
        }
        let is_joiner = |joiner: &mut Joiner| {
            listed.learner && listed.name.is_empty() && joiner.seat.endpoint.is_peer_url(&listed.peer_url)
        };
        let (member, how) = match cluster.joiner.take_if(is_joiner) {
            Some(Joiner { seat, boot }) => {
                (Member { id: listed.id, seat, role: Role::Learner, boot: Some(boot) }, "is a learner")
            }
            None => (unsupervised(listed), "was found in etcd's member list"),
        };
        changes.push(format!("{} ({}) {how}", member.seat.name, member.id));
        cluster.members.push(member);
    }
    changes
}

/// Voters that have not applied a removal still count the member. Were the few who have applied it lost, the rest
/// would have no quorum while the record said that they do.
fn removal_has_spread(now: &Situation, list: &MemberList, removed: &Member) -> bool {
    let Some(index) = now.memory.absent_since.get(&removed.id) else { return false };
    let voters = list.members.iter().filter(|member| !member.learner);
    let has_applied =
        |voter: &&EtcdMember| now.seen.probes.get(&voter.id).is_some_and(|probe| probe.applied_index >= *index);
    voters.clone().filter(has_applied).count() >= majority(voters.count())
}

/// A list that may be stale still proves a promotion, and a removal if it is new enough to have had the member.
/// The removal is closed only if that lets recovery begin, since it may not have spread.
fn close_applied(cluster: &mut Cluster, list: &MemberList) -> Vec<String> {
    let mut without = cluster.clone();
    without.members.retain(|member| member.role != Role::Removing || list.member(member.id).is_some());
    let closes = list.applied_index >= cluster.removal_index && !without.quorum_possible();
    update(cluster, list, |member| closes && member.role == Role::Removing)
}

fn update(cluster: &mut Cluster, list: &MemberList, absence_counts: impl Fn(&Member) -> bool) -> Vec<String> {
    let mut changes = Vec::new();
    cluster.members.retain_mut(|member| match list.member(member.id) {
        None if absence_counts(member) => {
            changes.push(format!("{} ({}) was removed", member.seat.name, member.id));
            false
        }
        // Until it knows of its own promotion, the loss of the leader can leave no member able to win an election.
        Some(_) if member.role == Role::Promoting && list.from != member.id => true,
        Some(listed) if !listed.learner && matches!(member.role, Role::Learner | Role::Promoting) => {
            changes.push(format!("{} ({}) is a voter", member.seat.name, member.id));
            member.role = Role::Voter;
            true
        }
        _ => true,
    });
    let is_member = |id: &Id| cluster.members.iter().any(|member| member.id == *id);
    cluster.proofs.retain(|id, _| is_member(id));
    cluster.uploaded.retain(is_member);
    changes
}

pub(super) fn unsupervised(listed: &EtcdMember) -> Member {
    let name = if listed.name.is_empty() { listed.id.to_string() } else { listed.name.clone() };
    let seat = Seat { plain_peer: listed.has_plain_peer(), ..Seat::new(name, listed.endpoint.clone()) };
    Member { id: listed.id, seat, role: if listed.learner { Role::Learner } else { Role::Voter }, boot: None }
}

/// A member without TLS cannot call one that has a self-signed certificate, so a cluster cannot mix the two.
pub(super) fn other_scheme(me: &Seat, mut are_plain: impl Iterator<Item = bool>) -> Option<Wait> {
    are_plain.all(|plain| plain != me.plain_peer).then_some(Wait::PeerScheme { plain: !me.plain_peer })
}

/// Keeps this node's entry true when its address or mount has changed, or the record was rebuilt without it.
pub(super) fn keep_own_seat(now: &Situation, record: &Record, cluster: &Cluster) -> Rule {
    let me = &now.seen.me;
    let Some(member) = now.own_member(cluster).filter(|member| member.seat != *me || member.boot.is_none()) else {
        return PASS;
    };
    now.swap_members(record, format!("{} ({}) is at {}", me.name, member.id, me.endpoint.address), |cluster| {
        for entry in cluster.members.iter_mut().filter(|entry| entry.id == member.id) {
            entry.seat = me.clone();
            entry.boot.get_or_insert(now.seen.boot);
        }
    })
}

/// The membership of a cluster that has a quorum, and whose record agrees with etcd's list.
struct Membership<'a> {
    now: &'a Situation<'a>,
    record: &'a Record,
    cluster: &'a Cluster,
    list: &'a MemberList,
}

pub(super) fn maintain(now: &Situation, record: &Record, cluster: &Cluster, list: &MemberList) -> Rule {
    let membership = Membership { now, record, cluster, list };
    membership.finish_removals()?;
    membership.remove_the_dead()?;
    membership.drop_blocked_joiner()?;
    match now.own_member(cluster) {
        Some(me) => membership.as_member(me),
        None => membership.join(),
    }
}

impl Membership<'_> {
    fn ask(&self, change: Change) -> Rule {
        // Promotions and hand-overs work only on the leader.
        let reachable_leader = self.now.leader().filter(|leader| self.now.seen.probes.contains_key(leader));
        match self.cluster.member(reachable_leader.unwrap_or(self.list.from)) {
            Some(member) => act(Action::Ask(member.seat.endpoint.clone(), change)),
            None => PASS,
        }
    }

    fn voters(&self) -> impl Iterator<Item = &Member> {
        self.cluster.members.iter().filter(|member| self.list.member(member.id).is_some_and(|listed| !listed.learner))
    }

    fn is_dependable(&self, member: &Member) -> bool {
        self.now.is_healthy(member.id) && !self.cluster.is_lost(member)
    }

    fn can_spare(&self, id: Id) -> bool {
        let rest = || self.voters().filter(|member| member.id != id);
        let is_voter = self.voters().any(|member| member.id == id);
        !is_voter || rest().filter(|member| self.is_dependable(member)).count() >= majority(rest().count())
    }

    fn stalled_after(&self) -> Duration {
        STALLED_AFTER.min(self.now.settings.unhealthy_member_ttl)
    }

    /// The member whose change must finish first. A removal that is blocked by a dead voter does not hold up that
    /// voter's own: it can be neither withdrawn nor finished until then.
    fn changing(&self, other_than: Id) -> Option<&Member> {
        self.cluster.members.iter().filter(|member| member.id != other_than).find(|member| match member.role {
            Role::Promoting => true,
            Role::Removing => self.can_spare(member.id),
            Role::Learner | Role::Voter => false,
        })
    }

    fn open_removal(&self, member: &Member, why: &str) -> Rule {
        let text = format!("removing {} ({}): {why}", member.seat.name, member.id);
        self.now.swap(self.record, EventKind::Membership, text, |next| {
            if let Some(cluster) = &mut next.cluster {
                cluster.set_role(member.id, Role::Removing);
                cluster.removal_index = cluster.removal_index.max(self.list.applied_index);
            }
            // A supervisor may come to that host later, under the same name.
            if member.boot.is_none() {
                next.dismissed.remove(&member.seat.name);
            }
        })
    }

    fn finish_removals(&self) -> Rule {
        let unfinished = self.cluster.with_role(Role::Removing).filter(|member| self.list.member(member.id).is_some());
        // A corrupt member goes first, or it might be the only one left.
        let spare = unfinished.filter(|member| self.can_spare(member.id));
        let Some(member) = spare.min_by_key(|member| !self.cluster.corrupt.contains(&member.id)) else {
            return PASS;
        };
        // raft drops a change while another is pending, and etcd then leaves its sender waiting for seconds.
        let opened_here = self.record.event.by == self.now.seen.me.name;
        if !opened_here && self.now.memory.held(&Condition::RecordAt(self.record.sequence)) < OPENERS_TURN {
            return PASS;
        }
        if self.now.leader() != Some(member.id) {
            return self.ask(Change::Remove(member.id));
        }
        let is_leaving = |voter: &&Member| {
            let listed = self.now.seen.fleet.as_ref().ok().and_then(|fleet| fleet.instance(&voter.seat.name));
            listed.is_none_or(|instance| instance.listing == Listing::Excluded)
                || self.record.dismissed.contains(&voter.seat.name)
        };
        let heirs = self.voters().filter(|voter| voter.id != member.id && self.is_dependable(voter));
        heirs
            .min_by_key(|heir| {
                (
                    heir.role == Role::Removing || self.cluster.corrupt.contains(&heir.id),
                    is_leaving(heir),
                    heir.seat.auxiliary,
                )
            })
            .map_or(PASS, |heir| self.ask(Change::MoveLeader(heir.id)))
    }

    fn remove_the_dead(&self) -> Rule {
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
        if member.boot.is_none() && self.record.dismissed.contains(&member.seat.name) {
            return Some("it was told to leave");
        }
        // Only the leader judges silence: a follower's view of it may be the follower's own trouble.
        if !self.now.leads() {
            return None;
        }
        let silent_for = self.now.memory.held(&Condition::Silent(member.id));
        let still_trying = self.now.fresh_report(&member.seat.name).is_some_and(|report| report.etcd_running);
        let unchanged_for = self.now.memory.held(&Condition::RecordAt(self.record.sequence));
        match member.role {
            _ if still_trying && self.cluster.defragmenting == Some(member.id) && silent_for < defrag::LONGEST_TURN => {
                None
            }
            Role::Learner if still_trying => (unchanged_for >= LONGEST_CATCH_UP).then_some("it has not caught up"),
            Role::Learner if member.boot.is_some() => {
                (silent_for >= self.stalled_after()).then_some("its join has stalled")
            }
            Role::Promoting => (unchanged_for >= self.stalled_after()).then_some("its promotion has stalled"),
            _ => (silent_for >= self.now.settings.unhealthy_member_ttl)
                .then_some("it has been silent for unhealthy-member-ttl"),
        }
    }

    /// This one can be withdrawn: should the request still take effect, it adds only a learner that never starts.
    fn drop_blocked_joiner(&self) -> Rule {
        let Some(joiner) = &self.cluster.joiner else { return PASS };
        let stalled = self.now.memory.held(&Condition::RecordAt(self.record.sequence)) >= self.stalled_after();
        let mine = joiner.boot == self.now.seen.boot;
        let restarted = joiner.seat.name == self.now.seen.me.name && !mine;
        if restarted || stalled && !mine || mine && self.obstacle().is_some() {
            return self.now.swap_members(
                self.record,
                format!("{} is not joining for now", joiner.seat.name),
                |cluster| cluster.joiner = None,
            );
        }
        PASS
    }

    fn obstacle(&self) -> Option<Wait> {
        let me = &self.now.seen.me;
        let members = &self.cluster.members;
        let has_my_seat = |member: &&Member| {
            member.seat.name == me.name || member.seat.endpoint.peer_authority() == me.endpoint.peer_authority()
        };
        let unhealthy: Vec<_> =
            self.voters().filter(|voter| !self.is_dependable(voter)).map(|voter| voter.seat.name.clone()).collect();
        let replacing = self.now.seen.fleet.as_ref().is_ok_and(|fleet| fleet.desired <= MAX_VOTERS);
        self.now
            .unfit()
            .or_else(|| versions::bars_joining(self.now))
            .or_else(|| other_scheme(me, self.list.members.iter().map(EtcdMember::has_plain_peer)))
            .or_else(|| members.iter().find(has_my_seat).map(|member| Wait::SeatTaken { by: member.id.to_string() }))
            .or_else(|| {
                members
                    .iter()
                    .find(|member| member.role != Role::Voter)
                    .map(|member| Wait::OtherChange { of: member.seat.name.clone() })
            })
            .or_else(|| (!unhealthy.is_empty()).then_some(Wait::UnhealthyVoters(unhealthy)))
            .or_else(|| (members.len() >= MAX_VOTERS + usize::from(replacing)).then_some(Wait::Full))
    }

    fn join(&self) -> Rule {
        if let Some(obstacle) = self.obstacle() {
            return wait(obstacle);
        }
        let me = &self.now.seen.me;
        match &self.cluster.joiner {
            Some(joiner) if joiner.boot == self.now.seen.boot => self.ask(Change::AddLearner),
            Some(joiner) => wait(Wait::OtherChange { of: joiner.seat.name.clone() }),
            None => {
                consistency::before_joining(self.now, self.cluster)?;
                self.now.swap_members(self.record, format!("{} is joining", me.name), |cluster| {
                    cluster.joiner = Some(Joiner { seat: me.clone(), boot: self.now.seen.boot });
                })
            }
        }
    }

    fn as_member(&self, me: &Member) -> Rule {
        let now = self.now;
        // etcd cannot remove its last member, so the next generation is built from what that one uploads.
        if self.cluster.members.len() == 1 && (me.role == Role::Removing || now.is_leaving()) {
            return now.retire(self.record, "it was the last member, and has left");
        }
        if me.role == Role::Removing {
            let of = me.seat.name.clone();
            return wait(if self.can_spare(me.id) {
                Wait::OtherChange { of }
            } else {
                Wait::RemovalWouldCostQuorum { of }
            });
        }
        if now.is_leaving() {
            return self.leave(me);
        }
        if let Some(listed) = self.list.member(me.id).filter(|listed| listed.peer_url != me.seat.peer_url()) {
            // On some versions, updating a learner promotes it behind the record's back.
            return match me.role {
                _ if !listed.learner => self.ask(Change::UpdatePeerUrl(me.id)),
                // A promotion may still take effect, and the quorum would then need this member.
                Role::Promoting => self.ask(Change::Promote(me.id)),
                _ => now.retire(self.record, "it moved while it was a learner"),
            };
        }
        if let Some(failure) = now.memory.etcd_failure().filter(|_| now.seen.running.is_none()) {
            return wait(Wait::BackingOff { after: failure.error.clone() });
        }
        match me.role {
            Role::Learner => self.open_promotion(me),
            Role::Promoting => self.ask(Change::Promote(me.id)),
            Role::Voter | Role::Removing => self.as_voter(),
        }
    }

    fn open_promotion(&self, me: &Member) -> Rule {
        let caught_up = self
            .now
            .own_probe()
            .is_some_and(|probe| probe.applied_index.saturating_add(CAUGHT_UP_WITHIN) >= self.list.applied_index);
        if !caught_up || !self.now.is_healthy(me.id) || !self.now.has_whole_data() {
            return wait(Wait::CatchingUp);
        }
        if let Some(other) = self.changing(me.id) {
            return wait(Wait::OtherChange { of: other.seat.name.clone() });
        }
        let text = format!("promoting {} ({})", me.seat.name, me.id);
        self.now.swap_members(self.record, text, |cluster| cluster.set_role(me.id, Role::Promoting))
    }

    fn leave(&self, me: &Member) -> Rule {
        // A learner may take longer to catch up than a spot instance has left.
        let goes_first = |member: &&Member| {
            member.role.is_changing() || member.role == Role::Learner && !self.now.seen.notices.interruption
        };
        match self.cluster.members.iter().filter(|member| member.id != me.id).find(goes_first) {
            Some(other) => wait(Wait::OtherChange { of: other.seat.name.clone() }),
            None if self.can_spare(me.id) => self.open_removal(me, "it is leaving"),
            None => wait(Wait::RemovalWouldCostQuorum { of: me.seat.name.clone() }),
        }
    }

    fn as_voter(&self) -> Rule {
        consistency::report_split(self.now)?;
        let healthy = self.voters().filter(|voter| self.is_dependable(voter)).count();
        let desired = match &self.now.seen.fleet {
            Ok(fleet) => fleet.desired.min(MAX_VOTERS).max(self.voters().count()),
            Err(error) => return wait(Wait::Cloud(error.clone())),
        };
        if self.now.is_serving() && healthy >= majority(desired) {
            salvage::clear_aside(self.now, self.cluster)?;
        }
        if let Some(member) =
            self.cluster.members.iter().find(|member| member.role != Role::Voter).filter(|_| healthy >= desired)
        {
            return wait(Wait::OtherChange { of: member.seat.name.clone() });
        }
        if healthy < desired || !self.now.is_serving() { wait(Wait::Degraded { healthy, desired }) } else { PASS }
    }
}
