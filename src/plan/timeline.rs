//! Which moments can be restored, and from what.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use crate::cluster::{Generation, SegmentName, SnapshotName, segment};

/// What an operator asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Point {
    Revision(i64),
    Time(Timestamp),
}

impl Point {
    pub fn is_before(self, moment: Moment) -> bool {
        match self {
            Point::Revision(revision) => revision < moment.revision,
            Point::Time(time) => time < moment.time,
        }
    }

    pub fn is_after(self, moment: Moment) -> bool {
        match self {
            Point::Revision(revision) => revision > moment.revision,
            Point::Time(time) => time > moment.time,
        }
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Point::Revision(revision) => write!(f, "revision {revision}"),
            Point::Time(time) => write!(f, "{time:.3}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Moment {
    pub revision: i64,
    pub time: Timestamp,
}

impl From<&SnapshotName> for Moment {
    fn from(snapshot: &SnapshotName) -> Moment {
        Moment { revision: snapshot.position.revision, time: snapshot.time }
    }
}

impl From<&SegmentName> for Moment {
    fn from(segment: &SegmentName) -> Moment {
        Moment { revision: segment.last, time: segment.time }
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "revision {} ({:.3})", self.revision, self.time)
    }
}

/// Every revision and every time from one moment to another can be restored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Span {
    #[serde(skip)]
    pub generation: Generation,
    pub from: Moment,
    pub to: Moment,
}

/// What is known of a generation's end, beyond its backups: its last write may be long ago.
#[derive(Clone, Copy, Debug)]
pub struct Rest {
    /// It had not come past this revision at that time. None: no member answers, so the word of a journal stands.
    pub revision: Option<i64>,
    pub until: Timestamp,
}

#[derive(Debug, Default)]
pub struct Timeline {
    /// Of generations that have served, sorted.
    pub snapshots: Vec<SnapshotName>,
    pub segments: BTreeMap<Generation, Vec<SegmentName>>,
    pub rests: BTreeMap<Generation, Rest>,
}

#[derive(Debug, PartialEq)]
pub struct Found<'a> {
    pub snapshot: &'a SnapshotName,
    /// As far as the names tell.
    pub moment: Moment,
    /// For a time: the segment that ends after it, and may begin before it.
    pub straddling: Option<&'a SegmentName>,
}

/// A point that no span holds, and the moments on either side of it.
#[derive(Debug, PartialEq)]
pub struct Outside {
    pub before: Option<Moment>,
    pub after: Option<Moment>,
}

impl Timeline {
    fn journal(&self, generation: Generation) -> &[SegmentName] {
        self.segments.get(&generation).map_or(&[], Vec::as_slice)
    }

    /// Oldest first.
    pub fn spans(&self) -> Vec<Span> {
        let mut spans: Vec<Span> = Vec::new();
        for snapshot in &self.snapshots {
            let (generation, moment) = (snapshot.generation, Moment::from(snapshot));
            match spans.last_mut().filter(|span| span.generation == generation && span.to.revision >= moment.revision) {
                Some(span) if span.to.revision == moment.revision => span.to.time = span.to.time.max(moment.time),
                Some(_) => {}
                None => {
                    let end =
                        segment::chain(self.journal(generation), moment.revision).last().map_or(moment, Moment::from);
                    spans.push(Span {
                        generation,
                        from: moment,
                        to: Moment { time: end.time.max(moment.time), ..end },
                    });
                }
            }
        }
        for (generation, rest) in &self.rests {
            let journalled = self.journal(*generation).last().map(|segment| segment.last);
            let last = spans.iter_mut().rfind(|span| span.generation == *generation);
            if let Some(span) =
                last.filter(|span| rest.revision.or(journalled).is_some_and(|last| span.to.revision >= last))
            {
                span.to.time = span.to.time.max(rest.until);
            }
        }
        spans
    }

