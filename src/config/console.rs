//! [`ConsoleConfig`] is the `console` section.

use std::net::{IpAddr, Ipv4Addr};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config_types::{Diagnostics, Secret, format_missing_feature};

const MIN_TOKEN_CHARS: usize = 16;

/// The web console. It is disabled if this section is absent.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Console")]
pub struct ConsoleConfig {
    /// The TCP port to listen on.
    pub port: u16,
    /// The IP address to listen on. `0.0.0.0` selects all interfaces.
    pub bind: IpAddr,
    /// The access token, at least 16 characters long. By default a token is generated, stored in `stateDir` and printed.
    pub token: Option<Secret>,
    /// The host names that requests may use, in addition to `localhost` and IP addresses.
    pub hosts: Vec<String>,
}

impl Default for ConsoleConfig {
    fn default() -> Self {
        ConsoleConfig { port: 8080, bind: Ipv4Addr::LOCALHOST.into(), token: None, hosts: Vec::new() }
    }
}

impl ConsoleConfig {
    pub(super) fn validate(&self, diagnostics: &Diagnostics) {
        if !cfg!(feature = "console") {
            diagnostics.report_error(format_missing_feature("console", "console"));
        }
        if self.port == 0 {
            diagnostics.at_key("port").report_error("cannot be 0");
        }
        let is_valid_token =
            |token: &str| token.len() >= MIN_TOKEN_CHARS && token.bytes().all(|byte| byte.is_ascii_graphic());
        if self.token.as_ref().is_some_and(|token| !is_valid_token(token.expose())) {
            diagnostics
                .at_key("token")
                .report_error("needs 16 or more ASCII characters and no space; omit it to generate a token");
        }
        for (index, _) in self.hosts.iter().enumerate().filter(|(_, host)| host.contains([':', '/', '*'])) {
            diagnostics.at_key("hosts").at_key(index).report_error(
                r#"must be a host name without a port, path or wildcard, such as "gateway.plant.example""#,
            );
        }
    }
}
