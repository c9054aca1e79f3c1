//! What a node says about itself, and when it writes that to the store.

use super::*;

#[test]
fn a_healthy_node_publishes_its_report_once_however_much_is_written() {
    let mut scenario = three_voters();
    let Decision { report, publish, .. } = scenario.decision();
    assert!(publish && report.serving && report.etcd_running);
    assert_eq!((report.deployment, report.sequence, report.member()), (Some(Id(0xde)), 10, Some(A)));
    scenario.reports(A, |it| *it = report).after_seconds(60).all_say(|probe| probe.revision = 101);
    assert!(!scenario.decision().publish);
}

#[test]
fn no_report_is_written_to_another_deployments_store() {
    assert!(!three_voters().is_taken_over().decision().publish);
    assert!(!three_voters().with(|it| it.record().deployment = Id(0xdf)).decision().publish);
}

#[test]
fn without_a_quorum_the_last_revision_is_reported_and_outlasts_etcd_and_the_disk() {
    let mut scenario = three_voters();
    scenario.silent(&[B, C]).probe(A).revision = 120;
    let report = scenario.decision().report;
    assert_eq!((report.revision, report.serving), (Some(120), false));
    assert_eq!(scenario.loses_its_disk().decision().report.revision, Some(120));
}

#[test]
fn only_a_disk_that_is_known_to_be_empty_is_reported_as_empty() {
    let cases: [(Twist, Holding); 3] = [
        (|it| it, Holding::Nothing),
        (|it| it.with(|it| it.disk_fails = true), Holding::Unknown),
        (|it| it.files_are(Files::Partial), Holding::Unknown),
    ];
    for (twist, holding) in cases {
        assert_eq!(twist(&mut no_cluster_yet()).decision().report.data, holding);
    }
}

#[test]
fn the_end_of_the_log_is_reported_only_once_it_is_final() {
    assert_eq!(three_voters().restarts().decision().report.log_end, None);
    assert_eq!(last_survivor().decision().report.log_end, Some(LogEnd { term: 2, index: 20 }));
}

#[test]
fn one_attempt_to_upload_counts_as_progress_for_thirty_minutes() {
    let mut scenario = last_survivor();
    assert_eq!(scenario.begins(ActionKind::LastUpload).after_seconds(1799).decision().report.progress, 1799);
    assert_eq!(scenario.after_seconds(1).decision().report.progress, 1799);
}

#[test]
fn a_build_counts_as_progress_until_it_has_failed_three_times_and_other_work_never_does() {
    for (failures, counts) in [(0, true), (2, true), (3, false)] {
        let mut scenario = voters(&[B, C, D]);
        scenario.lost(&[B, C, D]).in_phase(Phase::Recovering).journal_reaches(100).new_claim();
        for _ in 0..failures {
            scenario.fails_to(ActionKind::Build).after_seconds(5);
        }
        let progress = scenario.begins(ActionKind::Build).after_seconds(10).decision().report.progress;
        assert_eq!(progress > 0, counts, "after {failures} failures");
    }
    assert_eq!(three_voters().begins(ActionKind::CheckHistory).after_seconds(10).decision().report.progress, 0);
}

#[test]
fn an_upload_that_fails_counts_as_progress_and_names_its_error() {
    let report = last_survivor().fails_to(ActionKind::LastUpload).after_seconds(40).decision().report;
    assert_eq!(report.progress, 40);
    assert_eq!(report.reason, "uploading this node's data of generation 1 (last attempt: it has failed)");
}
