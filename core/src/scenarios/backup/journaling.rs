//! When a node may write the journal.

use crate::scenarios::cases::{a_leader, each_prevents};
use crate::scenarios::prelude::*;

#[test]
fn only_a_sound_member_of_the_running_generation_writes_the_journal() {
    each_prevents(
        a_leader,
        |it| it.decision().journal.is_some(),
        &[
            |it| it.settings.journal_interval = Duration::ZERO,
            |it| _ = it.etcd_stopped(),
            |it| _ = it.in_phase(Phase::Recovering),
            |it| _ = it.recorded_as_corrupt(A),
            |it| it.record().scope.name = "other".to_owned(),
        ],
    );
}

#[test]
fn the_journal_goes_on_through_a_pause_and_without_the_disk_or_the_store_or_the_record() {
    let journal =
        Journaling { generation: GENERATION, cluster: Id(0xc1), member: A, backed_up: 100, attempt: 0, checked_in: 2 };
    assert_eq!(a_leader().paused().decision().journal, Some(journal));
    assert_eq!(a_leader().with(|it| it.disk_fails = true).decision().journal, Some(journal));
    assert_eq!(a_leader().with(|it| it.store.record = Stored::Garbled).decision().journal, Some(journal));
    assert!(a_leader().store_down().decision().journal.is_some());
}
