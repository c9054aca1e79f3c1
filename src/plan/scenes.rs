//! Single decisions that the simulator seldom comes to. Each test sets a scene for node `a`, one of three members.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::*;
use crate::cluster::{
    Catalog, Holding, Id, LocalState, LogEnd, Member, OwnData, Position, Reached, Role, Seat, Snapshot, SnapshotName,
    Tail, Version, format,
};

const A: Id = Id(1);
const B: Id = Id(2);
const C: Id = Id(3);
const OUR_END: LogEnd = LogEnd { term: 2, index: 20 };

struct Scene {
    record: Record,
    data: Option<OwnData>,
    reports: BTreeMap<String, Report>,
    catalog: Catalog,
    aside: Vec<Option<Reached>>,
    seen: Observation,
    memory: Memory,
    disk_fails: bool,
}

fn settings() -> Settings {
    Settings {
        check_interval: Duration::from_secs(5),
        unhealthy_member_ttl: Duration::from_secs(30),
        snapshot_interval: Duration::from_secs(1800),
        snapshot_ttl: Duration::from_secs(86_400),
        keep: Keep::default(),
        journal_interval: Duration::from_secs(1),
        verify_interval: Duration::ZERO,
        recovery_wait: Duration::from_secs(60),
        manual_recovery: false,
        etcd: Version { minor: 6, patch: 18 },
        defrag_is_safe: true,
        upkeep: Upkeep::default(),
        quota: 1 << 30,
        largest_request: 1 << 20,
        declares_users: false,
        user: None,
        replace_unhealthy: false,
        joins: false,
        auxiliary_threshold: 3,
        has_auxiliary_gate: false,
    }
}

impl Scene {
    /// Our etcd is stopped at revision 100, and nobody else answers.
    fn new(phase: Phase) -> Scene {
        let mut record: Record = format::decode(include_bytes!("../../tests/formats/3/cluster.json")).unwrap();
        record.phase = phase;
        let cluster = record.cluster.as_mut().unwrap();
        let first = cluster.members[0].clone();
        let seat = |name: &str| Seat { name: name.to_owned(), ..first.seat.clone() };
        let member = |(id, name)| Member { id, seat: seat(name), ..first.clone() };
        (cluster.members, cluster.first_revision) = ([(A, "a"), (B, "b"), (C, "c")].map(member).into(), 1);
        let data = OwnData { etcd_minor: Some(6), ..OwnData::new(cluster.generation, cluster.id, A) };
        let contents = Contents {
            cluster: cluster.id,
            member: A,
            applied_revision: 100,
            highest_revision: 100,
            log_end: OUR_END,
            has_tail: false,
        };
        let seen = Observation {
            uptime: Duration::ZERO,
            time: record.event.time,
            random: Id(7),
            me: seat("a"),
            boot: Id(8),
            stopping: false,
            scope: Ok(record.scope.clone()),
            fleet: Err(String::new()),
            notices: Notices::default(),
            store: Err(String::new()),
            external: None,
            tail: None,
            audit: None,
            leader_can_mend: false,
            disk: Err(String::new()),
            contents: Some(contents),
            strangers: Strangers::default(),
            running: None,
            task: None,
            probes: BTreeMap::new(),
            quorum: None,
            applied: None,
            impostors: BTreeSet::new(),
            auth_on: None,
            live: BTreeMap::new(),
        };
        Scene {
            record,
            data: Some(data),
            reports: BTreeMap::new(),
            catalog: Catalog::default(),
            aside: Vec::new(),
            seen,
            memory: Memory::default(),
            disk_fails: false,
        }
    }

    /// Our member is lost, and its log ends in three writes that it does not know to be committed.
    fn with_a_tail(phase: Phase) -> Scene {
        let mut scene = Scene::new(phase);
        scene.cluster().lost.insert(A);
        scene.data.as_mut().unwrap().retired = Some("it has stopped".to_owned());
        scene.seen.contents = scene.seen.contents.map(|it| Contents { highest_revision: 103, has_tail: true, ..it });
        scene
    }

    /// Our etcd leads at revision 100, and the backups have been found to be its past.
    fn leading() -> Scene {
        let mut scene = Scene::new(Phase::Active);
        scene.seen.running = Some(A);
        scene.answer_from(A, 100);
        scene.check_history();
        scene
    }

    fn check_history(&mut self) {
        let Step::Act(action @ Action::Begin(Task::CheckHistory { .. })) = self.decide().step else {
            panic!("the history is not checked")
        };
        self.memory.note_outcome(&action, &Outcome::Done);
    }

