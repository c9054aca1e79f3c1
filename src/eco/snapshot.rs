//! ECO's snapshots are bare databases. They have no checksum unless etcdctl made them, so only their size and, later,
//! their pages can show damage.

use std::io::{Read, Write};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

const CHUNK_SIZE: usize = 1 << 20;
/// A database's size is a multiple of this, and a SHA-256 is shorter.
const SECTOR: usize = 512;

/// Writes etcd's snapshot file: the database, and then its SHA-256. Returns the damage, if it finds any.
pub fn unpack_snapshot(mut input: impl Read, mut output: impl Write) -> Result<Option<&'static str>> {
    let (mut hasher, mut chunk, mut size) = (Sha256::new(), Vec::new(), 0);
    let ending = loop {
        chunk.clear();
        let read = input.by_ref().take(CHUNK_SIZE as u64).read_to_end(&mut chunk)?;
        let (pages, rest) = chunk.split_at(read - read % SECTOR);
        output.write_all(pages).context("cannot write the snapshot")?;
        hasher.update(pages);
        size += pages.len();
        if read < CHUNK_SIZE {
            break rest;
        }
    };
    let hash = hasher.finalize();
    if size == 0 || ![0, hash.len()].contains(&ending.len()) {
        return Ok(Some("it is cut short"));
    }
    if !ending.is_empty() && *ending != hash[..] {
        return Ok(Some("its database does not match its SHA-256"));
    }
    output.write_all(&hash).and_then(|()| output.flush()).context("cannot write the snapshot").map(|()| None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_database_gets_a_hash_and_one_that_has_it_is_checked() {
        for size in [1024, CHUNK_SIZE] {
            let database: Vec<u8> = (0..size).map(|index| (index * index % 251) as u8).collect();
            let file = [database.clone(), Sha256::digest(&database).to_vec()].concat();
            for input in [&database, &file] {
                let mut whole = Vec::new();
                assert_eq!(unpack_snapshot(input.as_slice(), &mut whole).unwrap(), None);
                assert!(whole == file);
            }
            let mut flipped = file.clone();
            flipped[700] ^= 1;
            for input in [&flipped[..], &file[..file.len() - 1], &file[..32], &[]] {
                assert!(unpack_snapshot(input, std::io::sink()).unwrap().is_some());
            }
        }
    }
}
