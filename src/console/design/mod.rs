//! [`Designer`] handles the requests that validate, preview, release and roll back a draft.
//!
//! A draft is the redacted config with changes to its editable [`sections`]. Before anything loads it,
//! [`validation`] merges it into the [`BaseConfig`] and checks the files that it names. A release writes the result
//! to the [`config_file`] and adds it to the [`history`].

mod base_config;
mod config_file;
mod diff;
mod history;
mod matching;
mod merge;
mod path_policy;
mod preview;
mod rewrite;
mod sections;
mod validation;

use std::sync::Arc;

use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};
use tokio::sync::Mutex;

use self::base_config::{BaseConfig, parse_config, redact_config};
use self::diff::diff_sections;
use self::validation::DraftValidation;
use super::error::{ApiError, ApiResult};
use super::storage::ConsoleStorage;
use crate::config::provider::ConfigProvider;
use crate::config::{self, ConfigFile, ConfigNode};
use crate::control::context::{ControlContext, run_with_script_stack};

const DRAFT_FILE_NAME: &str = "draft";

pub struct Designer {
    context: Arc<ControlContext>,
    config_provider: Arc<ConfigProvider>,
    storage: ConsoleStorage,
    /// The HMAC key for revisions. An unkeyed hash of the config would allow offline guessing of its secrets.
    revision_key: String,
    worker_lock: Mutex<()>,
    release_lock: Mutex<()>,
}

#[derive(Deserialize)]
pub struct Draft {
    config: Json,
    /// The revision of the config that the draft is based on.
    revision: String,
    #[serde(default)]
    note: String,
}

/// A draft with its base config, which lets the page rebase the draft after the config has changed.
#[derive(Deserialize, Serialize)]
pub struct SavedDraft {
    config: Json,
    base: Json,
}

#[derive(Deserialize)]
pub struct ImportRequest {
    name: String,
    text: String,
}

#[derive(Deserialize)]
pub struct PreviewRequest {
    draft: Draft,
    route: String,
    /// The input messages, as capture lines.
    messages: Vec<Box<RawValue>>,
}

/// Names a past release by `number`, and the current config by `revision`.
#[derive(Deserialize)]
pub struct ReleaseRequest {
    number: u32,
    revision: String,
}

impl Designer {
    pub fn new(context: Arc<ControlContext>, config_provider: Arc<ConfigProvider>, storage: ConsoleStorage) -> Self {
        Designer {
            context,
            config_provider,
            revision_key: storage.load_or_create_token("salt"),
            storage,
            worker_lock: Mutex::default(),
            release_lock: Mutex::default(),
        }
    }

    /// Returns the redacted base config, its revision and the saved draft.
    pub async fn get_source(&self) -> ApiResult {
        self.with_base_config(None, |base| {
            let saved_text = base.storage.read_value::<String>(DRAFT_FILE_NAME);
            Ok(json!({
                "name": base.files.config.name,
                "revision": base.revision,
                "config": base.redacted,
                "parts": sections::EDITABLE_SECTIONS,
                "readOnly": config_file::get_writable_path(&base.config_provider).err(),
                "saved": saved_text.and_then(|text| serde_json::from_str::<Json>(&text).ok()),
            }))
        })
        .await
    }

    /// Converts a config file in any supported syntax to JSON.
    pub async fn import_config(&self, ImportRequest { name, text }: ImportRequest) -> ApiResult {
        self.run_on_worker_thread(move || Ok(parse_config(ConfigFile { name, text })?.to_json())).await
    }

    /// Stores the draft, without the secrets that were entered in it.
    pub async fn save_draft(&self, SavedDraft { config, base }: SavedDraft) -> ApiResult {
        let storage = self.storage.clone();
        self.run_on_worker_thread(move || {
            let redacted = SavedDraft { config: redact_config(&config)?, base };
            storage.write_value(DRAFT_FILE_NAME, &json!(redacted).to_string())?;
            Ok(json!({}))
        })
        .await
    }

    pub async fn delete_draft(&self) -> ApiResult {
        let storage = self.storage.clone();
        self.run_on_worker_thread(move || Ok(storage.remove_file(DRAFT_FILE_NAME)?)).await?;
        Ok(json!({}))
    }

    pub async fn validate_draft(&self, Draft { config, revision, .. }: Draft) -> ApiResult {
        self.with_base_config(Some(revision), move |base| {
            let DraftValidation { valid_config, findings } = validation::validate_draft(&base, &config)?;
            let diff = diff_sections(&base.redacted, &redact_config(&config)?);
            Ok(json!({"valid": valid_config.is_some(), "findings": findings, "diff": diff}))
        })
        .await
    }

    pub async fn preview_route(&self, PreviewRequest { draft, route, messages }: PreviewRequest) -> ApiResult {
        self.with_base_config(Some(draft.revision), move |base| {
            let valid_config = validation::validate_draft(&base, &draft.config)?.require_valid()?;
            preview::run_preview(valid_config.plan, &route, &messages)
        })
        .await
    }

