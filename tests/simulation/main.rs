//! Checks the delivery guarantee by running the real engine, store and sinks under seeded schedules of failures.
//!
//! `SCHEDULES=10000 cargo test --test simulation` runs more schedules, starting at the seed `FIRST_SEED`.
#![cfg(feature = "streaming-file-parquet")]

mod broker;
mod disk;
mod service;
mod simulation;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::RefUnwindSafe;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::{Value as Json, json};

use self::simulation::Simulation;

const INPUT_COUNT: usize = 150;

fn count_occurrences(numbers: impl IntoIterator<Item = i64>) -> BTreeMap<i64, usize> {
    let mut counts = BTreeMap::new();
    for number in numbers {
        *counts.entry(number).or_default() += 1;
    }
    counts
}

/// Runs one schedule, and checks every output except that of the stream `remote`.
fn run_schedule(seed: u64, may_discard: bool) -> Simulation {
    let mut simulation = Simulation::new(seed, may_discard);
    while simulation.sent_numbers.len() < INPUT_COUNT {
        simulation.publish_random_burst();
        simulation.run_step();
        simulation.inject_failure();
    }
    simulation.stop_and_drain();

    let sent_numbers = &simulation.sent_numbers;
    let sent_counts = count_occurrences(sent_numbers.clone());
    let expected_sum = sent_numbers.iter().sum::<i64>();
    assert_eq!(count_occurrences(simulation.read_parquet_column("/rows")), sent_counts, "rows");
    assert_eq!(simulation.read_parquet_column("/sums").iter().sum::<i64>(), expected_sum, "count windows");

    let lines = simulation.read_first_file("/lines");
    assert_eq!(lines, sent_numbers.iter().map(|number| format!("{}\n", json!({"n": number}))).collect::<String>());

    let mut windows = BTreeMap::new();
    for window in simulation.parse_published("out/windows") {
        let earlier = windows.insert(window["header"]["uuid"].to_string(), window.clone());
        assert!(earlier.is_none_or(|earlier| earlier == window), "a repeat must be the same message");
    }
    let window_sums = windows.values().map(|window| window["body"]["agg"]["sum"].as_i64().unwrap());
    assert_eq!(window_sums.sum::<i64>(), expected_sum, "time windows");

    let dead_letters = simulation.read_first_file("/state/rejected");
    let get_payload = |line| serde_json::from_str::<Json>(line).unwrap()["raw"].as_str().unwrap().to_owned() + "\n";
    assert_eq!(dead_letters.lines().map(get_payload).collect::<String>(), lines, "rejected");

    let copies =
        count_occurrences(simulation.parse_published("out/copies").iter().map(|copy| copy["n"].as_i64().unwrap()));
    assert!(sent_counts.iter().all(|(number, count)| copies.get(number) >= Some(count)), "copies");
    simulation
}

/// Returns the distinct records that the remote service received, ordered by offset.
fn list_delivered_records(simulation: &Simulation) -> Vec<(u64, Vec<u8>)> {
    let mut delivered = simulation.delivered_records.lock().clone();
    delivered.sort();
    delivered.dedup();
    delivered
}

/// Calls `check_seed` with each seed, and returns the number of seeds.
fn check_seeds(default_count: u64, check_seed: impl Fn(u64) + RefUnwindSafe) -> usize {
    let read_variable = |name, default| std::env::var(name).map_or(default, |number| number.parse::<u64>().unwrap());
    let first_seed = read_variable("FIRST_SEED", 0);
    let seeds = first_seed..first_seed + read_variable("SCHEDULES", default_count);
    let is_failing = |seed: &u64| std::panic::catch_unwind(|| check_seed(*seed)).is_err();
    let failed_seeds: Vec<_> = seeds.clone().filter(is_failing).take(5).collect();
    assert!(failed_seeds.is_empty(), "these seeds failed: {failed_seeds:?}");
    seeds.count()
}

#[test]
fn no_message_is_lost_or_duplicated() {
    let spooled_count = AtomicUsize::new(0);
    let seed_count = check_seeds(150, |seed| {
        let simulation = run_schedule(seed, false);
        spooled_count.fetch_add(simulation.has_spooled.into(), Relaxed);
        let lines = simulation.read_first_file("/lines");
        assert_eq!(
            list_delivered_records(&simulation),
            Vec::from_iter((0..).zip(lines.lines().map(Vec::from))),
            "at least once, and the same each time"
        );
    });
    let spooled_count = spooled_count.into_inner();
    assert!(spooled_count >= seed_count / 10, "only {spooled_count} schedules used the spool");
}

#[test]
fn failing_stream_loses_only_its_own_records_and_lists_them_as_gaps() {
    let seen_reasons = Mutex::new(BTreeSet::new());
    check_seeds(100, |seed| {
        let simulation = run_schedule(seed, true);
        let delivered = list_delivered_records(&simulation);
        let lines = simulation.read_first_file("/lines");
        let mut remaining_lines = lines.lines();
        let is_subsequence =
            delivered.iter().all(|(_, payload)| remaining_lines.any(|line| line.as_bytes() == payload));
        assert!(is_subsequence && delivered.is_sorted_by(|a, b| a.0 < b.0), "in order, and the same each time");

        let mut listed_offsets: BTreeSet<_> = delivered.iter().map(|(offset, _)| *offset).collect();
        let mut unwritten_count = 0;
        for gap in simulation.parse_gaps() {
            let get_number = |key: &str| gap[key].as_u64().unwrap();
            assert!(0 < get_number("fromMs") && get_number("toMs") < i64::MAX as u64, "{gap}");
            listed_offsets.extend(get_number("firstOffset")..get_number("nextOffset"));
            if gap["reason"] == "write-failed" {
                unwritten_count += get_number("records") as usize;
            }
            seen_reasons.lock().unwrap().insert(gap["reason"].to_string());
        }
        assert!(listed_offsets.iter().copied().eq(0..listed_offsets.len() as u64), "an offset is missing");
        assert!(listed_offsets.len() + unwritten_count >= simulation.sent_numbers.len(), "a record is missing");
    });
    assert_eq!(seen_reasons.into_inner().unwrap().len(), 2, "the schedules must cause both kinds of gap");
}
