//! All that the groups of rules share: the observation, the record, timers and retries.

mod eco;
mod record;
mod retries;
mod rule;
mod situation;
mod timers;

pub use record::{KnownRecord, RecordStatus};
pub use retries::{ATTEMPTS, Retries};
pub use rule::{PASS, Rule, act, exit, wait};
pub use situation::{Shared, Situation};
pub use timers::{Condition, Timers};
