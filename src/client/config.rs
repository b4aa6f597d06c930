//! [`BrokerConfig`], a broker's config section. It resolves to [`MqttOptions`], or to [`PubSubOptions`] on Greengrass.

use std::num::{NonZeroU16, NonZeroU32};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::ServerName;

use super::greengrass::{Nucleus, Service};
use super::mqtt::{MqttOptions, Version};
use super::pubsub::{PubSubAddress, PubSubOptions};
use super::{DEFAULT_MAX_PACKET_BYTES, tls};
use crate::config_types::{Diagnostics, Secret, TemplateVariables};
use crate::storage::buffer::BufferConfig;

const IOT_CORE_PUBLISHES_PER_SEC: NonZeroU32 = NonZeroU32::new(100).unwrap();

/// The connection settings of an MQTT broker.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerConfig {
    /// The broker's host name or IP address. `endpoint` is an alias.
    #[serde(alias = "endpoint")]
    host: Option<String>,
    /// The TCP port: usually 1883, or 8883 with TLS.
    port: Option<u16>,
    /// The MQTT client id, as a template. It identifies the persistent session on the broker.
    client_id: Option<String>,
    /// The client id of the connection for commands; `{clientId}-ctl` by default.
    control_client_id: Option<String>,
    /// Accepted for compatibility, and ignored.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// The requested MQTT quality of service.
    #[serde(default)]
    qos: QosLevels,
    /// The user name, password and certificates.
    #[serde(default)]
    credentials: Credentials,
    /// Enables TLS. By default it is enabled if a certificate is configured.
    tls: Option<bool>,
    /// Enables TLS without verifying the broker's certificate, which permits man-in-the-middle attacks. Prefer `credentials.caPath`.
    #[serde(default)]
    skip_cert_verify: bool,
    /// The MQTT version; by default 5 is tried first, then 3.1.1.
    protocol: Option<Version>,
    /// The MQTT keep-alive interval in seconds; 30 by default. The processor reconnects after 1.5 intervals without a packet.
    keep_alive_secs: Option<NonZeroU16>,
    /// How long the broker retains the session and queues messages after a disconnect, in seconds; a week by default.
    session_expiry_secs: Option<u32>,
    /// The maximum size of a received packet; 16 MiB by default. Larger messages are skipped and counted.
    max_packet_bytes: Option<u32>,
    /// Northbound and connections only: the maximum publish rate. The default is unlimited, or 100 for AWS IoT Core.
    max_publishes_per_sec: Option<NonZeroU32>,
    /// Northbound and connections only: the buffer that stores records until the broker acknowledges them.
    pub buffer: Option<BufferConfig>,
}

/// MQTT quality of service levels. Level 0 may lose messages, and level 2 is treated as 1.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
struct QosLevels {
    /// The level of published messages; 1 by default.
    publish: Option<u8>,
    /// The level of subscriptions; 1 by default.
    subscribe: Option<u8>,
}

/// The credentials with which the processor and the broker authenticate each other.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Credentials {
    /// The MQTT user name.
    username: Option<String>,
    /// The MQTT password.
    password: Option<Secret>,
    /// A PEM file of the CA certificates that verify the broker; by default the system's trust store.
    ca_path: Option<String>,
    /// A PEM file of the client certificate.
    cert_path: Option<String>,
    /// A PEM file of the client certificate's private key.
    key_path: Option<String>,
    /// The client certificate as PEM text, instead of `certPath`.
    cert_pem: Option<String>,
    /// The private key as PEM text, instead of `keyPath`.
    key_pem: Option<Secret>,
}

/// Returns true if `host` is an AWS IoT Core endpoint, which discards publishes that exceed its rate limit.
fn is_iot_core(host: &str) -> bool {
    host.contains(".iot.") && (host.ends_with(".amazonaws.com") || host.ends_with(".amazonaws.com.cn"))
}

impl Credentials {
    fn has_certificate(&self) -> bool {
        self.cert_path.is_some() || self.cert_pem.is_some()
    }

    fn apply_client_auth(&self, builder: tls::ClientAuthBuilder, diagnostics: &Diagnostics) -> Option<ClientConfig> {
        let (chain, key, key_diagnostics) = match (&self.cert_path, &self.key_path, &self.cert_pem, &self.key_pem) {
            (None, None, None, None) => return Some(builder.with_no_client_auth()),
            (Some(cert), Some(key), None, None) => (
                diagnostics.at_key("certPath").ok_or_report(tls::read_certificates(cert)),
                tls::read_private_key(key),
                diagnostics.at_key("keyPath"),
            ),
            (None, None, Some(cert), Some(key)) => (
                diagnostics.at_key("certPem").ok_or_report(tls::parse_certificates(cert)),
                tls::parse_private_key(key.expose()),
                diagnostics.at_key("keyPem"),
            ),
            _ => {
                return diagnostics.reject(
                    r#"a client certificate requires either "certPath" and "keyPath", or "certPem" and "keyPem""#,
                );
            }
        };
        let key = key_diagnostics.ok_or_report(key);
        key_diagnostics.ok_or_report(tls::add_client_certificate(builder, chain?, key?))
    }
}

