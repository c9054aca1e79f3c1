//! Completes each draft with what a watch does not show, packs it, and hands it to the uploads.

use anyhow::{Result, ensure};
use prost::Message;
use tokio::sync::mpsc;
use warden_core::model::SegmentName;

use super::Recorder;
use super::auth::{Answers, Question};
use super::draft::Draft;
use super::leases::CensusTaker;
use super::segment::{self, Segment};
use crate::durable::blocking;

/// A draft, and the question about auth that was asked as it was cut.
pub type Cut = (Draft, Question);

impl Recorder<'_> {
    /// Fails at a revision with a lease whose TTL etcd does not tell. The next recorder goes on from there, which is
    /// better than a guess that might end the lease early.
    pub(super) async fn seal_all(&self, mut drafts: mpsc::Receiver<Cut>) -> Result<()> {
        let (mut census, mut auth) = (CensusTaker::default(), Answers::default());
        while let Some((mut draft, question)) = drafts.recv().await {
            let (mut leases, untold) = census.ttls(&self.etcd, draft.leases()).await;
            draft.end_before(&untold);
            if !draft.is_empty() {
                let used = draft.leases();
                leases.retain(|lease| used.contains(&lease.id));
                let may_wait = drafts.is_empty() && untold.is_empty();
                let census = census.for_segment(&self.etcd, draft.last, &leases, may_wait).await;
                let auth_is_on = auth.after(question, !drafts.is_empty() && untold.is_empty()).await;
                self.upload(draft, Segment { revisions: Vec::new(), leases, census, auth_is_on }).await?;
            }
            ensure!(untold.is_empty(), "etcd does not tell the TTL of a lease");
        }
        Ok(())
    }

    async fn upload(&self, draft: Draft, rest: Segment) -> Result<()> {
        let Draft { revisions: mut body, first, last, time, .. } = draft;
        rest.encode(&mut body)?;
        let (generation, size, node) = (self.order.generation, body.len() as u64, self.node.to_owned());
        let name = SegmentName { generation, first, last, time, size, node };
        let (name, bytes) = blocking(move || segment::pack(&name, &body).map(|bytes| (name, bytes))).await?;
        self.uploads.add(name, bytes).await
    }
}
