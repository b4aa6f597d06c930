//! [`ApiError`], the error response of every console handler.

use std::fmt::Display;

use hyper::StatusCode;
use serde_json::{Value as Json, json};

use crate::config_types::redact_secrets;

/// An HTTP error status with a JSON body of the form `{error, findings?}`.
pub struct ApiError {
    pub status: StatusCode,
    pub body: Json,
}

pub type ApiResult<T = Json> = Result<T, ApiError>;

impl ApiError {
    /// Creates an error whose body is `message` with its secrets redacted.
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        ApiError { status, body: json!({"error": redact_secrets(&message.to_string())}) }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn stale_revision() -> Self {
        Self::new(StatusCode::CONFLICT, "the config has changed since it was loaded")
    }

    pub fn shutting_down() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the processor is stopping")
    }
}

impl From<std::io::Error> for ApiError {
    fn from(error: std::io::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}
