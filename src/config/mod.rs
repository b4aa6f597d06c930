//! Fetches and parses the config. [`parse_config`] returns a [`ConfigNode`] tree with source
//! locations, which deserializes to a [`ConfigDocument`]. `topology` builds the components from it.

mod connection_url;
pub(crate) mod connections;
pub mod console;
pub(crate) mod deserializer;
mod document;
pub mod host;
mod location;
pub mod logging;
pub(crate) mod memory_limit;
mod messaging;
pub mod monitoring;
pub mod provider;
mod redacted;
mod report;
mod settings;
mod tree;
pub(crate) mod umh;
mod umh_sections;

pub use document::ConfigDocument;
pub use host::{HostEnvironment, Platform};
pub use messaging::{MessagingConfig, WireFormat};
pub use redacted::redact_config;
pub use report::{LocatedDiagnostic, format_report};
pub use settings::ProcessSettings;
pub use tree::{ConfigFile, ConfigNode, NodeContent};

/// Parses `config` into a tree, and merges the `messaging` section of the file `messaging` into it.
///
/// # Errors
///
/// Returns one diagnostic for each of the two files that has a syntax error or the wrong structure.
pub fn parse_config(config: ConfigFile, messaging: Option<ConfigFile>) -> Result<ConfigNode, Vec<LocatedDiagnostic>> {
    match (parse_config_file(config), messaging.map(parse_messaging_file).transpose()) {
        (Ok(root), Ok(None)) => Ok(root),
        (Ok(mut root), Ok(Some(messaging))) => {
            root.merge(messaging);
            Ok(root)
        }
        (config, messaging) => Err(config.err().into_iter().chain(messaging.err()).collect()),
    }
}

fn parse_config_file(file: ConfigFile) -> Result<ConfigNode, LocatedDiagnostic> {
    let root = file.parse()?;
    if !matches!(root.content, NodeContent::Map(_)) {
        let error = r#"expected a config of the form {"component": {"instances": [routes]}}"#;
        return Err(LocatedDiagnostic::at_location(root.location, error.into()));
    }
    Ok(root)
}

/// Ignores every key but `messaging`, because `file` may be a complete config or the config file itself.
fn parse_messaging_file(file: ConfigFile) -> Result<ConfigNode, LocatedDiagnostic> {
    let mut root = file.parse()?;
    root.retain(|member| member.key() == "messaging");
    if root.get("messaging").is_none() {
        let error = r#"expected a messaging file of the form {"messaging": {"local": …}}"#;
        return Err(LocatedDiagnostic::at_location(root.location, error.into()));
    }
    Ok(root)
}
