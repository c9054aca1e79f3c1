//! Disks that are neither started nor touched.

use super::*;

#[test]
fn data_that_is_not_our_members_is_refused() {
    type Flaw = fn(&mut Scenario);
    let cases: [(Flaw, &str); 6] = [
        (|it| (it.disk.state, it.disk.files) = (None, Files::Partial), "part of an etcd's data"),
        (|it| it.contents.as_mut().unwrap().member = D, "has been replaced"),
        (|it| it.contents.as_mut().unwrap().cluster = Id(0xc2), "has been replaced"),
        (|it| it.data().etcd_minor = Some(8), "last run by etcd 3.8"),
        (|it| it.record().deployment = Id(0xdf), "another deployment"),
        (|it| it.store_down().seen.scope.as_mut().unwrap().name = "other".to_owned(), "another deployment"),
    ];
    for (change, words) in cases {
        three_voters().restarts().with(change).exits_saying(words);
    }
}

#[test]
fn data_of_the_next_minor_version_starts_in_a_cluster_that_was_downgraded() {
    three_voters().restarts().with(|it| it.data().etcd_minor = Some(7)).does(ActionKind::StartEtcd);
}

#[test]
fn another_deployments_store_does_not_keep_our_member_down() {
    let mut scenario = three_voters();
    scenario.is_left_behind().is_taken_over().record().deployment = Id(0xdf);
    scenario.restarts().does(ActionKind::StartEtcd).waits_saying("the store belongs to");
}

#[test]
fn a_disk_that_cannot_be_read_proves_nothing_and_stops_nothing() {
    let mut scenario = three_voters();
    scenario.with(|it| it.disk_fails = true).waits(Wait::Disk("I/O error".to_owned()));
    scenario.restarts().after_seconds(600).waits(Wait::Disk("I/O error".to_owned()));
}

#[test]
fn an_empty_directory_on_another_mount_is_no_loss() {
    let mut scenario = three_voters();
    scenario.loses_its_disk().seen.me.mount = "/".to_owned();
    scenario.waits(Wait::Mount { expected: "/data".to_owned(), found: "/".to_owned() });
    assert_eq!(scenario.decision().report.data, Holding::Unknown);
}
