//! Lists the running generation's journal, as seldom as the planner allows: each listing is paid for.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use warden_core::model::{Endpoint, JournalTail, SnapshotName};

use crate::http::Peers;
use crate::ledger::Ledger;

/// A leader's supervisor that takes longer may be the trouble.
const PATIENCE: Duration = Duration::from_secs(1);

/// What the leader's supervisor says of the backups.
#[derive(Default)]
pub struct LeadersWord {
    pub journalled: Option<i64>,
    pub can_mend: bool,
}

pub async fn ask_leader(peers: &Peers, (name, endpoint): &(String, Endpoint)) -> LeadersWord {
    let asked = tokio::time::timeout(PATIENCE, peers.statuses([(name, endpoint)].into_iter())).await;
    let status = asked.ok().and_then(|statuses| statuses.into_values().next()).unwrap_or_default();
    LeadersWord { journalled: status.journal_revision, can_mend: status.can_mend_backups }
}

/// The journal after `base`. What is known to lead on from there without a gap is not listed again.
pub async fn list_journal(
    ledger: &Ledger,
    base: &SnapshotName,
    listed: Option<Arc<JournalTail>>,
) -> Result<Arc<JournalTail>> {
    let (generation, from) = (base.generation, base.position.revision);
    let known = listed.and_then(|tail| Some((tail.reach(generation, from)?, tail)));
    let (reach, mut tail) = known.unwrap_or_else(|| (from, Arc::new(JournalTail::new(generation, from, Vec::new()))));
    let new = ledger.all_segments(generation, reach).await?;
    let changing = Arc::make_mut(&mut tail);
    changing.forget_up_to(from);
    new.into_iter().for_each(|segment| changing.add(segment));
    Ok(tail)
}
