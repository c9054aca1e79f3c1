//! The shape of a rule.

use std::ops::ControlFlow;

use crate::model::{Action, Step, Wait};

/// A rule either decides the step (`Break`) or leaves it to the rules after it, so `?` chains them in order.
pub type Rule = ControlFlow<Step>;

pub const PASS: Rule = ControlFlow::Continue(());

pub fn act(action: Action) -> Rule {
    ControlFlow::Break(Step::Act(action))
}

pub fn wait(reason: Wait) -> Rule {
    ControlFlow::Break(Step::Wait(reason))
}

pub fn exit(failure: Option<String>) -> Rule {
    ControlFlow::Break(Step::Exit(failure))
}
