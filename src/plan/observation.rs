//! All that the planner knows of the world.
//!
//! The order of reading is part of the safety argument: reports, then backups, then the record, then the journal,
//! then etcd. So a record is at least as new as any report or snapshot, and a member list at least as new as all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Keep, Task, Window};
use crate::cluster::{
    Catalog, Endpoint, Id, LocalState, LogEnd, Position, Reached, Record, Report, Scope, Seat, Tail, Version,
};

/// A fact, or why it is unknown. Absence is a known fact, and lives inside `T`.
pub type Fact<T> = Result<T, String>;

#[derive(Clone, Debug)]
pub struct Settings {
    pub check_interval: Duration,
    pub unhealthy_member_ttl: Duration,
    pub snapshot_interval: Duration,
    pub snapshot_ttl: Duration,
    pub keep: Keep,
    /// Zero: no journal.
    pub journal_interval: Duration,
    /// Zero: no drills.
    pub verify_interval: Duration,
    pub recovery_wait: Duration,
    pub manual_recovery: bool,
    pub etcd: Version,
    pub defrag_is_safe: bool,
    pub upkeep: Upkeep,
    pub quota: i64,
    pub largest_request: i64,
    /// `init-acl` is set.
    pub declares_users: bool,
    /// The user that this supervisor's certificate names, where etcd looks at that.
    pub user: Option<String>,
    pub replace_unhealthy: bool,
    /// `join` is set.
    pub joins: bool,
    pub auxiliary_threshold: usize,
    pub has_auxiliary_gate: bool,
}

impl Settings {
    pub fn has_journal(&self) -> bool {
        !self.journal_interval.is_zero()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Upkeep {
    /// In bytes that can be freed. Zero: only when the quota is full.
    pub defrag_threshold: u64,
    pub defrag_window: Option<Window>,
    pub defrag_drain: Duration,
    pub compact_when_full: bool,
    pub corruption_checks: bool,
}

#[derive(Clone, Debug)]
pub struct Observation {
    /// Since the supervisor started. Every timeout is measured with this, never with `time`.
    pub uptime: Duration,
    pub time: Timestamp,
    pub random: Id,
    pub me: Seat,
    pub boot: Id,
    /// The supervisor has been told to stop.
    pub stopping: bool,
    pub scope: Fact<Scope>,
    pub fleet: Fact<Fleet>,
    pub notices: Notices,
    pub store: Fact<StoreView>,
    /// The backups of `recovery.restore-from`. None: not configured.
    pub external: Option<Fact<Catalog>>,
    /// The end of the journal: as the leader writes it, or as listed for `journal_to_observe`. None: neither.
    pub tail: Option<Fact<Arc<Tail>>>,
    /// The running generation's journal after its newest snapshot, if this look has listed it. It was listed before
    /// etcd was asked.
    pub audit: Option<Fact<Arc<Tail>>>,
    /// The leader's supervisor says that it is taking a snapshot, or would take one for a lag.
    pub leader_can_mend: bool,
    pub disk: Fact<Disk>,
    /// What `member/` holds, if it is whole and readable and our etcd is stopped.
    pub contents: Option<Contents>,
    pub strangers: Strangers,
    /// The member id that our etcd child runs as.
    pub running: Option<Id>,
    pub task: Option<Task>,
    /// The members of the generation that answer, by id.
    pub probes: BTreeMap<Id, Probe>,
    /// The member list of a member that has just answered a linearizable read: ours, if it does.
    pub quorum: Option<MemberList>,
    /// Without a quorum: the list as far as our own etcd has applied it.
    pub applied: Option<MemberList>,
    /// The members under whose ids another cluster answers. `Memory::screen` has taken them out of the above.
    pub impostors: BTreeSet<Id>,
    /// Whether our etcd has auth on, if it has shown that.
    pub auth_on: Option<bool>,
    /// What the other supervisors that answer say on `/status`, by name.
    pub live: BTreeMap<String, Report>,
}

/// A stopped member's files.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Contents {
    pub cluster: Id,
    pub member: Id,
    /// The database has applied this revision.
    pub applied_revision: i64,
    /// Its whole log cannot lead beyond this one.
    pub highest_revision: i64,
    pub log_end: LogEnd,
    /// The log goes on after the last entry that the member knew to be committed.
    pub has_tail: bool,
}

/// What there is to adopt.
#[derive(Clone, Debug, Default)]
pub struct Strangers {
    /// What `member/` says of itself, if it is whole and there is no local state.
    pub data: Option<Fact<ForeignData>>,
    /// With neither: a folder in the data directory that holds the data of an etcd without a supervisor.
    pub data_below: Option<String>,
    /// While no record names a cluster: the id of the one that our etcd, or else `join`, leads to. The probes and the
    /// quorum are then of its members.
    pub cluster: Option<Fact<Id>>,
}

#[derive(Clone, Debug)]
pub struct ForeignData {
    pub cluster: Id,
    pub member: Id,
    /// Of the version that its cluster spoke.
    pub minor: Option<u32>,
    /// Empty if the database does not list the member yet.
    pub peer_urls: Vec<String>,
    pub is_alone: bool,
    pub size: i64,
}

/// What the cloud last said of this instance. It holds while the fleet is unknown, since the clock runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Notices {
    pub hook: Option<Hook>,
    /// It is a spot instance with two minutes left.
    pub interruption: bool,
}

