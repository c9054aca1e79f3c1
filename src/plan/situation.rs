//! Questions about an observation that several rules ask. The first: may the stored record be believed?

use std::time::Duration;

use super::conditions::Condition;
use super::{
    Action, Alarm, Files, Listing, Memory, Observation, Probe, Rule, Settings, Step, StoreView, Task, Wait, act,
    adoption, eco, wait,
};
use crate::cluster::{
    Cluster, Event, EventKind, Holding, Id, LocalState, Member, OwnData, Phase, Record, Report, Role,
};

/// A cloud may briefly lack an instance in its answers, so only this long an absence means "detached".
const UNLISTED_FOR: Duration = Duration::from_secs(30);

pub(super) enum Standing<'a> {
    Unknown(Wait),
    OutOfScope(Wait),
    /// The record is missing, garbled, or older than something that we know. It is replaced, never acted on.
    Doubted(&'a StoreView),
    Trusted(&'a StoreView, &'a Record),
}

pub(super) struct Situation<'a> {
    pub seen: &'a Observation,
    pub memory: &'a Memory,
    pub settings: &'a Settings,
    pub standing: Standing<'a>,
    /// The newest record that this node holds, on disk or in memory.
    pub held: Option<&'a Record>,
}

impl<'a> Situation<'a> {
    pub fn new(seen: &'a Observation, memory: &'a Memory, settings: &'a Settings) -> Self {
        let held = memory.newest_record(seen.disk.as_ref().ok().and_then(|disk| disk.state.as_ref()));
        let standing = standing(seen, held, settings);
        // A disk may come from another deployment. What it remembers must never repair our record.
        let held = held.filter(|held| match (&standing, &seen.scope) {
            (Standing::Trusted(store, _) | Standing::Doubted(store), Ok(scope)) => {
                store.deployment().map_or(held.scope.name == scope.name, |ours| ours == held.deployment)
            }
            _ => true,
        });
        Situation { seen, memory, settings, standing, held }
    }

