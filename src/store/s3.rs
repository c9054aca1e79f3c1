//! A store in an S3 bucket, or in any server that speaks S3 and honours conditional writes.

use std::fmt;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{RequestChecksumCalculation, ResponseChecksumValidation, StalledStreamProtectionConfig};
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::operation::abort_multipart_upload::builders::AbortMultipartUploadFluentBuilder;
use aws_sdk_s3::operation::get_object::GetObjectOutput;
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use md5::{Digest, Md5};
use tokio::sync::OnceCell;

use super::{Chunks, Document, Entry, LARGEST_DOCUMENT, Precondition, REQUEST_TIMEOUT, Store, Written, in_time};
use crate::aws::{explain, sdk_config};
use crate::config::S3Config;

/// With S3's 10,000 parts, this allows 80 GiB after compression.
const PART_SIZE: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 3;

pub struct S3Store {
    config: S3Config,
    client: OnceCell<Client>,
}

impl S3Store {
    pub fn new(config: S3Config) -> S3Store {
        S3Store { config, client: OnceCell::new() }
    }

    /// The SDK would otherwise take its credentials from the environment that the tests were started in.
    #[cfg(test)]
    pub fn with_client(config: S3Config, client: Client) -> S3Store {
        S3Store { client: OnceCell::from(tune(client.config().to_builder(), &config)), config }
    }

    async fn client(&self) -> Result<&Client> {
        let connect = || async {
            // Other servers than AWS's want a region too, and take this one.
            let region = self.config.region.clone().or_else(|| {
                let is_unset = |variable| std::env::var_os(variable).is_none();
                (self.config.endpoint.is_some() && is_unset("AWS_REGION") && is_unset("AWS_DEFAULT_REGION"))
                    .then(|| "us-east-1".to_owned())
            });
            let shared = sdk_config(region, REQUEST_TIMEOUT).await;
            ensure!(shared.region().is_some(), "the region of {self} is unknown; set `region`, or AWS_REGION");
            Ok(tune((&shared).into(), &self.config))
        };
        self.client.get_or_try_init(connect).await
    }

    fn path(&self, key: &str) -> String {
        format!("{}{key}", self.config.prefix)
    }

    fn cannot(&self, verb: &str, key: &str) -> String {
        format!("cannot {verb} {self}{key}")
    }

    async fn open(&self, key: &str) -> Result<Option<GetObjectOutput>> {
        match self.client().await?.get_object().bucket(&self.config.bucket).key(self.path(key)).send().await {
            // Not just any 404: a missing bucket is one too.
            Err(error) if error.code() == Some("NoSuchKey") => Ok(None),
            other => other.map(Some).map_err(explain).with_context(|| self.cannot("read", key)),
        }
    }

    /// At least `wanted` entries, unless there are no more. Of the root, only those in no folder.
    async fn entries(&self, folder: &str, after: Option<&str>, wanted: usize) -> Result<Vec<Entry>> {
        let request = self.client().await?.list_objects_v2().bucket(&self.config.bucket).prefix(self.path(folder));
        let request = request.set_delimiter(folder.is_empty().then(|| "/".to_owned()));
        let request = request.set_start_after(after.map(|after| self.path(after)));
        let mut pages = request.set_max_keys(i32::try_from(wanted).ok()).into_paginator().send();
        let (mut entries, mut whole) = (Vec::new(), false);
        while entries.len() < wanted
            && let Some(page) = pages.try_next().await.map_err(explain).with_context(|| self.cannot("list", folder))?
        {
            whole = page.is_truncated == Some(false);
            entries.extend(page.contents().iter().filter_map(|object| {
                let key = object.key()?.strip_prefix(&self.config.prefix)?.to_owned();
                Some(Entry {
                    key,
                    size: object.size()?.try_into().ok()?,
                    tag: object.e_tag().unwrap_or_default().to_owned(),
                    modified: object
                        .last_modified()
                        .and_then(|it| Timestamp::from_second(it.secs()).ok())
                        .unwrap_or_default(),
                })
            }));
        }
        ensure!(
            whole || entries.len() >= wanted,
            "{}: the server's answer is not a whole S3 listing",
            self.cannot("list", folder)
        );
        Ok(entries)
    }

    async fn upload_parts(&self, key: &str, upload: &str, parts: Chunks) -> Result<()> {
        let client = self.client().await?;
        let send = |(index, part): (usize, Result<Vec<u8>>)| async move {
            let (part, number) = (part?, i32::try_from(index + 1)?);
            let request = client
                .upload_part()
                .bucket(&self.config.bucket)
                .key(self.path(key))
                .upload_id(upload)
                .part_number(number);
            let sent = request.content_md5(md5(&part)).body(part.into()).send().await.map_err(explain)?;
            anyhow::Ok(CompletedPart::builder().part_number(number).set_e_tag(sent.e_tag).build())
        };
        let parts = parts.enumerate().map(send).buffered(PARTS_AT_ONCE).try_collect().await?;
        let request =
            client.complete_multipart_upload().bucket(&self.config.bucket).key(self.path(key)).upload_id(upload);
        request
            .multipart_upload(CompletedMultipartUpload::builder().set_parts(Some(parts)).build())
            .send()
            .await
            .map_err(explain)?;
        Ok(())
    }
}

