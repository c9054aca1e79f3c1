//! No usable record: repair it from what is alive, else from a copy, and only with no trace of one start afresh.

use std::collections::BTreeSet;
use std::time::Duration;

use super::conditions::Condition;
use super::situation::{Situation, age, all_reports};
use super::{Action, Fleet, MemberList, PASS, Rule, StoreView, Stored, Wait, act, formation, membership, source, wait};
use crate::cluster::{Cluster, EventKind, Holding, Phase, Record, Report, majority};

/// A node that has just started needs a moment to write its first report.
const UNSHARED_FOR: Duration = Duration::from_secs(10);
const STALE_LIST_FOR: Duration = Duration::from_secs(10);

pub(super) fn replace_record(now: &Situation, store: &StoreView) -> Rule {
    let reported = all_reports(now.seen, store).filter_map(Report::generation);
    let newest_number =
        reported.chain(store.catalog.newest_generation()).map(|generation| generation.number).max().unwrap_or(0);
    let copies = [store.record_copy.as_ref(), store.record.valid(), now.held];

    let best = copies
        .into_iter()
        .flatten()
        .max_by_key(|copy| age(copy))
        .filter(|copy| copy.generation_number() >= newest_number);
    let newest = best.map_or(0, |best| best.sequence);
    let repaired = |mut record: Record, from: &str| {
        record.sequence = next_sequence(now, store);
        record.event = now
            .event(EventKind::Repair, format!("the record was missing, garbled or old, and is repaired from {from}"));
        act(Action::Swap(Box::new(record)))
    };

    if let Some(node) =
        now.seen.live.values().find(|report| report.sequence > newest && report.data != Holding::Unknown)
    {
        let repairs_another = now.memory.held(&Condition::Unshared(node.name.clone())) >= UNSHARED_FOR;
        let by = node.name.clone();
        return wait(if repairs_another { Wait::SeparateStores(vec![by]) } else { Wait::Repair { by } });
    }
    if let (Some(best), Some(list)) = (best, &now.seen.quorum) {
        let mut record = best.clone();
        if let Some(cluster) =
            record.cluster.as_mut().filter(|cluster| now.held.and_then(Record::generation) == Some(cluster.generation))
        {
            membership::merge(now, cluster, list);
            most_share_this_store(now, cluster, list)?;
            return repaired(record, "the live cluster");
        }
    }

    let fleet = match &now.seen.fleet {
        Ok(fleet) => fleet,
        Err(error) => return wait(Wait::Cloud(error.clone())),
    };
    hear_from_all(now, fleet)?;
    // A node that has seen a newer record may be missing from the list only because that is stale.
    let is_unlisted_holder = |report: &&Report| report.sequence > newest && fleet.instance(&report.name).is_none();
    if let Some(node) = all_reports(now.seen, store).find(is_unlisted_holder)
        && now.memory.held(&Condition::Doubt) < STALE_LIST_FOR
    {
        return wait(Wait::Repair { by: node.name.clone() });
    }
    // One that serves knows best, unless it is itself waiting for our newer copy.
    if let Some(node) = now.seen.live.values().find(|report| report.serving && report.sequence >= newest) {
        return wait(Wait::Repair { by: node.name.clone() });
    }
    if let Some(best) = best {
        return repaired(best.clone(), "its newest copy");
    }
    if !is_unused(now, store) {
        return wait(Wait::NothingToRestore(
            "the store shows that there was a cluster, but has no readable record of its newest generation; point \
             `snapshot` at an empty store or prefix, then bring a backup in with `etcd-warden restore --file`"
                .to_owned(),
        ));
    }
    first_boot(now, store)
}

/// Nothing shows that this deployment has ever had a cluster.
pub(super) fn is_unused(now: &Situation, store: &StoreView) -> bool {
    now.held.is_none()
        && matches!(store.record, Stored::Absent)
        && !store.has_history
        && store.catalog.is_empty()
        && all_reports(now.seen, store).all(|report| report.generation().is_none())
}

fn next_sequence(now: &Situation, store: &StoreView) -> u64 {
    let copies = [store.record_copy.as_ref(), store.record.valid(), now.held].into_iter().flatten();
    let reported = all_reports(now.seen, store).map(|report| report.sequence);
    reported.chain(copies.map(|copy| copy.sequence)).max().unwrap_or(0).saturating_add(1)
}

/// Whoever is silent may be the one that holds the data.
fn hear_from_all(now: &Situation, fleet: &Fleet) -> Rule {
    let (present, needed) = (fleet.wanted().count(), majority(fleet.desired));
    if present < needed {
        return wait(Wait::Instances { present, needed });
    }
    let others = fleet.instances.iter().map(|instance| &instance.name).filter(|name| **name != now.seen.me.name);
    wait_for(now, others.filter(|name| now.fresh_report(name).is_none_or(|report| report.data == Holding::Unknown)))
}

/// A node that looks at the wrong store finds no record there either. A second record would let it act alone.
fn most_share_this_store(now: &Situation, cluster: &Cluster, list: &MemberList) -> Rule {
    let voters = cluster
        .not_lost()
        .filter(|member| member.boot.is_some() && list.member(member.id).is_some_and(|it| !it.learner));
    let names: Vec<&String> = voters.map(|member| &member.seat.name).collect();
    // A voter that we cannot ask counts by its stored report: it may have moved, which only a record could tell us.
    let shares = |name: &str| {
        if now.seen.live.contains_key(name) { now.fresh_report(name) } else { now.stored_report(name) }.is_some()
    };
    let unheard = || names.iter().copied().filter(|name| **name != now.seen.me.name && !shares(name));
    if names.len() - unheard().count() >= majority(names.len()) { PASS } else { wait_for(now, unheard()) }
}

pub(super) fn wait_for<'a>(now: &Situation, unheard: impl Iterator<Item = &'a String>) -> Rule {
    let (unshared, silent): (Vec<_>, Vec<_>) =
        unheard.cloned().partition(|name| now.memory.held(&Condition::Unshared(name.clone())) >= UNSHARED_FOR);
    if !unshared.is_empty() {
        return wait(Wait::SeparateStores(unshared));
    }
    if !silent.is_empty() {
        return wait(Wait::Reports(silent));
    }
    PASS
}

pub(super) fn first_record(now: &Situation, store: &StoreView) -> Result<Record, Wait> {
    Ok(Record {
        sequence: next_sequence(now, store),
        deployment: now.seen.random,
        scope: now.seen.scope.clone().map_err(Wait::Cloud)?,
        phase: Phase::Forming,
        cluster: None,
        claim: None,
        paused: false,
        recovery_released: false,
        restore: None,
        ending: None,
        dismissed: BTreeSet::new(),
        event: now.event(EventKind::Formation, String::new()),
    })
}

fn first_boot(now: &Situation, store: &StoreView) -> Rule {
    if let Some(reason) = now.unfit() {
        return wait(reason);
    }
    let (choice, mut record) = match (source::first(now, store), first_record(now, store)) {
        (Ok(choice), Ok(record)) => (choice, record),
        (Err(reason), _) | (_, Err(reason)) => return wait(reason),
    };
    let claim = formation::new_claim(now, store, &record, &choice);
    record.event.text = formation::describe(&claim);
    record.claim = Some(claim);
    act(Action::Swap(Box::new(record)))
}
