//! Nothing is written to a store that ECO may still be using.

use crate::scenarios::prelude::*;

fn last_written_by(writer: &str) -> Scenario {
    let mut scenario = no_cluster_yet();
    scenario.holds_ecos_snapshot(7).store.eco_writer = Some(writer.to_owned());
    scenario
}

fn eco_on(node: &str) -> Wait {
    Wait::StoreOfEco { on: node.to_owned() }
}

#[test]
fn a_listed_node_without_a_supervisor_may_run_eco() {
    let mut scenario = last_written_by("b");
    assert!(!scenario.silent(&[C]).waits(eco_on("c")).decision().publish);
    scenario.reports_live(C, |report| report.data = Holding::Nothing).claims_revision(7);
}

#[test]
fn eco_is_not_ruled_out_while_join_is_set_or_the_cloud_is_down() {
    last_written_by("b").with(|it| it.settings.joins = true).waits(eco_on("the cluster in `join`"));
    assert!(!last_written_by("b").cloud_down().waits_saying("waiting for the cloud").decision().publish);
}

#[test]
fn the_instance_that_stored_the_last_snapshot_is_awaited_only_where_the_cloud_can_tell_its_end() {
    let mut scenario = last_written_by("i-1");
    scenario.in_a_group().waits(eco_on("i-1")).fleet().fates.insert("i-1".to_owned(), Fate::Terminated);
    scenario.claims_revision(7);
    last_written_by("i-1").claims_revision(7);
}

#[test]
fn a_node_that_holds_a_record_is_not_held_up_by_eco() {
    three_voters().with(|it| it.store.eco_writer = Some("b".to_owned())).is_healthy();
}
