//! What an operator's commands decide: changes to the record, the moment to restore, and the keys to write back.

mod commands;
pub mod keys;
pub mod timeline;

pub use commands::{Operator, Recover};
