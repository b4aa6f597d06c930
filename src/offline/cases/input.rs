//! [`TestInput`], one entry of a test case's `input`.

use std::collections::BTreeMap;

use base64::Engine;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::config_types::{ConfigDuration, Diagnostics};
use crate::message::{Arena, BASE64, Delivery, Value, new_header, time, topic};

/// An input message as it is written in a test case file.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TestInput {
    /// The time since the start of the case; by default the time of the previous input.
    pub at: Option<ConfigDuration>,
    topic: String,
    /// A string is sent unchanged, and any other value as JSON.
    payload: Option<Json>,
    payload_base64: Option<String>,
    signal: Option<TestSignal>,
    #[serde(default)]
    meta: BTreeMap<String, String>,
    #[serde(default)]
    retained: bool,
}

/// Shorthand for a signal update with one sample.
#[derive(Deserialize)]
struct TestSignal {
    id: String,
    value: Json,
    quality: Option<String>,
    device: Option<String>,
}

impl TestInput {
    pub fn validate(&self, diagnostics: &Diagnostics) {
        diagnostics.at_key("topic").ok_or_report(topic::check_publishable(&self.topic));
        let payload_forms = [self.payload.is_some(), self.payload_base64.is_some(), self.signal.is_some()];
        if payload_forms.into_iter().filter(|is_set| *is_set).count() != 1 {
            diagnostics.report_error(r#"needs exactly one of "payload", "payloadBase64" and "signal""#);
        }
        if self.payload_base64.as_ref().is_some_and(|text| BASE64.decode(text).is_err()) {
            diagnostics.at_key("payloadBase64").report_error("is not base64");
        }
    }

    pub fn to_delivery<'a>(&'a self, recv_ms: i64, arena: &'a Arena) -> Delivery<'a> {
        let payload = match (&self.payload, &self.signal) {
            (Some(Json::String(text)), _) => text.clone().into_bytes(),
            (Some(json), _) => json.to_string().into_bytes(),
            (_, Some(signal)) => signal.to_envelope(recv_ms, arena).to_string().into_bytes(),
            _ => self.payload_base64.iter().flat_map(|text| BASE64.decode(text)).flatten().collect(),
        };
        let meta = Value::from_fields(arena, self.meta.iter().map(|(name, value)| (name.as_str(), Value::Str(value))))
            .fields();
        Delivery {
            topic: &self.topic,
            payload: arena.alloc_slice_copy(&payload),
            recv_ms,
            meta,
            retained: self.retained,
        }
    }
}

impl TestSignal {
    fn to_envelope(&self, now_ms: i64, arena: &Arena) -> Json {
        let device = self.device.as_deref().unwrap_or("device");
        let quality = self.quality.as_deref().unwrap_or("GOOD");
        json!({
            "header": new_header(arena, "SouthboundSignalUpdate", "1.0", now_ms, None),
            "identity": {"hier": [{"level": "device", "value": device}], "path": device, "component": "test"},
            "body": {
                "signal": {"id": self.id},
                "samples": [{"value": self.value, "quality": quality, "sourceTs": time::format_rfc3339(arena, now_ms)}],
            },
        })
    }
}
