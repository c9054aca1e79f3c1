//! The one way to a new generation, for first boot, recovery and restore alike: claim, build in private, commit.

use super::conditions::Condition;
use super::situation::{Situation, all_reports};
use super::source::{self, Choice};
use super::{Fate, Rule, StoreView, Task, Wait, access, wait};
use crate::cluster::{
    Cause, Claim, Cluster, EventKind, Generation, Holding, Loss, Member, Origin, OwnData, Phase, Record, Role,
    SnapshotName, Source, Terms,
};

/// More revisions than any cluster can have handed out since it was last heard of.
const REVISION_GAP: i64 = 1 << 36;

pub(super) fn form(now: &Situation, store: &StoreView, record: &Record) -> Rule {
    if record.paused {
        return wait(Wait::Paused);
    }
    let own_claim = record.claim.as_ref().filter(|claim| claim.boot == now.seen.boot);
    let choice = source::choose(now, store, record, own_claim.and_then(|claim| claim.source.as_ref()));
    let stands =
        |claim: &&Claim| !has_stalled(now, record, claim) && !overlooks_the_journal(claim, choice.as_ref().ok());
    if let Some(claim) = record.claim.as_ref().filter(|_| own_claim.is_none()).filter(stands) {
        return wait(Wait::Claim { by: claim.seat.name.clone() });
    }
    if let Some(reason) = now.unfit() {
        return wait(reason);
    }
    let choice = match choice {
        Ok(choice) => choice,
        Err(reason) => return wait(reason),
    };
    let terms = terms(now, store, record, &choice);
    // Better data has come, ours was damaged, or more is known of the loss. A new id keeps the two builds' backups apart.
    let Some(claim) = own_claim.filter(|claim| claim.source == choice.source && claim.terms == terms) else {
        return stake(now, store, record, &choice);
    };
    match now.data().filter(|data| data.generation == claim.generation && now.has_whole_data()) {
        Some(data) => commit(now, store, record, claim, data, choice),
        None => {
            let access = access::for_next_generation(now, store, record);
            now.begin(Task::Build(Box::new(claim.clone()), Box::new(record.clone()), access))
        }
    }
}

/// As the claim of a release without the journal does, during an upgrade.
fn overlooks_the_journal(claim: &Claim, ours: Option<&Choice>) -> bool {
    let (Some(theirs), Some(ours)) = (&claim.source, ours.and_then(|choice| choice.source.as_ref())) else {
        return false;
    };
    theirs.backup.snapshot == ours.backup.snapshot
        && theirs.backup.replay_to.is_none()
        && ours.backup.replay_to.is_some()
}

fn has_stalled(now: &Situation, record: &Record, claim: &Claim) -> bool {
    let name = &claim.seat.name;
    let quiet_for = now.memory.held(&now.quiet(name)).min(now.memory.held(&Condition::RecordAt(record.sequence)));
    *name == now.seen.me.name
        || quiet_for >= now.settings.recovery_wait
        || now.seen.fleet.as_ref().is_ok_and(|fleet| fleet.fates.get(name) == Some(&Fate::Terminated))
}

/// The highest revision in the record, the reports and the backups that `counts`.
fn highest_revision(now: &Situation, store: &StoreView, record: &Record, counts: impl Fn(Generation) -> bool) -> i64 {
    let backed_up = store.catalog.snapshots.iter().filter(|snapshot| counts(snapshot.name.generation));
    backed_up
        .chain(store.catalog.eco.iter().filter(|snapshot| counts(snapshot.name.generation)))
        .map(|snapshot| snapshot.name.position.revision)
        .chain(all_reports(now.seen, store).filter_map(|report| report.revision))
        .chain(now.memory.revision.map(|(_, revision)| revision))
        .chain(now.seen.tail.iter().flatten().filter(|tail| counts(tail.generation)).map(|tail| tail.highest()))
        .chain(record.cluster.as_ref().map(|cluster| cluster.first_revision))
        .max()
        .unwrap_or(0)
}

pub(super) fn new_claim(now: &Situation, store: &StoreView, record: &Record, choice: &Choice) -> Claim {
    let (source, terms) = (choice.source.clone(), terms(now, store, record, choice));
    let first_revision = source.as_ref().map_or(1, |source| {
        highest_revision(now, store, record, |_| true).max(source.backup.revision()).saturating_add(REVISION_GAP)
    });
    let generation = Generation { number: record.generation_number().saturating_add(1), id: now.seen.random };
    Claim { generation, seat: now.seen.me.clone(), boot: now.seen.boot, source, terms, first_revision }
}

pub(super) fn describe(claim: &Claim) -> String {
    let from = claim.source.as_ref().map_or("nothing".to_owned(), |source| source.backup.to_string());
    format!("{} is forming generation {} from {from}", claim.seat.name, claim.generation.number)
}