    /// The store's journal reaches this revision.
    fn list_journal_to(&mut self, revision: i64) {
        let stored = Tail { resumed_at: revision, ..Tail::new(self.cluster().generation, 1, Vec::new()) };
        self.seen.audit = Some(Ok(stored.into()));
    }

    fn starts_etcd(&mut self) -> bool {
        matches!(self.decide().step, Step::Act(Action::StartEtcd(_)))
    }

    fn cluster(&mut self) -> &mut Cluster {
        self.record.cluster.as_mut().unwrap()
    }

    fn report(&mut self, name: &str, member: Id, uploaded: bool, log_end: Option<LogEnd>) -> Report {
        let data = Holding::Data { generation: self.cluster().generation, member, uploaded, uploaded_whole: uploaded };
        let report = Report { name: name.to_owned(), data, log_end, revision: None, ..self.decide().report };
        self.reports.insert(name.to_owned(), report.clone());
        report
    }

    fn answer_from(&mut self, from: Id, revision: i64) {
        self.seen.probes.insert(from, Probe { leader: Some(from), revision, ..Probe::default() });
        self.seen.quorum = Some(MemberList { from, applied_index: 1, revision, members: Vec::new(), position: None });
    }

    fn decide(&mut self) -> Decision {
        let state = LocalState { owner: self.seen.me.clone(), record: self.record.clone(), data: self.data.clone() };
        let files = if self.data.is_some() { Files::Whole } else { Files::Missing };
        let disk = Disk { state: Some(state), files, aside: self.aside.clone() };
        self.seen.disk = if self.disk_fails { Err("I/O error".to_owned()) } else { Ok(disk) };
        self.seen.store = Ok(StoreView {
            reports: self.reports.clone(),
            catalog: self.catalog.clone(),
            record: Stored::Valid(Box::new(self.record.clone())),
            last_written: None,
            record_copy: None,
            has_history: true,
            eco_writer: None,
        });
        self.memory.screen(&mut self.seen);
        self.memory.note_observation(&self.seen, &settings());
        plan(&self.seen, &self.memory, &settings())
    }

    /// Lets each upload end so. Returns whether each was with the tail, and what then becomes of our data.
    fn wind_up(&mut self, outcome: &Outcome) -> (Vec<bool>, Option<Aside>) {
        let mut uploads = Vec::new();
        for _ in 0..10 {
            let Step::Act(action) = self.decide().step else { break };
            match &action {
                Action::Begin(Task::Salvage(task)) => uploads.push(task.with_tail),
                Action::SaveState(state) => self.data = state.data.clone(),
                Action::SetAside(aside) => return (uploads, Some(*aside)),
                _ => break,
            }
            self.memory.note_outcome(&action, if let Action::Begin(_) = action { outcome } else { &Outcome::Done });
        }
        (uploads, None)
    }

    fn until_replaced(&mut self, revision: i64) -> Option<Aside> {
        Some(Aside::UntilReplaced(Reached { generation: self.cluster().generation, revision }))
    }
}

#[test]
fn a_tail_is_applied_only_if_no_better_log_has_been_uploaded() {
    for (theirs, with_tail) in [(LogEnd { term: 3, index: 18 }, false), (LogEnd { term: 2, index: 19 }, true)] {
        let mut scene = Scene::with_a_tail(Phase::Recovering);
        scene.cluster().lost.extend([B, C]);
        scene.report("b", B, true, Some(theirs));
        assert_eq!(scene.wind_up(&Outcome::Done), (vec![with_tail], Some(Aside::Stored)));
    }
}

#[test]
fn a_doomed_disk_gives_way_to_a_better_log_and_not_to_a_silent_member() {
    for (theirs, with_tail) in [(Some(LogEnd { term: 3, index: 18 }), false), (None, true)] {
        let mut scene = Scene::with_a_tail(Phase::Recovering);
        scene.seen.notices.interruption = true;
        scene.report("b", B, false, theirs);
        assert_eq!(scene.wind_up(&Outcome::Done).0, [with_tail]);
    }
}

#[test]
fn a_tail_waits_for_a_voter_that_has_no_supervisor_yet() {
    let mut scene = Scene::with_a_tail(Phase::Active);
    scene.cluster().lost.insert(B);
    scene.cluster().members[2].boot = None;
    assert_eq!(scene.wind_up(&Outcome::Done), (vec![false], None));
}

#[test]
fn data_that_has_served_another_history_fills_no_gap_in_the_journal() {
    let mut scene = Scene::leading();
    scene.list_journal_to(101);
    scene.decide();
    (scene.seen.stopping, scene.seen.running, scene.seen.quorum) = (true, None, None);
    scene.seen.probes.clear();
    let Step::Act(Action::Begin(Task::Salvage(task))) = scene.decide().step else { panic!("nothing is uploaded") };
    assert_eq!(task.destinations(&Relation::Unknown), [task.generation.diverged()]);
    assert_eq!(task.destinations(&Relation::Extends), [task.generation, task.generation.diverged()]);
}

