//! A full quota, and alarms that members have left behind.

use crate::scenarios::cases::{a_leader, each_prevents, prepared};
use crate::scenarios::prelude::*;

const NO_SPACE: Alarm = Alarm { kind: AlarmKind::NoSpace, member: B };

/// Every database fills the quota of 1,000 bytes. `a` leads, and its etcd cannot be defragmented.
fn full() -> Scenario {
    prepared(a_leader(), |it| {
        (it.settings.quota, it.settings.largest_request, it.settings.defrag_is_safe) = (1000, 10, false);
        it.all_say(|probe| (probe.database_size, probe.database_in_use) = (1000, 1000));
        it.etcd_raises(AlarmKind::NoSpace, B);
    })
}

fn full_and_may_compact() -> Scenario {
    prepared(full(), |it| it.settings.upkeep.compact_when_full = true)
}

#[test]
fn the_alarm_is_lifted_once_every_database_is_below_nine_tenths_and_has_room_for_the_largest_request() {
    for (largest_request, limit) in [(10, 900), (200, 800)] {
        let mut scenario = full();
        scenario.settings.largest_request = largest_request;
        scenario.all_say(|probe| probe.database_size = 500).probe(C).database_size = limit;
        scenario.waits(Wait::QuotaFull { compacts: false, defragments: false }).probe(C).database_size -= 1;
        scenario.asks(A, Change::Disarm(NO_SPACE)).is_healthy();
    }
}

#[test]
fn only_a_leader_that_hears_from_every_member_lifts_the_alarm() {
    let start = || prepared(full(), |it| _ = it.all_say(|probe| probe.database_size = 500));
    each_prevents(
        start,
        |it| it.would(ActionKind::Disarm),
        &[|it| it.leader = B, |it| _ = it.silent(&[C]), |it| _ = it.paused()],
    );
}

#[test]
fn an_alarm_of_either_kind_is_lifted_once_its_member_is_no_more() {
    for kind in AlarmKind::ALL {
        full().etcd_raises(kind, D).asks(A, Change::Disarm(Alarm { kind, member: D }));
    }
}

#[test]
fn a_corruption_alarm_stays_while_nothing_is_compared() {
    for member in [B, Id(0)] {
        a_leader().etcd_raises(AlarmKind::Corrupt, member).waits(Wait::CorruptionAlarm);
    }
    let mut alone = voters(&[A]);
    alone.settings.upkeep.corruption_checks = true;
    alone.etcd_raises(AlarmKind::Corrupt, A).waits(Wait::CorruptionAlarm);
}

#[test]
fn history_is_dropped_only_by_the_leader_of_a_full_cluster_that_is_allowed_to() {
    each_prevents(
        full_and_may_compact,
        |it| it.would(ActionKind::Compact),
        &[
            |it| it.settings.upkeep.compact_when_full = false,
            |it| it.leader = B,
            |it| _ = it.paused(),
            |it| _ = it.all_say(|probe| probe.alarms.clear()),
            |it| _ = it.all_say(|probe| probe.database_in_use = 899),
            |it| it.seen.task = Some(Task::Gate),
            |it| _ = it.fails_to(ActionKind::Compact).fails_to(ActionKind::Compact),
        ],
    );
}

#[test]
fn a_full_database_is_compacted_again_only_for_new_revisions_and_after_half_a_minute() {
    let mut scenario = full_and_may_compact();
    scenario.does_exactly(Action::Begin(Task::Compact(100))).applies_up_to(101);
    assert_eq!(scenario.seconds_until_it_would(ActionKind::Compact), Some(30));
    scenario.does_exactly(Action::Begin(Task::Compact(101))).after_seconds(60);
    scenario.waits(Wait::QuotaFull { compacts: true, defragments: false });
}
