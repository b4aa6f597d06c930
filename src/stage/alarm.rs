//! The `alarm` stage. [`AlarmStage`] stores an [`AlarmState`] for each key whose alarm is pending or raised.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};

use super::clock_step::StepDetector;
use super::filter::{Condition, ConditionSpec, FilterConfig, is_bad_sample};
use super::key::{KeyExtractor, KeyPaths};
use super::path_monitor::PathMonitor;
use super::per_element::pair_keys_with_values;
use super::{FlushScope, Stage, StageContext, StageDefinition, StageError, StageFactory, StageOutput, StageProperties};
use crate::config_types::{ConfigDuration, Diagnostics};
use crate::message::{Arena, Message, Path, StageTime, Value, reset_arena, time};
use crate::state::keyed_state::{KeyState, KeyedState};
use crate::state::{OwnedValue, PersistentState, ResultTemplate};

/// Emits one message when an alarm is raised and one when it clears. Input messages are not passed.
#[derive(Clone, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AlarmConfig {
    /// The condition that raises the alarm; it has the keys of a `filter`.
    when: Option<FilterConfig>,
    /// The condition that clears the alarm; by default it clears when `when` is false.
    clear: Option<FilterConfig>,
    /// How long `when` must remain true before the alarm is raised.
    #[serde(rename = "for")]
    delay: Option<ConfigDuration>,
    /// An alternative to `when`: raises the alarm when a known key has no message for this duration.
    silent_for: Option<ConfigDuration>,
    /// The alarm's name in the output messages; by default the route's id.
    name: Option<String>,
    /// The key path or paths. Each key has its own alarm; by default the route's `key`.
    by: Option<KeyPaths>,
    /// The maximum number of keys; by default the route's `maxKeys`.
    max_keys: Option<NonZeroUsize>,
}

impl StageDefinition for AlarmConfig {
    fn properties(&self) -> StageProperties<'_> {
        StageProperties { is_stateful: true, is_keyed: true, is_deterministic: false, ..StageProperties::new("alarm") }
    }

    fn compile(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory> {
        let delay_ms = match self {
            Self { when: Some(_), silent_for: None, delay, .. } => delay.map_or_default(|duration| duration.ms),
            Self { silent_for: Some(timeout), when: None, clear: None, delay: None, .. } if timeout.ms > 0 => {
                timeout.ms
            }
            _ => {
                return diagnostics
                    .reject(r#"needs either "when", or a "silentFor" greater than 0 without "clear" and "for""#);
            }
        };
        // Both conditions are compiled before either failure returns, so that both report their errors.
        let compile_optional = |key, config: &Option<FilterConfig>| match config {
            Some(config) => config.compile_condition(context, &diagnostics.at_key(key)).map(Some),
            None => Some(None),
        };
        let (Some(raise_condition), Some(clear_condition)) =
            (compile_optional("when", &self.when), compile_optional("clear", &self.clear))
        else {
            return None;
        };
        let name = self.name.as_deref().unwrap_or(context.route_id).to_owned();
        let value_paths =
            Vec::from_iter(raise_condition.iter().chain(&clear_condition).flat_map(ConditionSpec::list_compared_paths));
        let path_monitor = PathMonitor::new(value_paths.iter().chain(KeyPaths::as_slice(self.by.as_ref())));
        let key_extractor = KeyExtractor::new(self.by.as_ref(), context);
        let max_keys = context.resolve_max_keys(self.max_keys);
        // The settings exclude the conditions, so that a raised alarm is restored and can clear after they change.
        let settings = (self.when.is_some(), Vec::from_iter(key_extractor.paths().iter().map(Path::to_string)));
        let key_paths = key_extractor.paths().to_vec();
        let factory = StageFactory::new(move || AlarmStage {
            name: name.clone(),
            raise_condition: raise_condition.as_ref().map(ConditionSpec::instantiate),
            clear_condition: clear_condition.as_ref().map(ConditionSpec::instantiate),
            delay_ms,
            key_extractor: key_extractor.clone(),
            path_monitor: path_monitor.clone(),
            states: KeyedState::new(max_keys, &settings).with_label(key_extractor.format_label("alarm")),
            step_detector: StepDetector::default(),
            is_step_expected: false,
            arena: Arena::new(),
        });
        Some(pair_keys_with_values(factory, &key_paths, &value_paths))
    }
}

/// The alarm of one key. It is either raised, or pending until its delay elapses. Stored in the journal.
#[derive(Serialize, Deserialize)]
struct AlarmState {
    is_raised: bool,
    /// The time at which the condition became true or, with `silentFor`, the time of the key's latest message.
    since_ms: i64,
    /// The processor's downtime after `since_ms`, which does not count toward `silentFor`.
    downtime_ms: i64,
    template: ResultTemplate,
    /// The value that satisfied the condition.
    value: OwnedValue,
}

impl KeyState for AlarmState {
    /// The time of a message that restarts the `silentFor` timeout.
    type Edit = i64;

    fn replay_edit(&mut self, received_ms: i64) {
        self.since_ms = received_ms;
        self.downtime_ms = 0;
    }

    fn account_for_downtime(&mut self, downtime_ms: i64) {
        self.downtime_ms += downtime_ms.max(0);
    }
}

struct AlarmStage {
    name: String,
    /// The `when` condition, or `None` for a `silentFor` alarm.
    raise_condition: Option<Condition>,
    clear_condition: Option<Condition>,
    /// The duration of `for` or of `silentFor`.
    delay_ms: i64,
    key_extractor: KeyExtractor,
    path_monitor: PathMonitor,
    states: KeyedState<AlarmState>,
    step_detector: StepDetector,
    /// The router flushes all stages just before a backward step. The timers must then be checked at once.
    is_step_expected: bool,
    arena: Arena,
}

/// Returns the value of the last sample, preferring one that is not BAD, or the body if `message` has no samples.
fn get_latest_value<'a>(message: &Message<'a>) -> Value<'a> {
    let samples = message.samples();
    let sample = samples.iter().rfind(|sample| !is_bad_sample(sample)).or(samples.last());
    sample.map_or(message.body, |sample| sample.get("value").unwrap_or_default())
}

