//! What the next generation is built from: the newest sound snapshot, and the journal for as far as it leads on.

use crate::model::{Backup, Catalog, Cause, Generation, Phase, Record, SnapshotName, Source, StoreView, Wait};
use crate::plan::backup::verdicts::{Place, Verdicts};
use crate::plan::shared::Situation;

/// What this node has found out for itself about the data that a generation may be built from.
#[derive(Clone, Copy)]
pub struct Findings<'a> {
    pub verdicts: &'a Verdicts,
    /// The last revision that our etcd showed.
    pub own_revision: Option<i64>,
}

#[derive(Default)]
pub struct Choice {
    /// Without a source, the cluster starts empty.
    pub source: Option<Source>,
    /// The newer snapshots, which are damaged.
    pub passed_over: Vec<SnapshotName>,
    /// Why the journal is not replayed to its end.
    pub journal_damage: Option<String>,
}

/// The snapshot whose journal an observation must list, since a generation may be built from it. With `external`,
/// which is read at first boot only, both lie in that store.
pub fn journal_to_observe<'a>(
    store: &'a StoreView,
    external: Option<&'a Catalog>,
    verdicts: &Verdicts,
) -> Option<&'a SnapshotName> {
    let snapshot = match external {
        Some(catalog) => verdicts.newest_sound(catalog, catalog.newest_generation()?, Place::External),
        None => {
            let ended = store.record.valid().filter(|record| record.phase != Phase::Active)?;
            verdicts.newest_sound(&store.catalog, ended.generation()?, Place::Own)
        }
    };
    snapshot.map(|snapshot| &snapshot.name)
}

/// The snapshot after which an audit lists this generation's journal. One that has ended is not audited.
pub fn journal_to_audit<'a>(store: &'a StoreView, of: Generation, verdicts: &Verdicts) -> Option<&'a SnapshotName> {
    let has_ended = store.record.valid().is_some_and(|it| it.generation() == Some(of) && it.phase != Phase::Active);
    verdicts.newest_sound(&store.catalog, of, Place::Own).filter(|_| !has_ended).map(|snapshot| &snapshot.name)
}

/// The source of the next generation. `claimed` is what this node is building from already.
pub fn choose(
    situation: &Situation,
    verdicts: &Verdicts,
    store: &StoreView,
    record: &Record,
    claimed: Option<&Source>,
) -> Result<Choice, Wait> {
    if let Some(request) = record.restore.as_ref().filter(|_| record.phase == Phase::Restoring) {
        return requested(verdicts, store, &request.backup);
    }
    let Some(generation) = record.generation() else {
        // The other store's cluster may be alive, and would always have something newer.
        let catalog = situation.seen.external.as_ref().and_then(|catalog| catalog.as_ref().ok());
        let stays = claimed.filter(|source| catalog.is_some_and(|catalog| is_usable(verdicts, catalog, source)));
        let choice = first(situation, verdicts, store)?;
        return Ok(Choice { source: stays.cloned().or(choice.source), ..choice });
    };
    // What the cluster served last is what its clients know. No journal leads on from that.
    if record.ending.as_ref().is_some_and(|ending| ending.cause == Cause::OtherHistory)
        && let Some(served) = verdicts.newest_sound(&store.catalog, generation.diverged(), Place::Own)
    {
        let newer = store.catalog.of(generation.diverged()).take_while(|snapshot| *snapshot != served);
        return Ok(Choice {
            source: Some(Source { backup: served.name.clone().into(), external: false }),
            passed_over: newer.map(|snapshot| snapshot.name.clone()).collect(),
            journal_damage: None,
        });
    }
    // An earlier generation is a history that was left behind, perhaps on purpose. Only an operator goes back to it.
    newest(situation, verdicts, &store.catalog, generation, Place::Own).unwrap_or_else(|| {
        let number = generation.number;
        Err(Wait::NothingToRestore(format!(
            "generation {number} has no sound snapshot; choose one with `etcd-warden restore`"
        )))
    })
}

