//! When `init-acl` is applied, and what is remembered of auth.

use crate::scenarios::cases::{a_leader, each_prevents, prepared};
use crate::scenarios::prelude::*;

fn declaring() -> Scenario {
    prepared(a_leader(), |it| (it.settings.declares_users, it.settings.user) = (true, Some("ours".to_owned())))
}

fn declaration(supervisors: &[&str], users: u64) -> Action {
    Action::Begin(Task::DeclareUsers {
        supervisors: supervisors.iter().map(|it| it.to_string()).collect(),
        at: (1, users),
    })
}

/// The newest snapshot shows that auth is on.
fn snapshot_has_auth_on(scenario: &mut Scenario) {
    scenario.with(|it| it.users = 3).has_snapshot(100);
}

#[test]
fn init_acl_is_applied_once_and_again_when_the_users_or_the_supervisors_have_changed() {
    let mut scenario = declaring();
    scenario.fails_to(ActionKind::DeclareUsers).does_exactly(declaration(&["ours"], 2)).is_healthy().users = 4;
    scenario.does_exactly(declaration(&["ours"], 4)).reports(B, |report| report.user = Some("theirs".to_owned()));
    scenario.does_exactly(declaration(&["ours", "theirs"], 4)).is_healthy();
}

#[test]
fn neither_an_answer_on_the_status_port_nor_our_own_old_report_makes_a_user_root() {
    let mut scenario = declaring();
    scenario.reports_live(B, |report| report.user = Some("stranger".to_owned())).reports(B, |_| {});
    scenario.reports(A, |report| report.user = Some("former".to_owned())).does_exactly(declaration(&["ours"], 2));
}

#[test]
fn only_an_idle_leader_applies_init_acl_and_not_during_a_pause() {
    each_prevents(
        declaring,
        |it| it.would(ActionKind::DeclareUsers),
        &[
            |it| it.settings.declares_users = false,
            |it| it.leader = B,
            |it| _ = it.paused(),
            |it| it.seen.task = Some(Task::Gate),
            |it| _ = it.fails_to(ActionKind::DeclareUsers).fails_to(ActionKind::DeclareUsers),
        ],
    );
}

#[test]
fn the_record_remembers_that_auth_is_on_unless_a_snapshot_shows_it() {
    let mut scenario = three_voters();
    assert!(scenario.with(|it| it.seen.auth_on = Some(true)).records("auth is on").is_healthy().cluster().auth_on);
    scenario.with(|it| it.seen.auth_on = None).is_healthy();
    assert!(!scenario.with(|it| it.seen.auth_on = Some(false)).records("auth is off").is_healthy().cluster().auth_on);
    scenario.with(snapshot_has_auth_on).with(|it| it.seen.auth_on = Some(true)).is_healthy();
}

#[test]
fn the_next_generation_is_told_that_auth_was_on_if_the_record_or_a_snapshot_says_so() {
    let access = |it: &mut Scenario| match it.restore_is_pending().action(ActionKind::Rehearse) {
        Action::Begin(Task::Rehearse(_, access, _)) => access,
        _ => unreachable!(),
    };
    each_prevents(
        three_voters,
        |it| !access(it).was_on,
        &[
            |it| it.cluster().auth_on = true,
            snapshot_has_auth_on,
            |it| _ = it.with(|it| it.users = 3).has_snapshot_of(GENERATION.diverged(), 100),
        ],
    );
    each_prevents(three_voters, |it| !access(it).can_log_in, &[|it| it.settings.user = Some("ours".to_owned())]);
}
