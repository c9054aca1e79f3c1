//! Reads a bbolt file, which is a B+tree of buckets that are B+trees. No crate reads the ones that etcd writes.

mod append;
mod backwards;
#[cfg(test)]
pub mod reference;
#[cfg(test)]
pub mod seeded;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use prost::bytes::Bytes;

pub use append::{Appender, Writer};

const MAGIC: u32 = 0xED0C_DAED;
const PAGE_HEADER: usize = 16;
const ELEMENT: usize = 16;
const BUCKET_HEADER: usize = 16;
/// The size of a meta page's fields, without their checksum.
const META: usize = 56;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
const DEEPEST: usize = 32;
const LARGEST_NODE: u64 = 512 << 20;

#[derive(Clone, Default)]
pub struct Element {
    pub key: Bytes,
    /// The entry's value in a leaf, and empty in a branch.
    pub value: Bytes,
    /// The flags of a leaf's entry, which tell whether its value is a bucket.
    flags: u32,
    /// The page that a branch's entry points to. The entry's key is that page's first.
    child: u64,
}

#[derive(Clone)]
pub struct Node {
    is_leaf: bool,
    /// The size of the node's page and overflow pages together, in bytes.
    room: usize,
    elements: Vec<Element>,
}

#[derive(Clone, Copy)]
struct Meta {
    bytes: [u8; META],
    page_size: u64,
    root: u64,
    pages: u64,
    transaction: u64,
}

pub struct Tree {
    file: File,
    meta: Meta,
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N]> {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().context("it has a page that is cut short")
}

fn u32_at(bytes: &[u8], at: usize) -> Result<u32> {
    field(bytes, at).map(u32::from_le_bytes)
}

fn u64_at(bytes: &[u8], at: usize) -> Result<u64> {
    field(bytes, at).map(u64::from_le_bytes)
}

fn checksum(meta: &[u8]) -> u64 {
    meta.iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
}

impl Meta {
    fn read(file: &File, offset: u64) -> Result<Meta> {
        let mut page = [0; PAGE_HEADER + META + 8];
        file.read_exact_at(&mut page, offset)?;
        let bytes: [u8; META] = field(&page, PAGE_HEADER)?;
        let page_size = u64::from(u32_at(&bytes, 8)?);
        ensure!(u32_at(&bytes, 0)? == MAGIC && checksum(&bytes) == u64_at(&page, PAGE_HEADER + META)?);
        ensure!((1024..=65_536).contains(&page_size) && (offset == 0 || offset == page_size));
        let (root, pages, transaction) = (u64_at(&bytes, 16)?, u64_at(&bytes, 40)?, u64_at(&bytes, 48)?);
        Ok(Meta { bytes, page_size, root, pages, transaction })
    }
}

impl Node {
    fn parse(page: &Bytes) -> Result<Node> {
        let (kind, count) = (u16::from_le_bytes(field(page, 8)?), u16::from_le_bytes(field(page, 10)?));
        ensure!(kind == LEAF || kind == BRANCH && count > 0, "it has a page of an unknown kind");
        let slice = |start: usize, length: u32| {
            let range = start..start + length as usize;
            (range.end <= page.len()).then(|| page.slice(range)).context("it has an entry outside its page")
        };
        let element = |index: usize| {
            let at = PAGE_HEADER + index * ELEMENT;
            let fields = if kind == LEAF { at + 4 } else { at };
            let (start, length) = (at + u32_at(page, fields)? as usize, u32_at(page, fields + 4)?);
            let key = slice(start, length)?;
            if kind == BRANCH {
                return Ok(Element { key, child: u64_at(page, at + 8)?, ..Element::default() });
            }
            Ok(Element {
                value: slice(start + key.len(), u32_at(page, at + 12)?)?,
                key,
                flags: u32_at(page, at)?,
                child: 0,
            })
        };
        Ok(Node {
            is_leaf: kind == LEAF,
            room: page.len(),
            elements: (0..count.into()).map(element).collect::<Result<_>>()?,
        })
    }
}