impl Notices {
    pub fn disk_is_doomed(self) -> bool {
        self.interruption || self.hook == Some(Hook::Terminate)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fleet {
    pub desired: usize,
    pub instances: Vec<Instance>,
    /// The members' instances that the cloud no longer runs. Static hosts have no fate.
    pub fates: BTreeMap<String, Fate>,
    /// Instances that wait in our terminate hook, and no longer run to complete it.
    pub halted_in_hook: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub name: String,
    /// None until the cloud shows it running.
    pub endpoint: Option<Endpoint>,
    pub listing: Listing,
    pub lifecycle: Lifecycle,
    pub auxiliary: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "aws"), allow(dead_code, reason = "only a group has hooks"))]
pub enum Lifecycle {
    Settled,
    /// The group is launching or replacing it, or is about to.
    Changing,
    /// The group waits for a supervisor's word.
    InHook(Hook),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(not(feature = "aws"), allow(dead_code, reason = "only a group has hooks"))]
pub enum Hook {
    Launch,
    Terminate,
    /// On the way into a warm pool, a new instance waits in the launch hook and an old one in the terminate hook.
    WarmPool,
}

impl std::fmt::Display for Hook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Hook::Launch => "launch",
            Hook::Terminate => "terminate",
            Hook::WarmPool => "warm pool's",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Wanted,
    /// On its way out of the group, or out of the static list.
    Excluded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Terminated,
    /// The cloud knows no such instance, which for a while may only mean a stale reply.
    Forgotten,
}

impl Fleet {
    pub fn instance(&self, name: &str) -> Option<&Instance> {
        self.instances.iter().find(|instance| instance.name == name)
    }

    pub fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.instances.iter().filter_map(|instance| instance.endpoint.as_ref())
    }

    pub fn wanted(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| instance.listing == Listing::Wanted)
    }
}

#[derive(Clone, Debug)]
pub struct StoreView {
    pub reports: BTreeMap<String, Report>,
    pub catalog: Catalog,
    pub record: Stored,
    /// When a report or a backup was last written, by the store's own clock.
    pub last_written: Option<Timestamp>,
    /// The newest generation's copy of the record, unless it is garbled. Read only when `needs_evidence`.
    pub record_copy: Option<Record>,
    /// Whether `history/` or `journal/` has entries. Read only when `needs_evidence`.
    pub has_history: bool,
    /// The node that stored ECO's last snapshot here, or elsewhere in the bucket. Read only while the store is unused.
    pub eco_writer: Option<String>,
}

impl StoreView {
    /// The deployment that the store belongs to, once one has been formed in it.
    pub fn deployment(&self) -> Option<Id> {
        let formed = self.record.valid().filter(|record| record.cluster.is_some());
        self.record_copy.as_ref().or(formed).map(|record| record.deployment)
    }

    /// Whether the record is missing, garbled or older than the backups.
    pub fn needs_evidence(&self) -> bool {
        let backed_up = self.catalog.newest_generation().map_or(0, |generation| generation.number);
        self.record.valid().is_none_or(|record| record.generation_number() < backed_up)
    }
}

#[derive(Clone, Debug)]
pub enum Stored {
    Absent,
    Garbled,
    Valid(Box<Record>),
}

impl Stored {
    pub fn valid(&self) -> Option<&Record> {
        match self {
            Stored::Valid(record) => Some(record),
            Stored::Absent | Stored::Garbled => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Disk {
    pub state: Option<LocalState>,
    pub files: Files,
    /// The data that is set aside to go once it is no longer needed. None: the store has that one.
    pub aside: Vec<Option<Reached>>,
}

/// What `member/` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Files {
    Missing,
    /// A database without its log, or the reverse. etcd would start on that, having forgotten its votes.
    Partial,
    Whole,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Probe {
    pub leader: Option<Id>,
    pub term: u64,
    pub applied_index: u64,
    pub revision: i64,
    pub database_size: i64,
    pub database_in_use: i64,
    pub version: Option<Version>,
    /// The minor version that `etcdctl downgrade enable` has opened the cluster to.
    pub downgrade_to: Option<u32>,
    /// The whole cluster's, as far as this member has applied them.
    pub alarms: Vec<Alarm>,
}

impl Probe {
    pub fn is_a_third_free(&self) -> bool {
        self.database_size - self.database_in_use >= self.database_size / 3
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Alarm {
    pub kind: AlarmKind,
    pub member: Id,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AlarmKind {
    NoSpace,
    Corrupt,
}

impl AlarmKind {
    pub const ALL: [AlarmKind; 2] = [AlarmKind::NoSpace, AlarmKind::Corrupt];

    /// As etcd spells it.
    pub fn name(self) -> &'static str {
        match self {
            AlarmKind::NoSpace => "NOSPACE",
            AlarmKind::Corrupt => "CORRUPT",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemberList {
    /// The member that gave it.
    pub from: Id,
    /// What that member had applied just before.
    pub applied_index: u64,
    pub revision: i64,
    pub members: Vec<EtcdMember>,
    /// None if etcd did not tell.
    pub position: Option<Position>,
}

impl MemberList {
    pub fn member(&self, id: Id) -> Option<&EtcdMember> {
        self.members.iter().find(|member| member.id == id)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct EtcdMember {
    pub id: Id,
    /// Empty until the member has started.
    pub name: String,
    pub peer_url: String,
    /// As far as its URLs tell.
    pub endpoint: Endpoint,
    pub learner: bool,
}

impl EtcdMember {
    pub fn has_plain_peer(&self) -> bool {
        self.peer_url.starts_with("http://")
    }
}