#[test]
fn data_that_was_uploaded_in_part_stays_until_its_replacement_holds_as_much() {
    let mut scene = Scene::with_a_tail(Phase::Recovering);
    scene.cluster().lost.extend([B, C]);
    assert_eq!(scene.wind_up(&Outcome::SalvagedInPart), (vec![true], scene.until_replaced(103)));
}

#[test]
fn a_tail_waits_until_the_others_have_a_quorum_or_are_lost() {
    let waiting = || {
        let mut scene = Scene::with_a_tail(Phase::Active);
        assert_eq!(scene.wind_up(&Outcome::Done), (vec![false], None));
        scene
    };
    let mut scene = waiting();
    scene.answer_from(B, 101);
    assert_eq!(scene.wind_up(&Outcome::Done), (vec![], scene.until_replaced(101)));

    let mut scene = waiting();
    scene.cluster().lost.extend([B, C]);
    scene.record.phase = Phase::Recovering;
    assert_eq!(scene.wind_up(&Outcome::Done), (vec![true], Some(Aside::Stored)));
}

#[test]
fn a_rebuilt_member_does_not_judge_the_cluster_by_its_corrupt_revision() {
    let mut scene = Scene::new(Phase::Active);
    scene.seen.running = Some(A);
    scene.answer_from(A, 5000);
    scene.decide();

    let new = Id(4);
    (scene.cluster().members[0].id, scene.data.as_mut().unwrap().member) = (new, new);
    (scene.seen.running, scene.seen.contents, scene.seen.quorum) = (None, None, None);
    scene.seen.probes.clear();
    assert_eq!(scene.decide().report.revision, None);
    scene.answer_from(B, 100);
    scene.decide();
    assert!(scene.seen.quorum.is_some());
}

#[test]
fn impostors_are_not_recorded_again_once_a_member_serves() {
    let mut scene = Scene::new(Phase::Active);
    (scene.data, scene.seen.contents) = (None, None);
    scene.cluster().members.remove(0);
    (scene.cluster().members[1].boot, scene.cluster().first_revision) = (None, 100);
    let recorded = |decision: Decision| match decision.step {
        Step::Act(Action::Swap(record)) => record.cluster.unwrap().impostors,
        _ => BTreeSet::new(),
    };
    scene.answer_from(C, 50);
    assert_eq!(recorded(scene.decide()), [C].into());

    let serving = Report { serving: true, ..scene.report("b", B, false, None) };
    scene.seen.live.insert("b".to_owned(), serving);
    scene.decide();
    scene.seen.live.clear();
    assert_eq!(recorded(scene.decide()), [].into());
}

#[test]
fn an_older_disk_that_cannot_be_read_still_keeps_another_from_starting() {
    let older = || {
        let mut scene = Scene::new(Phase::Active);
        scene.list_journal_to(200);
        assert!(!scene.starts_etcd(), "it has not yet told the others");
        scene
    };
    let mut first = older();
    assert!(first.starts_etcd());
    (first.seen.running, first.disk_fails) = (Some(A), true);
    let report = Report { name: "b".to_owned(), ..first.decide().report };

    let mut second = older();
    second.seen.live.insert("b".to_owned(), report);
    assert!(!second.starts_etcd());
}

#[test]
fn an_idle_node_notices_that_the_snapshot_after_a_gap_has_gone() {
    let mut scene = Scene::leading();
    let (generation, time) = (scene.cluster().generation, scene.seen.time);
    let snapshot = |revision| {
        let name = SnapshotName::new(generation, Position::new(revision, 1, false), time, "b");
        Snapshot { name, size: 1, tag: String::new(), stored: time }
    };
    let mut is_behind_with = |revisions: &[i64]| {
        scene.catalog.snapshots = revisions.iter().copied().map(snapshot).collect();
        let look = |_| {
            scene.seen.uptime += Duration::from_secs(5);
            let lists = scene.memory.audit(scene.seen.uptime, Some(100), false, &settings()) != Audit::Nothing;
            scene.seen.audit = lists.then(|| Ok(Tail::new(generation, revisions[0], Vec::new()).into()));
            scene.decide().backlog.is_behind
        };
        (0..7).map(look).collect::<Vec<_>>()[6]
    };
    assert!(!is_behind_with(&[100, 50]));
    assert!(is_behind_with(&[50]));
}

