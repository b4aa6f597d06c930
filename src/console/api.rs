//! [`ConsoleApi`] routes each request under `/api` to its handler in `overview`, `topics` or `design`.

use std::sync::Arc;

use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use hyper::{Request, StatusCode};
use serde::de::DeserializeOwned;

use super::design::Designer;
use super::error::{ApiError, ApiResult};
use super::overview;
use super::storage::ConsoleStorage;
use super::topics::TopicBrowser;
use crate::config::provider::ConfigProvider;
use crate::control::context::ControlContext;
use crate::offline;

const MAX_BODY_BYTES: usize = 8 << 20;

pub struct ConsoleApi {
    context: Arc<ControlContext>,
    browser: TopicBrowser,
    designer: Designer,
}

impl ConsoleApi {
    pub fn new(context: Arc<ControlContext>, provider: Arc<ConfigProvider>, storage: ConsoleStorage) -> Self {
        let designer = Designer::new(context.clone(), provider, storage);
        ConsoleApi { context, browser: TopicBrowser::default(), designer }
    }

    pub async fn handle_request(self: Arc<Self>, request: Request<Incoming>) -> ApiResult {
        let (head, body) = request.into_parts();
        let size_error = || ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "the request body exceeds the limit of 8 MiB");
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(size_error());
        }
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(|_| size_error())?.to_bytes();
        // The handler runs in its own task, so that a client that disconnects cannot cancel a release halfway.
        let task =
            tokio::spawn(async move { self.dispatch_request(head.method.as_str(), head.uri.path(), &body).await });
        task.await.map_err(|_| ApiError::shutting_down())?
    }

    async fn dispatch_request(&self, method: &str, path: &str, body: &[u8]) -> ApiResult {
        let ConsoleApi { context, browser, designer } = self;
        let settings = &context.get_active_config().settings;
        match (method, path) {
            ("GET", "/api/config") => Ok(settings.redacted_config.clone()),
            ("GET", "/api/models") => Ok(settings.umh_summary.clone()),
            ("GET", "/api/schema") => parse_body(offline::SCHEMA.as_bytes()),
            ("GET", "/api/status") => overview::get_status(context).await,
            ("POST", "/api/command") => overview::execute_command(context, parse_body(body)?).await,
            ("POST", "/api/rejected") => overview::read_rejected_records(&settings.state_dir, parse_body(body)?),
            ("POST", "/api/topics") => browser.list_topics(settings, parse_body(body)?),
            ("POST", "/api/messages") => browser.list_messages(settings, parse_body(body)?),
            ("GET", "/api/source") => designer.get_source().await,
            ("POST", "/api/import") => designer.import_config(parse_body(body)?).await,
            ("PUT", "/api/draft") => designer.save_draft(parse_body(body)?).await,
            ("DELETE", "/api/draft") => designer.delete_draft().await,
            ("POST", "/api/validate") => designer.validate_draft(parse_body(body)?).await,
            ("POST", "/api/preview") => designer.preview_route(parse_body(body)?).await,
            ("POST", "/api/release") => designer.release_draft(parse_body(body)?).await,
            ("GET", "/api/releases") => designer.list_releases().await,
            ("POST", "/api/compare") => designer.compare_release(parse_body(body)?).await,
            ("POST", "/api/rollback") => designer.roll_back_release(parse_body(body)?).await,
            _ => Err(ApiError::new(StatusCode::NOT_FOUND, format_args!("the API has no endpoint {method} {path}"))),
        }
    }
}

fn parse_body<T: DeserializeOwned>(body: &[u8]) -> ApiResult<T> {
    serde_json::from_slice(body).map_err(|error| ApiError::bad_request(format_args!("invalid request body: {error}")))
}
