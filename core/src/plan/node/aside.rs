//! Data that is set aside, and when it may be deleted.

use crate::model::{Action, Aside, Cluster, OwnData, Phase, Reached, Record};
use crate::plan::backup::history::History;
use crate::plan::shared::{PASS, Rule, Situation, act};

/// What must replace data that the store may lack a part of. `quorum` is the revision of a quorum that has all that
/// counts of the data.
pub fn until_replaced(situation: &Situation, record: &Record, data: &OwnData, quorum: Option<i64>) -> Aside {
    // Whoever restores gives up the writes that were under way.
    let is_given_up = record.phase == Phase::Restoring;
    let highest = situation.seen.contents.map(|it| if is_given_up { it.applied_revision } else { it.highest_revision });
    let revision = highest.into_iter().chain(quorum).min();
    revision.map_or(Aside::Keep, |revision| Aside::UntilReplaced(Reached { generation: data.generation, revision }))
}

/// Deletes what is set aside, or keeps it for good: the quorum that had the data then may have been lost since.
pub fn clear(situation: &Situation, history: &History, cluster: &Cluster) -> Rule {
    let (Ok(disk), Some(list)) = (&situation.seen.disk, &situation.seen.quorum) else { return PASS };
    if disk.aside.is_empty() || situation.is_serving() && !history.is_ours() {
        return PASS;
    }
    let is_replaced = |&Reached { generation, revision }: &Reached| {
        let origin = cluster.origin.iter().map(|origin| &origin.source.backup);
        let stored = situation.seen.store.iter().filter_map(|store| store.catalog.of(generation).next());
        (origin.filter(|backup| backup.snapshot.generation == generation).map(|backup| backup.revision()))
            .chain(stored.map(|snapshot| snapshot.name.position.revision))
            .chain((cluster.generation == generation).then_some(list.revision))
            .any(|reached| reached >= revision)
    };
    act(if disk.aside.iter().flatten().all(is_replaced) { Action::DeleteAside } else { Action::KeepAside })
}
