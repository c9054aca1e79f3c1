//! Which member holds the next restore drill, and when.

use std::time::Duration;

use super::history::History;
use crate::model::{Action, Cluster, Id, Member, Record, Role, StoreView, Task, Verdict};
use crate::plan::shared::{PASS, Rule, Situation, act};
use crate::plan::upkeep::consistency::Consistency;

/// A failed drill brings a snapshot forward, and the next one tells soon whether that has helped.
const AFTER_A_FAILURE: Duration = Duration::from_secs(600);
/// A member that cannot hold the drill is passed over after this long.
const TURN: Duration = Duration::from_secs(1800);

pub fn hold_when_due(
    situation: &Situation,
    history: &History,
    consistency: &Consistency,
    store: &StoreView,
    record: &Record,
    cluster: &Cluster,
) -> Rule {
    let last = store.catalog.newest_drill(cluster.generation);
    let interval = match last.map(|drill| drill.verdict) {
        Some(Verdict::Failed) => situation.settings.verify_interval.min(AFTER_A_FAILURE),
        _ => situation.settings.verify_interval,
    };
    let since = last.map_or(cluster.formed, |drill| drill.time);
    let is_due = !interval.is_zero() && situation.seen.time.duration_since(since).unsigned_abs() >= interval;
    let is_calm = cluster.members.iter().all(|member| member.role == Role::Voter)
        && record.restore.is_none()
        && cluster.defragmenting.is_none();
    if !is_due || !is_calm || !situation.is_serving() || situation.is_leaving() || situation.seen.task.is_some() {
        return PASS;
    }
    if !history.is_ours() || consistency.is_outvoted(situation) {
        return PASS;
    }
    let task = Task::Drill(cluster.generation);
    // The last drill's time is a number that all agree on, and that differs each time.
    let passed_over = (situation.seen.time.duration_since(since).unsigned_abs() - interval).as_secs() / TURN.as_secs();
    let is_our_turn =
        driller(situation, cluster, since.as_millisecond().unsigned_abs() + passed_over) == situation.seen.running;
    if is_our_turn && situation.retries.backing_off(task.kind(), interval.min(AFTER_A_FAILURE)).is_none() {
        return act(Action::Begin(task));
    }
    PASS
}

/// The member whose turn it is: a follower, to spare the leader. Only if none is fit does the leader hold the drill.
fn driller(situation: &Situation, cluster: &Cluster, draw: u64) -> Option<Id> {
    // A sound backup would differ from a corrupt member, and fail its drill.
    let is_fit = |member: &&Member| member.is_supervised() && !cluster.corrupt.contains(&member.id);
    let supervised = cluster.not_lost().filter(is_fit).map(|member| member.id);
    let followers: Vec<Id> =
        supervised.filter(|id| situation.is_healthy(*id) && Some(*id) != situation.leader()).collect();
    let turn = draw.checked_rem(followers.len() as u64);
    turn.and_then(|turn| followers.get(turn as usize).copied())
        .or(situation.leader().filter(|id| !cluster.corrupt.contains(id)))
}
