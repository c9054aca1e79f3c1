//! `restore`, `recover`, `pause`, `leave`, `history`, and the settings that put a person in charge.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::harness::backups::age_of;
use crate::harness::node::{kill, stop};
use crate::harness::pki::{Key, Pair};
use crate::harness::site::{Run, WARDEN};
use crate::harness::tools::{self, etcd_tool};
use crate::harness::{Clients, Platform, Site, assert_contains, throughout, until};

async fn typing(site: &Site, arguments: &[&str], answer: &str) -> Run {
    let mut command = site.command(&site.nodes[0], arguments);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(answer.as_bytes()).await.unwrap();
    child.wait_with_output().await.unwrap().into()
}

#[tokio::test]
async fn a_restore_shows_its_plan_asks_for_the_name_and_can_be_undone() {
    let site = Site::running(Platform::Aws, 3).await;
    site.put("key", "before").await;
    let snapshot = site.save_snapshot().await;
    site.put("key", "after").await;
    let restore = ["restore", "--snapshot", &snapshot];

    let record = site.store.record().await;
    assert_contains(
        site.cli(&["restore", "--snapshot", &snapshot, "--dry-run"]).await.succeeded(),
        "Lost: every write after revision 2",
    );
    site.cli(&restore).await.failed(2, "type orders to confirm, or pass --yes");
    typing(&site, &restore, "yes\n").await.failed(2, "nothing has changed");
    site.cli(&["restore", "--snapshot", "yesterday", "--yes"]).await.failed(2, "there is no snapshot \"yesterday\"");
    assert_eq!(site.store.record().await, record);

    let clients = Clients::start_several(&site, 2);
    clients.progress().await;
    let printed = typing(&site, &restore, "orders\n").await.succeeded();
    assert_eq!(site.value("key").await.unwrap(), "before");
    assert_eq!(site.healthy().await.generation, 2);
    assert!(clients.assert_only_reported_loss(&site).await > 0);

    let undo = printed.lines().find_map(|line| line.strip_prefix("To undo: etcd-warden ")).unwrap();
    site.cli(&undo.split(' ').chain(["--yes"]).collect::<Vec<_>>()).await.succeeded();
    assert_eq!(site.value("key").await.unwrap(), "after");
    let history = site.cli(&["history", "--json"]).await.json();
    assert_eq!(history.as_array().unwrap().iter().filter(|entry| entry["kind"] == "operator").count(), 2);
}

#[tokio::test]
async fn after_a_rollback_a_disaster_brings_back_the_rolled_back_history() {
    let site = Site::running(Platform::Static, 1).await;
    site.put("key", "wanted").await;
    let wanted = site.save_snapshot().await;
    site.put("key", "abandoned").await;
    site.cli(&["restore", "--snapshot", &wanted, "--yes"]).await.succeeded();

    kill(&site.nodes).await;
    site.store.delete("cluster.json").await;
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(3).await;
    assert_eq!(site.value("key").await.unwrap(), "wanted");
}

#[tokio::test]
async fn a_file_from_etcdctl_is_restored_and_a_bad_one_stops_nothing() {
    let (site, other) = tokio::join!(Site::running(Platform::Static, 1), Site::running(Platform::Static, 1));
    other.put("key", "from elsewhere").await;
    let path = other.folder.path().join("saved.db");
    Run::of(
        etcd_tool("etcdctl")
            .args(["--endpoints", &format!("{}:2379", other.nodes[0].address), "snapshot", "save"])
            .arg(&path),
    )
    .await
    .succeeded();
    let (whole, pid) = (fs::read(&path).unwrap(), site.nodes[0].etcd_pid().await);
    let restore = async |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        site.cli(&["restore", "--file", path.to_str().unwrap(), "--yes"]).await
    };

    let mut flipped = whole.clone();
    *flipped.last_mut().unwrap() ^= 1;
    restore(&flipped).await.failed(2, "does not match its SHA-256");
    restore(&whole[..whole.len() / 2]).await.failed(2, "it is cut short");
    restore(b"key: value").await.failed(2, "it is not an etcd database");
    // Sound on the outside, so that only a trial restore finds it out.
    let mut hollow = whole[..whole.len() - 32].to_vec();
    let buckets: Vec<usize> = (0..hollow.len()).filter(|at| hollow[*at..].starts_with(b"alarm")).collect();
    buckets.into_iter().for_each(|at| hollow[at] = b'z');
    hollow.extend(<sha2::Sha256 as sha2::Digest>::digest(&hollow));
    let refused = restore(&hollow).await;
    assert_contains(&refused.stderr, "nothing was stopped");
    refused.failed(1, "a cannot restore the snapshot");
    assert_eq!(site.nodes[0].etcd_pid().await, pid);

    restore(&whole).await.succeeded();
    assert_eq!(site.value("key").await.unwrap(), "from elsewhere");
}