fn stake(now: &Situation, store: &StoreView, record: &Record, choice: &Choice) -> Rule {
    let claim = new_claim(now, store, record, choice);
    now.swap(record, EventKind::Formation, describe(&claim), |next| next.claim = Some(claim))
}

/// Whether every quorum has a member whose whole log is in the store, so that every acknowledged write is.
fn all_writes_are_uploaded(now: &Situation, cluster: &Cluster) -> bool {
    let has_uploaded = |member: &Member| {
        let (generation, id) = (cluster.generation, member.id);
        let all = Holding::Data { generation, member: id, uploaded: true, uploaded_whole: true };
        cluster.uploaded.contains(&id) || now.stored_report(&member.seat.name).is_some_and(|it| it.data == all)
    };
    !cluster.some_set_has_quorum(|member| !has_uploaded(member))
}

/// The highest revision that the generation which ends is known to have reached.
fn highest_known_revision(now: &Situation, store: &StoreView, record: &Record) -> i64 {
    highest_revision(now, store, record, |generation| Some(generation) == record.generation())
}

/// The newest snapshot of data that has diverged from the source's.
fn other_history<'a>(store: &'a StoreView, record: &Record, source: &Source) -> Option<&'a SnapshotName> {
    let diverged = record.generation()?.diverged();
    store.catalog.of(diverged).next().filter(|_| diverged != source.backup.snapshot.generation).map(|it| &it.name)
}

/// None at first boot.
fn loss(now: &Situation, store: &StoreView, record: &Record, choice: &Choice) -> Option<Loss> {
    let (ended, source) = (record.cluster.as_ref()?, choice.source.as_ref()?);
    // A disk that has gone back has forgotten writes that it had acknowledged.
    let disks_are_sound = record.ending.as_ref().is_none_or(|ending| ending.cause == Cause::QuorumLost);
    let is_newest = choice.passed_over.is_empty()
        && choice.journal_damage.is_none()
        && other_history(store, record, source).is_none();
    let reaches_the_end = source.backup.snapshot.generation == ended.generation
        && highest_known_revision(now, store, record) <= source.backup.revision();
    Some(match reaches_the_end {
        false => Loss::Certain,
        true if disks_are_sound && is_newest && all_writes_are_uploaded(now, ended) => Loss::None,
        true => Loss::Possible,
    })
}

fn terms(now: &Situation, store: &StoreView, record: &Record, choice: &Choice) -> Terms {
    let decide = |source| super::terms::decide(now, store, record, source, loss(now, store, record, choice));
    choice.source.as_ref().map(decide).unwrap_or_default()
}

fn origin(now: &Situation, store: &StoreView, record: &Record, choice: Choice) -> Option<Origin> {
    let source = choice.source.clone()?;
    let (loss, terms) = (loss(now, store, record, &choice), terms(now, store, record, &choice));
    let (highest_known_revision, other_history) =
        (highest_known_revision(now, store, record), other_history(store, record, &source).cloned());
    let (ended, cause, by) = match (record.phase, &record.ending, &record.cluster) {
        (Phase::Restoring, ..) => (Some(now.seen.time), None, record.restore.as_ref().and_then(|it| it.by.clone())),
        (_, Some(ending), _) => (Some(ending.time), Some(ending.proof.clone()), ending.by.clone()),
        (_, None, Some(cluster)) => (Some(now.seen.time), Some(cluster.losses()), None),
        (_, None, None) => (None, None, None),
    };
    let Choice { passed_over, journal_damage, .. } = choice;
    let last_write = now.memory.last_write;
    Some(Origin {
        source,
        terms,
        highest_known_revision,
        passed_over,
        journal_damage,
        ended,
        cause,
        by,
        last_write,
        loss,
        other_history,
    })
}

fn commit(now: &Situation, store: &StoreView, record: &Record, claim: &Claim, data: &OwnData, choice: Choice) -> Rule {
    if store.catalog.of(claim.generation).next().is_none() {
        return stake(now, store, record, &choice);
    }
    let origin = origin(now, store, record, choice);
    let how = origin.as_ref().map_or("empty".to_owned(), Origin::to_string);
    let founder = Member { id: data.member, seat: now.seen.me.clone(), role: Role::Voter, boot: Some(now.seen.boot) };
    now.swap(record, EventKind::Formation, format!("generation {} is active, {how}", claim.generation.number), |next| {
        let cluster = Cluster::new(claim.generation, data.cluster, now.seen.time, claim.first_revision, vec![founder]);
        next.cluster = Some(Cluster { origin, ..cluster });
        next.phase = Phase::Active;
        next.claim = None;
        next.restore = None;
        next.ending = None;
        next.recovery_released = false;
        next.scope.moved_to.clear();
    })
}
