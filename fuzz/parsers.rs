//! The libFuzzer entry point, which `fuzz/run` builds. The environment variable `PARSER` selects the fuzz target.
#![no_main]

#[path = "../tests/integration/fuzz_regressions/targets/mod.rs"]
mod targets;

use std::sync::LazyLock;

static SELECTED_TARGET: LazyLock<targets::FuzzTarget> = LazyLock::new(|| {
    let requested_name = std::env::var("PARSER").expect("PARSER must be set to the name of a fuzz target");
    let target = targets::FUZZ_TARGETS.into_iter().find(|(name, _)| *name == requested_name);
    target.unwrap_or_else(|| panic!("PARSER={requested_name} is not a name in FUZZ_TARGETS")).1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| SELECTED_TARGET(input));
