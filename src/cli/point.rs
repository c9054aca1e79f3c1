//! `--revision` and `--time`: from what an operator types to a backup that holds it.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::StreamExt;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

use super::operator::{Deployment, POLL};
use super::output::note;
use super::wrong_call;
use crate::backup::{Damaged, journal};
use crate::cluster::{Backup, Generation, SegmentName};
use crate::plan::StoreView;
use crate::plan::timeline::{Found, Moment, Outside, Point, Rest, Timeline};

/// How long a point that the cluster has passed is given to reach the store.
const JOURNAL_PATIENCE: Duration = Duration::from_secs(5);
const MEMBERS_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[group(id = "point", multiple = false)]
pub struct PointArguments {
    /// The state at this revision
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..))]
    revision: Option<i64>,
    /// The state at this time, such as 2026-12-25T10:15:00Z or "10m ago"
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    time: Option<Timestamp>,
}

impl PointArguments {
    pub fn point(&self) -> Option<Point> {
        self.revision.map(Point::Revision).or(self.time.map(Point::Time))
    }
}

pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let ago = |span: Span| {
        let span: SignedDuration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Timestamp::now().checked_add(span).ok()
    };
    let text = text.trim();
    let time = if text.ends_with("ago") { text.parse().ok().and_then(ago) } else { text.parse().ok() };
    time.ok_or_else(|| "write a time with its zone, such as 2026-12-25T10:15:00Z, or one like \"10m ago\"".to_owned())
}

pub fn current_generation(view: &StoreView) -> Option<Generation> {
    view.record.valid().and_then(|record| record.generation()).max(view.catalog.newest_generation())
}

/// What a claim uploaded that was never committed is no state that the cluster ever had.
pub fn has_served(view: &StoreView, generation: Generation) -> bool {
    view.catalog.committed.contains(&generation) || Some(generation) == current_generation(view)
}

/// The snapshots, and until when each generation's last write stood. No segment is listed yet.
async fn outline(deployment: &Deployment, view: &StoreView, asks_members: bool) -> Result<Timeline> {
    let names = view.catalog.snapshots.iter().map(|snapshot| snapshot.name.clone());
    let mut timeline =
        Timeline { snapshots: names.filter(|name| has_served(view, name.generation)).collect(), ..Timeline::default() };
    let has_journal = !deployment.config.snapshot.journal_interval.is_zero();
    for generation in generations(&timeline).into_iter().filter(|_| has_journal) {
        let until = match view.catalog.committed.iter().find(|next| next.number > generation.number) {
            Some(next) => deployment.ledger.record_copy(*next).await?.and_then(|copy| Some(copy.cluster?.formed)),
            None => asks_members.then(Timestamp::now),
        };
        timeline.rests.extend(until.map(|until| (generation, Rest { revision: None, until })));
    }
    // A laptop may have neither the certificates nor a route.
    if let Some(record) = view.record.valid().filter(|_| asks_members) {
        let until = Timestamp::now();
        let answers = tokio::time::timeout(MEMBERS_PATIENCE, deployment.ask_members(record)).await;
        let revision = answers.into_iter().flatten().flat_map(|it| it.probes.into_values()).map(|it| it.revision).max();
        timeline
            .rests
            .extend(record.generation().filter(|_| revision.is_some()).map(|it| (it, Rest { revision, until })));
    }
    Ok(timeline)
}

fn generations(timeline: &Timeline) -> Vec<Generation> {
    let mut generations: Vec<Generation> = timeline.snapshots.iter().map(|name| name.generation).collect();
    generations.dedup();
    generations
}

async fn list_all(deployment: &Deployment, timeline: &mut Timeline) -> Result<()> {
    for generation in generations(timeline) {
        timeline.segments.insert(generation, deployment.ledger.all_segments(generation, 0).await?);
    }
    Ok(())
}

/// All that the store holds.
pub async fn whole_timeline(deployment: &Deployment, view: &StoreView) -> Result<Timeline> {
    let mut timeline = outline(deployment, view, false).await?;
    list_all(deployment, &mut timeline).await.map(|()| timeline)
}

/// The newest state of the generation that its newest snapshot leads to.
pub async fn newest(deployment: &Deployment, view: &StoreView, generation: Generation) -> Result<Option<Backup>> {
    let Some(snapshot) = view.catalog.of(generation).next() else { return Ok(None) };
    let from = snapshot.name.position.revision;
    let segments = deployment.ledger.all_segments(generation, from).await?;
    Ok(Some(Backup::new(snapshot.name.clone(), crate::cluster::segment::reach(&segments, from))))
}

