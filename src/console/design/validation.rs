//! Validates a draft against its [`BaseConfig`]: first the console's restrictions in `merge` and `path_policy`, and
//! then the checks that run at startup.

use hyper::StatusCode;
use serde_json::{Value as Json, json};

use super::base_config::BaseConfig;
use super::merge::merge_draft;
use super::path_policy::check_file_references;
use crate::config::{ConfigFile, LocatedDiagnostic};
use crate::config_types::{Diagnostics, redact_secrets};
use crate::console::error::{ApiError, ApiResult};
use crate::topology::{self, ExecutionPlan};

/// A config that passed validation, with the text that a release writes.
pub struct ValidConfig {
    pub text: String,
    pub plan: ExecutionPlan,
}

pub struct DraftValidation {
    /// `None` if any finding is an error.
    pub valid_config: Option<ValidConfig>,
    pub findings: Vec<Json>,
}

impl DraftValidation {
    /// Returns the valid config, or an error with status 422 that lists the findings.
    pub fn require_valid(self) -> ApiResult<ValidConfig> {
        self.valid_config.ok_or_else(|| ApiError {
            status: StatusCode::UNPROCESSABLE_ENTITY,
            body: json!({"error": "the config has errors", "findings": self.findings}),
        })
    }
}

/// Validates `draft`. A draft that violates a restriction is not loaded, so none of the files that it names is read.
pub fn validate_draft(base: &BaseConfig, draft: &Json) -> ApiResult<DraftValidation> {
    let diagnostics = Diagnostics::default();
    let merged = merge_draft(&base.unredacted, &base.redacted, draft, &diagnostics);
    check_file_references(base, &merged, &diagnostics);
    let violations = diagnostics.take_all();
    if violations.is_empty() {
        return Ok(validate_text(base, base.rewrite_text(&merged)?));
    }
    let findings = violations
        .iter()
        .map(|violation| json!({"severity": violation.severity, "path": violation.path, "message": violation.message}));
    Ok(DraftValidation { valid_config: None, findings: findings.collect() })
}

/// Loads `text` as if it were the content of the config file.
pub fn validate_text(base: &BaseConfig, text: String) -> DraftValidation {
    let file = ConfigFile { name: base.files.config.name.clone(), text: text.clone() };
    let (plan, diagnostics) = topology::load_config(file, base.files.messaging.clone(), base.config_provider.host());
    DraftValidation {
        valid_config: plan.map(|plan| ValidConfig { text, plan }),
        findings: diagnostics.iter().map(to_redacted_finding).collect(),
    }
}

fn to_redacted_finding(diagnostic: &LocatedDiagnostic) -> Json {
    let mut finding = diagnostic.to_json();
    finding["message"] = json!(redact_secrets(finding["message"].as_str().unwrap_or_default()));
    finding
}
