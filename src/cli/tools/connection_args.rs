//! [`ConnectionArgs`] resolves the identity and the broker of a running processor from its config and the flags.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;

use super::config_args::{ConfigArgs, build_config_error};
use crate::cli::CliError;
use crate::client::ConnectionOptions;
use crate::client::mqtt::MqttOptions;
use crate::config::{ConfigFile, ConfigNode, parse_config};
use crate::message::ProcessorIdentity;
use crate::offline;
use crate::topology::validate_config;

/// The flags that select a processor and its broker.
#[derive(clap::Args)]
#[command(next_help_heading = "Finding the processor")]
pub struct ConnectionArgs {
    /// The processor's config, which determines its topics and broker [default: config.json, if it exists]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    config_args: ConfigArgs,

    /// The address of the processor's local broker, if no file configures it
    #[arg(short, long, value_name = "HOST:PORT", value_parser = parse_host_and_port, conflicts_with = "messaging")]
    broker: Option<(String, u16)>,

    /// The timeout for connecting to the broker, and for each reply
    #[arg(long, value_name = "SECS", default_value_t = 10)]
    timeout: u32,
}

fn parse_host_and_port(text: &str) -> Result<(String, u16), &'static str> {
    let (host, port) = text.rsplit_once(':').unwrap_or((text, "1883"));
    let port = port.parse().map_err(|_| "expected HOST:PORT, such as localhost:1883")?;
    Ok((host.trim_matches(['[', ']']).into(), port))
}

impl ConnectionArgs {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }

    /// Returns the processor's identity, and options for its broker with a unique client id and a clean session.
    pub fn resolve_connection(&self) -> Result<(ProcessorIdentity, MqttOptions), CliError> {
        let default_path = Some(Path::new("config.json")).filter(|path| path.exists());
        let path = self.config.as_deref().or(default_path);
        let config_name = path.unwrap_or(Path::new("the config"));
        let empty_config = ConfigFile::from_json("no config", &json!({"component": {}}));
        let messaging = self.get_messaging_file()?;
        let config = match path {
            Some(path) => ConfigFile::read(path)?,
            None => empty_config.clone(),
        };
        let mut root =
            parse_config(config, messaging).map_err(|diagnostics| build_config_error(config_name, &diagnostics))?;
        if !offline::has_broker(&root, "local") {
            let hint = "pass --broker HOST:PORT, --messaging FILE, or a --config with messaging.local";
            return Err(CliError::Usage(format!("error: no broker is configured; {hint}")));
        }
        // Validation requires `component`, which a config with only UMH sections lacks.
        root.merge(empty_config.parse()?);
        retain_connection_sections(&mut root);
        let (plan, diagnostics) = validate_config(root, &self.config_args.detect_host());
        let plan = plan.ok_or_else(|| build_config_error(config_name, &diagnostics))?;
        let Some(ConnectionOptions::Mqtt(local)) = plan.settings.local_broker else {
            return Err(CliError::Usage("error: this command needs an MQTT broker in messaging.local".into()));
        };
        let client_id = format!("{}-{:08x}", local.client_id, fastrand::u32(..));
        Ok((plan.identity, MqttOptions { client_id, session_expiry_secs: 0, ..*local }))
    }

    /// Generates a messaging file from `--broker`, or reads the one that `--messaging` names.
    fn get_messaging_file(&self) -> Result<Option<ConfigFile>, CliError> {
        let Some((host, port)) = &self.broker else { return Ok(self.config_args.read_messaging_file()?) };
        let local = json!({"host": host, "port": port, "clientId": "telemetry-processor"});
        Ok(Some(ConfigFile::from_json("--broker", &json!({"messaging": {"local": local}}))))
    }
}

/// Removes all settings except the identity and the local broker, so that an invalid route, or a secret that only the
/// processor can read, does not fail validation.
fn retain_connection_sections(root: &mut ConfigNode) {
    root.retain(|section| {
        matches!(section.key(), "component" | "messaging" | "hierarchy" | "identity" | "topic" | "tags")
    });
    for (section_key, member_key) in [("component", "token"), ("messaging", "local")] {
        if let Some(section) = root.get_mut(section_key) {
            section.retain(|member| member.key() == member_key);
        }
    }
}
