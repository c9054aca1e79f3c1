//! Whether the store can restore what this node's member has applied, and what is done when it cannot.
//!
//! Every node judges that for itself, and only by what is known to be stored, so the cause of a lag does not matter.
//! The answer escalates: the leader takes a snapshot, and then a follower that can write backups takes the leadership.

use std::collections::VecDeque;
use std::time::Duration;

use super::conditions::Condition;
use super::situation::Situation;
use super::{Action, Change, PASS, Rule, Settings, Task, Wait, act, backups, consistency, history, wait};
use crate::cluster::{Cluster, Generation, Position, Tail};

const ALLOWANCE: Duration = Duration::from_secs(30);
/// The time that a write gets to reach the store, on top of the interval that it waits for.
const UPLOAD: Duration = Duration::from_millis(2500);
/// Each listing is paid for, so while the leader says that all is well, a follower lists as late as it can.
const AUDIT_BEFORE_ALLOWANCE: Duration = Duration::from_secs(10);
/// Only a listing from the snapshot on finds a segment that has gone since it was first listed.
const WHOLE_AUDIT_EVERY: Duration = Duration::from_secs(360);
/// How long the journal gets to catch up by itself, after an election or an outage of the store.
const SNAPSHOT_AFTER: Duration = Duration::from_secs(3);
/// Long enough for a follower to take over when snapshots have to stand in for the journal again and again.
const SNAPSHOTS_APART: Duration = Duration::from_secs(20);
/// A store that has just come back takes the leader's writes too, within this time.
const TAKE_OVER_AFTER_PROBE: Duration = Duration::from_secs(4);
const PROBE_STANDS_FOR: Duration = Duration::from_secs(30);
/// A take-over may not help, and each one stalls the writes for a moment.
const TAKE_OVERS_APART: Duration = Duration::from_secs(600);
const MOST_SIGHTINGS: usize = 4096;

/// How old a write may be that the store lacks, before the cluster counts as not healthy.
pub fn allowance(journal_interval: Duration, snapshot_interval: Duration) -> Duration {
    let waits = if journal_interval.is_zero() { snapshot_interval } else { journal_interval };
    ALLOWANCE.saturating_add(waits.saturating_sub(Duration::from_secs(1)))
}

impl Settings {
    pub fn lag_allowance(&self) -> Duration {
        allowance(self.journal_interval, self.snapshot_interval)
    }

    /// A lag up to this is how backups work.
    fn usual_lag(&self) -> Duration {
        UPLOAD.saturating_add(if self.has_journal() { self.journal_interval } else { self.snapshot_interval })
    }
}

/// Which part of the journal a look must list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Audit {
    Nothing,
    /// What follows the segments that were listed before.
    New,
    /// All that follows the newest snapshot.
    Whole,
}

/// What a node says of the backups.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backlog {
    /// The age of the oldest write that the store was found to lack. None: this node has no member to judge by.
    pub lag: Option<Duration>,
    /// The lag is longer than usual, so the next look must be a full one.
    pub is_unusual: bool,
    /// It is past the allowance.
    pub is_behind: bool,
    /// This node leads, and is taking a snapshot or would take one for a lag.
    pub can_mend: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Lag {
    generation: Option<Generation>,
    /// What our member has applied and the store is not known to hold, each with when it was first seen. Oldest first.
    sightings: VecDeque<(Position, Duration)>,
    /// What the store could restore, as last known.
    stored: Option<Position>,
    /// The snapshot that `stored` was reached from.
    base: Option<Position>,
    /// When `stored` was last brought up to date, or could not be.
    judged_at: Duration,
    /// A listing has shown less than our own recorder says that it has stored.
    recorder_is_wrong: bool,
    was_serving: bool,
    whole_audit_at: Duration,
    whole_audit_is_due: bool,
    /// The lag was unusual at the last look, or at some time during the snapshot that is under way.
    was_unusual: bool,
    /// When this node last finished a snapshot during a lag.
    snapshot_at: Option<Duration>,
    /// Our recorder's last known end, and whether that has moved since the lag became unusual.
    recorded: Option<i64>,
    has_recorded: bool,
    /// How often the recorder has been told to start afresh.
    pub restarts: u32,
    probed_at: Option<Duration>,
    took_over_at: Option<Duration>,
}