    /// The newest snapshot that is not after the point.
    pub fn base(&self, point: Point) -> Option<&SnapshotName> {
        self.snapshots.iter().rfind(|snapshot| !point.is_before(Moment::from(*snapshot)))
    }

    pub fn find(&self, point: Point) -> Result<Found<'_>, Outside> {
        let spans = self.spans();
        let reached = spans.iter().rfind(|span| !point.is_before(span.from));
        let (Some(snapshot), true) = (self.base(point), reached.is_some_and(|span| !point.is_after(span.to))) else {
            let after = spans.iter().find(|span| point.is_before(span.from)).map(|span| span.from);
            return Err(Outside { before: reached.map(|span| span.to), after });
        };
        let mut found = Found { snapshot, moment: snapshot.into(), straddling: None };
        for segment in segment::chain(self.journal(snapshot.generation), snapshot.position.revision) {
            if point.is_before(segment.into()) {
                found.straddling = Some(segment);
                break;
            }
            found.moment = segment.into();
        }
        if let Point::Revision(revision) = point {
            (found.moment.revision, found.straddling) = (revision, None);
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Position;
    use crate::cluster::segment::tests::{GENERATION, segment};

    fn second(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn moment(revision: i64) -> Moment {
        Moment { revision, time: second(revision) }
    }

    /// Revisions 1 to 20 and 30 to 40, with a third snapshot at 12.
    fn timeline() -> Timeline {
        let snapshot =
            |revision| SnapshotName::new(GENERATION, Position::new(revision, 1, false), second(revision), "a");
        let segments = vec![segment(2, 10), segment(11, 20), segment(28, 35), segment(36, 40)];
        Timeline {
            snapshots: [1, 12, 30].map(snapshot).into(),
            segments: [(GENERATION, segments)].into(),
            ..Timeline::default()
        }
    }

    #[test]
    fn a_point_is_replayed_from_the_newest_snapshot_before_it() {
        let timeline = timeline();
        let find = |point| {
            let found = timeline.find(point).unwrap();
            (found.snapshot.position.revision, found.moment.revision, found.straddling.map(|segment| segment.last))
        };
        assert_eq!(
            [1, 11, 12, 40].map(|it| find(Point::Revision(it))),
            [(1, 1, None), (1, 11, None), (12, 12, None), (30, 40, None)]
        );
        assert_eq!(
            [5, 11, 20].map(|it| find(Point::Time(second(it)))),
            [(1, 1, Some(10)), (1, 10, Some(20)), (12, 20, None)]
        );
    }

    #[test]
    fn a_point_outside_the_spans_is_given_its_neighbours() {
        for (at, before, after) in
            [(0, None, Some(1)), (21, Some(20), Some(30)), (29, Some(20), Some(30)), (41, Some(40), None)]
        {
            for point in [Point::Revision(at), Point::Time(second(at))] {
                assert_eq!(
                    timeline().find(point),
                    Err(Outside { before: before.map(moment), after: after.map(moment) })
                );
            }
        }
    }

    #[test]
    fn a_snapshot_without_a_journal_stands_for_its_own_moment_alone() {
        let rests = [(GENERATION, Rest { revision: None, until: second(100) })].into();
        let timeline = Timeline { rests, snapshots: timeline().snapshots, ..Timeline::default() };
        assert_eq!(timeline.find(Point::Time(second(31))), Err(Outside { before: Some(moment(30)), after: None }));
    }

    #[test]
    fn the_last_write_stands_only_while_no_later_one_is_known() {
        for (revision, until) in [(Some(40), 100), (None, 100), (Some(41), 40)] {
            let timeline =
                Timeline { rests: [(GENERATION, Rest { revision, until: second(100) })].into(), ..timeline() };
            let ends: Vec<Moment> = timeline.spans().iter().map(|span| span.to).collect();
            assert_eq!(ends, [moment(20), Moment { revision: 40, time: second(until) }]);
        }
    }
}
