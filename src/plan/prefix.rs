//! The difference between a prefix as it was and as it is.

use std::collections::BTreeMap;

/// One key, without its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KeyState {
    /// The value's SHA-256.
    pub digest: [u8; 32],
    pub size: usize,
    pub lease: i64,
    pub mod_revision: i64,
}

pub type Keys = BTreeMap<Vec<u8>, KeyState>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Difference {
    Deleted { was: KeyState },
    Changed { was: KeyState, is: KeyState },
    Created { is: KeyState },
}

impl Difference {
    /// What the key's `mod_revision` must still be when it is written, so that no later write is lost unseen.
    pub fn expected_revision(self) -> i64 {
        match self {
            Difference::Deleted { .. } => 0,
            Difference::Changed { is, .. } | Difference::Created { is } => is.mod_revision,
        }
    }
}

/// Sorted by key.
pub fn differences<'a>(then: &'a Keys, now: &'a Keys) -> BTreeMap<&'a [u8], Difference> {
    let of_old = then.iter().filter_map(|(key, &was)| match now.get(key) {
        None => Some((key.as_slice(), Difference::Deleted { was })),
        Some(&is) if (is.digest, is.lease) != (was.digest, was.lease) => Some((key, Difference::Changed { was, is })),
        Some(_) => None,
    });
    let created = now.iter().filter(|(key, _)| !then.contains_key(*key));
    of_old.chain(created.map(|(key, &is)| (key.as_slice(), Difference::Created { is }))).collect()
}
