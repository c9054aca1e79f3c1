//! A property: whatever etcd accepts, a snapshot and the journal bring back byte for byte.
//!
//! `WARDEN_REPLAY_SEEDS=FROM..TO` runs other seeds.

use std::collections::BTreeMap;

use etcd_client::{Client, CompactionOptions, DeleteOptions, GetOptions, LeaseGrantOptions, PutOptions, Txn, TxnOp};
use fastrand::Rng;
use serde_json::json;

use crate::harness::network::Volume;
use crate::harness::node::kill;
use crate::harness::plain::PlainEtcd;
use crate::harness::s3_proxy::Fault;
use crate::harness::site::Run;
use crate::harness::{Platform, Site, assert_contains, eventually};

const LARGEST_REQUEST: usize = 1536 << 10;

struct History {
    random: Rng,
    leases: Vec<i64>,
    compacted: i64,
    accepted: BTreeMap<&'static str, usize>,
}

impl History {
    fn key(&mut self) -> Vec<u8> {
        match self.random.u8(..20) {
            0 => vec![0],
            1 => vec![0xff, self.random.u8(..)],
            2 => vec![b'k'; self.random.usize(1..9000)],
            _ => format!("/{}/{}", self.random.u8(..3), self.random.u8(..12)).into_bytes(),
        }
    }

    fn put(&mut self, key: Vec<u8>) -> TxnOp {
        let mut value = vec![0; self.random.choice([0, 10, 10, 300, 5000]).unwrap()];
        self.random.fill(&mut value);
        let lease = self.random.choice(self.leases.clone()).filter(|_| self.random.bool());
        TxnOp::put(key, value, lease.map(|lease| PutOptions::new().with_lease(lease)))
    }

    fn operation(&mut self, depth: u8) -> TxnOp {
        let key = self.key();
        match self.random.u8(..8) {
            0 => TxnOp::delete(key, None),
            1 => TxnOp::delete(&key[..key.len().min(3)], Some(DeleteOptions::new().with_prefix())),
            2 | 3 if depth < 3 => {
                let count = self.random.usize(1..4);
                TxnOp::txn(Txn::new().and_then((0..count).map(|_| self.operation(depth + 1)).collect::<Vec<_>>()))
            }
            _ => self.put(key),
        }
    }

    /// etcd refuses some of these, and then they are no part of the history.
    async fn step(&mut self, site: &Site, etcd: &mut Client) {
        let nested = |operation| TxnOp::txn(Txn::new().and_then([operation]));
        let key = self.key();
        let (kind, operations) = match self.random.u8(..100) {
            0..6 => ("put, then delete", vec![nested(self.put(key.clone())), nested(TxnOp::delete(key, None))]),
            6..10 => (
                "delete, then put",
                vec![TxnOp::delete(key.clone(), Some(DeleteOptions::new().with_from_key())), self.put(key)],
            ),
            10..14 => ("same value", vec![TxnOp::put(key, "", Some(PutOptions::new().with_ignore_value()))]),
            14..24 => return self.change_leases(etcd).await,
            24..31 => return self.upheaval(site, etcd).await,
            _ => ("transaction", (0..self.random.usize(1..5)).map(|_| self.operation(0)).collect()),
        };
        self.count(kind, etcd.txn(Txn::new().and_then(operations)).await.is_ok());
    }

    fn count(&mut self, kind: &'static str, accepted: bool) {
        *self.accepted.entry(kind).or_default() += usize::from(accepted);
    }

    async fn change_leases(&mut self, etcd: &mut Client) {
        if self.leases.len() > 3 && self.random.bool() {
            let lease = self.leases.swap_remove(self.random.usize(..self.leases.len()));
            return self.count("revoke", etcd.lease_revoke(lease).await.is_ok());
        }
        let options = LeaseGrantOptions::new().with_id(self.random.i64(1..));
        self.leases.extend(etcd.lease_grant(self.random.i64(3000..9000), Some(options)).await.map(|lease| lease.id()));
    }

    async fn upheaval(&mut self, site: &Site, etcd: &mut Client) {
        match self.random.u8(..5) {
            0 => {
                let mut value = vec![0; LARGEST_REQUEST - 40];
                self.random.fill(&mut value);
                self.count("largest value", etcd.put("/large", value, None).await.is_ok());
            }
            1 => {
                for batch in 0..self.random.usize(5..25) {
                    let puts = (0..128).map(|index| TxnOp::put(format!("/many/{batch}/{index}"), "x", None));
                    let _ = etcd.txn(Txn::new().and_then(puts.collect::<Vec<_>>())).await;
                }
                let deleted = etcd.delete("/many/", Some(DeleteOptions::new().with_prefix())).await;
                self.count("large delete", deleted.is_ok_and(|answer| answer.deleted() > 500));
            }
            2 => {
                let revision = site.put("/compacted", "up to about here").await;
                site.backup_reaches(revision).await;
                self.compacted = self.compacted.max(revision - self.random.i64(0..3));
                self.count("compaction", etcd.compact(self.compacted, None).await.is_ok());
            }
            3 => {
                let leader = site.leader().await;
                let heir = site.others(&leader)[self.random.usize(..2)].status().await;
                let heir = u64::from_str_radix(heir["member_id"].as_str().unwrap(), 16).unwrap();
                self.count("leader change", leader.etcd().await.move_leader(heir).await.is_ok());
            }
            _ => drop(site.save_snapshot().await),
        }
    }
}

