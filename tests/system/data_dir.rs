//! A data directory whose `member/` cannot be replaced, or is deleted under a running etcd.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::network::Volume;
use crate::harness::{Platform, Site, assert_contains, until, without_journal};

#[tokio::test]
#[ignore = "needs root"]
async fn a_member_on_a_mount_of_its_own_refuses_a_restore_and_holds_up_no_recovery() {
    let site = Site::running_with(Platform::Static, 3, without_journal()).await;
    let (node, before, snapshot) = (&site.nodes[0], site.healthy().await, site.save_snapshot().await);
    site.put("key", "in no snapshot").await;
    let _ = fs::create_dir(node.data_dir().join("warden/kept"));
    for folder in ["warden", "warden/kept", "member/wal", "member/snap"] {
        let _mount = Volume::bind_to_itself(&node.data_dir().join(folder)).await;
        let problem = format!("/{folder} is on another mount");
        until("it is a problem", async || node.status().await["problems"].to_string().contains(&problem)).await;
    }

    let mount = Volume::bind_to_itself(&node.data_dir().join("member")).await;
    let doctor = site.cli(&["doctor"]).await;
    assert_contains(&doctor.stdout, "/member is on another mount");
    assert_eq!(doctor.code, 1);
    site.cli(&["restore", "--snapshot", &snapshot, "--yes"]).await.failed(1, "/member is on another mount");
    assert_eq!(site.healthy().await, before);

    site.wipe_and_restart(&site.nodes[1..]).await;
    until("the others serve", async || {
        site.nodes[1].status().await["generation"] == 2 && site.nodes[1].is_ready().await
    })
    .await;
    assert_contains(node.reaches("data-dir-unfit").await, "mount the volume at");
    assert!(node.data_dir().join("member/snap/db").exists());
    drop(mount);
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await.unwrap(), "in no snapshot");
}

#[tokio::test]
async fn doctor_warns_of_a_link_that_a_recovery_would_not_keep() {
    let site = Site::new(Platform::Static, 1, json!({})).await;
    let (member, elsewhere) = (site.nodes[0].data_dir().join("member"), site.folder.path().join("fast"));
    [&member, &elsewhere].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    std::os::unix::fs::symlink(elsewhere, member.join("wal")).unwrap();
    assert_contains(site.cli(&["doctor"]).await.stdout, "/member/wal is a symbolic link");
}

#[tokio::test]
async fn a_stop_saves_what_an_etcd_without_files_still_holds() {
    let site = Site::running_with(Platform::Static, 1, without_journal()).await;
    let node = &site.nodes[0];
    site.put("key", "in no snapshot").await;
    node.signal(Signal::STOP);
    fs::remove_dir_all(node.data_dir().join("member")).unwrap();
    node.signal(Signal::TERM);
    node.signal(Signal::CONT);
    assert_eq!(node.exit().await.code(), Some(1));
    site.start_all();
    site.recovered_to(2).await;
    assert_eq!(site.value("key").await.unwrap(), "in no snapshot");
}