fn is_usable(verdicts: &Verdicts, catalog: &Catalog, source: &Source) -> bool {
    let backup = &source.backup;
    catalog.find(&backup.snapshot).is_some_and(|found| !verdicts.is_damaged(found, Place::of(source)))
        && verdicts.journal_end(&backup.snapshot).is_none_or(|end| end.revision >= backup.revision())
}

fn requested(verdicts: &Verdicts, store: &StoreView, backup: &Backup) -> Result<Choice, Wait> {
    let source = Source { backup: backup.clone(), external: false };
    if !is_usable(verdicts, &store.catalog, &source) {
        let why = format!("{backup} is damaged or gone; choose another with `etcd-warden restore`");
        return Err(Wait::NothingToRestore(why));
    }
    Ok(Choice { source: Some(source), ..Choice::default() })
}

/// The source of a deployment's first generation.
pub fn first(situation: &Situation, verdicts: &Verdicts, store: &StoreView) -> Result<Choice, Wait> {
    let nothing = |why: &str| Wait::NothingToRestore(why.to_owned());
    match &situation.seen.external {
        _ if situation.settings.joins => Err(nothing(
            "`join` is set, but a node without it has begun a cluster in this store; use an empty store or prefix",
        )),
        None if store.catalog.eco.is_empty() => Ok(Choice::default()),
        None => newest_of_eco(verdicts, &store.catalog, Place::Own)
            .ok_or_else(|| nothing("all of ECO's snapshots in the store are damaged; move them away to start empty")),
        Some(Err(error)) => Err(Wait::Store(format!("recovery.restore-from: {error}"))),
        Some(Ok(catalog)) => match catalog.newest_generation() {
            Some(generation) => newest(situation, verdicts, catalog, generation, Place::External),
            None => newest_of_eco(verdicts, catalog, Place::External).map(Ok),
        }
        .unwrap_or_else(|| Err(nothing("recovery.restore-from has no sound snapshot of its newest generation"))),
    }
}

fn newest_of_eco(verdicts: &Verdicts, catalog: &Catalog, place: Place) -> Option<Choice> {
    let newest_first = || catalog.eco.iter().rev();
    let sound = newest_first().find(|snapshot| !verdicts.is_damaged(snapshot, place))?;
    Some(Choice {
        source: Some(Source { backup: sound.name.clone().into(), external: place == Place::External }),
        passed_over: newest_first().take_while(|it| *it != sound).map(|it| it.name.clone()).collect(),
        journal_damage: None,
    })
}

/// The generation's newest sound snapshot, with its journal. No older one leads further: its journal would have to pass
/// through this one's revision.
fn newest(
    situation: &Situation,
    verdicts: &Verdicts,
    catalog: &Catalog,
    generation: Generation,
    place: Place,
) -> Option<Result<Choice, Wait>> {
    let sound = verdicts.newest_sound(catalog, generation, place)?;
    let listed = match &situation.seen.journal_tail {
        Some(Err(error)) => return Some(Err(Wait::Store(error.clone()))),
        tail => tail.iter().flatten().find_map(|tail| tail.reach(generation, sound.name.position.revision)),
    };
    let Some(listed) = listed else { return Some(Err(Wait::Store("its journal has not been listed".to_owned()))) };
    let end = verdicts.journal_end(&sound.name).filter(|end| end.revision <= listed);
    let backup = Backup::new(sound.name.clone(), end.map_or(listed, |end| end.revision));
    let newer = catalog.of(generation).take_while(|snapshot| *snapshot != sound);
    Some(Ok(Choice {
        source: Some(Source { backup, external: place == Place::External }),
        passed_over: newer.map(|snapshot| snapshot.name.clone()).collect(),
        journal_damage: end.map(ToString::to_string),
    }))
}
