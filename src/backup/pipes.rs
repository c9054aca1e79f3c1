//! Readers and writers for the threads that compress, beside the async loop.

use std::io::{self, BufRead, Read, Write};

use sha2::{Digest, Sha256};
use tokio::sync::mpsc;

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

pub struct Pipe(pub mpsc::Sender<Vec<u8>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(bytes.to_vec()).map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Drain(mpsc::Receiver<Vec<u8>>, io::Cursor<Vec<u8>>);

impl Drain {
    pub fn new(receiver: mpsc::Receiver<Vec<u8>>) -> Drain {
        Drain(receiver, io::Cursor::default())
    }
}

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
