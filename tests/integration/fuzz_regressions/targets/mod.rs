//! The fuzz targets. Each accepts arbitrary bytes, and panics if a parser violates one of its invariants.
//!
//! `fuzz/parsers.rs` also includes this module, so it must not import the other test modules.

mod frames;
mod mqtt;
mod payloads;

pub type FuzzTarget = fn(&[u8]);

pub const FUZZ_TARGETS: [(&str, FuzzTarget); 6] = [
    ("envelope", payloads::check_envelope),
    ("path", payloads::check_path),
    ("frames", frames::check_frames),
    ("sparkplug", payloads::check_sparkplug),
    ("edgex", payloads::check_edgex),
    ("mqtt", mqtt::check_packets),
];