impl Tree {
    pub fn open(file: File) -> Result<Tree> {
        // There are two meta pages, and either may be torn. The second lies one page in, and is searched for only if
        // the first does not tell the page size: further on lie values, which may look like anything.
        let first = Meta::read(&file, 0).ok();
        let second = match first {
            Some(first) => Meta::read(&file, first.page_size).ok(),
            None => (10..=16).find_map(|power| Meta::read(&file, 1 << power).ok()),
        };
        let meta = first.into_iter().chain(second).max_by_key(|meta| meta.transaction);
        let meta = meta.context("it is not an etcd database")?;
        let size = file.metadata()?.len();
        ensure!(meta.pages.checked_mul(meta.page_size).is_some_and(|needed| needed <= size), "it is cut short");
        Ok(Tree { file, meta })
    }

    /// The size of all pages, free ones included. The file is often longer.
    pub fn size(&self) -> u64 {
        self.meta.pages.saturating_mul(self.meta.page_size)
    }

    fn node(&self, number: u64) -> Result<Node> {
        let Meta { page_size, pages, .. } = self.meta;
        ensure!(number < pages, "it points past its own end");
        let mut page = vec![0; page_size as usize];
        self.file.read_exact_at(&mut page, number * page_size)?;
        let overflow = u64::from(u32_at(&page, 12)?);
        ensure!(number + overflow < pages && overflow * page_size < LARGEST_NODE, "it points past its own end");
        page.resize(((1 + overflow) * page_size) as usize, 0);
        self.file.read_exact_at(&mut page[page_size as usize..], (number + 1) * page_size)?;
        Node::parse(&page.into())
    }

    /// The nodes from the top down to the leaf that would hold `key`; without a key, to the last leaf.
    fn path(&self, top: Node, key: Option<&[u8]>) -> Result<Vec<Node>> {
        let mut path = vec![top];
        while let Some(branch) = path.last().filter(|node| !node.is_leaf) {
            ensure!(path.len() < DEEPEST, "its pages form a loop");
            let before = branch.elements.iter().rfind(|element| key.is_none_or(|key| element.key <= key));
            let child = before.or(branch.elements.first()).map_or(0, |element| element.child);
            path.push(self.node(child)?);
        }
        Ok(path)
    }

    pub fn get(&self, bucket: Node, key: &[u8]) -> Result<Option<Bytes>> {
        let elements = self.path(bucket, Some(key))?.pop().into_iter().flat_map(|leaf| leaf.elements);
        Ok(elements.into_iter().find(|element| element.key == key).map(|element| element.value))
    }

    pub fn last(&self, bucket: Node) -> Result<Option<Element>> {
        Ok(self.path(bucket, None)?.pop().and_then(|mut leaf| leaf.elements.pop()))
    }

    /// The entries of the root, which are the buckets.
    fn buckets(&self) -> Result<Vec<Element>> {
        let mut entries = Vec::new();
        self.for_each(self.node(self.meta.root)?, |entry| {
            entries.push(entry);
            Ok(())
        })?;
        Ok(entries)
    }

    /// A bucket's top node. A small bucket is inline: its only node lies inside its entry in the root.
    pub fn bucket(&self, name: &[u8]) -> Result<Option<Node>> {
        let Some(entry) = self.get(self.node(self.meta.root)?, name)? else { return Ok(None) };
        match u64_at(&entry, 0)? {
            0 => Node::parse(&entry.slice(BUCKET_HEADER.min(entry.len())..)).map(Some),
            number => self.node(number).map(Some),
        }
    }

    /// Visits a bucket's entries in order.
    pub fn for_each(&self, bucket: Node, mut visit: impl FnMut(Element) -> Result<()>) -> Result<()> {
        let (mut next, mut waiting) = (bucket, Vec::new());
        for _ in 0..self.meta.pages {
            if next.is_leaf {
                next.elements.into_iter().try_for_each(&mut visit)?;
            } else {
                waiting.extend(next.elements.iter().rev().map(|element| element.child));
            }
            let Some(number) = waiting.pop() else { return Ok(()) };
            ensure!((waiting.len() as u64) < self.meta.pages, "its pages form a loop");
            next = self.node(number)?;
        }
        bail!("its pages form a loop")
    }
}
