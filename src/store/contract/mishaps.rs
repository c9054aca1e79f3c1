//! The S3 store when single requests go wrong. The stories share a server, and each has its own proxy and keys.

use std::time::Duration;

use futures::TryStreamExt;

use super::bucket::{BUCKET, Bucket};
use super::s3_proxy::{Fault, Mishap, S3Proxy};
use super::{address, chunks, noise, store_at};
use crate::store::s3::S3Store;
use crate::store::{Precondition, Store, Written};

/// Two parts of an upload, and three ranges of a download.
const LARGE: usize = 9 << 20;
const SHARED: &str = "shared/large";

struct Stage {
    server: Bucket,
    address: String,
    /// What `SHARED` holds.
    large: Vec<u8>,
}

impl Stage {
    async fn new(host: u8) -> Stage {
        let stage = Stage { server: Bucket::start(&address(host)).await, address: address(host), large: noise(LARGE) };
        stage.direct().upload(SHARED, chunks(&stage.large)).await.unwrap();
        stage
    }

    fn direct(&self) -> S3Store {
        store_at(&self.server, &self.server.url, BUCKET)
    }

    async fn with(&self, fault: Fault) -> (S3Store, S3Proxy) {
        let proxy = S3Proxy::start(&self.address, &self.server.url).await;
        proxy.set(fault);
        (store_at(&self.server, &proxy.url, BUCKET), proxy)
    }

    async fn reads_get_past(&self, tries: usize, mishap: Mishap) {
        let (store, proxy) = self.with(Fault::FirstTries(tries, mishap)).await;
        let (downloaded, listed) = tokio::join!(read(&store, SHARED), store.list("shared/"));
        assert!(downloaded == self.large && listed.unwrap().len() == 1, "{mishap:?}");
        assert!(proxy.hits() >= 4 * tries, "{mishap:?}");
    }

    async fn a_document_gets_past(&self, mishap: Mishap) {
        let ((store, _), key) = (self.with(Fault::FirstTries(1, mishap)).await, format!("documents/{mishap:?}"));
        assert_eq!(store.put(&key, b"content".into(), Precondition::Absent).await.unwrap(), Written::Yes);
        assert_eq!(store.get(&key).await.unwrap().unwrap().bytes, b"content");
    }

    async fn an_upload_gets_past(&self, tries: usize, mishap: Mishap) {
        let ((store, proxy), key) = (self.with(Fault::FirstTries(tries, mishap)).await, format!("uploads/{mishap:?}"));
        store.upload(&key, chunks(&self.large)).await.unwrap();
        assert!(read(&self.direct(), &key).await == self.large, "{mishap:?}");
        assert_eq!(proxy.tries("partNumber").len(), 2, "the upload began again after {mishap:?}");
    }

    async fn a_slow_link_is_not_taken_for_a_dead_one(&self) {
        let (store, proxy) = self.with(Fault::SlowLink(800 << 10)).await;
        assert_eq!(store.put("slow", self.large.clone(), Precondition::None).await.unwrap(), Written::Yes);
        assert_eq!(proxy.tries("PUT"), [1]);
    }

    async fn a_download_outlasts_an_outage(&self) {
        let (store, proxy) = self.with(Fault::None).await;
        let download = store.download(SHARED).await.unwrap().unwrap();
        proxy.set(Fault::Answer(503));
        let mend = async {
            // Two ranges, each of which has used up its quick retries.
            while proxy.hits() < 20 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            proxy.set(Fault::None);
        };
        assert!(tokio::join!(download.try_concat(), mend).0.unwrap() == self.large);
    }
}

async fn read(store: &S3Store, key: &str) -> Vec<u8> {
    store.download(key).await.unwrap().unwrap().try_concat().await.unwrap()
}

#[tokio::test]
async fn each_request_is_retried_by_itself() {
    let stage = Stage::new(4).await;
    let stories = async {
        tokio::join!(
            stage.reads_get_past(4, Mishap::Throttle),
            stage.reads_get_past(1, Mishap::Hang),
            stage.reads_get_past(2, Mishap::Break),
            stage.reads_get_past(1, Mishap::Stall),
            stage.a_document_gets_past(Mishap::Hang),
            stage.a_document_gets_past(Mishap::Break),
            stage.a_document_gets_past(Mishap::Stall),
            stage.an_upload_gets_past(3, Mishap::Throttle),
            stage.an_upload_gets_past(1, Mishap::LoseAnswer),
            stage.a_slow_link_is_not_taken_for_a_dead_one(),
            stage.a_download_outlasts_an_outage(),
        )
    };
    tokio::time::timeout(Duration::from_secs(55), Box::pin(stories)).await.expect("a request hangs");
}

#[tokio::test]
async fn no_retry_gives_a_wrong_answer() {
    let stage = Stage::new(5).await;

    let (store, proxy) = stage.with(Fault::Answer(403)).await;
    assert!(format!("{:#}", store.delete("key").await.unwrap_err()).contains("AccessDenied (HTTP 403)"));
    assert_eq!(proxy.hits(), 1);

    let (store, _) = stage.with(Fault::FirstTries(1, Mishap::LoseAnswer)).await;
    assert_eq!(store.put("swapped", b"first".into(), Precondition::Absent).await.unwrap(), Written::Yes);
    let (rival, _) = stage.with(Fault::FirstTries(1, Mishap::LoseAnswer)).await;
    assert_eq!(rival.put("swapped", b"first".into(), Precondition::Absent).await.unwrap(), Written::Conflict);
    let tag = Precondition::Tag(store.get("swapped").await.unwrap().unwrap().tag);

    // A bare tag is never risked on a server that would take any.
    let (store, proxy) = stage.with(Fault::IgnoreBareTags).await;
    assert_eq!(store.put("swapped", b"second".into(), tag).await.unwrap(), Written::Conflict);
    assert_eq!(proxy.tries("swapped"), [1]);

    let (store, proxy) = stage.with(Fault::Latency(0)).await;
    let mut download = store.download(SHARED).await.unwrap().unwrap();
    download.try_next().await.unwrap();
    assert_eq!(proxy.tries("GET").len(), 1, "a reader of the header has asked for more ranges");
    let other = noise(LARGE);
    stage.direct().upload(SHARED, chunks(&other)).await.unwrap();
    assert!(format!("{:#}", download.try_concat().await.map(drop).unwrap_err()).contains("has changed"));

    let statement = serde_json::json!({
        "Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": format!("arn:aws:s3:::{BUCKET}/*"),
    });
    let public = serde_json::json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
    stage.server.client.put_bucket_policy().bucket(BUCKET).policy(public).send().await.unwrap();
    let (store, proxy) = stage.with(Fault::IgnoreRanges).await;
    assert!(read(&store, SHARED).await == other);
    assert_eq!(proxy.hits(), 1);
}
