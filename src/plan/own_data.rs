//! The node's own etcd and its files: when it runs, when it must not, and what becomes of its data then.
//!
//! Stopping and starting come first and need no store, so that a member restarts on its own data in any outage.

use super::membership::other_scheme;
use super::memory::ATTEMPTS;
use super::salvage::{self, TailUse};
use super::situation::{Situation, Standing};
use super::{
    Action, Aside, Disk, Files, Launch, PASS, Rule, Task, Wait, act, exit, history, older_disks, versions, wait,
};
use crate::cluster::{LocalState, OwnData, Phase, Record, Role};

pub(super) fn look_after(now: &Situation) -> Rule {
    let disk = match &now.seen.disk {
        Ok(disk) => disk,
        Err(error) => return wait(Wait::Disk(error.clone())),
    };
    stop_if_barred(now, disk)?;
    if let Some(task) = now.seen.task.as_ref().filter(|task| task.is_exclusive()) {
        return wait(Wait::Busy(task.clone()));
    }
    refuse_foreign_data(now, disk)?;
    if let Some(expected) = now.missing_mount() {
        return wait(Wait::Mount { expected: expected.to_owned(), found: now.seen.me.mount.clone() });
    }
    let (Some(state), Some(record)) = (&disk.state, now.newest_record()) else { return PASS };
    match &state.data {
        Some(data) if data.provisional => settle_provisional(now, record, data),
        Some(data) if may_run(now, record) => keep_running(now, disk, record, data),
        Some(data) => wind_up(now, disk, record, data),
        // Setting aside was cut short, or a directory was put back by hand.
        None if disk.files != Files::Missing => act(Action::SetAside(Aside::Keep)),
        None => PASS,
    }?;
    remember(now, state, record)
}

fn may_run(now: &Situation, record: &Record) -> bool {
    // A stored record may be too old to act on, and still show that a later generation was committed.
    let stored = now.seen.store.as_ref().ok().and_then(|store| store.record.valid());
    let has_ended = stored.is_some_and(|stored| {
        stored.deployment == record.deployment && stored.generation_number() > record.generation_number()
    });
    record.phase == Phase::Active
        && !has_ended
        && now.data().is_some_and(|data| !data.provisional)
        && record.cluster.as_ref().is_some_and(|cluster| now.own_member(cluster).is_some())
}

fn stop_if_barred(now: &Situation, disk: &Disk) -> Rule {
    let Some(running) = now.seen.running else { return PASS };
    let data = now.data().filter(|data| data.member == running);
    // On its first start, etcd has written its files by the time that it answers.
    if data.is_none_or(|data| (data.etcd_minor.is_some() || now.own_probe().is_some()) && disk.files != Files::Whole) {
        rescue(now)?;
        return act(Action::StopEtcd);
    }
    let ours = |record: &&Record| now.state().is_some_and(|state| state.record.deployment == record.deployment);
    if now.newest_record().filter(ours).is_some_and(|record| !may_run(now, record)) {
        return act(Action::StopEtcd);
    }
    PASS
}

/// Files that were deleted under a running etcd live on while it does, and may be the last copy.
fn rescue(now: &Situation) -> Rule {
    let record = match &now.standing {
        _ if now.own_probe().is_none() || now.is_corrupt() || now.memory.rescued => return PASS,
        Standing::Trusted(_, record) => *record,
        Standing::Unknown(reason) => return wait(reason.clone()),
        Standing::Doubted(_) | Standing::OutOfScope(_) => return PASS,
    };
    // The files no longer say which generation it belongs to, and under another's name its data would be restored.
    let cluster =
        record.cluster.as_ref().filter(|cluster| now.seen.running.is_some_and(|id| cluster.member(id).is_some()));
    let folder = cluster.map(|it| if history::is_other(now) { it.generation.diverged() } else { it.generation });
    match (&now.seen.task, folder) {
        (Some(task @ Task::Snapshot(..)), _) => wait(Wait::Busy(task.clone())),
        (_, Some(generation)) => act(Action::Begin(Task::Snapshot(generation, Box::new(record.clone())))),
        (_, None) => PASS,
    }
}

fn refuse_foreign_data(now: &Situation, disk: &Disk) -> Rule {
    let Some(state) = &disk.state else {
        if disk.files == Files::Missing {
            return PASS;
        }
        return exit(Some(
            "etcd.data-dir holds part of an etcd's data, and it was not touched; to adopt it, put its log in member/wal \
             and its database in member/snap, or else move it away"
                .to_owned(),
        ));
    };
    let Some(data) = state.data.as_ref().filter(|data| !data.provisional) else { return PASS };
    refuse_replaced_files(now, data)?;
    if let Some(minor) = data.etcd_minor.filter(|minor| *minor > now.settings.etcd.minor + 1) {
        return exit(Some(format!(
            "the data in etcd.data-dir was last run by etcd 3.{minor}, which etcd 3.{} cannot follow; install 3.{minor} again",
            now.settings.etcd.minor
        )));
    }
    let ours = now.seen.store.as_ref().ok().filter(|_| now.may_write()).and_then(|store| store.deployment());
    let foreign = match (ours, &now.seen.scope) {
        (Some(ours), _) => ours != state.record.deployment,
        (None, Ok(scope)) => scope.name != state.record.scope.name,
        (None, Err(_)) => false,
    };
    if foreign {
        return exit(Some(format!(
            "etcd.data-dir holds data of another deployment ({}, id {}), and it was not touched; correct `name`, \
             `snapshot` or `etcd.data-dir` in the configuration, or move that data away",
            state.record.scope, state.record.deployment
        )));
    }
    PASS
}

