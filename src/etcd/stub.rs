//! `etcdutl snapshot restore` copies a database and opens it four times, to change a few entries beside its history.
//! So it is given a **stub**, which has only the history's last entry, and what it makes of that is written back.

use std::fs::File;
use std::path::Path;

use anyhow::Result;

use super::bolt::{Appender, Tree, Writer};
use super::database::{HISTORY, history};

pub fn write_stub(database: &Path, stub: &Path) -> Result<()> {
    let tree = Tree::open(File::open(database)?)?;
    let (mut writer, mut last_entry) = (Writer::copy_of(&tree, File::create(stub)?), Appender::empty());
    if let Some(entry) = tree.last(history(&tree)?)? {
        last_entry.put(&mut writer, entry.key, entry.value)?;
    }
    writer.commit_copy(&tree, vec![(HISTORY, last_entry)])
}

/// Gives the database every bucket of its restored stub, and adds what that has gained in its history.
pub fn merge_stub(stub: &Path, database: &Path) -> Result<()> {
    let (stub, mut writer) = (Tree::open(File::open(stub)?)?, Writer::open(database)?);
    let top = history(&writer.tree)?;
    let last_key = writer.tree.last(top.clone())?.map(|entry| entry.key);
    let mut whole = Appender::after(&writer.tree, top)?;
    stub.for_each(history(&stub)?, |entry| match Some(&entry.key) > last_key.as_ref() {
        true => whole.put(&mut writer, entry.key, entry.value),
        false => Ok(()),
    })?;
    writer.commit_copy(&stub, vec![(HISTORY, whole)])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::compaction::tests::database;
    use crate::etcd::{DatabaseFacts, Event, Extension, Lease, read_history};

    fn contents(path: &Path) -> (Vec<(i64, Event)>, Vec<Lease>) {
        let mut changes = Vec::new();
        let note = |revision, event| {
            changes.push((revision, event));
            Ok(())
        };
        let leases = read_history(path, note).unwrap();
        (changes, leases.into_values().collect())
    }

    #[test]
    fn a_change_to_the_stub_comes_out_as_the_same_change_to_the_database() {
        let folder = tempfile::tempdir().unwrap();
        let [whole, direct, stub] = ["whole", "direct", "stub"].map(|name| folder.path().join(name));
        let last = database(&whole, &[&["a", "b"][..], &["-a"]].repeat(500)) + 1000;
        std::fs::copy(&whole, &direct).unwrap();
        write_stub(&whole, &stub).unwrap();
        assert_eq!(contents(&stub).0.len(), 1);

        for path in [&stub, &direct] {
            let mut extension = Extension::open(path).unwrap();
            extension.leases.insert(7, Lease { id: 7, ttl: 60 });
            extension.append(last + 1, &[Event::default()]).unwrap();
            extension.commit().unwrap();
        }
        merge_stub(&stub, &whole).unwrap();
        assert!(contents(&whole) == contents(&direct));
        assert_eq!(DatabaseFacts::read(&whole).unwrap(), DatabaseFacts::read(&direct).unwrap());
    }
}