impl AlarmStage {
    /// Returns the time at which the pending alarm `state` is raised.
    fn compute_deadline_ms(&self, state: &AlarmState) -> i64 {
        let downtime_ms = if self.raise_condition.is_none() { state.downtime_ms } else { 0 };
        state.since_ms + self.delay_ms + downtime_ms
    }

    /// Moves the start of each pending alarm by the size of a wall clock step, if one has led to `now`.
    #[inline]
    fn compensate_clock_step(&mut self, now: StageTime) {
        let Some(step_ms) = self.step_detector.detect_step(now) else { return };
        for slot in self.states.list_slots() {
            if !self.states.get(slot).is_raised {
                self.states.get_mut(slot).since_ms += step_ms;
                self.states.schedule_timer(slot, self.compute_deadline_ms(self.states.get(slot)));
            }
        }
    }

    /// Restarts the `silentFor` timeout of the key in `slot`, and clears its alarm if that is raised.
    fn restart_timeout(
        &mut self,
        slot: Option<usize>,
        message: &Message,
        next: &mut dyn StageOutput,
    ) -> Result<(), StageError> {
        let received_ms = message.latest_activity_ms();
        if let Some(slot) = slot {
            if !self.states.get(slot).is_raised {
                self.states.get_mut_with_edit(slot, &received_ms).replay_edit(received_ms);
                next.report_filtered(message);
                return Ok(());
            }
            self.clear_alarm(slot, message, next);
        }
        self.insert_pending_alarm(received_ms, Value::Null, message)
    }

    fn insert_pending_alarm(&mut self, since_ms: i64, value: Value, message: &Message) -> Result<(), StageError> {
        let state = AlarmState {
            is_raised: false,
            since_ms,
            downtime_ms: 0,
            template: ResultTemplate::from_message(message, self.key_extractor.build_subject(message)),
            value: OwnedValue::new(value),
        };
        let slot = self.states.insert(self.key_extractor.extract_key(message), state)?;
        self.states.schedule_timer(slot, since_ms + self.delay_ms);
        Ok(())
    }

