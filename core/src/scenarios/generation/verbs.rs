//! The starting points and the verbs that the scenarios in this folder share.

use std::collections::BTreeSet;

use crate::operator::{Operator, Recover};
use crate::scenarios::prelude::*;

pub const SECOND: Generation = Generation { number: 2, id: Id(0x22) };
pub const REQUEST: Id = Id(0x5e);

/// What one row of a table changes.
pub type Edit<T> = fn(&mut T);

pub fn names(ids: &[Id]) -> Vec<String> {
    ids.iter().map(Id::to_string).collect()
}

pub fn damaged() -> Outcome {
    Outcome::Damaged("its checksum is wrong".to_owned())
}

/// Generation 1 has ended with these of `b`, `c` and `d` lost. The store reaches revision 100, and `a` is a new node.
pub fn recovering_without(lost: &[Id]) -> Scenario {
    let mut scenario = voters(&[B, C, D]);
    scenario.silent(&[B, C, D]).lost(lost).in_phase(Phase::Recovering).journal_reaches(100);
    scenario
}

pub fn all_disks_lost() -> Scenario {
    recovering_without(&[B, C, D])
}

/// What a node reports once its member of generation 1 has stopped for good, and the store has its data.
pub fn uploaded(member: Id, uploaded_whole: bool) -> Holding {
    Holding::Data { generation: GENERATION, member, uploaded: true, uploaded_whole }
}

/// `recover`, with these members named as gone and nobody answering.
pub fn recover(gone: &[String]) -> Recover<'_> {
    static NOBODY: BTreeSet<Id> = BTreeSet::new();
    Recover { gone, answering: &NOBODY, move_to: None, keeps_leases: false }
}

impl Scenario {
    pub fn was_never_adopted(&mut self, id: Id) -> &mut Self {
        self.with(|it| it.member(id).supervisor = Supervisor::None)
    }

    pub fn was_ended_by(&mut self, cause: Cause) -> &mut Self {
        let ending = Ending { time: self.seen.time, cause, proof: "of a proof".into(), by: None, keeps_leases: false };
        self.with(|it| it.record().ending = Some(ending))
    }

    /// The stored record is deleted, after our disk has saved it.
    pub fn record_vanishes(&mut self) -> &mut Self {
        let record = self.record().clone();
        self.disk.state.iter_mut().for_each(|state| state.record = record.clone());
        self.with(|it| it.store.record = Stored::Absent)
    }

    /// The store gets a snapshot that ECO has taken on `b`.
    pub fn holds_ecos_snapshot(&mut self, revision: i64) -> &mut Self {
        self.store.catalog.add_ecos(&format!("b_{revision:016x}_etcd.backup"), 1, String::new(), self.seen.time);
        self
    }

    pub fn snapshot_at(&self, revision: i64) -> SnapshotName {
        let mut names = self.store.catalog.snapshots.iter().map(|snapshot| &snapshot.name);
        names.find(|name| name.position.revision == revision).expect("no snapshot has this revision").clone()
    }

    /// The answer to a command of the operator `olga`, which changes nothing yet.
    pub fn olga_tries(
        &mut self,
        command: impl FnOnce(&Operator, &Record) -> Result<Record, String>,
    ) -> Result<Record, String> {
        command(&Operator { name: "olga".to_owned(), time: self.seen.time, reason: None }, self.record())
    }

    #[track_caller]
    pub fn olga_runs(&mut self, command: impl FnOnce(&Operator, &Record) -> Result<Record, String>) -> &mut Self {
        *self.record() = self.olga_tries(command).unwrap();
        self
    }

    #[track_caller]
    pub fn olga_recovers_without(&mut self, gone: &[Id]) -> &mut Self {
        self.olga_runs(|olga, record| olga.recover(record, &recover(&names(gone))))
    }

    /// A request to restore the snapshot of revision 100, which lapses in ten minutes.
    pub fn request_for_100(&self) -> RestoreRequest {
        let (backup, expires) = (self.snapshot_at(100).into(), self.seen.time + Duration::from_secs(600));
        RestoreRequest { id: REQUEST, backup, expires, by: None, ends_leases: false, keeps_users: false }
    }

    #[track_caller]
    pub fn olga_restores_100(&mut self, change: impl FnOnce(&mut RestoreRequest)) -> &mut Self {
        let mut request = self.request_for_100();
        change(&mut request);
        self.olga_runs(|olga, record| olga.request_restore(record, request))
    }

    /// The next step claims a generation for this run of `a`.
    #[track_caller]
    pub fn new_claim(&mut self) -> Claim {
        self.seen.random.0 += 1;
        let claim = self.records("a is forming").record().claim.clone().unwrap();
        assert_eq!((claim.boot, claim.generation.id), (self.seen.boot, self.seen.random));
        claim
    }

    /// The next step claims a generation, with data up to this revision.
    #[track_caller]
    pub fn claims_revision(&mut self, revision: i64) -> &mut Self {
        assert_eq!(self.new_claim().source.map(|source| source.backup.revision()), Some(revision));
        self
    }

    /// The next step builds the claim, which leaves provisional data on the disk and a first snapshot in the store.
    #[track_caller]
    pub fn builds_its_claim(&mut self) -> &mut Self {
        let last_write = WriteTime { earliest: None, latest: self.seen.time };
        let record = self.tries(ActionKind::Build, Outcome::Built(Some(last_write))).record().clone();
        let Claim { generation, first_revision, .. } = record.claim.clone().unwrap();
        let data = OwnData { provisional: true, ..OwnData::new(generation, Id(0xc2), A) };
        (self.disk.state, self.disk.files) =
            (Some(LocalState { owner: node(A), record, data: Some(data) }), Files::Whole);
        self.has_snapshot_of(generation, first_revision)
    }

    /// The next steps claim, build and commit a generation. Returns the record's account of it.
    #[track_caller]
    pub fn new_origin(&mut self) -> Origin {
        self.new_claim();
        self.builds_its_claim().records("is active").cluster().origin.clone().unwrap()
    }
}
