//! A supervisor whose clock is wrong: a time gives the right revision or is refused, and no backup expires early.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::backups::age_of;
use crate::harness::node::kill;
use crate::harness::site::Run;
use crate::harness::{Platform, Site, assert_contains, clock, throughout, until};

/// etcd keeps the true time, so a private etcd would refuse the certificate of a supervisor whose clock is wrong.
/// These tests therefore form the cluster on the true clock, hold no drills, and kill the supervisor to restart it.
async fn running(mut settings: Value) -> Site {
    settings["snapshot"]["verify-interval"] = json!(0);
    let site = Site::new(Platform::Static, 1, settings).await;
    clock::start(&site, &site.nodes[0], 0);
    site.healthy().await;
    site
}

async fn restart_on_clock(site: &Site, hours: i32) {
    kill(&site.nodes).await;
    clock::start(site, &site.nodes[0], hours);
    site.healthy().await;
}

/// Writes, and returns the revision with a true time at which it was the newest.
async fn moment(site: &Site) -> (i64, Timestamp) {
    let revision = site.put("key", "value").await;
    site.backup_reaches(revision).await;
    (revision, Timestamp::now())
}

async fn plan_restore(site: &Site, time: Timestamp) -> Run {
    site.cli(&["restore", "--time", &time.to_string(), "--dry-run"]).await
}

async fn assert_resolves(site: &Site, (revision, time): (i64, Timestamp)) {
    assert_contains(plan_restore(site, time).await.succeeded(), &format!("to revision {revision} of"));
}

#[tokio::test]
async fn a_clock_that_is_an_hour_ahead_for_two_seconds_misdates_nothing() {
    let site = running(json!({})).await;
    let (node, mut moments) = (&site.nodes[0], vec![moment(&site).await]);
    clock::set(node, 1);
    until("the clock is ahead", async || clock::hours_ahead(node).await == 1).await;
    moments.extend([moment(&site).await, moment(&site).await]);
    clock::set(node, 0);
    moments.extend([moment(&site).await, moment(&site).await]);
    for moment in moments {
        assert_resolves(&site, moment).await;
    }
}

#[tokio::test]
async fn the_times_that_a_clock_has_misdated_for_longer_are_refused() {
    let site = running(json!({})).await;
    let before = moment(&site).await;
    moment(&site).await;
    restart_on_clock(&site, 1).await;
    let (revision, misdated) = moment(&site).await;
    plan_restore(&site, misdated).await.failed(2, "is dated in the future; choose a --revision");

    restart_on_clock(&site, 0).await;
    let (_, after) = moment(&site).await;
    for time in [misdated, after] {
        plan_restore(&site, time).await.failed(2, "choose a --revision");
    }
    assert_resolves(&site, before).await;
    site.cli(&["restore", "--revision", &revision.to_string(), "--dry-run"]).await.succeeded();
}

async fn fresh_snapshots_outlast_a_change_of_clock(from_hours: i32, to_hours: i32) {
    let site = running(json!({"snapshot": {"interval": "1s", "ttl": "24h"}})).await;
    restart_on_clock(&site, from_hours).await;
    // More than are kept whatever their age.
    for _ in 0..4 {
        site.snapshot_reaches(site.put("key", "value").await).await;
    }
    assert_eq!(age_of(site.snapshots().await.last().unwrap()).as_hours(), i64::from(-from_hours));
    let is_backup = |key: &String| key.ends_with(".db.zst") || key.ends_with(".seg.zst");
    let backups: Vec<String> = site.store.keys().await.into_iter().filter(is_backup).collect();

    restart_on_clock(&site, to_hours).await;
    assert_eq!(clock::hours_ahead(&site.nodes[0]).await, i64::from(to_hours));
    site.snapshot_reaches(site.put("key", "value").await).await;
    throughout(Duration::from_secs(5), "every backup is there", async || {
        let keys = site.store.keys().await;
        backups.iter().all(|backup| keys.contains(backup))
    })
    .await;
}

#[tokio::test]
async fn a_clock_that_is_two_days_ahead_deletes_no_fresh_backup() {
    fresh_snapshots_outlast_a_change_of_clock(0, 48).await;
}

#[tokio::test]
async fn a_clock_that_was_two_days_behind_costs_no_fresh_backup() {
    fresh_snapshots_outlast_a_change_of_clock(-48, 0).await;
}
