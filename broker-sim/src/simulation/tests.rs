use std::ops::Range;
use std::{panic, thread};

use super::checker::Anomaly;
use super::world::run;
use super::{EventCounts, Risks};

/// A run of schedules in which one of these never happens has not tested what it claims to.
const MUST_HAPPEN: &[&str] = &[
    "ISR changes refused",
    "ISR expansions",
    "ISR shrinks by lag",
    "commits acknowledged",
    "commits fenced",
    "coordinators loaded",
    "leaders elected",
    "logs started afresh",
    "logs truncated",
    "partitions handed to a member",
    "producers fenced",
    "readers sent back",
    "records lost with an excuse",
    "replicas moved away",
    "retries of a written batch",
    "sends acknowledged",
    "sends refused",
    "transactions aborted",
    "transactions committed",
    "writes that failed verification",
    "states with eligible replicas",
];

fn assert_no_anomalies(seeds: Range<u64>) {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let outcomes: Vec<_> = thread::scope(|scope| {
        let share = |first| {
            let seeds = seeds.clone().skip(first).step_by(threads);
            scope.spawn(|| seeds.map(outcome).collect::<Vec<_>>())
        };
        let shares: Vec<_> = (0..threads).map(share).collect();
        shares.into_iter().flat_map(|share| share.join().unwrap()).collect()
    });
    let (mut total, mut failures) = (EventCounts::new(), Vec::new());
    for outcome in outcomes {
        match outcome {
            Ok(counts) => {
                counts.into_iter().for_each(|(what, count)| *total.entry(what).or_default() += count)
            }
            Err(failure) => failures.push(failure),
        }
    }
    println!("{} schedules: {total:#?}", seeds.count());
    assert!(failures.is_empty(), "replay these with the test one_seed:\n{}", failures.join("\n"));
    for what in MUST_HAPPEN {
        assert!(total.contains_key(what), "no schedule had any {what}");
    }
}

fn outcome(seed: u64) -> Result<EventCounts, String> {
    match panic::catch_unwind(|| run(seed, Risks::default())) {
        Ok(report) if report.anomalies.is_empty() => Ok(report.counts),
        Ok(report) => Err(format!("SIMULATION_SEED={seed}: {:?}", report.anomalies[0])),
        Err(_) => Err(format!("SIMULATION_SEED={seed}: panicked")),
    }
}

/// Finds a schedule in which clients lose an acknowledged send, and only because of `risks`.
fn assert_loss_is_caught(risks: Risks) {
    let is_loss = |anomaly: &Anomaly| matches!(anomaly, Anomaly::LostWrite(record) if record.part != super::SimPartitionId::Offsets);
    let seed = (0..100).find(|seed| run(*seed, risks).anomalies.iter().any(is_loss));
    let seed = seed.expect("the checker saw no loss in 100 schedules");
    assert_eq!(run(seed, Risks::default()).anomalies, []);
}

#[test]
fn three_hundred_schedules_show_no_anomaly() {
    assert_no_anomalies(0..300);
}

#[test]
#[ignore = "takes minutes: cargo test -p broker-sim --lib ten_thousand -- --ignored --nocapture"]
fn ten_thousand_schedules_show_no_anomaly() {
    assert_no_anomalies(0..10_000);
}

#[test]
#[ignore = "tells the story of one schedule: SIMULATION_SEED=7 cargo test -p broker-sim --lib one_seed -- --ignored --nocapture"]
fn one_seed() {
    let seed = std::env::var("SIMULATION_SEED").map_or(0, |seed| seed.parse().expect("a seed is a number"));
    let report = run(seed, Risks::default());
    println!("{report}");
    assert!(report.anomalies.is_empty());
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..5 {
        let first = run(seed, Risks::default());
        // On another thread, where hash maps and thread-local generators would differ.
        assert!(thread::spawn(move || run(seed, Risks::default())).join().unwrap() == first, "seed {seed}");
        assert!(run(seed + 100, Risks::default()).history != first.history);
    }
}

#[test]
fn the_checker_catches_the_loss_that_acks_1_causes() {
    assert_loss_is_caught(Risks { acks_one: true, ..Risks::default() });
}

#[test]
fn the_checker_catches_the_loss_that_an_unclean_election_causes() {
    assert_loss_is_caught(Risks { unclean_elections: true, ..Risks::default() });
}
