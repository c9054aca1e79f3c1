//! The snapshots of etcd-cloud-operator (ECO). Each is a bare database at the store's root, with no time in its name.
//! They can be restored, and are never deleted.

use std::fmt;

use jiff::Timestamp;

use crate::model::check_name;
use crate::model::{Catalog, Generation, Position, Snapshot, SnapshotName};

const ENDING: &str = "_etcd.backup";

/// The instance that an ECO member of this name runs on. In a group, ECO names each member after its instance.
pub fn eco_instance(member: &str) -> Option<&str> {
    Some(member).filter(|name| name.starts_with("i-"))
}

impl Generation {
    /// Stands for whichever cluster ECO took its snapshots of.
    pub const ECO: Generation = Generation::NONE;
}

impl SnapshotName {
    pub fn is_ecos(&self) -> bool {
        self.generation == Generation::ECO
    }

    pub(super) fn parse_ecos(text: &str) -> Option<SnapshotName> {
        let (node, revision) = text.strip_suffix(ENDING)?.rsplit_once('_')?;
        let revision = i64::from_str_radix(revision, 16).ok().filter(|revision| *revision >= 0)?;
        check_name(node).ok()?;
        Some(SnapshotName::new(Generation::ECO, Position { revision, users: 0 }, Timestamp::UNIX_EPOCH, node))
    }

    pub(super) fn write_ecos(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{:016x}{ENDING}", self.node, self.position.revision)
    }
}

impl Catalog {
    /// Takes note of one object at the store's root, if it is a snapshot of ECO's.
    pub fn add_ecos(&mut self, key: &str, size: u64, tag: String, stored: Timestamp) {
        let name = key.parse().ok().filter(SnapshotName::is_ecos);
        self.eco.extend(name.map(|name| Snapshot { name, size, tag, stored }));
    }

    /// The snapshot that ECO stored last, and when.
    pub fn latest_of_eco(&self) -> Option<(&SnapshotName, Timestamp)> {
        self.eco.iter().map(|snapshot| (&snapshot.name, snapshot.stored)).max_by_key(|(_, time)| *time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ecos_names_are_read_but_kept_apart() {
        let mut catalog = Catalog::default();
        for key in [
            "my_node_00000000000001ff_etcd.backup",
            "a_1ff_etcd.backup",
            "a_ffffffffffffffff_etcd.backup",
            "README",
            "000003-00000000000000ab/snapshots/20261225T101112.130Z_r42_u2_node_a.db.zst",
        ] {
            catalog.add_ecos(key, 1, String::new(), Timestamp::UNIX_EPOCH);
        }
        let names = catalog.eco.iter().map(|it| (it.name.node.as_str(), it.name.position.revision, it.name.key()));
        assert_eq!(Vec::from_iter(names), [("my_node", 511, "my_node_00000000000001ff_etcd.backup".to_owned())]);
        assert!(catalog.snapshots.is_empty());
    }
}
