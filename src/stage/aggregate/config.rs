//! [`AggregateConfig`], which is validated and compiled to a [`WindowSpec`] and a [`SampleExtractor`].

use std::num::NonZeroUsize;
use std::str::FromStr;

use jiff::civil::Time;
use schemars::JsonSchema;
use serde::Deserialize;

use super::AggregateStage;
use super::reducer::{Reducer, ReducerName};
use super::sample_extractor::{EventTimeExtractor, SampleExtractor};
use super::window_spec::{EventTimePolicy, HOUR_MS, ShiftSchedule, WindowKind, WindowSpec};
use crate::config_types::{ConfigDuration, Diagnostics};
use crate::message::{NamedTimeZone, Path, TimeFormat, TimePath, TimeReader};
use crate::stage::key::{KeyExtractor, KeyPaths};
use crate::stage::path_monitor::PathMonitor;
use crate::stage::per_element::pair_keys_with_values;
use crate::stage::readings::resolve_value_path;
use crate::stage::shorthand::FullForm;
use crate::stage::{
    Lookback, OutputConfig, Shorthand, SideOutput, StageContext, StageDefinition, StageFactory, StageProperties, Target,
};

/// The limit on the hops in a window and on the windows within `lateness`. A key stores one summary for each.
const MAX_PANES: i64 = 10_000;
const DEFAULT_LATENESS_MS: i64 = 5000;

/// Aggregates the values of each key and emits one message per window.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AggregateConfig {
    /// A duration (`10s`), a count of values (`100`), shifts (`{at, zone}`) or batches (`{onChange}`).
    window: Option<Shorthand<WindowLength, WindowBoundaries>>,
    /// The interval between the starts of overlapping (hopping) windows; by default the window's length.
    every: Option<ConfigDuration>,
    /// An alternative to `window`: a window closes when its key has no message for this duration.
    gap: Option<ConfigDuration>,
    /// The reducers to compute. The first one provides the result's sample value.
    #[serde(rename = "fn")]
    reducers: Vec<ReducerName>,
    /// For `delta` and `rate`: the modulus at which the counter wraps, such as 65536 for 16 bits, signed or unsigned.
    rollover: Option<f64>,
    /// The key path or paths. Each key has its own windows; by default the route's `key`.
    by: Option<KeyPaths>,
    /// The path of the values to aggregate; by default `body.samples[].value`, else the whole body.
    value: Option<Path>,
    /// Assigns samples to windows by their timestamps (event time) instead of by receive time.
    time: Option<Shorthand<Path, TimeConfig>>,
    /// The maximum number of keys; by default the route's `maxKeys`.
    max_keys: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "serde_json::Value")]
#[schemars(inline, with = "Shorthand<String, u64>")]
enum WindowLength {
    Ms(i64),
    Count(u64),
}

impl TryFrom<serde_json::Value> for WindowLength {
    type Error = String;

    fn try_from(json: serde_json::Value) -> Result<Self, String> {
        let text = json.as_str().map_or_else(|| json.to_string(), str::to_owned);
        match text.trim().parse::<f64>() {
            Ok(count) if count >= 1.0 && count.fract() == 0.0 => Ok(WindowLength::Count(count as u64)),
            Ok(_) => Err("a count window needs an integer >= 1; a time window needs a unit, as in 10s".into()),
            Err(_) => match text.parse::<ConfigDuration>()?.ms {
                0 => Err("a window cannot be shorter than 1ms".into()),
                ms => Ok(WindowLength::Ms(ms)),
            },
        }
    }
}

/// Windows that start at times of day, or when a batch identifier changes.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Marks")]
struct WindowBoundaries {
    /// The local times at which shifts start, such as `06:00`. A single time gives daily windows.
    at: Option<Vec<TimeOfDay>>,
    /// The time zone of `at`, such as `Europe/Berlin`; by default the route's `timeZone`, else UTC.
    #[schemars(with = "Option<String>")]
    zone: Option<NamedTimeZone>,
    /// A new window starts whenever the value at this path changes.
    on_change: Option<Path>,
}

impl FullForm for WindowBoundaries {
    const KEYS: &[&str] = &["at", "zone", "onChange"];
    const EXPECTED: &str = r#"a duration, a count >= 1, or an object with "at" or "onChange""#;
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct TimeOfDay(Time);

impl FromStr for TimeOfDay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = Time::strptime("%H:%M", text.trim()).or_else(|_| Time::strptime("%H:%M:%S", text.trim()));
        time.map(TimeOfDay)
            .map_err(|_| format!("{text:?} is not a time of day; use the format 06:00, from 00:00 to 23:59"))
    }
}

crate::config_types::from_text!(TimeOfDay);