impl Lag {
    /// The state after this observation.
    pub fn after(now: &Situation) -> Lag {
        let (mut lag, uptime) = (now.memory.lag.clone(), now.seen.uptime);
        let held = now.data().map(|data| data.generation);
        // While its etcd runs, it is judged even if the disk cannot be read.
        let generation = held.or(lag.generation.filter(|_| now.seen.running.is_some() || now.seen.disk.is_err()));
        if std::mem::replace(&mut lag.generation, generation) != generation {
            (lag.sightings, lag.stored, lag.recorder_is_wrong) = (VecDeque::new(), None, false);
        }
        lag.was_serving = now.is_serving();
        if lag.whole_audit_is_due && matches!(now.seen.audit, Some(Ok(_))) {
            lag.whole_audit_at = uptime;
        }
        lag.whole_audit_is_due = uptime >= lag.whole_audit_at + WHOLE_AUDIT_EVERY;
        let Some(generation) = generation else { return lag };
        lag.judge(now, generation);
        if let Some(probe) = now.own_probe() {
            // Only the leader knows how far the users have come.
            let users = now.seen.quorum.as_ref().and_then(|list| list.position).map_or(0, |position| position.users);
            lag.sight(Position { revision: probe.revision, users }, uptime);
        }
        let stored = lag.stored;
        lag.sightings.retain(|(seen, _)| stored.is_none_or(|it| seen.revision > it.revision || seen.users > it.users));
        let recorded = now.seen.tail.iter().flatten().map(|tail| tail.highest()).max();
        // One that has stepped over a gap may have nothing left to record. Started afresh, it would try the gap again.
        let is_up_to_date = now.own_probe().is_some_and(|probe| recorded >= Some(probe.revision));
        lag.has_recorded = lag.was_unusual && (lag.has_recorded || recorded > lag.recorded || is_up_to_date);
        lag.recorded = recorded.max(lag.recorded);
        // The store shows a snapshot a moment before its task ends.
        lag.was_unusual = lag.is_unusual(now) || lag.was_unusual && matches!(now.seen.task, Some(Task::Snapshot(..)));
        lag
    }

    fn sight(&mut self, position: Position, uptime: Duration) {
        let is_full = self.sightings.len() >= MOST_SIGHTINGS;
        match self.sightings.back_mut() {
            Some((last, _)) if *last == position => {}
            Some((last, _)) if is_full => *last = position,
            _ => self.sightings.push_back((position, uptime)),
        }
    }

    fn judge(&mut self, now: &Situation, generation: Generation) {
        let reach =
            |tail: &Tail, from: Position| Some(Position { revision: tail.reach(generation, from.revision)?, ..from });
        let recorded = |from: Position| now.seen.tail.iter().flatten().find_map(|tail| reach(tail, from));
        let Ok(store) = &now.seen.store else {
            self.stored =
                self.stored.map(|stored| recorded(stored).filter(|_| !self.recorder_is_wrong).unwrap_or(stored));
            self.judged_at = now.seen.uptime;
            return;
        };
        let base = backups::dependable_base(now, store, generation).map(|name| name.position);
        // The journal that leads on from an older snapshot may have a gap.
        if std::mem::replace(&mut self.base, base) > base {
            self.stored = None;
        }
        let found = match (base, &now.seen.audit) {
            (None, _) => None,
            (Some(base), _) if !now.settings.has_journal() => Some(base),
            (Some(base), Some(Ok(audit))) => {
                let listed = reach(audit, base).unwrap_or(base);
                self.recorder_is_wrong = recorded(base).is_some_and(|recorded| recorded > listed);
                Some(listed)
            }
            (Some(base), audit) => {
                let recorded = recorded(base).filter(|_| !self.recorder_is_wrong);
                let revision =
                    recorded.or(self.stored).map_or(base.revision, |known| known.revision.max(base.revision));
                self.stored = Some(Position { revision, ..base });
                if recorded.is_none() && audit.is_none() {
                    return;
                }
                self.stored
            }
        };
        (self.stored, self.judged_at) = (found, now.seen.uptime);
    }

    /// The oldest write that is not known to be stored, if it has had its time to get there by `uptime`.
    fn overdue(&self, uptime: Duration, settings: &Settings) -> Option<(Position, Duration)> {
        let time = UPLOAD.saturating_add(settings.journal_interval);
        self.sightings.front().copied().filter(|(_, at)| at.saturating_add(time) <= uptime)
    }

    fn age(&self, uptime: Duration, settings: &Settings) -> Duration {
        self.overdue(self.judged_at, settings).map_or(Duration::ZERO, |(_, at)| uptime.saturating_sub(at))
    }

    pub fn wants_leaders_word(&self, uptime: Duration, settings: &Settings) -> bool {
        self.overdue(uptime, settings).is_some()
    }

    /// `journalled` is how far the leader says that the journal has come. That can only bring a listing forward.
    pub fn audit(&self, uptime: Duration, journalled: Option<i64>, is_glance: bool, settings: &Settings) -> Audit {
        let is_in_doubt = |(oldest, at): (Position, Duration)| {
            journalled < Some(oldest.revision)
                || uptime.saturating_sub(at) >= settings.lag_allowance() - AUDIT_BEFORE_ALLOWANCE
                || !self.age(uptime, settings).is_zero()
        };
        match self.overdue(uptime, settings) {
            _ if !settings.has_journal() => Audit::Nothing,
            _ if self.whole_audit_is_due => Audit::Whole,
            // A node that does not serve must know the store's end before it starts etcd or believes a member list.
            _ if !self.was_serving && !is_glance || self.recorder_is_wrong => Audit::New,
            overdue if overdue.is_some_and(is_in_doubt) => Audit::New,
            _ => Audit::Nothing,
        }
    }

