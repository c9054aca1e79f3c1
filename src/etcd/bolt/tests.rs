//! Seeded property tests. Random databases are read, changed and damaged, and compared with a model by `reference`.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use fastrand::Rng;
use tempfile::NamedTempFile;

use super::reference::{Bucket, Checked, Entries, Model, build, check};
use super::seeded::{damage, for_seeds, noise, store};
use super::{Appender, Element, Tree, Writer};

/// Buckets that are ready for a commit, each with its name.
type Filled<'a> = Vec<(&'a [u8], Appender)>;

/// A database file, and the model of what it should hold.
struct Database {
    file: NamedTempFile,
    page_size: usize,
    model: Model,
}

fn random_value(rng: &mut Rng, page_size: usize) -> Vec<u8> {
    let length = match rng.u8(..40) {
        0 => rng.usize(page_size..page_size + 12_000),
        // With its key and the headers, such a value fills a page to within a few bytes.
        1 => page_size - rng.usize(32..48),
        2..8 => 0,
        _ => rng.usize(..100),
    };
    noise(rng, length)
}

/// Up to `most` entries that sort after those `before`. Long keys leave room for few in a branch, so trees grow deep.
fn entries_after(rng: &mut Rng, before: &Entries, page_size: usize, most: usize) -> Entries {
    let mut number = before.keys().next_back().map_or(0, |key| u32::from_be_bytes(*key.first_chunk().unwrap()));
    let (longest, most) = (rng.choice([0, 14, 700]).unwrap(), rng.choice([1, 5, most, most]).unwrap());
    Entries::from_iter((0..rng.usize(..=most)).map(|_| {
        number += rng.u32(1..4);
        let length = rng.usize(..=longest);
        ([&number.to_be_bytes()[..], &noise(rng, length)].concat(), random_value(rng, page_size))
    }))
}

fn put_all(appender: &mut Appender, writer: &mut Writer, entries: &Entries) -> Result<()> {
    entries.iter().try_for_each(|(key, value)| appender.put(writer, key.clone().into(), value.clone().into()))
}

fn pair(element: Element) -> (Vec<u8>, Vec<u8>) {
    (element.key.to_vec(), element.value.to_vec())
}

impl Database {
    fn random(rng: &mut Rng) -> Database {
        let page_size = rng.choice([1024, 1024, 1024, 4096, 4096, 16_384]).unwrap();
        let (count, most) = rng.choice([(1, 200), (3, 80), (3, 80), (30, 3)]).unwrap();
        let model = Model::from_iter((0..count).map(|index| {
            let bucket =
                Bucket { sequence: rng.u64(..), entries: entries_after(rng, &Entries::new(), page_size, most) };
            (format!("bucket {index}").into_bytes(), bucket)
        }));
        Database::holding(rng, page_size, model)
    }

    fn holding(rng: &mut Rng, page_size: usize, model: Model) -> Database {
        let file = NamedTempFile::new().unwrap();
        store(&file, build(rng, page_size, &model));
        Database { file, page_size, model }
    }

    fn tree(&self) -> Tree {
        Tree::open(self.file.reopen().unwrap()).unwrap()
    }

    fn check(&self) -> Checked {
        let checked = check(&fs::read(&self.file).unwrap());
        assert!(checked.model == self.model, "the file differs from the model");
        checked
    }

    fn some_names(&self, rng: &mut Rng) -> Vec<Vec<u8>> {
        let count = rng.usize(1..4);
        rng.choose_multiple(self.model.keys().cloned(), count)
    }

