//! Scenarios for `plan::upkeep`.

mod alarms;
mod consistency;
mod defrag;
mod service;
mod users;
mod versions;