type Pairs = Vec<(Vec<u8>, Vec<u8>, [i64; 4])>;

async fn pairs(etcd: &Client, revision: i64) -> Pairs {
    let options = GetOptions::new().with_all_keys().with_revision(revision);
    let found = etcd.kv_client().max_decoding_message_size(usize::MAX).get("", Some(options)).await.unwrap();
    let numbers =
        |pair: &etcd_client::KeyValue| [pair.create_revision(), pair.mod_revision(), pair.version(), pair.lease()];
    found.kvs().iter().map(|pair| (pair.key().to_vec(), pair.value().to_vec(), numbers(pair))).collect()
}

async fn leases(etcd: &mut Client) -> BTreeMap<i64, i64> {
    let mut ttls = BTreeMap::new();
    for lease in etcd.leases().await.unwrap().leases() {
        ttls.insert(lease.id(), etcd.lease_time_to_live(lease.id(), None).await.unwrap().granted_ttl());
    }
    ttls
}

/// The keys, and each lease as its TTL and its keys. A recovery that may have lost writes gives leases new ids.
async fn without_lease_ids(etcd: &mut Client, revision: i64) -> (Pairs, Vec<(i64, Vec<Vec<u8>>)>) {
    let mut pairs = pairs(etcd, revision).await;
    let mut leases: BTreeMap<i64, _> =
        leases(etcd).await.into_iter().map(|(id, ttl)| (id, (ttl, Vec::new()))).collect();
    for (key, _, [.., lease]) in pairs.iter_mut().filter(|(_, _, [.., lease])| *lease != 0) {
        leases.get_mut(&std::mem::take(lease)).expect("a key's lease is missing").1.push(key.clone());
    }
    let mut leases: Vec<_> = leases.into_values().collect();
    leases.sort();
    (pairs, leases)
}

async fn export(site: &mut Site, revision: i64, host: usize) -> PlainEtcd {
    let file = site.folder.path().join("export.db");
    let arguments = ["snapshot", "export", "--revision", &revision.to_string(), "--output", file.to_str().unwrap()];
    site.cli(&arguments).await.succeeded();
    let address = site.network.add_host(host).await;
    let restored = PlainEtcd::restored(&file, &address).await;
    std::fs::remove_file(file).unwrap();
    restored
}

async fn assert_same(source: &mut Client, restored: &mut Client, revision: i64, compacted: i64) {
    assert_eq!(restored.status().await.unwrap().header().unwrap().revision(), revision);
    assert!(pairs(restored, revision).await == pairs(source, revision).await, "the keys differ at {revision}");
    // The snapshot may have been compacted as far already.
    let _ = restored.compact(compacted, Some(CompactionOptions::new().with_physical())).await;
    let (theirs, ours) = (source.hash_kv(revision).await.unwrap(), restored.hash_kv(revision).await.unwrap());
    assert_eq!((ours.hash(), ours.compact_version()), (theirs.hash(), theirs.compact_version()), "at {revision}");
}

async fn replays_exactly(seed: u64) -> BTreeMap<&'static str, usize> {
    eprintln!("seed {seed}");
    let mut site = Site::running_with(Platform::Static, 3, json!({"snapshot": {"journal-interval": "200ms"}})).await;
    let mut history =
        History { random: Rng::with_seed(seed), leases: Vec::new(), compacted: 1, accepted: BTreeMap::new() };
    let mut source = site.nodes[0].etcd().await;
    site.put("/first", "").await;
    source.compact(1, None).await.unwrap();
    for _ in 0..400 {
        history.step(&site, &mut source).await;
    }
    let mut last = site.put("/last", "").await;
    site.backup_reaches(last).await;

    let between = history.random.i64(history.compacted + 1..last);
    assert_same(&mut source, &mut export(&mut site, between, 100).await.client, between, history.compacted).await;
    // From here on, every replay starts at the empty first snapshot.
    let snapshots = site.snapshots().await;
    assert_eq!(snapshots[0]["revision"], 1);
    for snapshot in &snapshots[1..] {
        site.store.delete(&format!("backups/{}", snapshot["name"].as_str().unwrap())).await;
    }
    // Leases without keys are recorded with a later segment: the next, or one 10 s on if etcd was slow to list them.
    let mut host = 100;
    let mut restored = eventually("the export has the source's leases", async || {
        for _ in 0..2 {
            last = site.put("/last", "").await;
            site.backup_reaches(last).await;
        }
        host += 1;
        let mut restored = export(&mut site, last, host).await;
        assert_same(&mut source, &mut restored.client, last, history.compacted).await;
        (leases(&mut restored.client).await == leases(&mut source).await).then_some(restored)
    })
    .await;

    // etcd goes on with the file as with one of its own: it deletes from every page, and splits others.
    for lease in &history.leases {
        restored.client.lease_revoke(*lease).await.unwrap();
    }
    assert!(pairs(&restored.client, 0).await.iter().all(|(_, _, [.., lease])| *lease == 0));
    let end = restored.client.put("/after", "the restore", None).await.unwrap().header().unwrap().revision();
    restored.client.compact(end, Some(CompactionOptions::new().with_physical())).await.unwrap();
    restored.client.defragment().await.unwrap();

    let expected = without_lease_ids(&mut source, last).await;
    site.wipe_and_restart(&site.nodes).await;
    site.recovered_to(2).await;
    let mut recovered = site.nodes[0].etcd().await;
    assert!(without_lease_ids(&mut recovered, 0).await == expected, "the recovery differs");
    history.accepted
}