fn refuse_replaced_files(now: &Situation, data: &OwnData) -> Rule {
    if now.seen.contents.is_none_or(|found| (found.cluster, found.member) == (data.cluster, data.member)) {
        return PASS;
    }
    exit(Some(
        "member/ in etcd.data-dir has been replaced, as by `etcdutl snapshot restore`, and was neither started nor \
         touched; to restore a snapshot, move member/ away, start etcd-warden, and run `etcd-warden restore --file`"
            .to_owned(),
    ))
}

fn remember(now: &Situation, state: &LocalState, record: &Record) -> Rule {
    let mut data = state.data.clone();
    if let Some(data) = data.as_mut().filter(|_| now.own_probe().is_some() && now.has_whole_data()) {
        data.etcd_minor = Some(now.settings.etcd.minor);
        if record.members().iter().all(|member| now.seen.probes.contains_key(&member.id)) {
            data.oldest_etcd = versions::oldest(now.seen.probes.values());
        }
    }
    let moved = state.owner.name == now.seen.me.name && state.owner != now.seen.me;
    if moved || *record != state.record || data != state.data { now.save(record, data) } else { PASS }
}

/// Data built for a claim opens its ports only once the claim is committed, and the backups say so too.
fn settle_provisional(now: &Situation, record: &Record, data: &OwnData) -> Rule {
    let Standing::Trusted(store, _) = now.standing else { return PASS };
    if record.generation() == Some(data.generation) {
        if !store.catalog.committed.contains(&data.generation) {
            return act(Action::CopyRecord(Box::new(record.clone())));
        }
        return now.save(record, Some(OwnData { provisional: false, ..data.clone() }));
    }
    // While the claim stands, a commit that timed out may still take effect.
    if record.claim.as_ref().is_some_and(|claim| claim.generation == data.generation) {
        return PASS;
    }
    act(Action::SetAside(Aside::Stored))
}

fn keep_running(now: &Situation, disk: &Disk, record: &Record, data: &OwnData) -> Rule {
    match (now.seen.running, older_disks::holds_back(now)) {
        (Some(_), true) => return act(Action::StopEtcd),
        (Some(_), false) | (None, true) => return PASS,
        (None, false) => {}
    }
    if let Some(reason) = versions::bars_starting(now, data).filter(|_| disk.files == Files::Whole) {
        return wait(reason);
    }
    let own = record.members().iter().find(|member| member.id == data.member).filter(|_| record.members().len() > 1);
    if let Some(reason) = own.and_then(|own| other_scheme(&now.seen.me, [own.seat.plain_peer].into_iter())) {
        return wait(reason);
    }
    let join = if disk.files == Files::Whole {
        None
    } else if !is_first_start(now, record, data) {
        return if record.paused { PASS } else { now.retire(record, "its files are gone") };
    } else if let Some(quorum) = now.seen.quorum.as_ref().filter(|list| list.member(data.member).is_some()) {
        Some(quorum.members.clone())
    } else {
        return PASS;
    };
    // Another version of etcd would fail on sound data too.
    let same_etcd = data.etcd_minor.is_none_or(|minor| minor == now.settings.etcd.minor);
    let crashes = now.memory.etcd_failure().map_or(0, |failure| failure.count);
    if join.is_none() && same_etcd && !record.paused && crashes >= ATTEMPTS && crashes.is_multiple_of(ATTEMPTS) {
        match &now.memory.data_damage {
            Some(Some(damage)) => return now.retire(record, &format!("its data is corrupt: {damage}")),
            None if now.memory.backing_off(Task::CheckData.label(), now.settings.recovery_wait).is_none() => {
                return act(Action::Begin(Task::CheckData));
            }
            Some(None) | None => {}
        }
    }
    match now.memory.etcd_backing_off() {
        // The rest goes on meanwhile: the record may be what this member needs to hear, or to change.
        Some(_) => PASS,
        None => act(Action::StartEtcd(Launch { generation: data.generation, member: data.member, join })),
    }
}

/// An id starts on an empty directory only as a learner that has never run, in the run that asked for it.
fn is_first_start(now: &Situation, record: &Record, data: &OwnData) -> bool {
    let member = record.cluster.as_ref().and_then(|cluster| cluster.member(data.member));
    data.etcd_minor.is_none()
        && member.is_some_and(|member| member.role == Role::Learner && member.boot == Some(now.seen.boot))
}