#[test]
fn the_whole_journal_is_listed_again_after_six_minutes() {
    let mut scene = Scene::leading();
    for (seconds, is_whole) in [(359, false), (360, true)] {
        scene.seen.uptime = Duration::from_secs(seconds);
        scene.decide();
        assert_eq!(scene.memory.audit(scene.seen.uptime, Some(100), false, &settings()) == Audit::Whole, is_whole);
    }
}

#[test]
fn a_leader_that_has_less_than_the_store_stops_its_journal() {
    for (stored, goes_on) in [(100, true), (101, false)] {
        let mut scene = Scene::leading();
        scene.list_journal_to(stored);
        assert_eq!(scene.decide().journal.is_some(), goes_on);
    }
}

#[test]
fn a_leader_checks_the_history_in_each_term() {
    let mut scene = Scene::leading();
    scene.seen.probes.get_mut(&A).unwrap().term = 5;
    scene.check_history();
    assert_eq!(scene.decide().journal.unwrap().checked_in, 5);
}

#[test]
fn data_that_is_set_aside_is_kept_if_the_cluster_holds_less() {
    for (held, action) in [(100, Action::DeleteAside), (101, Action::KeepAside)] {
        let mut scene = Scene::leading();
        scene.aside = vec![Some(Reached { generation: scene.cluster().generation, revision: held })];
        scene.decide();
        let (settings, cluster) = (settings(), scene.cluster().clone());
        assert_eq!(salvage::clear_aside(&Situation::new(&scene.seen, &scene.memory, &settings), &cluster), act(action));
    }
}

#[test]
fn of_two_last_members_that_are_being_removed_the_corrupt_one_goes_and_the_other_uploads() {
    let mut scene = Scene::leading();
    scene.cluster().corrupt.insert(B);
    scene.seen.probes.insert(B, scene.seen.probes[&A].clone());
    scene.record.event.by = "a".to_owned();
    let mut step_with = |count: usize| {
        scene.cluster().members.truncate(count);
        scene.cluster().members.iter_mut().for_each(|member| member.role = Role::Removing);
        scene.decide();
        let (settings, cluster) = (settings(), scene.cluster().clone());
        let listed = cluster.members.iter().map(|Member { id, seat, .. }| EtcdMember {
            id: *id,
            name: seat.name.clone(),
            peer_url: seat.peer_url(),
            endpoint: seat.endpoint.clone(),
            learner: false,
        });
        let list = MemberList { members: listed.collect(), ..scene.seen.quorum.clone().unwrap() };
        let now = Situation::new(&scene.seen, &scene.memory, &settings);
        membership::maintain(&now, &scene.record, &cluster, &list).break_value().unwrap()
    };
    assert!(matches!(step_with(2), Step::Act(Action::Ask(_, Change::Remove(B)))));
    let Step::Act(Action::SaveState(state)) = step_with(1) else { panic!("the last member stays") };
    assert!(state.data.unwrap().retired.is_some());
}

#[test]
fn a_build_that_kept_the_leases_is_not_committed_once_a_loss_shows() {
    let mut scene = Scene::new(Phase::Recovering);
    let generation = scene.cluster().generation;
    scene.data = None;
    (scene.cluster().lost, scene.cluster().uploaded) = ([A, B, C].into(), [A, B].into());
    let name = SnapshotName::new(generation, Position::new(100, 1, false), scene.seen.time, "a");
    scene.catalog.snapshots.insert(Snapshot { name, size: 1, tag: String::new(), stored: scene.seen.time });
    scene.seen.tail = Some(Ok(Tail::new(generation, 100, Vec::new()).into()));
    let endpoint = Some(scene.seen.me.endpoint.clone());
    let me = Instance {
        name: "a".to_owned(),
        endpoint,
        listing: Listing::Wanted,
        lifecycle: Lifecycle::Settled,
        auxiliary: false,
    };
    scene.seen.fleet = Ok(Fleet { desired: 3, instances: vec![me], ..Fleet::default() });
    let form = |scene: &mut Scene| {
        scene.decide();
        let (settings, store) = (settings(), scene.seen.store.as_ref().unwrap());
        formation::form(&Situation::new(&scene.seen, &scene.memory, &settings), store, &scene.record).break_value()
    };
    for (highest_reported, ends_leases) in [(100, false), (101, true)] {
        let report = scene.report("c", C, false, None);
        scene.reports.insert("c".to_owned(), Report { revision: Some(highest_reported), ..report });
        let step = form(&mut scene);
        let Some(Step::Act(Action::Swap(claimed))) = step else { panic!("no claim is made: {step:?}") };
        assert_eq!(claimed.claim.as_ref().unwrap().terms.ends_leases, ends_leases);
        scene.record = *claimed;
        assert!(matches!(form(&mut scene), Some(Step::Act(Action::Begin(Task::Build(..))))));
    }
}
