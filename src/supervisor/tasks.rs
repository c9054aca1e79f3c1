//! The slow actions, which run beside the loop and may be cancelled at any await.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};

use super::Node;
use crate::backup::{self, Builder, Damaged, Uploader};
use crate::cluster::{Claim, Generation, Id, LocalState, Record, Seat, report_key};
use crate::durable::blocking;
use crate::etcd::{database_in, declare_users};
use crate::plan::access::Access;
use crate::plan::{Outcome, Task};

pub(super) async fn run(node: Arc<Node>, me: Seat, task: Task) -> Outcome {
    match carry_out(&node, &me, task).await {
        Ok(()) => Outcome::Done,
        Err(error) if error.is::<Damaged>() => Outcome::Damaged(format!("{error:#}")),
        Err(error) => Outcome::Failed(format!("{error:#}")),
    }
}

async fn carry_out(node: &Node, me: &Seat, task: Task) -> Result<()> {
    let Node { ledger, programs, data_dir, .. } = node;
    let acl = node.config.etcd.init_acl.as_ref();
    let uploader = |generation| Uploader { ledger, generation, node: &me.name };
    match task {
        Task::Snapshot(generation, record) => {
            let member = node.dialer.client(&me.endpoint).await?;
            let scratch = data_dir.scratch()?;
            let database = backup::capture(&member, scratch.path()).await?;
            // A corrupt database would pass every checksum, and in time push the sound snapshots out.
            if let Some(damage) = programs.find_damage(&database).await? {
                bail!("this member's database is corrupt, and is not backed up: {damage}");
            }
            let name = uploader(generation).file(&database).await.map_err(worth_retrying)?;
            tracing::debug!("saved {name}");
            ledger.copy_record(&record).await
        }
        Task::Salvage(generation) => {
            match uploader(generation).salvage(programs, data_dir).await? {
                Some(name) => tracing::info!("saved {name}"),
                None => tracing::info!("the store already has all that this node holds"),
            }
            Ok(())
        }
        Task::CheckData => backup::check_data(programs, data_dir.root(), data_dir.scratch()?.path()).await,
        Task::Build(claim, record, access) => build(node, me, &claim, *record, &access).await,
        Task::DeclareUsers { supervisors, .. } => {
            let edits = declare_users(&node.dialer.client(&me.endpoint).await?, acl, &supervisors).await?;
            if edits > 0 {
                tracing::info!("made {edits} changes to users and roles, as init-acl declares");
            }
            Ok(())
        }
        Task::Rehearse(request, ref access) => {
            let scratch = data_dir.scratch()?;
            let generation = Generation { number: Generation::IMPORTED, id: Id::default() };
            let first_revision = request.snapshot.position.revision.saturating_add(1);
            let builder =
                Builder { programs, scratch: scratch.path(), founder: me, generation, first_revision, acl, access };
            builder.build(Some((ledger, &request.snapshot))).await.map(drop)
        }
        Task::Verify(snapshot) => backup::verify(ledger, &snapshot.name).await,
        Task::Expire(snapshots, reports) => {
            let keys =
                snapshots.iter().map(|snapshot| snapshot.name.key()).chain(reports.iter().map(|name| report_key(name)));
            // One object under a legal hold must not keep the rest from expiring.
            let mut result = Ok(());
            for key in keys {
                result = result.and(ledger.store.delete(&key).await);
            }
            result
        }
    }
}

/// Damage in a file that we have just made says nothing about its source, or about the next attempt.
fn worth_retrying(error: anyhow::Error) -> anyhow::Error {
    anyhow!("{error:#}")
}

async fn build(node: &Node, me: &Seat, claim: &Claim, record: Record, access: &Access) -> Result<()> {
    let acl = node.config.etcd.init_acl.as_ref();
    let source = match &claim.source {
        Some(source) if source.external => {
            Some((node.external.as_ref().context("recovery.restore-from is not set")?, &source.snapshot))
        }
        Some(source) => Some((&node.ledger, &source.snapshot)),
        None => None,
    };
    let scratch = node.data_dir.scratch()?;
    let Claim { generation, first_revision, .. } = *claim;
    let builder = Builder {
        programs: &node.programs,
        scratch: scratch.path(),
        founder: me,
        generation,
        first_revision,
        acl,
        access,
    };
    let (built, data) = builder.build(source).await?;
    let uploader = Uploader { ledger: &node.ledger, generation, node: &me.name };
    uploader.file(&database_in(&built)).await.map_err(worth_retrying)?;
    let (data_dir, state) = (node.data_dir.clone(), LocalState { owner: me.clone(), record, data: Some(data) });
    blocking(move || data_dir.install(&built, &state).map(|()| drop(scratch))).await
}
