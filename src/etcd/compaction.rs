//! Compacts and defragments a database file that nothing else has open, with no etcd running.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use anyhow::{Context, Result};
use prost::bytes::Bytes;
use sha2::{Digest, Sha256};

use super::bolt::{Appender, Tree, Writer};
use super::database::{self, COMPACTION_MARKS, Event, HISTORY, META, history, history_key, is_tombstone, number};
use crate::durable::require_room;

/// Each takes 16 bytes of memory. A longer history is gone through several times, for a share of its keys each.
const ENTRIES_AT_ONCE: usize = 1 << 20;
const CHECK_ROOM_EVERY: usize = 4 << 20;

/// Drops what no read at `revision` or later needs. Returns whether there was any. Where the disk has no room for a
/// copy of what stays, it fails with `StorageFull` and leaves the file as it was.
pub fn compact_file(path: &Path, revision: i64) -> Result<bool> {
    let tree = Tree::open(File::open(path)?)?;
    let revision = revision.max(database::compacted(&tree)?);
    let obsolete = find_obsolete(&tree, revision, ENTRIES_AT_ONCE)?;
    if !obsolete.contains(&true) {
        return Ok(false);
    }
    let folder = path.parent().unwrap_or(path);
    let mut copy = tempfile::tempfile_in(folder)?;
    let mut writer = Writer::copy_of(&tree, copy.try_clone()?);
    let (mut kept, mut obsolete, mut unchecked) = (Appender::empty(), obsolete.into_iter(), CHECK_ROOM_EVERY);
    tree.for_each(history(&tree)?, |entry| {
        if obsolete.next() == Some(true) {
            return Ok(());
        }
        unchecked += entry.key.len() + entry.value.len();
        if unchecked >= CHECK_ROOM_EVERY {
            require_room(folder, std::mem::take(&mut unchecked) as u64)?;
        }
        kept.put(&mut writer, entry.key, entry.value)
    })?;
    let meta = marked_as_compacted(&tree, revision, &mut writer)?;
    writer.commit_copy(&tree, vec![(HISTORY, kept), (META, meta)])?;

    // Copied back, not renamed: the caller may hold the file open, and a crash leaves no second file behind.
    copy.rewind()?;
    io::copy(&mut copy, &mut File::create(path)?)?;
    Ok(true)
}

/// For each entry up to `revision`, in order: whether it goes. All of that revision stays, as a watch may start there,
/// and since its last entry may be what tells the database's revision.
fn find_obsolete(tree: &Tree, revision: i64, at_once: usize) -> Result<Vec<bool>> {
    let (mut obsolete, mut older) = (Vec::new(), 0);
    tree.for_each(history(tree)?, |entry| {
        let written = number(&entry.key)?;
        older += usize::from(written < revision);
        obsolete.extend((written <= revision).then(|| written < revision && is_tombstone(&entry.key)));
        Ok(())
    })?;
    let shares = obsolete.len().div_ceil(at_once) as u128;
    for share in 0..shares {
        // 96 bits of the key's hash, then the entry's index. So sorted, each key's entries lie together and in order.
        let (mut entries, mut indexes) = (Vec::new(), 0..obsolete.len());
        tree.for_each(history(tree)?, |entry| {
            let Some(index) = indexes.next() else { return Ok(()) };
            let digest = Sha256::digest(Event { deletes: false, pair: entry.value }.key_value()?.key);
            let hash = digest.iter().take(12).fold(0, |hash, byte| hash << 8 | u128::from(*byte));
            if hash % shares == share {
                entries.push(hash << 32 | u128::from(u32::try_from(index)?));
            }
            Ok(())
        })?;
        entries.sort_unstable();
        for (entry, next) in entries.iter().zip(entries.iter().skip(1)) {
            let index = *entry as u32 as usize;
            obsolete[index] |= index < older && entry >> 32 == next >> 32;
        }
    }
    Ok(obsolete)
}

fn marked_as_compacted(tree: &Tree, revision: i64, writer: &mut Writer) -> Result<Appender> {
    let mut entries = BTreeMap::new();
    tree.for_each(tree.bucket(META)?.context("it has no meta bucket")?, |entry| {
        entries.insert(entry.key, entry.value);
        Ok(())
    })?;
    entries.extend(COMPACTION_MARKS.map(|mark| (Bytes::from_static(mark), history_key(revision, 0).into())));
    let mut meta = Appender::empty();
    entries.into_iter().try_for_each(|(key, value)| meta.put(writer, key, value))?;
    Ok(meta)
}

#[cfg(test)]
pub(super) mod tests {
    use prost::Message;

    use super::*;
    use crate::etcd::{DatabaseFacts, Extension, KeyValue, read_history};

    /// A released snapshot, with these revisions after its own. `-a` deletes the key `a`. Returns its own revision.
    pub fn database(path: &Path, revisions: &[&[&str]]) -> i64 {
        let generations = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/1/store/backups");
        let first_in = |folder: &Path| folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).min().unwrap();
        let snapshot = first_in(&first_in(&generations).join("snapshots"));
        std::fs::write(path, zstd::decode_all(File::open(snapshot).unwrap()).unwrap()).unwrap();
        let (base, mut extension) =
            (DatabaseFacts::read(path).unwrap().position.revision, Extension::open(path).unwrap());
        for (mod_revision, changes) in (base + 1..).zip(revisions) {
            let event = |change: &&str| {
                let key = format!("/{}", change.trim_start_matches('-')).into();
                let pair = KeyValue { key, mod_revision, ..KeyValue::default() }.encode_to_vec().into();
                Event { deletes: change.starts_with('-'), pair }
            };
            extension.append(mod_revision, &changes.iter().map(event).collect::<Vec<_>>()).unwrap();
        }
        extension.commit().unwrap();
        base
    }

    fn changes(path: &Path, base: i64) -> Vec<String> {
        let mut changes = Vec::new();
        let note = |_, event: Event| {
            let pair = event.key_value()?;
            let key = String::from_utf8_lossy(&pair.key);
            let change =
                |key| if event.deletes { format!("-{key}") } else { format!("{key}{}", pair.mod_revision - base) };
            changes.extend(key.strip_prefix('/').map(change));
            Ok(())
        };
        read_history(path, note).unwrap();
        changes
    }

    const REVISIONS: &[&[&str]] = &[&["a", "b", "c", "d"], &["a", "-b"], &["e"], &["-c", "e", "f", "-f"], &["-d"]];

    #[test]
    fn only_what_a_read_at_the_revision_or_later_needs_stays() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (path, base) = (file.path(), database(file.path(), REVISIONS));
        let facts = DatabaseFacts::read(path).unwrap();
        assert!(compact_file(path, base + 4).unwrap());
        assert_eq!(changes(path, base), ["d1", "a2", "-c", "e4", "f4", "-f", "-d"]);
        assert!(!compact_file(path, base + 2).unwrap());
        assert!(compact_file(path, base + 5).unwrap());
        assert_eq!(changes(path, base), ["a2", "e4", "-d"]);
        assert_eq!(DatabaseFacts::read(path).unwrap(), DatabaseFacts { compacted: base + 5, ..facts });
    }

    #[test]
    fn a_history_that_is_gone_through_in_shares_loses_the_same_entries() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let revision = database(file.path(), REVISIONS) + 4;
        let tree = Tree::open(File::open(file.path()).unwrap()).unwrap();
        assert_eq!(find_obsolete(&tree, revision, 2).unwrap(), find_obsolete(&tree, revision, 100).unwrap());
    }
}
