//! etcd: its programs and flags, the child process, its files, and its API.

mod bolt;
mod client;
mod data_dir;
mod dialer;
mod flags;
mod private;
mod process;
mod programs;
mod users;
mod version;

pub use bolt::DatabaseFacts;
pub use client::{Client, Refused};
pub use data_dir::{DataDir, copy_member, database_in};
pub use dialer::Dialer;
pub use flags::{Flags, check_extra_argument, peer_url};
pub use private::{PrivateEtcd, Startup};
pub use process::{Process, bound_to_us};
pub use programs::Programs;
pub use users::{NoPasswordUsers, declare_users};
pub use version::Version;