impl fmt::Display for S3Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.config.bucket, self.config.prefix)
    }
}

/// Aborts an upload whose task is cancelled. Parts that escape this are left to the bucket's lifecycle rule.
struct Unfinished(Option<AbortMultipartUploadFluentBuilder>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let (Some(abort), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(abort.send());
        }
    }
}

fn tune(builder: aws_sdk_s3::config::Builder, config: &S3Config) -> Client {
    // We send Content-MD5 instead: it is the one checksum that every S3-compatible server verifies.
    let mut builder = builder
        .force_path_style(config.path_style)
        .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
        .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
    if let Some(endpoint) = &config.endpoint {
        builder = builder.endpoint_url(endpoint);
    }
    Client::from_conf(builder.build())
}

fn md5(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(Md5::digest(bytes))
}

fn chunks_of(body: ByteStream) -> Chunks {
    let next_chunk = |mut body: ByteStream| async move {
        let chunk = in_time(async { Ok(body.try_next().await?) }).await.context("the download broke off")?;
        Ok(chunk.map(|chunk| (chunk.to_vec(), body)))
    };
    stream::try_unfold(body, next_chunk).boxed()
}

/// Reads until it has `size` bytes or more, or the stream has ended.
async fn gather(chunks: &mut stream::Fuse<Chunks>, size: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() < size
        && let Some(chunk) = chunks.try_next().await?
    {
        bytes.extend(chunk);
    }
    Ok(bytes)
}

#[async_trait]
impl Store for S3Store {
    async fn get(&self, key: &str) -> Result<Option<Document>> {
        let Some(object) = self.open(key).await? else { return Ok(None) };
        let bytes = gather(&mut chunks_of(object.body).fuse(), LARGEST_DOCUMENT)
            .await
            .with_context(|| self.cannot("read", key))?;
        Ok(Some(Document { bytes, tag: object.e_tag.with_context(|| format!("{self}{key} has no ETag"))? }))
    }

    async fn put(&self, key: &str, bytes: Vec<u8>, precondition: Precondition) -> Result<Written> {
        let request = self.client().await?.put_object().bucket(&self.config.bucket).key(self.path(key));
        let conditional = precondition != Precondition::None;
        let request = match precondition {
            Precondition::None => request,
            Precondition::Absent => request.if_none_match("*"),
            Precondition::Tag(tag) => request.if_match(tag),
        };
        match request.content_md5(md5(&bytes)).body(bytes.into()).send().await {
            Ok(_) => Ok(Written::Yes),
            Err(error) => {
                let status = error.raw_response().map(|response| response.status().as_u16());
                if conditional && (matches!(status, Some(409 | 412)) || error.code() == Some("NoSuchKey")) {
                    return Ok(Written::Conflict);
                }
                Err(explain(error).context(self.cannot("write", key)))
            }
        }
    }

    async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        self.entries(folder, None, usize::MAX).await
    }

    async fn list_root(&self) -> Result<Vec<Entry>> {
        self.entries("", None, usize::MAX).await
    }

    async fn list_after(&self, folder: &str, after: &str, most: usize) -> Result<Vec<String>> {
        let entries = self.entries(folder, Some(after).filter(|after| !after.is_empty()), most).await?;
        Ok(entries.into_iter().take(most).map(|entry| entry.key).collect())
    }

    async fn delete(&self, key: &str) -> Result<()> {
        let request = self.client().await?.delete_object().bucket(&self.config.bucket).key(self.path(key));
        request.send().await.map(drop).map_err(explain).with_context(|| self.cannot("delete", key))
    }

    async fn upload(&self, key: &str, chunks: Chunks) -> Result<()> {
        let mut chunks = chunks.fuse();
        let first = gather(&mut chunks, PART_SIZE).await?;
        if first.len() < PART_SIZE {
            return self.put(key, first, Precondition::None).await.map(drop);
        }
        let rest = stream::try_unfold(chunks, |mut chunks| async move {
            let part = gather(&mut chunks, PART_SIZE).await?;
            Ok((!part.is_empty()).then_some((part, chunks)))
        });
        let client = self.client().await?;
        let begun = client.create_multipart_upload().bucket(&self.config.bucket).key(self.path(key)).send().await;
        let upload = begun.map_err(explain).with_context(|| self.cannot("write", key))?.upload_id.unwrap_or_default();
        let abort = client.abort_multipart_upload().bucket(&self.config.bucket).key(self.path(key)).upload_id(&upload);
        let mut unfinished = Unfinished(Some(abort));
        let result = self.upload_parts(key, &upload, stream::iter([Ok(first)]).chain(rest).boxed()).await;
        if let (Some(abort), Err(_)) = (unfinished.0.take(), &result) {
            let _ = abort.send().await;
        }
        result.with_context(|| self.cannot("write", key))
    }

    async fn download(&self, key: &str) -> Result<Option<Chunks>> {
        Ok(self.open(key).await?.map(|object| chunks_of(object.body)))
    }
}
