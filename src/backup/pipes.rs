//! Readers and writers for the threads that compress, beside the async loop.

use std::io::{self, BufRead, Read, Write};

use futures::{StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use crate::store::Chunks;

/// A reader for a blocking thread, and the sender that feeds it. At most `waiting` chunks lie between the two.
pub fn blocking_reader(waiting: usize) -> (mpsc::Sender<Vec<u8>>, impl BufRead + Send) {
    let (sender, mut receiver) = mpsc::channel(waiting);
    let chunks = stream::poll_fn(move |context| receiver.poll_recv(context));
    (sender, SyncIoBridge::new(StreamReader::new(chunks.map(|chunk| io::Result::Ok(io::Cursor::new(chunk))))))
}

/// A writer for a blocking thread, and the stream of what it writes. At most `waiting` bytes lie between the two.
pub fn blocking_writer(waiting: usize) -> (impl Write + Send, Chunks) {
    let (writer, reader) = tokio::io::duplex(waiting);
    (SyncIoBridge::new(writer), ReaderStream::with_capacity(reader, waiting).map_ok(Vec::from).err_into().boxed())
}

/// Hashes what passes through it.
pub struct Hashed<T>(pub T, pub Sha256);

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

#[cfg(test)]
mod tests {
    use super::*;

    /// A buffered writer writes once more as it is dropped.
    #[tokio::test]
    async fn every_write_fails_once_the_stream_is_dropped() {
        let (mut writer, chunks) = blocking_writer(8);
        drop(chunks);
        let errors = tokio::task::spawn_blocking(move || [(); 3].map(|()| writer.write(b"x").unwrap_err().kind()));
        assert_eq!(errors.await.unwrap(), [io::ErrorKind::BrokenPipe; 3]);
    }
}
