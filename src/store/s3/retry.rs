//! The attempts of one request. The SDK's own retries are off: they draw on a budget that a throttled store uses up,
//! and they know no timeout that suits both a small read and a large write on a slow link.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_s3::config::http::HttpResponse;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::primitives::ByteStreamError;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep};

use super::pulse::Pulse;
use crate::aws::{explain, is_untrusted, lacks_credentials, proxy_before_metadata, root_cause, route_to};
use crate::store::REQUEST_TIMEOUT;
use crate::store::failure::{Cause, Failure, with_jitter};

/// If 15 % of all attempts fail, one request in four million does. The pauses add up to less than a second, so the
/// supervisor's briefest look still gets the store's own error.
const MOST_FAILURES: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// Failures that are slow to come, as when no connection can be made, end a request after fewer attempts.
const MOST_SLOW_FAILURES: u32 = 3;
const SLOW: Duration = Duration::from_secs(5);
/// These come with a status that does not invite a retry. After the last two, the SDK corrects its clock or renews
/// its credentials.
const PASSING_CODES: [&str; 8] = [
    "BadDigest",
    "IncompleteBody",
    "InternalError",
    "OperationAborted",
    "RequestTimeout",
    "SlowDown",
    "ExpiredToken",
    "RequestTimeTooSkewed",
];

/// How long the first attempt may show no life before the next begins. Each further one gets twice as long.
#[derive(Clone, Copy)]
pub struct Patience {
    first: Duration,
    /// A silent attempt goes on beside the next, so a store that is merely slow loses no time.
    overlaps: bool,
}

impl Patience {
    pub const READ: Patience = Patience { first: Duration::from_secs(1), overlaps: true };
    /// Some servers say nothing while they join the parts.
    pub const COMPLETION: Patience = Patience { first: Duration::from_secs(20), overlaps: false };

    /// The last megabytes of a body may lie in buffers, where their progress cannot be seen.
    pub fn write(size: usize) -> Patience {
        Patience { first: Duration::from_secs(5 + (size as u64 >> 20).min(4)), overlaps: false }
    }
}

/// Makes attempts until one works, one fails for good, too many have failed, or all have been silent for a minute.
pub async fn persist<T, F>(patience: Patience, attempt: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let (pulse, mut under_way) = (Arc::<Pulse>::default(), FuturesUnordered::new());
    let (began, mut failures, mut pause) = (Instant::now(), 0, FIRST_PAUSE);
    let (mut limit, mut silence) = (patience.first, Duration::ZERO);
    let mut failure = loop {
        under_way.push(pulse.watch(attempt()));
        let outcome = tokio::select! {
            biased;
            outcome = under_way.next() => outcome,
            () = pulse.silent_for(limit) => None,
            () = pulse.unsent_for(REQUEST_TIMEOUT) => {
                break Failure::new(Cause::Denied, format!("no credentials came in {REQUEST_TIMEOUT:?}"));
            }
        };
        match outcome {
            Some(Ok(done)) => return Ok(done),
            Some(Err(failure)) => {
                failures += 1;
                let most = if began.elapsed() < SLOW { MOST_FAILURES } else { MOST_SLOW_FAILURES };
                if failure.cause != Cause::Passing || failures >= most {
                    break failure;
                }
                sleep(with_jitter(pause)).await;
                pause = (pause * 2).min(LONGEST_PAUSE);
            }
            None => {
                silence += limit;
                if silence >= REQUEST_TIMEOUT {
                    break Failure::new(Cause::Passing, format!("no answer in {REQUEST_TIMEOUT:?}"));
                }
                limit = (limit * 2).min(REQUEST_TIMEOUT - silence);
                if !patience.overlaps {
                    under_way.clear();
                }
            }
        }
    };
    if let Some(route) = pulse.url().and_then(route_to) {
        failure.text += &format!(" (asked {route})");
    }
    Err(failure)
}

impl<E: ProvideErrorMetadata + Error + 'static> From<SdkError<E, HttpResponse>> for Failure {
    fn from(error: SdkError<E, HttpResponse>) -> Failure {
        let (status, code) = (error.raw_response().map(|answer| answer.status().as_u16()), error.code());
        let cause = match (&error, status) {
            (SdkError::ConstructionFailure(_), _) => Cause::Lasting,
            (SdkError::DispatchFailure(_), _) if is_untrusted(&error) => Cause::Lasting,
            // The providers of credentials have made their own retries.
            (SdkError::DispatchFailure(_), _) if lacks_credentials(&error) => {
                proxy_before_metadata().map_or(Cause::Denied, |_| Cause::Lasting)
            }
            _ if code.is_some_and(|code| PASSING_CODES.contains(&code)) => Cause::Passing,
            // Without a code, the refusal is a proxy's or a web server's.
            (SdkError::ServiceError(_), Some(401 | 403)) if code.is_some() => Cause::Denied,
            (SdkError::ServiceError(_), Some(408 | 429)) => Cause::Passing,
            (SdkError::ServiceError(_), Some(300..=499 | 501)) => Cause::Lasting,
            _ => Cause::Passing,
        };
        Failure { cause, status, code: code.map(str::to_owned), text: explain(error).to_string() }
    }
}

impl From<ByteStreamError> for Failure {
    fn from(error: ByteStreamError) -> Failure {
        Failure::new(Cause::Passing, format!("the answer broke off: {}", root_cause(&error)))
    }
}
