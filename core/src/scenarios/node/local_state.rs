//! The local state, and data that was built for a claim.

use super::*;

#[test]
fn a_newer_record_is_saved_for_a_restart_without_the_store() {
    let mut scenario = three_voters();
    scenario.is_healthy().record().sequence += 1;
    let record = scenario.is_healthy().record().clone();
    assert_eq!(scenario.disk.state.unwrap().record, record);
}

#[test]
fn a_record_that_was_read_but_not_yet_saved_still_counts_when_the_store_goes_away() {
    let mut scenario = three_voters();
    scenario.lost(&[A]).record().sequence += 1;
    let newer = scenario.does(ActionKind::StopEtcd).record().clone();
    assert_eq!(scenario.planner.local_record(scenario.disk.state.as_ref()), Some(&newer));
    scenario.store_down().stops_for_good("no longer a member");
}

#[test]
fn a_new_address_is_saved_even_without_the_store() {
    let mut scenario = three_voters();
    scenario.is_healthy().store_down().seen.me.endpoint = node(D).endpoint;
    scenario.waits_saying("waiting for the store");
    assert_eq!(scenario.disk.state.unwrap().owner, scenario.seen.me);
}

#[test]
fn the_oldest_etcd_is_noted_only_when_every_member_answers() {
    let mut scenario = three_voters();
    scenario.silent(&[C]).waits_saying("degraded");
    assert_eq!(scenario.data().oldest_etcd, None);
    let oldest = Some(EtcdVersion { minor: 6, patch: 12 });
    scenario.answers(C).probe(C).version = oldest;
    assert_eq!(scenario.is_healthy().data().oldest_etcd, oldest);
}

#[test]
fn a_version_is_noted_only_once_it_has_answered_on_the_data() {
    let mut scenario = new_learner();
    assert_eq!(scenario.does(ActionKind::StartEtcd).waits(Wait::CatchingUp).data().etcd_minor, None);
    assert_eq!(scenario.answers(A).records("promoting").data().etcd_minor, Some(6));
}

#[test]
fn files_that_the_local_state_does_not_explain_are_kept_for_good() {
    let mut scenario = three_voters();
    scenario.restarts().disk.state.as_mut().unwrap().data = None;
    scenario.does_exactly(Action::SetAside(Aside::Keep));
}

#[test]
fn built_data_starts_only_once_the_record_and_the_backups_say_that_it_is_committed() {
    let mut scenario = voters(&[A]);
    scenario.restarts().data().provisional = true;
    scenario.store.catalog.committed.clear();
    scenario.store_down().waits(Wait::Store("it is down".to_owned())).store_up();
    scenario.does(ActionKind::CopyRecord).does(ActionKind::SaveState).does(ActionKind::StartEtcd);
}

#[test]
fn built_data_stays_while_its_claim_stands_and_no_longer() {
    let mut scenario = three_voters();
    scenario.restarts().lost(&[A, B, C]).in_phase(Phase::Recovering).paused();
    *scenario.data() = OwnData { provisional: true, ..OwnData::new(NEXT_GENERATION, Id(0xc2), D) };
    let (generation, terms) = (NEXT_GENERATION, Terms::default());
    scenario.record().claim =
        Some(Claim { generation, node: node(A), boot: Id(1), source: None, terms, first_revision: 1 });
    assert_eq!(scenario.waits(Wait::Paused).decision().report.data, Holding::Nothing);

    scenario.record().claim.as_mut().unwrap().generation.id = Id(0x23);
    scenario.does_exactly(Action::SetAside(Aside::Stored));
}
