//! Which backups this run has read back, and found sound or damaged.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{Action, Catalog, Claim, Generation, JournalEnd, Outcome, Snapshot, SnapshotName, Source, Task};

/// Which store a backup lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Own,
    /// The store of `recovery.restore-from`.
    External,
}

impl Place {
    pub fn of(source: &Source) -> Place {
        if source.external { Place::External } else { Place::Own }
    }
}

#[derive(Debug, Default)]
pub struct Verdicts {
    sound: BTreeSet<Snapshot>,
    damaged: BTreeSet<(SnapshotName, Place)>,
    /// Where the journal after a snapshot was found to be damaged.
    journal_ends: BTreeMap<SnapshotName, JournalEnd>,
}

impl Verdicts {
    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome) {
        let Action::Begin(task) = action else { return };
        match (task, outcome) {
            (Task::Build(claim, ..), _) => self.note_build(claim, outcome),
            (Task::Verify(snapshot), Outcome::Done) => drop(self.sound.insert(snapshot.clone())),
            (Task::Verify(snapshot), _) if outcome.objection().is_some() => {
                self.damaged.insert((snapshot.name.clone(), Place::Own));
            }
            (Task::Expire(expiry), Outcome::Done) => self.sound.retain(|sound| !expiry.snapshots.contains(sound)),
            _ => {}
        }
    }

    fn note_build(&mut self, claim: &Claim, outcome: &Outcome) {
        let Some(source) = &claim.source else { return };
        let snapshot = source.backup.snapshot.clone();
        match outcome {
            Outcome::JournalEnds(end) => drop(self.journal_ends.insert(snapshot, end.clone())),
            Outcome::UsersDamaged(_) => self.damaged.extend(claim.terms.users_from.clone().map(|it| (it, Place::Own))),
            Outcome::Damaged(_) => drop(self.damaged.insert((snapshot, Place::of(source)))),
            _ => {}
        }
    }

    pub fn is_verified(&self, snapshot: &Snapshot) -> bool {
        self.sound.contains(snapshot)
    }

    pub fn is_damaged(&self, snapshot: &Snapshot, place: Place) -> bool {
        self.damaged.contains(&(snapshot.name.clone(), place))
    }

    pub fn journal_end(&self, after: &SnapshotName) -> Option<&JournalEnd> {
        self.journal_ends.get(after)
    }

    /// The generation's newest snapshot that is not known to be damaged.
    pub fn newest_sound<'a>(&self, catalog: &'a Catalog, of: Generation, place: Place) -> Option<&'a Snapshot> {
        catalog.of(of).find(|snapshot| !self.is_damaged(snapshot, place))
    }
}
