//! The difference between keys as they were and as they are, and which part of it a restore undoes.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::model::users::Range;

/// One key, without its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KeyState {
    /// The value's SHA-256.
    pub digest: [u8; 32],
    pub size: usize,
    pub lease: i64,
    pub mod_revision: i64,
}

impl KeyState {
    /// Which lease a key has does not count, since restores give leases new ids.
    fn has_content_of(&self, other: &KeyState) -> bool {
        self.digest == other.digest && (self.lease == 0) == (other.lease == 0)
    }
}

pub type Keys = BTreeMap<Vec<u8>, KeyState>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Difference {
    Deleted { was: KeyState },
    Changed { was: KeyState, is: KeyState },
    Created { is: KeyState },
}

impl Difference {
    pub fn was(self) -> Option<KeyState> {
        match self {
            Difference::Deleted { was } | Difference::Changed { was, .. } => Some(was),
            Difference::Created { .. } => None,
        }
    }

    /// What the key's `mod_revision` must still be when it is written, so that no later write is lost unseen.
    pub fn expected_revision(self) -> i64 {
        match self {
            Difference::Deleted { .. } => 0,
            Difference::Changed { is, .. } | Difference::Created { is } => is.mod_revision,
        }
    }
}

/// The keys that differ, sorted.
pub fn differences<'a>(then: &'a Keys, current: &'a Keys) -> BTreeMap<&'a [u8], Difference> {
    let of_old = then.iter().filter_map(|(key, &was)| match current.get(key) {
        None => Some((key.as_slice(), Difference::Deleted { was })),
        Some(&is) if !is.has_content_of(&was) => Some((key, Difference::Changed { was, is })),
        Some(_) => None,
    });
    let created = current.iter().filter(|(key, _)| !then.contains_key(*key));
    of_old.chain(created.map(|(key, &is)| (key.as_slice(), Difference::Created { is }))).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    Prefix(Vec<u8>),
    Key(Vec<u8>),
}

impl Selector {
    pub fn matches(&self, key: &[u8]) -> bool {
        match self {
            Selector::Prefix(prefix) => key.starts_with(prefix),
            Selector::Key(only) => key == only,
        }
    }

    pub fn range(&self) -> Range {
        match self {
            Selector::Prefix(prefix) => Range::prefix(prefix),
            Selector::Key(key) => Range { key: key.clone(), end: Vec::new() },
        }
    }
}

/// What a restore of some keys may do beyond bringing back deleted ones.
#[derive(Clone, Copy)]
pub struct Permits {
    pub overwrite: bool,
    pub prune: bool,
}

impl Permits {
    pub fn allow(self, difference: Difference) -> bool {
        match difference {
            Difference::Deleted { .. } => true,
            Difference::Changed { .. } => self.overwrite,
            Difference::Created { .. } => self.prune,
        }
    }
}

/// The revisions that a restore of some keys has written, as in `4720-4722,4725`. Clients' writes lie in between.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revisions(Vec<RangeInclusive<i64>>);

impl Revisions {
    /// Adds a revision, which must be later than all before it.
    pub fn push(&mut self, revision: i64) {
        match self.0.last_mut().filter(|last| *last.end() == revision - 1) {
            Some(last) => *last = *last.start()..=revision,
            None => self.0.push(revision..=revision),
        }
    }

    pub fn contains(&self, revision: i64) -> bool {
        self.0.get(self.0.partition_point(|run| *run.end() < revision)).is_some_and(|run| run.contains(&revision))
    }

    /// The range from the first revision to the last.
    pub fn span(&self) -> Option<RangeInclusive<i64>> {
        Some(*self.0.first()?.start()..=*self.0.last()?.end())
    }
}

impl fmt::Display for Revisions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |run: &RangeInclusive<i64>| match run.clone().into_inner() {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        f.write_str(&self.0.iter().map(text).collect::<Vec<_>>().join(","))
    }
}

