//! Verbs for scenarios that vary one situation: what holds a step back, and how long it takes to come.

use super::prelude::*;

/// `holds` is true of the scenario that `start` makes, and false after any one of the `changes`.
#[track_caller]
pub fn each_prevents(
    start: impl Fn() -> Scenario,
    holds: impl Fn(&mut Scenario) -> bool,
    changes: &[fn(&mut Scenario)],
) {
    assert!(holds(&mut start()), "it does not hold at the start, where the step is: {}", start().step());
    let in_vain: Vec<usize> = (0..changes.len()).filter(|index| holds(start().with(changes[*index]))).collect();
    assert!(in_vain.is_empty(), "it still holds after the changes {in_vain:?}, counted from 0");
}

/// The scenario as `change` leaves it.
pub fn prepared(mut scenario: Scenario, change: impl FnOnce(&mut Scenario)) -> Scenario {
    change(&mut scenario);
    scenario
}

/// Three healthy voters. `a` leads, and has checked the history.
pub fn a_leader() -> Scenario {
    prepared(three_voters(), |it| _ = it.leading().is_healthy())
}

impl Scenario {
    /// Whether the next step is an action of this kind.
    pub fn would(&mut self, kind: ActionKind) -> bool {
        matches!(self.step(), Step::Act(action) if action.kind() == kind)
    }

    /// Whether the next step replaces the record, with an event that has these words.
    pub fn would_record(&mut self, words: &str) -> bool {
        matches!(self.step(), Step::Act(Action::Swap(record)) if record.event.text.contains(words))
    }

    /// Time passes, second by second, until `holds` does. None: it has not within an hour.
    pub fn seconds_until(&mut self, holds: impl Fn(&mut Scenario) -> bool) -> Option<u64> {
        (0..=3600).find(|second| holds(self.after_seconds(u64::from(*second > 0))))
    }

    pub fn seconds_until_it_would(&mut self, kind: ActionKind) -> Option<u64> {
        self.seconds_until(|it| it.would(kind))
    }

    /// The record gives the member this role. etcd has not applied a change that is under way.
    pub fn is_recorded_as(&mut self, id: Id, role: Role) -> &mut Self {
        self.member(id).role = role;
        let entry = listed(self.member(id));
        *self.members.iter_mut().find(|member| member.id == id).expect("etcd lacks this member") = entry;
        self
    }

    pub fn recorded_as_corrupt(&mut self, id: Id) -> &mut Self {
        self.with(|it| _ = it.cluster().corrupt.insert(id))
    }

    pub fn recorded_as_dismissed(&mut self, id: Id) -> &mut Self {
        self.with(|it| _ = it.record().dismissed.insert(id.to_string()))
    }

    pub fn recorded_as_joiner(&mut self, id: Id) -> &mut Self {
        self.with(|it| it.cluster().joiner = Some(Joiner { node: node(id), boot: Id(1) }))
    }

    /// An operator asks for the newest snapshot to be restored. The request stands for a day.
    pub fn restore_is_pending(&mut self) -> &mut Self {
        let backup = self.store.catalog.snapshots.last().unwrap().name.clone().into();
        let expires = self.seen.time + Duration::from_secs(86_400);
        let request = RestoreRequest { id: Id(5), backup, expires, by: None, ends_leases: false, keeps_users: false };
        self.with(|it| it.record().restore = Some(request))
    }

    pub fn applies_up_to(&mut self, revision: i64) -> &mut Self {
        self.all_say(|probe| probe.revision = revision)
    }

    pub fn etcd_raises(&mut self, kind: AlarmKind, member: Id) -> &mut Self {
        self.all_say(|probe| probe.alarms.push(Alarm { kind, member }))
    }

    /// The next step compares the members, and they give these hashes.
    #[track_caller]
    pub fn finds_hashes(&mut self, hashes: &[(Id, u32)]) -> &mut Self {
        self.tries(ActionKind::Compare, Outcome::Compared(hashes.iter().copied().collect()))
    }
}
