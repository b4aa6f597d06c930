//! [`MqttOptions`], the resolved settings of one MQTT connection.

use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;

use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::ServerName;

use super::Version;
use crate::client::Publish;
use crate::config_types::Secret;

const DEFAULT_KEEP_ALIVE_SECS: u16 = 30;

#[derive(Clone, Debug, Default)]
pub struct MqttOptions {
    pub host: String,
    pub port: u16,
    pub client_id: String,
    pub control_client_id: String,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
    /// `None` tries MQTT 5 first, then 3.1.1.
    pub protocol: Option<Version>,
    pub keep_alive_secs: Option<NonZeroU16>,
    /// Zero requests a clean session.
    pub session_expiry_secs: u32,
    pub max_packet_bytes: usize,
    pub publishes_at_least_once: bool,
    pub subscribes_at_least_once: bool,
    pub max_publishes_per_sec: Option<NonZeroU32>,
    pub will: Option<Publish>,
    /// True for `messaging.local`, which is retried more often than a remote broker.
    pub is_local: bool,
}

impl MqttOptions {
    pub(super) fn keep_alive_secs(&self) -> u16 {
        self.keep_alive_secs.map_or(DEFAULT_KEEP_ALIVE_SECS, NonZeroU16::get)
    }

    pub fn format_address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// Returns whether a connection that was opened with `other` also satisfies these options.
    pub fn is_same_connection(&self, other: &MqttOptions) -> bool {
        self.host == other.host
            && self.port == other.port
            && self.client_id == other.client_id
            && self.username == other.username
            && self.password == other.password
            && self.tls.is_some() == other.tls.is_some()
            && self.protocol == other.protocol
            && self.keep_alive_secs == other.keep_alive_secs
            && self.session_expiry_secs == other.session_expiry_secs
            && self.subscribes_at_least_once == other.subscribes_at_least_once
    }
}
