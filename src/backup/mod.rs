//! Snapshots: their format, making them, and building a data directory from one. Retention is in `plan`.

mod archive;
mod restore;
mod snapshot;

pub use restore::{Builder, fetch, verify};
pub use snapshot::{Uploader, capture, check_data, check_file};

/// Marks an error that lies in the data itself, so that trying again would not help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damaged(pub String);
