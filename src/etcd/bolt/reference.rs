//! A second writer of bbolt's format, and a checker of what `Tx.Check` in bbolt demands. As the tests' oracle, they
//! share no code and no constant with the reader and the appender.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::seeded::noise;

pub type Entries = BTreeMap<Vec<u8>, Vec<u8>>;
/// A database: each bucket under its name.
pub type Model = BTreeMap<Vec<u8>, Bucket>;

#[derive(Clone, Default, PartialEq)]
pub struct Bucket {
    pub sequence: u64,
    pub entries: Entries,
}

/// A key and its value. In a branch, the value is the number of the child's page.
type Pair = (Vec<u8>, Vec<u8>);

const BRANCH: u64 = 0x01;
const LEAF: u64 = 0x02;
const META: u64 = 0x04;
const FREE_LIST: u64 = 0x10;
const MAGIC_AND_VERSION: u64 = 2 << 32 | 0xED0C_DAED;

/// Encodes little-endian numbers, each given with its width in bytes.
fn pack(fields: &[(u64, usize)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    fields.iter().for_each(|(value, width)| bytes.extend_from_slice(&value.to_le_bytes()[..*width]));
    bytes
}

fn unpack(bytes: &[u8], at: usize, width: usize) -> u64 {
    let mut number = [0; 8];
    number[..width].copy_from_slice(&bytes[at..at + width]);
    u64::from_le_bytes(number)
}

fn fnv1a(bytes: &[u8]) -> u64 {
    bytes.iter().fold(14_695_981_039_346_656_037, |hash, it| (hash ^ u64::from(*it)).wrapping_mul(1_099_511_628_211))
}

/// Encodes what follows a node's page header.
fn node_body(kind: u64, flags: u64, pairs: &[Pair]) -> Vec<u8> {
    let (mut table, mut data) = (Vec::new(), Vec::new());
    for (key, value) in pairs {
        let (position, key_size) = ((16 * pairs.len() - table.len() + data.len()) as u64, key.len() as u64);
        data.extend_from_slice(key);
        if kind == LEAF {
            table.extend(pack(&[(flags, 4), (position, 4), (key_size, 4), (value.len() as u64, 4)]));
            data.extend_from_slice(value);
        } else {
            table.extend(pack(&[(position, 4), (key_size, 4), (unpack(value, 0, 8), 8)]));
        }
    }
    [table, data].concat()
}

struct Builder<'a> {
    rng: &'a mut Rng,
    page_size: usize,
    file: Vec<u8>,
    free: Vec<(u64, usize)>,
}

impl Builder<'_> {
    fn pages(&self) -> u64 {
        (self.file.len() / self.page_size) as u64
    }

    /// Adds a page with its overflow pages, and returns its number.
    fn page(&mut self, kind: u64, count: usize, body: &[u8]) -> u64 {
        let (number, pages) = (self.pages(), (16 + body.len()).div_ceil(self.page_size));
        self.file.extend(pack(&[(number, 8), (kind, 2), (count as u64, 2), (pages as u64 - 1, 4)]));
        self.file.extend_from_slice(body);
        self.file.extend(vec![0; pages * self.page_size - 16 - body.len()]);
        number
    }

    /// Adds a tree of unevenly filled nodes with free pages among them, and returns its top page.
    fn tree(&mut self, kind: u64, flags: u64, mut pairs: &[Pair]) -> u64 {
        let mut parents = Vec::new();
        while parents.is_empty() || !pairs.is_empty() {
            if self.rng.u8(..8) == 0 {
                self.free.push((self.pages(), 8));
                self.file.extend(noise(self.rng, self.page_size));
            }
            let count = self.rng.usize(if kind == LEAF { 1..12 } else { 2..6 });
            let node = pairs.split_off(..if count + 2 > pairs.len() { pairs.len() } else { count }).unwrap();
            let number = self.page(kind, node.len(), &node_body(kind, flags, node));
            parents.push((node.first().map(|first| first.0.clone()).unwrap_or_default(), pack(&[(number, 8)])));
        }
        if let [(_, top)] = &parents[..] { unpack(top, 0, 8) } else { self.tree(BRANCH, 0, &parents) }
    }

    /// Returns the bucket's value in the root. A small bucket is inline: its one leaf is part of that value.
    fn bucket(&mut self, Bucket { sequence, entries }: &Bucket) -> Vec<u8> {
        let pairs = Vec::from_iter(entries.clone());
        let body = node_body(LEAF, 0, &pairs);
        if 16 + body.len() > self.page_size / 4 {
            return pack(&[(self.tree(LEAF, 0, &pairs), 8), (*sequence, 8)]);
        }
        [pack(&[(0, 8), (*sequence, 8), (0, 8), (LEAF, 2), (pairs.len() as u64, 2), (0, 4)]), body].concat()
    }
}

