//! File operations that survive a crash, and the way to run them beside the async loop.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Reads "not found", and nothing else, as absence.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// Creates a directory unless it is there. Its parent must be.
pub fn create_dir(path: &Path, mode: u32) -> io::Result<()> {
    match fs::DirBuilder::new().mode(mode).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        created => created.and_then(|()| sync_parent(path)),
    }
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_parent(to)?;
    sync_parent(from)
}

/// A synced file beside `path`, which only its owner can read.
fn draft(path: &Path, bytes: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all().map(|()| file)
}

/// Replaces a file whole or not at all. Only its owner can read it.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    draft(path, bytes)?.persist(path)?;
    sync_parent(path)
}

/// Like `write`, but fails if the file exists.
pub fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    draft(path, bytes)?.persist_noclobber(path)?;
    sync_parent(path)
}

pub fn sync_tree(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
    }
    File::open(path)?.sync_all()
}

/// What a running etcd needs to go on: two segments of its log.
pub const RESERVE: u64 = 128 << 20;

/// Fails unless `size` more bytes fit beside the reserve.
pub fn require_room(folder: &Path, size: u64) -> io::Result<()> {
    let space = rustix::fs::statvfs(folder)?;
    let (free, needed) = (space.f_bavail.saturating_mul(space.f_frsize), size.saturating_add(RESERVE));
    if free >= needed {
        return Ok(());
    }
    let message = format!(
        "there is not enough free space for a copy of the database: {} must be free",
        bytesize::ByteSize(needed)
    );
    Err(io::Error::new(io::ErrorKind::StorageFull, message))
}

/// Whether we, etcdutl or a private etcd met a full disk. Those two tell only in words.
pub fn lacks_space(error: &anyhow::Error) -> bool {
    let is_full = |error: &io::Error| error.kind() == io::ErrorKind::StorageFull;
    let message = format!("{error:#}").to_lowercase();
    error.chain().any(|cause| cause.downcast_ref().is_some_and(is_full))
        || ["no space left", "quota exceeded"].iter().any(|words| message.contains(words))
}

/// A file that stops short of filling its folder's disk, since a live etcd may share that.
pub struct CarefulFile {
    file: File,
    folder: PathBuf,
}

impl CarefulFile {
    pub fn new(file: File, folder: &Path) -> CarefulFile {
        CarefulFile { file, folder: folder.to_owned() }
    }
}

impl Write for CarefulFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        require_room(&self.folder, bytes.len() as u64).map_err(|error| match error.kind() {
            // How much more is to come is not known here.
            kind @ io::ErrorKind::StorageFull => {
                io::Error::new(kind, "there is not enough free space for a copy of the database; free some")
            }
            _ => error,
        })?;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