#[tokio::test]
async fn random_histories_replay_to_the_same_hash() {
    let seeds = std::env::var("WARDEN_REPLAY_SEEDS").unwrap_or_else(|_| "0..2".to_owned());
    let (from, to) = seeds.split_once("..").unwrap();
    let mut accepted = BTreeMap::<&str, usize>::new();
    for seed in from.parse().unwrap()..to.parse().unwrap() {
        replays_exactly(seed).await.into_iter().for_each(|(kind, count)| *accepted.entry(kind).or_default() += count);
    }
    eprintln!("{accepted:?}");
    assert_eq!(accepted.values().filter(|count| **count > 0).count(), 9, "{accepted:?}");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_journal_far_larger_than_the_database_is_replayed_on_a_disk_of_the_documented_size() {
    let mut site = Site::running(Platform::StaticOnS3, 1).await;
    let (node, mut source) = (site.nodes[0].clone(), site.nodes[0].etcd().await);
    site.backup_reaches(site.put("/kept", "from the start").await).await;
    site.store.fail(Fault::RefuseSnapshotUploads);
    let lease = source.lease_grant(3600, None).await.unwrap().id();
    source.put("/leased", "value", Some(PutOptions::new().with_lease(lease))).await.unwrap();
    for round in 0..30 {
        let mut revision = 0;
        for key in 0..5 {
            revision = site.put(&format!("/large/{key}"), &format!("{round:04}").repeat(250_000)).await;
            source.delete(format!("/brief/{key}/{}", round - 1), None).await.unwrap();
            site.put(&format!("/brief/{key}/{round}"), "value").await;
        }
        site.backup_reaches(revision).await;
        source.compact(revision - 4, Some(CompactionOptions::new().with_physical())).await.unwrap();
    }
    let last = source.delete("/large/0", None).await.unwrap().header().unwrap().revision();
    site.backup_reaches(last).await;
    let (expected, database) = (pairs(&source, last).await, source.status().await.unwrap().db_size());
    let documented = u32::try_from(3 * (database >> 20) + 400).unwrap();

    let small = site.folder.path().join("small");
    let volume = Volume::create(&small, documented).await;
    let address = site.network.add_host(100).await;
    let run =
        async |arguments: &[&str]| Run::of(site.command(&node, arguments).env("TMPDIR", &small)).await.succeeded();
    assert_contains(run(&["snapshot", "verify"]).await, "equals the cluster");

    let file = small.join("export.db");
    run(&["snapshot", "export", "--output", file.to_str().unwrap()]).await;
    let mut exported = PlainEtcd::restored(&file, &address).await;
    assert_eq!(exported.client.status().await.unwrap().header().unwrap().revision(), last);
    assert!(pairs(&exported.client, 0).await == expected, "the export differs");
    let past = exported.client.get("/kept", Some(GetOptions::new().with_revision(10))).await;
    assert_contains(past.unwrap_err().to_string(), "has been compacted");

    source.delete("/kept", None).await.unwrap();
    run(&["restore", "--prefix", "/", "--revision", &last.to_string(), "--yes"]).await;
    let values = |pairs: &Pairs| pairs.iter().map(|(key, value, _)| (key.clone(), value.clone())).collect::<Vec<_>>();
    let restored = without_lease_ids(&mut source, 0).await;
    assert!(values(&restored.0) == values(&expected), "the prefix differs");

    site.backup_reaches(node.revision().await).await;
    kill(&site.nodes).await;
    drop((exported, volume));
    site.store.mend();
    assert_eq!(site.snapshots().await.len(), 1);
    node.wipe();
    let _volume = Volume::create(&node.data_dir(), documented).await;
    site.start_all();
    node.reaches("mount-missing").await;
    site.cli(&["recover", "--gone", &node.name, "--yes"]).await.succeeded();
    site.recovered_to(2).await;
    let mut recovered = node.etcd().await;
    assert!(without_lease_ids(&mut recovered, 0).await == restored, "the recovery differs");
    assert_eq!(restored.1, [(3600, vec![b"/leased".to_vec()])]);
}
