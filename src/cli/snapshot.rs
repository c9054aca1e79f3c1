//! `etcd-warden snapshot`. `list` and `export` need nothing but the store.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use serde::Serialize;

use super::operator::Deployment;
use super::output::{Progress, show, show_json, size, table, time};
use super::{ConfigFile, wrong_call};
use crate::backup::{self, Uploader};
use crate::cluster::{Catalog, Generation, Snapshot, SnapshotName};
use crate::plan::StoreView;
use crate::supervisor::Signals;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a snapshot now, and print its name. It passes through a file in TMPDIR
    Save(ConfigFile),
    /// List the snapshots, oldest first
    List {
        #[command(flatten)]
        file: ConfigFile,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Write a snapshot as a file that `etcdutl snapshot restore` takes
    Export {
        #[command(flatten)]
        file: ConfigFile,
        /// The snapshot; without it, the newest
        #[arg(long, value_name = "NAME")]
        snapshot: Option<String>,
        /// The file to create
        #[arg(long, value_name = "FILE")]
        output: PathBuf,
    },
}

/// A snapshot in `snapshot list --json` and `status --json`.
#[derive(Serialize)]
pub struct Listed {
    pub name: SnapshotName,
    pub generation: u32,
    pub revision: i64,
    pub time: Timestamp,
    pub size: u64,
    pub node: String,
}

impl From<&Snapshot> for Listed {
    fn from(Snapshot { name, size, .. }: &Snapshot) -> Listed {
        let SnapshotName { generation, position, time, node } = name.clone();
        Listed {
            name: name.clone(),
            generation: generation.number,
            revision: position.revision,
            time,
            size: *size,
            node,
        }
    }
}

pub async fn run(command: Command) -> Result<()> {
    // Returning, instead of dying, deletes any half-written copy of the database.
    let mut signals = Signals::install()?;
    tokio::select! {
        result = dispatch(command) => result,
        _ = signals.next_is_stop() => Err(anyhow!("interrupted")),
    }
}

async fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Save(file) => save(&Deployment::open(&file)?).await,
        Command::List { file, json } => list(&Deployment::open(&file)?, json).await,
        Command::Export { file, snapshot, output } => {
            export(&Deployment::open(&file)?, snapshot.as_deref(), &output).await
        }
    }
}

/// Takes a snapshot's whole name, or just its last part.
pub fn find(catalog: &Catalog, name: &str) -> Result<SnapshotName> {
    let is_named = |full: String| full == name || full.rsplit('/').next() == Some(name);
    let found = catalog.snapshots.iter().find(|snapshot| is_named(snapshot.name.to_string()));
    found
        .map(|snapshot| snapshot.name.clone())
        .ok_or_else(|| wrong_call(anyhow!("there is no snapshot {name:?}; `etcd-warden snapshot list` shows them")))
}

async fn save(deployment: &Deployment) -> Result<()> {
    let (_, record) = deployment.own_record().await?;
    let cluster = record.cluster.as_ref().context("no cluster has been formed yet; `etcd-warden status` says why")?;
    let answers = deployment.ask_members(&record).await?;
    // Without a quorum, the member that has come furthest is the best there is.
    let furthest = answers.probes.iter().max_by_key(|(_, probe)| probe.applied_index).map(|(id, _)| *id);
    let member = answers.quorum.map(|list| list.from).or(furthest).and_then(|id| cluster.member(id));
    let member = member.context("no member answers; run this on a host that can reach etcd's client port")?;
    let client = deployment.dialer()?.client(&member.seat.endpoint).await?;
    let scratch = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
    let scratch = scratch.context("cannot create a temporary folder; set TMPDIR")?;
    let uploader = Uploader { ledger: &deployment.ledger, generation: cluster.generation, node: &member.seat.name };
    let save = async {
        let captured = backup::capture(&client, scratch.path()).await;
        uploader.file(&captured.with_context(|| format!("cannot save to {} (TMPDIR)", scratch.path().display()))?).await
    };
    show(Progress::during(&format!("taking a snapshot of {}", member.seat.name), save).await?)
}

fn current_generation(view: &StoreView) -> Option<Generation> {
    view.record.valid().and_then(|record| record.generation()).max(view.catalog.newest_generation())
}

async fn list(deployment: &Deployment, json: bool) -> Result<()> {
    let (view, _) = deployment.ledger.view().await?;
    // What a claim uploaded that was never committed is no state that the cluster ever had.
    let counts = |generation: Generation| {
        view.catalog.committed.contains(&generation)
            || generation.number == Generation::IMPORTED
            || Some(generation) == current_generation(&view)
    };
    let listed = view.catalog.snapshots.iter().filter(|snapshot| counts(snapshot.name.generation)).map(Listed::from);
    if json {
        return show_json(&listed.collect::<Vec<_>>());
    }
    let rows = listed.map(|it| {
        [time(it.time), it.generation.to_string(), it.revision.to_string(), size(it.size), it.name.to_string()]
    });
    show(table(["TAKEN", "GENERATION", "REVISION", "SIZE", "NAME"], rows))
}

async fn export(deployment: &Deployment, name: Option<&str>, output: &Path) -> Result<()> {
    ensure!(
        !output.exists(),
        wrong_call(anyhow!("{} exists; remove it, or choose another --output", output.display()))
    );
    let (view, _) = deployment.ledger.view().await?;
    let name = match name {
        Some(name) => find(&view.catalog, name)?,
        None => {
            let newest = current_generation(&view).and_then(|generation| view.catalog.of(generation).next());
            newest
                .with_context(|| {
                    format!("{} has no snapshot; check `snapshot` in the configuration", deployment.ledger.store)
                })?
                .name
                .clone()
        }
    };
    let cannot_write = || format!("cannot write {}", output.display());
    let output = std::path::absolute(output).with_context(cannot_write)?;
    let file = tempfile::NamedTempFile::new_in(output.parent().unwrap_or(&output)).with_context(cannot_write)?;
    let fetched =
        Progress::during(&format!("downloading {name}"), backup::fetch(&deployment.ledger, &name, file.reopen()?))
            .await;
    fetched.context("nothing was written; --snapshot takes any name from `etcd-warden snapshot list`")?;
    file.as_file().sync_all().with_context(cannot_write)?;
    file.persist_noclobber(&output).with_context(cannot_write)?;
    show(format_args!("{} holds revision {}", output.display(), name.position.revision))
}
