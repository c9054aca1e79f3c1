//! When an auxiliary retires, and when it exits.

use crate::scenarios::cases::{each_prevents, prepared};
use crate::scenarios::prelude::*;

/// `a` is an auxiliary beside three regular voters.
fn an_auxiliary() -> Scenario {
    prepared(voters(&[A, B, C, D]), |it| {
        (it.seen.me.auxiliary, it.member(A).node.auxiliary) = (true, true);
    })
}

fn with_a_gate() -> Scenario {
    prepared(an_auxiliary(), |it| it.settings.has_auxiliary_gate = true)
}

/// `a` has retired, and is started again on an empty disk.
fn a_retired_auxiliary() -> Scenario {
    prepared(voters(&[B, C, D]), |it| it.recorded_as_dismissed(A).seen.me.auxiliary = true)
}

fn exits(scenario: &mut Scenario) -> bool {
    scenario.step() == Step::Exit(None)
}

#[test]
fn an_auxiliary_retires_and_leaves_and_deletes_its_data_and_exits() {
    let mut scenario = an_auxiliary();
    scenario.records("the auxiliary a retires").records("it is leaving").asks(B, Change::Remove(A));
    scenario.records("was removed").does(ActionKind::StopEtcd).does(ActionKind::SaveState);
    scenario.does(ActionKind::SetAside).does(ActionKind::DeleteAside).exits_cleanly();
}

#[test]
fn an_auxiliary_retires_only_beside_enough_sound_regular_voters_and_when_nobody_else_comes_or_goes() {
    each_prevents(
        an_auxiliary,
        |it| it.would_record("retires"),
        &[
            |it| (it.seen.me.auxiliary, it.member(A).node.auxiliary) = (false, false),
            |it| it.settings.auxiliary_threshold = 4,
            |it| it.member(D).node.auxiliary = true,
            |it| _ = it.silent(&[D]),
            |it| _ = it.cluster().lost.insert(D),
            |it| _ = it.recorded_as_corrupt(D),
            |it| _ = it.recorded_as_corrupt(A),
            |it| _ = it.is_recorded_as(D, Role::Learner),
            |it| _ = it.recorded_as_dismissed(D),
            |it| _ = it.recorded_as_joiner(E),
            |it| _ = it.paused(),
        ],
    );
}

#[test]
fn a_closed_gate_is_tried_every_three_check_intervals_while_the_auxiliary_serves() {
    let mut scenario = with_a_gate();
    scenario.begins(ActionKind::Gate).is_healthy().task_ends(Outcome::Declined("not yet".to_owned()));
    assert!(scenario.waits(Wait::Gate("not yet".to_owned())).decision().in_service);
    assert_eq!(scenario.seconds_until_it_would(ActionKind::Gate), Some(15));
    scenario.does(ActionKind::Gate).records("retires");
}

#[test]
fn a_gate_that_has_failed_or_was_open_long_ago_is_run_again() {
    with_a_gate().fails_to(ActionKind::Gate).does(ActionKind::Gate).after_seconds(15).begins(ActionKind::Gate);
}

#[test]
fn a_closed_gate_is_not_blamed_once_the_regular_voters_are_too_few() {
    let mut scenario = with_a_gate();
    scenario.tries(ActionKind::Gate, Outcome::Declined("not yet".to_owned())).member(D).node.auxiliary = true;
    scenario.is_healthy();
}

#[test]
fn only_an_auxiliary_that_has_retired_and_holds_nothing_exits() {
    each_prevents(
        a_retired_auxiliary,
        exits,
        &[
            |it| it.seen.me.auxiliary = false,
            |it| it.record().dismissed.clear(),
            |it| it.silent(&[B, C, D]).disk.aside.push(None),
        ],
    );
}

#[test]
fn a_retired_auxiliary_stays_until_the_record_is_repaired() {
    let mut scenario = a_retired_auxiliary();
    let record = scenario.record().clone();
    scenario.disk.state = Some(LocalState { owner: scenario.seen.me.clone(), record: record.clone(), data: None });
    scenario.silent(&[B, C, D]).store.record = Stored::Garbled;
    scenario.waits(Wait::Reports(vec!["b".into(), "c".into(), "d".into()]));
    assert!(!exits(scenario.store_down()));
    scenario.store_up().store.record = Stored::Valid(Box::new(record));
    scenario.exits_cleanly();
}
