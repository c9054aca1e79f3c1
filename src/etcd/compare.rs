//! Asks the members for the hash of their keys at one revision.

use futures::future::join_all;

use super::Dialer;
use crate::cluster::{Endpoint, Id};
use crate::plan::consistency::Hashes;

/// A compaction in between makes two hashes incomparable.
const ATTEMPTS: usize = 3;

/// One member at a time, since hashing holds up its writes. A member that does not answer is left out.
pub async fn compare(dialer: &Dialer, members: &[(Id, Endpoint)]) -> Hashes {
    let mut comparable = Hashes::new();
    for _ in 0..ATTEMPTS {
        let reach = async |(id, endpoint): &(Id, Endpoint)| {
            let client = dialer.client(endpoint).await.ok()?;
            let revision = client.read_linearizably().await.ok()?;
            (client.status().await.ok()?.member == *id).then_some((*id, client, revision))
        };
        let reached: Vec<_> = join_all(members.iter().map(reach)).await.into_iter().flatten().collect();
        let Some(revision) = reached.iter().map(|(.., revision)| *revision).min() else { break };
        let mut hashes = Vec::new();
        for (id, client, _) in &reached {
            hashes.extend(client.hash_keys(revision).await.ok().flatten().map(|hash| (*id, hash)));
        }
        let sharing = |compacted: i64| hashes.iter().filter(move |(_, hash)| hash.compacted == compacted);
        let usual = hashes.iter().map(|(_, hash)| hash.compacted).max_by_key(|compacted| sharing(*compacted).count());
        comparable = usual.into_iter().flat_map(sharing).map(|(id, hash)| (*id, hash.hash)).collect();
        if comparable.len() == reached.len() {
            break;
        }
    }
    comparable
}
