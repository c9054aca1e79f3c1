//! What the next generation is built from: the newest sound snapshot, and the journal for as far as it leads on.

use super::situation::Situation;
use super::{Memory, StoreView, Wait};
use crate::cluster::{Backup, Catalog, Cause, Generation, Phase, Record, Snapshot, SnapshotName, Source};

#[derive(Default)]
pub(super) struct Choice {
    /// None: an empty cluster.
    pub source: Option<Source>,
    /// The newer snapshots, which are damaged.
    pub passed_over: Vec<SnapshotName>,
    pub journal_damage: Option<String>,
}

pub(super) fn newest_sound<'a>(
    memory: &Memory,
    catalog: &'a Catalog,
    of: Generation,
    external: bool,
) -> Option<&'a Snapshot> {
    catalog.of(of).find(|snapshot| !memory.is_damaged(snapshot, external))
}

/// The snapshot whose journal an observation must list, since a generation may be built from it. With `external`,
/// which is read at first boot only, both lie in that store.
pub fn journal_to_observe<'a>(
    store: &'a StoreView,
    external: Option<&'a Catalog>,
    memory: &Memory,
) -> Option<&'a SnapshotName> {
    let snapshot = match external {
        Some(catalog) => newest_sound(memory, catalog, catalog.newest_generation()?, true),
        None => {
            let ended = store.record.valid().filter(|record| record.phase != Phase::Active)?;
            newest_sound(memory, &store.catalog, ended.generation()?, false)
        }
    };
    snapshot.map(|snapshot| &snapshot.name)
}

/// The snapshot after which an audit lists this generation's journal. One that has ended is not audited.
pub fn journal_to_audit<'a>(store: &'a StoreView, of: Generation, memory: &Memory) -> Option<&'a SnapshotName> {
    let has_ended = store.record.valid().is_some_and(|it| it.generation() == Some(of) && it.phase != Phase::Active);
    newest_sound(memory, &store.catalog, of, false).filter(|_| !has_ended).map(|snapshot| &snapshot.name)
}

/// `claimed` is what this node is building from already.
pub(super) fn choose(
    now: &Situation,
    store: &StoreView,
    record: &Record,
    claimed: Option<&Source>,
) -> Result<Choice, Wait> {
    if let Some(request) = record.restore.as_ref().filter(|_| record.phase == Phase::Restoring) {
        return requested(now, store, &request.backup);
    }
    let Some(generation) = record.generation() else {
        // The other store's cluster may be alive, and would always have something newer.
        let catalog = now.seen.external.as_ref().and_then(|catalog| catalog.as_ref().ok());
        let stays = claimed.filter(|source| catalog.is_some_and(|catalog| is_usable(now, catalog, source)));
        let choice = first(now, store)?;
        return Ok(Choice { source: stays.cloned().or(choice.source), ..choice });
    };
    // What the cluster served last is what its clients know. No journal leads on from that.
    if record.ending.as_ref().is_some_and(|ending| ending.cause == Cause::OtherHistory)
        && let Some(served) = newest_sound(now.memory, &store.catalog, generation.diverged(), false)
    {
        let newer = store.catalog.of(generation.diverged()).take_while(|snapshot| *snapshot != served);
        return Ok(Choice {
            source: Some(Source { backup: served.name.clone().into(), external: false }),
            passed_over: newer.map(|snapshot| snapshot.name.clone()).collect(),
            journal_damage: None,
        });
    }
    // An earlier generation is a history that was left behind, perhaps on purpose. Only an operator goes back to it.
    newest(now, &store.catalog, generation, false).unwrap_or_else(|| {
        let number = generation.number;
        Err(Wait::NothingToRestore(format!(
            "generation {number} has no sound snapshot; choose one with `etcd-warden restore`"
        )))
    })
}

fn is_usable(now: &Situation, catalog: &Catalog, Source { backup, external }: &Source) -> bool {
    catalog.find(&backup.snapshot).is_some_and(|found| !now.memory.is_damaged(found, *external))
        && now.memory.journal_ends.get(&backup.snapshot).is_none_or(|end| end.revision >= backup.revision())
}

fn requested(now: &Situation, store: &StoreView, backup: &Backup) -> Result<Choice, Wait> {
    let source = Source { backup: backup.clone(), external: false };
    if !is_usable(now, &store.catalog, &source) {
        let why = format!("{backup} is damaged or gone; choose another with `etcd-warden restore`");
        return Err(Wait::NothingToRestore(why));
    }
    Ok(Choice { source: Some(source), ..Choice::default() })
}

pub(super) fn first(now: &Situation, store: &StoreView) -> Result<Choice, Wait> {
    let nothing = |why: &str| Wait::NothingToRestore(why.to_owned());
    match &now.seen.external {
        _ if now.settings.joins => Err(nothing(
            "`join` is set, but a node without it has begun a cluster in this store; use an empty store or prefix",
        )),
        None if store.catalog.eco.is_empty() => Ok(Choice::default()),
        None => newest_of_eco(now, &store.catalog, false)
            .ok_or_else(|| nothing("all of ECO's snapshots in the store are damaged; move them away to start empty")),
        Some(Err(error)) => Err(Wait::Store(format!("recovery.restore-from: {error}"))),
        Some(Ok(catalog)) => match catalog.newest_generation() {
            Some(generation) => newest(now, catalog, generation, true),
            None => newest_of_eco(now, catalog, true).map(Ok),
        }
        .unwrap_or_else(|| Err(nothing("recovery.restore-from has no sound snapshot of its newest generation"))),
    }
}

fn newest_of_eco(now: &Situation, catalog: &Catalog, external: bool) -> Option<Choice> {
    let newest_first = || catalog.eco.iter().rev();
    let sound = newest_first().find(|snapshot| !now.memory.is_damaged(snapshot, external))?;
    Some(Choice {
        source: Some(Source { backup: sound.name.clone().into(), external }),
        passed_over: newest_first().take_while(|it| *it != sound).map(|it| it.name.clone()).collect(),
        journal_damage: None,
    })
}

/// No older snapshot leads further: its journal would have to pass through this one's revision.
fn newest(now: &Situation, catalog: &Catalog, generation: Generation, external: bool) -> Option<Result<Choice, Wait>> {
    let sound = newest_sound(now.memory, catalog, generation, external)?;
    let listed = match &now.seen.tail {
        Some(Err(error)) => return Some(Err(Wait::Store(error.clone()))),
        tail => tail.iter().flatten().find_map(|tail| tail.reach(generation, sound.name.position.revision)),
    };
    let Some(listed) = listed else { return Some(Err(Wait::Store("its journal has not been listed".to_owned()))) };
    let end = now.memory.journal_ends.get(&sound.name).filter(|end| end.revision < listed);
    let backup = Backup::new(sound.name.clone(), end.map_or(listed, |end| end.revision));
    let newer = catalog.of(generation).take_while(|snapshot| *snapshot != sound);
    Some(Ok(Choice {
        source: Some(Source { backup, external }),
        passed_over: newer.map(|snapshot| snapshot.name.clone()).collect(),
        journal_damage: end.map(ToString::to_string),
    }))
}
