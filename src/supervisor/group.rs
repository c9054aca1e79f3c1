//! Sends the planner's requests to the Auto Scaling group, beside the loop and no oftener than they need.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;

use crate::discovery::Discovery;
use crate::plan::Request;

/// Half of the shortest timeout that a hook can have.
const REPEAT_AFTER: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_secs(2);

pub struct GroupRequests {
    discovery: Arc<dyn Discovery>,
    not_before: BTreeMap<Request, Instant>,
    under_way: JoinSet<(Request, Result<bool>)>,
}

impl GroupRequests {
    pub fn new(discovery: Arc<dyn Discovery>) -> GroupRequests {
        GroupRequests { discovery, not_before: BTreeMap::new(), under_way: JoinSet::new() }
    }

    pub fn send(&mut self, requests: &[Request]) {
        let now = Instant::now();
        self.not_before.retain(|_, time| *time > now);
        for request in requests {
            if !self.not_before.contains_key(request) {
                self.not_before.insert(request.clone(), now + REPEAT_AFTER);
                let (discovery, request) = (self.discovery.clone(), request.clone());
                self.under_way.spawn(async move {
                    let result = discovery.request(&request).await;
                    (request, result)
                });
            }
        }
    }

    /// The next request that ends, and whether it changed anything.
    pub async fn ended(&mut self) -> (Request, Result<bool>) {
        loop {
            match self.under_way.join_next().await {
                Some(Ok((request, result))) => {
                    if result.is_err() {
                        self.not_before.insert(request.clone(), Instant::now() + RETRY_AFTER);
                    }
                    return (request, result);
                }
                Some(Err(_)) => {}
                None => std::future::pending().await,
            }
        }
    }
}
