//! The journal: every revision since a snapshot, as the leader's watch gave it.

mod leases;
mod reader;
mod recorder;
mod replay;
mod segment;
mod uploader;

pub use reader::{download, read};
pub use recorder::Recorder;
pub use replay::replay;
pub use segment::Revision;
pub use uploader::{Progress, Uploads};
