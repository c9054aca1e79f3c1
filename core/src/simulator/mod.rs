//! Runs the real planner against a model of etcd, disks, the cloud and the store. A seed fixes a whole run: first
//! faults, with the guarantees checked after each step; then everything heals, and full health must follow.
//! `make simulate SEEDS=FROM..TO` runs other seeds than the fixed ones.

/// Adds a line to the trace, which only the replay of a failure keeps.
macro_rules! note {
    ($world:expr, $($text:tt)*) => {
        if $world.trace.is_on() {
            let line = format!($($text)*);
            $world.trace.push($world.now, line);
        }
    };
}

mod act;
mod cloud;
mod etcd;
mod faults;
mod histories;
mod host;
mod impostors;
mod invariants;
mod journal;
mod lag;
mod moving_in;
mod node;
mod operator;
mod raft;
mod store;
mod tasks;
mod trace;
mod upkeep;
mod world;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{env, panic, thread};

use trace::{Coverage, Trace};
use world::World;

/// Each must happen somewhere in the fixed seeds, or they would pass without having shown anything.
const MUST_HAPPEN: &[&str] = &[
    "healed",
    "recovery",
    "recovery from a survivor",
    "damaged snapshot passed over",
    "restore",
    "repair",
    "claim taken over",
    "member lost",
    "restart in a blackout",
    "late swap",
    "swap refused",
    "operator: gone",
    "operator: release",
    "operator: move",
    "promote",
    "remove-member",
    "move-leader",
    "update-peer-url",
    "set-aside",
    "delete-aside",
    "salvage",
    "check-data",
    "expire",
    "mount-missing",
    "journal gap",
    "recovery with the journal",
    "recovery with the journal on a survivor's data",
    "damaged journal cut off",
    "restore to a revision",
    "journal trimmed",
    "drill failed",
    "defragment",
    "corrupt member found",
    "adoption",
    "auxiliary retired",
    "backups-behind",
    "take-leadership",
    "lag mended",
    "older-disk",
    "recovery from older disks",
    "recovery from another history",
    "recovery without a loss",
    "other-cluster",
    "tail applied",
    "tail dropped",
];

/// The seeds below this run without the journal, drills and upkeep.
const FIRST_WITH_JOURNAL: u64 = 10_000_000;
/// From here on, a run begins with a cluster to adopt, or with auxiliaries.
const FIRST_MOVING_IN: u64 = 20_000_000;

#[derive(Default)]
struct Summary {
    coverage: Coverage,
    failures: Vec<(u64, String)>,
}

impl Summary {
    fn run(&mut self, seed: u64) {
        match panic::catch_unwind(|| World::run(seed, Trace::off())) {
            Ok(world) => {
                self.coverage.add(&world.coverage);
                self.failures.extend(world.violation.map(|violation| (seed, violation)));
            }
            Err(_) => self.failures.push((seed, "panicked".to_owned())),
        }
    }

    fn require_success(&mut self) {
        self.failures.sort();
        let Some(&(first, _)) = self.failures.first() else { return };
        for (seed, violation) in &self.failures {
            println!("seed {seed}: {violation}");
        }
        println!("The trace of seed {first}:\n{}", World::run(first, Trace::on()).trace);
        panic!(
            "{} seeds failed; to replay the first, run make simulate SEEDS={first}..{}",
            self.failures.len(),
            first + 1
        );
    }
}

#[test]
fn fixed_seeds() {
    let mut summary = Summary::default();
    let ranges = [0..600, FIRST_WITH_JOURNAL..FIRST_WITH_JOURNAL + 900, FIRST_MOVING_IN..FIRST_MOVING_IN + 200];
    ranges.into_iter().flatten().for_each(|seed| summary.run(seed));
    summary.require_success();
    let missing: Vec<_> = MUST_HAPPEN.iter().filter(|event| !summary.coverage.has(event)).collect();
    assert!(missing.is_empty(), "no seed came to {missing:?}:\n{}", summary.coverage);
}

/// Each of these once failed. A change to the simulator's draws gives them other stories: find new ones then.
#[test]
fn seeds_that_found_bugs() {
    let seeds = [
        1167,       // a rescue was repeated for ever
        2126,       // a rescue was filed under a later generation
        2299,       // a new learner ran on without its files
        40,         // a deployment that never formed could not be moved
        1472,       // a survivor's crash loop held off recovery
        7903,       // a claimant's crash loop kept its claim
        278,        // a stop on an unreadable disk passed for clean
        74895,      // a late mount counted as a stalemate
        50415,      // a promotion was closed before its member knew of it
        117_812,    // a removal was closed before most voters knew of it
        150_011,    // an upload counted for a volume that was mounted afterwards
        155_544,    // a repair waited for a learner
        448_511,    // a repair waited for a voter that had moved
        699_950,    // two nodes each waited for the other's repair
        456_847,    // a node's own copy kept it out of a deployment that had moved to it
        618_343,    // a survivor's silence in one recovery counted in the next
        134_094,    // a host moved and was wiped, and a repair had put its old address back
        1_085_231,  // a member of an ended generation started, since the record was in doubt
        1_145_262,  // a member that had moved gave up while its promotion was under way
        1_121_016,  // a repair passed over a newer copy, whose node a stale list lacked
        20_105_397, // a late mount under a member that was not yet adopted counted as a stalemate
        20_107_318, // a repair waited for an auxiliary that exited at once
        20_112_060, // an adopted generation's first snapshot did not count
        20_191_821, // nor did any, where it ended before its leader had taken one
        20_482_018, // a learner whose first start had failed did not say that the quorum was gone
        27_058_091, // a member used a turn to defragment that it had tried to give back
        28_037_849, // after a false alarm of another history, a member that lagged was preferred
        28_130_257, // a rescue filed another history under the generation
        29_086_385, // a clock that had been ahead brought a snapshot every few seconds
    ];
    let mut summary = Summary::default();
    seeds.into_iter().for_each(|seed| summary.run(seed));
    summary.require_success();
}

#[test]
fn a_seed_reproduces_its_run() {
    let trace = || World::run(FIRST_WITH_JOURNAL + 7, Trace::on()).trace.to_string();
    assert_eq!(trace(), trace());
}

fn requested_seeds() -> Option<Range<u64>> {
    let text = env::var("WARDEN_SEEDS").ok()?;
    let (from, to) = text.split_once("..")?;
    Some(from.parse().ok()?..to.parse().ok()?).filter(|seeds| !seeds.is_empty())
}

#[test]
#[ignore = "runs the seeds in WARDEN_SEEDS=FROM..TO"]
fn many_seeds() {
    let seeds = requested_seeds().expect("set WARDEN_SEEDS=FROM..TO, such as 0..100000");
    let (next, started) = (AtomicU64::new(seeds.start), Instant::now());
    let work = || {
        let mut summary = Summary::default();
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed));
        std::iter::from_fn(take).for_each(|seed| summary.run(seed));
        summary
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut total = Summary::default();
    thread::scope(|scope| {
        for worker in (0..cores).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
            let summary = worker.join().unwrap();
            total.coverage.add(&summary.coverage);
            total.failures.extend(summary.failures);
        }
    });
    println!("{}seeds {seeds:?} took {:.1?} on {cores} cores", total.coverage, started.elapsed());
    total.require_success();
}
