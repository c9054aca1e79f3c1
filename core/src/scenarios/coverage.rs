//! A new action, or a new reason to wait, needs a scenario that expects it.

use std::process::Command;

use super::expect::REACHED;

/// The right-hand sides of `label` in one of the model's files.
fn labels(source: &str) -> Vec<&str> {
    let arms = source.lines().filter_map(|line| line.strip_suffix("\",")?.split_once(" => \""));
    arms.map(|(_, label)| label).collect()
}

#[test]
fn every_action_and_every_reason_to_wait_has_a_scenario() {
    let this_program = std::env::current_exe().unwrap();
    let scenarios =
        Command::new(this_program).args(["scenarios::", "--skip", "coverage", "--show-output"]).output().unwrap();
    let output = String::from_utf8(scenarios.stdout).unwrap();
    let reached: Vec<&str> = output.lines().filter_map(|line| line.strip_prefix(REACHED)).collect();

    let (actions, waits) =
        (labels(include_str!("../model/decided/kind.rs")), labels(include_str!("../model/decided/wait.rs")));
    assert!(actions.contains(&"swap-record") && waits.contains(&"healthy"), "the labels are no longer found");
    let missing: Vec<&str> =
        actions.into_iter().chain(waits).chain(["busy"]).filter(|it| !reached.contains(it)).collect();
    assert!(missing.is_empty(), "no scenario expects {missing:?}");
}
