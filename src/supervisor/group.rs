//! Sends the planner's requests to the Auto Scaling group, at a pace of their own: one turn of the loop can take
//! longer than a hook waits for its heartbeat.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use warden_core::model::Request;

use super::{LONGEST_TURN, Shared};

/// A request is repeated after half of the shortest timeout that a hook can have.
const REPEAT_AFTER: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// A request, and whether it changed anything.
type Answer = (Request, Result<bool>);

pub struct GroupRequests {
    wanted: watch::Sender<(Vec<Request>, Instant)>,
    answers: mpsc::UnboundedReceiver<Answer>,
}

impl GroupRequests {
    pub(super) fn start(shared: Arc<Shared>) -> GroupRequests {
        let (wanted, wishes) = watch::channel((Vec::new(), Instant::now()));
        let (answered, answers) = mpsc::unbounded_channel();
        tokio::spawn(send(shared, wishes, answered));
        GroupRequests { wanted, answers }
    }

    pub fn want(&self, requests: &[Request]) {
        self.wanted.send_replace((requests.to_vec(), Instant::now()));
    }

    pub async fn answer(&mut self) -> Option<Answer> {
        self.answers.recv().await
    }
}

async fn send(
    shared: Arc<Shared>,
    mut wishes: watch::Receiver<(Vec<Request>, Instant)>,
    answered: mpsc::UnboundedSender<Answer>,
) {
    let mut not_before: BTreeMap<Request, Instant> = BTreeMap::new();
    while !matches!(timeout(RETRY_AFTER, wishes.changed()).await, Ok(Err(_))) {
        let (mut due, since) = wishes.borrow_and_update().clone();
        not_before.retain(|_, time| *time > Instant::now());
        // A heartbeat holds until the loop says otherwise or hangs. Anything else needs a fresh decision.
        let holds_for =
            |request: &Request| if matches!(request, Request::Heartbeat(_)) { LONGEST_TURN } else { REPEAT_AFTER };
        due.retain(|request| since.elapsed() < holds_for(request) && !not_before.contains_key(request));
        let results = futures::future::join_all(
            due.iter()
                .map(|request| shared.calls.count("cloud", request.kind().label(), shared.discovery.request(request))),
        )
        .await;
        for (request, result) in due.into_iter().zip(results) {
            not_before
                .insert(request.clone(), Instant::now() + if result.is_ok() { REPEAT_AFTER } else { RETRY_AFTER });
            let _ = answered.send((request, result));
        }
    }
}
