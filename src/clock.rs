//! The time of day for what a supervisor stores. A clock that jumps and soon comes back must not misdate backups.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;

/// A larger difference between the system's clock and the time that has passed is a jump.
const JUMP: Duration = Duration::from_secs(1);
/// A jump that lasts this long is a correction, and is followed.
const FOLLOWED_AFTER: Duration = Duration::from_secs(60);

struct Clock {
    /// The last reading of the system's clock that was believed, and when it was made.
    believed: (Timestamp, Instant),
    jumped_at: Option<Instant>,
}

impl Clock {
    fn read(&mut self, system: Timestamp, now: Instant) -> Timestamp {
        let (time, at) = self.believed;
        let expected = time.saturating_add(now - at).unwrap_or(time);
        let has_jumped = system.duration_since(expected).unsigned_abs() > JUMP;
        if has_jumped && now - *self.jumped_at.get_or_insert(now) < FOLLOWED_AFTER {
            return expected;
        }
        *self = Clock { believed: (system, now), jumped_at: None };
        system
    }
}

pub fn now() -> Timestamp {
    static CLOCK: Mutex<Option<Clock>> = Mutex::new(None);
    let mut clock = CLOCK.lock().unwrap_or_else(PoisonError::into_inner);
    let (system, now) = (Timestamp::now(), Instant::now());
    clock.get_or_insert(Clock { believed: (system, now), jumped_at: None }).read(system, now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_is_followed_only_once_it_has_lasted() {
        let (start, second) = (Instant::now(), |second| Timestamp::from_second(second).unwrap());
        let mut clock = Clock { believed: (second(1000), start), jumped_at: None };
        let mut read = |system, passed| clock.read(second(system), start + Duration::from_secs(passed)).as_second();
        assert_eq!([read(4601, 1), read(4602, 2), read(1003, 3)], [1001, 1002, 1003]);
        assert_eq!([read(100, 100), read(159, 159), read(160, 160), read(161, 161)], [1100, 1159, 160, 161]);
    }
}
