//! [`Reducer`], a function that a `WindowSummary` computes, and [`ReducerName`], its form in the config.

use std::borrow::Cow;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::config_types::format_unknown_name;

/// An aggregate function over a window's values. Stored in the journal, so new variants must be appended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reducer {
    Avg,
    Max,
    Min,
    Sum,
    Count,
    First,
    Last,
    Stddev,
    Rms,
    Range,
    Median,
    Percentile(u8),
    Twavg,
    Delta,
    Rate,
    TimeInState,
    Transitions,
    Entries,
    /// `Delta` for a counter that wraps at this modulus.
    RolloverDelta(f64),
    /// `Rate` for a counter that wraps at this modulus.
    RolloverRate(f64),
}

/// The name and description of each reducer that the schema lists.
const NAMED_REDUCERS: [(&str, Reducer, &str); 21] = [
    ("avg", Reducer::Avg, "The mean of the numbers."),
    ("max", Reducer::Max, "The maximum."),
    ("min", Reducer::Min, "The minimum."),
    ("sum", Reducer::Sum, "The sum of the numbers."),
    ("count", Reducer::Count, "The number of values of any type."),
    ("first", Reducer::First, "The earliest value."),
    ("last", Reducer::Last, "The latest value."),
    ("stddev", Reducer::Stddev, "The sample standard deviation."),
    ("rms", Reducer::Rms, "The root mean square."),
    ("range", Reducer::Range, "The maximum minus the minimum."),
    ("median", Reducer::Median, "The median."),
    ("p50", Reducer::Percentile(50), "The 50th percentile."),
    ("p90", Reducer::Percentile(90), "The 90th percentile."),
    ("p95", Reducer::Percentile(95), "The 95th percentile."),
    ("p99", Reducer::Percentile(99), "The 99th percentile."),
    ("twavg", Reducer::Twavg, "The time-weighted mean; each number applies until the next."),
    ("delta", Reducer::Delta, "A counter's increase; resets and outliers are detected."),
    ("rate", Reducer::Rate, "A counter's increase per second."),
    ("timeInState", Reducer::TimeInState, "The milliseconds spent at each value."),
    ("transitions", Reducer::Transitions, "The number of value changes."),
    ("entries", Reducer::Entries, "The number of transitions into each state."),
];

impl Reducer {
    /// Returns the reducer's name in the config and in a result's `agg` object.
    pub fn to_name(self) -> Cow<'static, str> {
        let listed_name =
            NAMED_REDUCERS.iter().find(|(_, reducer, _)| *reducer == self.without_rollover()).map(|(name, ..)| *name);
        match (listed_name, self) {
            (None, Reducer::Percentile(percent)) => format!("p{percent}").into(),
            _ => listed_name.unwrap_or_default().into(),
        }
    }

    /// Returns whether the reducer needs values in time order and starts from the previous window's last value.
    pub fn is_order_dependent(self) -> bool {
        use Reducer::*;
        matches!(self.without_rollover(), Twavg | Delta | Rate) || self.uses_states()
    }

    /// Returns whether the reducer treats each distinct value as a state.
    pub fn uses_states(self) -> bool {
        matches!(self, Reducer::TimeInState | Reducer::Transitions | Reducer::Entries)
    }

    /// Returns whether the reducer skips values that are not numbers.
    pub fn is_numeric(self) -> bool {
        !matches!(self, Reducer::Count | Reducer::First | Reducer::Last) && !self.uses_states()
    }

    /// Returns the form of a counter reducer that wraps at `modulus`, and any other reducer unchanged.
    pub fn with_rollover(self, modulus: f64) -> Self {
        match self {
            Reducer::Delta => Reducer::RolloverDelta(modulus),
            Reducer::Rate => Reducer::RolloverRate(modulus),
            other => other,
        }
    }

    pub fn without_rollover(self) -> Self {
        match self {
            Reducer::RolloverDelta(_) => Reducer::Delta,
            Reducer::RolloverRate(_) => Reducer::Rate,
            other => other,
        }
    }
}

/// A [`Reducer`] that is deserialized from its name in the config.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReducerName(pub Reducer);

impl FromStr for ReducerName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let listed_reducers = NAMED_REDUCERS.iter().map(|(_, reducer, _)| *reducer);
        let mut reducers = listed_reducers.chain((1..100).map(Reducer::Percentile));
        match reducers.find(|reducer| reducer.to_name() == text) {
            Some(reducer) => Ok(ReducerName(reducer)),
            None => Err(format_unknown_name("reducer", text, &NAMED_REDUCERS.map(|(name, ..)| name))),
        }
    }
}

impl<'de> Deserialize<'de> for ReducerName {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for ReducerName {
    fn schema_name() -> Cow<'static, str> {
        "reducer".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let listed_schemas = NAMED_REDUCERS
            .map(|(name, _, description)| json_schema!({"type": "string", "const": name, "description": description}));
        let percentile_schema = json_schema!({"type": "string", "pattern": "^p[1-9][0-9]?$", "description": "Any percentile from `p1` to `p99`."});
        json_schema!({"description": "An aggregate function over the values of a window.", "anyOf": Vec::from_iter(listed_schemas.into_iter().chain([percentile_schema]))})
    }
}
