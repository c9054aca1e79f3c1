//! What a node asks of the Auto Scaling group.

use crate::scenarios::cases::{a_leader, each_prevents, prepared};
use crate::scenarios::prelude::*;

fn in_hook(hook: Hook, scenario: Scenario) -> Scenario {
    prepared(scenario, |it| it.seen.notices.hook = Some(hook))
}

fn completion(of: Id, hook: Hook) -> Request {
    Request::Complete { instance: of.to_string(), hook }
}

fn completes(scenario: &mut Scenario) -> bool {
    scenario.decision().requests == [completion(A, scenario.seen.notices.hook.unwrap())]
}

fn keeps_alive(scenario: &mut Scenario) -> bool {
    scenario.decision().requests == [Request::Heartbeat(scenario.seen.notices.hook.unwrap())]
}

fn newcomer() -> Scenario {
    in_hook(Hook::Launch, voters(&[B, C]))
}

#[test]
fn the_launch_hook_is_completed_only_by_a_voter_in_service_that_has_answered_a_read() {
    each_prevents(
        || in_hook(Hook::Launch, three_voters()),
        completes,
        &[
            |it| _ = it.is_recorded_as(A, Role::Learner),
            |it| it.member(A).role = Role::Promoting,
            |it| _ = it.silent(&[A]),
            |it| _ = it.silent(&[B, C]),
            |it| _ = it.recorded_as_corrupt(A),
        ],
    );
}

#[test]
fn beside_a_cluster_that_serves_the_launch_hook_is_kept_alive_for_an_hour() {
    assert!(keeps_alive(newcomer().after_seconds(3599)));
    assert_eq!(newcomer().after_seconds(3600).decision().requests, []);
    assert!(keeps_alive(newcomer().paused().after_seconds(3600)));
    assert!(keeps_alive(newcomer().silent(&[B, C]).after_seconds(3600)));
}

#[test]
fn time_as_a_voter_does_not_count_towards_that_hour() {
    assert!(keeps_alive(in_hook(Hook::Launch, three_voters()).after_seconds(3600).silent(&[A])));
}

#[test]
fn the_launch_hook_runs_out_over_a_fault_of_the_node_but_only_beside_a_cluster_that_serves() {
    let faults: &[fn(&mut Scenario)] = &[
        |it| it.disk_fails = true,
        |it| _ = it.store_down(),
        |it| it.seen.scope.as_mut().unwrap().name = "other".to_owned(),
        |it| it.settings.etcd.minor = 5,
        |it| it.seen.me.plain_peer = true,
        |it| _ = it.recorded_as_dismissed(A),
    ];
    each_prevents(newcomer, keeps_alive, faults);
    assert!(faults.iter().all(|fault| keeps_alive(newcomer().silent(&[B, C]).with(fault))));
    assert!(keeps_alive(newcomer().in_a_group().cloud_down()));
}

#[test]
fn the_launch_hook_runs_out_if_etcd_crashes_or_cannot_reach_the_others() {
    each_prevents(
        || in_hook(Hook::Launch, three_voters()),
        |it| keeps_alive(it.etcd_stopped()),
        &[|it| _ = it.etcd_crashes(1), |it| _ = it.etcd_crashes(2)],
    );
    for serving in [false, true] {
        let mut scenario = newcomer();
        scenario.silent(&[B, C]).reports_live(B, |report| report.serving = serving).after_seconds(5);
        assert_eq!(keeps_alive(&mut scenario), !serving);
    }
}

#[test]
fn a_leader_hands_over_and_leaves_before_it_completes_the_terminate_hook() {
    let mut scenario = in_hook(Hook::Terminate, a_leader());
    assert!(!scenario.decision().in_service);
    use ActionKind::{MoveLeader, Remove, SaveState, SetAside, StopEtcd, Swap};
    for kind in [Swap, MoveLeader, Remove, Swap, StopEtcd, SaveState, SetAside] {
        assert!(keeps_alive(&mut scenario), "before {kind:?}");
        scenario.does(kind);
    }
    assert!(completes(&mut scenario));
}