    pub async fn release_draft(&self, Draft { config, revision, note }: Draft) -> ApiResult {
        self.write_and_reload(revision, note, move |base| validation::validate_draft(base, &config)).await
    }

    pub async fn list_releases(&self) -> ApiResult {
        self.with_base_config(None, |base| {
            let describe_release = |number| {
                let release = history::read_release(&base.storage, number)?;
                let is_current = release.text == base.files.config.text;
                Some(json!({"number": number, "atMs": release.timestamp_ms, "note": release.note, "current": is_current}))
            };
            Ok(history::list_release_numbers(&base.storage).into_iter().filter_map(describe_release).collect())
        })
        .await
    }

    /// Returns the changes that a release made, and those that a rollback to it would make.
    pub async fn compare_release(&self, ReleaseRequest { number, revision }: ReleaseRequest) -> ApiResult {
        self.with_base_config(Some(revision), move |base| {
            let load_redacted = |number| load_release(&base, number).map(|(_, root)| config::redact_config(&root));
            let release = load_redacted(number)?;
            let previous_release = load_redacted(number.saturating_sub(1)).unwrap_or_default();
            Ok(json!({
                "changed": diff_sections(&previous_release, &release),
                "rollback": diff_sections(&base.redacted, &release),
            }))
        })
        .await
    }

    /// Restores the editable sections of a release. Other settings, such as a broker's password, keep their
    /// current values.
    pub async fn roll_back_release(&self, ReleaseRequest { number, revision }: ReleaseRequest) -> ApiResult {
        self.write_and_reload(revision, format!("Rolled back to release {number}"), move |base| {
            let (release_text, root) = load_release(base, number)?;
            let release = root.to_json();
            let restored = sections::replace_sections(&base.unredacted, &release);
            let text = if restored == release { release_text } else { base.rewrite_text(&restored)? };
            Ok(validation::validate_text(base, text))
        })
        .await
    }

    /// Writes the config that `build_config` returns to the config file, and reloads it. If the reload fails, the
    /// previous file content is restored.
    async fn write_and_reload(
        &self,
        revision: String,
        note: String,
        build_config: impl FnOnce(&BaseConfig) -> ApiResult<DraftValidation> + Send + 'static,
    ) -> ApiResult {
        let _release_guard = self.release_lock.lock().await;
        let write_file = |base: BaseConfig| {
            let path = config_file::get_writable_path(&base.config_provider)
                .map_err(|reason| ApiError::new(StatusCode::FORBIDDEN, reason))?;
            let old_text = &base.files.config.text;
            let new_text = build_config(&base)?.require_valid()?.text;
            history::record_release(&base.storage, old_text, "As found in the file")?;
            let old_bytes = std::fs::read(&path)?;
            config_file::replace_file(&path, old_text, &config_file::match_line_endings(&new_text, &old_bytes))?;
            Ok((path, old_bytes, new_text))
        };
        let (path, old_bytes, new_text) = self.with_base_config(Some(revision), write_file).await?;
        let reload_result = self.context.reload_config().await;
        let storage = self.storage.clone();
        self.run_on_worker_thread(move || {
            if let Err(reason) = reload_result {
                config_file::replace_file(&path, &new_text, &old_bytes)?;
                return Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, reason));
            }
            if let Err(error) = history::record_release(&storage, &new_text, &note) {
                tracing::warn!("console: the release is active, but cannot be added to the history: {error}");
            }
            Ok(json!({}))
        })
        .await
    }

    /// Fetches the current config and passes it to `job` on the worker thread. Fails with status 409 if
    /// `expected_revision` is given and differs from the config's revision.
    async fn with_base_config<T: Send + 'static>(
        &self,
        expected_revision: Option<String>,
        job: impl FnOnce(BaseConfig) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        let provider = self.config_provider.clone();
        let files = provider.fetch_files().await.map_err(|error| ApiError::new(StatusCode::BAD_GATEWAY, error))?;
        let active_config = self.context.get_active_config();
        let storage = self.storage.clone();
        let revision_key = self.revision_key.clone();
        self.run_on_worker_thread(move || {
            let base = BaseConfig::new(files, provider, active_config, storage, &revision_key)?;
            if expected_revision.is_some_and(|expected| expected != base.revision) {
                return Err(ApiError::stale_revision());
            }
            job(base)
        })
        .await
    }

    /// Runs one `job` at a time on a new thread, so that compiling, running scripts and syncing files do not block
    /// the control thread.
    async fn run_on_worker_thread<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        let _worker_guard = self.worker_lock.lock().await;
        run_with_script_stack("console", job).await?
    }
}

/// Returns the text and the parsed tree of the release `number`.
fn load_release(base: &BaseConfig, number: u32) -> ApiResult<(String, ConfigNode)> {
    let Some(release) = history::read_release(&base.storage, number) else {
        return Err(ApiError::new(StatusCode::NOT_FOUND, format_args!("release {number} is not in the history")));
    };
    let root = parse_config(ConfigFile { name: base.files.config.name.clone(), text: release.text.clone() })?;
    Ok((release.text, root))
}
