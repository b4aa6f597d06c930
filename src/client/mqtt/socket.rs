//! [`Socket`], which keeps a [`Session`] connected over TCP or TLS and transfers its bytes.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Buf;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::packet::DISCONNECT_PACKET;
use super::session::DisconnectReason;
use super::{MqttOptions, Session};
use crate::client::CloseFuture;
use crate::client::connection_monitor::{
    CLOSE_TIMEOUT, CONNECT_TIMEOUT, ConnectionMonitor, MAX_LOCAL_RETRY_DELAY, MAX_REACHABLE_RETRY_DELAY,
};
use crate::message::time::read_monotonic_ms;
use crate::observability::Events;

/// The input buffer grows by this much when less than half of it is free.
const READ_BYTES: usize = 128 << 10;

trait AsyncStream: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> AsyncStream for T {}

type BoxedStream = Pin<Box<dyn AsyncStream>>;

enum SocketState {
    Disconnected,
    /// The previous connection is closing. The next one is opened afterwards.
    Closing(CloseFuture),
    Connecting(BoxFuture<'static, io::Result<BoxedStream>>),
    Open(BoxedStream),
}

pub struct Socket {
    state: SocketState,
    monitor: ConnectionMonitor,
}

impl Socket {
    /// `name` identifies the connection in logs and events.
    pub fn new(name: &str, events: Events) -> Self {
        Socket { state: SocketState::Disconnected, monitor: ConnectionMonitor::new(name, events) }
    }

    /// Returns the reason for the current outage.
    pub fn last_error(&self) -> Option<&str> {
        self.monitor.last_error()
    }

    /// Restarts a pending reconnect without its delay, because the broker is known to be available.
    pub fn skip_retry_delay(&mut self) {
        if self.last_error().is_some() && matches!(self.state, SocketState::Connecting(_)) {
            self.state = SocketState::Disconnected;
            self.monitor.skip_retry_delay();
        }
    }