    pub fn trusted(&self) -> Option<&'a Record> {
        match self.standing {
            Standing::Trusted(_, record) => Some(record),
            _ => None,
        }
    }

    /// The newest word on our own data. A record that has moved to another scope still tells us to stop.
    pub fn newest_record(&self) -> Option<&'a Record> {
        let stored = self.seen.store.as_ref().ok().and_then(|store| store.record.valid());
        let moved_on = stored.zip(self.held).filter(|(stored, held)| {
            matches!(self.standing, Standing::OutOfScope(_) | Standing::Unknown(_))
                && stored.deployment == held.deployment
                && age(stored) > age(held)
        });
        self.trusted().or(moved_on.map(|(stored, _)| stored)).or(self.held)
    }

    pub fn may_write(&self) -> bool {
        matches!(self.standing, Standing::Trusted(..) | Standing::Doubted(_))
    }

    pub fn state(&self) -> Option<&'a LocalState> {
        self.seen.disk.as_ref().ok()?.state.as_ref()
    }

    pub fn data(&self) -> Option<&'a OwnData> {
        self.state()?.data.as_ref()
    }

    pub fn has_whole_data(&self) -> bool {
        self.data().is_some() && self.seen.disk.as_ref().is_ok_and(|disk| disk.files == Files::Whole)
    }

    /// The member whose data this node holds, and may still run.
    pub fn own_member<'c>(&self, cluster: &'c Cluster) -> Option<&'c Member> {
        let state = self.state().filter(|state| state.owner.name == self.seen.me.name)?;
        let data =
            state.data.as_ref().filter(|data| data.generation == cluster.generation && data.retired.is_none())?;
        cluster.member(data.member).filter(|member| !cluster.is_lost(member))
    }

    /// The member that the record places at this node's name and address, whether or not its data is here.
    pub fn seated_here<'c>(&self, cluster: &'c Cluster) -> Option<&'c Member> {
        let me = &self.seen.me;
        cluster
            .not_lost()
            .find(|member| member.boot.is_some() && member.seat.name == me.name && member.seat.endpoint == me.endpoint)
    }

    /// Whether this node can speak for the member's data: it has the member's seat, or has moved and taken the data.
    pub fn answers_for(&self, cluster: &Cluster, member: &Member) -> bool {
        let name = &self.seen.me.name;
        let holds_it = self.state().is_some_and(|state| state.owner.name == *name && member.seat.name == *name)
            && self.data().is_some_and(|data| data.generation == cluster.generation && data.member == member.id);
        holds_it || self.seated_here(cluster).is_some_and(|seated| seated.id == member.id)
    }

    /// The mount that our member's data was on, if the data is not here and the directory now lies on another.
    pub fn missing_mount(&self) -> Option<&'a str> {
        let copy = self.seen.store.as_ref().ok().and_then(|store| store.record_copy.as_ref());
        let member = self.seated_here(self.newest_record().or(copy)?.cluster.as_ref()?)?;
        let data_is_here = self.data().is_some_and(|data| data.member == member.id);
        (!data_is_here && member.seat.mount != self.seen.me.mount).then_some(&member.seat.mount)
    }

    pub fn own_probe(&self) -> Option<&'a Probe> {
        self.seen.probes.get(&self.seen.running?)
    }

    pub fn is_serving(&self) -> bool {
        self.seen.quorum.as_ref().is_some_and(|list| Some(list.from) == self.seen.running)
    }

    pub fn leader(&self) -> Option<Id> {
        self.seen.probes.get(&self.seen.quorum.as_ref()?.from)?.leader
    }

    pub fn leads(&self) -> bool {
        self.is_serving() && self.leader() == self.seen.running
    }

    /// As the member that gave the member list has them.
    pub fn alarms(&self) -> impl Iterator<Item = Alarm> {
        let probe = self.seen.quorum.as_ref().and_then(|list| self.seen.probes.get(&list.from));
        probe.into_iter().flat_map(|probe| probe.alarms.iter().copied())
    }

    fn cluster(&self) -> Option<&'a Cluster> {
        self.newest_record()?.cluster.as_ref()
    }

    /// Our data disagrees with the majority's.
    pub fn is_corrupt(&self) -> bool {
        self.cluster().zip(self.data()).is_some_and(|(cluster, data)| cluster.corrupt.contains(&data.member))
    }

    pub fn has_defrag_turn(&self) -> bool {
        self.seen.running.is_some() && self.cluster().is_some_and(|cluster| cluster.defragmenting == self.seen.running)
    }

    pub fn is_healthy(&self, member: Id) -> bool {
        self.seen.probes.get(&member).is_some_and(|probe| probe.leader.is_some())
    }

    /// Only this node's own list can make it leave: another node's may be stale, or wrong.
    pub fn is_leaving(&self) -> bool {
        let name = &self.seen.me.name;
        let listing = self.seen.fleet.as_ref().ok().and_then(|fleet| fleet.instance(name)).map(|me| me.listing);
        listing == Some(Listing::Excluded)
            || self.seen.notices.disk_is_doomed()
            || self.memory.held(&Condition::Unlisted) >= UNLISTED_FOR
            || self.newest_record().is_some_and(|record| record.dismissed.contains(name))
    }

    /// Why this node may not become a member. It must have been seen running, or "forgotten" would prove nothing.
    pub fn unfit(&self) -> Option<Wait> {
        match &self.seen.fleet {
            _ if self.is_leaving() => Some(Wait::Left),
            Err(error) => Some(Wait::Cloud(error.clone())),
            Ok(fleet) => {
                fleet.instance(&self.seen.me.name).is_none_or(|me| me.endpoint.is_none()).then_some(Wait::NotListed)
            }
        }
    }

    pub fn in_service(&self) -> bool {
        let active = self.newest_record().filter(|record| record.phase == Phase::Active);
        let member = active.and_then(|record| self.own_member(record.cluster.as_ref()?));
        let is_being_adopted = self.seen.strangers.data.is_some();
        (is_being_adopted || member.is_some_and(|member| matches!(member.role, Role::Voter | Role::Promoting))) && self.seen.running.is_some()
            && !self.seen.stopping
            && !self.is_leaving()
            && !self.is_corrupt()
            && !super::consistency::is_outvoted(self)
            // Without the store the turn cannot be given back, and nothing is begun either.
            && !(self.has_defrag_turn() && (self.trusted().is_some() || self.seen.task == Some(Task::Defragment)))
    }

    pub fn stored_report(&self, node: &str) -> Option<&'a Report> {
        self.seen.store.as_ref().ok()?.reports.get(node)
    }

    /// What a node says right now, provided that this run of it has also reported to our store.
    pub fn fresh_report(&self, node: &str) -> Option<&'a Report> {
        self.seen.live.get(node).filter(|live| self.stored_report(node).is_some_and(|stored| stored.boot == live.boot))
    }

    pub fn quiet(&self, node: &str) -> Condition {
        let progress = self.stored_report(node).map_or(0, |report| report.progress);
        Condition::Quiet(self.trusted().and_then(Record::generation), node.to_owned(), progress)
    }

    pub fn event(&self, kind: EventKind, text: String) -> Event {
        Event { kind, time: self.seen.time, by: self.seen.me.name.clone(), text, reason: None }
    }

    pub fn swap(&self, record: &Record, kind: EventKind, text: String, change: impl FnOnce(&mut Record)) -> Rule {
        let mut next = record.next(self.event(kind, text));
        change(&mut next);
        act(Action::Swap(Box::new(next)))
    }

    pub fn swap_members(&self, record: &Record, text: String, change: impl FnOnce(&mut Cluster)) -> Rule {
        self.swap(record, EventKind::Membership, text, |next| {
            if let Some(cluster) = &mut next.cluster {
                change(cluster);
            }
        })
    }

    pub fn save(&self, record: &Record, data: Option<OwnData>) -> Rule {
        // A disk from another instance keeps its owner's name for as long as it holds that owner's data.
        let owner = self.state().filter(|state| state.data.is_some() && state.owner.name != self.seen.me.name);
        let owner = owner.map_or(&self.seen.me, |state| &state.owner).clone();
        act(Action::SaveState(Box::new(LocalState { owner, record: record.clone(), data })))
    }

    /// Stops this node's member for good: on disk first, so that no restart can bring it back.
    pub fn retire(&self, record: &Record, why: &str) -> Rule {
        self.save(record, self.data().map(|data| OwnData { retired: Some(why.to_owned()), ..data.clone() }))
    }

    /// Begins a task that the node cannot go on without.
    pub fn begin(&self, task: Task) -> Rule {
        match self.memory.backing_off(task.label(), Duration::from_secs(10)) {
            Some(failure) => wait(Wait::BackingOff { after: format!("{task} failed: {}", failure.error) }),
            None => act(Action::Begin(task)),
        }
    }

    pub fn report(&self, step: &Step) -> Report {
        let held_back = self.seen.running.is_none() && !matches!(step, Step::Act(Action::StartEtcd(_)));
        let has_retired = self.data().is_some_and(|data| data.retired.is_some());
        let data = match (self.data(), &self.seen.disk) {
            (Some(data), _) if !data.provisional => {
                let OwnData { generation, member, uploaded, uploaded_whole, .. } = *data;
                Holding::Data { generation, member, uploaded, uploaded_whole }
            }
            _ if adoption::overlooked(self).is_some() => Holding::Unknown,
            (_, Ok(disk))
                if (disk.state.is_some() || disk.files == Files::Missing) && self.missing_mount().is_none() =>
            {
                Holding::Nothing
            }
            _ => Holding::Unknown,
        };
        let revision = match data {
            Holding::Data { member, .. } => self.memory.revision_of(member),
            _ => self.memory.revision.map(|(_, revision)| revision),
        };
        Report {
            name: self.seen.me.name.clone(),
            boot: self.seen.boot,
            deployment: self.held.map(|record| record.deployment),
            sequence: self.held.map_or(0, |record| record.sequence),
            data,
            etcd_running: self.seen.running.is_some(),
            serving: self.is_serving(),
            revision: revision.filter(|_| self.seen.quorum.is_none()),
            progress: self.memory.progress,
            rehearsal: self.memory.rehearsal.clone(),
            user: self.settings.user.clone(),
            older_disk: self.memory.older.map(|older| older.report(held_back)),
            log_end: self.seen.contents.filter(|_| has_retired).map(|contents| contents.log_end),
            reason: self.memory.reason(step),
        }
    }
}

