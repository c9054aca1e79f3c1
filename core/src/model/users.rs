//! etcd's users and roles, and the edits that bring them in line with `init-acl`.
//!
//! What was declared is noted in etcd's own auth store, as the permissions of a role that nobody holds. So it travels
//! with every snapshot, tells our entries from those made by hand, and needs no key in the user's key space.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub const ROOT: &str = "root";
pub const RESERVED_PREFIX: &str = "etcd-warden:";
/// Starts the name of a role that stands in for another while that has a mode changed.
const BRIDGE: &str = "etcd-warden:bridge:";

/// One item of the auth store. Entries are ordered so that each comes after those that it needs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entry {
    Role(String),
    Permission(String, Range, Mode),
    User(String),
    /// The user has the declared password.
    Password(String),
    /// The user holds the role.
    Grant(String, String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Range {
    pub key: Vec<u8>,
    /// The first key after the range. Empty means `key` alone, and a zero byte means no end.
    pub end: Vec<u8>,
}

impl Range {
    pub fn prefix(prefix: &[u8]) -> Range {
        let key = if prefix.is_empty() { vec![0] } else { prefix.to_vec() };
        let end = match prefix.iter().rposition(|byte| *byte < u8::MAX) {
            Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat(),
            None => vec![0],
        };
        Range { key, end }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Read,
    Write,
    ReadWrite,
}

/// etcd's auth store.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AuthStore {
    pub enabled: bool,
    pub entries: BTreeSet<Entry>,
    /// The entries that were declared when the declaration was last applied.
    pub noted: BTreeSet<Entry>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Note(Entry),
    Add(Entry),
    /// A password is removed by replacing it with one that nobody knows.
    Remove(Entry),
    Forget(Entry),
    Enable,
}

/// What a new generation must allow, beside `init-acl`.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    /// The users that the supervisors' certificates name. Each needs the root role.
    pub supervisors: BTreeSet<String>,
    /// This supervisor has a certificate that names a user. The reports may be of nodes that are long gone.
    pub can_log_in: bool,
    /// The previous generation ended with auth on.
    pub was_on: bool,
}

/// The edits that turn auth on with `declared` in force. Without a declaration, only the supervisors are let in.
///
/// Everything is added before anything is removed, so no access that stays is ever missing. An entry is noted before it
/// is added and forgotten after it is removed, so the edits may be cut short anywhere.
pub fn edits(store: &AuthStore, declared: Option<&BTreeSet<Entry>>, supervisors: &BTreeSet<String>) -> Vec<Edit> {
    let mut wanted = declared.cloned().unwrap_or_default();
    wanted.insert(Entry::Role(ROOT.to_owned()));
    for user in supervisors.iter().map(String::as_str).chain([ROOT]) {
        wanted.extend([Entry::User(user.to_owned()), Entry::Grant(user.to_owned(), ROOT.to_owned())]);
    }
    let mut edits = Vec::new();
    if declared.is_some() {
        edits.extend(wanted.difference(&store.noted).cloned().map(Edit::Note));
    }
    // etcd changes a mode in place only if the role has no other range from the same key. Otherwise it keeps both.
    let changed: BTreeSet<Entry> = wanted
        .iter()
        .filter(|entry| store.entries.iter().any(|other| differs_in_mode(entry, other)))
        .cloned()
        .collect();
    let bridges: BTreeSet<Entry> =
        changed.iter().flat_map(|entry| bridge(entry, store.entries.union(&wanted))).collect();
    edits.extend((&(&wanted - &changed) | &bridges).difference(&store.entries).cloned().map(Edit::Add));
    edits.extend(changed.into_iter().flat_map(|entry| [Edit::Remove(entry.clone()), Edit::Add(entry)]));
    let is_bridge = |entry: &&Entry| matches!(entry, Entry::Role(role) if role.starts_with(BRIDGE));
    edits.extend(store.entries.union(&bridges).filter(is_bridge).cloned().map(Edit::Remove));
    if declared.is_some() {
        for dropped in store.noted.difference(&wanted).collect::<Vec<_>>().into_iter().rev() {
            let exists = match dropped {
                Entry::Password(user) => store.entries.contains(&Entry::User(user.clone())),
                other => store.entries.contains(other),
            };
            let was_replaced = wanted.iter().any(|entry| differs_in_mode(entry, dropped));
            edits.extend((exists && !was_replaced).then(|| Edit::Remove(dropped.clone())));
            edits.push(Edit::Forget(dropped.clone()));
        }
    }
    edits.extend((!store.enabled).then_some(Edit::Enable));
    edits
}

fn differs_in_mode(one: &Entry, other: &Entry) -> bool {
    matches!((one, other), (Entry::Permission(a, from, _), Entry::Permission(b, to, _)) if (a, from) == (b, to))
        && one != other
}

