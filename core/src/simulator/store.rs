//! The backup store, and the ways in which a request to it goes wrong.

use std::collections::{BTreeMap, BTreeSet};

use super::histories::Branch;
use super::world::{Late, Millis, World};
use jiff::Timestamp;

use crate::model::{
    Catalog, DrillName, Expiry, Generation, Record, Report, SegmentName, Snapshot, SnapshotName, Stored,
};

/// The record's object. Like an ETag, the tag comes back with the content when that is rolled back.
#[derive(Clone)]
pub struct Object {
    pub tag: u64,
    pub content: Stored,
}

impl Default for Object {
    fn default() -> Object {
        Object { tag: 0, content: Stored::Absent }
    }
}

#[derive(Default)]
pub struct Store {
    pub record: Object,
    /// Every record that was written, in order.
    pub versions: Vec<Object>,
    pub reports: BTreeMap<String, Report>,
    pub catalog: Catalog,
    /// The snapshots that are not damaged, and when each came.
    pub sound: BTreeMap<SnapshotName, Millis>,
    /// When each came. None: it is damaged.
    pub segments: BTreeMap<SegmentName, Option<Millis>>,
    pub snapshot_branches: BTreeMap<SnapshotName, Branch>,
    pub segment_branches: BTreeMap<SegmentName, Branch>,
    pub last_written: Option<Timestamp>,
    pub copies: BTreeMap<Generation, Record>,
    pub has_history: bool,
    pub down_until: Millis,
    /// Rises with every change to the reports or the catalog, so that a reader can keep its copy.
    pub edition: u64,
}

pub enum Write {
    /// `observed_at` is when the writer began to look.
    Swap {
        expected: u64,
        record: Box<Record>,
        observed_at: Millis,
    },
    Report(Box<Report>),
    Copy(Box<Record>),
    Snapshot(SnapshotName, Branch),
    Segment(SegmentName, Branch),
    Drill(DrillName),
    Expire {
        expiry: Expiry,
        observed_at: Millis,
    },
}

impl Store {
    pub fn newest_copy(&self, catalog: &Catalog) -> Option<&Record> {
        self.copies.get(&catalog.newest_generation()?)
    }

    pub fn sound_of(&self, generation: Generation) -> impl Iterator<Item = (&SnapshotName, &Millis)> {
        self.sound.iter().filter(move |(name, _)| name.generation == generation)
    }

    pub fn damage(&mut self, name: &SnapshotName) {
        self.sound.remove(name);
        let stored = self.catalog.find(name).map_or(name.time, |snapshot| snapshot.stored);
        self.list(name.clone(), "damaged", stored);
    }

    fn list(&mut self, name: SnapshotName, tag: &str, stored: Timestamp) {
        self.catalog.snapshots.retain(|snapshot| snapshot.name != name);
        self.catalog.snapshots.insert(Snapshot { name, size: 1, tag: tag.to_owned(), stored });
        self.edition += 1;
    }
}

impl World {
    pub fn reach_store(&mut self, h: usize) -> Result<(), &'static str> {
        if self.store.down_until.max(self.hosts[h].until.no_store) > self.now || self.chance(self.rates.error) {
            self.trouble(h, self.now);
            return Err("the store is unreachable");
        }
        Ok(())
    }

    pub fn may_write_backups(&mut self, h: usize) -> Result<(), &'static str> {
        if self.hosts[h].until.no_backups > self.now { Err("access denied") } else { Ok(()) }
    }

    pub fn write(&mut self, h: usize, write: Write) -> Result<(), &'static str> {
        self.reach_store(h)?;
        if matches!(write, Write::Snapshot(..) | Write::Segment(..)) {
            self.may_write_backups(h)?;
        }
        if !self.chance(self.rates.timeout) {
            return self.apply(write);
        }
        let lands_at = if self.rng.bool() { self.now } else { self.after(0..30_000) };
        self.trouble(h, lands_at);
        if lands_at == self.now {
            self.apply(write)?;
        } else {
            self.late.push((lands_at, Late::Write(write)));
        }
        Err("timed out")
    }

    pub fn apply(&mut self, write: Write) -> Result<(), &'static str> {
        match write {
            Write::Swap { expected, record, observed_at } => {
                if expected != self.store.record.tag {
                    self.coverage.count("swap refused");
                    return Err("the record has changed");
                }
                note!(self, "RECORD {} by {}: {}", record.sequence, record.event.by, record.event.text);
                self.check_swap(&record, observed_at);
                self.store.record = Object { tag: self.new_id().0, content: Stored::Valid(record) };
                self.store.versions.push(self.store.record.clone());
                self.store.has_history |= !self.chance(self.rates.timeout);
                self.last_event_at = self.now;
                self.check_record_covers_voters();
            }
            Write::Report(report) => {
                self.store.last_written = Some(self.time(0));
                self.store.reports.insert(report.name.clone(), *report);
                self.store.edition += 1;
            }
            Write::Copy(record) => {
                let generation = record.generation().expect("only a committed record is copied");
                self.store.catalog.committed.insert(generation);
                self.store.copies.insert(generation, *record);
                self.store.edition += 1;
            }
            Write::Snapshot(name, branch) => {
                self.check_one_history(name.generation, name.position.revision, branch);
                self.store.snapshot_branches.insert(name.clone(), branch);
                self.store.last_written = Some(self.time(0));
                note!(self, "store: has {name}");
                if let Some(r) = self.raft_of(name.generation) {
                    self.rafts[r].highest_upload = self.rafts[r].highest_upload.max(name.position);
                }
                self.store.sound.insert(name.clone(), self.now);
                self.store.list(name, "sound", self.time(0));
            }
            Write::Segment(name, branch) => {
                self.check_one_history(name.generation, name.last, branch);
                self.store.segment_branches.insert(name.clone(), branch);
                note!(self, "store: has revisions {} to {} from {}", name.first, name.last, name.node);
                self.store.segments.insert(name, Some(self.now));
            }
            Write::Drill(name) => {
                self.store.catalog.drills.insert(name);
                self.store.edition += 1;
            }
            Write::Expire { expiry, observed_at } => {
                self.check_journal_expiry(&expiry, observed_at);
                let Expiry { snapshots, journal, drills, reports } = expiry;
                let count = self.store.segments.len();
                self.store
                    .segments
                    .retain(|name, _| journal.get(&name.generation).is_none_or(|floor| name.last > *floor));
                if self.store.segments.len() < count {
                    self.coverage.count("journal trimmed");
                }
                self.store.catalog.drills.retain(|drill| !drills.contains(drill));
                let names: BTreeSet<_> = snapshots.into_iter().map(|snapshot| snapshot.name).collect();
                note!(
                    self,
                    "store: deletes {:?} {reports:?}",
                    names.iter().map(|it| it.to_string()).collect::<Vec<_>>()
                );
                self.check_expiry(&names, observed_at);
                let open = self.oracle.open.map(|r| self.rafts[r].generation);
                if let Some(newest) = open.and_then(|it| self.store.catalog.of(it).next())
                    && names.contains(&newest.name)
                {
                    self.oracle.newest_deleted.push((self.now, self.listed_reach(newest.name.generation)));
                }
                self.store.sound.retain(|name, _| !names.contains(name));
                self.store.catalog.snapshots.retain(|snapshot| !names.contains(&snapshot.name));
                self.store.reports.retain(|name, _| !reports.contains(name));
                self.store.edition += 1;
            }
        }
        Ok(())
    }
}
