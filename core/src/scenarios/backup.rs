use super::prelude::*;

#[test]
fn a_healthy_cluster_needs_nothing() {
    three_voters().is_healthy().after_seconds(3600).is_healthy().leading().is_healthy();
}

#[test]
fn a_leader_that_has_less_than_the_store_stops_its_journal() {
    for (stored, goes_on) in [(100, true), (101, false)] {
        let mut scenario = three_voters();
        scenario.leading().is_healthy().journal_reaches(stored);
        assert_eq!(scenario.decision().journal.is_some(), goes_on);
    }
}

#[test]
fn a_leader_checks_the_history_in_each_term() {
    let mut scenario = three_voters();
    scenario.leading().is_healthy().all_say(|probe| probe.term = 5).does(ActionKind::CheckHistory);
    assert_eq!(scenario.decision().journal.unwrap().checked_in, 5);
}

#[test]
fn etcd_is_started_again_though_the_store_is_down_and_its_data_cannot_be_checked() {
    three_voters()
        .store_down()
        .etcd_crashes(3)
        .fails_to(ActionKind::CheckData)
        .fails_to(ActionKind::CheckData)
        .after_seconds(2)
        .fails_to(ActionKind::CheckData)
        .does(ActionKind::StartEtcd);
}
