//! [`PlantSimulator`] generates the demo's input: bottling lines with drifting sensors, stoppages, rejected bottles and
//! one worn bearing.

use fastrand::Rng;
use serde_json::{Value as Json, json};

use crate::client::Publish;
use crate::codec;
use crate::message::{Arena, Delivery, Envelope, Format, Message, ProcessorIdentity, Value, new_header, time};

pub const TICK_SECS: f64 = 0.05;
const LINE_COUNT: usize = 4;
const IDEAL_BOTTLES_PER_SEC: f64 = 12.0;
/// The shift time that has elapsed when the simulation starts, so that the OEE ratios are stable from the first tick.
const INITIAL_SHIFT_ELAPSED_SECS: f64 = 120.0;
const WORN_LINE_INDEX: usize = 2;
const WORN_BAND_INDEX: u8 = 5;
/// The value that a failed sensor reports: the maximum of its range.
const SENSOR_FAILURE_VALUE: f64 = 3276.7;

/// The id, unit, set point and drift amplitude of each analog signal.
const ANALOG_SIGNALS: [(&str, &str, f64, f64); 6] = [
    ("Filler.Temperature", "°C", 4.0, 0.6),
    ("Filler.Pressure", "kPa", 310.0, 9.0),
    ("Filler.Level", "%", 68.0, 7.0),
    ("Pasteuriser.Temperature", "°C", 72.0, 1.2),
    ("Capper.Torque", "Nm", 2.1, 0.15),
    ("Conveyor.Current", "A", 14.0, 1.5),
];

pub struct PlantSimulator {
    lines: Vec<ProductionLine>,
    rng: Rng,
    tick_count: u64,
}

impl PlantSimulator {
    pub fn new() -> Self {
        let lines = (0..LINE_COUNT).map(ProductionLine::new).collect();
        PlantSimulator { lines, rng: Rng::with_seed(7), tick_count: 0 }
    }

    /// Advances the simulation by [`TICK_SECS`], and returns the signal updates that the PLCs publish.
    pub fn simulate_tick(&mut self) -> Vec<Publish> {
        let rng = &mut self.rng;
        let elapsed_secs = self.tick_count as f64 * TICK_SECS;
        self.tick_count += 1;
        let mut updates = Vec::new();
        for (index, line) in self.lines.iter_mut().enumerate() {
            line.advance_state(rng);
            for (&(id, unit, set_point, amplitude), drift) in ANALOG_SIGNALS.iter().zip(line.drift) {
                let reading = round_to_hundredths(set_point + amplitude * (drift + sample_noise(rng) * 0.15));
                let (value, quality) = if rng.f64() < 0.01 { (SENSOR_FAILURE_VALUE, "BAD") } else { (reading, "GOOD") };
                updates.push(line.build_signal_update(id, unit, json!(value), quality));
            }
            // The worn bearing adds an oscillating amplitude to one frequency band.
            let wear = if index == WORN_LINE_INDEX { 4.5 + 2.5 * (elapsed_secs / 3.0).sin() } else { 0.0 };
            let signals = [
                ("Capper.Vibration", "mm/s", json!(sample_vibration_spectrum(wear, rng))),
                ("Line.PlannedSecs", "s", json!(round_to_hundredths(INITIAL_SHIFT_ELAPSED_SECS + elapsed_secs))),
                ("Line.RunSecs", "s", json!(round_to_hundredths(line.run_secs))),
                ("Line.TotalCount", "bottles", json!(line.total_count as u64)),
                ("Line.GoodCount", "bottles", json!((line.total_count - line.rejected_count) as u64)),
            ];
            updates.extend(signals.map(|(id, unit, value)| line.build_signal_update(id, unit, value, "GOOD")));
        }
        updates
    }
}

