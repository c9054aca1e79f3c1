//! What one run of the supervisor remembers between observations. Forgetting it only makes the node wait longer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::auxiliary::GateAnswer;
use super::conditions::{Condition, conditions};
use super::consistency::Comparison;
use super::defrag::Defragmented;
use super::history::{self, History};
use super::lag::Lag;
use super::older_disks::Older;
use super::retention::StoreClock;
use super::salvage::Salvaged;
use super::situation::{Situation, Standing, age};
use super::{Action, Audit, Change, JournalEnd, Observation, Outcome, Settings, Step, Task};
use crate::cluster::{Generation, Id, LocalState, Record, Rehearsal, Snapshot, SnapshotName, WriteTime};

/// A longer gap between two observations means that we were frozen or blind, and shows nothing about others.
const LONGEST_GAP: Duration = Duration::from_secs(20);
/// etcd counts as crash-looping until it has stayed up this long.
const STABLE_AFTER: Duration = Duration::from_secs(30);
/// After this many failures in a row, nobody waits for a task any longer.
pub(super) const ATTEMPTS: u32 = 3;
/// etcdutl shows no progress, so a running task counts as progress until it has run for this long.
const LONGEST_WORK: Duration = Duration::from_secs(30 * 60);
const ETCD: &str = "etcd";

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub count: u32,
    pub at: Duration,
    pub error: String,
}

#[derive(Clone, Debug, Default)]
pub struct Memory {
    uptime: Duration,
    timers: BTreeMap<Condition, Duration>,
    failures: BTreeMap<&'static str, Failure>,
    /// The newest record that was trusted. A node without data has nowhere else to keep it.
    record: Option<Record>,
    /// The member ids whose data this run has held. None of them is ever started on an empty directory again.
    pub(super) held_ids: BTreeSet<Id>,
    holding: Option<Id>,
    /// The generation, cluster and member of the last data that was seen here.
    pub(super) last_data: Option<(Generation, Id, Id)>,
    /// For each member whose removal etcd has applied: the applied index at which we first saw that.
    pub(super) absent_since: BTreeMap<Id, u64>,
    /// The last revision that our etcd showed, and as which member.
    pub(super) revision: Option<(Id, i64)>,
    pub(super) progress: u64,
    pub(super) sound: BTreeSet<Snapshot>,
    /// Each with whether it lies in the store of `recovery.restore-from`.
    damaged: BTreeSet<(SnapshotName, bool)>,
    /// Where the journal after a snapshot was found to be damaged.
    pub(super) journal_ends: BTreeMap<SnapshotName, JournalEnd>,
    /// The revision up to which this run has deleted each generation's journal.
    pub(super) trimmed: BTreeMap<Generation, i64>,
    /// The store was ours when we could last tell.
    pub(super) in_scope: bool,
    /// The record needed repair when we could last tell.
    pub(super) in_doubt: bool,
    /// The verdict on our data since etcd last failed: Some(None) is sound.
    pub(super) data_damage: Option<Option<String>>,
    /// The store has had what `member/` holds since etcd last ran.
    pub(super) salvaged: Option<Salvaged>,
    /// Why nothing can be had from `member/`.
    pub(super) unsalvageable: Option<String>,
    pub(super) rehearsal: Option<Rehearsal>,
    /// Our etcd's files are gone, and the store has been offered what it still held in memory.
    pub(super) rescued: bool,
    /// A snapshot has been taken since retention last finished or failed.
    pub(super) expiry_is_next: bool,
    /// The last snapshot failed. Only another shows whether the cause has passed.
    pub(super) snapshot_is_owed: bool,
    /// The last application of `init-acl` that succeeded.
    pub(super) declared: Option<Task>,
    /// The last one since our etcd started.
    pub(super) comparison: Option<Comparison>,
    /// The members that are known to be corrupt, and when the last of them was first seen to be.
    pub(super) corrupt: (BTreeSet<Id>, Option<Timestamp>),
    /// A snapshot of our etcd had damaged pages. Some(true): the leadership has been handed over for that.
    pub(super) damaged_pages: Option<bool>,
    pub(super) defragmented: Option<Defragmented>,
    /// The sequence of this node's last swap that failed. One that timed out can still land.
    pub(super) failed_swap: Option<u64>,
    /// The revision that this node last compacted to, and when.
    pub(super) compacted: Option<(i64, Duration)>,
    /// When this node last had the leadership moved.
    pub(super) moved_leader: Option<Duration>,
    pub(super) gate: Option<GateAnswer>,
    pub(super) lag: Lag,
    pub(super) history: History,
    pub(super) older: Option<Older>,
    /// The unsupervised members under whose ids another cluster has been seen to answer.
    pub(super) impostors: BTreeSet<Id>,
    pub(super) store_clock: StoreClock,
    /// When the last write in the generation that this node has built was made.
    pub(super) last_write: Option<WriteTime>,
    stopping: bool,
}

