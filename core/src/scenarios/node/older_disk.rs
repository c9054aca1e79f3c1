//! Disks that are older than the store: one may start, and a quorum of them may not.

use super::*;

/// Our stopped member is at revision 100, the store at 200, and we have told the others so. None of them answers.
fn older() -> Scenario {
    let mut scenario = three_voters();
    let report = scenario.restarts().silent(&[B, C]).journal_reaches(200).look().report;
    assert_eq!(report.older_disk, Some(OlderDisk { revision: 100, held_back: true }));
    scenario
}

fn is_older(revision: i64, held_back: bool) -> impl FnOnce(&mut Report) {
    move |report| report.older_disk = Some(OlderDisk { revision, held_back })
}

#[test]
fn a_disk_is_announced_before_it_starts_only_if_the_store_has_more() {
    for (stored, starts_at_once) in [(100, true), (101, false)] {
        let mut scenario = three_voters();
        assert_eq!(scenario.restarts().silent(&[B, C]).journal_reaches(stored).starts_etcd_next(), starts_at_once);
        scenario.does(ActionKind::StartEtcd);
    }
}

#[test]
fn a_quorum_of_older_disks_ends_the_generation_only_if_all_are_held_back_below_the_store() {
    older().reports_live(B, is_older(199, true)).records("the disks of a quorum were older than the store");
    older().reports_live(B, is_older(199, false)).waits(Wait::OlderDisk);
    older().reports_live(B, is_older(200, true)).waits(Wait::OlderDisk);
}

#[test]
fn an_older_disk_that_has_no_vote_holds_nobody_back() {
    older().lost(&[B]).reports_live(B, is_older(100, true)).does(ActionKind::StartEtcd);
    let data = Holding::Data { generation: GENERATION, member: D, uploaded: false, uploaded_whole: false };
    let mut scenario = older();
    scenario.reports_live(B, is_older(100, true)).seen.live_reports.get_mut("b").unwrap().data = data;
    scenario.does(ActionKind::StartEtcd);
}

#[test]
fn a_disk_whose_member_has_stopped_for_good_is_no_longer_reported_as_older() {
    assert_eq!(older().lost(&[A]).stops_for_good("no longer a member").decision().report.older_disk, None);
}

#[test]
fn older_disks_start_beside_a_quorum_that_has_what_the_store_has() {
    let mut scenario = older();
    scenario.reports_live(B, is_older(100, true)).answers(B).answers(C).all_say(|probe| probe.revision = 200);
    scenario.does(ActionKind::StartEtcd);
}

#[test]
fn older_disks_are_held_back_if_they_are_a_quorum_before_or_after_the_one_change_under_way() {
    let mut scenario = voters(&[A, B, C, D]);
    scenario.restarts().silent(&[B, C, D]).journal_reaches(200).reports_live(B, is_older(100, false)).look();
    assert!(scenario.starts_etcd_next());
    scenario.with(|it| it.member(D).role = Role::Removing).waits(Wait::OlderDisk);
}

#[test]
fn a_disk_that_was_found_older_stays_so_when_the_store_goes_away() {
    let mut scenario = older();
    scenario.reports_live(B, is_older(100, true)).store_down().seen.audit = None;
    scenario.waits(Wait::Store("it is down".to_owned()));
}

#[test]
fn a_running_older_disk_stops_for_a_second_one_unless_it_has_caught_up() {
    for (revision, stops) in [(199, true), (200, false)] {
        let mut scenario = older();
        scenario.does(ActionKind::StartEtcd).reports_live(B, is_older(100, false)).probe(A).revision = revision;
        assert_eq!(scenario.step() == Step::Act(Action::StopEtcd), stops);
    }
}

#[test]
fn an_older_disk_that_cannot_be_read_still_keeps_another_from_starting() {
    let mut first = older();
    assert_eq!(first.look().report.older_disk, Some(OlderDisk { revision: 100, held_back: false }));
    first.does(ActionKind::StartEtcd).disk_fails = true;
    let report = Report { name: "b".to_owned(), ..first.decision().report };
    older().reports_live(B, |it| *it = report).waits(Wait::OlderDisk);
}