struct ProductionLine {
    plc_identity: ProcessorIdentity,
    /// The offset of each analog signal from its set point, in multiples of its amplitude.
    drift: [f64; ANALOG_SIGNALS.len()],
    /// The line speed as a fraction of [`IDEAL_BOTTLES_PER_SEC`].
    speed_ratio: f64,
    remaining_downtime_secs: f64,
    run_secs: f64,
    total_count: f64,
    rejected_count: f64,
}

impl ProductionLine {
    fn new(index: usize) -> Self {
        let speed_ratio = 0.96 - 0.04 * index as f64;
        let run_secs = INITIAL_SHIFT_ELAPSED_SECS * (0.95 - 0.02 * index as f64);
        let total_count = run_secs * speed_ratio * IDEAL_BOTTLES_PER_SEC;
        let hierarchy = vec![("device".into(), format!("line-{}", index + 1))];
        ProductionLine {
            plc_identity: ProcessorIdentity::new(hierarchy, "plc".into(), Vec::new(), false),
            drift: [0.0; ANALOG_SIGNALS.len()],
            speed_ratio,
            remaining_downtime_secs: 0.0,
            run_secs,
            total_count,
            rejected_count: total_count * 0.02,
        }
    }

    /// Advances the line by one tick. A running line stops every 30 s on average, for 2 to 6 s.
    fn advance_state(&mut self, rng: &mut Rng) {
        for drift in &mut self.drift {
            *drift = *drift * 0.995 + sample_noise(rng) * 0.06;
        }
        if self.remaining_downtime_secs > 0.0 {
            self.remaining_downtime_secs -= TICK_SECS;
        } else if rng.f64() < TICK_SECS / 30.0 {
            self.remaining_downtime_secs = 2.0 + rng.f64() * 4.0;
        } else {
            self.run_secs += TICK_SECS;
            self.total_count += self.speed_ratio * IDEAL_BOTTLES_PER_SEC * TICK_SECS;
            self.rejected_count += f64::from(rng.f64() < 0.012);
        }
    }

    fn build_signal_update(&self, id: &str, unit: &str, value: Json, quality: &str) -> Publish {
        let arena = &Arena::new();
        let now_ms = time::read_wall_clock_ms();
        let body = json!({
            "device": {"adapter": "opcua", "instance": "main"},
            "signal": {"id": id, "name": id.replace('.', " "), "unit": unit},
            "samples": [{"value": value, "quality": quality, "sourceTs": time::format_rfc3339(arena, now_ms)}],
        });
        let delivery = Delivery::default();
        let mut message = Message::from_body(arena, &delivery, Format::JsonEnvelope, Value::from_json(arena, &body));
        message.envelope = Envelope {
            header: new_header(arena, "SouthboundSignalUpdate", "1.0", now_ms, None),
            identity: self.plc_identity.to_identity(arena, "main"),
            ..Envelope::default()
        };
        let mut payload = Vec::new();
        codec::encode(&message, &mut payload);
        let topic = format!("{}/main/data/{id}", self.plc_identity.topic_prefix());
        Publish { topic, payload, at_least_once: true, ..Publish::default() }
    }
}

/// Returns the vibration in eight frequency bands, with `wear` added to the band [`WORN_BAND_INDEX`].
fn sample_vibration_spectrum(wear: f64, rng: &mut Rng) -> Vec<f64> {
    let mut spectrum = Vec::new();
    for band in 0..8 {
        let baseline = 3.0 - 0.25 * f64::from(band) + sample_noise(rng) * 0.2;
        spectrum.push(round_to_hundredths(if band == WORN_BAND_INDEX { baseline + wear } else { baseline }));
    }
    spectrum
}

/// Returns an approximately normal sample with mean 0 and standard deviation 1.
fn sample_noise(rng: &mut Rng) -> f64 {
    (rng.f64() + rng.f64() + rng.f64() - 1.5) * 2.0
}

fn round_to_hundredths(number: f64) -> f64 {
    (number * 100.0).round() / 100.0
}