    /// Appends to some buckets, or writes them anew. The model changes at once, and the file when the caller commits.
    fn fill<'a>(&mut self, rng: &mut Rng, writer: &mut Writer, names: &'a [Vec<u8>], anew: bool) -> Filled<'a> {
        let mut filled = Vec::new();
        for name in names {
            let entries = &mut self.model.get_mut(name).unwrap().entries;
            let mut appender = if anew {
                entries.clear();
                Appender::empty()
            } else {
                Appender::after(&writer.tree, writer.tree.bucket(name).unwrap().unwrap()).unwrap()
            };
            let new = entries_after(rng, entries, self.page_size, 150);
            put_all(&mut appender, writer, &new).unwrap();
            entries.extend(new);
            for old in entries.keys().next().into_iter().chain(entries.keys().next_back()) {
                assert!(appender.put(writer, old.clone().into(), "again".into()).is_err(), "an old key is taken");
            }
            filled.push((&name[..], appender));
        }
        filled
    }

    fn append_or_replace(&mut self, rng: &mut Rng, anew: bool) {
        let (mut writer, names) = (Writer::open(self.file.path()).unwrap(), self.some_names(rng));
        let filled = self.fill(rng, &mut writer, &names, anew);
        writer.commit(filled).unwrap();
    }

    fn rewrite(&mut self, rng: &mut Rng) {
        let (mut writer, name) = (Writer::open(self.file.path()).unwrap(), self.some_names(rng).remove(0));
        let (mut entries, one_in) = (self.model.get_mut(&name).unwrap().entries.iter_mut(), rng.u8(1..30));
        let top = writer.tree.bucket(&name).unwrap().unwrap();
        let moved = writer.rewrite(top, &mut |element| {
            let (key, value) = entries.next().unwrap();
            assert!(element.key == key && element.value == *value, "the entries are not visited in order");
            Ok((rng.u8(..one_in) == 0).then(|| {
                *value = if rng.bool() { noise(rng, value.len()) } else { random_value(rng, self.page_size) };
                value.clone().into()
            }))
        });
        assert!(entries.next().is_none(), "an entry is not visited");
        writer.commit_pages(Vec::from_iter(moved.unwrap().map(|top| (&name[..], top)))).unwrap();
    }

    fn copy(&mut self, rng: &mut Rng) {
        let (tree, copy) = (self.tree(), NamedTempFile::new().unwrap());
        let (mut writer, names) = (Writer::copy_of(&tree, copy.reopen().unwrap()), self.some_names(rng));
        let filled = self.fill(rng, &mut writer, &names[1..], true);
        writer.commit_copy(&tree, filled).unwrap();
        self.file = copy;
        assert!(!self.check().has_unsplit_node);
    }

    /// Compares every way of reading with the model.
    fn read(&self, rng: &mut Rng) {
        let tree = self.tree();
        assert!(tree.bucket(b"bucket").unwrap().is_none());
        for (name, Bucket { entries, .. }) in &self.model {
            let (top, all, mut seen) = (tree.bucket(name).unwrap().unwrap(), Vec::from_iter(entries.clone()), vec![]);
            let visit = |element| {
                seen.push(pair(element));
                Ok(())
            };
            tree.for_each(top.clone(), visit).unwrap();
            assert!(seen == all, "for_each differs");
            assert!(tree.last(top.clone()).unwrap().map(pair).as_ref() == all.last(), "last differs");
            let present = rng.choose_multiple(entries.keys().cloned(), 4);
            let beside = Vec::from_iter(present.iter().map(|key| [key, &[0][..]].concat()));
            for key in [present, beside, vec![vec![0], vec![0xff]]].concat() {
                let value = tree.get(top.clone(), &key).unwrap();
                assert!(value.as_deref() == entries.get(&key).map(Vec::as_slice), "get differs");
                let (wanted, mut seen) = (rng.usize(1..40), Vec::new());
                let visit = |element| {
                    seen.push(pair(element));
                    Ok(seen.len() < wanted)
                };
                tree.for_each_before(top.clone(), &key, visit).unwrap();
                let before = &all[..all.partition_point(|it| it.0 < key)];
                assert!(seen.iter().eq(before.iter().rev().take(wanted)), "for_each_before differs");
            }
        }
    }
}

#[test]
fn the_reader_finds_what_the_model_holds() {
    for_seeds(50, |rng| {
        let database = Database::random(rng);
        database.check();
        database.read(rng);
    });
}

