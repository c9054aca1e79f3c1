//! Which member holds the next restore drill, and when.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::history::History;
use crate::model::{Action, Cluster, DrillName, Generation, Id, Member, Record, Role, StoreView, Task, Verdict};
use crate::plan::shared::{PASS, Rule, Situation, act};
use crate::plan::upkeep::consistency::Consistency;

/// A failed drill brings a snapshot forward, and the next one tells soon whether that has helped.
const AFTER_A_FAILURE: Duration = Duration::from_secs(600);
/// A member that cannot hold the drill is passed over after this long.
const TURN: Duration = Duration::from_secs(1800);

/// When this node saw the last drill. The date in a result's name is the word of another clock, and may be wrong.
#[derive(Debug, Default)]
pub struct Drills {
    generation: Option<Generation>,
    listed: BTreeSet<DrillName>,
    /// The uptime since which no new result has been listed.
    quiet_since: Duration,
    /// A result has appeared since this run first saw the generation.
    has_seen_one: bool,
}

impl Drills {
    pub fn note_observation(&mut self, situation: &Situation) {
        let (Ok(store), Some(generation)) = (&situation.seen.store, situation.trusted().and_then(Record::generation))
        else {
            return;
        };
        let listed = store.catalog.drills.iter().filter(|drill| drill.generation == generation);
        let has_seen_one = self.generation == Some(generation);
        if !has_seen_one || listed.clone().any(|drill| !self.listed.contains(drill)) {
            let (listed, quiet_since) = (listed.cloned().collect(), situation.seen.uptime);
            *self = Drills { generation: Some(generation), listed, quiet_since, has_seen_one };
        }
    }

    /// The time since the last drill. Its date counts only if it is from before this run.
    fn idle_for(&self, situation: &Situation, dated: Timestamp) -> Duration {
        let quiet_for = situation.seen.uptime.saturating_sub(self.quiet_since);
        let by_date = situation.seen.time.duration_since(dated).unsigned_abs();
        if self.has_seen_one { quiet_for } else { quiet_for.max(by_date) }
    }

    pub fn hold_when_due(
        &self,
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
        let idle_for = self.idle_for(situation, since);
        let is_due = !interval.is_zero() && idle_for >= interval;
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
        let passed_over = (idle_for - interval).as_secs() / TURN.as_secs();
        let is_our_turn =
            driller(situation, cluster, since.as_millisecond().unsigned_abs() + passed_over) == situation.seen.running;
        if is_our_turn && situation.retries.backing_off(task.kind(), interval.min(AFTER_A_FAILURE)).is_none() {
            return act(Action::Begin(task));
        }
        PASS
    }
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
