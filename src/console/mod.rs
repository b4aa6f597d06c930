//! The web console's HTTP server. It serves the page from [`assets`] and its JSON API from [`api`], after the
//! checks in [`access`]. It runs tasks, subscribes to topics and holds messages only while a page is polling.

mod access;
mod api;
mod assets;
mod design;
mod error;
mod overview;
mod storage;
mod subscription;
mod topics;

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Request, Response, StatusCode};

use self::access::AccessPolicy;
pub use self::access::{format_login_url, generate_token};
use self::api::ConsoleApi;
use self::error::ApiError;
use self::storage::ConsoleStorage;
use crate::config::console::ConsoleConfig;
use crate::config::provider::ConfigProvider;
use crate::control::context::ControlContext;
use crate::control::http;
use crate::observability::Counter;

const CONNECTION_TIMEOUT: Duration = Duration::from_secs(120);
const JSON_MEDIA_TYPE: &str = "application/json";
/// Prevents injected markup from running scripts, loading resources or sending data to another origin.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

/// Runs the server while the config has a `console` section, and restarts it when a reload changes that section.
/// `request_count` counts the authenticated API requests.
pub async fn serve_console(context: &Arc<ControlContext>, provider: &Arc<ConfigProvider>, request_count: &Counter) {
    let run_if_configured = async |config: Option<ConsoleConfig>| {
        if let Some(config) = config {
            Box::pin(run_server(context, provider, request_count, config)).await;
        }
    };
    context.restart_on_change(|settings| settings.console.clone(), run_if_configured).await;
}

async fn run_server(
    context: &Arc<ControlContext>,
    provider: &Arc<ConfigProvider>,
    request_count: &Counter,
    config: ConsoleConfig,
) {
    let address = SocketAddr::new(config.bind, config.port);
    let listener = http::bind_with_retry("console", &[address], &context.events).await;
    let storage = ConsoleStorage::new(&context.get_active_config().settings.state_dir);
    let token = match config.token {
        Some(token) => token.expose().into(),
        None => {
            let token = storage.load_or_create_token("token");
            // The URL bypasses the log, because log records may be published to a broker.
            writeln!(std::io::stderr(), "console: {}", format_login_url(address, &token)).ok();
            token
        }
    };
    let access = AccessPolicy::new(&token, config.hosts);
    let api = Arc::new(ConsoleApi::new(context.clone(), provider.clone(), storage));
    let handler = async |request| handle_request(&access, &api, request_count, request).await;
    http::serve_connections(listener, CONNECTION_TIMEOUT, handler).await;
}

async fn handle_request(
    access: &AccessPolicy,
    api: &Arc<ConsoleApi>,
    request_count: &Counter,
    request: Request<Incoming>,
) -> Response<Full<Bytes>> {
    let content = async {
        access.check_origin(request.headers())?;
        if !request.uri().path().starts_with("/api/") {
            return assets::get_asset(request.uri().path());
        }
        access.check_token(request.headers())?;
        request_count.add(1);
        let result = api.clone().handle_request(request).await?;
        Ok((JSON_MEDIA_TYPE, result.to_string().into()))
    };
    match content.await {
        Ok((media_type, body)) => build_response(StatusCode::OK, media_type, body),
        Err(ApiError { status, body }) => build_response(status, JSON_MEDIA_TYPE, body.to_string().into()),
    }
}

fn build_response(status: StatusCode, media_type: &'static str, body: Bytes) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    for (name, value) in [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    if status == StatusCode::UNAUTHORIZED {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
