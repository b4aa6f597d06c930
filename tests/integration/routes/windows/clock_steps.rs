//! Steps of the wall clock, and a wall clock that has not been set since boot.

use serde_json::{Value as Json, json};
use telemetry_processor::route::LOCAL_SOURCE_INDEX;

use crate::routes::{HOUR_MS, RouteFixture, build_window};

/// The step from the fixture's start in 1970 to 2027-01-01T00:00:00Z.
const BOOT_STEP_MS: i64 = 1_798_761_600_000 - HOUR_MS;
const TRUE_START_MS: i64 = HOUR_MS + BOOT_STEP_MS;

impl RouteFixture {
    fn step_wall_clock(&mut self, step_ms: i64) -> &mut Self {
        self.now.wall_ms += step_ms;
        self.advance_clock(0)
    }
}

fn build_alarm_fixtures() -> [RouteFixture; 2] {
    let delayed = json!({"when": {"field": "body.v", "op": "gt", "value": 5}, "for": "1m"});
    [delayed, json!({"silentFor": "1m"})].map(|alarm| RouteFixture::new(json!([{"alarm": alarm}])))
}

#[track_caller]
fn assert_alarm_is_raised_after(fixture: &mut RouteFixture, delay_ms: i64) {
    assert_eq!(fixture.advance_clock(delay_ms - 1).take_values("/body/alarm/state"), json!([]));
    assert_eq!(fixture.advance_clock(1).take_values("/body/alarm/state"), json!(["raised"]));
}

#[test]
fn alarm_delays_exclude_a_step() {
    for step_ms in [BOOT_STEP_MS, 45_000, -HOUR_MS / 2] {
        for mut fixture in build_alarm_fixtures() {
            fixture.send([json!({"v": 9})]).advance_clock(20_000).step_wall_clock(step_ms);
            assert_alarm_is_raised_after(&mut fixture, 40_000);
        }
    }
}

#[test]
fn alarm_delays_exclude_a_step_during_an_outage() {
    for mut fixture in build_alarm_fixtures() {
        fixture.send([json!({"v": 9})]).advance_clock(20_000).router.clock_mut(LOCAL_SOURCE_INDEX).stop();
        fixture.step_wall_clock(BOOT_STEP_MS).router.clock_mut(LOCAL_SOURCE_INDEX).resume();
        assert_alarm_is_raised_after(&mut fixture, 40_000);
    }
}

#[test]
fn time_in_state_excludes_a_step() {
    for window in [json!("1h"), json!({"onChange": "body.order"}), json!(100)] {
        for step_ms in [BOOT_STEP_MS, 45_000] {
            let aggregate = json!({"window": window, "value": "state", "fn": ["timeInState"]});
            let mut fixture = RouteFixture::new(json!([{"aggregate": aggregate}]));
            let message = json!({"state": "run", "order": 1});
            fixture.send([message.clone()]).advance_clock(10_000).send([message.clone()]).step_wall_clock(step_ms);
            fixture.send([message.clone()]).advance_clock(5000).send([message]).reload(json!([]));
            assert_eq!(fixture.take_values("/body/agg/timeInState/run"), json!([10_000, 5000]), "{window} {step_ms}");
        }
    }
}

fn build_event_time_fixture() -> RouteFixture {
    RouteFixture::new(json!([{"aggregate": {"window": "1m", "value": "v", "fn": ["sum"], "time": "body.tMs"}}]))
}

fn build_sample(offset_ms: i64) -> Json {
    json!({"v": 1, "tMs": TRUE_START_MS + offset_ms})
}

#[test]
fn an_unset_clock_accepts_correct_timestamps_and_rejects_outliers() {
    let mut fixture = build_event_time_fixture();
    fixture.send([build_sample(0), build_sample(24 * HOUR_MS)]).advance_clock(1000).send([build_sample(1000)]);
    fixture.step_wall_clock(BOOT_STEP_MS).advance_clock(1000).send([build_sample(2000), build_sample(70_000)]);
    assert_eq!(fixture.outputs.errors.len(), 1, "{:?}", fixture.outputs.errors);
    assert_eq!(fixture.take_values("/body/window"), json!([build_window(BOOT_STEP_MS, BOOT_STEP_MS + 60_000, 3, "")]));
}

#[test]
fn a_plausible_clock_is_stale_only_if_no_message_agrees_with_it() {
    let stale_by_ms = 48 * HOUR_MS;
    for (first_offset_ms, expected_error_count) in [(0, 10), (-stale_by_ms, 20)] {
        let mut fixture = build_event_time_fixture();
        fixture.step_wall_clock(BOOT_STEP_MS - stale_by_ms).send([build_sample(first_offset_ms)]);
        fixture.send((1..=20).map(build_sample));
        assert_eq!(fixture.outputs.errors.len(), expected_error_count);
    }
}
