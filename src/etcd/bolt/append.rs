//! Changes a private bbolt file the way bbolt does: new pages at its end, and then a new root.
//!
//! There are three changes: entries after a bucket's last, a bucket written anew, and new values for some entries,
//! which go in place where they fit. Pages that are replaced are left unreachable, and bbolt finds them free, since the
//! file then says that it has no free list. A copy is made the same way, with every bucket written anew into an empty
//! file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use prost::bytes::Bytes;

use super::{BRANCH, BUCKET_HEADER, DEEPEST, ELEMENT, Element, LEAF, Meta, Node, PAGE_HEADER, Tree, checksum};

const META_PAGE: u16 = 4;
const META_PAGES: u64 = 2;
const IS_BUCKET: u32 = 1;
const NO_FREE_LIST: u64 = u64::MAX;
/// The fewest elements that a split leaves in a node. bbolt panics when it rebalances under a branch with fewer.
const FEWEST: usize = 2;
/// Pages are held back until they make up this many bytes.
const WRITE_AT: usize = 1 << 20;

pub struct Writer {
    pub tree: Tree,
    /// Pages that follow `written`, and are not in the file yet.
    unwritten: Vec<u8>,
    /// The number of pages in the file.
    written: u64,
}

/// The right edge of a tree that grows: the last node of each level, from the leaves up.
pub struct Appender {
    edge: Vec<Vec<Element>>,
}

fn size_of(elements: &[Element]) -> usize {
    PAGE_HEADER + elements.iter().map(|element| ELEMENT + element.key.len() + element.value.len()).sum::<usize>()
}

/// Appends a node that begins at page `number`, and is padded to so many `pages`.
fn encode_node(
    out: &mut Vec<u8>,
    (number, pages): (u64, usize),
    page_size: usize,
    is_leaf: bool,
    elements: &[Element],
) -> Result<()> {
    let u32 = |value: usize| u32::try_from(value).map(u32::to_le_bytes);
    let start = out.len();
    out.extend(number.to_le_bytes());
    out.extend(if is_leaf { LEAF } else { BRANCH }.to_le_bytes());
    out.extend(u16::try_from(elements.len())?.to_le_bytes());
    out.extend(u32(pages - 1)?);
    // The distance from each element to its key, in bytes.
    let mut distance = elements.len() * ELEMENT;
    for Element { key, value, flags, child } in elements {
        if is_leaf {
            out.extend([flags.to_le_bytes(), u32(distance)?, u32(key.len())?, u32(value.len())?].as_flattened());
        } else {
            out.extend([u32(distance)?, u32(key.len())?].as_flattened());
            out.extend(child.to_le_bytes());
        }
        distance = distance + key.len() + value.len() - ELEMENT;
    }
    for element in elements {
        out.extend_from_slice(&element.key);
        out.extend_from_slice(&element.value);
    }
    out.resize(start + pages * page_size, 0);
    Ok(())
}

impl Appender {
    pub fn empty() -> Appender {
        Appender { edge: vec![Vec::new()] }
    }

    pub fn after(tree: &Tree, bucket: Node) -> Result<Appender> {
        let open = |Node { is_leaf, mut elements, .. }: Node| {
            // The node below is written anew, and is entered here again then.
            elements.truncate(elements.len() - usize::from(!is_leaf));
            elements
        };
        Ok(Appender { edge: tree.path(bucket, None)?.into_iter().rev().map(open).collect() })
    }

    pub fn put(&mut self, writer: &mut Writer, key: Bytes, value: Bytes) -> Result<()> {
        let last = self.edge.first().and_then(|leaf| leaf.last());
        ensure!(last.is_none_or(|last| last.key < key), "its keys are out of order");
        self.push(writer, 0, Element { key, value, ..Element::default() })
    }

