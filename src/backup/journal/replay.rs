//! Applies the journal to a snapshot's database file. No etcd runs meanwhile, so no lease expires and no limit applies.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;

use super::segment::{Revision, Segment};
use crate::backup::blame_the_file;
use crate::cluster::Backup;
use crate::durable::{blocking, require_room};
use crate::etcd::{Extension, Lease};
use crate::store::Ledger;

/// In seconds, for a lease whose TTL could not be asked for, until a census tells it.
const UNKNOWN_TTL: i64 = 60;

/// `database` is the backup's snapshot. Afterwards it lacks the SHA-256 at its end, unless there was nothing to replay.
pub async fn replay(ledger: &Ledger, backup: &Backup, database: &Path) -> Result<()> {
    if backup.replay_to.is_none() {
        return Ok(());
    }
    let (path, base) = (database.to_owned(), backup.snapshot.position.revision);
    let mut extension = blocking(move || Extension::open(&path)).await.map_err(blame_the_file)?;
    let mut segments = super::read(ledger, backup).await?;
    while let Some(segment) = segments.next().await? {
        // A page is seldom filled to its end.
        require_room(database, 2 * prost::Message::encoded_len(&segment) as u64)?;
        let apply = move || {
            segment.revisions.iter().try_for_each(|revision| extension.append(revision.number, &revision.events))?;
            apply_leases(&mut extension.leases, &segment, base).map(|()| extension)
        };
        extension = blocking(apply).await.map_err(blame_the_file)?;
    }
    blocking(move || extension.commit()).await.map_err(blame_the_file)
}

fn leases_of<'a>(revisions: impl Iterator<Item = &'a Revision>) -> Result<BTreeSet<i64>> {
    let ids = revisions.flat_map(|revision| &revision.events).map(|event| Ok(event.key_value()?.lease));
    ids.filter(|id| !matches!(id, Ok(0))).collect()
}

/// Brings the leases up to the segment's last revision. Those at the start were a snapshot's, of revision `base`.
///
/// A key whose lease is missing would never expire, so in any doubt a lease stays: without keys, it does no harm.
fn apply_leases(leases: &mut BTreeMap<i64, Lease>, segment: &Segment, base: i64) -> Result<()> {
    let used = leases_of(segment.revisions.iter())?;
    for lease in segment.leases.iter().filter(|lease| used.contains(&lease.id) && lease.ttl > 0) {
        leases.insert(lease.id, *lease);
    }
    for id in used {
        leases.entry(id).or_insert(Lease { id, ttl: UNKNOWN_TTL });
    }
    let (Some(census), Some(first), Some(last)) =
        (&segment.census, segment.revisions.first(), segment.revisions.last())
    else {
        return Ok(());
    };
    // Every revision that may be newer than the census must be at hand, and none that it includes still to come.
    if census.not_before > base && census.not_before >= first.number - 1 && census.not_after <= last.number {
        let newer = leases_of(segment.revisions.iter().filter(|revision| revision.number > census.not_before))?;
        leases.retain(|id, _| newer.contains(id));
        for lease in &census.leases {
            leases.entry(lease.id).or_insert(*lease);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::backup::journal::segment::Census;
    use crate::etcd::{Event, KeyValue};

    /// Lease 1 is the snapshot's. Revision N puts a key with lease N, and the census has only lease 2.
    fn leases_after(revisions: std::ops::RangeInclusive<i64>, base: i64) -> Vec<(i64, i64)> {
        let revision = |number| {
            let pair = KeyValue { lease: number, ..KeyValue::default() }.encode_to_vec().into();
            Revision { number, events: vec![Event { deletes: false, pair }], ..Revision::default() }
        };
        let segment = Segment {
            revisions: revisions.map(revision).collect(),
            leases: [(10, 0), (11, 111), (12, 0), (13, 113)].map(|(id, ttl)| Lease { id, ttl }).into(),
            census: Some(Census { not_before: 11, not_after: 12, leases: vec![Lease { id: 2, ttl: 22 }] }),
        };
        let mut leases = [(1, Lease { id: 1, ttl: 11 })].into();
        apply_leases(&mut leases, &segment, base).unwrap();
        leases.values().map(|lease| (lease.id, lease.ttl)).collect()
    }

    #[test]
    fn a_census_ends_only_the_leases_that_no_later_put_names() {
        assert_eq!(leases_after(10..=13, 9), [(2, 22), (12, UNKNOWN_TTL), (13, 113)]);
    }

    #[test]
    fn a_census_counts_only_between_the_snapshot_and_the_point() {
        assert_eq!(leases_after(10..=11, 9), [(1, 11), (10, UNKNOWN_TTL), (11, 111)]);
        assert_eq!(leases_after(12..=12, 11), [(1, 11), (12, UNKNOWN_TTL)]);
        assert_eq!(leases_after(13..=13, 9), [(1, 11), (13, 113)]);
    }
}
