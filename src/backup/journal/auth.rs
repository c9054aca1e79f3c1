//! Asks etcd whether auth is on, which a watch does not show. Without it, a recovery could serve secrets to anyone.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::etcd::{Client, Refused};

const PATIENCE: Duration = Duration::from_secs(1);

/// A question to etcd whether auth is on. The answer is None if etcd did not tell.
pub type Question = JoinHandle<Option<bool>>;

/// The question goes through raft, so it runs beside the caller.
pub fn ask(etcd: &Client) -> Question {
    let etcd = etcd.clone();
    tokio::spawn(async move {
        match timeout(PATIENCE, etcd.position()).await.ok()? {
            Ok(position) => Some(position.auth_is_on()),
            Err(error) => error.downcast_ref::<Refused>().is_some_and(Refused::is_for_auth).then_some(true),
        }
    })
}

#[derive(Default)]
pub struct Answers {
    open: VecDeque<Question>,
    last: Option<bool>,
}

impl Answers {
    /// The newest answer. A caller that `is_behind` does not wait for it, since its next segment will tell.
    pub async fn after(&mut self, question: Question, is_behind: bool) -> Option<bool> {
        self.open.push_back(question);
        while let Some(question) = self.open.pop_front_if(|question| !is_behind || question.is_finished()) {
            self.last = question.await.ok().flatten().or(self.last);
        }
        self.last
    }
}
