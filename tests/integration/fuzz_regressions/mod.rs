//! Runs each fuzz target on its inputs in `tests/fixtures/fuzz`: the seed corpus and every input that has failed.
//!
//! `fuzz/run` starts the fuzzer itself.

mod targets;

use crate::support::{get_fixture_path, list_files};

#[test]
fn every_corpus_input_passes() {
    for (name, check_input) in targets::FUZZ_TARGETS {
        for path in list_files(&get_fixture_path("fuzz").join(name)) {
            println!("{}", path.display());
            check_input(&std::fs::read(path).unwrap());
        }
    }
}

#[test]
fn seeded_mutations_of_the_mqtt_corpus_pass() {
    let (_, check_input) = targets::FUZZ_TARGETS.into_iter().find(|(name, _)| *name == "mqtt").unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for path in list_files(&get_fixture_path("fuzz/mqtt")) {
        let original = std::fs::read(path).unwrap();
        for _ in 0..5000 {
            let input = mutate_input(&original, &mut rng);
            assert!(std::panic::catch_unwind(|| check_input(&input)).is_ok(), "failing input: {input:02x?}");
        }
    }
}

/// Returns `original` with one to four bytes inserted, removed, replaced or decremented.
fn mutate_input(original: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let mut input = original.to_vec();
    for _ in 0..rng.usize(1..=4).min(original.len()) {
        let offset = rng.usize(..input.len());
        match rng.u8(..4) {
            0 => input.insert(offset, rng.u8(..)),
            1 => _ = input.remove(offset),
            2 => input[offset] = rng.u8(..),
            _ => input[offset] = input[offset].wrapping_sub(1),
        }
    }
    input
}
