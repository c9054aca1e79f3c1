//! Proof that a member will never vote again. Silence is never proof.

use std::time::Duration;

use super::conditions::Condition;
use super::situation::Situation;
use super::{Fate, PASS, Rule};
use crate::cluster::{Cluster, Member, OwnData, Record, Role};

/// EC2's answers are eventually consistent, so an instance must stay unknown for this long.
const FORGOTTEN_FOR: Duration = Duration::from_secs(300);

pub(super) fn record_losses(now: &Situation, record: &Record, cluster: &Cluster) -> Rule {
    if record.paused {
        return PASS;
    }
    take_new_id(now, record, cluster)?;
    let silent = cluster.not_lost().filter(|member| !now.seen.probes.contains_key(&member.id));
    let proven = silent
        .filter_map(|member| Some((member, own_proof(now, cluster, member).or_else(|| cloud_proof(now, member))?)));
    let proven: Vec<(&Member, String)> = proven.collect();
    if proven.is_empty() {
        return PASS;
    }
    let texts: Vec<_> =
        proven.iter().map(|(it, proof)| format!("{} ({}) is lost: {proof}", it.seat.name, it.id)).collect();
    now.swap_members(record, texts.join("; "), |next| {
        for (member, proof) in proven {
            next.declare_lost(member.id, proof);
            let own = now.data().filter(|data| data.member == member.id && data.uploaded_whole);
            next.uploaded.extend(own.map(|data| data.member));
        }
    })
}

/// A learner that this run has asked for has no data yet, and that is no loss.
fn take_new_id(now: &Situation, record: &Record, cluster: &Cluster) -> Rule {
    let new = now.seated_here(cluster).filter(|member| {
        member.role == Role::Learner && member.boot == Some(now.seen.boot) && !now.memory.held_ids.contains(&member.id)
    });
    match new {
        Some(member) if now.data().is_none() => {
            now.save(record, Some(OwnData::new(cluster.generation, cluster.id, member.id)))
        }
        _ => PASS,
    }
}

/// The node itself writes this down, from its own disk: a report that others read might be stale.
fn own_proof(now: &Situation, cluster: &Cluster, member: &Member) -> Option<String> {
    if !now.answers_for(cluster, member) {
        return None;
    }
    match now.data().filter(|data| data.generation == cluster.generation && data.member == member.id) {
        Some(data) => data.retired.clone(),
        None => Some("its node finds its data gone".to_owned()),
    }
}

fn cloud_proof(now: &Situation, member: &Member) -> Option<String> {
    let name = &member.seat.name;
    member.boot?;
    match now.seen.fleet.as_ref().ok()?.fates.get(name)? {
        Fate::Terminated => Some("its instance is terminated".to_owned()),
        Fate::Forgotten => (now.memory.held(&Condition::Forgotten(name.clone())) >= FORGOTTEN_FOR)
            .then(|| "the cloud no longer knows its instance".to_owned()),
    }
}