    fn raise_alarm(&mut self, slot: usize, now: StageTime, next: &mut dyn StageOutput) {
        let state = self.states.get(slot);
        let template = state.template.to_message(&self.arena, now);
        let value = state.value.to_value(&self.arena);
        next.emit(&self.build_alarm_message(&template, true, state.since_ms, value));
        reset_arena(&mut self.arena);
        self.states.get_mut(slot).is_raised = true;
    }

    fn clear_alarm(&mut self, slot: usize, message: &Message, next: &mut dyn StageOutput) {
        let state = self.states.remove(slot);
        let template = message.with_body(self.key_extractor.build_subject(message)).without_payload();
        next.emit(&self.build_alarm_message(&template, false, state.since_ms, get_latest_value(message)));
    }

    /// Builds an output message with the envelope of `template`, whose body must be the key's subject.
    fn build_alarm_message<'a>(
        &'a self,
        template: &Message<'a>,
        is_active: bool,
        since_ms: i64,
        value: Value<'a>,
    ) -> Message<'a> {
        let arena = template.arena;
        let now_ms = template.stage_time.epoch_ms;
        let sample = [
            ("value", Value::Bool(is_active)),
            ("quality", Value::Str("GOOD")),
            ("sourceTs", time::format_rfc3339(arena, now_ms)),
        ];
        let alarm = [
            ("name", Value::Str(&self.name)),
            ("state", Value::Str(if is_active { "raised" } else { "cleared" })),
            ("active", Value::Bool(is_active)),
            ("sinceMs", Value::Int(since_ms)),
            ("value", value),
        ];
        let fields = [
            ("samples", Value::from_items(arena, [Value::from_fields(arena, sample)])),
            ("alarm", Value::from_fields(arena, alarm)),
        ];
        template.derive_message("Alarm", template.body.with_fields(arena, fields)).with_sent_time(now_ms)
    }
}

impl Stage for AlarmStage {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        if message.delivery.retained {
            return Ok(());
        }
        self.compensate_clock_step(message.stage_time);
        self.path_monitor.check_message(message, next);
        let slot = self.states.find_slot(self.key_extractor.extract_key(message));
        let Some(raise_condition) = &self.raise_condition else { return self.restart_timeout(slot, message, next) };
        // A message for which a condition is neither true nor false leaves the state unchanged.
        match slot {
            None => {
                if raise_condition.evaluate_three_valued(message, next)? == Some(true) {
                    self.insert_pending_alarm(message.stage_time.epoch_ms, get_latest_value(message), message)?;
                    // An alarm without a delay is due immediately.
                    self.tick(message.stage_time, next);
                    return Ok(());
                }
            }
            Some(slot) if self.states.get(slot).is_raised => {
                let should_clear = match &self.clear_condition {
                    Some(clear_condition) => clear_condition.evaluate_three_valued(message, next)? == Some(true),
                    None => raise_condition.evaluate_three_valued(message, next)? == Some(false),
                };
                if should_clear {
                    self.clear_alarm(slot, message, next);
                    return Ok(());
                }
            }
            Some(pending_slot) => {
                if raise_condition.evaluate_three_valued(message, next)? == Some(false) {
                    self.states.remove(pending_slot);
                }
            }
        }
        next.report_filtered(message);
        Ok(())
    }

    fn next_deadline(&self) -> Option<i64> {
        if self.is_step_expected { Some(0) } else { self.states.deadline() }
    }

    fn tick(&mut self, now: StageTime, next: &mut dyn StageOutput) {
        self.is_step_expected = false;
        self.compensate_clock_step(now);
        while let Some((slot, _)) = self.states.pop_due(now.epoch_ms) {
            let state = self.states.get(slot);
            if state.is_raised {
                continue;
            }
            let deadline_ms = self.compute_deadline_ms(state);
            if deadline_ms > now.epoch_ms {
                self.states.schedule_timer(slot, deadline_ms);
            } else {
                self.raise_alarm(slot, now, next);
            }
        }
    }

    fn flush(&mut self, _scope: FlushScope, _now: StageTime, _next: &mut dyn StageOutput) {
        self.is_step_expected = true;
    }

    fn as_persistent_state(&mut self) -> Option<&mut dyn PersistentState> {
        Some(&mut self.states)
    }
}
