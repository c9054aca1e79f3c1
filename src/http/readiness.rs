//! One read of etcd answers all the requests to `/readyz` that arrived before it began.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

const BETWEEN_READS: Duration = Duration::from_millis(50);

/// Why the read has failed, if it has.
type Failure = Option<String>;

#[derive(Default)]
pub struct SharedRead(Mutex<Option<LastRead>>);

struct LastRead {
    begun: Instant,
    /// None if the read's own client has hung up before the end.
    result: Option<Failure>,
}

impl SharedRead {
    /// The result of a read that began after this call did: `read`, or another caller's.
    pub async fn fresh(&self, read: impl Future<Output = Failure>) -> Failure {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        match &*last {
            Some(LastRead { begun, result: Some(failure) }) if *begun > asked => return failure.clone(),
            Some(LastRead { begun, .. }) => sleep_until(*begun + BETWEEN_READS).await,
            None => {}
        }
        let this = last.insert(LastRead { begun: Instant::now(), result: None });
        this.result.insert(read.await).clone()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn those_who_ask_during_a_read_share_the_next_one() {
        let (shared, reads) = (SharedRead::default(), Cell::new(0));
        let read = async || {
            let number = reads.replace(reads.get() + 1);
            tokio::task::yield_now().await;
            Some(number.to_string())
        };
        let answers = futures::future::join_all((0..20).map(|_| shared.fresh(read()))).await;
        assert_eq!(answers.into_iter().flatten().collect::<String>(), format!("0{}", "1".repeat(19)));
        assert_eq!(shared.fresh(read()).await.unwrap(), "2");
    }
}