/// For data that will never run again: bar it on disk, upload it unless a quorum has it, and set it aside.
fn wind_up(now: &Situation, disk: &Disk, record: &Record, data: &OwnData) -> Rule {
    let Some(record) = now.trusted() else {
        return if matches!(now.standing, Standing::Doubted(_)) && data.retired.is_none() {
            PASS
        } else {
            bar(now, record, data)
        };
    };
    bar(now, record, data)?;
    let tail = salvage::tail_use(now, record, data);
    match (now.memory.salvaged.filter(|_| !data.uploaded), &tail) {
        (Some(done), _) if done.with_tail || matches!(tail, TailUse::Leave | TailUse::Covered) => {
            let has_no_tail = now.seen.contents.is_some_and(|contents| !contents.has_tail);
            let has_all = done.with_tail || has_no_tail || tail == TailUse::Covered;
            return now.save(
                record,
                Some(OwnData { uploaded: true, uploaded_whole: done.is_whole && has_all, ..data.clone() }),
            );
        }
        (Some(_), TailUse::After(better)) => return wait(Wait::Survivors(better.clone())),
        (Some(_), TailUse::Undecided) => return PASS,
        _ => {}
    }
    let current = record.generation() == Some(data.generation);
    // `Memory::screen` has made sure that this quorum is not behind our data.
    let quorum = now.seen.quorum.as_ref().filter(|_| current && record.phase == Phase::Active);
    let needs_a_copy = !data.uploaded && disk.files != Files::Missing;
    let still_counts = record.cluster.as_ref().filter(|_| current).is_some_and(|cluster| {
        cluster.not_lost().any(|member| member.id == data.member && now.answers_for(cluster, member))
    });
    // A member's data may be the newest there is: only damage, or an operator's word that it is gone, ends the attempts.
    let salvage = Task::Salvage(salvage::task(now, Some(record), data, tail == TailUse::Apply));
    let keeps_trying =
        still_counts || now.seen.notices.disk_is_doomed() || now.memory.failures_of(salvage.label()) < ATTEMPTS;
    if needs_a_copy && quorum.is_none() && !now.is_corrupt() && now.memory.unsalvageable.is_none() && keeps_trying {
        return now.begin(salvage);
    }
    // The record hears of the loss first, while the reason is still at hand.
    if still_counts || record.paused && current {
        return PASS;
    }
    act(Action::SetAside(match quorum {
        _ if now.is_corrupt() => Aside::Keep,
        _ if data.uploaded_whole || disk.files == Files::Missing => Aside::Stored,
        None if !data.uploaded => Aside::Keep,
        _ => salvage::until_replaced(now, record, data, quorum.map(|list| list.revision)),
    }))
}

fn bar(now: &Situation, record: &Record, data: &OwnData) -> Rule {
    if data.retired.is_some() {
        return PASS;
    }
    let why = match record.phase {
        _ if now.state().is_some_and(|state| state.owner.name != now.seen.me.name) => {
            "its disk has moved to another node"
        }
        _ if record.generation() != Some(data.generation) => "its generation has ended",
        Phase::Restoring => "it has stopped for the restore",
        Phase::Recovering | Phase::Forming => "it has stopped for the recovery",
        Phase::Active => "it is no longer a member",
    };
    now.retire(record, why)
}

/// A stop means "restart": the membership stays. The upload makes it safe to wipe every node afterwards.
pub(super) fn shut_down(now: &Situation) -> Rule {
    if now.seen.running.is_some() {
        return act(Action::StopEtcd);
    }
    let not_uploaded =
        |why: &str| exit(Some(format!("stopped without a last backup, so keep this node's disk: {why}")));
    if let Err(error) = &now.seen.disk {
        return not_uploaded(error);
    }
    let Some(data) = now.data().filter(|data| !data.provisional && !data.uploaded && now.has_whole_data()) else {
        return exit(None);
    };
    refuse_replaced_files(now, data)?;
    let others_have_it =
        now.seen.quorum.is_some() && now.newest_record().and_then(Record::generation) == Some(data.generation);
    if others_have_it || now.is_corrupt() || now.memory.salvaged.is_some() {
        return exit(None);
    }
    if let Some(damage) = &now.memory.unsalvageable {
        return not_uploaded(damage);
    }
    if let Some(task @ Task::Salvage(_)) = &now.seen.task {
        return wait(Wait::Busy(task.clone()));
    }
    let salvage = Task::Salvage(salvage::task(now, now.newest_record(), data, false));
    match &now.standing {
        _ if now.memory.failures_of(salvage.label()) >= ATTEMPTS => {
            not_uploaded(now.memory.last_error(salvage.label()).unwrap_or_default())
        }
        Standing::OutOfScope(reason) => not_uploaded(&reason.to_string()),
        _ => now.begin(salvage),
    }
}