/// The entries that give the permission to its role's users by way of another role.
fn bridge<'a>(permission: &Entry, entries: impl Iterator<Item = &'a Entry>) -> Vec<Entry> {
    let Entry::Permission(role, range, mode) = permission else { return Vec::new() };
    let bridge = format!("{BRIDGE}{role}");
    let holders = entries.filter_map(|entry| match entry {
        Entry::Grant(user, granted) if granted == role => Some(Entry::Grant(user.clone(), bridge.clone())),
        _ => None,
    });
    holders.chain([Entry::Role(bridge.clone()), Entry::Permission(bridge.clone(), range.clone(), *mode)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permission(role: &str, key: &str, end: &str, mode: Mode) -> Entry {
        Entry::Permission(role.into(), Range { key: key.into(), end: end.into() }, mode)
    }

    /// As etcd does it at worst, keeping both modes of a range.
    fn apply(store: &mut AuthStore, edit: &Edit) {
        match edit.clone() {
            Edit::Note(entry) => assert!(store.noted.insert(entry)),
            Edit::Forget(entry) => assert!(store.noted.remove(&entry)),
            Edit::Enable => store.enabled = true,
            Edit::Add(entry) => {
                if let Entry::Permission(role, ..) | Entry::Grant(_, role) = &entry {
                    assert!(store.entries.contains(&Entry::Role(role.clone())));
                }
                assert!(store.entries.insert(entry), "{edit:?}");
            }
            Edit::Remove(entry) => store.entries.retain(|other| match (&entry, other) {
                (Entry::Role(role), Entry::Permission(of, ..) | Entry::Grant(_, of)) => of != role,
                (Entry::User(user), Entry::Password(of) | Entry::Grant(of, _)) => of != user,
                _ => *other != entry && !differs_in_mode(other, &entry),
            }),
        }
    }

    fn abilities(entries: &BTreeSet<Entry>) -> BTreeSet<(String, Range, Mode)> {
        let mut abilities = BTreeSet::new();
        for pair in entries.iter().flat_map(|one| entries.iter().map(move |other| (one, other))) {
            if let (Entry::Grant(user, granted), Entry::Permission(role, range, mode)) = pair
                && granted == role
            {
                let modes = [Mode::Read, Mode::Write].into_iter().filter(|it| it == mode || *mode == Mode::ReadWrite);
                abilities.extend(modes.map(|mode| (user.clone(), range.clone(), mode)));
            }
        }
        abilities
    }

    fn random_declaration(random: &mut fastrand::Rng) -> BTreeSet<Entry> {
        let mut entries = BTreeSet::from([Entry::User("ann".into()), Entry::User("bob".into())]);
        entries.extend(random.bool().then(|| Entry::Password("ann".into())));
        for role in ["one", "two"].into_iter().take(random.usize(1..=2)) {
            entries.insert(Entry::Role(role.into()));
            for (key, end) in [("a", ""), ("a", "b"), ("c", "")] {
                let mode = random.choice([None, Some(Mode::Read), Some(Mode::Write), Some(Mode::ReadWrite)]).unwrap();
                entries.extend(mode.map(|mode| permission(role, key, end, mode)));
            }
            for user in ["ann", "bob"] {
                entries.extend(random.bool().then(|| Entry::Grant(user.into(), role.into())));
            }
        }
        entries
    }

    #[test]
    fn access_that_stays_is_never_missing_and_what_was_made_by_hand_stays() {
        let by_hand = BTreeSet::from([
            Entry::User("guest".into()),
            Entry::Role("manual".into()),
            Entry::Grant("guest".into(), "manual".into()),
            permission("manual", "z", "", Mode::Read),
        ]);
        let (mut random, nobody) = (fastrand::Rng::with_seed(1), BTreeSet::new());
        let mut store = AuthStore { entries: by_hand.clone(), ..AuthStore::default() };
        for _ in 0..1000 {
            let declared = random_declaration(&mut random);
            let stays = &abilities(&store.entries) & &abilities(&declared);
            let cut_short_after = random.usize(..30);
            for limit in [cut_short_after, usize::MAX] {
                for edit in edits(&store, Some(&declared), &nobody).iter().take(limit) {
                    apply(&mut store, edit);
                    assert!(abilities(&store.entries).is_superset(&stays), "after {edit:?}");
                }
            }
            assert_eq!(edits(&store, Some(&declared), &nobody), []);
            let root = [Entry::Role(ROOT.into()), Entry::User(ROOT.into()), Entry::Grant(ROOT.into(), ROOT.into())];
            assert_eq!(store.entries, &(&declared | &by_hand) | &root.into());
            assert!(store.enabled);
        }
    }

    #[test]
    fn without_a_declaration_nothing_is_removed() {
        let mut store = AuthStore::default();
        let declared = BTreeSet::from([Entry::User("ann".into())]);
        edits(&store, Some(&declared), &BTreeSet::new()).iter().for_each(|edit| apply(&mut store, edit));
        let added = [Entry::User("node".into()), Entry::Grant("node".into(), ROOT.into())].map(Edit::Add);
        assert_eq!(edits(&store, None, &["node".to_owned()].into()), added);
    }

    #[test]
    fn a_prefix_ends_where_etcd_ends_it() {
        assert_eq!(Range::prefix(b"/a"), Range { key: b"/a".into(), end: b"/b".into() });
        assert_eq!(Range::prefix(b"a\xff").end, b"b");
        assert_eq!(Range::prefix(b""), Range { key: vec![0], end: vec![0] });
    }
}
