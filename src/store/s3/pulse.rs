//! Watches a request for signs of life, so that a slow link can be told from a dead one.

use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use aws_sdk_s3::config::interceptors::{
    BeforeDeserializationInterceptorContextMut, BeforeTransmitInterceptorContextMut,
};
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::BoxError;
use aws_sdk_s3::primitives::SdkBody;
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::time::{Instant, sleep_until};

/// A request's body goes to the connection in pieces of this size, and each is a sign of life.
const PIECE: usize = 64 << 10;

tokio::task_local! {
    static WATCHING: Arc<Pulse>;
}

#[derive(Default)]
pub struct Pulse {
    /// None until a request is sent. Before that, the SDK may be fetching credentials.
    last_beat: Mutex<Option<Instant>>,
    url: OnceLock<String>,
}

impl Pulse {
    /// The requests that `attempt` makes, through a client that has `Sensor`, beat this pulse.
    pub fn watch<F: Future>(self: &Arc<Self>, attempt: F) -> impl Future<Output = F::Output> + use<F> {
        self.set(None);
        WATCHING.scope(self.clone(), attempt)
    }

    /// Where the request went, if it was sent at all.
    pub fn url(&self) -> Option<&str> {
        self.url.get().map(String::as_str)
    }

    /// Returns once a request that was sent has shown no life for this long.
    pub async fn silent_for(&self, patience: Duration) {
        loop {
            let last_beat = self.last_beat();
            sleep_until(last_beat.unwrap_or_else(Instant::now) + patience).await;
            if last_beat.is_some() && last_beat == self.last_beat() {
                return;
            }
        }
    }

    /// Returns if no request has been sent after this long.
    pub async fn unsent_for(&self, patience: Duration) {
        sleep_until(Instant::now() + patience).await;
        if self.last_beat().is_some() {
            std::future::pending().await
        }
    }

    fn last_beat(&self) -> Option<Instant> {
        *self.last_beat.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, last_beat: Option<Instant>) {
        *self.last_beat.lock().unwrap_or_else(PoisonError::into_inner) = last_beat;
    }

    fn beat(&self) {
        self.set(Some(Instant::now()));
    }

    /// Beats now, and as the body moves.
    fn follow(self: &Arc<Self>, body: &mut SdkBody, largest_piece: usize) {
        self.beat();
        if body.content_length() != Some(0) {
            let inner = std::mem::replace(body, SdkBody::taken());
            *body = SdkBody::from_body_1_x(Followed { inner, rest: Bytes::new(), largest_piece, pulse: self.clone() });
        }
    }
}

#[derive(Debug)]
pub struct Sensor;

impl Intercept for Sensor {
    fn name(&self) -> &'static str {
        "Sensor"
    }

    fn modify_before_transmit(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        Ok(WATCHING.try_with(|pulse| {
            pulse.url.get_or_init(|| context.request().uri().to_owned());
            pulse.follow(context.request_mut().body_mut(), PIECE);
        })?)
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        Ok(WATCHING.try_with(|pulse| pulse.follow(context.response_mut().body_mut(), usize::MAX))?)
    }
}

struct Followed {
    inner: SdkBody,
    /// What `inner` has given, and is not yet passed on.
    rest: Bytes,
    largest_piece: usize,
    pulse: Arc<Pulse>,
}

impl Body for Followed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        if this.rest.is_empty() {
            match ready!(Pin::new(&mut this.inner).poll_frame(context)) {
                Some(Ok(frame)) if frame.is_data() => this.rest = frame.into_data().unwrap_or_default(),
                other => return Poll::Ready(other),
            }
        }
        this.pulse.beat();
        Poll::Ready(Some(Ok(Frame::data(this.rest.split_to(this.rest.len().min(this.largest_piece))))))
    }

    fn size_hint(&self) -> SizeHint {
        let left = Body::size_hint(&self.inner).exact();
        left.map_or_else(SizeHint::new, |left| SizeHint::with_exact(left.saturating_add(self.rest.len() as u64)))
    }
}
