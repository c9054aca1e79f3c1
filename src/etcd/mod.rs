//! etcd: its programs and flags, the child process, its files, and its API.

mod bolt;
mod client;
mod compaction;
mod compare;
mod data_dir;
mod database;
mod dialer;
mod flags;
mod foreign;
mod isolation;
mod keys;
mod private;
mod process;
mod programs;
mod sample;
mod users;
mod version;
mod wal;
mod watch;

pub use client::{Client, Refused};
pub use compaction::compact_file;
pub use compare::compare;
pub use data_dir::{DataDir, Fingerprint, copy_member, database_in};
#[cfg(test)]
pub use database::KeyValue;
pub use database::{DatabaseFacts, Event, Extension, Lease, read_history};
pub use dialer::Dialer;
pub use flags::{Flags, check_extra_argument};
pub use foreign::{foreign_below, read_foreign};
pub use keys::KeyHash;
pub use private::{PrivateEtcd, Startup};
pub use process::{Process, bound_to_us};
pub use programs::Programs;
pub use sample::Sample;
pub use users::{NoPasswordUsers, declare_users};
pub use wal::{commit_to_the_end, read_contents};
pub use watch::{Gap, Watch};
