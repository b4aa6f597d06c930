//! [`PayloadShape`] validates a field's value against a [`Schema`] and encodes its payload.

use super::schema::Schema;
use crate::codec::umh;
use crate::message::{Arena, Value};
use crate::stage::StageError;

/// The constraints on a field's value, and the layout of its payload. Cloning is cheap.
#[derive(Clone, Debug, PartialEq)]
pub struct PayloadShape {
    pub schema: Schema,
    /// The payload is `{value, timestamp_ms}` instead of the value alone.
    pub is_timeseries: bool,
}

impl PayloadShape {
    /// Validates `value` and returns the message body for it. Replaces the contents of `payload` with the body's JSON.
    pub(super) fn encode_payload<'a>(
        &self,
        value: Value<'a>,
        timestamp_ms: i64,
        arena: &'a Arena,
        payload: &mut Vec<u8>,
    ) -> Result<Value<'a>, StageError> {
        self.schema.validate(value)?;
        let body = if self.is_timeseries { umh::build_body(value, timestamp_ms, arena) } else { value };
        payload.clear();
        body.write_json(payload);
        if self.is_timeseries {
            // A consumer would reject a non-scalar value or an oversized payload.
            umh::parse_timeseries(body, payload.len())?;
        }
        Ok(body)
    }
}
