//! `etcd-warden restore --prefix`: the one command that writes keys.

use anyhow::{Context, Result, ensure};

use super::operator::{Confirmation, Deployment};
use super::output::{Progress, key, note, quoted, scratch, show, size};
use super::point;
use crate::backup::prefix::{PastPrefix, read_live};
use crate::cluster::{Backup, Record};
use crate::plan::prefix::{Difference, differences};
use crate::plan::timeline::Point;

pub enum Wanted {
    Point(Point),
    Snapshot(Backup),
}

pub struct Request<'a> {
    pub prefix: &'a [u8],
    pub wanted: Wanted,
    pub prune: bool,
    pub confirmation: &'a Confirmation,
}

pub async fn run(deployment: &Deployment, record: &Record, request: Request<'_>) -> Result<()> {
    let Request { prefix, wanted, prune, confirmation } = request;
    let answers = deployment.ask_members(record).await?;
    let member = answers.quorum.and_then(|list| record.cluster.as_ref()?.member(list.from));
    let member =
        member.context("no member with a quorum answers; run this on a host that can reach etcd's client port")?;
    let etcd = deployment.dialer()?.client(&member.seat.endpoint).await?;

    let read = async |backup: &Backup| {
        let folder = scratch()?;
        Progress::during(
            &format!("reading {backup}"),
            PastPrefix::read(&deployment.ledger, backup, prefix, folder.path()),
        )
        .await
    };
    let (backup, past) = match wanted {
        Wanted::Point(point) => point::with_backup(deployment, point, read).await?,
        Wanted::Snapshot(backup) => read(&backup).await.map(|past| (backup, past))?,
    };
    let (live, revision) = read_live(&etcd, prefix).await.context("cannot read the keys as they are now")?;
    let all: Vec<(&[u8], Difference)> = differences(&past.keys, &live).into_iter().collect();
    let changes: Vec<_> =
        all.iter().copied().filter(|(_, it)| prune || !matches!(it, Difference::Created { .. })).collect();

    let (name, then) = (quoted(prefix), backup.revision());
    let mut plan = vec![format!("Restore the keys under {name} to revision {then}, in the running cluster:")];
    plan.extend(all.iter().map(|(changed, difference)| describe(changed, *difference, prune)));
    if all.len() > changes.len() {
        plan.push(format!("{} keys that were created since stay; --prune deletes them.", all.len() - changes.len()));
    }
    if changes.is_empty() {
        plan.push(format!("Nothing to write: the {} keys that were there then are unchanged.", past.keys.len()));
        return show(plan.join("\n"));
    }
    plan.push(format!("{} keys will be written, as new revisions. All other keys stay as they are.", changes.len()));
    if !confirmation.agreed(&plan, record).await? {
        return Ok(());
    }

    let text = format!("restoring {} keys under {name} to revision {then}, from revision {revision}", changes.len());
    deployment.change(record, |operator, record| Ok(operator.remark(record, text.clone()))).await?;
    let written = Progress::quietly("writing the keys", past.write_back(&etcd, &changes)).await;
    let overtaken = written.context("some keys may have been written; run the command again for the rest")?;
    overtaken.iter().for_each(|changed| note(format_args!("left alone: {}", key(changed))));
    show(format_args!("Restored {} keys.", changes.len() - overtaken.len()))?;
    if !deployment.config.snapshot.journal_interval.is_zero() {
        show(format_args!("To undo: etcd-warden restore --prefix {name} --revision {revision} --prune"))?;
    }
    ensure!(
        overtaken.is_empty(),
        "{} keys were written by a client meanwhile; run the command again to see them",
        overtaken.len()
    );
    Ok(())
}

fn describe(changed: &[u8], difference: Difference, prune: bool) -> String {
    let (mark, how) = match difference {
        Difference::Deleted { was } => ('+', format!("deleted since; {} come back", size(was.size as u64))),
        Difference::Changed { was, is } => {
            let (was, now) = (size(was.size as u64), size(is.size as u64));
            ('~', format!("changed at revision {}; {was} replace {now}", is.mod_revision))
        }
        Difference::Created { .. } if prune => ('-', "created since; is deleted".to_owned()),
        Difference::Created { .. } => ('=', "created since; stays".to_owned()),
    };
    format!("  {mark} {}  ({how})", key(changed))
}
