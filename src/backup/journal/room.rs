//! When a replay compacts its file. The journal has no compactions, so it may be far larger than the database ever was.

use std::io;
use std::path::Path;

/// What a member needs beside three copies of its database: its log, and the reserve that is always left free.
const BESIDE_THE_COPIES: u64 = 384 << 20;
/// The free space that a compaction needs beside its copy: the reserve of `durable`, and a little more.
const BESIDE_A_COMPACTION: u64 = 160 << 20;
/// A file that has grown by less since it was last compacted is not worth another compaction.
const LEAST_GROWTH: u64 = 8 << 20;

pub struct Room {
    /// The free space, and what the file takes.
    total: u64,
    /// The file's size after its last compaction, or at the start.
    compacted: u64,
    /// The size from which a compaction that has freed nothing is tried again midway.
    retry_at: u64,
}

impl Room {
    pub fn around(database: &Path) -> io::Result<Room> {
        let (space, size) = (rustix::fs::statvfs(database)?, database.metadata()?.len());
        Ok(Room {
            total: space.f_bavail.saturating_mul(space.f_frsize).saturating_add(size),
            compacted: size,
            retry_at: 0,
        })
    }

    pub fn note_compaction(&mut self, before: u64, after: u64) {
        self.compacted = after;
        self.retry_at = if after < before { 0 } else { after / 4 * 5 };
    }

    /// Whether a replay that ends with a file of this size should compact it.
    pub fn is_too_large(&self, size: u64) -> bool {
        size > self.total.saturating_sub(BESIDE_THE_COPIES) / 3 && size > self.compacted + LEAST_GROWTH
    }

    /// Whether a replay that goes on should. Live keys that fill their share would be copied over and over, so the file
    /// may first grow by a quarter, as long as a copy still fits beside it.
    pub fn is_due(&self, size: u64) -> bool {
        let most = (self.compacted / 4 * 5).min(self.total.saturating_sub(BESIDE_A_COMPACTION) / 2);
        self.is_too_large(size) && size > most.max(self.retry_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first size at which a replay compacts midway, and at its end. All are in MiB.
    fn thresholds(total: u64, compacted: u64) -> (u64, u64) {
        let room = Room { total: total << 20, compacted: compacted << 20, retry_at: 0 };
        let first = |test: fn(&Room, u64) -> bool| (0..total).find(|size| test(&room, size << 20)).unwrap();
        (first(Room::is_due), first(Room::is_too_large))
    }

    #[test]
    fn a_file_is_compacted_at_its_share_of_the_disk_and_not_over_and_over() {
        assert_eq!(thresholds(30_384, 10), (10_001, 10_001));
        assert_eq!(thresholds(3400, 1000), (1251, 1009));
        assert_eq!(thresholds(2272, 1000), (1057, 1009));
        assert_eq!(thresholds(320, 1), (10, 10));
    }

    #[test]
    fn a_compaction_in_vain_is_not_repeated_with_every_few_segments() {
        let mut room = Room { total: 3500 << 20, compacted: 0, retry_at: 0 };
        room.note_compaction(2000 << 20, 2000 << 20);
        assert!(!room.is_due(2500 << 20) && room.is_due(2501 << 20));
    }
}