impl Memory {
    /// Whether the next look should ask the leader's supervisor how far the journal has come.
    pub fn wants_leaders_word(&self, uptime: Duration, settings: &Settings) -> bool {
        self.lag.wants_leaders_word(uptime, settings)
    }

    pub fn audit(&self, uptime: Duration, journalled: Option<i64>, is_glance: bool, settings: &Settings) -> Audit {
        self.lag.audit(uptime, journalled, is_glance, settings)
    }

    /// `seen` must have been through `screen`.
    pub fn note_observation(&mut self, seen: &Observation, settings: &Settings) {
        let situation = Situation::new(seen, self, settings);
        let (lag, older, gone_back) =
            (Lag::after(&situation), Older::after(&situation), history::has_gone_back(&situation));
        let conditions = [conditions(&situation), lag.conditions(&situation)].concat();
        let record = situation.trusted().filter(|record| self.record.as_ref() != Some(record)).cloned();
        let (in_scope, in_doubt) = match situation.standing {
            Standing::Trusted(..) => (true, false),
            Standing::OutOfScope(_) => (false, false),
            Standing::Doubted(_) => (self.in_scope, true),
            Standing::Unknown(_) => (self.in_scope, self.in_doubt),
        };
        let held = situation.data().map(|data| data.member);
        let last_data = situation.data().map(|data| (data.generation, data.cluster, data.member));
        let alarms = seen.quorum.as_ref().map(|_| super::consistency::alarms(&situation));
        let sizes = situation.own_probe().map(|probe| (probe.database_size, probe.database_in_use));
        let revision = seen.running.zip(situation.own_probe().map(|probe| probe.revision));
        let cluster = situation.trusted().and_then(|record| record.cluster.as_ref());
        let corrupt: Vec<Id> =
            cluster.iter().flat_map(|it| it.corrupt.iter().filter(|id| it.member(**id).is_some())).copied().collect();
        if let Some((record, list)) = situation.trusted().zip(seen.quorum.as_ref()) {
            let absent = record.members().iter().map(|member| member.id).filter(|id| list.member(*id).is_none());
            self.absent_since =
                absent.map(|id| (id, *self.absent_since.get(&id).unwrap_or(&list.applied_index))).collect();
        }

        let gap = seen.uptime.saturating_sub(self.uptime).min(LONGEST_GAP);
        let held_for = |condition: &Condition| self.timers.get(condition).map_or(Duration::ZERO, |held| *held + gap);
        self.timers = conditions.into_iter().map(|condition| (condition.clone(), held_for(&condition))).collect();
        if self.timers.get(&Condition::Working).is_some_and(|held| *held < LONGEST_WORK) || self.is_retrying_upload() {
            self.progress = self.progress.max(seen.uptime.as_secs());
        }
        (self.uptime, self.in_scope, self.in_doubt) = (seen.uptime, in_scope, in_doubt);
        self.record = record.or(self.record.take());
        (self.lag, self.older) = (lag, older);
        self.store_clock.note(seen);
        gone_back.into_iter().for_each(|history| self.note_history(history));
        self.held_ids.extend(held);
        self.last_data = last_data.or(self.last_data);
        // A volume may have been mounted over the data that these verdicts are about.
        if seen.disk.is_ok() && std::mem::replace(&mut self.holding, held) != held {
            (self.salvaged, self.data_damage, self.unsalvageable) = (None, None, None);
        }
        self.revision = revision.or(self.revision);
        // A clock that was ahead then would make each new snapshot seem to be from before.
        self.corrupt.1 = self.corrupt.1.map(|seen_at| seen_at.min(seen.time));
        for member in corrupt {
            if self.corrupt.0.insert(member) {
                self.corrupt.1 = Some(seen.time);
            }
        }
        if let Some(last) = self.comparison.as_mut().filter(|last| alarms.is_some() && last.alarms != alarms) {
            last.alarms = None;
        }
        if let Some(last) = &mut self.defragmented {
            last.sizes = last.sizes.or(sizes);
            last.in_vain *= u32::from(seen.quorum.is_none() || self.timers.contains_key(&Condition::QuotaFull));
        }
        if self.held(&Condition::EtcdUp) >= STABLE_AFTER {
            self.failures.remove(ETCD);
        }
        // An outage of the store says nothing about our data, and the last upload gets attempts of its own.
        if seen.store.is_err() && !seen.stopping || seen.stopping != self.stopping {
            self.failures.retain(|label, _| *label == ETCD);
        }
        self.stopping = seen.stopping;
    }