impl BrokerConfig {
    /// Returns the options for a service of the Greengrass nucleus. Only `qos.publish` and the limits apply to it.
    pub fn resolve_greengrass_options(&self, nucleus: &Nucleus, service: Service) -> PubSubOptions {
        // The nucleus has a small queue for IoT Core, and rejects publishes when it is full.
        let default_rate = (service == Service::IotCore).then_some(IOT_CORE_PUBLISHES_PER_SEC);
        PubSubOptions {
            address: PubSubAddress::Greengrass(nucleus.clone(), service),
            max_message_bytes: self.get_max_packet_bytes(),
            publishes_at_least_once: self.qos.publish != Some(0),
            max_publishes_per_sec: self.max_publishes_per_sec.or(default_rate),
        }
    }

    fn get_max_packet_bytes(&self) -> usize {
        self.max_packet_bytes.map_or(DEFAULT_MAX_PACKET_BYTES, |max_bytes| max_bytes as usize)
    }

    pub fn resolve_options(&self, templates: &TemplateVariables, diagnostics: &Diagnostics) -> MqttOptions {
        let required_keys =
            [("host", self.host.is_some()), ("port", self.port.is_some()), ("clientId", self.client_id.is_some())];
        for (key, is_present) in required_keys {
            if !is_present {
                diagnostics.report_error(format!("needs the key {key:?}"));
            }
        }
        let host = self.host.as_deref().unwrap_or("localhost");
        let port = self.port.unwrap_or(1883);
        if host.is_empty() || host.contains(['/', ' ', '@']) {
            diagnostics.at_key("host").report_error("must be only a host name or an IP address, such as \"localhost\"");
        }
        if port == 0 {
            diagnostics.at_key("port").report_error("cannot be 0; MQTT usually listens on 1883, and on 8883 with TLS");
        }
        if self.client_id.as_ref().is_some_and(|id| id.is_empty() || id.len() > 1000) {
            diagnostics
                .at_key("clientId")
                .report_error("must be 1 to 1,000 bytes long; it identifies the session on the broker");
        }
        for (key, level) in [("publish", self.qos.publish), ("subscribe", self.qos.subscribe)] {
            if level > Some(2) {
                diagnostics.at_key("qos").at_key(key).report_error("must be 0, 1 or 2");
            }
        }
        let client_id = templates.expand(self.client_id.as_deref().unwrap_or_default());
        let control_client_id =
            self.control_client_id.as_deref().unwrap_or("{clientId}-ctl").replace("{clientId}", &client_id);
        if control_client_id == client_id {
            diagnostics
                .at_key("controlClientId")
                .report_error("must differ from clientId, because a broker allows only one connection per client id");
        }
        let Credentials { username, password, ca_path, .. } = &self.credentials;
        let uses_tls =
            self.tls.unwrap_or(ca_path.is_some() || self.credentials.has_certificate() || self.skip_cert_verify);
        MqttOptions {
            host: host.into(),
            port,
            control_client_id: templates.expand(&control_client_id),
            client_id,
            username: username.clone(),
            password: password.clone(),
            tls: uses_tls.then(|| self.build_tls_config(host, diagnostics)).flatten(),
            protocol: self.protocol,
            keep_alive_secs: self.keep_alive_secs,
            session_expiry_secs: self.session_expiry_secs.unwrap_or(604_800),
            max_packet_bytes: self.get_max_packet_bytes(),
            publishes_at_least_once: self.qos.publish != Some(0),
            subscribes_at_least_once: self.qos.subscribe != Some(0),
            max_publishes_per_sec: self
                .max_publishes_per_sec
                .or(is_iot_core(host).then_some(IOT_CORE_PUBLISHES_PER_SEC)),
            will: None,
            is_local: false,
        }
    }

    fn build_tls_config(
        &self,
        host: &str,
        diagnostics: &Diagnostics,
    ) -> Option<(Arc<ClientConfig>, ServerName<'static>)> {
        let name = diagnostics.at_key("host").ok_or_report(ServerName::try_from(host.to_owned()))?;
        let credentials = &self.credentials;
        let credential_diagnostics = diagnostics.at_key("credentials");
        let builder = if self.skip_cert_verify {
            diagnostics
                .at_key("skipCertVerify")
                .report_warning("the broker is not verified, which permits man-in-the-middle attacks");
            diagnostics.ok_or_report(tls::disable_verification())?
        } else {
            credential_diagnostics
                .at_key("caPath")
                .ok_or_report(tls::trust_authorities(credentials.ca_path.as_deref()))?
        };
        let mut config = credentials.apply_client_auth(builder, &credential_diagnostics)?;
        if is_iot_core(host) && self.port == Some(443) {
            // On port 443, IoT Core selects MQTT and the authentication method by the ALPN protocol name.
            config.alpn_protocols = vec![if credentials.has_certificate() { "x-amzn-mqtt-ca" } else { "mqtt" }.into()];
        }
        Some((Arc::new(config), name))
    }
}
