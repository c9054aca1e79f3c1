//! What the planner can ask for. Each action is safe to repeat and safe to be killed in.

use std::collections::BTreeSet;
use std::fmt;

use super::access::Access;
use super::consistency::Hashes;
use super::{Alarm, EtcdMember, Expiry, Wait};
use crate::cluster::{
    Cause, Claim, Endpoint, Generation, Id, LocalState, Reached, Record, RestoreRequest, Snapshot, WriteTime,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Act(Action),
    Wait(Wait),
    /// The supervisor is done; with a message, it has failed.
    Exit(Option<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Replace the record that was observed, if it is still there.
    Swap(Box<Record>),
    /// Keep a copy of the record beside the generation's backups, which marks the generation as committed.
    CopyRecord(Box<Record>),
    SaveState(Box<LocalState>),
    StartEtcd(Launch),
    StopEtcd,
    /// Ask the member at this endpoint for a change.
    Ask(Endpoint, Change),
    /// Move `member/` out of the way, then note in the local state that there is no data.
    SetAside(Aside),
    DeleteAside,
    /// Move what was set aside to where only a person deletes it.
    KeepAside,
    /// Run a task beside the loop, in place of any that is running.
    Begin(Task),
}

/// What becomes of data that is set aside.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aside {
    /// Nothing else is known to hold it, so it is never deleted.
    Keep,
    /// The store has it.
    Stored,
    /// It is deleted only if the store or a quorum has come as far by then.
    UntilReplaced(Reached),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Salvage {
    pub generation: Generation,
    /// Apply the log to its last entry, and not only as far as it is known to be committed.
    pub with_tail: bool,
    /// Why the generation is ending, or must end.
    pub cause: Option<Cause>,
    /// This member was serving when it found another history in the store.
    pub is_witness: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub generation: Generation,
    pub member: Id,
    /// For a learner's first start, on an empty directory: the cluster that it joins.
    pub join: Option<Vec<EtcdMember>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Add this node.
    AddLearner,
    Promote(Id),
    Remove(Id),
    /// Give the member this node's peer URL.
    UpdatePeerUrl(Id),
    MoveLeader(Id),
    /// The same, asked for by the heir, since the leader does not back up.
    TakeLeadership(Id),
    Disarm(Alarm),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    /// Upload a snapshot of our running etcd, then refresh the copy of this record.
    Snapshot(Generation, Box<Record>),
    /// Upload what our stopped etcd's files hold, unless the store has it.
    Salvage(Salvage),
    /// Find out whether the generation's backups are a past of what our running etcd holds.
    CheckHistory {
        generation: Generation,
        term: u64,
    },
    /// Find out whether this node may write backups.
    ProbeStore,
    /// Find out whether etcd fails on a private copy of our data too.
    CheckData,
    /// Build the claim's data directory, upload it as the first snapshot, and install it as provisional.
    Build(Box<Claim>, Box<Record>, Access),
    /// Restore the requested snapshot in private, and throw the result away.
    Rehearse(Box<RestoreRequest>, Access),
    /// Apply `init-acl` to our running etcd.
    DeclareUsers {
        supervisors: BTreeSet<String>,
        /// The generation, and how far its users had come when this was planned.
        at: (u32, u64),
    },
    Verify(Snapshot),
    /// Restore the generation's newest backup in private, compare it with our etcd, and store the verdict.
    Drill(Generation),
    Expire(Expiry),
    /// Hash these members' keys, after these corruption alarms were seen.
    Compare(Vec<(Id, Endpoint)>, BTreeSet<Alarm>),
    /// Drop the history before this revision.
    Compact(i64),
    Defragment,
    /// Run `auxiliary-gate`.
    Gate,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    Compared(Hashes),
    /// A generation is built, and this is when the last write in it was made.
    Built(Option<WriteTime>),
    /// The data is uploaded, but the generation's backups do not have every write in it.
    SalvagedInPart,
    /// Our etcd's data is not the history that the store holds, as this evidence shows.
    OtherHistory(String),
    /// The snapshot or data that the task read is damaged. Trying again would not help.
    Damaged(String),
    /// A build's source may be sound, but the snapshot that it takes the users from is damaged.
    UsersDamaged(String),
    /// The snapshot is sound, and the journal after it can be replayed only this far.
    JournalEnds(JournalEnd),
    /// The gate is closed, which is no failure.
    Declined(String),
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the journal ends at revision {revision}: {why}")]
pub struct JournalEnd {
    pub revision: i64,
    pub why: String,
}

impl Task {
    pub const SNAPSHOT: &str = "snapshot";
    pub const CHECK_HISTORY: &str = "check-history";
    pub const SALVAGE: &str = "salvage";

    /// Whether it works on `member/`, so that nothing else may.
    pub fn is_exclusive(&self) -> bool {
        matches!(self, Task::Salvage(_) | Task::CheckData | Task::Build(..))
    }

    /// Whether it can wait while the backups are seen to.
    pub(super) fn can_give_way(&self) -> bool {
        matches!(self, Task::Verify(_) | Task::Expire(_) | Task::Drill(_))
    }

    pub fn label(&self) -> &'static str {
        match self {
            Task::Snapshot(..) => Task::SNAPSHOT,
            Task::Salvage(_) => Task::SALVAGE,
            Task::CheckHistory { .. } => Task::CHECK_HISTORY,
            Task::ProbeStore => "probe-store",
            Task::CheckData => "check-data",
            Task::Build(..) => "build",
            Task::Rehearse(..) => "rehearse",
            Task::DeclareUsers { .. } => "declare-users",
            Task::Verify(_) => "verify",
            Task::Drill(_) => "drill",
            Task::Expire(_) => "expire",
            Task::Compare(..) => "compare",
            Task::Compact(_) => "compact",
            Task::Defragment => "defragment",
            Task::Gate => "run-gate",
        }
    }
}

impl Action {
    pub const COPY_RECORD: &str = "copy-record";

    pub fn label(&self) -> &'static str {
        match self {
            Action::Swap(_) => "swap-record",
            Action::CopyRecord(_) => Action::COPY_RECORD,
            Action::SaveState(_) => "save-state",
            Action::StartEtcd(_) => "start-etcd",
            Action::StopEtcd => "stop-etcd",
            Action::Ask(_, Change::AddLearner) => "add-learner",
            Action::Ask(_, Change::Promote(_)) => "promote",
            Action::Ask(_, Change::Remove(_)) => "remove-member",
            Action::Ask(_, Change::UpdatePeerUrl(_)) => "update-peer-url",
            Action::Ask(_, Change::MoveLeader(_)) => "move-leader",
            Action::Ask(_, Change::TakeLeadership(_)) => "take-leadership",
            Action::Ask(_, Change::Disarm(_)) => "disarm",
            Action::SetAside(_) => "set-aside",
            Action::KeepAside => "keep-aside",
            Action::DeleteAside => "delete-aside",
            Action::Begin(task) => task.label(),
        }
    }
}

