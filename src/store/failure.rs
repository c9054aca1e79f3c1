//! Why a request to a remote store failed, and waiting out the failures that pass.

use std::time::{Duration, Instant};

use anyhow::Result;

/// How long work that is under way waits for a store that fails.
const LONGEST_OUTAGE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The store is busy, broken or out of reach, and the same request may yet work.
    Passing,
    /// There are no credentials, or the store does not allow them this.
    Denied,
    /// The request will fail again for another reason.
    Lasting,
}

#[derive(Debug, thiserror::Error)]
#[error("{text}")]
pub struct Failure {
    pub(super) cause: Cause,
    pub(super) text: String,
    /// The HTTP status, and the store's name for the error, as far as it has answered.
    pub(super) status: Option<u16>,
    pub(super) code: Option<String>,
}

impl Failure {
    pub(super) fn new(cause: Cause, text: impl Into<String>) -> Failure {
        Failure { cause, text: text.into(), status: None, code: None }
    }

    pub(super) fn has_code(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }
}

/// None unless the error is that of a request to a remote store.
pub fn cause_of(error: &anyhow::Error) -> Option<Cause> {
    error.downcast_ref::<Failure>().map(|failure| failure.cause)
}

/// The failures of one piece of work, in a row.
pub(super) struct Outage {
    began: Instant,
    pause: Duration,
}

impl Outage {
    pub fn new() -> Outage {
        Outage { began: Instant::now(), pause: FIRST_PAUSE }
    }

    /// Pauses before the next try, or gives the error back if there is to be none.
    pub async fn endure(&mut self, error: anyhow::Error) -> Result<()> {
        if cause_of(&error) != Some(Cause::Passing) || self.began.elapsed() > LONGEST_OUTAGE {
            return Err(error);
        }
        tokio::time::sleep(with_jitter(self.pause)).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }
}

/// Keeps requests that failed together from coming back together.
pub(super) fn with_jitter(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// Repeats a call through a short outage. It is for calls whose failure would throw away much work: by itself, a store
/// that is down says so within a second.
pub async fn outlast<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    let mut outage = None;
    loop {
        match call().await {
            Err(error) => outage.get_or_insert_with(Outage::new).endure(error).await?,
            done => return done,
        }
    }
}