    /// Writes the remaining output and a DISCONNECT packet, so that the broker does not publish the will message.
    pub fn close(&mut self, session: &mut Session) -> CloseFuture {
        let mut stream = match std::mem::replace(&mut self.state, SocketState::Disconnected) {
            SocketState::Open(stream) if session.is_connected() => stream,
            SocketState::Closing(closing) => return closing,
            _ => return async {}.boxed(),
        };
        let mut output = session.output.split();
        output.extend_from_slice(&DISCONNECT_PACKET);
        let disconnect = async move {
            stream.write_all(&output).await?;
            stream.shutdown().await?;
            // Closing a socket that has unread bytes sends a TCP reset, which can discard the bytes just written.
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        async { drop(timeout(CLOSE_TIMEOUT, disconnect).await) }.boxed()
    }

    /// Applies the settings of a reload, and reconnects if they require it.
    pub fn reconfigure(&mut self, session: &mut Session, options: MqttOptions) {
        if options.is_same_connection(&session.options) {
            // The next reconnect uses any renewed certificates.
            session.options = options;
            return;
        }
        self.state = SocketState::Closing(self.close(session));
        self.monitor.reset();
        session.replace_options(options);
    }

    /// The asynchronous form of [`Self::poll_transfer`], with reading enabled. It is safe to cancel.
    pub async fn transfer_bytes(&mut self, session: &mut Session) {
        poll_fn(|context| self.poll_transfer(context, session, true)).await;
    }

    /// Connects, writes the session's output and, if `should_read` is true, reads its input. It is ready when the
    /// session's state has changed.
    pub fn poll_transfer(&mut self, context: &mut Context, session: &mut Session, should_read: bool) -> Poll<()> {
        if let SocketState::Closing(closing) = &mut self.state {
            ready!(closing.poll_unpin(context));
            self.state = SocketState::Disconnected;
        }
        let reason = match (&mut self.state, session.take_disconnect_reason()) {
            (SocketState::Disconnected | SocketState::Closing(_), _) => {
                let connecting = open_stream(session.options.clone(), self.monitor.compute_retry_delay());
                self.state = SocketState::Connecting(connecting.boxed());
                return self.poll_transfer(context, session, should_read);
            }
            (SocketState::Connecting(connecting), _) => match ready!(connecting.poll_unpin(context)) {
                Ok(stream) => {
                    self.state = SocketState::Open(stream);
                    session.handle_socket_open(read_monotonic_ms());
                    return Poll::Ready(());
                }
                Err(error) => DisconnectReason::Failed(error.to_string()),
            },
            (SocketState::Open(_), Some(reason)) => reason,
            (SocketState::Open(stream), None) => match ready!(poll_stream(stream, context, session, should_read)) {
                Ok(()) => {
                    if session.is_connected() && !self.monitor.is_connected() {
                        let options = &session.options;
                        self.monitor.record_connect(format_args!(
                            "{} as {}",
                            options.format_address(),
                            options.client_id
                        ));
                    }
                    return Poll::Ready(());
                }
                Err(error) => DisconnectReason::ClosedByBroker(error.to_string()),
            },
        };
        self.drop_connection(session, &reason);
        Poll::Ready(())
    }

    fn drop_connection(&mut self, session: &mut Session, reason: &DisconnectReason) {
        // A proxy whose broker is down closes the connection without a response, so that counts as unreachable.
        let has_responded = session.is_connected()
            || matches!((&self.state, reason), (SocketState::Open(_), DisconnectReason::Failed(_)));
        self.state = SocketState::Disconnected;
        let is_negotiating_version = session.handle_socket_close(matches!(reason, DisconnectReason::ClosedByBroker(_)));
        let error = match reason {
            DisconnectReason::Failed(error) | DisconnectReason::ClosedByBroker(error) if !is_negotiating_version => {
                Some(error.as_str())
            }
            _ => None,
        };
        self.monitor.record_disconnect(session.options.format_address(), error);
        if session.options.is_local {
            self.monitor.limit_retry_delay(if has_responded {
                MAX_REACHABLE_RETRY_DELAY
            } else {
                MAX_LOCAL_RETRY_DELAY
            });
        }
    }
}

async fn open_stream(options: MqttOptions, delay: Duration) -> io::Result<BoxedStream> {
    if !delay.is_zero() {
        sleep(delay).await;
    }
    let connecting = async {
        let tcp = TcpStream::connect((options.host.as_str(), options.port)).await?;
        tcp.set_nodelay(true)?;
        io::Result::<BoxedStream>::Ok(match options.tls {
            Some((config, name)) => Box::pin(tokio_rustls::TlsConnector::from(config).connect(name, tcp).await?),
            None => Box::pin(tcp),
        })
    };
    timeout(CONNECT_TIMEOUT, connecting).await?
}

/// Is ready when bytes were read, or when the output is flushed and the session has more publishes to encode.
fn poll_stream(
    stream: &mut BoxedStream,
    context: &mut Context,
    session: &mut Session,
    should_read: bool,
) -> Poll<io::Result<()>> {
    let had_output = !session.output.is_empty();
    while !session.output.is_empty()
        && let Poll::Ready(written) = stream.as_mut().poll_write(context, &session.output)
    {
        session.output.advance(written?);
    }
    let is_flushed = stream.as_mut().poll_flush(context)?.is_ready() && session.output.is_empty();
    if should_read {
        if session.input.capacity() - session.input.len() < READ_BYTES / 2 {
            session.input.reserve(READ_BYTES);
        }
        if let Poll::Ready(byte_count) = pin!(stream.read_buf(&mut session.input)).poll(context) {
            if byte_count? == 0 {
                return Poll::Ready(Err(io::Error::other("the broker closed the connection")));
            }
            session.process_input(read_monotonic_ms());
            return Poll::Ready(Ok(()));
        }
    }
    if had_output && is_flushed && session.can_send_more() { Poll::Ready(Ok(())) } else { Poll::Pending }
}
