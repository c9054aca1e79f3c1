//! What a node keeps beside etcd's data, so that it can restart without the cloud or the store.

use serde::{Deserialize, Serialize};

use super::{Generation, Id, Record, Seat, Version, format::Versioned};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalState {
    /// The node that wrote this. Another name means that the disk has come from another instance.
    pub owner: Seat,
    /// The newest record that it saw.
    pub record: Record,
    pub data: Option<OwnData>,
}

impl Versioned for LocalState {
    const NEWEST: u32 = Record::NEWEST;

    fn format(&self) -> u32 {
        self.record.format()
    }
}

/// Whose data `member/` is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnData {
    pub generation: Generation,
    pub cluster: Id,
    pub member: Id,
    /// Built for a claim that is not known to be committed. It has never served.
    pub provisional: bool,
    /// The minor version of the etcd that last ran on it: 6 for 3.6. None: it has not run yet.
    pub etcd_minor: Option<u32>,
    /// The oldest etcd among the members, when all of them last answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oldest_etcd: Option<Version>,
    /// Why it has stopped for good.
    pub retired: Option<String>,
    pub uploaded: bool,
    /// That upload had every write in its log.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uploaded_whole: bool,
}

/// How far data had come that was set aside without an upload. It lies beside that data.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reached {
    pub generation: Generation,
    pub revision: i64,
}

impl Versioned for Reached {}

impl OwnData {
    pub fn new(generation: Generation, cluster: Id, member: Id) -> OwnData {
        OwnData {
            generation,
            cluster,
            member,
            provisional: false,
            etcd_minor: None,
            oldest_etcd: None,
            retired: None,
            uploaded: false,
            uploaded_whole: false,
        }
    }
}
