//! etcd: its programs and flags, the child process, its files, and its API.

mod bolt;
mod client;
mod data_dir;
mod flags;
mod private;
mod process;
mod programs;
mod version;

pub use bolt::DatabaseFacts;
pub use client::{Client, Dialer};
pub use data_dir::{DataDir, copy_member, database_in};
pub use flags::{Flags, check_extra_argument, peer_url};
pub use private::{PrivateEtcd, Startup};
pub use process::{Process, bound_to_us};
pub use programs::Programs;
pub use version::Version;
