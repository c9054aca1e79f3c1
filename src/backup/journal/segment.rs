//! A stored segment: our header, then one zstd frame that holds a protobuf `Segment`.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use prost::Message;
use prost::bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use warden_core::model::SegmentName;
use warden_core::model::format::Versioned;

use crate::backup::{damaged, header};
use crate::etcd::{Event, Lease};

/// The largest size of a segment, before compression. The writer stays far below it.
pub const LARGEST: u64 = 128 << 20;
const LEVEL: i32 = 1;
/// The TTL that is stored for a lease which etcd said had ended.
pub const ENDED: i64 = -1;
/// Stands for a TTL that etcd did not tell, or for an ended lease. It is only read: stored segments have it.
pub const UNKNOWN: i64 = 0;
/// The TTL that a census gives a lease that ended while it was taken.
pub const JUST_ENDED: i64 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    name: SegmentName,
    /// The SHA-256 of all that follows the header.
    sha256: String,
}

impl Versioned for Header {}

/// Two encoded segments, one after the other, decode as one that has the fields of both.
#[derive(Clone, PartialEq, Message)]
pub struct Segment {
    #[prost(message, repeated, tag = "1")]
    pub revisions: Vec<Revision>,
    /// The leases that the segment's puts name. A TTL may be `ENDED` or `UNKNOWN`.
    #[prost(message, repeated, tag = "2")]
    pub leases: Vec<Lease>,
    #[prost(message, optional, tag = "3")]
    pub census: Option<Census>,
    /// Just after its last revision, or as last known. A watch does not show that auth is turned on.
    #[prost(bool, optional, tag = "4")]
    pub auth_is_on: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Revision {
    #[prost(int64, tag = "1")]
    pub number: i64,
    /// When the leader's supervisor saw it, in milliseconds since 1970.
    #[prost(int64, tag = "2")]
    pub seen_at: i64,
    /// The revision was written before the supervisor began to watch, so it is older than `seen_at` says.
    #[prost(bool, tag = "3")]
    pub late: bool,
    #[prost(message, repeated, tag = "4")]
    pub events: Vec<Event>,
}

/// Every lease there was at one moment between two revisions. A watch shows neither grants nor the end of a lease.
#[derive(Clone, PartialEq, Message)]
pub struct Census {
    #[prost(int64, tag = "1")]
    pub not_before: i64,
    #[prost(int64, tag = "2")]
    pub not_after: i64,
    #[prost(message, repeated, tag = "3")]
    pub leases: Vec<Lease>,
}

impl Revision {
    pub fn time(&self) -> Timestamp {
        Timestamp::from_millisecond(self.seen_at).unwrap_or(Timestamp::MAX)
    }
}

/// `body` is an encoded `Segment`, of the size that the name gives.
pub fn pack(name: &SegmentName, body: &[u8]) -> Result<Vec<u8>> {
    let frame = zstd::bulk::compress(body, LEVEL)?;
    Ok([header::encode(&Header { name: name.clone(), sha256: hex::encode(Sha256::digest(&frame)) })?, frame].concat())
}

/// Only a fault in the bytes is `Damaged`.
pub fn unpack(name: &SegmentName, mut stored: &[u8]) -> Result<Segment> {
    let header: Header = header::read(&mut stored)?;
    ensure!(header.name == *name, damaged(format!("it holds {}", header.name)));
    ensure!(header.sha256 == hex::encode(Sha256::digest(stored)), damaged("it does not match its SHA-256"));
    let body = zstd::bulk::decompress(stored, name.size.min(LARGEST) as usize).map_err(damaged)?;
    let segment = Segment::decode(Bytes::from(body)).map_err(damaged)?;
    let numbers = segment.revisions.iter().map(|revision| revision.number);
    ensure!(numbers.eq(name.first..=name.last), damaged("it lacks revisions that its name promises"));
    for revision in &segment.revisions {
        let belongs = |event: &Event| event.key_value().is_ok_and(|pair| pair.mod_revision == revision.number);
        let is_whole = !revision.events.is_empty() && revision.events.iter().all(belongs);
        ensure!(is_whole, damaged(format!("its revision {} is garbled", revision.number)));
    }
    Ok(segment)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backup::Damaged;
    use crate::backup::header::tests::{assert_a_newer_format_is_refused, assert_all_damage_is_found};
    use crate::etcd::KeyValue;
    use warden_core::model::{Generation, Id};

    fn segment(first: i64, last: i64) -> SegmentName {
        let (generation, time) = (Generation { number: 1, id: Id(1) }, jiff::Timestamp::from_second(last).unwrap());
        SegmentName { generation, last, first, time, size: 100, node: "node_a".to_owned() }
    }

    fn packed(name: &mut SegmentName, numbers: &[i64]) -> Vec<u8> {
        let revision = |&number: &i64| {
            let pair = KeyValue { key: "key".into(), mod_revision: number, ..KeyValue::default() }.encode_to_vec();
            Revision { number, events: vec![Event { deletes: false, pair: pair.into() }], ..Revision::default() }
        };
        let body = Segment { revisions: numbers.iter().map(revision).collect(), ..Segment::default() }.encode_to_vec();
        name.size = body.len() as u64;
        pack(name, &body).unwrap()
    }

    #[test]
    fn every_cut_and_flipped_bit_is_damage() {
        let mut name = segment(5, 7);
        let stored = packed(&mut name, &[5, 6, 7]);
        assert_all_damage_is_found(&stored, |bytes| unpack(&name, bytes).map(drop));
        assert_a_newer_format_is_refused(|bytes| unpack(&name, bytes).map(drop));
    }

    #[test]
    fn a_segment_must_hold_what_its_name_says() {
        for numbers in [&[5, 6][..], &[5, 7], &[5, 6, 7, 8]] {
            let mut name = segment(5, 7);
            let stored = packed(&mut name, numbers);
            assert!(unpack(&name, &stored).unwrap_err().is::<Damaged>());
        }
        let stored = packed(&mut segment(5, 7), &[5, 6, 7]);
        assert!(unpack(&segment(8, 10), &stored).unwrap_err().is::<Damaged>());
    }
}