    fn push(&mut self, writer: &mut Writer, level: usize, element: Element) -> Result<()> {
        self.edge.resize_with(self.edge.len().max(level + 1), Vec::new);
        let open = &mut self.edge[level];
        open.push(element);
        // The last node of a level needs `FEWEST` elements too, so a node is written only once the next has that many.
        let full = open.len().saturating_sub(FEWEST);
        if full < FEWEST || size_of(&open[..=full]) as u64 <= writer.tree.meta.page_size {
            return Ok(());
        }
        let rest = open.split_off(full);
        let entry = writer.write_node(level == 0, &std::mem::replace(open, rest))?;
        self.push(writer, level + 1, entry)
    }

    /// Writes the nodes that are still open, and returns the number of the tree's top page.
    pub fn finish(mut self, writer: &mut Writer) -> Result<u64> {
        let mut level = 0;
        loop {
            let entry = writer.write_node(level == 0, &self.edge[level])?;
            level += 1;
            if level == self.edge.len() {
                return Ok(entry.child);
            }
            self.push(writer, level, entry)?;
        }
    }
}

impl Writer {
    pub fn open(path: &Path) -> Result<Writer> {
        Tree::open(File::options().read(true).write(true).open(path)?).map(Writer::new)
    }

    fn new(tree: Tree) -> Writer {
        Writer { written: tree.meta.pages, unwritten: Vec::new(), tree }
    }

    /// Begins a copy of `tree` in an empty file. `commit_copy` ends the copy.
    pub fn copy_of(tree: &Tree, file: File) -> Writer {
        Writer::new(Tree { file, meta: Meta { pages: META_PAGES, ..tree.meta } })
    }

    /// Adds a node at the end of the file, and returns the entry that its parent needs for it.
    fn write_node(&mut self, is_leaf: bool, elements: &[Element]) -> Result<Element> {
        let page_size = self.tree.meta.page_size as usize;
        let (start, pages) = (self.unwritten.len(), size_of(elements).div_ceil(page_size));
        let number = self.written + (start / page_size) as u64;
        encode_node(&mut self.unwritten, (number, pages), page_size, is_leaf, elements)?;
        if self.unwritten.len() >= WRITE_AT {
            self.flush()?;
        }
        // The key is copied, or each branch would keep alive the buffers that its children's keys are slices of.
        let key = elements.first().map(|first| Bytes::copy_from_slice(&first.key)).unwrap_or_default();
        Ok(Element { key, child: number, ..Element::default() })
    }

    /// Gives a bucket's entries the values that `change` returns, and writes only the pages that this affects. Returns
    /// the bucket's top page, if that has moved. The file is of no use if this fails.
    pub fn rewrite(
        &mut self,
        top: Node,
        change: &mut impl FnMut(&Element) -> Result<Option<Bytes>>,
    ) -> Result<Option<u64>> {
        let mut pages_left = self.tree.meta.pages;
        self.rewrite_below((None, top), (DEEPEST, &mut pages_left), change)
    }

    fn rewrite_below(
        &mut self,
        (number, mut node): (Option<u64>, Node),
        (levels_left, pages_left): (usize, &mut u64),
        change: &mut impl FnMut(&Element) -> Result<Option<Bytes>>,
    ) -> Result<Option<u64>> {
        ensure!(levels_left > 0 && *pages_left > 0, "its pages form a loop");
        *pages_left -= 1;
        let mut has_changed = false;
        for element in &mut node.elements {
            if !node.is_leaf {
                let child = (Some(element.child), self.tree.node(element.child)?);
                let below = self.rewrite_below(child, (levels_left - 1, pages_left), change)?;
                has_changed |= below.is_some();
                element.child = below.unwrap_or(element.child);
            } else if let Some(value) = change(element)? {
                (element.value, has_changed) = (value, true);
            }
        }
        if !has_changed {
            return Ok(None);
        }
        // A node that still fits is written in place. Were every changed node added at the end, the file could double,
        // and outgrow a disk of the documented size.
        let Some(number) = number.filter(|_| size_of(&node.elements) <= node.room) else {
            return Ok(Some(self.write_node(node.is_leaf, &node.elements)?.child));
        };
        let (page_size, mut bytes) = (self.tree.meta.page_size as usize, Vec::new());
        encode_node(&mut bytes, (number, node.room / page_size), page_size, node.is_leaf, &node.elements)?;
        self.tree.file.write_all_at(&bytes, number * page_size as u64)?;
        Ok(None)
    }

