//! What systemd is told. Without it, each of these does nothing.

use std::time::Duration;

use sd_notify::NotifyState;

fn tell(state: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

/// The supervisor has started. The cluster may take far longer, and a start that timed out would not help it.
pub fn ready() {
    tell(&[NotifyState::Ready]);
}

pub fn still_starting(reason: &str) {
    tell(&[NotifyState::ExtendTimeoutUsec(90_000_000)]);
    status(reason);
}

pub fn stopping() {
    tell(&[NotifyState::Stopping]);
}

pub fn status(reason: &str) {
    // A line break would start another assignment.
    tell(&[NotifyState::Status(&reason.replace(char::is_control, " "))]);
}

pub fn feed_watchdog() {
    tell(&[NotifyState::Watchdog]);
}

/// The longest rest that leaves most of the watchdog's time for the turn after it.
pub fn longest_rest() -> Duration {
    sd_notify::watchdog_enabled().map_or(Duration::MAX, |timeout| timeout / 4)
}