/// The path of each sample's timestamp, and the limits on late samples. A string is short for `{"path": …}`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TimeConfig {
    /// The path of the timestamp.
    path: Path,
    /// A Unix unit (`s`, `ms`, `us` or `ns`) or a strptime format; by default RFC 3339 or Unix time in any unit.
    format: Option<TimeFormat>,
    /// How much older than the key's newest sample another sample may be; by default `5s`.
    lateness: Option<ConfigDuration>,
    /// Closes a key's windows after this time without messages; by default `30s`, or their remaining time if longer.
    idle: Option<ConfigDuration>,
    /// How far a timestamp may be ahead of the system clock; by default `1h`.
    max_future: Option<ConfigDuration>,
    /// The target for late and future-dated samples; by default they are errors.
    on_late: Option<Shorthand<Target, OutputConfig>>,
}

impl FullForm for TimeConfig {
    const KEYS: &[&str] = &["path", "format", "lateness", "idle", "maxFuture", "onLate"];
    const EXPECTED: &str = r#"a path, or an object with a "path""#;
}

impl From<Path> for TimeConfig {
    fn from(path: Path) -> Self {
        TimeConfig { path, format: None, lateness: None, idle: None, max_future: None, on_late: None }
    }
}

impl StageDefinition for AggregateConfig {
    fn properties(&self) -> StageProperties<'_> {
        let field_path = self.value.as_ref().filter(|path| path.body_key() != Some("samples"));
        StageProperties {
            is_stateful: true,
            is_keyed: true,
            is_deterministic: false,
            lookback: self.compute_lookback(),
            aggregated_field: field_path.map(Path::display_name),
            side_output: self.build_late_output(),
            ..StageProperties::new("aggregate")
        }
    }

    fn compile(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory> {
        let reducers = self.build_reducers(diagnostics)?;
        let kind = self.build_window_kind(context, diagnostics)?;
        let time = self.time.as_ref().map(Shorthand::to_full);
        let (event_time_policy, event_time_extractor) = match &time {
            Some(time) => Some(time.compile(&kind, self.value.as_ref(), context, &diagnostics.at_key("time"))?).unzip(),
            None => (None, None),
        };
        let batch_path = match &self.window {
            Some(Shorthand::Full(boundaries)) => boundaries.on_change.clone(),
            _ => None,
        };
        let key_extractor = KeyExtractor::new(self.by.as_ref(), context);
        let optional_paths = [self.value.as_ref(), batch_path.as_ref(), time.as_ref().map(|time| &time.path)];
        let mut paths = Vec::from(optional_paths.map(|path| path.map_or_default(Path::to_string)));
        paths.extend(key_extractor.paths().iter().map(Path::to_string));
        let spec = WindowSpec {
            kind,
            event_time: event_time_policy,
            is_order_dependent: reducers.iter().any(|reducer| reducer.is_order_dependent()),
            reducers,
            paths,
        };
        let sample_extractor =
            SampleExtractor::new(self.value.clone(), batch_path.clone(), event_time_extractor, &spec.reducers);
        let path_monitor =
            PathMonitor::new(self.value.iter().chain(&batch_path).chain(KeyPaths::as_slice(self.by.as_ref())));
        let max_keys = context.resolve_max_keys(self.max_keys);
        let key_paths = key_extractor.paths().to_vec();
        let factory = StageFactory::new(move || {
            AggregateStage::new(
                spec.clone(),
                sample_extractor.clone(),
                key_extractor.clone(),
                path_monitor.clone(),
                max_keys,
            )
        });
        Some(pair_keys_with_values(factory, &key_paths, &[resolve_value_path(self.value.as_ref())]))
    }
}

