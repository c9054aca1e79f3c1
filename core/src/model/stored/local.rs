//! What a node keeps beside etcd's data, so that it can restart without the cloud or the store.

use serde::{Deserialize, Serialize};

use super::{EtcdVersion, Generation, Id, Node, Record, format::Versioned};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalState {
    /// The node that wrote this state. Another name means that the disk has come from another instance.
    pub owner: Node,
    /// The newest record that the node has seen.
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
    /// The data was built for a claim that is not known to be committed. It has never served.
    pub provisional: bool,
    /// The minor version of the etcd that last ran on the data, such as 6 for 3.6, if any has.
    pub etcd_minor: Option<u32>,
    /// The oldest etcd among the members, when all of them last answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub oldest_etcd: Option<EtcdVersion>,
    /// Why the member has stopped for good, if it has.
    #[serde(rename = "retired")]
    pub stopped_for_good: Option<String>,
    /// The last upload of the data is done.
    pub uploaded: bool,
    /// The last upload had every write in the member's log.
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
            stopped_for_good: None,
            uploaded: false,
            uploaded_whole: false,
        }
    }
}
