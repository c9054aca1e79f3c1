//! What a site's store holds, as the commands and the records tell it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Site, eventually, until};

impl Site {
    /// For each cluster that was rebuilt, by its id, the last revision that its successor reports to have kept.
    pub async fn reported_cuts(&self) -> BTreeMap<u64, i64> {
        let mut clusters = BTreeMap::new();
        for key in self.store.keys().await.iter().filter(|key| key.ends_with("/record.json")) {
            let record: Value = serde_json::from_slice(&self.store.get(key).await.unwrap()).unwrap();
            clusters.insert(record["cluster"]["generation"].as_str().unwrap().to_owned(), record["cluster"].clone());
        }
        let cut = |cluster: &Value| {
            let snapshot = cluster["origin"]["snapshot"].as_str()?;
            let source = clusters[snapshot.split('/').next()?]["id"].as_str()?;
            Some((u64::from_str_radix(source, 16).ok()?, kept_until(&cluster["origin"])?))
        };
        clusters.values().filter_map(cut).collect()
    }

    pub async fn snapshots(&self) -> Vec<Value> {
        self.cli(&["snapshot", "list", "--json"]).await.json().as_array().unwrap().clone()
    }

    /// Waits for a snapshot with at least this revision, and returns the newest one's.
    pub async fn snapshot_reaches(&self, revision: i64) -> i64 {
        let newest = async || self.snapshots().await.last()?["revision"].as_i64().filter(|newest| *newest >= revision);
        eventually("a snapshot has the writes", newest).await
    }

    /// Each such write lands in a segment of its own.
    pub async fn put_and_journal(&self, key: &str, value: &str) -> i64 {
        let revision = self.put(key, value).await;
        self.backup_reaches(revision).await;
        revision
    }

    /// Waits until a recovery would bring back this revision.
    pub async fn backup_reaches(&self, revision: i64) {
        let reached = async || self.snapshots().await.last()?["span"]["to"]["revision"].as_i64();
        until("the store has the writes", async || reached().await >= Some(revision)).await;
    }

    /// The keys of the journal, oldest first.
    pub async fn segments(&self) -> Vec<String> {
        self.store.keys().await.into_iter().filter(|key| key.starts_with("journal/")).collect()
    }

    pub async fn save_snapshot(&self) -> String {
        self.cli(&["snapshot", "save"]).await.succeeded().trim().to_owned()
    }

    /// The revision that the generation was restored to, as it is reported.
    pub async fn restored_revision(&self) -> i64 {
        kept_until(&self.store.record().await["cluster"]["origin"]).unwrap()
    }
}

/// Of an entry in `snapshot list --json`.
pub fn time_of(snapshot: &Value) -> jiff::Timestamp {
    snapshot["time"].as_str().unwrap().parse().unwrap()
}

pub fn age_of(snapshot: &Value) -> jiff::SignedDuration {
    jiff::Timestamp::now().duration_since(time_of(snapshot))
}

/// The last revision that a generation with this origin has taken over.
pub fn kept_until(origin: &Value) -> Option<i64> {
    origin["replay_to"].as_i64().or(origin["snapshot"].as_str().map(revision_of))
}

pub fn revision_of(snapshot: &str) -> i64 {
    snapshot.split('_').nth(1).unwrap()[1..].parse().unwrap()
}

/// The first and last revision that a segment's key names.
pub fn range_of(key: &str) -> (i64, i64) {
    let mut fields = key.rsplit('/').next().unwrap().split('_');
    let last = fields.next().unwrap().parse().unwrap();
    (fields.next().unwrap()[1..].parse().unwrap(), last)
}