/// Orders the records of one deployment.
pub(super) fn age(record: &Record) -> (u32, u64) {
    (record.generation_number(), record.sequence)
}

pub(super) fn all_reports<'a>(seen: &'a Observation, store: &'a StoreView) -> impl Iterator<Item = &'a Report> {
    let ours = store.deployment();
    let is_ours = move |report: &&Report| ours.zip(report.deployment).is_none_or(|(ours, theirs)| ours == theirs);
    store.reports.values().chain(seen.live.values()).filter(is_ours)
}

fn standing<'a>(seen: &'a Observation, held: Option<&Record>, settings: &Settings) -> Standing<'a> {
    let (store, scope) = match (&seen.store, &seen.scope) {
        (Err(error), _) => return Standing::Unknown(Wait::Store(error.clone())),
        (_, Err(error)) => return Standing::Unknown(Wait::Cloud(error.clone())),
        (Ok(store), Ok(scope)) => (store, scope),
    };
    if let Some(reason) = eco::may_still_run(seen, store, settings).filter(|_| held.is_none()) {
        return Standing::Unknown(reason);
    }
    // A record that was rolled back may name none of today's addresses, so a newer copy of ours counts too.
    let stored = store.record.valid();
    if let Some(record) = store.record_copy.as_ref().or(stored) {
        let newer = held.filter(|held| held.deployment == record.deployment && age(held) > age(record));
        let listed = || seen.fleet.iter().flat_map(|fleet| fleet.endpoints()).chain([&seen.me.endpoint]);
        if !newer.into_iter().chain([record]).any(|record| record.admits(scope, listed())) {
            return Standing::OutOfScope(Wait::OutOfScope {
                theirs: record.scope.clone().into(),
                ours: scope.clone().into(),
            });
        }
    }
    let Some(record) = stored else { return Standing::Doubted(store) };
    let held = held.filter(|held| store.deployment().is_none_or(|ours| ours == held.deployment));
    let outdated = store.needs_evidence()
        || held.is_some_and(|held| {
            held.sequence > record.sequence || held.generation_number() > record.generation_number()
        })
        || all_reports(seen, store).any(|report| {
            report.sequence > record.sequence
                || report.generation().is_some_and(|it| it.number > record.generation_number())
        });
    if outdated { Standing::Doubted(store) } else { Standing::Trusted(store, record) }
}
