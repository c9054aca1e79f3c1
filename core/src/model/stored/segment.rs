//! The names under `journal/`. They sort by their last revision, so a listing can start at any revision.

use std::{fmt, str::FromStr};

use jiff::Timestamp;

use super::catalog::{parse_time, to_millisecond, write_time};
use super::format::stored_as_text;
use super::{Generation, JOURNAL_PREFIX, check_name};

const EXTENSION: &str = ".seg.zst";
/// Keeps the directories of a file store small.
const REVISIONS_PER_FOLDER: i64 = 10_000;

/// One piece of the journal: every revision from `first` to `last`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentName {
    pub generation: Generation,
    pub last: i64,
    pub first: i64,
    /// When the last revision was written.
    pub time: Timestamp,
    /// The size in bytes, before compression.
    pub size: u64,
    pub node: String,
}

impl SegmentName {
    pub fn key(&self) -> String {
        format!("{JOURNAL_PREFIX}{self}")
    }

    /// The segment under this key, unless the object is not ours.
    pub fn from_key(key: &str) -> Option<SegmentName> {
        key.strip_prefix(JOURNAL_PREFIX)?.parse().ok()
    }

    pub fn folder(generation: Generation) -> String {
        format!("{JOURNAL_PREFIX}{generation}/")
    }

    /// A key that sorts just before every segment that holds anything after `revision`.
    pub fn key_after(generation: Generation, revision: i64) -> String {
        format!("{}{}", SegmentName::folder(generation), place(revision.saturating_add(1)))
    }

    /// Whether the segment carries on a history that has come to `revision`.
    pub fn continues(&self, revision: i64) -> bool {
        self.first - 1 <= revision && revision < self.last
    }

    fn parse(text: &str) -> Option<SegmentName> {
        let (generation, rest) = text.strip_suffix(EXTENSION)?.split_once('/')?;
        let mut fields = rest.split_once('/')?.1.splitn(5, '_');
        let last = fields.next()?.parse().ok()?;
        let first = fields.next()?.strip_prefix('f')?.parse().ok().filter(|first| (1..=last).contains(first))?;
        let time = to_millisecond(parse_time(fields.next()?)?);
        let size = fields.next()?.strip_prefix('b')?.parse().ok()?;
        let node = fields.next().filter(|node| check_name(node).is_ok())?.to_owned();
        Some(SegmentName { generation: generation.parse().ok()?, last, first, time, size, node })
    }
}

fn place(last: i64) -> String {
    format!("{:015}/{last:019}", last / REVISIONS_PER_FOLDER)
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let SegmentName { generation, last, first, time, size, node } = self;
        write!(f, "{generation}/{}_f{first}_{}_b{size}_{node}{EXTENSION}", place(*last), write_time(*time))
    }
}

impl FromStr for SegmentName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        SegmentName::parse(text)
            .filter(|name| name.to_string() == text)
            .ok_or_else(|| format!("{text:?} is not a segment's name"))
    }
}

stored_as_text!(SegmentName);

/// The segments that lead on from `revision` without a gap. `sorted` may hold overlapping ones, from two leaders.
pub fn chain(sorted: &[SegmentName], mut revision: i64) -> impl Iterator<Item = &SegmentName> {
    let start = sorted.partition_point(|segment| segment.last <= revision);
    sorted[start..].iter().filter(move |segment| {
        let continues = segment.continues(revision);
        if continues {
            revision = segment.last;
        }
        continues
    })
}

/// The last revision that `chain` comes to.
pub fn reach(sorted: &[SegmentName], revision: i64) -> i64 {
    chain(sorted, revision).last().map_or(revision, |segment| segment.last)
}

/// The end of one generation's journal.
#[derive(Clone, Debug, PartialEq)]
pub struct JournalTail {
    pub generation: Generation,
    /// The tail has every segment with a revision after this one.
    pub after: i64,
    /// The segments, sorted.
    pub segments: Vec<SegmentName>,
    /// The revision that the leader's journal began to follow etcd at. What lies before it may be missing.
    pub resumed_at: i64,
}

impl JournalTail {
    pub fn new(generation: Generation, after: i64, segments: Vec<SegmentName>) -> JournalTail {
        JournalTail { generation, after, segments, resumed_at: 0 }
    }

    /// How far the journal leads on from this revision. None: the listing began too late to tell.
    pub fn reach(&self, generation: Generation, revision: i64) -> Option<i64> {
        (generation == self.generation && revision >= self.after).then(|| reach(&self.segments, revision))
    }

    /// How far the tail leads on from where it begins.
    pub fn end(&self) -> i64 {
        reach(&self.segments, self.after)
    }

    /// The highest revision that the tail knows of, whatever the gaps before it.
    pub fn highest(&self) -> i64 {
        self.segments.last().map_or(0, |segment| segment.last).max(self.resumed_at)
    }

    pub fn add(&mut self, segment: SegmentName) {
        if let (true, Err(place)) = (segment.generation == self.generation, self.segments.binary_search(&segment)) {
            self.segments.insert(place, segment);
        }
    }

    pub fn forget_up_to(&mut self, revision: i64) {
        self.after = self.after.max(revision);
        self.segments.drain(..self.segments.partition_point(|segment| segment.last <= revision));
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::model::Id;

    pub const GENERATION: Generation = Generation { number: 1, id: Id(1) };

    /// Revision N is written at second N.
    pub fn segment(first: i64, last: i64) -> SegmentName {
        let time = Timestamp::from_second(last).unwrap_or(Timestamp::UNIX_EPOCH);
        SegmentName { generation: GENERATION, last, first, time, size: 100, node: "node_a".to_owned() }
    }

    #[test]
    fn keys_sort_by_their_last_revision() {
        let lasts = [2, 9, 10, 9999, 10_000, 1 << 36, i64::MAX];
        let keys = lasts.map(|last| segment(2, last).key());
        assert!(keys.is_sorted());
        for (last, key) in lasts.iter().zip(&keys).take(6) {
            assert_eq!(SegmentName::from_key(key), Some(segment(2, *last)));
            assert!(SegmentName::key_after(GENERATION, last - 1) < *key);
            assert!(SegmentName::key_after(GENERATION, *last) > *key);
        }
    }

    #[test]
    fn names_that_only_resemble_ours_are_foreign() {
        let key = segment(5, 7).key();
        for foreign in [
            format!("{key}.bak"),
            key.replace("_f5", "_f05"),
            key.replace("_f5", "_f8"),
            key.replace("_f5", "_f-9223372036854775808"),
            key.replace("/000000000000000/", "/000000000000001/"),
        ] {
            assert_eq!(SegmentName::from_key(&foreign), None, "{foreign}");
        }
    }

    #[test]
    fn a_chain_goes_through_overlaps_and_ends_at_a_gap() {
        let segments = [segment(2, 4), segment(5, 7), segment(9, 9), segment(6, 10), segment(12, 13)];
        assert_eq!([0, 1, 3, 10, 11, 13].map(|from| reach(&segments, from)), [0, 10, 10, 10, 13, 13]);
    }
}
