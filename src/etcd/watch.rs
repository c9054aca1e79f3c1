//! A watch on every key, which yields whole revisions. etcd-client would decode each value, and hides fragments.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::{Stream, stream};
use prost::Message;
use tonic::{Code, Streaming};

use super::client::{Client, within};
use super::database::Event;

/// Bounds the memory that a watch takes. A revision that is larger is left to a snapshot.
pub const LARGEST_REVISION: usize = 32 << 20;
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Message)]
struct Request {
    #[prost(message, optional, tag = "1")]
    create: Option<Create>,
}

#[derive(Message)]
struct Create {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    start_revision: i64,
    #[prost(bool, tag = "8")]
    fragment: bool,
}

#[derive(Message)]
struct Response {
    #[prost(message, optional, tag = "1")]
    header: Option<Header>,
    #[prost(bool, tag = "3")]
    created: bool,
    #[prost(bool, tag = "4")]
    canceled: bool,
    #[prost(int64, tag = "5")]
    compact_revision: i64,
    #[prost(string, tag = "6")]
    cancel_reason: String,
    #[prost(bool, tag = "7")]
    fragment: bool,
    #[prost(message, repeated, tag = "11")]
    events: Vec<Event>,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = "1")]
    cluster: u64,
    #[prost(int64, tag = "3")]
    revision: i64,
}

/// Marks the error of a watch that cannot give the next revision, however often it is tried.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Gap(String);

pub struct Watch {
    client: Client,
    cluster: u64,
    /// The stream of events, once it has been opened.
    stream: Option<Streaming<Response>>,
    /// etcd takes quadratic time to cut an answer into fragments, so they are asked for only after one that was too
    /// large.
    in_fragments: bool,
    /// The stream was opened at a past revision, and has given no event yet.
    starts_in_the_past: bool,
    /// The last revision that was given out.
    revision: i64,
    /// The events of the next one, and their size.
    partial: (Vec<Event>, usize),
}

impl Watch {
    /// Each item has the events of each of the next revisions, which may be none. It has no timeout, since an idle
    /// cluster is silent: the caller must notice a member that has moved on.
    pub fn after(client: Client, cluster: u64, revision: i64) -> impl Stream<Item = Result<Vec<Vec<Event>>>> {
        let partial = Default::default();
        let watch =
            Watch { client, cluster, stream: None, in_fragments: false, starts_in_the_past: false, revision, partial };
        stream::unfold(watch, async |mut watch| Some((watch.next().await, watch)))
    }

    async fn open(&self) -> Result<Streaming<Response>> {
        // Not from the revision that we have, which may be too large to be sent.
        let start_revision = self.revision.saturating_add(1);
        let create = Create { key: vec![0], range_end: vec![0], start_revision, fragment: self.in_fragments };
        // etcd goes on after the last request. With more to come, dropping the answers would not end the watch.
        let requests = stream::iter([Request { create: Some(create) }]);
        let mut grpc = self.client.grpc().max_decoding_message_size(LARGEST_REVISION);
        let call = async {
            grpc.ready().await?;
            let path = tonic::codegen::http::uri::PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
            Ok(grpc.streaming(tonic::Request::new(requests), path, tonic_prost::ProstCodec::default()).await?)
        };
        Ok(within(OPEN_TIMEOUT, call).await?.into_inner())
    }

    async fn next(&mut self) -> Result<Vec<Vec<Event>>> {
        let Some(stream) = &mut self.stream else {
            (self.stream, self.partial) = (Some(self.open().await?), Default::default());
            return Ok(Vec::new());
        };
        let response = match stream.message().await {
            Err(status) if status.code() == Code::OutOfRange => {
                ensure!(!self.in_fragments, self.too_large());
                (self.stream, self.in_fragments) = (None, true);
                return Ok(Vec::new());
            }
            Err(status) => bail!("the watch has ended: {}", status.message()),
            Ok(response) => response.context("the watch has ended")?,
        };
        let header = response.header.as_ref().context("etcd's answer has no header")?;
        ensure!(header.cluster == self.cluster, "another cluster answers");
        ensure!(response.compact_revision == 0, self.compacted());
        ensure!(!response.canceled, "etcd has cancelled the watch: {}", response.cancel_reason);
        if response.created {
            self.starts_in_the_past = header.revision > self.revision;
        }
        // etcd lets a watch start at the very revision of a compaction, and may then lack some of its events.
        if !response.events.is_empty() && std::mem::take(&mut self.starts_in_the_past) {
            ensure!(!self.client.has_compacted(self.revision).await?, self.compacted());
        }

        let mut whole = Vec::new();
        for event in response.events {
            let revision = event.key_value()?.mod_revision;
            if revision - 1 > self.revision {
                whole.extend(self.complete());
            }
            if revision > self.revision {
                ensure!(revision - 1 == self.revision, Gap(format!("the watch has skipped revision {}", revision - 1)));
                self.partial.1 += event.pair.len();
                ensure!(self.partial.1 <= LARGEST_REVISION, self.too_large());
                self.partial.0.push(event);
            }
        }
        if !response.fragment {
            whole.extend(self.complete());
            if self.in_fragments && !whole.is_empty() && self.revision >= header.revision {
                (self.stream, self.in_fragments) = (None, false);
            }
        }
        Ok(whole)
    }

    fn complete(&mut self) -> Option<Vec<Event>> {
        let events = Some(std::mem::take(&mut self.partial).0).filter(|events| !events.is_empty())?;
        self.revision += 1;
        Some(events)
    }

    fn compacted(&self) -> Gap {
        Gap(format!("etcd has compacted revision {}", self.revision))
    }

    fn too_large(&self) -> Gap {
        Gap(format!("a revision after {} holds more than {} MiB", self.revision, LARGEST_REVISION >> 20))
    }
}