/// A file that holds `model`, as bbolt could have left it. Its older meta page leads to a database without buckets.
pub fn build(rng: &mut Rng, page_size: usize, model: &Model) -> Vec<u8> {
    let mut builder = Builder { rng, page_size, file: vec![0; 2 * page_size], free: Vec::new() };
    let old_root = builder.page(LEAF, 0, &[]);
    builder.free.push((old_root, 8));
    let buckets = Vec::from_iter(model.iter().map(|(name, bucket)| (name.clone(), builder.bucket(bucket))));
    let root = builder.tree(LEAF, 1, &buckets);
    let free_list =
        if builder.rng.bool() { builder.page(FREE_LIST, builder.free.len(), &pack(&builder.free)) } else { u64::MAX };
    let (pages, mut file, newest) = (builder.pages(), builder.file, rng.u64(2..1000));
    for (transaction, root, free_list) in [(newest - 1, old_root, u64::MAX), (newest, root, free_list)] {
        let meta = [MAGIC_AND_VERSION, page_size as u64, root, 0, free_list, pages, transaction];
        let (meta, number) = (pack(&meta.map(|field| (field, 8))), transaction % 2);
        let page = [&pack(&[(number, 8), (META, 8)])[..], &meta, &fnv1a(&meta).to_le_bytes()].concat();
        file[number as usize * page_size..][..page.len()].copy_from_slice(&page);
    }
    // A snapshot ends with its SHA-256, and a member's file with room to grow.
    let trailer = rng.choice([0, 32, 3 * page_size]).unwrap();
    [file, noise(rng, trailer)].concat()
}

/// What `check` has found in a sound file.
#[derive(Default)]
pub struct Checked {
    pub model: Model,
    pub transaction: u64,
    /// The high-water mark, in bytes.
    pub size: usize,
    /// The number of levels in the deepest tree.
    pub depth: usize,
    /// Whether some node has enough entries to be split, and would overflow a page even without its last.
    pub has_unsplit_node: bool,
    /// The offset of each branch's pointer to each of its children.
    pub pointers: Vec<usize>,
    /// The offset of each node that is not inline.
    pub nodes: Vec<usize>,
}

struct Checker<'a> {
    /// The file up to its high-water mark.
    file: &'a [u8],
    page_size: usize,
    claimed: BTreeSet<u64>,
    found: Checked,
}

