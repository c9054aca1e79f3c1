//! A running member's snapshot. It must pass through a file, since only that tells its revision and shows its pages.
//! It is compressed into a second one as it arrives.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use sha2::{Digest, Sha256};
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;

use super::archive;
use super::pipes::blocking_reader;
use crate::durable::{CarefulFile, blocking, require_room};
use crate::etcd::Client;
use crate::store::Chunks;

/// etcd's pieces have 32 KiB.
const PIECES_WAITING: usize = 64;

pub struct Captured {
    pub database: PathBuf,
    /// All of the stored snapshot but its header.
    pub(super) body: PathBuf,
}

pub async fn capture(member: &Client, scratch: &Path) -> Result<Captured> {
    require_room(scratch, member.status().await?.probe.database_size.unsigned_abs())?;
    save(member.snapshot().await?, scratch).await
}

async fn save(pieces: Chunks, scratch: &Path) -> Result<Captured> {
    let captured = Captured { database: scratch.join("snapshot.db"), body: scratch.join("snapshot.zst") };
    let body = CarefulFile::new(File::create(&captured.body)?, scratch);
    let (sender, reader) = blocking_reader(PIECES_WAITING);
    let compress = blocking(move || archive::compress(reader, body));
    let (received, compressed) = tokio::join!(receive(pieces, &captured.database, sender), compress);
    // A compressor that has failed is why the other has stopped.
    compressed.context("cannot write a compressed copy beside the snapshot").and(received).map(|()| captured)
}

async fn receive(mut pieces: Chunks, path: &Path, copy: mpsc::Sender<Vec<u8>>) -> Result<()> {
    let cannot_write = || format!("cannot write {}", path.display());
    let mut file = BufWriter::with_capacity(1 << 20, tokio::fs::File::create(path).await.with_context(cannot_write)?);
    let (mut hasher, mut last) = (Sha256::new(), Vec::new());
    while let Some(piece) = pieces.try_next().await? {
        file.write_all(&piece).await.with_context(cannot_write)?;
        hasher.update(&last);
        copy.send(std::mem::replace(&mut last, piece)).await?;
    }
    ensure!(hasher.finalize()[..] == last, "etcd's snapshot does not end with its SHA-256");
    copy.send(last).await?;
    file.flush().await.with_context(cannot_write)
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};

    use super::*;

    #[tokio::test]
    async fn only_a_stream_that_ends_with_its_hash_is_a_snapshot() {
        let (folder, page) = (tempfile::tempdir().unwrap(), || Ok(vec![7; 512]));
        let hash = || Ok(Sha256::digest([7; 1024]).to_vec());
        let saved = async |pieces: Vec<Result<Vec<u8>>>| save(stream::iter(pieces).boxed(), folder.path()).await;

        let whole = saved(vec![page(), page(), hash()]).await.unwrap();
        assert_eq!(std::fs::read(whole.database).unwrap(), [vec![7; 1024], hash().unwrap()].concat());
        for pieces in [vec![], vec![page(), page()], vec![page(), hash()]] {
            assert!(saved(pieces).await.err().unwrap().to_string().contains("does not end with its SHA-256"));
        }
        let broken = saved(vec![page(), Err(anyhow::anyhow!("connection reset"))]).await;
        assert_eq!(broken.err().unwrap().to_string(), "connection reset");
    }
}
