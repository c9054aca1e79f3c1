//! A stored snapshot: our header, etcd's snapshot file in one zstd frame, and a skippable frame with that one's SHA-256.
//!
//! `zstd -d` skips the first and the last, and gives that file: the database, followed by its own SHA-256.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;

use super::damaged;
use super::header::{self, HASH_SIZE, fill, read_array};
use crate::cluster::SnapshotName;
use crate::cluster::format::Versioned;
use crate::durable::blocking;
use crate::store::Chunks;

const CHUNK_SIZE: usize = 1 << 20;
const LEVEL: i32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    /// What it was stored as, so that no file passes for another's data.
    name: SnapshotName,
    database_size: u64,
    /// It ends with the frame's SHA-256. Some bits of a zstd frame can be flipped without changing what it holds.
    #[serde(default)]
    sealed: bool,
}

impl Versioned for Header {}

/// A database's size is a multiple of 512, so etcd's tools tell by the remainder whether the hash follows.
pub fn has_hash(file_size: u64) -> bool {
    file_size % 512 == HASH_SIZE as u64
}

pub fn check_hash(snapshot: &Path) -> Result<()> {
    let mut file = File::open(snapshot)?;
    let size = file.metadata()?.len().saturating_sub(HASH_SIZE as u64);
    if copy_hashing(&mut file, size, &mut io::sink())? != read_array(&mut file)? {
        return Err(damaged("the database does not match its SHA-256"));
    }
    Ok(())
}

/// Makes a bare database a snapshot file.
pub fn append_hash(database: &Path) -> Result<()> {
    let mut file = File::options().read(true).append(true).open(database)?;
    let size = file.metadata()?.len();
    let hash = copy_hashing(&mut file, size, &mut io::sink())?;
    Ok(file.write_all(&hash)?)
}

/// Packs a database file. If etcd's hash follows it, that is checked before the stream ends.
pub fn pack(database: &Path, name: &SnapshotName) -> Chunks {
    let (database, name) = (database.to_owned(), name.clone());
    let (sender, receiver) = mpsc::channel(4);
    let packing =
        tokio::spawn(blocking(move || write(&database, name, io::BufWriter::with_capacity(CHUNK_SIZE, Pipe(sender)))));
    let chunks = stream::unfold(receiver, |mut receiver| async { Some((Ok(receiver.recv().await?), receiver)) });
    let verdict = stream::once(async { packing.await?.map(|()| Vec::new()) });
    chunks.chain(verdict).boxed()
}

fn write(database: &Path, name: SnapshotName, mut output: impl Write) -> Result<()> {
    let mut file = File::open(database)?;
    let file_size = file.metadata()?.len();
    let database_size = if has_hash(file_size) { file_size - HASH_SIZE as u64 } else { file_size };
    output.write_all(&header::encode(&Header { name, database_size, sealed: true })?)?;

    let mut encoder = zstd::Encoder::new(Hashed(output, Sha256::new()), LEVEL)?;
    encoder.include_checksum(true)?;
    let hash = copy_hashing(&mut file, database_size, &mut encoder)?;
    if has_hash(file_size) && read_array(&mut file)? != hash {
        return Err(damaged("the database does not match its SHA-256"));
    }
    encoder.write_all(&hash)?;
    let Hashed(mut output, frame) = encoder.finish()?;
    output.write_all(&header::skippable(&frame.finalize())?)?;
    Ok(output.flush()?)
}

/// Checks every byte while it writes etcd's snapshot file to `output`. Only a fault in the bytes is `Damaged`.
/// ECO's have no checksum, so only their size and, later, their pages can show damage.
pub async fn unpack(mut chunks: Chunks, name: &SnapshotName, output: impl Write + Send + 'static) -> Result<()> {
    let name = name.clone();
    let (sender, receiver) = mpsc::channel(4);
    let feed = async move {
        while let Some(chunk) = chunks.try_next().await? {
            if sender.send(chunk).await.is_err() {
                break;
            }
        }
        anyhow::Ok(())
    };
    let (fed, read) = tokio::join!(
        feed,
        blocking(move || {
            let input = Drain(receiver, io::Cursor::default());
            if name.is_ecos() { read_bare(input, output) } else { read(input, &name, output) }
        })
    );
    // A download that broke off looks like a file that is cut short, so its error comes first.
    fed.and(read)
}

fn read_bare(mut input: impl BufRead, output: impl Write) -> Result<()> {
    let mut hashed = Hashed(io::BufWriter::with_capacity(CHUNK_SIZE, output), Sha256::new());
    let size = io::copy(&mut input, &mut hashed).context("cannot write the snapshot")?;
    ensure!(size > 0 && size % 512 == 0 || has_hash(size), damaged("it is cut short"));
    let Hashed(mut output, hash) = hashed;
    let ending = if has_hash(size) { Vec::new() } else { hash.finalize().to_vec() };
    output.write_all(&ending).and_then(|()| output.flush()).context("cannot write the snapshot")
}

