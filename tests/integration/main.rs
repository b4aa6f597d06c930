//! The integration tests, in one binary so that they link once. They need no external service.
//!
//! Run one module with `cargo test --test integration routes::`. Data files are in `tests/fixtures`.

#[cfg(feature = "demo")]
mod demo;
mod docs;
mod fuzz_regressions;
mod layers;
#[cfg(all(feature = "scripting-js", feature = "streaming-postgres"))]
mod models;
mod reference;
mod routes;
#[cfg(feature = "streaming-file-parquet")]
mod storage_compat;
mod support;
mod tools;
#[cfg(feature = "demo")]
mod tutorial;
