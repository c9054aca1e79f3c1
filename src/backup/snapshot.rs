//! Uploading snapshots: of a running member, of a stopped member's files, or of a database file.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{Captured, Damaged, archive, blame_the_file, verify};
use crate::cluster::{Generation, Position, SnapshotName};
use crate::durable::blocking;
use crate::etcd::{DataDir, DatabaseFacts, PrivateEtcd, Programs, Startup, copy_member, database_in};
use crate::store::Ledger;

pub struct Uploader<'a> {
    pub ledger: &'a Ledger,
    pub generation: Generation,
    pub node: &'a str,
}

pub(super) async fn facts_of(database: &Path) -> Result<DatabaseFacts> {
    let database = database.to_owned();
    blocking(move || DatabaseFacts::read(&database)).await.map_err(blame_the_file)
}

/// Checks a file from `etcdctl snapshot save` as far as that can be done without etcd.
pub async fn check_file(path: &Path) -> Result<Position> {
    let size = path.metadata()?.len();
    let position = facts_of(path).await?.position;
    if !archive::has_hash(size) {
        bail!("it does not end with a SHA-256");
    }
    let path = path.to_owned();
    blocking(move || archive::check_hash(&path)).await.map(|()| position)
}

/// Whether we or a private etcd met a full disk. etcd tells only in words.
fn lacks_space(error: &anyhow::Error) -> bool {
    let message = format!("{error:#}").to_lowercase();
    ["no space left", "quota exceeded"].iter().any(|words| message.contains(words))
}

impl Uploader<'_> {
    async fn name(&self, database: &Path) -> Result<SnapshotName> {
        Ok(SnapshotName::new(self.generation, facts_of(database).await?.position, crate::clock::now(), self.node))
    }

    pub async fn captured(&self, captured: Captured) -> Result<SnapshotName> {
        let name = self.name(&captured.database).await?;
        self.ledger.store.upload(&name.key(), archive::pack_captured(captured, &name)).await?;
        Ok(name)
    }

    pub async fn file(&self, database: &Path) -> Result<SnapshotName> {
        let name = self.name(database).await?;
        self.ledger.store.upload(&name.key(), archive::pack(database, &name)).await?;
        Ok(name)
    }

    /// Uploads what a stopped member knew to be committed. None: the store has that already.
    pub async fn salvage(&self, programs: &Programs, data_dir: &DataDir) -> Result<Option<SnapshotName>> {
        let applied = async {
            let scratch = data_dir.scratch()?;
            let failure = apply_log(programs, data_dir.root(), scratch.path()).await?;
            anyhow::Ok((scratch, failure))
        };
        let (copy, failure) = match applied.await {
            Ok((copy, failure)) => (Some(copy), failure),
            // The database alone lacks at most its last tenth of a second, which is better than the last snapshot.
            Err(error) if lacks_space(&error) => (None, Some(format!("{error:#}"))),
            Err(error) => return Err(error),
        };
        if let Some(failure) = failure {
            tracing::warn!(
                "the log cannot be applied to its end, so the database is taken as far as it got: {failure}"
            );
        }
        let database = database_in(copy.as_ref().map_or(data_dir.root(), |copy| copy.path()));
        let position = facts_of(&database).await?.position;
        if let Some(damage) = programs.find_damage(&database).await? {
            bail!(Damaged(damage));
        }
        // A volume may have been mounted since this was planned.
        let holds = data_dir.state()?.and_then(|state| state.data).map(|data| data.generation);
        ensure!(holds == Some(self.generation), "the data directory has changed");
        if self.store_has(position).await? { Ok(None) } else { self.file(&database).await.map(Some) }
    }

    async fn store_has(&self, position: Position) -> Result<bool> {
        let catalog = self.ledger.catalog().await?;
        for snapshot in catalog.of(self.generation).take_while(|snapshot| snapshot.name.position >= position) {
            match verify(self.ledger, &snapshot.name.clone().into()).await {
                Err(error) if error.is::<Damaged>() => {}
                other => return other.map(|()| true),
            }
        }
        Ok(false)
    }
}

/// Brings a copy of the member's database up to date with its log. Returns why etcd refuses the copy, if it does.
async fn apply_log(programs: &Programs, data_dir: &Path, scratch: &Path) -> Result<Option<String>> {
    let (from, to) = (data_dir.to_owned(), scratch.to_owned());
    let has_log = blocking(move || {
        copy_member(&from, &to)?;
        Ok(to.join("member/wal").read_dir()?.next().is_some())
    });
    if !has_log.await? {
        return Ok(Some("there is no log".to_owned()));
    }
    match PrivateEtcd::start(programs, scratch, Startup::Copy).await? {
        Ok(etcd) => stop_unchanged(etcd, scratch).await.map(|()| None),
        Err(ending) if ending.may_be_the_data() => Ok(Some(ending.to_string())),
        Err(ending) => bail!("on a private copy, {ending}"),
    }
}

/// A lease that expired on the copy would make a revision that the cluster never had, and the journal's would be lost.
async fn stop_unchanged(etcd: PrivateEtcd, data_dir: &Path) -> Result<()> {
    /// The shortest lease, and the election timeout that a new leader adds to each.
    const SOONEST_EXPIRY: Duration = Duration::from_secs(3);
    let (revision, was_seen_late) = (etcd.revision, etcd.led_unseen >= SOONEST_EXPIRY);
    etcd.stop().await;
    let facts = facts_of(&database_in(data_dir)).await?;
    let is_in_doubt = facts.ends_with_a_delete && (was_seen_late || facts.position.revision != revision);
    ensure!(!is_in_doubt, "a lease may have expired on the private copy, since this host is so slow");
    Ok(())
}

/// Fails with `Damaged` if etcd refuses a private copy of the data, though it runs on an empty directory.
pub async fn check_data(programs: &Programs, data_dir: &Path, scratch: &Path) -> Result<()> {
    let control = tempfile::tempdir_in(scratch)?;
    match PrivateEtcd::start(programs, control.path(), Startup::Copy).await? {
        Ok(etcd) => etcd.stop().await,
        Err(ending) => bail!("even on an empty directory, {ending}"),
    }
    drop(control);
    let failure = apply_log(programs, data_dir, scratch).await.context("cannot check the data")?;
    failure.map_or(Ok(()), |failure| Err(Damaged(failure).into()))
}