fn read(mut input: impl BufRead, name: &SnapshotName, mut output: impl Write) -> Result<()> {
    let header: Header = header::read(&mut input)?;
    ensure!(header.name == *name, damaged(format!("it holds {}", header.name)));

    let mut decoder = zstd::Decoder::with_buffer(Hashed(input, Sha256::new()))?.single_frame();
    let hash = copy_hashing(&mut decoder, header.database_size, &mut output)?;
    let is_whole = hash == read_array(&mut decoder)? && decoder.read(&mut [0]).map_err(damaged)? == 0;
    ensure!(is_whole, damaged("its database does not match its SHA-256"));

    let Hashed(input, frame) = decoder.finish();
    let (seal, mut rest) = (if header.sealed { header::skippable(&frame.finalize())? } else { Vec::new() }, Vec::new());
    input.take(seal.len() as u64 + 1).read_to_end(&mut rest)?;
    ensure!(rest == seal, damaged("it does not end with its SHA-256"));
    output.write_all(&hash).and_then(|()| output.flush()).context("cannot write the snapshot")
}

fn copy_hashing(input: &mut impl Read, mut size: u64, output: &mut impl Write) -> Result<[u8; HASH_SIZE]> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; size.min(CHUNK_SIZE as u64) as usize]);
    while size > 0 {
        let chunk = &mut buffer[..size.min(CHUNK_SIZE as u64) as usize];
        fill(input, chunk)?;
        hasher.update(&*chunk);
        output.write_all(chunk).context("cannot write the snapshot")?;
        size -= chunk.len() as u64;
    }
    Ok(hasher.finalize().into())
}

/// Hashes what passes through it.
struct Hashed<T>(T, Sha256);

impl<T: Write> Write for Hashed<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|written| self.1.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<T: BufRead> Read for Hashed<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|read| self.1.update(&buffer[..*read]))
    }
}

impl<T: BufRead> BufRead for Hashed<T> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.0.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        // What is consumed is in the buffer, so this reads nothing.
        if amount > 0
            && let Ok(buffered) = self.0.fill_buf()
        {
            self.1.update(&buffered[..amount]);
        }
        self.0.consume(amount);
    }
}

struct Pipe(mpsc::Sender<Vec<u8>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(bytes.to_vec()).map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Drain(mpsc::Receiver<Vec<u8>>, io::Cursor<Vec<u8>>);

impl BufRead for Drain {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.1.fill_buf()?.is_empty()
            && let Some(chunk) = self.0.blocking_recv()
        {
            self.1 = io::Cursor::new(chunk);
        }
        self.1.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.1.consume(amount);
    }
}

impl Read for Drain {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.1.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backup::Damaged;
    use crate::backup::header::tests::{assert_a_newer_format_is_refused, assert_all_damage_is_found};

    fn name(revision: i64) -> SnapshotName {
        format!("000001-0000000000000001/snapshots/20261225T101112.000Z_r{revision}_u2_a.db.zst").parse().unwrap()
    }

    fn packed(database: &[u8]) -> Result<Vec<u8>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, database).unwrap();
        let mut archive = Vec::new();
        write(file.path(), name(5), &mut archive).map(|()| archive)
    }

    fn database() -> Vec<u8> {
        (0..1024_u32).map(|index| (index * index % 251) as u8).collect()
    }

    #[test]
    fn every_cut_and_flipped_bit_is_damage() {
        let archive = packed(&database()).unwrap();
        let mut whole = Vec::new();
        read(archive.as_slice(), &name(5), &mut whole).unwrap();
        assert_eq!(whole, [database(), Sha256::digest(database()).to_vec()].concat());
        assert_all_damage_is_found(&archive, |bytes| read(bytes, &name(5), io::sink()));
    }

    #[test]
    fn a_renamed_snapshot_is_damaged() {
        let archive = packed(&database()).unwrap();
        assert!(read(archive.as_slice(), &name(6), io::sink()).unwrap_err().is::<Damaged>());
    }

    #[test]
    fn a_database_that_fails_its_hash_is_not_packed() {
        assert!(packed(&[database(), vec![0; 32]].concat()).unwrap_err().is::<Damaged>());
    }

    #[test]
    fn a_newer_format_is_refused_but_not_damaged() {
        assert_a_newer_format_is_refused(|bytes| read(bytes, &name(5), io::sink()));
    }

    #[tokio::test]
    async fn a_download_that_breaks_off_is_not_damage() {
        let start = packed(&database()).unwrap()[..100].to_vec();
        let chunks = stream::iter([Ok(start), Err(anyhow::anyhow!("connection reset"))]).boxed();
        let error = unpack(chunks, &name(5), io::sink()).await.unwrap_err();
        assert_eq!((error.is::<Damaged>(), error.to_string().as_str()), (false, "connection reset"));
    }
}
