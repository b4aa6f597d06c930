//! [`BaseConfig`] is the config that a draft is based on, as its provider currently returns it.

use std::sync::Arc;

use ring::hmac;
use serde_json::Value as Json;

use super::rewrite::rewrite_config;
use crate::config::provider::{ConfigFiles, ConfigProvider};
use crate::config::{self, ConfigFile, ConfigNode};
use crate::console::error::{ApiError, ApiResult};
use crate::console::storage::ConsoleStorage;
use crate::daemon::ActiveConfig;

const REVISION_BYTES: usize = 12;

pub struct BaseConfig {
    pub files: ConfigFiles,
    pub unredacted: Json,
    pub redacted: Json,
    /// A truncated HMAC of the config file's text, in hexadecimal.
    pub revision: String,
    pub config_provider: Arc<ConfigProvider>,
    pub active_config: Arc<ActiveConfig>,
    pub storage: ConsoleStorage,
}

impl BaseConfig {
    pub fn new(
        files: ConfigFiles,
        config_provider: Arc<ConfigProvider>,
        active_config: Arc<ActiveConfig>,
        storage: ConsoleStorage,
        revision_key: &str,
    ) -> ApiResult<Self> {
        let root = parse_config(files.config.clone())?;
        let key = hmac::Key::new(hmac::HMAC_SHA256, revision_key.as_bytes());
        let tag = hmac::sign(&key, files.config.text.as_bytes());
        Ok(BaseConfig {
            files,
            unredacted: root.to_json(),
            redacted: config::redact_config(&root),
            revision: tag.as_ref()[..REVISION_BYTES].iter().map(|byte| format!("{byte:02x}")).collect(),
            config_provider,
            active_config,
            storage,
        })
    }

    /// Returns the config file's text, edited so that it parses to `new_config`.
    pub fn rewrite_text(&self, new_config: &Json) -> ApiResult<String> {
        rewrite_config(&self.files.config, new_config).map_err(ApiError::bad_request)
    }
}

pub fn parse_config(file: ConfigFile) -> ApiResult<ConfigNode> {
    let name = file.name.clone();
    file.parse().map_err(|diagnostic| {
        let finding = diagnostic.to_json();
        let message = finding["message"].as_str().unwrap_or_default();
        ApiError::bad_request(format_args!("{name}, line {}: {message}", finding["at"]["line"]))
    })
}

/// Returns `config` with its secrets redacted.
pub fn redact_config(config: &Json) -> ApiResult {
    Ok(config::redact_config(&parse_config(ConfigFile::from_json("the draft", config))?))
}
