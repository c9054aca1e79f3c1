//! The Auto Scaling group: when an instance's lifecycle hook is kept alive or completed, and when it is replaced.

use std::time::Duration;

use crate::model::{Action, Fleet, Hook, Instance, Lifecycle, MAX_VOTERS, Phase, Record, Request, Role, Step, Wait};
use crate::plan::shared::{Condition, Situation};
use crate::plan::upkeep::consistency::Consistency;
use crate::plan::upkeep::service::is_in_service;

/// A node that keeps starting over looks busy, so its time in the launch hook beside a serving cluster is limited.
const LONGEST_JOIN: Duration = Duration::from_secs(3600);

pub fn conditions(situation: &Situation, consistency: &Consistency) -> Vec<Condition> {
    let is_paused = situation.newest_record().is_some_and(|record| record.paused);
    let outside = (others_serve(situation) && !is_paused && !is_caught_up_voter(situation, consistency))
        .then_some(Condition::Outside);
    let judged = situation.trusted().zip(situation.seen.fleet.as_ref().ok());
    let broken = judged.into_iter().flat_map(|(record, fleet)| broken(situation, fleet, record));
    broken.map(|instance| Condition::Broken(instance.name.clone())).chain(outside).collect()
}

/// The requests go beside the step, since a hook must be kept alive whatever else the node does.
pub fn requests(situation: &Situation, consistency: &Consistency, step: &Step) -> Vec<Request> {
    let mut requests = Vec::from_iter(own_hook(situation, consistency, step));
    let record = situation.trusted().filter(|record| !record.paused && !situation.seen.stopping);
    if let (Ok(fleet), Some(record)) = (&situation.seen.fleet, record) {
        // Waiting for the hook's timeout would only delay the proof of their loss.
        let halted = fleet.halted_in_hook.iter().filter(|name| **name != situation.seen.me.name);
        requests.extend(halted.map(|name| Request::Complete { instance: name.clone(), hook: Hook::Terminate }));
        requests.extend(replacement(situation, fleet, record));
    }
    requests
}

fn own_hook(situation: &Situation, consistency: &Consistency, step: &Step) -> Option<Request> {
    let hook = situation.seen.notices.hook?;
    // Nobody is given up over a cluster that is down: its replacement could only wait too.
    let is_worth_waiting_for = !others_serve(situation) || !is_own_fault(situation, step);
    let (is_done, goes_on) = match hook {
        Hook::Launch => (
            is_caught_up_voter(situation, consistency),
            is_worth_waiting_for && situation.timers.true_for(&Condition::Outside) < LONGEST_JOIN,
        ),
        // While its etcd runs, the quorum may depend on it.
        Hook::Terminate | Hook::WarmPool => {
            (is_out(situation), is_worth_waiting_for || situation.seen.running.is_some())
        }
    };
    let complete = is_done.then(|| Request::Complete { instance: situation.seen.me.name.clone(), hook });
    complete.or(goes_on.then_some(Request::Heartbeat(hook)))
}

fn others_serve(situation: &Situation) -> bool {
    situation.seen.quorum.is_some() || situation.seen.live_reports.values().any(|report| report.serving)
}

/// Whether, beside a cluster that serves, the step means that something is wrong with this node.
fn is_own_fault(situation: &Situation, step: &Step) -> bool {
    match step {
        Step::Act(Action::StartEtcd(_)) => situation.retries.etcd_failure().is_some(),
        Step::Wait(reason) => matches!(
            reason,
            Wait::BackingOff { .. }
                | Wait::Disk(_)
                | Wait::Mount { .. }
                | Wait::Unfit(_)
                | Wait::Store(_)
                | Wait::OutOfScope { .. }
                | Wait::SeparateStores(_)
                | Wait::NoQuorum { .. }
                | Wait::VersionMismatch(_)
                | Wait::PeerScheme { .. }
                | Wait::Left
                | Wait::CannotJoin(_)
        ),
        Step::Act(_) | Step::Exit(_) => false,
    }
}

/// A linearizable read shows that our member has applied everything.
fn is_caught_up_voter(situation: &Situation, consistency: &Consistency) -> bool {
    let member = situation.newest_cluster().and_then(|cluster| situation.own_member(cluster));
    member.is_some_and(|member| member.role == Role::Voter)
        && is_in_service(situation, consistency)
        && situation.is_serving()
}

/// Whether this instance can be terminated without a loss. A doomed node sets its data aside only once a quorum or the
/// store has it, or it is beyond use. What was built for a claim is a copy of a backup.
fn is_out(situation: &Situation) -> bool {
    situation.seen.running.is_none()
        && situation.seen.disk.is_ok()
        && situation.data().is_none_or(|data| data.provisional)
        && situation.missing_mount().is_none()
        && situation.newest_cluster().is_none_or(|cluster| situation.member_here(cluster).is_none())
}

/// The instances that should be healthy voters, are not, and have nobody to wait for. Only a leader judges that.
fn broken<'a>(situation: &Situation, fleet: &'a Fleet, record: &Record) -> Vec<&'a Instance> {
    let judges =
        situation.settings.replace_unhealthy && situation.leads() && record.phase == Phase::Active && !record.paused;
    let Some(cluster) = record.cluster.as_ref().filter(|_| judges) else { return Vec::new() };
    let is_healthy_voter = |name: &str| {
        cluster.with_role(Role::Voter).any(|member| member.node.name == name && situation.is_healthy(member.id))
    };
    if fleet.wanted().filter(|instance| is_healthy_voter(&instance.name)).count() >= fleet.desired.min(MAX_VOTERS) {
        return Vec::new();
    }
    // Whoever is not a healthy voter holds up every join. One that is dead will be removed, and judged then.
    let unsettled = cluster.members.iter().map(|member| &member.node.name).filter(|name| !is_healthy_voter(name));
    let has_to_wait =
        |name: &String| unsettled.clone().next().is_some() && unsettled.clone().all(|other| other != name);
    let is_broken = |instance: &&Instance| {
        instance.lifecycle == Lifecycle::Settled
            && !is_healthy_voter(&instance.name)
            && !record.dismissed.contains(&instance.name)
            && !has_to_wait(&instance.name)
    };
    fleet.wanted().filter(is_broken).collect()
}

/// Instances are replaced one at a time, while the group is whole and at rest. Each has been removed first, so the
/// quorum does not need it.
fn replacement(situation: &Situation, fleet: &Fleet, record: &Record) -> Option<Request> {
    let at_rest = fleet.instances.iter().all(|instance| instance.lifecycle == Lifecycle::Settled)
        && fleet.wanted().count() >= fleet.desired;
    let broken_for = |instance: &Instance| situation.timers.true_for(&Condition::Broken(instance.name.clone()));
    // Always the same instance, for as long as a stale list hides that it has been marked.
    let worst =
        broken(situation, fleet, record).into_iter().max_by_key(|instance| (broken_for(instance), &instance.name))?;
    let is_member = record.members().iter().any(|member| member.node.name == worst.name);
    let is_due = broken_for(worst) >= situation.settings.unhealthy_member_ttl * 2;
    (at_rest && is_due && !is_member).then(|| Request::MarkUnhealthy { instance: worst.name.clone() })
}
