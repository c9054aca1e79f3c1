//! Proof that a member will never vote again. Silence is never proof.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::{Cluster, Fate, Id, Member, OwnData, Record, Role, Supervisor};
use crate::plan::shared::{Condition, PASS, Rule, Situation};

/// EC2's answers are eventually consistent, so an instance must stay unknown for this long.
const FORGOTTEN_FOR: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub struct Losses {
    /// The member ids whose data this run has held. None of them is ever started on an empty directory again.
    used_ids: BTreeSet<Id>,
}

impl Losses {
    pub fn note_observation(&mut self, situation: &Situation) {
        self.used_ids.extend(situation.data().map(|data| data.member));
    }

    pub fn record_losses(&self, situation: &Situation, record: &Record, cluster: &Cluster) -> Rule {
        if record.paused {
            return PASS;
        }
        self.take_new_id(situation, record, cluster)?;
        let silent = cluster.not_lost().filter(|member| !situation.seen.probes.contains_key(&member.id));
        let proven = silent.filter_map(|member| {
            Some((member, own_proof(situation, cluster, member).or_else(|| cloud_proof(situation, member))?))
        });
        let proven: Vec<(&Member, String)> = proven.collect();
        if proven.is_empty() {
            return PASS;
        }
        let texts: Vec<_> =
            proven.iter().map(|(it, proof)| format!("{} ({}) is lost: {proof}", it.node.name, it.id)).collect();
        situation.swap_members(record, texts.join("; "), |next| {
            for (member, proof) in proven {
                next.declare_lost(member.id, proof);
                let own = situation.data().filter(|data| data.member == member.id && data.uploaded_whole);
                next.uploaded.extend(own.map(|data| data.member));
            }
        })
    }

    /// A learner that this run has asked for has no data yet, and that is no loss.
    fn take_new_id(&self, situation: &Situation, record: &Record, cluster: &Cluster) -> Rule {
        let new = situation.member_here(cluster).filter(|member| {
            member.role == Role::Learner
                && member.supervisor == Supervisor::Run(situation.seen.boot)
                && !self.used_ids.contains(&member.id)
        });
        match new {
            Some(member) if situation.data().is_none() => {
                situation.save(record, Some(OwnData::new(cluster.generation, cluster.id, member.id)))
            }
            _ => PASS,
        }
    }
}

pub fn conditions(situation: &Situation) -> Vec<Condition> {
    let fates = situation.seen.fleet.iter().flat_map(|fleet| &fleet.fates);
    fates.filter(|(_, fate)| **fate == Fate::Forgotten).map(|(name, _)| Condition::Forgotten(name.clone())).collect()
}

/// The proof that our own disk gives. Only this node records it: a report that others read might be stale.
fn own_proof(situation: &Situation, cluster: &Cluster, member: &Member) -> Option<String> {
    if !situation.answers_for(cluster, member) {
        return None;
    }
    match situation.data().filter(|data| data.generation == cluster.generation && data.member == member.id) {
        Some(data) => data.stopped_for_good.clone(),
        None => Some("its node finds its data gone".to_owned()),
    }
}

fn cloud_proof(situation: &Situation, member: &Member) -> Option<String> {
    // An unsupervised member's name need not be that of its instance.
    let name = member.is_supervised().then_some(&member.node.name)?;
    match situation.seen.fleet.as_ref().ok()?.fates.get(name)? {
        Fate::Terminated => Some("its instance is terminated".to_owned()),
        Fate::Forgotten => (situation.timers.true_for(&Condition::Forgotten(name.clone())) >= FORGOTTEN_FOR)
            .then(|| "the cloud no longer knows its instance".to_owned()),
    }
}