    fn flush(&mut self) -> Result<()> {
        let page_size = self.tree.meta.page_size;
        self.tree.file.write_all_at(&self.unwritten, self.written * page_size)?;
        self.written += self.unwritten.len() as u64 / page_size;
        self.unwritten.clear();
        Ok(())
    }

    /// Puts `buckets` in the place of the file's buckets of the same names, and cuts the file after its last page.
    pub fn commit(mut self, buckets: Vec<(&[u8], Appender)>) -> Result<()> {
        let pages = self.finish_all(buckets)?;
        self.commit_pages(pages)
    }

    /// Does what `commit` does, for buckets that are given by their top pages.
    pub fn commit_pages(self, buckets: Vec<(&[u8], u64)>) -> Result<()> {
        let entries = self.tree.buckets()?;
        self.write_root(entries, buckets)
    }

    fn finish_all<'a>(&mut self, buckets: Vec<(&'a [u8], Appender)>) -> Result<Vec<(&'a [u8], u64)>> {
        buckets.into_iter().map(|(name, bucket)| Ok((name, bucket.finish(self)?))).collect()
    }

    /// Ends a copy of `tree`, with `buckets` in the place of the original's buckets of the same names.
    pub fn commit_copy(mut self, tree: &Tree, buckets: Vec<(&[u8], Appender)>) -> Result<()> {
        let (entries, mut buckets) = (tree.buckets()?, Vec::from_iter(buckets));
        let names: Vec<Bytes> = entries.iter().map(|entry| entry.key.clone()).collect();
        for name in &names {
            if buckets.iter().any(|(given, _)| name == given) {
                continue;
            }
            let mut copy = Appender::empty();
            tree.for_each(tree.bucket(name)?.context("it lacks a bucket")?, |entry| {
                ensure!(entry.flags & IS_BUCKET == 0, "it has a bucket within a bucket");
                copy.put(&mut self, entry.key, entry.value)
            })?;
            buckets.push((name, copy));
        }
        let pages = self.finish_all(buckets)?;
        self.write_root(entries, pages)
    }

    fn write_root(mut self, mut entries: Vec<Element>, buckets: Vec<(&[u8], u64)>) -> Result<()> {
        for (name, top) in buckets {
            let entry = entries.iter_mut().find(|entry| entry.key == name).context("it lacks a bucket")?;
            let sequence = entry.value.get(8..BUCKET_HEADER).context("it has a bucket that is cut short")?;
            entry.value = [&top.to_le_bytes(), sequence].concat().into();
            entry.flags = IS_BUCKET;
        }
        let mut root = Appender::empty();
        entries.into_iter().try_for_each(|entry| root.push(&mut self, 0, entry))?;
        let root = root.finish(&mut self)?;
        self.flush()?;

        let Tree { file, meta } = &self.tree;
        file.set_len(self.written * meta.page_size)?;
        // Both meta pages are written, so that no reader falls back to the state before the commit.
        // bbolt keeps an even transaction on page 0.
        let even = (meta.transaction | 1).checked_add(1).context("it has an impossible transaction id")?;
        for number in [0, 1] {
            let mut bytes = meta.bytes;
            for (at, value) in [(16, root), (32, NO_FREE_LIST), (40, self.written), (48, even + number)] {
                bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
            }
            let header = [&number.to_le_bytes()[..], &META_PAGE.to_le_bytes(), &[0; 6]].concat();
            file.write_all_at(
                &[&header[..], &bytes, &checksum(&bytes).to_le_bytes()].concat(),
                number * meta.page_size,
            )?;
        }
        Ok(())
    }
}
