//! Keeping a running cluster well: corruption, alarms, defragmentation, users, and versions of etcd.
//!
//! This group depends on no other.

pub mod alarms;
pub mod consistency;
pub mod defrag;
pub mod service;
pub mod users;
pub mod versions;

use self::alarms::Alarms;
use self::consistency::Consistency;
use self::defrag::Defrag;
use self::users::Users;
use crate::model::{Action, Outcome};
use crate::plan::shared::{Condition, Situation, Timers};

#[derive(Debug, Default)]
pub struct UpkeepRules {
    pub alarms: Alarms,
    pub consistency: Consistency,
    pub defrag: Defrag,
    pub users: Users,
}

impl UpkeepRules {
    pub fn conditions(&self, situation: &Situation) -> Vec<Condition> {
        self.defrag.conditions(situation)
    }

    pub fn note_observation(&mut self, situation: &Situation) {
        self.consistency.note_observation(situation);
        self.defrag.note_observation(situation);
    }

    pub fn note_outcome(&mut self, action: &Action, outcome: &Outcome, timers: &Timers) {
        self.alarms.note_outcome(action, outcome, timers.uptime());
        self.consistency.note_outcome(action, outcome, timers.uptime());
        self.defrag.note_outcome(action, outcome, timers.uptime());
        self.users.note_outcome(action, outcome);
    }
}
