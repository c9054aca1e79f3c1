//! Renews the issued certificates and watches all of them. It runs beside the loop, which a slow store can hold up.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::watch;
use warden_core::model::ClientCertificates;

use super::Shared;
use crate::durable::blocking;
use crate::http::{Board, Metrics};
use crate::pki::{Expiry, Serving};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// The clients' certificates are read from the store once in so many check intervals.
const CHECKS_PER_READ: u32 = 6;

fn renew(shared: &Shared) -> Result<()> {
    if shared.keeper.issues() { shared.keeper.write(&shared.data_dir.create_certificate_folder()?) } else { Ok(()) }
}

/// Writes the certificates before each start of etcd, whose directory may be a new one.
pub(super) fn prepare(shared: &Shared) -> Result<()> {
    shared.data_dir.clear_certificates()?;
    renew(shared)?;
    match shared.keeper.peer(&shared.data_dir.certificate_folder()) {
        Serving::Unverified(files) => shared.data_dir.plant_peer_certificate(&files),
        _ => Ok(()),
    }
}

/// What `cert issue` has noted. While the store cannot be read, the last answer stands.
fn watch_clients(shared: Arc<Shared>) -> watch::Receiver<ClientCertificates> {
    let (publisher, noted) = watch::channel(ClientCertificates::default());
    tokio::spawn(async move {
        let mut logged = Vec::new();
        while !publisher.is_closed() {
            if let Ok(found) = shared.ledger.client_certificates().await {
                let problems = found.problems(Timestamp::now());
                problems.iter().filter(|it| !logged.contains(*it)).for_each(|problem| tracing::warn!("{problem}"));
                logged = problems;
                publisher.send_replace(found);
            }
            tokio::time::sleep(shared.config.check_interval.saturating_mul(CHECKS_PER_READ)).await;
        }
    });
    noted
}

/// Returns this node's own problems, as they change.
pub(super) fn tend(
    shared: Arc<Shared>,
    metrics: Arc<Metrics>,
    board: watch::Receiver<Board>,
) -> watch::Receiver<Vec<String>> {
    let (publisher, problems) = watch::channel(Vec::new());
    let (pause, mut clients) = ((shared.config.tls.cert_ttl / 60).min(LONGEST_PAUSE), watch_clients(shared.clone()));
    tokio::spawn(async move {
        while !publisher.is_closed() {
            let (shared, etcd_runs) = (shared.clone(), board.borrow().status.etcd_pid.is_some());
            let round = blocking(move || {
                let is_due = etcd_runs && shared.keeper.is_due(&shared.data_dir.certificate_folder());
                let failure = if is_due { renew(&shared).err() } else { None };
                let (expiries, mut problems) = shared.keeper.survey(etcd_runs);
                problems.extend(failure.map(|error| format!("cannot renew this node's certificates: {error:#}")));
                Ok((expiries, problems))
            });
            if let Ok((mut expiries, problems)) = round.await {
                expiries.extend(clients.borrow().users.iter().map(|(user, certificate)| Expiry {
                    purpose: "client",
                    subject: format!("CN={user}"),
                    time: certificate.ends,
                    renew_by: certificate.renew_by(),
                }));
                metrics.note_certificates(&expiries);
                publisher.send_replace(problems);
            }
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                Ok(()) = clients.changed() => {}
            }
        }
    });
    problems
}
