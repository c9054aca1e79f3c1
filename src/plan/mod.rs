//! The decisions. Nothing here does I/O, reads a clock or draws a random number: all of that is in the observation.
//!
//! `docs/design.md` has the safety argument that these rules carry out.

pub mod access;
mod action;
mod adoption;
mod alarms;
mod auxiliary;
mod backups;
mod conditions;
pub mod consistency;
mod defrag;
mod drills;
mod eco;
mod formation;
mod history;
mod impostors;
pub mod keys;
mod lag;
mod leadership;
mod lifecycle;
mod loss;
mod membership;
mod memory;
mod observation;
mod older_disks;
pub mod operator;
mod own_data;
mod recovery;
mod repair;
mod retention;
mod salvage;
#[cfg(test)]
mod scenes;
mod situation;
mod source;
mod terms;
pub mod timeline;
pub mod versions;
mod wait;

pub use action::{Action, Aside, Change, JournalEnd, Launch, Outcome, Salvage, Step, Task};
pub use auxiliary::has_retired;
pub use backups::Journaling;
pub use defrag::Window;
pub use eco::eco_instance;
pub use history::Relation;
pub use lag::{Audit, Backlog, allowance};
pub use lifecycle::Request;
pub use membership::MAX_VOTERS;
pub use memory::Memory;
pub use observation::{
    Alarm, AlarmKind, Contents, Disk, EtcdMember, Fact, Fate, Files, Fleet, ForeignData, Hook, Instance, Lifecycle,
    Listing, MemberList, Notices, Observation, Probe, Settings, StoreView, Stored, Strangers, Upkeep,
};
pub use retention::{Expiry, Keep};
pub use source::{journal_to_audit, journal_to_observe};
pub use wait::Wait;

use std::ops::ControlFlow;

use crate::cluster::{Cluster, Phase, Record, Report};
use situation::{Situation, Standing};

/// A rule either decides the step (`Break`) or leaves it to the rules after it, so `?` chains them in order.
type Rule = ControlFlow<Step>;

const PASS: Rule = ControlFlow::Continue(());

fn act(action: Action) -> Rule {
    ControlFlow::Break(Step::Act(action))
}

fn wait(reason: Wait) -> Rule {
    ControlFlow::Break(Step::Wait(reason))
}

fn exit(failure: Option<String>) -> Rule {
    ControlFlow::Break(Step::Exit(failure))
}

#[derive(Debug)]
pub struct Decision {
    pub step: Step,
    pub report: Report,
    /// The store is ours to write to, and its copy of the report differs.
    pub publish: bool,
    /// The node is a voter that means to stay. It is ready if it has a quorum as well.
    pub in_service: bool,
    pub requests: Vec<Request>,
    /// The journal to write whenever our etcd leads.
    pub journal: Option<Journaling>,
    pub backlog: Backlog,
}

impl Decision {
    /// Whether the next look can wait for `check-interval`.
    pub fn is_restful(&self) -> bool {
        // A lag is answered within seconds. One that outlasts the allowance may last for days.
        matches!(&self.step, Step::Wait(reason) if reason.is_restful())
            && !self.publish
            && self.requests.is_empty()
            && (!self.backlog.is_unusual || self.backlog.is_behind)
    }
}

/// Decides one step. `memory` must have taken note of this observation.
pub fn plan(seen: &Observation, memory: &Memory, settings: &Settings) -> Decision {
    let situation = Situation::new(seen, memory, settings);
    let step = rules(&situation).break_value().unwrap_or(Step::Wait(Wait::Healthy));
    let report = situation.report(&step);
    let foreign = situation.data().is_some() && situation.held.is_none();
    let publish = situation.may_write() && !foreign && situation.stored_report(&report.name) != Some(&report);
    let requests = lifecycle::requests(&situation, &step);
    Decision {
        step,
        report,
        publish,
        in_service: situation.in_service(),
        requests,
        journal: backups::journaling(&situation),
        backlog: lag::backlog(&situation),
    }
}

/// The cluster whose members an observation must ask: that of the newer of the stored record and the one we hold.
pub fn cluster_to_observe<'a>(
    stored: Option<&'a Record>,
    held: Option<&'a Record>,
    has_data: bool,
) -> Option<&'a Cluster> {
    let newest = match (stored, held) {
        (Some(stored), Some(held)) if stored.deployment != held.deployment => {
            if has_data {
                held
            } else {
                stored
            }
        }
        (Some(stored), Some(held)) if situation::age(held) > situation::age(stored) => held,
        _ => stored.or(held)?,
    };
    newest.cluster.as_ref()
}

fn rules(now: &Situation) -> Rule {
    if now.seen.stopping {
        return own_data::shut_down(now);
    }
    adoption::take_over_data(now)?;
    own_data::look_after(now)?;
    auxiliary::finish(now)?;
    leadership::place(now)?;
    history::check(now)?;
    match &now.standing {
        Standing::Unknown(reason) | Standing::OutOfScope(reason) => wait(reason.clone()),
        Standing::Doubted(store) => {
            adoption::before_first_boot(now, store)?;
            repair::replace_record(now, store)
        }
        Standing::Trusted(store, record) => follow(now, store, record),
    }
}

fn follow(now: &Situation, store: &StoreView, record: &Record) -> Rule {
    let Some(cluster) = &record.cluster else {
        return formation::form(now, store, record);
    };
    membership::keep_own_seat(now, record, cluster)?;
    loss::record_losses(now, record, cluster)?;
    if record.phase != Phase::Active {
        return recovery::rebuild(now, store, record, cluster);
    }
    impostors::record_them(now, record, cluster)?;
    access::remember_auth(now, store, record, cluster)?;
    access::keep_declared(now, record)?;
    consistency::check(now, record, cluster)?;
    history::answer(now, record, cluster)?;
    backups::keep_up(now, store, record, cluster)?;
    lag::take_over(now, cluster)?;
    drills::hold_when_due(now, store, record, cluster)?;
    membership::copy_from_etcd(now, record, cluster)?;
    recovery::answer_operator(now, store, record, cluster)?;
    if now.seen.quorum.is_some() {
        // Also during a pause, in which a member that had left service for it comes back.
        defrag::tend(now, record, cluster)?;
    }
    if record.paused {
        consistency::report_split(now)?;
        history::report(now)?;
        return wait(Wait::Paused);
    }
    let Some(quorum) = &now.seen.quorum else { return recovery::without_quorum(now, record, cluster) };
    alarms::answer(now, quorum)?;
    auxiliary::retire_when_due(now, record, cluster)?;
    membership::maintain(now, record, cluster, quorum)?;
    alarms::report(now)?;
    history::report(now)?;
    lag::report(now)?;
    auxiliary::report(now, record, cluster)
}
