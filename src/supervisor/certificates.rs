//! Renews the issued certificates and watches all of them. It runs beside the loop, which a slow store can hold up.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;

use super::Node;
use crate::durable::blocking;
use crate::http::{Board, Metrics};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Before each start of etcd, whose directory may be a new one.
pub(super) fn write(node: &Node) -> Result<()> {
    if node.keeper.issues() { node.keeper.write(&node.data_dir.create_certificate_folder()?) } else { Ok(()) }
}

/// Returns the problems, as they change.
pub(super) fn tend(
    node: Arc<Node>,
    metrics: Arc<Metrics>,
    board: watch::Receiver<Board>,
) -> watch::Receiver<Vec<String>> {
    let (publisher, problems) = watch::channel(Vec::new());
    let pause = (node.config.tls.cert_ttl / 60).min(LONGEST_PAUSE);
    tokio::spawn(async move {
        while !publisher.is_closed() {
            let (node, etcd_runs) = (node.clone(), board.borrow().status.etcd_pid.is_some());
            let round = blocking(move || {
                let is_due = etcd_runs && node.keeper.is_due(&node.data_dir.certificate_folder());
                let failure = if is_due { write(&node).err() } else { None };
                let (expiries, mut problems) = node.keeper.survey(etcd_runs);
                problems.extend(failure.map(|error| format!("cannot renew this node's certificates: {error:#}")));
                Ok((expiries, problems))
            });
            if let Ok((expiries, problems)) = round.await {
                metrics.note_certificates(&expiries);
                publisher.send_replace(problems);
            }
            tokio::time::sleep(pause).await;
        }
    });
    problems
}
