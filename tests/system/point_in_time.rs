//! `restore --time`, `--revision` and `--prefix`, and `journal log`.

use std::process::Stdio;

use etcd_client::{DeleteOptions, GetOptions, PutOptions};
use jiff::Timestamp;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::harness::node::kill;
use crate::harness::site::Run;
use crate::harness::{Clients, Platform, Site, assert_contains};

/// A time at which the key had this value.
async fn moment(site: &Site, value: &str) -> (i64, String) {
    let revision = site.put("key", value).await;
    site.backup_reaches(revision).await;
    (revision, Timestamp::now().to_string())
}

async fn undo(site: &Site, printed: &str) {
    let line = printed.lines().find_map(|line| line.strip_prefix("To undo: etcd-warden ")).unwrap();
    site.cli(&line.split(' ').chain(["--yes"]).collect::<Vec<_>>()).await.succeeded();
}

#[tokio::test]
async fn a_restore_to_a_time_is_undone_with_another() {
    let site = Site::running(Platform::StaticOnS3, 3).await;
    let (first, wanted) = moment(&site, "wanted").await;
    let (_, later) = moment(&site, "later").await;
    let printed = site.cli(&["restore", "--time", &wanted, "--yes"]).await.succeeded();
    assert_contains(&printed, &format!("to revision {first} of the journal"));
    assert_eq!(site.value("key").await.unwrap(), "wanted");
    let (_, second_generation) = moment(&site, "after the restore").await;

    site.cli(&["restore", "--time", &later, "--yes"]).await.succeeded();
    assert_eq!(site.value("key").await.unwrap(), "later");
    assert_eq!(site.healthy().await.generation, 3);
    assert_eq!(site.store.record().await["format"], 1, "an earlier release can read it again");
    let plan = site.cli(&["restore", "--time", &second_generation, "--prefix", "key", "--yes"]).await.succeeded();
    assert_contains(plan, "Restored 1 keys");
    assert_eq!(site.value("key").await.unwrap(), "after the restore");
    let listed = site.cli(&["snapshot", "list"]).await.succeeded();
    assert_eq!(listed.split_once("RESTORABLE FROM").unwrap().1.lines().count(), 4, "{listed}");
}

#[tokio::test]
async fn any_revision_within_a_segment_is_restored_and_a_point_outside_is_refused() {
    let site = Site::running_with(Platform::Static, 1, json!({"snapshot": {"journal-interval": "3s"}})).await;
    let revisions = [site.put("key", "1").await, site.put("key", "2").await, site.put("key", "3").await];
    site.backup_reaches(revisions[2]).await;
    let restore = async |flag: &str, point: &str| site.cli(&["restore", flag, point, "--dry-run"]).await;
    let log = site.cli(&["journal", "log", "--json"]).await.json();
    let changes = log.as_array().unwrap();
    for change in changes {
        // The leader may have seen several in one millisecond.
        let last =
            changes.iter().filter(|it| it["time"] == change["time"]).filter_map(|it| it["revision"].as_i64()).max();
        let plan = restore("--time", change["time"].as_str().unwrap()).await.succeeded();
        assert_contains(plan, &format!("to revision {} of", last.unwrap()));
    }
    assert_contains(restore("--time", "0s ago").await.succeeded(), &format!("to revision {} of", revisions[2]));
    restore("--revision", "1000").await.failed(2, &format!("the newest that can is revision {} (", revisions[2]));
    restore("--time", "2999-01-01T00:00:00Z").await.failed(2, "the newest that can is");
    restore("--time", "1h ago").await.failed(2, "the oldest that can is revision 1 (");
    restore("--time", "2026-12-25 10:00").await.failed(2, "with its zone");
    restore("--revision", "0").await.failed(2, "invalid value");
    site.cli(&["restore", "--prefix", "/a"]).await.failed(2, "required");

    let damaged = site.save_snapshot().await;
    site.store.cut_in_half(&format!("backups/{damaged}")).await;
    let passed_over = restore("--revision", &revisions[2].to_string()).await;
    assert_contains(&passed_over.stderr, "it is cut short");
    passed_over.succeeded();

    site.put("key", "4").await;
    let printed = site.cli(&["restore", "--revision", &revisions[1].to_string(), "--yes"]).await.succeeded();
    assert_eq!(site.value("key").await.unwrap(), "2");
    undo(&site, &printed).await;
    let (revision, time) = moment(&site, &site.value("key").await.unwrap()).await;
    assert_eq!(site.value("key").await.unwrap(), "4");

    kill(&site.nodes).await;
    let output = site.folder.path().join("export.db");
    let exported = site.cli(&["snapshot", "export", "--time", &time, "--output", output.to_str().unwrap()]).await;
    assert_contains(exported.succeeded(), &format!("holds revision {revision}"));
}

