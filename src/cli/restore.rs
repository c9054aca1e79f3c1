//! `etcd-warden restore`

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp};

use super::operator::{Confirmation, Deployment, POLL, operator, parse_duration, successor, what_nodes_say};
use super::output::{Progress, note, show, time};
use super::point::{self, PointArguments};
use super::restore_prefix::{self, Wanted};
use super::{ConfigFile, interruptibly, snapshot, wrong_call};
use crate::backup::{self, Uploader};
use crate::cluster::{Backup, Generation, Id, Phase, Record, RestoreRequest, SnapshotName};
use crate::plan::StoreView;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("source").required(true).args(["snapshot", "snapshot_file", "revision", "time", "cancel"])))]
pub struct Arguments {
    #[command(flatten)]
    config: ConfigFile,
    /// A snapshot in the store, as `snapshot list` names it
    #[arg(long, value_name = "NAME")]
    snapshot: Option<String>,
    /// A file from `etcdctl snapshot save` or `etcd-warden snapshot export`
    #[arg(long = "file", value_name = "PATH")]
    snapshot_file: Option<PathBuf>,
    #[command(flatten)]
    point: PointArguments,
    /// Stop nothing: write only the keys that start with this back into the running cluster
    #[arg(long, conflicts_with_all = ["snapshot_file", "cancel"])]
    prefix: Option<OsString>,
    /// With --prefix, also delete the keys that were created since
    #[arg(long, requires = "prefix")]
    prune: bool,
    /// Withdraw a request for which nothing has stopped yet
    #[arg(long, conflicts_with = "dry_run")]
    cancel: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    /// How long to wait for the cluster to serve. A request for which nothing has stopped by then expires
    #[arg(long, default_value = "30m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let deployment = Deployment::open(&arguments.config)?;
    let (view, record) = deployment.own_record().await?;
    let named = match &arguments.snapshot {
        Some(name) => Some(snapshot::find(&deployment, &view.catalog, name).await?),
        None => None,
    };
    let wanted = named.map(|name| Wanted::Snapshot(name.into())).or(arguments.point.point().map(Wanted::Point));
    let verify = async |backup: &Backup| {
        Progress::during("verifying the backup", backup::verify(&deployment.ledger, backup)).await
    };
    let source = match (wanted, &arguments.prefix, &arguments.snapshot_file) {
        (Some(wanted), Some(prefix), _) => {
            let (prefix, prune, confirmation) = (prefix.as_bytes(), arguments.prune, &arguments.confirmation);
            let request = restore_prefix::Request { prefix, wanted, prune, confirmation };
            return interruptibly(restore_prefix::run(&deployment, &record, request)).await;
        }
        (Some(Wanted::Snapshot(backup)), ..) => verify(&backup).await.map(|()| backup)?,
        (Some(Wanted::Point(point)), ..) => point::with_backup(&deployment, point, verify).await?.0,
        (None, _, Some(path)) => check_file(path).await.map_err(wrong_call)?.into(),
        (None, _, None) => {
            deployment.change(&record, |operator, record| operator.cancel_restore(record)).await?;
            return show("The restore is cancelled.");
        }
    };
    let request = |backup| {
        let expires = Timestamp::now().checked_add(SignedDuration::try_from(arguments.timeout)?)?;
        anyhow::Ok(RestoreRequest { id: Id(fastrand::u64(..)), backup, expires, by: None })
    };
    operator().request_restore(&record, request(source.clone())?).map_err(anyhow::Error::msg)?;
    let plan = describe(&deployment, &record, &source, arguments.snapshot_file.as_deref()).await;
    if !arguments.confirmation.agreed(&plan, &record).await? {
        return Ok(());
    }

    let source = match &arguments.snapshot_file {
        Some(path) => {
            let uploader = Uploader {
                ledger: &deployment.ledger,
                generation: source.snapshot.generation,
                node: &source.snapshot.node,
            };
            Progress::during("uploading the file", uploader.file(path)).await?.into()
        }
        None => source,
    };
    let request = request(source)?;
    let mut interrupt = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt())?;
    deployment.change(&record, |operator, record| operator.request_restore(record, request.clone())).await?;
    let failure = tokio::select! {
        followed = follow(&deployment, &record, &request, arguments.timeout) => match followed {
            Ok(()) => return Ok(()),
            Err(error) => error,
        },
        _ = interrupt.recv() => anyhow::anyhow!("interrupted"),
    };
    withdraw(&deployment, &record, request.id).await;
    Err(failure)
}

async fn check_file(path: &Path) -> Result<SnapshotName> {
    let checked = Progress::during("verifying the file", backup::check_file(path)).await;
    let position = checked.with_context(|| {
        format!("cannot restore {}; give a whole file from `etcdctl snapshot save`", path.display())
    })?;
    let generation = Generation { number: Generation::IMPORTED, id: Id(fastrand::u64(1..)) };
    Ok(SnapshotName::new(generation, position, Timestamp::now(), "file"))
}

