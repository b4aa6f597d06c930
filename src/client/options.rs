//! [`ConnectionOptions`], the resolved settings of a connection that is either MQTT or publish/subscribe.

use std::num::NonZeroU32;

use super::greengrass::Nucleus;
use super::mqtt::MqttOptions;
use super::pubsub::{PubSubAddress, PubSubOptions};

#[derive(Clone, Debug)]
pub enum ConnectionOptions {
    Mqtt(Box<MqttOptions>),
    PubSub(PubSubOptions),
}

impl From<MqttOptions> for ConnectionOptions {
    fn from(options: MqttOptions) -> Self {
        Self::Mqtt(options.into())
    }
}

impl ConnectionOptions {
    /// Returns a copy in which `modify` has changed the MQTT options. Other protocols have no client id or
    /// session, so their options are copied unchanged.
    pub fn with_mqtt_options(&self, modify: impl FnOnce(&mut MqttOptions)) -> Self {
        let mut copy = self.clone();
        if let Self::Mqtt(options) = &mut copy {
            modify(options);
        }
        copy
    }

    /// Returns the peer's address, for logs and error messages.
    pub fn format_address(&self) -> String {
        match self {
            Self::Mqtt(options) => options.format_address(),
            Self::PubSub(options) => options.address.to_string(),
        }
    }

    pub fn publishes_at_least_once(&self) -> bool {
        match self {
            Self::Mqtt(options) => options.publishes_at_least_once,
            Self::PubSub(options) => options.publishes_at_least_once,
        }
    }

    pub fn max_publishes_per_sec(&self) -> Option<NonZeroU32> {
        match self {
            Self::Mqtt(options) => options.max_publishes_per_sec,
            Self::PubSub(options) => options.max_publishes_per_sec,
        }
    }

    /// Returns the Greengrass nucleus if the connection uses Greengrass IPC.
    pub fn as_nucleus(&self) -> Option<&Nucleus> {
        match self {
            Self::PubSub(PubSubOptions { address: PubSubAddress::Greengrass(nucleus, _), .. }) => Some(nucleus),
            _ => None,
        }
    }
}
