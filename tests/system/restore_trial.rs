//! A restore that could not finish is refused while the cluster still serves.

use std::fs::{self, File};
use std::path::Path;

use etcd_client::{CompactionOptions, DeleteOptions};
use serde_json::json;

use crate::harness::bucket::BUCKET;
use crate::harness::network::Volume;
use crate::harness::node::stop;
use crate::harness::objects::Objects;
use crate::harness::s3_proxy::Fault;
use crate::harness::site::Run;
use crate::harness::{Platform, Site, until};

/// Writes about this many megabytes that hardly compress.
async fn put_noise(site: &Site, megabytes: usize) {
    let mut etcd = site.nodes[0].etcd().await;
    for key in 0..megabytes {
        let mut value = vec![0; 1 << 20];
        fastrand::fill(&mut value);
        etcd.put(format!("/noise/{key}"), value, None).await.unwrap();
    }
}

/// Fills the folder's volume with the file `ballast`, but for this many megabytes.
fn leave_free(folder: &Path, megabytes: u64) {
    let (ballast, space) = (File::create(folder.join("ballast")).unwrap(), rustix::fs::statvfs(folder).unwrap());
    let size = space.f_bavail * space.f_frsize - (megabytes << 20);
    rustix::fs::fallocate(&ballast, rustix::fs::FallocateFlags::empty(), 0, size).unwrap();
}

async fn restore(site: &Site, snapshot: &str) -> Run {
    site.cli(&["restore", "--snapshot", snapshot, "--yes", "--timeout", "40s"]).await
}

#[tokio::test]
#[ignore = "needs root"]
async fn without_room_in_the_store_or_on_the_disk_nothing_stops() {
    // A drill would take room for a while, and give it back.
    let site = Site::new(Platform::Static, 1, json!({"snapshot": {"journal-interval": 0, "verify-interval": 0}})).await;
    let (Objects::Files(store), data_dir) = (&site.store, site.nodes[0].data_dir()) else { unreachable!() };
    let _volumes = (Volume::create(store, 64).await, Volume::create(&data_dir, 1024).await);
    site.start_all();
    let (before, small) = (site.healthy().await, site.save_snapshot().await);
    put_noise(&site, 3).await;

    leave_free(store, 2);
    restore(&site, &small).await.failed(1, "make room in the store");
    assert_eq!(site.healthy().await, before);
    assert!(site.store.keys().await.iter().all(|key| !key.contains("probe") && !key.starts_with(".partial")));
    fs::remove_file(store.join("ballast")).unwrap();

    // There is room to build the small backup, and none to copy the member with its long log.
    File::create(data_dir.join("member/wal/old.wal.broken")).unwrap().set_len(256 << 20).unwrap();
    leave_free(&data_dir, 320);
    restore(&site, &small).await.failed(1, "a private copy of this member's files");
    fs::remove_file(data_dir.join("member/wal/old.wal.broken")).unwrap();
    // The reserve of 128 MiB is left, and no room for the snapshot that today's users would come from.
    leave_free(&data_dir, 128);
    restore(&site, &small).await.failed(1, "a private copy of this member's files");
    leave_free(&data_dir, 220);
    restore(&site, &small).await.failed(1, "enlarge the volume");
    assert_eq!(site.healthy().await, before);

    leave_free(&data_dir, 320);
    restore(&site, &small).await.succeeded();
}

#[tokio::test]
async fn data_above_the_quota_or_a_bucket_that_takes_no_backups_stops_nothing() {
    let mut site = Site::running(Platform::StaticOnS3, 1).await;
    put_noise(&site, 5).await;
    let (too_large, mut etcd) = (site.save_snapshot().await, site.nodes[0].etcd().await);
    let deleted = etcd.delete("/noise/", Some(DeleteOptions::new().with_prefix())).await.unwrap();
    let fits_when_compacted = site.save_snapshot().await;
    etcd.compact(deleted.header().unwrap().revision(), Some(CompactionOptions::new().with_physical())).await.unwrap();
    etcd.defragment().await.unwrap();
    drop(etcd);
    stop(&site.nodes).await;
    site.settings = json!({"etcd": {"backend-quota": "4MiB"}});
    site.start_all();
    let before = site.healthy().await;

    restore(&site, &too_large).await.failed(1, "raise etcd.backend-quota");
    site.store.fail(Fault::RefuseBackups);
    restore(&site, &fits_when_compacted).await.failed(1, "make room in the store");
    site.store.mend();
    assert_eq!(site.healthy().await, before);

    restore(&site, &fits_when_compacted).await.succeeded();
    site.put("key", "writable").await;
    let Objects::S3(bucket, _) = &site.store else { unreachable!() };
    let unfinished = async || bucket.client.list_multipart_uploads().bucket(BUCKET).send().await.unwrap();
    until("no upload is left unfinished", async || unfinished().await.uploads().is_empty()).await;
    assert!(site.store.keys().await.iter().all(|key| !key.contains("probe")));
}
