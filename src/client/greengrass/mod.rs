//! The client of the Greengrass nucleus's IPC socket. `pubsub` builds publish/subscribe on it, and the config
//! provider reads deployments and shadows through it.

#[cfg(feature = "greengrass")]
mod ipc;

use std::path::PathBuf;

#[cfg(feature = "greengrass")]
pub use ipc::{Connection, Frame};

use crate::config_types::Secret;

#[derive(Clone, Debug, PartialEq)]
pub struct Nucleus {
    pub socket: PathBuf,
    pub token: Secret,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    PubSub,
    IotCore,
}