impl<'a> Checker<'a> {
    /// Returns a page with its overflow pages, none of which may have been reached before.
    fn claim(&mut self, number: u64) -> &'a [u8] {
        let page = &self.file[number as usize * self.page_size..];
        assert_eq!(unpack(page, 0, 8), number, "a page has another's number");
        let pages = 1 + unpack(page, 12, 4);
        assert!((number..number + pages).all(|it| self.claimed.insert(it)), "page {number} is reached twice");
        &page[..pages as usize * self.page_size]
    }

    /// Adds the pairs below a page to `pairs`, and returns the number of levels.
    fn tree(&mut self, number: u64, flags: u64, pairs: &mut Vec<Pair>) -> usize {
        let (page, offset) = (self.claim(number), number as usize * self.page_size);
        self.found.nodes.push(offset);
        let (kind, count) = (unpack(page, 8, 2), unpack(page, 10, 2) as usize);
        let last_key = |at: usize| at + unpack(page, if kind == LEAF { at + 4 } else { at }, 4) as usize;
        self.found.has_unsplit_node |= count > 3 && last_key(16 * count) > self.page_size + 16;
        if kind != BRANCH {
            leaf(page, flags, pairs);
            return 1;
        }
        assert!(count >= 2, "branch {number} has {count} children");
        let depths = BTreeSet::from_iter((1..=count).map(|index| {
            let (at, first) = (16 * index, pairs.len());
            let key = &page[at + unpack(page, at, 4) as usize..][..unpack(page, at + 4, 4) as usize];
            self.found.pointers.push(offset + at + 8);
            let depth = self.tree(unpack(page, at + 8, 8), flags, pairs);
            assert!(pairs.get(first).is_some_and(|it| it.0 == key), "branch {number} lacks a child's first key");
            depth
        }));
        assert_eq!(depths.len(), 1, "the leaves below page {number} lie at different depths");
        self.found.depth = self.found.depth.max(1 + depths.first().unwrap());
        1 + depths.first().unwrap()
    }
}

fn leaf(page: &[u8], flags: u64, pairs: &mut Vec<Pair>) {
    assert_eq!(unpack(page, 8, 2), LEAF, "a node is neither a branch nor a leaf");
    for at in (1..=unpack(page, 10, 2) as usize).map(|index| 16 * index) {
        assert_eq!(unpack(page, at, 4), flags, "the root must hold only buckets, and a bucket none");
        let (key, rest) = page[at + unpack(page, at + 4, 4) as usize..].split_at(unpack(page, at + 8, 4) as usize);
        assert!(pairs.last().is_none_or(|last| &last.0[..] < key), "the keys are out of order");
        pairs.push((key.to_vec(), rest[..unpack(page, at + 12, 4) as usize].to_vec()));
    }
}

/// Reads a whole file, and panics unless its structure is sound.
pub fn check(file: &[u8]) -> Checked {
    let page_size = unpack(file, 24, 4) as usize;
    let metas = [0, 1].map(|number| {
        let page = &file[number as usize * page_size..];
        let fields: [u64; 10] = std::array::from_fn(|index| unpack(page, 8 * index, 8));
        assert_eq!(fields[..4], [number, META, MAGIC_AND_VERSION, page_size as u64]);
        assert_eq!(fields[9], fnv1a(&page[16..72]), "meta page {number} has a wrong checksum");
        assert_eq!(fields[8] % 2, number, "bbolt's next commit would overwrite the newer meta page");
        fields
    });
    let [.., root, _, free_list, pages, transaction, _] = metas.into_iter().max_by_key(|fields| fields[8]).unwrap();
    let found = Checked { transaction, size: pages as usize * page_size, ..Checked::default() };
    let mut checker = Checker { file: &file[..found.size], page_size, claimed: [0, 1].into(), found };
    let mut buckets = Vec::new();
    checker.tree(root, 1, &mut buckets);
    for (name, value) in buckets {
        let mut pairs = Vec::new();
        match unpack(&value, 0, 8) {
            0 => leaf(&value[16..], 0, &mut pairs),
            top => _ = checker.tree(top, 0, &mut pairs),
        }
        checker.found.model.insert(name, Bucket { sequence: unpack(&value, 8, 8), entries: Entries::from_iter(pairs) });
    }
    if free_list != u64::MAX {
        let list = checker.claim(free_list);
        let mut free = (0..unpack(list, 10, 2) as usize).map(|index| unpack(list, 16 + 8 * index, 8));
        assert!(free.all(|number| checker.claimed.insert(number)), "a free page is in use");
        assert!(checker.claimed.into_iter().eq(0..pages), "a page is neither in use nor free");
    }
    checker.found
}
