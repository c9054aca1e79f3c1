//! What is asked of the Auto Scaling group: to go on with an instance, to keep waiting for it, or to replace it.

use std::fmt;
use std::time::Duration;

use super::conditions::Condition;
use super::situation::Situation;
use super::{Action, Fleet, Hook, Instance, Lifecycle, MAX_VOTERS, Step, Wait};
use crate::cluster::{Cluster, Phase, Record, Role};

/// A node that keeps starting over looks busy, so its time in the launch hook beside a serving cluster is limited.
const LONGEST_JOIN: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Request {
    /// Of this instance's own hook.
    Heartbeat(Hook),
    Complete {
        instance: String,
        hook: Hook,
    },
    MarkUnhealthy {
        instance: String,
    },
}

impl Request {
    pub fn label(&self) -> &'static str {
        match self {
            Request::Heartbeat(_) => "hook-heartbeat",
            Request::Complete { .. } => "complete-hook",
            Request::MarkUnhealthy { .. } => "mark-unhealthy",
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Request::Heartbeat(hook) => write!(f, "keeping the {hook} hook alive"),
            Request::Complete { instance, hook } => write!(f, "completing the {hook} hook of {instance}"),
            Request::MarkUnhealthy { instance } => write!(f, "marking {instance} unhealthy, since it stays broken"),
        }
    }
}

/// These go beside the step, since a hook must be kept alive whatever else the node does.
pub(super) fn requests(now: &Situation, step: &Step) -> Vec<Request> {
    let mut requests = Vec::from_iter(own_hook(now, step));
    let record = now.trusted().filter(|record| !record.paused && !now.seen.stopping);
    if let (Ok(fleet), Some(record)) = (&now.seen.fleet, record) {
        // Waiting for the hook's timeout would only delay the proof of their loss.
        let halted = fleet.halted_in_hook.iter().filter(|name| **name != now.seen.me.name);
        requests.extend(halted.map(|name| Request::Complete { instance: name.clone(), hook: Hook::Terminate }));
        requests.extend(replacement(now, fleet, record));
    }
    requests
}

fn own_hook(now: &Situation, step: &Step) -> Option<Request> {
    let hook = now.seen.notices.hook?;
    // Nobody is given up over a cluster that is down: its replacement could only wait too.
    let is_worth_waiting_for = !others_serve(now) || !is_own_fault(now, step);
    let (is_done, goes_on) = match hook {
        Hook::Launch => {
            (is_caught_up_voter(now), is_worth_waiting_for && now.memory.held(&Condition::Outside) < LONGEST_JOIN)
        }
        // While its etcd runs, the quorum may depend on it.
        Hook::Terminate | Hook::WarmPool => (is_out(now), is_worth_waiting_for || now.seen.running.is_some()),
    };
    let complete = is_done.then(|| Request::Complete { instance: now.seen.me.name.clone(), hook });
    complete.or(goes_on.then_some(Request::Heartbeat(hook)))
}

fn others_serve(now: &Situation) -> bool {
    now.seen.quorum.is_some() || now.seen.live.values().any(|report| report.serving)
}

/// Beside a cluster that serves, these mean that something is wrong with this node.
fn is_own_fault(now: &Situation, step: &Step) -> bool {
    match step {
        Step::Act(Action::StartEtcd(_)) => now.memory.etcd_failure().is_some(),
        Step::Wait(reason) => matches!(
            reason,
            Wait::BackingOff { .. }
                | Wait::Disk(_)
                | Wait::Mount { .. }
                | Wait::Store(_)
                | Wait::OutOfScope { .. }
                | Wait::SeparateStores(_)
                | Wait::NoQuorum { .. }
                | Wait::Version(_)
                | Wait::PeerScheme { .. }
                | Wait::Left
        ),
        Step::Act(_) | Step::Exit(_) => false,
    }
}

fn cluster<'a>(now: &Situation<'a>) -> Option<&'a Cluster> {
    now.newest_record()?.cluster.as_ref()
}

/// A linearizable read shows that it has applied everything.
fn is_caught_up_voter(now: &Situation) -> bool {
    let member = cluster(now).and_then(|cluster| now.own_member(cluster));
    member.is_some_and(|member| member.role == Role::Voter) && now.in_service() && now.is_serving()
}

/// A doomed node sets its data aside only once a quorum or the store has it, or it is beyond use. What was built for a
/// claim is a copy of a backup.
fn is_out(now: &Situation) -> bool {
    now.seen.running.is_none()
        && now.seen.disk.is_ok()
        && now.data().is_none_or(|data| data.provisional)
        && now.missing_mount().is_none()
        && cluster(now).is_none_or(|cluster| now.seated_here(cluster).is_none())
}

pub(super) fn conditions(now: &Situation) -> Vec<Condition> {
    let is_paused = now.newest_record().is_some_and(|record| record.paused);
    let outside = (others_serve(now) && !is_paused && !is_caught_up_voter(now)).then_some(Condition::Outside);
    let judged = now.trusted().zip(now.seen.fleet.as_ref().ok());
    let broken = judged.into_iter().flat_map(|(record, fleet)| broken(now, fleet, record));
    broken.map(|instance| Condition::Broken(instance.name.clone())).chain(outside).collect()
}

/// The instances that should be healthy voters, are not, and have nobody to wait for. Only a leader judges that.
fn broken<'a>(now: &Situation, fleet: &'a Fleet, record: &Record) -> Vec<&'a Instance> {
    let judges = now.settings.replace_unhealthy && now.leads() && record.phase == Phase::Active && !record.paused;
    let Some(cluster) = record.cluster.as_ref().filter(|_| judges) else { return Vec::new() };
    let is_healthy_voter =
        |name: &str| cluster.with_role(Role::Voter).any(|member| member.seat.name == name && now.is_healthy(member.id));
    if fleet.wanted().filter(|instance| is_healthy_voter(&instance.name)).count() >= fleet.desired.min(MAX_VOTERS) {
        return Vec::new();
    }
    // Whoever is not a healthy voter holds up every join. One that is dead will be removed, and judged then.
    let unsettled = cluster.members.iter().map(|member| &member.seat.name).filter(|name| !is_healthy_voter(name));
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

/// One at a time: only while the group is whole and at rest. It has been removed first, so the quorum does not need it.
fn replacement(now: &Situation, fleet: &Fleet, record: &Record) -> Option<Request> {
    let at_rest = fleet.instances.iter().all(|instance| instance.lifecycle == Lifecycle::Settled)
        && fleet.wanted().count() >= fleet.desired;
    let broken_for = |instance: &Instance| now.memory.held(&Condition::Broken(instance.name.clone()));
    // Always the same one, for as long as a stale list hides that it has been marked.
    let worst = broken(now, fleet, record).into_iter().max_by_key(|instance| (broken_for(instance), &instance.name))?;
    let is_member = record.members().iter().any(|member| member.seat.name == worst.name);
    let is_due = broken_for(worst) >= now.settings.unhealthy_member_ttl * 2;
    (at_rest && is_due && !is_member).then(|| Request::MarkUnhealthy { instance: worst.name.clone() })
}
