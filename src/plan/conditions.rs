//! The states whose duration a rule depends on, and which of them an observation shows.

use super::memory::ATTEMPTS;
use super::situation::{Situation, Standing};
use super::{Fate, Task, salvage};
use crate::cluster::{Generation, Holding, Id, Phase, Position, Role};

/// Something whose duration matters. Its timer restarts whenever an observation does not show it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Condition {
    EtcdUp,
    /// A task that others wait for is running.
    Working,
    NoQuorum,
    /// The record allows a voter set without a quorum, and the members, though all up, do not elect a leader.
    Stalemate,
    /// Our own list lacks this node.
    Unlisted,
    /// The member is unhealthy, while the others have a quorum.
    Silent(Id),
    Forgotten(String),
    /// The node runs, but its report is not in our store.
    Unshared(String),
    /// The record needs repair, and the cloud answers.
    Doubt,
    /// The record has stood at this sequence number.
    RecordAt(u64),
    /// Since this generation ended, the node's report has stood at this progress. A restart is no progress.
    Quiet(Option<Generation>, String, u64),
    /// The report is of a node that is neither listed nor a member.
    Departed(String),
    /// The cluster serves, and this node is not a caught-up voter of it.
    Outside,
    /// The instance should be a healthy voter, and is not.
    Broken(String),
    QuotaFull,
    /// This member is due for a defragmentation, and nobody has the turn.
    WantsDefrag,
    /// It has the turn, and is out of service.
    Draining,
    /// The backups lag more than usual under this leader.
    Lagging(Id),
    /// They also stand still, at this position.
    Stuck(Id, Option<Position>),
}

pub(super) fn conditions(now: &Situation) -> Vec<Condition> {
    let mut conditions = super::lifecycle::conditions(now);
    let seen = now.seen;
    if now.own_probe().is_some() && now.has_whole_data() && now.data().map(|data| data.member) == seen.running {
        conditions.push(Condition::EtcdUp);
    }
    let is_awaited = |task: &Task| {
        matches!(task, Task::Salvage(_)) || task.is_exclusive() && now.memory.failures_of(task.label()) < ATTEMPTS
    };
    let is_working = seen.task.as_ref().is_some_and(is_awaited) || salvage::awaits_its_turn(now);
    conditions.extend(is_working.then_some(Condition::Working));
    if let Ok(fleet) = &seen.fleet {
        conditions.extend(fleet.instance(&seen.me.name).is_none().then_some(Condition::Unlisted));
        let forgotten = fleet.fates.iter().filter(|(_, fate)| **fate == Fate::Forgotten);
        conditions.extend(forgotten.map(|(name, _)| Condition::Forgotten(name.clone())));
    }
    if seen.store.is_ok() {
        conditions
            .extend(seen.live.keys().filter(|name| now.fresh_report(name).is_none()).cloned().map(Condition::Unshared));
    }
    conditions.extend((matches!(now.standing, Standing::Doubted(_)) && seen.fleet.is_ok()).then_some(Condition::Doubt));
    let Standing::Trusted(store, record) = &now.standing else { return conditions };
    conditions.push(Condition::RecordAt(record.sequence));
    if record.phase != Phase::Active {
        let seats =
            record.members().iter().map(|member| &member.seat).chain(record.claim.iter().map(|claim| &claim.seat));
        conditions.extend(seats.map(|seat| &seat.name).chain(seen.live.keys()).map(|name| now.quiet(name)));
    }
    let Some(cluster) = record.cluster.as_ref().filter(|_| record.phase == Phase::Active && !record.paused) else {
        return conditions;
    };
    if seen.quorum.is_some() {
        conditions.extend(super::defrag::conditions(now, record, cluster));
        conditions.extend(cluster.members.iter().filter(|m| !now.is_healthy(m.id)).map(|m| Condition::Silent(m.id)));
        if let Ok(fleet) = &seen.fleet {
            let departed = |name: &&String| {
                fleet.instance(name).is_none() && cluster.members.iter().all(|m| m.seat.name != **name)
            };
            conditions.extend(store.reports.keys().filter(departed).cloned().map(Condition::Departed));
        }
    } else {
        conditions.push(Condition::NoQuorum);
        let all_up = cluster.not_lost().filter(|member| member.role != Role::Learner).all(|member| {
            // A member that was removed exits, so it need not run. It must have its data, though, or it has not tried.
            let may_be_out = member.role.is_changing();
            if member.seat.name == seen.me.name {
                return seen.running.is_some() || may_be_out && now.has_whole_data();
            }
            // A node that has not yet taken its seat reports an empty directory where its volume is only late.
            let holds_it = |data: &Holding| matches!(data, Holding::Data { member: held, .. } if *held == member.id);
            now.fresh_report(&member.seat.name)
                .is_some_and(|it| !it.serving && (it.etcd_running || may_be_out && holds_it(&it.data)))
        });
        if all_up && !cluster.every_set_has_quorum(|member| !cluster.is_lost(member)) && cluster.quorum_possible() {
            conditions.push(Condition::Stalemate);
        }
    }
    conditions
}
