//! Reads a few facts from an etcd database file, which is a bbolt B+tree.
//!
//! A snapshot carries its revision nowhere else, and `etcdutl snapshot status` misses one that was compacted away.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::cluster::Position;

const MAGIC: u32 = 0xED0C_DAED;
const PAGE_HEADER: u64 = 16;
const ELEMENT: u64 = 16;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
const DEEPEST: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DatabaseFacts {
    pub position: Position,
    /// The revision of the newest key, which is what `etcdutl --bump-revision` adds to.
    pub last_key_revision: i64,
}

impl DatabaseFacts {
    pub fn read(path: &Path) -> Result<DatabaseFacts> {
        let tree = Tree::open(File::open(path)?)?;
        let keys = tree.bucket(b"key")?.context("it has no keys bucket")?;
        let last_key_revision =
            tree.seek(keys, None)?.map_or(Ok(0), |entry| tree.bytes(entry.key).map(i64::from_be_bytes))?;
        let compacted = |key| anyhow::Ok(tree.value(b"meta", key)?.map_or(0, i64::from_be_bytes));
        let revision =
            last_key_revision.max(compacted(b"scheduledCompactRev")?).max(compacted(b"finishedCompactRev")?).max(1);
        let auth_revision = tree.value(b"auth", b"authRevision")?.map_or(0, u64::from_be_bytes);
        let auth_enabled = tree.value(b"auth", b"authEnabled")? == Some([1]);
        Ok(DatabaseFacts { position: Position::new(revision, auth_revision, auth_enabled), last_key_revision })
    }
}

/// Every `u64` that names a place is an offset in the file, and is checked by reading there.
struct Tree {
    file: File,
    page_size: u64,
    root: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    key: u64,
    key_length: u64,
}

impl Entry {
    fn value(self) -> u64 {
        self.key + self.key_length
    }
}

impl Tree {
    fn open(file: File) -> Result<Tree> {
        let mut tree = Tree { file, page_size: 0, root: 0 };
        // There are two meta pages. The second lies one page in, and either may be torn.
        let offsets = [0, 4096, 8192, 16_384, 32_768, 65_536];
        let metas = offsets.into_iter().filter_map(|offset| tree.meta(offset).ok());
        let (_, page_size, root, pages) = metas.max().context("it is not an etcd database")?;
        ensure!(
            pages.checked_mul(page_size).is_some_and(|size| tree.file.metadata().is_ok_and(|file| file.len() >= size)),
            "it is cut short"
        );
        tree.page_size = page_size;
        tree.root = tree.page(root)?;
        Ok(tree)
    }

    /// The transaction id, page size, root page and number of pages.
    fn meta(&self, page: u64) -> Result<(u64, u64, u64, u64)> {
        let at = page + PAGE_HEADER;
        let fnv = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        let checksum = self.bytes::<56>(at)?.iter().fold(0xcbf2_9ce4_8422_2325, fnv);
        let page_size = self.u32(at + 8)?;
        ensure!(
            self.u32(at)? == u64::from(MAGIC) && checksum == self.u64(at + 56)? && (page == 0 || page == page_size)
        );
        Ok((self.u64(at + 48)?, page_size, self.u64(at + 16)?, self.u64(at + 40)?))
    }

    fn bytes<const N: usize>(&self, at: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, at).context("it points past its own end")?;
        Ok(bytes)
    }

    fn u32(&self, at: u64) -> Result<u64> {
        Ok(u32::from_le_bytes(self.bytes(at)?).into())
    }

    fn u64(&self, at: u64) -> Result<u64> {
        Ok(u64::from_le_bytes(self.bytes(at)?))
    }

    fn page(&self, number: u64) -> Result<u64> {
        number
            .checked_mul(self.page_size)
            .filter(|offset| *offset < 1 << 62)
            .context("it has an impossible page number")
    }

    /// Enough of the key to order it against the short names that we look for.
    fn key(&self, entry: Entry) -> Result<Vec<u8>> {
        let mut key = vec![0; entry.key_length.min(64) as usize];
        self.file.read_exact_at(&mut key, entry.key).context("it points past its own end")?;
        Ok(key)
    }

    /// The last entry whose key is at most `limit`; without one, the last of all.
    fn seek(&self, mut page: u64, limit: Option<&[u8]>) -> Result<Option<Entry>> {
        for _ in 0..DEEPEST {
            let [kind, count] = [page + 8, page + 10].map(|at| self.bytes(at).map(u16::from_le_bytes));
            let (kind, count) = (kind?, count?);
            ensure!(kind == BRANCH || kind == LEAF, "it has a page of an unknown kind");
            let mut found = None;
            for element in (0..u64::from(count)).rev().map(|index| page + PAGE_HEADER + index * ELEMENT) {
                let fields = if kind == LEAF { element + 4 } else { element };
                let entry = Entry { key: element + self.u32(fields)?, key_length: self.u32(fields + 4)? };
                if limit.map_or(Ok(true), |limit| self.key(entry).map(|key| key.as_slice() <= limit))? {
                    found = Some((element, entry));
                    break;
                }
            }
            match found {
                Some((element, _)) if kind == BRANCH => page = self.page(self.u64(element + 8)?)?,
                _ => return Ok(found.map(|(_, entry)| entry)),
            }
        }
        bail!("its pages form a loop")
    }

    fn find(&self, page: u64, key: &[u8]) -> Result<Option<Entry>> {
        let Some(entry) = self.seek(page, Some(key))? else { return Ok(None) };
        Ok((self.key(entry)? == key).then_some(entry))
    }

    /// The bucket's top page. That of a small one lies inside its parent.
    fn bucket(&self, name: &[u8]) -> Result<Option<u64>> {
        let Some(entry) = self.find(self.root, name)? else { return Ok(None) };
        match self.u64(entry.value())? {
            0 => Ok(Some(entry.value() + 16)),
            number => self.page(number).map(Some),
        }
    }

    fn value<const N: usize>(&self, bucket: &[u8], key: &[u8]) -> Result<Option<[u8; N]>> {
        let Some(page) = self.bucket(bucket)? else { return Ok(None) };
        self.find(page, key)?.map(|entry| self.bytes(entry.value())).transpose()
    }
}
