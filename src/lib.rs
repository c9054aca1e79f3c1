//! etcd-warden keeps an etcd cluster alive without a person. The product is the command line, and [`main`] is all
//! that this library offers.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod aws;
mod backup;
mod cli;
mod clock;
mod cluster;
mod config;
mod discovery;
mod durable;
mod etcd;
mod http;
mod logging;
mod pki;
mod plan;
#[cfg(test)]
mod simulator;
mod store;
mod supervisor;

pub use cli::main;