#[tokio::test]
async fn a_prefix_deleted_by_mistake_is_found_and_brought_back_without_downtime() {
    let site = Site::running(Platform::Secure, 3).await;
    let (before, clients, mut etcd) = (site.healthy().await, Clients::start(&site), site.nodes[0].etcd().await);
    let lease = etcd.lease_grant(3600, None).await.unwrap().id();
    etcd.put("/app/leased", "expires", Some(PutOptions::new().with_lease(lease))).await.unwrap();
    etcd.put(&b"/app/\xff\x1b"[..], "", None).await.unwrap();
    site.save_snapshot().await;
    // So near the limit that no transaction can hold it.
    etcd.put("/app/largest", vec![b'x'; (1536 << 10) - 70], None).await.unwrap();
    for key in 0..200 {
        etcd.put(format!("/app/{key}"), key.to_string(), None).await.unwrap();
    }
    let all = async || {
        let mut keys = site.nodes[0].etcd().await.kv_client().max_decoding_message_size(usize::MAX);
        let found = keys.get("/app/", Some(GetOptions::new().with_prefix())).await.unwrap();
        found.kvs().iter().map(|pair| (pair.key().to_vec(), pair.value().to_vec(), pair.lease())).collect::<Vec<_>>()
    };
    let wanted = all().await;
    etcd.delete("/app/", Some(DeleteOptions::new().with_prefix())).await.unwrap();
    site.backup_reaches(site.put("/application", "elsewhere").await).await;
    etcd.lease_revoke(lease).await.unwrap();
    site.put("/app/7", "rewritten").await;
    site.put("/app/new", "created since").await;

    let log = site.cli(&["journal", "log", "--prefix", "/app/", "--deleted"]).await;
    let revision = log.stderr.split("--revision ").nth(1).unwrap().trim().to_owned();
    let log = log.succeeded();
    assert_eq!(log.matches(" deleted ").count(), 203);
    assert_contains(log, r"/app/\xff\x1b");
    let restore = async |more: &[&str]| {
        site.cli(&[&["restore", "--prefix", "/app/", "--revision", &revision], more].concat()).await
    };
    let plan = restore(&["--dry-run"]).await.succeeded();
    ["+ /app/leased", "~ /app/7 ", "= /app/new", "203 keys will be written"]
        .iter()
        .for_each(|it| assert_contains(&plan, it));
    let mistaken = all().await;
    assert_eq!(mistaken.len(), 2);

    let printed = restore(&["--yes"]).await.succeeded();
    assert_eq!(site.value("/app/new").await.unwrap(), "created since");
    assert_contains(restore(&["--yes"]).await.succeeded(), "Nothing to write");
    restore(&["--prune", "--yes"]).await.succeeded();
    assert!(all().await == wanted);
    assert_eq!(etcd.lease_time_to_live(lease, None).await.unwrap().granted_ttl(), 3600);
    undo(&site, &printed).await;
    assert_eq!(all().await, mistaken);

    assert_eq!(site.value("/application").await.unwrap(), "elsewhere");
    assert_eq!(site.healthy().await, before);
    assert_contains(site.history().await, "restoring 203 keys under /app/");
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn the_log_is_narrowed_by_time_and_by_number() {
    let site = Site::running(Platform::Static, 1).await;
    for key in ["a", "b", "c", "d", "e"] {
        site.backup_reaches(site.put(key, "in a segment of its own").await).await;
    }
    let log = async |more: &[&str], field: &str| -> Vec<String> {
        let changes = site.cli(&[&["journal", "log", "--json"], more].concat()).await.json();
        changes.as_array().unwrap().iter().map(|change| change[field].as_str().unwrap().to_owned()).collect()
    };
    let times = log(&[], "time").await;
    assert_eq!(log(&["--since", &times[3]], "key").await, ["d", "e"]);
    assert_eq!(log(&["--until", &times[0]], "key").await, ["a"]);
    assert_eq!(log(&["--since", &times[1], "--until", &times[2]], "key").await, ["b", "c"]);
    assert_eq!(log(&["--until", &times[3], "--limit", "2"], "key").await, ["c", "d"]);
}

#[tokio::test]
async fn a_key_that_is_written_after_the_difference_was_shown_is_left_alone() {
    let site = Site::running_with(Platform::Static, 1, json!({"etcd": {"extra-args": ["--max-txn-ops=2"]}})).await;
    for key in ["/a", "/b", "/c", "/d", "/e"] {
        site.put(key, "old").await;
    }
    let snapshot = site.save_snapshot().await;
    site.nodes[0].etcd().await.delete("/", Some(DeleteOptions::new().with_prefix())).await.unwrap();
    let mut command = site.command(&site.nodes[0], &["restore", "--prefix", "/", "--snapshot", &snapshot]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut plan = BufReader::new(child.stdout.take().unwrap()).lines();
    while !plan.next_line().await.unwrap().unwrap().contains("will be written") {}
    site.put("/d", "a client's").await;
    child.stdin.take().unwrap().write_all(b"orders\n").await.unwrap();
    Run::from(child.wait_with_output().await.unwrap()).failed(1, "left alone: /d");
    for (key, value) in [("/a", "old"), ("/c", "old"), ("/d", "a client's"), ("/e", "old")] {
        assert_eq!(site.value(key).await.unwrap(), value);
    }
}
