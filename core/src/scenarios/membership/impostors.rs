//! Another cluster that answers under our ids.

use super::*;

fn impostors() -> Wait {
    Wait::Impostors(vec!["b".to_owned(), "c".to_owned()])
}

/// `b` and `c` have no supervisors, and serve at revision 100. Our own etcd runs, and does not answer.
fn beside_unsupervised() -> Scenario {
    let mut scenario = three_voters();
    scenario.has_no_supervisor(B).has_no_supervisor(C).silent(&[A]);
    scenario
}

fn reported(scenario: &mut Scenario) -> &mut Scenario {
    scenario.reports(C, |report| report.revision = Some(101))
}

#[test]
fn a_quorum_that_lacks_a_revision_which_the_store_the_record_a_report_or_our_member_shows_is_not_believed() {
    beside_unsupervised().waits(degraded(2, 3));
    let twists: [Twist; 5] = [
        |it| it.has_snapshot(101),
        |it| it.journal_reaches(101),
        |it| it.with(|it| it.cluster().first_revision = 101),
        reported,
        |it| it.restarts().with(|it| it.contents.as_mut().unwrap().applied_revision = 101).does(ActionKind::StartEtcd),
    ];
    for twist in twists {
        twist(&mut beside_unsupervised()).records("another cluster answers under the ids of b, c").waits(impostors());
    }
}

#[test]
fn the_revision_that_our_etcd_last_showed_gives_an_impostor_away() {
    let mut scenario = beside_unsupervised();
    scenario.answers(A).leading().with(|it| it.probe(A).revision = 101).is_healthy();
    scenario.silent(&[A]).with(|it| it.leader = B).records("another cluster");
}

#[test]
fn the_revision_of_a_corrupt_member_or_another_generation_accuses_nobody() {
    let generation = Generation { id: Id(0x12), ..GENERATION };
    let data = Holding::Data { generation, member: C, uploaded: false, uploaded_whole: false };
    beside_unsupervised().reports(C, |it| (it.data, it.revision) = (data, Some(101))).waits(degraded(2, 3));
    reported(&mut beside_unsupervised()).recorded_as_corrupt(C).waits(degraded(2, 3));
}

#[test]
fn an_impostor_stays_one_after_its_revision_has_passed_ours_and_until_our_own_member_serves() {
    let mut scenario = beside_unsupervised();
    reported(&mut scenario).fails_to(ActionKind::Swap).all_say(|probe| probe.revision = 500).records("another cluster");
    scenario.restarts().does(ActionKind::StartEtcd).waits(impostors());
    scenario.answers(A).leading().records("the cluster has its own quorum again").is_healthy();
}

#[test]
fn supervised_members_that_lag_are_disbelieved_only_while_they_do() {
    let mut scenario = three_voters();
    reported(scenario.silent(&[A])).waits(impostors()).all_say(|probe| probe.revision = 101).waits(degraded(2, 3));
}

#[test]
fn impostors_are_not_recorded_once_a_member_serves() {
    let mut scenario = beside_unsupervised();
    reported(&mut scenario).action(ActionKind::Swap);
    scenario.reports_live(D, |report| report.serving = true).waits(impostors());
    scenario.silent(&[B, C]).waits(Wait::Election).seen.live_reports.clear();
    scenario.waits(Wait::Election);
}

#[test]
fn a_rebuilt_member_does_not_judge_the_cluster_by_its_corrupt_revision() {
    let mut scenario = three_voters();
    scenario.with(|it| it.probe(A).revision = 5000).look();

    (scenario.member(A).id, scenario.data().member, scenario.contents) = (D, D, None);
    scenario.etcds_entry(A).id = D;
    scenario.etcd_stopped().silent(&[A, B, C]);
    assert_eq!(scenario.decision().report.revision, None);
    scenario.answers(B).answers(C).does(ActionKind::StartEtcd).waits(degraded(2, 3));
}
