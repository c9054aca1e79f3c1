//! What proves that a member is lost, and what does not.

use super::*;

#[test]
fn silence_is_never_proof() {
    let silent = vec!["b".to_owned(), "c".to_owned()];
    let mut scenario = three_voters();
    scenario.silent(&[B, C]).reports(B, |report| report.data = Holding::Nothing).fleet().instances.truncate(1);
    scenario.after_seconds(3600).waits(Wait::NoQuorum { silent });
}

#[test]
fn a_member_whose_instance_is_terminated_is_lost() {
    let mut scenario = three_voters();
    scenario.meets(C, Fate::Terminated).records("c (c) is lost: its instance is terminated");
    assert_eq!((scenario.cluster().lost.clone(), scenario.cluster().uploaded.len()), ([C].into(), 0));
}

#[test]
fn the_clouds_word_does_not_count_during_a_pause_or_for_a_member_that_answers_or_has_no_supervisor() {
    three_voters().meets(C, Fate::Terminated).paused().waits(Wait::Paused);
    three_voters().meets(C, Fate::Terminated).answers(C).is_healthy();
    three_voters().meets(C, Fate::Terminated).has_no_supervisor(C).waits(degraded(2, 3));
}

#[test]
fn an_instance_must_be_unknown_to_the_cloud_for_five_minutes_on_end() {
    let mut scenario = three_voters();
    scenario.meets(C, Fate::Forgotten).after_seconds(299).fleet().fates.clear();
    scenario.waits(degraded(2, 3)).meets(C, Fate::Forgotten).after_seconds(299).waits(degraded(2, 3));
    scenario.after_seconds(1).records("c (c) is lost: the cloud no longer knows its instance");
}

#[test]
fn a_wiped_node_records_its_own_loss_and_joins_anew_once_its_old_id_is_removed() {
    let mut scenario = three_voters();
    scenario.loses_its_disk().records("a (a) is lost: its node finds its data gone").records("removing a");
    scenario.asks(B, Change::Remove(A)).records("a (a) was removed").records("a is joining");
}

#[test]
fn an_empty_disk_proves_nothing_about_a_member_elsewhere_or_without_a_supervisor() {
    let twists: [Twist; 3] = [
        |it| it.with(|it| it.member(A).node.endpoint = node(D).endpoint),
        |it| it.with(|it| it.member(A).node.name = "d".to_owned()),
        |it| it.has_no_supervisor(A),
    ];
    for twist in twists {
        twist(three_voters().loses_its_disk()).waits(Wait::NameOrAddressTaken { by: "a".to_owned() });
    }
}

#[test]
fn a_member_that_has_moved_with_its_data_and_stopped_for_good_is_lost() {
    let mut scenario = three_voters();
    scenario.restarts().data().stopped_for_good = Some("it has left".to_owned());
    scenario.member(A).node.endpoint = node(D).endpoint;
    scenario.records("a (a) is lost: it has left");
}

#[test]
fn a_disk_that_has_moved_to_another_node_is_set_aside_and_proves_no_loss() {
    let twists: [Twist; 2] =
        [|it| it.is_listed(D).with(|it| it.seen.me = node(D)), |it| it.with(|it| it.member(A).node = node(D))];
    for twist in twists {
        let mut scenario = three_voters();
        scenario.restarts().data().stopped_for_good = Some("its disk has moved".to_owned());
        twist(&mut scenario).does(ActionKind::SetAside);
    }
}

#[test]
fn the_data_of_a_former_member_proves_nothing_about_its_namesake_elsewhere() {
    let mut scenario = three_voters();
    scenario.restarts().silent(&[A, B, C]).member(A).node.endpoint = node(D).endpoint;
    scenario.contents = scenario.contents.map(|it| Contents { member: D, has_tail: true, ..it });
    scenario.data().member = D;
    scenario.stops_for_good("no longer a member").does(ActionKind::LastUpload).waits(Wait::Election);
}

#[test]
fn a_learners_id_is_not_put_on_the_data_of_another_member() {
    let mut scenario = three_voters();
    scenario.restarts().data().stopped_for_good = Some("it has left".to_owned());
    scenario.member(A).node.endpoint = node(D).endpoint;
    let learner = Member { id: E, node: node(A), role: Role::Learner, supervisor: Supervisor::Run(scenario.seen.boot) };
    scenario.members.push(listed(&learner));
    scenario.cluster().members.push(learner);
    scenario.records("a (a) is lost: it has left; a (e) is lost: its node finds its data gone");
}

#[test]
fn a_learners_id_is_taken_only_once_and_only_by_the_run_that_asked_for_it() {
    running_learner().records("promoting a").is_recorded_as(A, Role::Learner).loses_its_disk().records("a (a) is lost");
    new_learner().loses_its_disk().restarts().records("a (a) is lost");
    new_learner().loses_its_disk().is_recorded_as(A, Role::Promoting).records("a (a) is lost");
}