/// Finds the point and calls `read` on its backup. If the snapshot is damaged, an older one and its journal stand in.
pub async fn with_backup<T>(
    deployment: &Deployment,
    point: Point,
    read: impl AsyncFn(&Backup) -> Result<T>,
) -> Result<(Backup, T)> {
    let (mut damaged, deadline) = (Vec::new(), Instant::now() + JOURNAL_PATIENCE);
    loop {
        let (view, _) = deployment.ledger.view().await?;
        let mut timeline = outline(deployment, &view, true).await?;
        timeline.snapshots.retain(|name| !damaged.contains(name));
        if let Some(base) = timeline.base(point).cloned() {
            let has_passed = |listed: &[SegmentName]| listed.last().is_some_and(|last| point.is_before(last.into()));
            let segments = deployment.ledger.segments(base.generation, base.position.revision, has_passed).await?;
            timeline.segments.insert(base.generation, segments);
        }
        let backup = match timeline.find(point) {
            Ok(found) => narrow(deployment, found, point).await?,
            Err(Outside { after: None, before: Some(_) })
                if is_coming(&timeline, point) && Instant::now() < deadline =>
            {
                tokio::time::sleep(POLL).await;
                continue;
            }
            Err(_) => {
                list_all(deployment, &mut timeline).await?;
                match timeline.find(point) {
                    Ok(found) => narrow(deployment, found, point).await?,
                    Err(outside) => return Err(refusal(point, &outside)),
                }
            }
        };
        match read(&backup).await {
            Err(error) if error.is::<Damaged>() => {
                note(format_args!("warning: {error:#}"));
                damaged.push(backup.snapshot);
            }
            other => return other.map(|result| (backup, result)),
        }
    }
}

/// Whether the live cluster has passed the point.
fn is_coming(timeline: &Timeline, point: Point) -> bool {
    let live = timeline.rests.values().find_map(|rest| Some(Moment { revision: rest.revision?, time: rest.until }));
    live.is_some_and(|live| !point.is_after(live))
}

/// Only a segment's contents tell which of its revisions came before a time.
async fn narrow(deployment: &Deployment, found: Found<'_>, point: Point) -> Result<Backup> {
    let mut revision = found.revision;
    let mut straddling = journal::download(&deployment.ledger, found.straddling.into_iter().cloned().collect());
    if let (Point::Time(time), Some((_, segment))) = (point, straddling.next().await) {
        let remedy = || format!("the nearest moment before that is revision {revision}");
        let segment = anyhow::Context::with_context(segment, remedy)?;
        let (before, after) =
            segment.revisions.split_at(segment.revisions.iter().take_while(|it| it.time() <= time).count());
        revision = revision.max(before.last().map_or(0, |last| last.number));
        if let Some(next) = after.iter().find(|it| it.number > revision).filter(|next| next.late) {
            note(format_args!(
                "warning: revision {} reached the journal late, at {:.3}, so it and others may be older than {point}; \
                 `etcd-warden journal log` shows them",
                next.number,
                next.time()
            ));
        }
    }
    Ok(Backup::new(found.snapshot.clone(), revision))
}

fn refusal(point: Point, Outside { before, after }: &Outside) -> anyhow::Error {
    let remedy = match (before, after) {
        (Some(before), Some(after)) => format!("the nearest that can are {before} and {after}"),
        (Some(newest), None) => format!("the newest that can is {newest}"),
        (None, Some(oldest)) => format!("the oldest that can is {oldest}"),
        (None, None) => "the store has no sound backup".to_owned(),
    };
    wrong_call(anyhow!("{point} cannot be restored; {remedy}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_a_zone_or_is_relative() {
        assert_eq!(parse_time("2026-12-25T11:15:00+01:00"), parse_time("2026-12-25T10:15:00Z"));
        for (text, minutes) in [("10m ago", 10), ("1h30m ago", 90), ("2 days ago", 2880), (" 1d ago", 1440)] {
            let time = parse_time(text).unwrap();
            assert_eq!(Timestamp::now().duration_since(time).as_mins(), minutes, "{text}");
        }
        for refused in ["2026-12-25T10:15:00", "10m", "ago", "yesterday", "-10m ago", "99999 years ago", ""] {
            assert!(parse_time(refused).is_err(), "{refused}");
        }
    }
}
