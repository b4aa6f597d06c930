//! [`Sample`], the owned input of a `WindowSummary`, and its [`Quality`]. Both are stored in the journal.

use serde::{Deserialize, Serialize};

use crate::message::Value;
use crate::state::OwnedValue;

/// One value to be added to a window.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    pub time_ms: i64,
    pub value: OwnedValue,
    pub quality: Quality,
    /// Whether `time_ms` is an estimate, because the message came from a backlog and has no usable timestamp.
    pub is_catch_up: bool,
    /// The batch identifier, if the stage has batch windows and the message contains one.
    pub batch: Option<OwnedValue>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Quality {
    Good,
    Bad,
    Uncertain,
}

impl Quality {
    /// Returns the combined quality of `samples`. A missing `quality` field and an empty list count as good.
    #[inline]
    pub fn from_samples(samples: &[Value]) -> Self {
        let qualities = samples.iter().map(|sample| match sample.get_text("quality") {
            "GOOD" | "" => Quality::Good,
            "BAD" => Quality::Bad,
            _ => Quality::Uncertain,
        });
        qualities.reduce(Quality::combine).unwrap_or(Quality::Good)
    }

    /// Returns the common quality of `self` and `other`, or `Uncertain` if they differ.
    #[inline]
    pub fn combine(self, other: Self) -> Self {
        if self == other { self } else { Quality::Uncertain }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Quality::Good => "GOOD",
            Quality::Bad => "BAD",
            Quality::Uncertain => "UNCERTAIN",
        }
    }
}