#[tokio::test]
async fn a_restore_that_too_few_voters_hear_of_expires_or_is_cancelled() {
    let site = Site::running(Platform::Static, 3).await;
    let (before, snapshot) = (site.healthy().await, site.save_snapshot().await);
    site.nodes[1..].iter().for_each(|node| node.signal(rustix::process::Signal::STOP));
    let refused = site.cli(&["restore", "--snapshot", &snapshot, "--yes", "--timeout", "5s"]).await;
    assert_eq!(refused.code, 1, "{}", refused.stderr);
    until("the request is gone", async || site.store.record().await["restore"].is_null()).await;

    let mut waiting = site.command(&site.nodes[0], &["restore", "--snapshot", &snapshot, "--yes"]);
    let cancel = async {
        until("the request is made", async || !site.store.record().await["restore"].is_null()).await;
        site.cli(&["restore", "--cancel"]).await.succeeded();
    };
    tokio::join!(Run::of(&mut waiting), cancel).0.failed(1, "the request was cancelled");
    site.nodes[1..].iter().for_each(|node| node.signal(rustix::process::Signal::CONT));
    assert_eq!(site.healthy().await, before);
}

#[tokio::test]
async fn hosts_that_never_come_back_are_declared_gone() {
    let site = Site::running(Platform::Static, 3).await;
    let clients = Clients::start(&site);
    clients.progress().await;
    site.cli(&["recover", "--gone", "b", "--yes"]).await.failed(1, "b still answers");
    site.cli(&["recover", "--gone", "z", "--yes"]).await.failed(1, "no member is called \"z\"");
    kill(&site.nodes[1..]).await;
    let known = site.nodes[0].revision().await;
    site.cli(&["recover", "--yes"]).await.failed(1, "can still make a quorum");

    let plan = site.cli(&["recover", "--gone", "b", "--gone", "c", "--dry-run"]).await.succeeded();
    assert_contains(&plan, "must be powered off or fenced first");
    assert_contains(plan, "the journal, for as far as it leads on");
    assert_eq!(site.store.record().await["cluster"]["lost"], json!([]));
    assert_contains(
        site.cli(&["recover", "--gone", "b", "--gone", "c", "--yes"]).await.succeeded(),
        "Generation 2 serves",
    );
    clients.progress().await;

    // They come back after all, with the old generation's data, and a majority of it.
    site.start_all();
    assert_eq!(site.healthy().await.generation, 2);
    clients.assert_lost_only_after(&site, known).await;
}

#[tokio::test]
async fn a_manual_recovery_waits_for_its_release() {
    let site = Site::running_with(Platform::Static, 1, json!({"recovery": {"mode": "manual"}})).await;
    site.put("key", "value").await;
    stop(&site.nodes).await;
    site.wipe_and_restart(&site.nodes).await;
    assert_contains(site.nodes[0].reaches("awaiting-operator").await, "run `etcd-warden recover`");
    throughout(Duration::from_secs(3), "it waits", async || site.store.record().await["phase"] == "active").await;
    site.cli(&["recover", "--yes"]).await.succeeded();
    assert_eq!(site.value("key").await.unwrap(), "value");
    assert_eq!(site.store.record().await["recovery_released"], false);
}

#[tokio::test]
async fn a_pause_holds_changes_but_not_snapshots_and_leave_takes_a_member_out() {
    let mut site = Site::running_with(Platform::Static, 3, json!({"snapshot": {"interval": "2s"}})).await;
    let (before, clients) = (site.healthy().await, Clients::start(&site));
    site.cli(&["pause"]).await.succeeded();
    let paused = site.store.record().await;
    site.wipe_and_restart(&site.nodes[2..]).await;
    site.nodes[2].reaches("paused").await;
    site.snapshot_reaches(clients.progress().await).await;
    site.cli(&["leave", "b", "--yes"]).await.failed(1, "paused");
    assert_eq!(site.store.record().await, paused);
    site.cli(&["resume"]).await.succeeded();
    assert_eq!(site.healthy().await, before);

    let leaver = site.leader().await;
    assert_contains(Run::of(&mut site.command(&leaver, &["leave", "--yes"])).await.succeeded(), "has left");
    kill(std::slice::from_ref(&leaver)).await;
    site.start_all();
    leaver.reaches("left").await;
    site.nodes.sort_by_key(|node| node.name == leaver.name);
    assert_eq!(site.nodes[0].etcd().await.member_list().await.unwrap().members().len(), 2);
    site.cli(&["leave", "--cancel", &leaver.name]).await.succeeded();
    assert_eq!(site.healthy().await, before);
    clients.assert_nothing_lost(&site).await;
}

