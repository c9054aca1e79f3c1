//! Scenarios for the node's own etcd and its files, and the verbs that several of them need.

mod aside;
mod last_upload;
mod local_state;
mod older_disk;
mod refusals;
mod report;
mod shut_down;
mod start;
mod stop;
mod tail;
mod unfit;

use super::prelude::*;

/// One row of a table: what sets its situation apart.
pub type Twist = fn(&mut Scenario) -> &mut Scenario;

const NEXT_GENERATION: Generation = Generation { number: 2, id: Id(0x22) };

/// `a` has joined `b` and `c` as a learner. It has noted its id, and has not started etcd yet.
pub fn new_learner() -> Scenario {
    let mut scenario = voters(&[B, C]);
    scenario.records("a is joining").asks(B, Change::AddLearner).records("a (a) is a learner");
    scenario.does(ActionKind::SaveState);
    scenario
}

/// `b` and `c` are lost, and our member has stopped for the recovery.
fn last_survivor() -> Scenario {
    let mut scenario = three_voters();
    scenario.lost(&[B, C]).in_phase(Phase::Recovering).does(ActionKind::StopEtcd).stops_for_good("recovery");
    scenario
}

fn until_replaced(revision: i64) -> Aside {
    Aside::UntilReplaced(Reached { generation: GENERATION, revision })
}

fn damaged() -> Outcome {
    Outcome::Damaged("a page is torn".to_owned())
}

impl Scenario {
    /// `member/` and the local state are deleted while etcd is stopped.
    pub fn loses_its_disk(&mut self) -> &mut Self {
        (self.disk.state, self.disk.files, self.contents) = (None, Files::Missing, None);
        self.etcd_stopped().silent(&[A])
    }

    fn files_are(&mut self, files: Files) -> &mut Self {
        self.with(|it| it.disk.files = files)
    }

    /// The record names the next generation, whose members are `b` and `c`.
    fn is_left_behind(&mut self) -> &mut Self {
        self.record().sequence += 1;
        self.cluster().generation = NEXT_GENERATION;
        self.cluster().members.remove(0);
        self.members.remove(0);
        self
    }

    /// The deployment has been taken over by another group.
    fn is_taken_over(&mut self) -> &mut Self {
        self.record().sequence += 1;
        self.with(|it| it.record().scope.location = Some("another group".to_owned()))
    }

    fn starts_etcd_next(&mut self) -> bool {
        matches!(self.look().step, Step::Act(Action::StartEtcd(_)))
    }

    #[track_caller]
    fn next_upload(&mut self) -> LastUpload {
        let Action::Begin(Task::LastUpload(upload)) = self.action(ActionKind::LastUpload) else { unreachable!() };
        upload
    }
}