impl FromStr for Revisions {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Revisions, Self::Err> {
        // Revision 1 is the empty database, and no write.
        let mut before = 1;
        let run = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            let (first, last): (i64, i64) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (std::mem::replace(&mut before, last) < first && first <= last).then_some(first..=last)
        };
        let runs: Option<Vec<_>> = text.split(',').map(run).collect();
        runs.map(Revisions).ok_or("write revisions from 2 on in rising order, such as 4720-4722,4725")
    }
}

/// What a whole restore does to some keys.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub returning: usize,
    pub reverting: usize,
    pub vanishing: usize,
}

impl Tally {
    pub fn total(&self) -> usize {
        self.returning + self.reverting + self.vanishing
    }

    pub fn sum<'a>(tallies: impl IntoIterator<Item = &'a Tally>) -> Tally {
        tallies.into_iter().fold(Tally::default(), |sum, it| Tally {
            returning: sum.returning + it.returning,
            reverting: sum.reverting + it.reverting,
            vanishing: sum.vanishing + it.vanishing,
        })
    }
}

/// A key's first two folders, which in Kubernetes name the kind of object. A key in no folder stands for itself.
fn group_of(key: &[u8]) -> &[u8] {
    let slashes = key.iter().enumerate().skip(1).filter(|(_, byte)| **byte == b'/');
    slashes.take(2).last().map_or(key, |(at, _)| &key[..=at])
}

/// The differences by prefix, the most changed first.
pub fn tally<'a>(then: &'a Keys, current: &'a Keys) -> Vec<(&'a [u8], Tally)> {
    let mut groups: BTreeMap<&[u8], Tally> = BTreeMap::new();
    for (key, difference) in differences(then, current) {
        let tally = groups.entry(group_of(key)).or_default();
        match difference {
            Difference::Deleted { .. } => tally.returning += 1,
            Difference::Changed { .. } => tally.reverting += 1,
            Difference::Created { .. } => tally.vanishing += 1,
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.total()));
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(listed: &[(&str, u8, i64)]) -> Keys {
        let state = |value, lease| KeyState { digest: [value; 32], size: 1, lease, mod_revision: 2 };
        listed.iter().map(|&(key, value, lease)| (key.into(), state(value, lease))).collect()
    }

    #[test]
    fn differences_are_counted_under_their_first_two_folders() {
        let then =
            keys(&[("/r/pods/a/1", 1, 0), ("/r/pods/b/2", 1, 0), ("/s/db", 1, 0), ("lock", 1, 7), ("ttl", 1, 7)]);
        let current =
            keys(&[("/r/pods/a/1", 2, 0), ("/r/pods/c/3", 1, 0), ("a/b", 1, 0), ("lock", 1, 8), ("ttl", 1, 0)]);
        let row = |(prefix, it): (&[u8], Tally)| {
            format!("{} +{} ~{} -{}", prefix.escape_ascii(), it.returning, it.reverting, it.vanishing)
        };
        let rows: Vec<String> = tally(&then, &current).into_iter().map(row).collect();
        assert_eq!(rows, ["/r/pods/ +1 ~1 -1", "/s/ +1 ~0 -0", "a/ +0 ~0 -1", "ttl +0 ~1 -0"]);
    }

    #[test]
    fn revisions_are_written_as_runs_and_read_back() {
        let mut written = Revisions::default();
        [20, 21, 22, 25].into_iter().for_each(|revision| written.push(revision));
        assert_eq!((written.to_string(), written.span()), ("20-22,25".to_owned(), Some(20..=25)));
        assert_eq!("20-22, 25".parse(), Ok(written.clone()));
        assert_eq!((19..27).filter(|it| written.contains(*it)).collect::<Vec<_>>(), [20, 21, 22, 25]);
        for refused in ["", "1", "-5", "9-7", "7,7", "8,7", "7,", "x", "99999999999999999999"] {
            assert!(refused.parse::<Revisions>().is_err(), "{refused}");
        }
    }
}
