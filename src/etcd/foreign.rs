//! Whose a data directory is that we did not make, read without starting etcd on it.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use prost::Message;
use serde::Deserialize;

use super::bolt::Tree;
use super::database_in;
use crate::cluster::{Id, Version};
use crate::plan::ForeignData;

/// Each file of the log begins with a checksum and then the ids, in far less than this.
const LOG_HEAD: u64 = 4096;
const IDS: i64 = 1;

/// etcd's `walpb.Record`.
#[derive(Message)]
struct LogRecord {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

/// etcd's `etcdserverpb.Metadata`.
#[derive(Message)]
struct Ids {
    #[prost(uint64, tag = "1")]
    member: u64,
    #[prost(uint64, tag = "2")]
    cluster: u64,
}

#[derive(Deserialize)]
struct StoredMember {
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
}

fn ids_in(mut head: &[u8]) -> Option<Ids> {
    loop {
        // A frame's length has seven bytes, and the eighth tells its padding.
        let (frame, rest) = head.split_first_chunk::<8>()?;
        let length = usize::try_from(u64::from_le_bytes(*frame) & (u64::MAX >> 8)).ok()?;
        let record = LogRecord::decode(rest.get(..length)?).ok()?;
        if record.kind == IDS {
            return Ids::decode(&record.data[..]).ok().filter(|ids| ids.member != 0 && ids.cluster != 0);
        }
        head = rest.get(length + usize::from(frame[7] & 7)..)?;
    }
}

fn read_ids(data_dir: &Path) -> Result<Ids> {
    let files =
        fs::read_dir(data_dir.join("member/wal"))?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let Some(newest) = files.iter().filter(|path| path.extension().is_some_and(|it| it == "wal")).max() else {
        bail!("it has no log")
    };
    let mut head = Vec::new();
    File::open(newest)?.take(LOG_HEAD).read_to_end(&mut head)?;
    ids_in(&head).context("its log is damaged")
}

/// etcd keeps its folder from other users, so one that cannot be read counts too, if it has a usual name.
pub fn foreign_below(data_dir: &Path) -> Option<PathBuf> {
    let has_usual_name =
        |folder: &Path| folder.ends_with("default") || folder.extension().is_some_and(|it| it == "etcd");
    let holds_data = |folder: &PathBuf| {
        folder.join("member/wal").try_exists().unwrap_or_else(|_| has_usual_name(folder))
            && !folder.join("warden").exists()
    };
    fs::read_dir(data_dir).ok()?.flatten().map(|entry| entry.path()).find(holds_data)
}

pub fn read_foreign(data_dir: &Path) -> Result<ForeignData> {
    let ids = read_ids(data_dir)?;
    let file = File::open(database_in(data_dir))?;
    let size = file.metadata()?.len().cast_signed();
    let tree = Tree::open(file)?;
    let version = tree.bucket(b"cluster")?.map_or(Ok(None), |bucket| tree.get(bucket, b"clusterVersion"))?;
    let minor = version.and_then(|text| str::from_utf8(&text).ok()?.parse::<Version>().ok()).map(|it| it.minor);
    let (member, mut peer_urls, mut others) = (Id(ids.member), Vec::new(), 0);
    if let Some(members) = tree.bucket(b"members")? {
        tree.for_each(members, |entry| {
            if entry.key == member.to_string().as_bytes() {
                let stored: StoredMember =
                    serde_json::from_slice(&entry.value).context("its member list is damaged")?;
                peer_urls = stored.peer_urls;
            } else {
                others += 1;
            }
            Ok(())
        })?;
    }
    Ok(ForeignData { cluster: Id(ids.cluster), member, minor, peer_urls, is_alone: others == 0, size })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ids_are_found_behind_padding_and_never_in_a_cut_log() {
        let frame = |record: LogRecord| {
            let bytes = record.encode_to_vec();
            let padding = bytes.len().next_multiple_of(8) - bytes.len();
            let length = bytes.len() as u64 | (0x80 | padding as u64) << 56;
            [&length.to_le_bytes()[..], &bytes, &vec![0; padding]].concat()
        };
        let data = Ids { member: 7, cluster: 9 }.encode_to_vec();
        let log = [frame(LogRecord { kind: 4, data: Vec::new() }), frame(LogRecord { kind: IDS, data })].concat();
        assert_eq!(ids_in(&log).map(|ids| (ids.member, ids.cluster)), Some((7, 9)));
        assert!((0..log.len()).all(|length| ids_in(&log[..length]).is_none()));
        assert!(ids_in(&[0; 4096]).is_none() && ids_in(&[0xff; 4096]).is_none());
    }
}