#[test]
fn rounds_of_changes_leave_a_sound_file_that_holds_the_model() {
    for_seeds(50, |rng| {
        let mut database = Database::random(rng);
        let mut transaction = database.check().transaction;
        for _ in 0..6 {
            match rng.u8(..7) {
                0 => database.copy(rng),
                1 | 2 => database.rewrite(rng),
                other => database.append_or_replace(rng, other == 3),
            }
            let checked = database.check();
            assert_eq!(checked.size as u64, database.file.path().metadata().unwrap().len());
            assert!(checked.transaction > transaction);
            transaction = checked.transaction;
        }
        // Either meta page alone must lead to the new state.
        let mut bytes = fs::read(&database.file).unwrap();
        bytes[rng.usize(..2) * database.page_size + rng.usize(16..80)] ^= 1 << rng.u8(..8);
        store(&database.file, bytes);
        database.read(rng);
    });
}

#[test]
fn megabytes_of_entries_make_a_deep_tree_and_change_nothing_until_the_commit() {
    for_seeds(3, |rng| {
        let mut database = Database::holding(rng, 1024, [(b"key".to_vec(), Bucket::default())].into());
        for _ in 0..2 {
            let (mut writer, mut entries) =
                (Writer::open(database.file.path()).unwrap(), database.model[&b"key"[..]].entries.clone());
            let mut appender = Appender::after(&writer.tree, writer.tree.bucket(b"key").unwrap().unwrap()).unwrap();
            let size = || database.file.path().metadata().unwrap().len();
            let before = size();
            while size() < before + 100_000 {
                let new = entries_after(rng, &entries, 1024, 100);
                put_all(&mut appender, &mut writer, &new).unwrap();
                entries.extend(new);
            }
            database.check();
            writer.commit(vec![(b"key", appender)]).unwrap();
            database.model.insert(b"key".to_vec(), Bucket { sequence: 0, entries });
        }
        assert!(database.check().depth >= 5);
        database.read(rng);
    });
}

/// Reads and changes a bucket in every way. Each step may fail, and none may yield more than the file could hold.
fn use_in_every_way(path: &Path, name: &[u8]) -> Result<()> {
    let (tree, size) = (Tree::open(File::open(path)?)?, path.metadata()?.len());
    let top = tree.bucket(name)?.context("no such bucket")?;
    let (mut left, more) = (size * size / 1024, Entries::from([(vec![0xff; 5], vec![1; 3000])]));
    let mut count = || {
        left = left.checked_sub(1).expect("the walk does not end");
        Ok(())
    };
    _ = (tree.get(top.clone(), &[0, 0, 0, 50]), tree.last(top.clone()));
    _ = tree.for_each(top.clone(), |_| count());
    _ = tree.for_each_before(top.clone(), &[0xff], |_| count().map(|()| true));
    _ = Writer::copy_of(&tree, tempfile::tempfile()?).commit_copy(&tree, Vec::new());
    _ = Writer::open(path)?.rewrite(top.clone(), &mut |element| count().map(|()| Some(element.key.clone())));
    let (mut writer, mut appender) = (Writer::open(path)?, Appender::after(&tree, top)?);
    put_all(&mut appender, &mut writer, &more)?;
    writer.commit(vec![(name, appender)])
}

#[test]
fn damage_causes_no_panic_and_no_endless_walk() {
    for_seeds(40, |rng| {
        let database = Database::random(rng);
        let (sound, Checked { nodes, pointers, .. }) = (fs::read(&database.file).unwrap(), database.check());
        for _ in 0..10 {
            let mut bytes = sound.clone();
            // Random bits seldom make a loop, so some branches are pointed at other nodes outright.
            if let Some(&at) = rng.choice(&pointers).filter(|_| rng.u8(..3) == 0) {
                let target = if rng.bool() { at } else { *rng.choice(&nodes).unwrap() };
                bytes[at..at + 8].copy_from_slice(&((target / database.page_size) as u64).to_le_bytes());
            } else {
                damage(rng, &mut bytes, &[&nodes[..], &[0, database.page_size]].concat());
            }
            store(&database.file, bytes);
            _ = use_in_every_way(database.file.path(), &database.some_names(rng)[0]);
        }
    });
}
