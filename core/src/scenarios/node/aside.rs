//! Data that was set aside is deleted only once a verified replacement serves.

use super::*;

const EARLIER: Generation = Generation { number: 1, id: Id(0x10) };

fn holding(copies: &[(Generation, i64)]) -> Scenario {
    let mut scenario = three_voters();
    scenario.disk.aside = copies.iter().map(|&(generation, revision)| Some(Reached { generation, revision })).collect();
    scenario
}

#[test]
fn data_that_is_set_aside_is_kept_if_the_cluster_holds_less() {
    for (held, action) in [(105, ActionKind::DeleteAside), (106, ActionKind::KeepAside)] {
        let mut scenario = holding(&[(GENERATION, 50), (GENERATION, held)]);
        scenario.all_say(|probe| probe.revision = 105).does(action).is_healthy();
    }
}

#[test]
fn data_of_another_generation_is_replaced_only_by_that_generations_backups() {
    holding(&[(EARLIER, 50)]).does(ActionKind::KeepAside);
    holding(&[(EARLIER, 50)]).has_snapshot_of(EARLIER, 49).does(ActionKind::KeepAside);
    holding(&[(EARLIER, 50)]).has_snapshot_of(EARLIER, 50).does(ActionKind::DeleteAside);
}

#[test]
fn the_source_of_this_generation_replaces_only_data_of_the_generation_that_it_was_taken_from() {
    let mut origin = voters(&[B]).lost(&[B]).in_phase(Phase::Recovering).journal_reaches(120).new_origin();
    origin.source.backup.snapshot.generation = EARLIER;
    for (held, action) in [
        ((EARLIER, 120), ActionKind::DeleteAside),
        ((EARLIER, 121), ActionKind::KeepAside),
        ((GENERATION, 120), ActionKind::KeepAside),
    ] {
        holding(&[held]).with(|it| it.cluster().origin = Some(origin.clone())).does(action);
    }
}

#[test]
fn nothing_is_deleted_until_this_node_serves_in_a_majority_of_the_desired_size() {
    let with_a_copy = || holding(&[(GENERATION, 100)]);
    with_a_copy().silent(&[A]).waits(Wait::Degraded { healthy: 2, desired: 3 });
    with_a_copy().with(|it| it.fleet().desired = 6).waits(Wait::Degraded { healthy: 3, desired: 6 });
    with_a_copy().with(|it| it.fleet().desired = 5).does(ActionKind::DeleteAside);
}

#[test]
fn nothing_is_deleted_until_the_backups_are_found_to_be_of_our_history() {
    let mut scenario = holding(&[(GENERATION, 100)]);
    scenario.fails_to(ActionKind::CheckHistory).fails_to(ActionKind::CheckHistory);
    assert!(matches!(scenario.step(), Step::Wait(_)));
    scenario.after_seconds(1).does(ActionKind::CheckHistory).does(ActionKind::DeleteAside);
}
