//! The binary as users run it, on real etcd, MinIO and moto. `make test` sets those up.

mod backups;
mod bad_certificates;
mod bad_input;
mod cloud;
mod commands;
mod dev;
mod drills;
mod faults;
mod harness;
mod hooks;
mod interruptions;
mod journal;
mod kubernetes;
mod life_cycle;
mod operator;
mod partitions;
mod point_in_time;
mod record_faults;
mod replay;
mod soak;
mod tls;
mod users;