impl AggregateConfig {
    /// Returns the reducers without duplicates, and with `rollover` applied.
    fn build_reducers(&self, diagnostics: &Diagnostics) -> Option<Vec<Reducer>> {
        let mut reducers = Vec::new();
        for ReducerName(reducer) in &self.reducers {
            if !reducers.contains(reducer) {
                reducers.push(*reducer);
            }
        }
        if reducers.is_empty() {
            return diagnostics.at_key("fn").reject(r#"needs at least one reducer, as in ["avg"]"#);
        }
        let Some(modulus) = self.rollover else { return Some(reducers) };
        if !reducers.contains(&Reducer::Delta) && !reducers.contains(&Reducer::Rate) {
            return diagnostics.at_key("rollover").reject(r#"applies only to the reducers "delta" and "rate""#);
        }
        if modulus <= 1.0 {
            return diagnostics.at_key("rollover").reject("must be greater than 1, as in 65536 for a 16-bit counter");
        }
        Some(reducers.into_iter().map(|reducer| reducer.with_rollover(modulus)).collect())
    }

    fn compute_lookback(&self) -> Lookback {
        match (&self.window, &self.time) {
            (Some(Shorthand::Short(WindowLength::Ms(length_ms))), None) => Lookback::Ms(*length_ms),
            // The longest shift is a 25-hour day, when daylight saving time ends.
            (Some(Shorthand::Full(WindowBoundaries { at: Some(_), .. })), None) => Lookback::Ms(25 * HOUR_MS),
            _ => Lookback::Unbounded,
        }
    }

    /// Returns the side output for `time.onLate`, if that is configured.
    fn build_late_output(&self) -> Option<SideOutput<'_>> {
        let output = self.time.as_ref()?.to_full().on_late?.to_full();
        Some(SideOutput { config_path: &["time", "onLate"], pipeline: &[], output })
    }

    fn build_window_kind(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<WindowKind> {
        let gap_ms = self.gap.map(|duration| duration.ms);
        let every_ms = self.every.map(|duration| duration.ms);
        match (&self.window, gap_ms, every_ms) {
            (Some(_), Some(_), _) | (None, None, _) => diagnostics.reject(r#"needs exactly one of "window" and "gap""#),
            (&Some(Shorthand::Short(WindowLength::Ms(length_ms))), ..) => {
                build_fixed_window(length_ms, every_ms.unwrap_or(length_ms), &diagnostics.at_key("every"))
            }
            (.., Some(_)) => diagnostics.at_key("every").reject(r#"needs a "window" that is a duration"#),
            (&Some(Shorthand::Short(WindowLength::Count(count))), ..) => Some(WindowKind::Count(count)),
            (Some(Shorthand::Full(boundaries)), ..) => {
                boundaries.build_window_kind(context, &diagnostics.at_key("window"))
            }
            (None, Some(0), _) => diagnostics.at_key("gap").reject("cannot be shorter than 1ms"),
            (None, Some(gap_ms), _) => Some(WindowKind::Gap(gap_ms)),
        }
    }
}

/// Returns a tumbling or hopping window kind, or reports that `every_ms` is invalid for `length_ms`.
fn build_fixed_window(length_ms: i64, every_ms: i64, diagnostics: &Diagnostics) -> Option<WindowKind> {
    if every_ms == 0 || length_ms % every_ms != 0 {
        return diagnostics.reject(r#"must divide "window" a whole number of times, as 10s divides 1m"#);
    }
    if length_ms / every_ms > MAX_PANES {
        return diagnostics.reject(r#"makes more than 10,000 windows overlap; increase "every""#);
    }
    Some(WindowKind::Fixed { length_ms, every_ms })
}

impl WindowBoundaries {
    fn build_window_kind(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<WindowKind> {
        match self {
            WindowBoundaries { at: Some(times), on_change: None, zone } if !times.is_empty() => {
                let zone = match zone.as_ref().or(context.time_zone) {
                    Some(zone) => zone.clone(),
                    None => {
                        diagnostics
                            .report_warning(r#"the times in "at" are in UTC; set "zone", as in "Europe/Berlin""#);
                        diagnostics.ok_or_report("UTC".parse::<NamedTimeZone>())?
                    }
                };
                let starts = times.iter().map(|TimeOfDay(time)| [time.hour(), time.minute(), time.second()]).collect();
                Some(WindowKind::ShiftSchedule(ShiftSchedule { starts, zone }))
            }
            WindowBoundaries { at: None, zone: None, on_change: Some(_) } => Some(WindowKind::Batch),
            _ => diagnostics.reject(r#"needs either "at", with at least one time, or "onChange""#),
        }
    }
}

impl TimeConfig {
    /// Validates the event-time settings against the window `kind` and the stage's `value_path`.
    fn compile(
        &self,
        kind: &WindowKind,
        value_path: Option<&Path>,
        context: &StageContext,
        diagnostics: &Diagnostics,
    ) -> Option<(EventTimePolicy, EventTimeExtractor)> {
        let policy = EventTimePolicy {
            lateness_ms: self.lateness.map_or(DEFAULT_LATENESS_MS, |duration| duration.ms),
            idle_timeout_ms: self.idle.map(|duration| duration.ms),
        };
        match *kind {
            WindowKind::Count(_) => return diagnostics.reject("a count window does not support event time"),
            WindowKind::Fixed { every_ms, .. } if policy.lateness_ms / every_ms > MAX_PANES => {
                let reason = r#"allows more than 10,000 windows to be open; decrease "lateness""#;
                return diagnostics.at_key("lateness").reject(reason);
            }
            _ => {}
        }
        let max_future_ms = self.max_future.map_or(HOUR_MS, |duration| duration.ms);
        let reader =
            TimeReader::new(TimePath { path: self.path.clone(), format: self.format.clone() }, context.time_zone);
        let extractor = EventTimeExtractor::new(reader, value_path, max_future_ms, self.on_late.is_some());
        Some((policy, diagnostics.at_key("path").ok_or_report(extractor)?))
    }
}
