"""The Python tests and their support package. The Rust tests beside them run with `cargo test`."""
