//! Which moments can be restored, and from what.

use std::collections::BTreeMap;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::model::{Generation, SegmentName, SnapshotName, segment};

/// Stored times may step back this far, as they do when the next leader's clock differs a little.
const CLOCKS_DIFFER_BY: SignedDuration = SignedDuration::from_secs(3);
/// Stored times may be this far ahead of the operator's clock, which is kept less well than a server's.
const FUTURE_AFTER: SignedDuration = SignedDuration::from_secs(10);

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
    /// The generation had not come past this revision by `until`. If no member answers, its journal's end stands in.
    pub revision: Option<i64>,
    pub until: Timestamp,
}

#[derive(Debug, Default)]
pub struct Timeline {
    /// The snapshots of the generations that have served, sorted.
    pub snapshots: Vec<SnapshotName>,
    pub segments: BTreeMap<Generation, Vec<SegmentName>>,
    pub rests: BTreeMap<Generation, Rest>,
}

#[derive(Debug, PartialEq)]
pub struct Found<'a> {
    pub snapshot: &'a SnapshotName,
    /// The moment that is restored, as far as the names tell.
    pub moment: Moment,
    /// The segment that ends after the time that was asked for, and may begin before it.
    pub straddling: Option<&'a SegmentName>,
}

/// A point that no span holds, and the moments on either side of it.
#[derive(Debug, PartialEq)]
pub struct Outside {
    pub before: Option<Moment>,
    pub after: Option<Moment>,
}

/// Proof that a clock was wrong when it dated a backup.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Misdated {
    /// `later` was written after `earlier`, and is dated before it. Nothing says which of the two is wrong.
    OutOfOrder {
        earlier: Moment,
        later: Moment,
    },
    InFuture(Moment),
}

impl fmt::Display for Misdated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Misdated::OutOfOrder { earlier, later } => {
                write!(f, "a clock was wrong, since {later} is dated before {earlier}")
            }
            Misdated::InFuture(moment) => {
                write!(f, "a member's clock or this host's is wrong, since {moment} is dated in the future")
            }
        }
    }
}

/// A stored time.
#[derive(Clone, Copy)]
struct Stamp {
    moment: Moment,
    /// A snapshot is dated by its upload, which may be any time after its revision was written.
    is_snapshot: bool,
}

impl Stamp {
    fn of_journal(moment: Moment) -> Stamp {
        Stamp { moment, is_snapshot: false }
    }

    fn of_snapshot(snapshot: &SnapshotName) -> Stamp {
        Stamp { moment: snapshot.into(), is_snapshot: true }
    }
}

fn out_of_order(earlier: Moment, later: Moment) -> Option<Misdated> {
    (earlier.time.duration_since(later.time) > CLOCKS_DIFFER_BY).then_some(Misdated::OutOfOrder { earlier, later })
}

/// For each stamp, why it cannot be trusted. `stamps` are in the order of their revisions.
fn suspicions(stamps: &[Stamp], now: Timestamp) -> Vec<Option<Misdated>> {
    let mut suspicions = vec![None; stamps.len()];
    let mut latest: Option<Moment> = None;
    for (stamp, suspicion) in stamps.iter().zip(&mut suspicions) {
        *suspicion = latest.and_then(|latest| out_of_order(latest, stamp.moment));
        latest = latest.into_iter().chain((!stamp.is_snapshot).then_some(stamp.moment)).max_by_key(|it| it.time);
    }
    let mut earliest: Option<Moment> = None;
    // A clock that is ahead has been so since it jumped, which left a pause in the journal as long as its lead.
    let mut ahead: Option<(Moment, Timestamp)> = None;
    for (&Stamp { moment, is_snapshot }, suspicion) in stamps.iter().zip(&mut suspicions).rev() {
        let future = (moment.time.duration_since(now) > FUTURE_AFTER).then_some(moment);
        if is_snapshot {
            *suspicion = suspicion.or(future.map(Misdated::InFuture));
        } else {
            let is_same_run = |(proof, next): &(Moment, Timestamp)| {
                next.duration_since(moment.time) < proof.time.duration_since(now) - CLOCKS_DIFFER_BY
            };
            let proof = ahead.filter(is_same_run).map(|(proof, _)| proof).or(future);
            ahead = proof.map(|proof| (proof, moment.time));
            let disorder = earliest.and_then(|earliest| out_of_order(moment, earliest));
            *suspicion = proof.map(Misdated::InFuture).or(*suspicion).or(disorder);
        }
        earliest = earliest.into_iter().chain([moment]).min_by_key(|it| it.time);
    }
    suspicions
}

