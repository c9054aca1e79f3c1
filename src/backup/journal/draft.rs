//! A segment that is being filled.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::Timestamp;
use prost::Message;

use super::segment::{Revision, Segment};
use crate::etcd::Event;

#[derive(Default)]
pub struct Draft {
    /// Encoded as they come, so that nothing keeps the watch's buffers alive.
    pub revisions: Vec<u8>,
    pub first: i64,
    pub last: i64,
    /// When the last revision was written.
    pub time: Timestamp,
    /// Each lease that a put names, and where the draft ended before the first revision that does.
    leases: BTreeMap<i64, End>,
}

#[derive(Clone, Copy)]
struct End {
    size: usize,
    last: i64,
    time: Timestamp,
}

impl Draft {
    pub fn is_empty(&self) -> bool {
        self.revisions.is_empty()
    }

    pub fn add(&mut self, number: i64, time: Timestamp, late: bool, events: Vec<Event>) -> Result<()> {
        let before = End { size: self.revisions.len(), last: self.last, time: self.time };
        for event in &events {
            let lease = event.key_value()?.lease;
            if lease != 0 {
                self.leases.entry(lease).or_insert(before);
            }
        }
        if self.is_empty() {
            self.first = number;
        }
        let revision = Revision { number, seen_at: time.as_millisecond(), late, events };
        (self.last, self.time) = (number, revision.time());
        Ok(Segment { revisions: vec![revision], ..Segment::default() }.encode(&mut self.revisions)?)
    }

    pub fn leases(&self) -> BTreeSet<i64> {
        self.leases.keys().copied().collect()
    }

    /// Drops the first revision that names one of these leases, and all after it.
    pub fn end_before(&mut self, leases: &BTreeSet<i64>) {
        let ends = leases.iter().filter_map(|lease| self.leases.get(lease).copied());
        let Some(end) = ends.min_by_key(|end| end.size) else { return };
        self.revisions.truncate(end.size);
        (self.last, self.time) = (end.last, end.time);
        self.leases.retain(|_, before| before.size < end.size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::KeyValue;

    #[test]
    fn it_ends_before_the_first_revision_that_names_a_lease() {
        let mut draft = Draft::default();
        for (number, leases) in (5..).zip([[1, 0], [0, 1], [2, 3], [4, 1]]) {
            let put = |lease| Event {
                deletes: false,
                pair: KeyValue { lease, ..KeyValue::default() }.encode_to_vec().into(),
            };
            draft.add(number, Timestamp::from_second(number).unwrap(), false, leases.map(put).into()).unwrap();
        }
        draft.end_before(&[3, 4].into());
        assert_eq!((draft.first, draft.last, draft.time.as_second(), draft.leases()), (5, 6, 6, [1].into()));
        assert_eq!(Segment::decode(&draft.revisions[..]).unwrap().revisions.len(), 2);
        draft.end_before(&[1].into());
        assert!(draft.is_empty());
    }
}
