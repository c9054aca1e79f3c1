//! Stands between the supervisors and MinIO, and fails on demand.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use tokio::net::TcpListener;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    Answer(u16),
    Hang,
    RefuseDeletes,
    /// Of the objects with `held` in their names.
    LegalHold,
    RefuseSnapshotUploads,
    RefuseSnapshotDownloads,
    RefuseSegmentUploads,
    /// Leaves a hole in the journal at this revision, and lets no snapshot close it.
    RefuseSnapshotsAndSegmentFrom(i64),
    /// Each request takes this many milliseconds longer.
    #[allow(dead_code, reason = "for the benchmark")]
    Latency(u64),
    RefuseRecordCopies,
    /// Refuses every write of a snapshot or a segment, and of what lies beside them. The record can still be written.
    RefuseBackups,
    /// Each takes two seconds.
    SlowSnapshotUploads,
    /// Holds every joiner at the learner stage.
    RefusePromotions,
    /// Says that every conditional write succeeded.
    IgnorePreconditions,
    /// Carries out each write of the record, and then says that it failed.
    LoseAnswers,
}

#[derive(Clone)]
pub struct S3Proxy {
    pub url: String,
    upstream: String,
    http: reqwest::Client,
    /// The fault, and how many requests it has hit.
    fault: Arc<Mutex<(Fault, usize)>>,
    /// The requests for listings of the journal, and how many keys they were given.
    journal_listings: Arc<Mutex<(usize, usize)>>,
}

impl S3Proxy {
    pub async fn start(address: &str, upstream: &str) -> S3Proxy {
        let listener = TcpListener::bind((address, 0)).await.unwrap();
        let proxy = S3Proxy {
            url: format!("http://{}", listener.local_addr().unwrap()),
            upstream: upstream.to_owned(),
            http: reqwest::Client::builder().no_proxy().build().unwrap(),
            fault: Arc::new(Mutex::new((Fault::None, 0))),
            journal_listings: Arc::default(),
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(forward).with_state(proxy.clone())).into_future());
        proxy
    }

    pub fn set(&self, fault: Fault) {
        *self.fault.lock().unwrap() = (fault, 0);
    }

    pub fn hits(&self) -> usize {
        self.fault.lock().unwrap().1
    }

    pub fn take_journal_listings(&self) -> (usize, usize) {
        std::mem::take(&mut self.journal_listings.lock().unwrap())
    }

    fn refuse(&self, status: u16) -> Response {
        self.fault.lock().unwrap().1 += 1;
        let code = if status == 403 { "AccessDenied" } else { "InternalError" };
        let body = format!("<Error><Code>{code}</Code><Message>injected</Message></Error>");
        (StatusCode::from_u16(status).unwrap(), body).into_response()
    }
}

async fn forward(State(proxy): State<S3Proxy>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else { return StatusCode::BAD_REQUEST.into_response() };
    let (fault, path) = (proxy.fault.lock().unwrap().0, head.uri.path());
    let is_snapshot = path.ends_with(".db.zst");
    match fault {
        Fault::Answer(status) => return proxy.refuse(status),
        Fault::RefusePromotions if String::from_utf8_lossy(&body).contains(r#""role": "promoting""#) => {
            return proxy.refuse(500);
        }
        Fault::Hang => return std::future::pending().await,
        Fault::RefuseDeletes if head.method == Method::DELETE && is_snapshot => return proxy.refuse(403),
        Fault::LegalHold if head.method == Method::DELETE && path.contains("held") => return proxy.refuse(403),
        Fault::RefuseSnapshotUploads if head.method == Method::PUT && is_snapshot => return proxy.refuse(500),
        Fault::RefuseSnapshotDownloads if head.method == Method::GET && is_snapshot => return proxy.refuse(500),
        Fault::RefuseSegmentUploads if head.method == Method::PUT && path.ends_with(".seg.zst") => {
            return proxy.refuse(500);
        }
        Fault::RefuseSnapshotsAndSegmentFrom(first)
            if head.method == Method::PUT && (is_snapshot || path.contains(&format!("_f{first}_"))) =>
        {
            return proxy.refuse(500);
        }
        Fault::Latency(milliseconds) => tokio::time::sleep(std::time::Duration::from_millis(milliseconds)).await,
        Fault::RefuseRecordCopies if head.method == Method::PUT && path.ends_with("/record.json") => {
            return proxy.refuse(403);
        }
        Fault::RefuseBackups
            if matches!(head.method, Method::PUT | Method::POST)
                && ["/orders/backups/", "/orders/journal/"].iter().any(|folder| path.contains(folder)) =>
        {
            return proxy.refuse(403);
        }
        Fault::SlowSnapshotUploads if head.method == Method::PUT && is_snapshot => {
            tokio::time::sleep(std::time::Duration::from_secs(2)).await
        }
        _ => {}
    }
    let request = proxy.http.request(head.method.clone(), format!("{}{}", proxy.upstream, head.uri));
    let Ok(answer) = request.headers(head.headers).body(body).send().await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    let (status, mut headers) = (answer.status(), answer.headers().clone());
    headers.remove(header::TRANSFER_ENCODING);
    match (fault, answer.bytes().await) {
        (Fault::IgnorePreconditions, _) if status == StatusCode::PRECONDITION_FAILED => StatusCode::OK.into_response(),
        (Fault::LoseAnswers, _) if head.method == Method::PUT && path.ends_with("/cluster.json") => proxy.refuse(500),
        (_, Ok(body)) => {
            if head.uri.query().is_some_and(|query| query.contains("list-type")) {
                let keys = String::from_utf8_lossy(&body).matches(".seg.zst</Key>").count();
                let mut listings = proxy.journal_listings.lock().unwrap();
                *listings = (listings.0 + usize::from(head.uri.to_string().contains("journal")), listings.1 + keys);
            }
            (status, headers, body).into_response()
        }
        (_, Err(_)) => StatusCode::BAD_GATEWAY.into_response(),
    }
}