    pub fn note_snapshot(&mut self, uptime: Duration) {
        if self.was_unusual {
            self.snapshot_at = Some(uptime);
            self.restarts = self.restarts.wrapping_add(u32::from(!self.has_recorded));
        }
    }

    pub fn note_probe(&mut self, uptime: Duration) {
        self.probed_at = Some(uptime);
    }

    pub fn note_take_over(&mut self, uptime: Duration) {
        self.took_over_at = Some(uptime);
    }

    pub fn has_just_taken_over(&self, uptime: Duration) -> bool {
        self.took_over_at.is_some_and(|at| uptime < at + TAKE_OVERS_APART)
    }

    fn has_just_taken_snapshot(&self, uptime: Duration) -> bool {
        self.snapshot_at.is_some_and(|at| uptime < at + SNAPSHOTS_APART)
    }

    fn is_unusual(&self, now: &Situation) -> bool {
        self.age(now.seen.uptime, now.settings) >= now.settings.usual_lag()
    }

    fn stuck(&self, now: &Situation) -> Option<Condition> {
        Some(Condition::Stuck(now.leader()?, self.stored))
    }

    /// Each leader gets its own chance, and only while the store can be read.
    pub fn conditions(&self, now: &Situation) -> Vec<Condition> {
        let leader = now.leader().filter(|_| self.is_unusual(now) && now.seen.store.is_ok());
        leader.into_iter().flat_map(|leader| self.stuck(now).into_iter().chain([Condition::Lagging(leader)])).collect()
    }
}

pub(super) fn backlog(now: &Situation) -> Backlog {
    let lag = &now.memory.lag;
    let age = lag.age(now.seen.uptime, now.settings);
    let is_taking_one = matches!(now.seen.task, Some(Task::Snapshot(..)));
    let has_failed = [Task::SNAPSHOT, Action::COPY_RECORD].iter().any(|label| now.memory.failures_of(label) > 0);
    Backlog {
        lag: lag.generation.map(|_| age),
        is_unusual: lag.is_unusual(now),
        is_behind: age >= now.settings.lag_allowance(),
        can_mend: now.leads()
            && now.trusted().is_some()
            && !has_failed
            && (is_taking_one || !lag.has_just_taken_snapshot(now.seen.uptime)),
    }
}

fn lagging_for(now: &Situation) -> Duration {
    now.leader().map_or(Duration::ZERO, |leader| now.memory.held(&Condition::Lagging(leader)))
}

pub(super) fn calls_for_a_snapshot(now: &Situation) -> bool {
    lagging_for(now) >= SNAPSHOT_AFTER && !now.memory.lag.has_just_taken_snapshot(now.seen.uptime)
}

/// The follower acts, since the leader's supervisor may be what has failed. It first shows that it could do better.
pub(super) fn take_over(now: &Situation, cluster: &Cluster) -> Rule {
    let (lag, uptime) = (&now.memory.lag, now.seen.uptime);
    let is_fit = now.is_serving() && now.in_service() && history::is_ours(now) && consistency::may_back_up(now);
    let leader = now.leader().filter(|_| !now.leads()).and_then(|id| cluster.member(id));
    let (Some(leader), Some(own)) = (leader, now.seen.running) else { return PASS };
    if !is_fit || lagging_for(now).is_zero() || lag.has_just_taken_over(uptime) {
        return PASS;
    }
    // A probe from before this lag shows nothing: the store may have begun to refuse everyone since.
    let stands_for = PROBE_STANDS_FOR.min(lagging_for(now));
    let Some(probed_for) = lag.probed_at.map(|at| uptime.saturating_sub(at)).filter(|it| *it < stands_for) else {
        let is_due = now.seen.task.as_ref().is_none_or(Task::can_give_way)
            && now.memory.backing_off(Task::ProbeStore.label(), PROBE_STANDS_FOR).is_none();
        return if is_due { act(Action::Begin(Task::ProbeStore)) } else { PASS };
    };
    let stuck_for = lag.stuck(now).map_or(Duration::ZERO, |stuck| now.memory.held(&stuck));
    let has_had_its_chance = stuck_for >= TAKE_OVER_AFTER_PROBE && !now.seen.leader_can_mend
        || lagging_for(now) >= TAKE_OVER_AFTER_PROBE && backlog(now).is_behind;
    let action = Action::Ask(leader.seat.endpoint.clone(), Change::TakeLeadership(own));
    let may_ask = now.memory.backing_off(action.label(), PROBE_STANDS_FOR).is_none();
    if has_had_its_chance && probed_for >= TAKE_OVER_AFTER_PROBE && may_ask { act(action) } else { PASS }
}

pub(super) fn report(now: &Situation) -> Rule {
    if backlog(now).is_behind { wait(Wait::BackupsBehind { allowance: now.settings.lag_allowance() }) } else { PASS }
}
