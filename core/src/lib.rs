//! The part of etcd-warden that decides. It does no I/O, reads no clock and draws no random number.
//!
//! `docs/architecture.md` is the map, and `docs/design.md` has the safety argument that the rules carry out.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

pub mod model;
pub mod operator;
pub mod plan;
#[cfg(test)]
mod scenarios;
#[cfg(test)]
mod simulator;