/// A misdated revision may have been written at any time between the journal's trusted stamps on either side of it.
/// So no time between those two tells a revision.
fn misdated_around(stamps: &[Stamp], time: Timestamp, now: Timestamp) -> Option<Misdated> {
    let (mut doubt, mut trusted) = (None, Timestamp::MIN);
    for (stamp, suspicion) in stamps.iter().zip(suspicions(stamps, now)) {
        if suspicion.is_some() || stamp.is_snapshot {
            doubt = doubt.or(suspicion.filter(|_| trusted < time));
        } else if doubt.is_some() && time < stamp.moment.time {
            break;
        } else {
            (doubt, trusted) = (None, stamp.moment.time);
        }
    }
    doubt
}

impl Timeline {
    fn journal(&self, generation: Generation) -> &[SegmentName] {
        self.segments.get(&generation).map_or(&[], Vec::as_slice)
    }

    /// The spans that can be restored, oldest first.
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

    /// The generation's last segment that holds nothing after this revision.
    fn segment_up_to(&self, generation: Generation, revision: i64) -> Option<&SegmentName> {
        let journal = self.journal(generation);
        journal[..journal.partition_point(|segment| segment.last <= revision)].last()
    }

    /// The segment that dates this snapshot's data after its upload. Either a clock was wrong, or the journal caught
    /// up on those revisions later, and only the segment's contents tell which.
    pub fn contradicting(&self, snapshot: &SnapshotName) -> Option<&SegmentName> {
        self.segment_up_to(snapshot.generation, snapshot.position.revision)
            .filter(|segment| out_of_order((*segment).into(), snapshot.into()).is_some())
    }

    /// Why the names cannot tell which revision stood at `time`. The timeline must have every segment.
    /// `caught_up` are those of the `contradicting` segments whose revisions reached the journal late.
    pub fn misdated(&self, time: Timestamp, now: Timestamp, caught_up: &[SegmentName]) -> Option<Misdated> {
        let segments = self.segments.values().flatten().map(|it| (it.generation, Stamp::of_journal(it.into())));
        let snapshots =
            self.snapshots.iter().filter(|it| self.contradicting(it).is_none_or(|it| !caught_up.contains(it)));
        let mut stamps: Vec<_> = segments.chain(snapshots.map(|it| (it.generation, Stamp::of_snapshot(it)))).collect();
        stamps.sort_by_key(|(generation, stamp)| (*generation, stamp.moment.revision, stamp.is_snapshot));
        misdated_around(&stamps.into_iter().map(|(_, stamp)| stamp).collect::<Vec<_>>(), time, now)
    }

