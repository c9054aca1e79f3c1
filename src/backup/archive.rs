//! A stored snapshot: a zstd skippable frame with our header, then etcd's snapshot file, compressed.
//!
//! `zstd -d` skips the header and gives that file: the database, followed by its SHA-256.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;

use super::Damaged;
use crate::cluster::SnapshotName;
use crate::cluster::format::{self, DecodeError};
use crate::durable::blocking;
use crate::store::Chunks;

const SKIPPABLE_FRAME: [u8; 4] = 0x184D_2A57_u32.to_le_bytes();
const HASH_SIZE: usize = 32;
const LARGEST_HEADER: usize = 64 << 10;
const CHUNK_SIZE: usize = 1 << 20;
const LEVEL: i32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    /// What it was stored as, so that no file passes for another's data.
    name: SnapshotName,
    database_size: u64,
}

fn damaged(why: impl ToString) -> anyhow::Error {
    Damaged(why.to_string()).into()
}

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
    let header = format::encode(&Header { name, database_size })?;
    let length = u32::try_from(header.len() + HASH_SIZE)?.to_le_bytes();
    output.write_all(&[&SKIPPABLE_FRAME, &length, header.as_slice(), &Sha256::digest(&header)].concat())?;

    let mut encoder = zstd::Encoder::new(output, LEVEL)?;
    encoder.include_checksum(true)?;
    let hash = copy_hashing(&mut file, database_size, &mut encoder)?;
    if has_hash(file_size) && read_array(&mut file)? != hash {
        return Err(damaged("the database does not match its SHA-256"));
    }
    encoder.write_all(&hash)?;
    Ok(encoder.finish()?.flush()?)
}

/// Checks every byte while it writes etcd's snapshot file to `output`. Only a fault in the bytes is `Damaged`.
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
    let (fed, read) = tokio::join!(feed, blocking(move || read(Drain(receiver, io::Cursor::default()), &name, output)));
    // A download that broke off looks like a file that is cut short, so its error comes first.
    fed.and(read)
}

fn read(mut input: impl Read, name: &SnapshotName, mut output: impl Write) -> Result<()> {
    let magic: [u8; 4] = read_array(&mut input)?;
    let length = u32::from_le_bytes(read_array(&mut input)?) as usize;
    if magic != SKIPPABLE_FRAME || !(HASH_SIZE..=LARGEST_HEADER).contains(&length) {
        return Err(damaged("it does not start with a snapshot's header"));
    }
    let mut header = Vec::new();
    if copy_hashing(&mut input, (length - HASH_SIZE) as u64, &mut header)? != read_array(&mut input)? {
        return Err(damaged("its header does not match its SHA-256"));
    }
    let header: Header = match format::decode(&header) {
        Err(error @ DecodeError::Newer(_)) => bail!(error),
        other => other.map_err(damaged)?,
    };
    if header.name != *name {
        return Err(damaged(format!("it holds {}", header.name)));
    }

    let mut decoder = zstd::Decoder::new(input)?;
    let hash = copy_hashing(&mut decoder, header.database_size, &mut output)?;
    if hash != read_array(&mut decoder)? || decoder.read(&mut [0]).map_err(damaged)? != 0 {
        return Err(damaged("its database does not match its SHA-256"));
    }
    output.write_all(&hash).and_then(|()| output.flush()).context("cannot write the snapshot")
}

fn fill(input: &mut impl Read, buffer: &mut [u8]) -> Result<()> {
    input.read_exact(buffer).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => damaged("it is cut short"),
        _ if error.raw_os_error().is_some() => error.into(),
        _ => damaged(error),
    })
}

fn read_array<const N: usize>(input: &mut impl Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    fill(input, &mut bytes).map(|()| bytes)
}

fn copy_hashing(input: &mut impl Read, mut size: u64, output: &mut impl Write) -> Result<[u8; HASH_SIZE]> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; CHUNK_SIZE]);
    while size > 0 {
        let chunk = &mut buffer[..size.min(CHUNK_SIZE as u64) as usize];
        fill(input, chunk)?;
        hasher.update(&*chunk);
        output.write_all(chunk).context("cannot write the snapshot")?;
        size -= chunk.len() as u64;
    }
    Ok(hasher.finalize().into())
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

impl Read for Drain {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.1.position() == self.1.get_ref().len() as u64 {
            let Some(chunk) = self.0.blocking_recv() else { return Ok(0) };
            self.1 = io::Cursor::new(chunk);
        }
        self.1.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
    fn no_cut_and_no_flipped_byte_yields_other_data() {
        let archive = packed(&database()).unwrap();
        let mut whole = Vec::new();
        read(archive.as_slice(), &name(5), &mut whole).unwrap();
        assert_eq!(whole, [database(), Sha256::digest(database()).to_vec()].concat());

        for at in 0..archive.len() {
            assert!(read(&archive[..at], &name(5), io::sink()).unwrap_err().is::<Damaged>(), "cut at {at}");
            let mut flipped = archive.clone();
            flipped[at] ^= 0xff;
            assert!(read(flipped.as_slice(), &name(5), io::sink()).unwrap_err().is::<Damaged>(), "flipped at {at}");
        }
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
        let header = br#"{"format": 2}"#;
        let archive =
            [&SKIPPABLE_FRAME, &(header.len() as u32 + 32).to_le_bytes(), header.as_slice(), &Sha256::digest(header)]
                .concat();
        let error = read(archive.as_slice(), &name(5), io::sink()).unwrap_err();
        assert!(!error.is::<Damaged>() && error.to_string().contains("upgrade etcd-warden"), "{error}");
    }

    #[tokio::test]
    async fn a_download_that_breaks_off_is_not_damage() {
        let start = packed(&database()).unwrap()[..100].to_vec();
        let chunks = stream::iter([Ok(start), Err(anyhow::anyhow!("connection reset"))]).boxed();
        let error = unpack(chunks, &name(5), io::sink()).await.unwrap_err();
        assert_eq!((error.is::<Damaged>(), error.to_string().as_str()), (false, "connection reset"));
    }
}