#[tokio::test]
async fn restore_from_clones_another_store_at_first_boot_only() {
    let original = Site::running(Platform::StaticOnS3, 1).await;
    let revision = original.put("key", "original").await;
    stop(&original.nodes).await;
    let untouched = original.store.keys().await;
    let clone =
        Site::new(Platform::Static, 1, json!({"name": "clone", "recovery": {"restore-from": original.store.config()}}))
            .await;
    original.store.fail(crate::harness::s3_proxy::Fault::Answer(403));
    clone.start_all();
    clone.nodes[0].says("recovery.restore-from").await;
    original.store.mend();
    clone.healthy().await;
    assert_eq!(clone.value("key").await.unwrap(), "original");
    assert!(clone.put("key", "changed").await > revision + (1 << 36));

    stop(&clone.nodes).await;
    clone.wipe_and_restart(&clone.nodes).await;
    clone.recovered_to(2).await;
    assert_eq!(clone.value("key").await.unwrap(), "changed");
    assert_eq!(original.store.keys().await, untouched);
}

#[tokio::test]
async fn a_cluster_that_is_being_written_is_cloned_with_its_journal() {
    let original = Site::running_with(Platform::Static, 1, json!({"snapshot": {"journal-interval": "20ms"}})).await;
    let clients = Clients::start_several(&original, 3);
    original.backup_reaches(original.put("key", "only in the journal").await).await;
    let settings = json!({"name": "clone", "recovery": {"restore-from": original.store.config()}});
    let clone = Site::running_with(Platform::Static, 1, settings).await;
    assert_eq!(clone.value("key").await.unwrap(), "only in the journal");
    clients.assert_nothing_lost(&original).await;
}

#[tokio::test]
async fn a_laptop_with_only_the_store_lists_and_exports() {
    let site = Site::running(Platform::Aws, 1).await;
    site.put("key", "value").await;
    stop(&site.nodes).await;
    let (config, output) = (site.folder.path().join("laptop.yaml"), site.folder.path().join("export.db"));
    fs::write(&config, json!({"asg": {"provider": "aws"}, "snapshot": site.store.config()}).to_string()).unwrap();
    let laptop =
        async |arguments: &[&str]| Run::of(tools::command(WARDEN).args(arguments).arg("--config").arg(&config)).await;
    assert_eq!(laptop(&["snapshot", "list"]).await.succeeded().matches(".db.zst").count(), 2);
    assert_contains(
        laptop(&["snapshot", "export", "--output", output.to_str().unwrap()]).await.succeeded(),
        "holds revision 2",
    );
}

#[tokio::test]
async fn a_laptop_with_a_made_up_member_verifies_and_changes_nothing() {
    let site = Site::running(Platform::Static, 1).await;
    let members = json!([{"name": "laptop", "address": "192.0.2.1"}]);
    let missing = json!({"client-ca": {"cert-file": "/nowhere/ca.crt", "key-file": "/nowhere/ca.key"}});
    for (tls, result) in [(json!({}), "equals the cluster"), (missing, "was not compared")] {
        site.nodes[0].settings.replace(json!({"asg": {"name": "laptop", "members": members}, "tls": tls}));
        assert_contains(site.cli(&["snapshot", "verify"]).await.succeeded(), result);
    }
    site.cli(&["pause"]).await.failed(1, "with other members than the configuration's");
    site.nodes[0].settings.replace(json!({"name": "billing"}));
    site.cli(&["snapshot", "verify"]).await.failed(1, "correct `name` or `snapshot`");
}

#[tokio::test]
async fn a_member_that_refuses_the_operators_certificate_is_not_declared_gone() {
    let site = Site::running(Platform::Secure, 1).await;
    let stranger = Pair::authority(site.folder.path(), "stranger", Key::EcPkcs8).await;
    site.nodes[0].settings.replace(json!({"tls": {"client-ca": stranger.config()}}));
    site.cli(&["recover", "--gone", &site.nodes[0].name, "--yes"]).await.failed(1, "still answers");
}

#[tokio::test]
async fn what_undoes_a_restore_outlives_its_own_ttl() {
    let mut site = Site::running(Platform::Static, 1).await;
    let empty = site.save_snapshot().await;
    site.put("key", "replaced").await;
    let last = site.save_snapshot().await;
    let is_old = |snapshot: &serde_json::Value| age_of(snapshot).as_secs() > 20;
    until("every snapshot is old", async || site.snapshots().await.iter().all(is_old)).await;
    site.cli(&["restore", "--snapshot", &empty, "--yes"]).await.succeeded();

    kill(&site.nodes).await;
    site.settings = json!({"snapshot": {"ttl": "20s"}});
    site.start_all();
    until("expiry has run", async || site.snapshots().await.iter().all(|snapshot| snapshot["name"] != empty)).await;
    assert_eq!(site.snapshots().await[0]["name"], last);
}