    fn note_history(&mut self, found: History) {
        match (&self.history, &found) {
            (History::Other(_), _) => return,
            // The members may have agreed before ours went wrong.
            (_, History::Other(_)) => self.comparison = None,
            _ => {}
        }
        self.history = found;
    }

    /// Takes note of how an action ended; for `Begin`, of how its task did.
    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome) {
        match (action, outcome) {
            (Action::Swap(next), Outcome::Failed(_)) => self.failed_swap = Some(next.sequence),
            (Action::Ask(_, Change::Disarm(_)), _) => self.comparison.iter_mut().for_each(|last| last.alarms = None),
            (Action::Ask(_, Change::MoveLeader(_)), _) => self.damaged_pages = self.damaged_pages.and(Some(true)),
            (Action::Begin(Task::Snapshot(..)), Outcome::Done) => {
                (self.expiry_is_next, self.damaged_pages, self.snapshot_is_owed) = (true, None, false);
                self.lag.note_snapshot(self.uptime);
            }
            (Action::Begin(Task::Snapshot(..)), Outcome::Failed(_)) => self.snapshot_is_owed = true,
            (_, Outcome::OtherHistory(evidence)) => self.note_history(History::Other(evidence.clone())),
            (Action::Begin(Task::CheckHistory { term, .. }), Outcome::Done) => {
                self.note_history(History::Ours { term: *term })
            }
            (Action::Begin(Task::ProbeStore), Outcome::Done) => self.lag.note_probe(self.uptime),
            (Action::Ask(_, Change::TakeLeadership(_)), Outcome::Done) => self.lag.note_take_over(self.uptime),
            (_, Outcome::Built(last_write)) => self.last_write = *last_write,
            (Action::Begin(Task::Snapshot(..)), Outcome::Damaged(damage)) => {
                self.damaged_pages.get_or_insert(false);
                return self.note_failure(action, damage);
            }
            (Action::Begin(Task::Expire(..)), _) | (Action::Begin(Task::Verify(_)), Outcome::Failed(_)) => {
                self.expiry_is_next = false
            }
            _ => {}
        }
        let damage = match outcome {
            Outcome::Failed(error) => return self.note_failure(action, error),
            Outcome::Damaged(why) | Outcome::UsersDamaged(why) | Outcome::Declined(why) => Some(why.clone()),
            Outcome::JournalEnds(end) => Some(end.to_string()),
            Outcome::Done
            | Outcome::Compared(_)
            | Outcome::Built(_)
            | Outcome::SalvagedInPart
            | Outcome::OtherHistory(_) => None,
        };
        self.failures.remove(action.label());
        match (action, damage) {
            (Action::StartEtcd(_), _) => {
                (self.salvaged, self.rescued, self.data_damage, self.unsalvageable) = (None, false, None, None);
                self.failures.remove(Task::SALVAGE);
                self.timers.remove(&Condition::EtcdUp);
                (self.comparison, self.damaged_pages, self.history) = (None, None, History::Unchecked);
            }
            (Action::SetAside(_), _) => self.failures.clear(),
            (Action::Ask(_, Change::MoveLeader(_)), _) => self.moved_leader = Some(self.uptime),
            (Action::Begin(Task::Gate), refusal) => self.gate = Some(GateAnswer { at: self.uptime, refusal }),
            (Action::Begin(Task::Snapshot(..)), _) => self.rescued = !self.timers.contains_key(&Condition::EtcdUp),
            (Action::Begin(Task::Salvage(task)), damage) => {
                let done = Salvaged { with_tail: task.with_tail, is_whole: *outcome == Outcome::Done };
                (self.salvaged, self.unsalvageable) = (damage.is_none().then_some(done), damage)
            }
            (Action::Begin(task @ Task::DeclareUsers { .. }), _) => self.declared = Some(task.clone()),
            (Action::Begin(Task::Compare(members, alarms)), _) => {
                let hashes = if let Outcome::Compared(hashes) = outcome { hashes.clone() } else { BTreeMap::new() };
                let asked: BTreeSet<Id> = members.iter().map(|(id, _)| *id).collect();
                let before = self.comparison.as_ref().map_or(0, |last| last.incomplete % ATTEMPTS);
                let incomplete = if hashes.len() < asked.len() { before + 1 } else { 0 };
                self.comparison =
                    Some(Comparison { alarms: Some(alarms.clone()), asked, hashes, at: self.uptime, incomplete });
            }
            (Action::Begin(Task::Compact(revision)), _) => self.compacted = Some((*revision, self.uptime)),
            (Action::Begin(Task::Defragment), _) => {
                let in_vain = self.defragmented.map_or(0, |last| last.in_vain) + 1;
                self.defragmented = Some(Defragmented { at: self.uptime, sizes: None, in_vain });
            }
            (Action::Begin(Task::CheckData), damage) => self.data_damage = Some(damage),
            (Action::Begin(Task::Build(claim, ..)), Some(_)) => {
                let Some(source) = &claim.source else { return };
                let snapshot = source.backup.snapshot.clone();
                match outcome {
                    Outcome::JournalEnds(end) => drop(self.journal_ends.insert(snapshot, end.clone())),
                    Outcome::UsersDamaged(_) => {
                        self.damaged.extend(claim.terms.users_from.clone().map(|it| (it, false)))
                    }
                    _ => drop(self.damaged.insert((snapshot, source.external))),
                }
            }
            (Action::Begin(Task::Rehearse(request, _)), error) => {
                self.rehearsal = Some(Rehearsal { request: request.id, error })
            }
            (Action::Begin(Task::Verify(snapshot)), None) => drop(self.sound.insert(snapshot.clone())),
            (Action::Begin(Task::Verify(snapshot)), Some(_)) => {
                self.damaged.insert((snapshot.name.clone(), false));
            }
            (Action::Begin(Task::Expire(expiry)), _) => {
                self.sound.retain(|sound| !expiry.snapshots.contains(sound));
                self.trimmed.extend(&expiry.journal);
            }
            _ => {}
        }
    }

    /// The newest record that this node holds, in memory or in its local state.
    pub fn newest_record<'a>(&'a self, state: Option<&'a LocalState>) -> Option<&'a Record> {
        match (self.record.as_ref(), state.map(|state| &state.record)) {
            (Some(seen), Some(saved)) if seen.deployment == saved.deployment && age(seen) > age(saved) => Some(seen),
            (seen, saved) => saved.or(seen),
        }
    }

    /// Takes note that etcd has ended without being told to.
    pub fn note_etcd_exit(&mut self, how: &str) {
        self.count_failure(ETCD, how);
    }

    fn note_failure(&mut self, action: &Action, error: &str) {
        self.count_failure(action.label(), error);
        let gives_up = self.failures_of(action.label()) >= ATTEMPTS;
        match action {
            Action::Begin(Task::Rehearse(request, _)) if gives_up => {
                self.rehearsal = Some(Rehearsal { request: request.id, error: Some(error.to_owned()) });
                self.failures.remove(action.label());
            }
            Action::Begin(Task::Snapshot(..)) if gives_up => {
                self.rescued = !self.timers.contains_key(&Condition::EtcdUp)
            }
            _ => {}
        }
    }

    /// A survivor whose upload fails still has the data, so recovery waits for it.
    fn is_retrying_upload(&self) -> bool {
        self.failures.contains_key(Task::SALVAGE) && !self.timers.contains_key(&Condition::Working)
    }

    fn count_failure(&mut self, label: &'static str, error: &str) {
        let count = self.failures_of(label).saturating_add(1);
        self.failures.insert(label, Failure { count, at: self.uptime, error: error.to_owned() });
    }

    pub(super) fn failures_of(&self, label: &str) -> u32 {
        self.failures.get(label).map_or(0, |failure| failure.count)
    }

    pub(super) fn failure(&self, label: &str) -> Option<&Failure> {
        self.failures.get(label)
    }

    pub(super) fn etcd_failure(&self) -> Option<&Failure> {
        self.failures.get(ETCD)
    }

    pub(super) fn last_error(&self, label: &str) -> Option<&str> {
        self.failures.get(label).map(|failure| failure.error.as_str())
    }

    /// The failure that it is too soon to try again after. The first retry is at once; then the pause doubles.
    pub(super) fn backing_off(&self, label: &str, longest: Duration) -> Option<&Failure> {
        self.failures.get(label).filter(|failure| {
            let pause = Duration::from_millis(250 << failure.count.min(16)).min(longest);
            failure.count > 1 && self.uptime < failure.at + pause
        })
    }

    pub(super) fn etcd_backing_off(&self) -> Option<&Failure> {
        self.backing_off(ETCD, Duration::from_secs(15))
    }

    /// A member that is rebuilt must not inherit the revision of its corrupt data.
    pub(super) fn revision_of(&self, member: Id) -> Option<i64> {
        self.revision.filter(|(of, _)| *of == member).map(|(_, revision)| revision)
    }

    pub(super) fn held(&self, condition: &Condition) -> Duration {
        self.timers.get(condition).copied().unwrap_or_default()
    }

    pub(super) fn is_damaged(&self, snapshot: &Snapshot, external: bool) -> bool {
        self.damaged.contains(&(snapshot.name.clone(), external))
    }

    /// The step as a sentence, with the error that its last attempt met.
    pub(super) fn reason(&self, step: &Step) -> String {
        match self.last_error(step.label()) {
            Some(error) => format!("{step} (last attempt: {error})"),
            None => step.to_string(),
        }
    }
}
