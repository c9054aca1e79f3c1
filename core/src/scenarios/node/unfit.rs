//! A data directory whose `member/` cannot be replaced: its node does all else, and takes on no new data.

use super::*;

fn unfit(scenario: &mut Scenario) -> &mut Scenario {
    scenario.with(|it| it.disk.unfit = Some("member/ is a mount".to_owned()))
}

fn reason() -> Wait {
    Wait::Unfit("member/ is a mount".to_owned())
}

#[test]
fn a_member_runs_and_restarts_on_an_unfit_directory() {
    unfit(&mut three_voters()).is_healthy().restarts().does(ActionKind::StartEtcd);
}

#[test]
fn a_node_with_an_unfit_directory_neither_claims_nor_joins() {
    unfit(&mut no_cluster_yet()).waits(reason());
    unfit(&mut voters(&[B, C])).waits(reason());
    unfit(voters(&[B]).lost(&[B]).in_phase(Phase::Recovering).journal_reaches(100)).waits(reason());
}

#[test]
fn a_survivor_uploads_and_records_its_loss_and_keeps_its_data_until_the_directory_is_mended() {
    let mut scenario = last_survivor();
    unfit(&mut scenario).does(ActionKind::LastUpload).does(ActionKind::SaveState).records("a (a) is lost");
    scenario.waits(reason()).with(|it| it.disk.unfit = None).does(ActionKind::SetAside);
}

#[test]
fn a_member_that_was_removed_keeps_its_data_until_the_directory_is_mended() {
    let mut scenario = three_voters();
    scenario.cluster().members.remove(0);
    scenario.members.remove(0);
    unfit(&mut scenario).does(ActionKind::StopEtcd).stops_for_good("no longer a member").waits(reason());
    scenario.with(|it| it.disk.unfit = None).does(ActionKind::SetAside).records("a is joining");
}