#[test]
fn the_last_member_completes_the_terminate_hook_only_once_the_store_has_its_data() {
    let mut scenario = in_hook(Hook::Terminate, voters(&[A]));
    scenario.applies_up_to(101).stops_for_good("the last member").does(ActionKind::StopEtcd);
    scenario.contents = scenario.contents.map(|it| Contents { applied_revision: 101, highest_revision: 101, ..it });
    let mut is_uploaded = false;
    for _ in 0..10 {
        let Step::Act(action) = scenario.step() else { break };
        assert!(is_uploaded || keeps_alive(&mut scenario));
        is_uploaded |= action.kind() == ActionKind::LastUpload;
        scenario.carry_out(&action, Outcome::Done);
    }
    assert!(is_uploaded && completes(&mut scenario));
}

#[test]
fn an_instance_may_go_only_if_it_is_known_to_hold_nothing() {
    for hook in [Hook::Terminate, Hook::WarmPool] {
        each_prevents(
            || in_hook(hook, voters(&[B, C])),
            completes,
            &[
                |it| it.seen.running = Some(A),
                |it| it.disk_fails = true,
                |it| it.disk = three_voters().disk,
                |it| it.store = three_voters().store,
            ],
        );
    }
}

#[test]
fn the_terminate_hook_is_kept_alive_over_a_fault_for_as_long_as_etcd_runs() {
    let start = || prepared(in_hook(Hook::Terminate, three_voters()), |it| it.disk_fails = true);
    each_prevents(start, keeps_alive, &[|it| _ = it.etcd_stopped()]);
}

#[test]
fn a_peer_completes_the_terminate_hook_of_another_instance_that_has_halted() {
    let start = || prepared(three_voters(), |it| it.fleet().halted_in_hook = vec!["a".into(), "d".into()]);
    assert_eq!(start().decision().requests, [completion(D, Hook::Terminate)]);
    each_prevents(
        start,
        |it| !it.decision().requests.is_empty(),
        &[|it| _ = it.paused(), |it| _ = it.is_told_to_stop(), |it| it.store.record = Stored::Garbled],
    );
}

/// `a` leads, and `d` is in service without being a member.
fn beside_a_broken_instance() -> Scenario {
    prepared(a_leader(), |it| it.is_listed(D).settings.replace_unhealthy = true)
}

fn marks(id: Id) -> impl Fn(&mut Scenario) -> bool {
    move |it| it.decision().requests == [Request::MarkUnhealthy { instance: id.to_string() }]
}

#[test]
fn only_the_leader_of_a_group_at_rest_marks_an_instance_unhealthy() {
    each_prevents(
        beside_a_broken_instance,
        |it| !it.after_seconds(60).decision().requests.is_empty(),
        &[
            |it| it.settings.replace_unhealthy = false,
            |it| it.leader = B,
            |it| _ = it.paused(),
            |it| _ = it.in_phase(Phase::Restoring),
            |it| _ = it.silent(&[B, C]),
            |it| _ = it.recorded_as_dismissed(D),
            |it| it.instance(B).lifecycle = Lifecycle::Changing,
            |it| it.fleet().desired = 5,
            |it| it.fleet().desired = 3,
        ],
    );
}

#[test]
fn an_instance_is_marked_after_twice_the_ttl_without_its_time_in_a_hook_or_behind_another_join() {
    assert_eq!(beside_a_broken_instance().seconds_until(marks(D)), Some(60));

    let mut scenario = beside_a_broken_instance();
    scenario.instance(D).lifecycle = Lifecycle::InHook(Hook::Launch);
    scenario.after_seconds(100).instance(D).lifecycle = Lifecycle::Settled;
    assert_eq!(scenario.seconds_until(marks(D)), Some(60));

    let mut scenario = beside_a_broken_instance();
    scenario.member(C).role = Role::Promoting;
    scenario.after_seconds(100).member(C).role = Role::Voter;
    assert_eq!(scenario.seconds_until(marks(D)), Some(60));
}

#[test]
fn of_two_broken_instances_only_the_one_that_has_been_so_for_longer_is_marked() {
    assert!(marks(D)(beside_a_broken_instance().after_seconds(10).is_listed(E).after_seconds(60)));
}

#[test]
fn a_silent_member_is_marked_only_once_it_has_been_removed() {
    let mut scenario = a_leader();
    scenario.settings.replace_unhealthy = true;
    assert_eq!(scenario.silent(&[C]).after_seconds(60).decision().requests, []);
    assert!(marks(C)(scenario.records("removing c").asks(A, Change::Remove(C)).records("was removed")));
}
