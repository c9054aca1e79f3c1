//! The last revision that our etcd showed, which outlasts etcd and the disk.

use crate::model::Id;
use crate::plan::shared::Situation;

#[derive(Debug, Default)]
pub struct LastRevision(Option<(Id, i64)>);

impl LastRevision {
    pub fn note_observation(&mut self, situation: &Situation) {
        self.0 = situation.seen.running.zip(situation.own_probe().map(|probe| probe.revision)).or(self.0);
    }

    /// The revision, if this member showed it. A member that is rebuilt must not inherit that of its corrupt data.
    pub fn of(&self, member: Id) -> Option<i64> {
        self.0.filter(|(of, _)| *of == member).map(|(_, revision)| revision)
    }

    pub fn of_any_member(&self) -> Option<i64> {
        self.0.map(|(_, revision)| revision)
    }
}
