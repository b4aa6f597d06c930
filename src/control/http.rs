//! The HTTP/1.1 server of the health endpoint, the Prometheus endpoint and the console.

use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::unfold;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::observability::Events;

/// This limit and [`REQUEST_TIMEOUT`] prevent idle clients from exhausting the file descriptors that buffers need.
const MAX_CONNECTIONS: usize = 128;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves a read-only endpoint on `port` of every interface until the future is dropped. `handler` maps a request's
/// path to a status and a plain-text body.
pub async fn serve_plain_text(
    name: &str,
    port: u16,
    events: &Events,
    handler: impl AsyncFn(&str) -> (StatusCode, String),
) {
    let addresses = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))];
    let handle_request = async |request: Request<Incoming>| {
        let (status, text) = handler(request.uri().path()).await;
        let mut response = Response::new(text);
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
        response
    };
    serve_connections(bind_with_retry(name, &addresses, events).await, REQUEST_TIMEOUT, handle_request).await;
}

/// Binds the first available one of `addresses`. If none is available, it emits an event and retries every second.
pub async fn bind_with_retry(name: &str, addresses: &[SocketAddr], events: &Events) -> TcpListener {
    let port = addresses.first().map_or_default(SocketAddr::port);
    let listener = loop {
        match TcpListener::bind(addresses).await {
            Ok(listener) => break listener,
            Err(error) => {
                events.emit("port-unavailable", &[("endpoint", name)], format_args!("port {port}: {error}; retrying"))
            }
        }
        sleep(Duration::from_secs(1)).await;
    };
    tracing::info!("{name}: listening on port {port}");
    listener
}

/// Serves one request per connection until the future is dropped. A client must send its headers within
/// [`REQUEST_TIMEOUT`], and its connection is closed after `connection_timeout`.
pub async fn serve_connections<B>(
    listener: TcpListener,
    connection_timeout: Duration,
    handler: impl AsyncFn(Request<Incoming>) -> Response<B>,
) where
    B: Body<Error = Infallible> + 'static,
{
    let handle_request = async |request| Ok::<_, Infallible>(handler(request).await);
    let mut server = http1::Builder::new();
    server.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(REQUEST_TIMEOUT);
    let serve_connection = async |accepted: std::io::Result<(TcpStream, _)>| {
        // The delay prevents a busy loop while the process has no free file descriptors.
        let Ok((socket, _)) = accepted else { return sleep(REQUEST_TIMEOUT).await };
        timeout(connection_timeout, server.serve_connection(TokioIo::new(socket), service_fn(&handle_request)))
            .await
            .ok();
    };
    let connections = unfold(&listener, async |listener| Some((listener.accept().await, listener)));
    connections.for_each_concurrent(MAX_CONNECTIONS, serve_connection).await;
}

pub fn not_found() -> (StatusCode, String) {
    (StatusCode::NOT_FOUND, "not found".into())
}
