//! Asks the members for the hash of their keys at one revision.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use warden_core::model::{Endpoint, Hashes, Id};

use super::Dialer;

const ATTEMPTS: usize = 4;
/// Lets a compaction reach every member. Until then, their hashes are incomparable.
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(500);

/// A member that does not answer is left out, and so is one whose difference was not seen twice in a row.
pub async fn compare(dialer: &Dialer, members: &[(Id, Endpoint)]) -> Hashes {
    let mut last = Hashes::new();
    for attempt in 1..=ATTEMPTS {
        let (hashes, reached) = hash_each(dialer, members).await;
        let found = camps(&hashes);
        if found.len() <= 1 && hashes.len() == reached || found == camps(&last) {
            return hashes;
        }
        last = hashes;
        if attempt < ATTEMPTS {
            tokio::time::sleep(BETWEEN_ATTEMPTS).await;
        }
    }
    let largest = camps(&last).into_iter().max_by_key(BTreeSet::len).unwrap_or_default();
    last.into_iter().filter(|(id, _)| largest.contains(id)).collect()
}

/// The members, grouped by their hash.
fn camps(hashes: &Hashes) -> BTreeSet<BTreeSet<Id>> {
    let sharing = |hash: &u32| hashes.iter().filter(|(_, other)| *other == hash).map(|(id, _)| *id).collect();
    hashes.values().map(sharing).collect()
}

/// Hashes one member at a time, since that holds up its writes. Also returns how many members could be reached.
async fn hash_each(dialer: &Dialer, members: &[(Id, Endpoint)]) -> (Hashes, usize) {
    let reach = async |(id, endpoint): &(Id, Endpoint)| {
        let client = dialer.client(endpoint).await.ok()?;
        let revision = client.read_linearizably().await.ok()?;
        (client.status().await.ok()?.member == *id).then_some((*id, client, revision))
    };
    let mut reached: Vec<_> = join_all(members.iter().map(reach)).await.into_iter().flatten().collect();
    reached.sort_by_key(|(.., revision)| *revision);
    // Not the lowest, at which a member that has lost its newest writes would agree.
    let Some(&(.., revision)) = reached.get(reached.len() / 2) else { return (Hashes::new(), 0) };
    let (mut hashes, mut behind) = (Vec::new(), Vec::new());
    for (id, client, _) in &reached {
        // By now a sound member has that revision.
        let Ok(own) = client.read_linearizably().await else { continue };
        let hash = client.hash_keys(revision.min(own)).await.ok().flatten();
        if own < revision { &mut behind } else { &mut hashes }.extend(hash.map(|hash| (*id, hash)));
    }
    let sharing = |compacted: i64| hashes.iter().filter(move |(_, hash)| hash.compacted == compacted);
    let usual = hashes.iter().map(|(_, hash)| hash.compacted).max_by_key(|compacted| sharing(*compacted).count());
    // One that is behind differs however it is compacted: it refuses a compaction to a revision that it lacks.
    let comparable = usual.into_iter().flat_map(sharing).chain(&behind);
    (comparable.map(|(id, hash)| (*id, hash.hash)).collect(), reached.len())
}
