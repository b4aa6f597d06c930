//! Filters, rolls up, scripts and archives MQTT telemetry on plant gateways, without losing any.
//!
//! Each module uses only those above it. `docs/architecture.md` is the map.

#![deny(unsafe_code)]

pub mod config_types;

pub mod observability;

pub mod message;

pub mod codec;

pub mod script;

pub mod storage;

pub mod state;

pub mod stage;

pub mod route;

pub mod client;

pub mod source;

pub mod sink;

pub mod config;

pub mod topology;

pub mod engine;

pub mod offline;

pub mod daemon;

pub mod control;

#[cfg(feature = "console")]
pub mod console;

pub mod cli;
