//! What a run tells about itself: its story, and how often each kind of thing happened.

use std::collections::BTreeMap;
use std::fmt;

use super::world::Millis;

pub struct Trace(Option<Vec<(Millis, String)>>);

impl Trace {
    pub fn on() -> Trace {
        Trace(Some(Vec::new()))
    }

    pub fn off() -> Trace {
        Trace(None)
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Leaves out what was said just before, so that a retry loop does not bury the story.
    pub fn push(&mut self, time: Millis, line: String) {
        if let Some(lines) = self.0.as_mut().filter(|lines| lines.iter().rev().take(4).all(|(_, said)| *said != line)) {
            lines.push((time, line));
        }
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().flatten().try_for_each(|(time, line)| writeln!(f, "{:4}.{:03} {line}", time / 1000, time % 1000))
    }
}

#[derive(Default)]
pub struct Coverage(BTreeMap<&'static str, u64>);

impl Coverage {
    pub fn count(&mut self, event: &'static str) {
        *self.0.entry(event).or_default() += 1;
    }

    pub fn add(&mut self, other: &Coverage) {
        other.0.iter().for_each(|(event, count)| *self.0.entry(event).or_default() += count);
    }

    pub fn has(&self, event: &str) -> bool {
        self.0.contains_key(event)
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(event, count)| writeln!(f, "{count:12} {event}"))
    }
}