    /// Like `misdated`, for the straddling segment, whose name hides a clock that was right again by its end.
    /// `watched` are its revisions, but for those that reached the journal late.
    pub fn misdated_within(
        &self,
        found: &Found,
        watched: &[Moment],
        time: Timestamp,
        now: Timestamp,
    ) -> Option<Misdated> {
        let straddling = found.straddling?;
        let previous = self.segment_up_to(straddling.generation, straddling.first - 1).map(Moment::from);
        let mut stamps: Vec<Stamp> = previous.iter().chain(watched).copied().map(Stamp::of_journal).collect();
        if let Some(place) = stamps.iter().rposition(|it| it.moment.revision == found.snapshot.position.revision)
            && straddling.first <= found.snapshot.position.revision
        {
            stamps.insert(place + 1, Stamp::of_snapshot(found.snapshot));
        }
        misdated_around(&stamps, time, now)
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
    use crate::model::Position;
    use crate::model::segment::tests::{GENERATION, segment};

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

    /// Snapshots and segments, each as its last revision and the second that it is dated. A segment has ten revisions.
    fn dated(snapshots: &[(i64, i64)], segments: &[(i64, i64)]) -> Timeline {
        let snapshot = |&(revision, at): &(i64, i64)| {
            SnapshotName::new(GENERATION, Position::new(revision, 1, false), second(at), "a")
        };
        let segments = segments.iter().map(|&(last, at)| SegmentName { time: second(at), ..segment(last - 9, last) });
        Timeline {
            snapshots: snapshots.iter().map(snapshot).collect(),
            segments: [(GENERATION, segments.collect())].into(),
            ..Timeline::default()
        }
    }

    /// Those of `times` that are refused at second `now`.
    fn refused(timeline: &Timeline, now: i64, times: &[i64]) -> Vec<i64> {
        times.iter().copied().filter(|time| timeline.misdated(second(*time), second(now), &[]).is_some()).collect()
    }

    #[test]
    fn a_clock_that_was_ahead_spoils_the_times_from_its_jump_until_its_stamps_are_passed() {
        let timeline = dated(&[(0, 0)], &[(10, 10), (20, 20), (30, 3630), (40, 40), (50, 50), (60, 4000)]);
        assert_eq!(refused(&timeline, 5000, &[15, 20, 25, 45, 3700, 4000, 4500]), [25, 45, 3700]);
        let (earlier, later) = (Moment { revision: 30, time: second(3630) }, moment(40));
        assert_eq!(timeline.misdated(second(25), second(5000), &[]), Some(Misdated::OutOfOrder { earlier, later }));
    }

    #[test]
    fn a_clock_that_was_behind_spoils_the_times_that_it_repeated_and_those_until_it_was_right() {
        let timeline = dated(&[(0, 0)], &[(10, 10), (20, 120), (30, 130), (40, 40), (50, 150)]);
        assert_eq!(refused(&timeline, 200, &[5, 50, 125, 145, 150, 160]), [50, 125, 145]);
    }

    #[test]
    fn a_clock_that_is_still_ahead_spoils_every_time_since_it_jumped() {
        // It is 100 s ahead from revision 30 on, and only the last stamp still lies in the future.
        let timeline = dated(&[(0, 0)], &[(10, 10), (20, 20), (30, 130), (40, 190), (50, 250), (60, 310)]);
        assert_eq!(refused(&timeline, 245, &[15, 25, 150, 240]), [25, 150, 240]);
        let proof = Moment { revision: 60, time: second(310) };
        assert_eq!(timeline.misdated(second(25), second(245), &[]), Some(Misdated::InFuture(proof)));
    }

    #[test]
    fn clocks_that_differ_a_little_and_a_late_upload_spoil_nothing() {
        let timeline = dated(&[(0, 0), (12, 45), (30, 19)], &[(10, 10), (20, 20), (30, 18), (40, 40), (50, 55)]);
        assert_eq!(refused(&timeline, 50, &Vec::from_iter(0..50)), [0; 0]);
    }

    #[test]
    fn a_snapshot_from_the_future_spoils_only_the_times_around_its_revision() {
        let timeline = dated(&[(0, 0), (20, 9000)], &[(10, 10), (20, 20), (40, 40), (50, 50)]);
        assert_eq!(refused(&timeline, 60, &[15, 25, 45]), [25]);
    }

    #[test]
    fn a_snapshot_that_is_dated_before_its_data_is_wrong_unless_the_journal_caught_up_later() {
        let timeline = dated(&[(0, 0), (20, 20)], &[(10, 10), (20, 500), (30, 510)]);
        assert_eq!(refused(&timeline, 600, &[5, 100, 520]), [100]);
        let caught_up = [timeline.contradicting(&timeline.snapshots[1]).unwrap().clone()];
        assert_eq!(timeline.misdated(second(100), second(600), &caught_up), None);
    }

    #[test]
    fn a_generation_that_is_dated_before_its_predecessors_writes_spoils_their_times() {
        let mut timeline = dated(&[(0, 0), (1000, 15)], &[(10, 10), (20, 20), (30, 30)]);
        timeline.snapshots[1].generation.number += 1;
        assert_eq!(refused(&timeline, 60, &[5, 25]), [25]);
    }

    #[test]
    fn disorder_within_the_straddling_segment_is_found() {
        let is_refused = |snapshot, seconds: [i64; 3], time| {
            let timeline = dated(&[(0, 0), snapshot], &[(10, 100), (20, 200)]);
            let watched = [11, 15, 20].into_iter().zip(seconds);
            let watched: Vec<Moment> = watched.map(|(revision, at)| Moment { revision, time: second(at) }).collect();
            let found = timeline.find(Point::Time(second(time))).unwrap();
            timeline.misdated_within(&found, &watched, second(time), second(9000)).is_some()
        };
        assert!(!is_refused((10, 130), [110, 150, 200], 160));
        assert!(is_refused((10, 100), [110, 3750, 200], 160));
        assert!(!is_refused((10, 100), [110, 3750, 200], 105));
        assert!(is_refused((10, 100), [10, 150, 200], 105));
        assert!(is_refused((15, 120), [110, 150, 200], 130));
    }
}