impl Step {
    pub fn label(&self) -> &'static str {
        match self {
            Step::Act(action) => action.label(),
            Step::Wait(reason) => reason.label(),
            Step::Exit(_) => "exit",
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Act(action) => action.fmt(f),
            Step::Wait(reason) => reason.fmt(f),
            Step::Exit(failure) => f.write_str(failure.as_deref().unwrap_or("stopped")),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Action::Swap(record) => write!(f, "recording: {}", record.event.text),
            Action::CopyRecord(_) => write!(f, "copying the record beside the backups"),
            Action::SaveState(_) => write!(f, "saving the local state"),
            Action::StartEtcd(Launch { generation, member, .. }) => {
                write!(f, "starting etcd as member {member} of generation {}", generation.number)
            }
            Action::StopEtcd => write!(f, "stopping etcd"),
            Action::Ask(_, Change::AddLearner) => write!(f, "asking etcd to add this node as a learner"),
            Action::Ask(_, Change::Promote(id)) => write!(f, "asking etcd to promote {id}"),
            Action::Ask(_, Change::Remove(id)) => write!(f, "asking etcd to remove {id}"),
            Action::Ask(_, Change::UpdatePeerUrl(id)) => write!(f, "telling etcd the new address of {id}"),
            Action::Ask(_, Change::MoveLeader(id)) => write!(f, "handing the leadership to {id}"),
            Action::Ask(_, Change::TakeLeadership(_)) => {
                write!(f, "taking the leadership, since the backups lag and this node can write them")
            }
            Action::Ask(_, Change::Disarm(Alarm { kind, member })) => {
                write!(f, "lifting the {} alarm of {member}", kind.name())
            }
            Action::SetAside(Aside::Keep) => {
                write!(f, "setting the old data aside to keep: the store does not have it")
            }
            Action::SetAside(_) => write!(f, "setting the old data aside"),
            Action::KeepAside => {
                write!(f, "keeping the old data in warden/kept: it may hold writes that the cluster and the store lack")
            }
            Action::DeleteAside => write!(f, "deleting the data that was set aside"),
            Action::Begin(task) => task.fmt(f),
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Task::Snapshot(..) => write!(f, "taking a snapshot"),
            Task::Salvage(Salvage { generation, .. }) => {
                write!(f, "uploading this node's data of generation {}", generation.number)
            }
            Task::CheckHistory { .. } => write!(f, "checking that the backups are of this cluster's history"),
            Task::ProbeStore => write!(f, "trying whether this node can write backups"),
            Task::CheckData => write!(f, "checking the data on a private copy, since etcd keeps failing"),
            Task::Build(claim, ..) => write!(f, "building generation {}", claim.generation.number),
            Task::DeclareUsers { .. } => write!(f, "applying init-acl"),
            Task::Rehearse(request, _) => write!(f, "checking that {} restores", request.backup),
            Task::Verify(snapshot) => write!(f, "verifying {}", snapshot.name),
            Task::Compare(..) => write!(f, "comparing the members' data"),
            Task::Compact(revision) => {
                write!(f, "dropping the history before revision {revision}, since the quota is full")
            }
            Task::Defragment => write!(f, "defragmenting"),
            Task::Gate => write!(f, "running auxiliary-gate"),
            Task::Drill(_) => write!(f, "restoring the newest backup in private, as a drill"),
            Task::Expire(expiry) => {
                write!(f, "deleting {} expired snapshots, and what else has expired", expiry.snapshots.len())
            }
        }
    }
}
