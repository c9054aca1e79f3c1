//! How soon the loop looks again. One change is soon followed by the next, so it looks most often just after one.

use std::time::{Duration, Instant};

const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
/// The longest pause while things are moving, and once nothing has changed for `BRISK_FOR`.
const BRISK: Duration = Duration::from_millis(250);
const STEADY: Duration = Duration::from_secs(1);
const BRISK_FOR: Duration = Duration::from_secs(15);

/// How long a value has stayed the same.
pub struct Unchanged<T> {
    value: T,
    since: Instant,
}

impl<T: PartialEq + Default> Unchanged<T> {
    pub fn new() -> Self {
        Unchanged { value: T::default(), since: Instant::now() }
    }

    pub fn note(&mut self, value: T) -> Duration {
        if value != self.value {
            *self = Unchanged { value, since: Instant::now() };
        }
        self.since.elapsed()
    }
}

/// The pause in a wait that should end soon. Only a change of the record, which is somebody's progress, makes it shorter
/// than `BRISK`: a step that keeps failing must not spin.
pub fn pause(step_unchanged_for: Duration, record_unchanged_for: Duration) -> Duration {
    let longest = if step_unchanged_for.min(record_unchanged_for) < BRISK_FOR { BRISK } else { STEADY };
    (record_unchanged_for / 16).clamp(SHORTEST_PAUSE, longest)
}

/// A learner takes calls before it answers them, and must not hold up everyone's look while it starts. One that is only
/// far away is waited for ever longer.
pub fn patience_for_learners(record_unchanged_for: Duration) -> Duration {
    (record_unchanged_for / 4).max(Duration::from_millis(50))
}
