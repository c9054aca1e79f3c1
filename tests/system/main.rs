//! The binary as users run it, on real etcd, MinIO and moto. `make test` sets those up.

mod backups;
mod bad_certificates;
mod bad_input;
mod cloud;
mod commands;
mod dev;
mod faults;
mod harness;
mod hooks;
mod interruptions;
mod kubernetes;
mod life_cycle;
mod operator;
mod partitions;
mod record_faults;
mod soak;
mod tls;
mod users;