async fn describe(deployment: &Deployment, record: &Record, backup: &Backup, file: Option<&Path>) -> Vec<String> {
    let (source, revision) = (&backup.snapshot, backup.revision());
    let from = match file {
        Some(path) => path.display().to_string(),
        None if backup.replay_to.is_some() => format!("the journal, on top of {source}"),
        None if source.is_ecos() => source.to_string(),
        None => format!("{source}, taken {}", time(source.time)),
    };
    // The figure is a courtesy, and a restore needs nothing but the store.
    let answers = deployment.ask_members(record).await.unwrap_or_default();
    let reached = answers.probes.values().map(|probe| probe.revision).max();
    let undone = match reached {
        Some(reached) if record.generation() == Some(source.generation) => {
            format!(
                "every write after revision {revision}; the cluster is {} revisions further by now",
                reached.saturating_sub(revision).max(0)
            )
        }
        _ if record.generation() == Some(source.generation) => format!("every write after revision {revision}"),
        _ => "all that the cluster holds now, since the backup is not from this generation".to_owned(),
    };
    vec![
        format!("Restore {} to revision {revision} of {from}.", record.scope),
        format!("Lost: {undone}."),
        "The members first try the backup in private. Then they stop, and clients are cut off until the new generation serves.".to_owned(),
        "What they held is saved as a snapshot, so this can be undone until snapshot.ttl has passed.".to_owned(),
    ]
}

async fn follow(deployment: &Deployment, before: &Record, request: &RestoreRequest, timeout: Duration) -> Result<()> {
    let (deadline, mut progress) = (Instant::now() + timeout, Progress::default());
    loop {
        match deployment.ledger.view().await {
            Ok((view, _)) => {
                if let Some(record) = successor(&view, before) {
                    return conclude(deployment, &view, before, record, request).await;
                }
                let record = view.record.valid().unwrap_or(before);
                progress.say(&stage(&view, before, record, request)?);
            }
            Err(error) => progress.say(&format!("{error:#}")),
        }
        ensure!(
            Instant::now() < deadline,
            "the restore has not finished in {timeout:?}; `etcd-warden status` says why"
        );
        tokio::time::sleep(POLL).await;
    }
}

fn stage(view: &StoreView, before: &Record, record: &Record, request: &RestoreRequest) -> Result<String> {
    let superseded =
        record.sequence > before.sequence && record.restore.as_ref().is_none_or(|pending| pending.id != request.id);
    if record.generation() == before.generation() && superseded {
        bail!("the request was cancelled, expired or overtaken; see `etcd-warden history`");
    }
    if record.phase != Phase::Active || record.generation() != before.generation() {
        return Ok(what_nodes_say(view, record));
    }
    let mut unanswered = Vec::new();
    for name in record.cluster.iter().flat_map(|cluster| cluster.not_lost()).map(|member| &member.seat.name) {
        match view
            .reports
            .get(name)
            .and_then(|report| report.rehearsal.as_ref())
            .filter(|rehearsal| rehearsal.request == request.id)
        {
            Some(rehearsal) => {
                rehearsal.error.iter().try_for_each(|error| bail!("{name} cannot restore the snapshot: {error}"))?
            }
            None => unanswered.push(name.as_str()),
        }
    }
    Ok(if unanswered.is_empty() {
        what_nodes_say(view, record)
    } else {
        format!("waiting for {} to try the snapshot", unanswered.join(", "))
    })
}

async fn conclude(
    deployment: &Deployment,
    view: &StoreView,
    before: &Record,
    record: &Record,
    request: &RestoreRequest,
) -> Result<()> {
    announce(record)?;
    let origin = record.cluster.as_ref().and_then(|cluster| cluster.origin.as_ref());
    ensure!(
        origin.is_some_and(|origin| origin.source.backup == request.backup),
        "a recovery or another restore came first; run the command again"
    );
    let Some(replaced) = before.generation() else { return Ok(()) };
    // The restore has succeeded, whether or not the store answers this.
    match point::newest(deployment, view, replaced).await {
        Ok(Some(Backup { replay_to: Some(revision), .. })) => {
            show(format_args!("To undo: etcd-warden restore --revision {revision}"))
        }
        Ok(Some(Backup { snapshot, .. })) => show(format_args!("To undo: etcd-warden restore --snapshot {snapshot}")),
        Ok(None) | Err(_) => show("To undo: choose from `etcd-warden snapshot list`"),
    }
}

pub fn announce(record: &Record) -> Result<()> {
    let origin = record.cluster.as_ref().and_then(|cluster| cluster.origin.as_ref());
    show(format_args!(
        "Generation {} serves, {}.",
        record.generation_number(),
        origin.map(ToString::to_string).unwrap_or_default()
    ))
}

/// A request that nobody watches must not stop the cluster later on.
async fn withdraw(deployment: &Deployment, before: &Record, request: Id) {
    let withdrawn = deployment.change(before, |operator, record| match &record.restore {
        Some(pending) if pending.id == request => operator.cancel_restore(record),
        _ => Err("it is no longer pending".to_owned()),
    });
    match withdrawn.await {
        Ok(_) => note("The request is withdrawn, and nothing was stopped."),
        Err(error) => note(format_args!("The request was not withdrawn: {error:#}")),
    }
}
