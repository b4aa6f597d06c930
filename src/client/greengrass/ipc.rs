//! [`Connection`], an event-stream RPC connection to the nucleus.
//!
//! Each request opens a numbered stream. The stream's first frame is the response, and later frames are events.

use std::io;
use std::time::Duration;

use aws_smithy_eventstream::frame::{read_message_from, write_message_to};
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use bytes::{Bytes, BytesMut};
use serde_json::{Value as Json, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::Nucleus;

// Values of the `:message-type` header.
const MESSAGE: i32 = 0;
const ERROR: i32 = 1;
const PING: i32 = 2;
const PONG: i32 = 3;
const CONNECT: i32 = 4;
const CONNECT_ACK: i32 = 5;

// Bits of the `:message-flags` header.
const ACCEPTED: i32 = 1;
const TERMINATE: i32 = 2;

const MAX_FRAME_BYTES: usize = 32 << 20;
const READ_BYTES: usize = 64 << 10;
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Connection {
    socket: UnixStream,
    input: BytesMut,
    output: BytesMut,
    last_stream_id: i32,
}

pub struct Frame {
    pub stream_id: i32,
    kind: i32,
    flags: i32,
    pub payload: Bytes,
}

impl Frame {
    /// Returns the error code and message if this is an error frame.
    pub fn parse_error(&self) -> Option<(String, String)> {
        let error: Json = (self.kind == ERROR).then(|| serde_json::from_slice(&self.payload).unwrap_or_default())?;
        let find_string =
            |keys: [&str; 2]| keys.iter().find_map(|key| error[key].as_str()).unwrap_or_default().to_owned();
        Some((find_string(["_errorCode", "errorCode"]), find_string(["_message", "message"])))
    }

    pub fn is_last(&self) -> bool {
        self.flags & TERMINATE != 0
    }
}

impl Nucleus {
    pub async fn connect(&self) -> io::Result<Connection> {
        let socket = UnixStream::connect(&self.socket).await?;
        let mut connection = Connection { socket, input: BytesMut::new(), output: BytesMut::new(), last_stream_id: 0 };
        let connect_request = json!({"authToken": self.token.expose()}).to_string();
        connection.write_frame(CONNECT, 0, 0, [(":version", "0.1.0".into())], connect_request.into())?;
        match timeout(RESPONSE_TIMEOUT, connection.receive_frame()).await?? {
            Frame { kind: CONNECT_ACK, flags, .. } if flags & ACCEPTED != 0 => Ok(connection),
            _ => Err(io::Error::other("the nucleus refused this component's SVCUID")),
        }
    }
}

impl Connection {
    /// Queues a request, and returns its stream id.
    pub fn open_stream(&mut self, operation: &str, request: &impl serde::Serialize) -> io::Result<i32> {
        self.last_stream_id = self
            .last_stream_id
            .checked_add(1)
            .ok_or_else(|| io::Error::other("the connection has used every stream id"))?;
        let headers = [
            ("operation", format!("aws.greengrass#{operation}")),
            ("service-model-type", format!("aws.greengrass#{operation}Request")),
        ];
        self.write_frame(MESSAGE, 0, self.last_stream_id, headers, serde_json::to_vec(request)?.into())?;
        Ok(self.last_stream_id)
    }

    pub fn terminate_stream(&mut self, stream_id: i32) -> io::Result<()> {
        self.write_frame(MESSAGE, TERMINATE, stream_id, [], Bytes::new())
    }

    /// Sends `request` and returns its response. Frames of other streams are discarded, so none may be open.
    pub async fn call_operation(&mut self, operation: &str, request: Json) -> io::Result<Json> {
        let stream_id = self.open_stream(operation, &request)?;
        loop {
            let frame = timeout(RESPONSE_TIMEOUT, self.receive_frame()).await??;
            match frame.parse_error() {
                _ if frame.stream_id != stream_id => {}
                Some((code, message)) => return Err(io::Error::other(format!("{operation}: {code}: {message}"))),
                None => return Ok(serde_json::from_slice(&frame.payload).unwrap_or_default()),
            }
        }
    }

    pub async fn receive_frame(&mut self) -> io::Result<Frame> {
        loop {
            match self.parse_frame()? {
                Some(frame) => return Ok(frame),
                None => self.transfer_bytes().await?,
            }
        }
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.output.len()
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.socket.write_all_buf(&mut self.output).await
    }

    /// Completes when some bytes have been written or read. It is cancellation safe.
    pub async fn transfer_bytes(&mut self) -> io::Result<()> {
        let (mut reader, mut writer) = self.socket.split();
        self.input.reserve(READ_BYTES);
        tokio::select! {
            biased;
            written = writer.write_buf(&mut self.output), if !self.output.is_empty() => written.map(drop),
            count = reader.read_buf(&mut self.input) => match count? {
                0 => Err(io::Error::other("the nucleus closed the connection")),
                _ => Ok(()),
            },
        }
    }

    /// Returns the next complete frame in the input buffer. Pings are handled internally.
    pub fn parse_frame(&mut self) -> io::Result<Option<Frame>> {
        while let Some(length) = self.input.first_chunk().map(|bytes| u32::from_be_bytes(*bytes) as usize) {
            if length > MAX_FRAME_BYTES {
                return Err(io::Error::other(format!(
                    "the nucleus sent a frame of {length} bytes; the limit is 32 MiB"
                )));
            } else if self.input.len() < length {
                break;
            }
            let message = read_message_from(self.input.split_to(length).freeze()).map_err(io::Error::other)?;
            let get_integer_header = |name| {
                let header = message.headers().iter().find(|header| header.name().as_str() == name);
                header.and_then(|header| header.value().as_int32().ok()).unwrap_or_default()
            };
            let stream_id = get_integer_header(":stream-id");
            let flags = get_integer_header(":message-flags");
            let payload = message.payload().clone();
            match get_integer_header(":message-type") {
                kind @ (MESSAGE | ERROR | CONNECT_ACK) => {
                    return Ok(Some(Frame { stream_id, kind, flags, payload }));
                }
                PING => self.write_frame(PONG, 0, 0, [], payload)?,
                PONG => {}
                _ => {
                    return Err(io::Error::other(format!(
                        "the nucleus reported a protocol error: {}",
                        String::from_utf8_lossy(&payload)
                    )));
                }
            }
        }
        Ok(None)
    }

    fn write_frame(
        &mut self,
        kind: i32,
        flags: i32,
        stream_id: i32,
        string_headers: impl IntoIterator<Item = (&'static str, String)>,
        payload: Bytes,
    ) -> io::Result<()> {
        let integer_headers = [(":message-type", kind), (":message-flags", flags), (":stream-id", stream_id)];
        let integer_headers = integer_headers.map(|(name, number)| Header::new(name, HeaderValue::Int32(number)));
        let string_headers =
            string_headers.into_iter().map(|(name, text)| Header::new(name, HeaderValue::String(text.into())));
        let message = Message::new_from_parts(integer_headers.into_iter().chain(string_headers).collect(), payload);
        write_message_to(&message, &mut self.output).map_err(io::Error::other)
    }
}
