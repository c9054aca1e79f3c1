//! Which member holds the next restore drill, and when.

use std::time::Duration;

use super::situation::Situation;
use super::{Action, PASS, Rule, StoreView, Task, act, history};
use crate::cluster::{Cluster, Id, Record, Role, Verdict};

/// A failed drill brings a snapshot forward, and the next one tells soon whether that has helped.
const AFTER_A_FAILURE: Duration = Duration::from_secs(600);

const TURN: Duration = Duration::from_secs(1800);

pub(super) fn hold_when_due(now: &Situation, store: &StoreView, record: &Record, cluster: &Cluster) -> Rule {
    let last = store.catalog.newest_drill(cluster.generation);
    let interval = match last.map(|drill| drill.verdict) {
        Some(Verdict::Failed) => now.settings.verify_interval.min(AFTER_A_FAILURE),
        _ => now.settings.verify_interval,
    };
    let since = last.map_or(cluster.formed, |drill| drill.time);
    let is_due = !interval.is_zero() && now.seen.time.duration_since(since).unsigned_abs() >= interval;
    let is_calm = cluster.members.iter().all(|member| member.role == Role::Voter)
        && record.restore.is_none()
        && cluster.defragmenting.is_none();
    if !is_due || !is_calm || !now.is_serving() || now.is_leaving() || now.seen.task.is_some() {
        return PASS;
    }
    if !history::is_ours(now) {
        return PASS;
    }
    let task = Task::Drill(cluster.generation);
    // The last drill's time is a number that all agree on, and that differs each time.
    // One that cannot hold it is passed over after a while.
    let passed_over = (now.seen.time.duration_since(since).unsigned_abs() - interval).as_secs() / TURN.as_secs();
    let is_our_turn = driller(now, cluster, since.as_millisecond().unsigned_abs() + passed_over) == now.seen.running;
    if is_our_turn && now.memory.backing_off(task.label(), interval.min(AFTER_A_FAILURE)).is_none() {
        return act(Action::Begin(task));
    }
    PASS
}

/// A follower, to spare the leader. Only a leader that is alone does it itself.
fn driller(now: &Situation, cluster: &Cluster, draw: u64) -> Option<Id> {
    let supervised = cluster.not_lost().filter(|member| member.boot.is_some()).map(|member| member.id);
    let followers: Vec<Id> = supervised.filter(|id| now.is_healthy(*id) && Some(*id) != now.leader()).collect();
    let turn = draw.checked_rem(followers.len() as u64);
    turn.and_then(|turn| followers.get(turn as usize).copied()).or(now.leader())
}
