//! [`TapEvent`]: what a tapped route reports about each message, for the `tap` command and previews.

use serde::{Deserialize, Serialize};

use super::running_route::StageStats;
use crate::message::Message;
use crate::stage::Target;

/// A message at one point of a tapped route.
pub struct TapEvent<'a> {
    /// An index into [`super::Router::routes`].
    pub route_index: usize,
    pub route_id: &'a str,
    /// The stage that reported the event, or `None` at the route's input and outputs.
    pub stage: Option<&'a StageStats>,
    /// If the payload could not be decoded, the body is the payload as text or bytes.
    pub message: &'a Message<'a>,
    pub disposition: Disposition<'a>,
}

/// What a route or stage did with a message. The `tap` command shows it as `fate`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disposition<'a> {
    /// The route received the message.
    Entered,
    /// The stage emitted the message to the next stage.
    Passed,
    /// The stage emitted the message to its side output.
    Diverted,
    /// The stage stored the message, for example in a window, and has emitted nothing yet.
    Held,
    /// The stage filtered out the message.
    Dropped,
    /// Processing failed with this error.
    Failed(&'a str),
    /// The route sent the message to this target.
    Sent(&'a Target),
}

/// A [`Disposition`] without its data. The variant names are the values of `fate` and `--fate`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum DispositionKind {
    Entered,
    Passed,
    Diverted,
    Held,
    Dropped,
    Failed,
    Sent,
}

impl Disposition<'_> {
    pub fn kind(self) -> DispositionKind {
        match self {
            Disposition::Entered => DispositionKind::Entered,
            Disposition::Passed => DispositionKind::Passed,
            Disposition::Diverted => DispositionKind::Diverted,
            Disposition::Held => DispositionKind::Held,
            Disposition::Dropped => DispositionKind::Dropped,
            Disposition::Failed(_) => DispositionKind::Failed,
            Disposition::Sent(_) => DispositionKind::Sent,
        }
    }
}
