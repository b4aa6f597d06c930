//! Builds the processor's components from a parsed config. [`validate_config`] returns an
//! [`ExecutionPlan`], whose routes are compiled by `route` and whose streams are built by `streams`.
//! At a reload, the daemon compares the components of two plans to find those that changed.

mod plan;
mod route_definitions;
mod streams;

pub use plan::ExecutionPlan;
pub use route_definitions::RouteDefinitions;
pub use streams::{StreamDefinition, StreamPlan};

use self::plan::DeclaredNames;
use crate::config::provider::{ConfigFiles, ConfigProvider};
use crate::config::{self, ConfigFile, ConfigNode, HostEnvironment, LocatedDiagnostic, deserializer, umh};
use crate::config_types::{Diagnostics, Severity};

/// The plan and the diagnostics of a config. The plan is `None` if any diagnostic is an error.
pub type ValidationResult = (Option<ExecutionPlan>, Vec<LocatedDiagnostic>);

/// Parses `config`, merges `messaging` into it and calls [`validate_config`].
pub fn load_config(config: ConfigFile, messaging: Option<ConfigFile>, host: &HostEnvironment) -> ValidationResult {
    match config::parse_config(config, messaging) {
        Ok(root) => validate_config(root, host),
        Err(diagnostics) => (None, diagnostics),
    }
}

/// Loads `files`, and makes `provider` watch the scripts and tables that they reference. Returns
/// the plan and the text of its warnings.
///
/// # Errors
///
/// Returns a report of all diagnostics if the config is invalid.
pub fn load_from_provider(
    provider: &ConfigProvider,
    files: ConfigFiles,
) -> Result<(ExecutionPlan, Vec<String>), String> {
    let (plan, diagnostics) = load_config(files.config, files.messaging, provider.host());
    let mut plan = plan.ok_or_else(|| config::format_report("the config", &diagnostics))?;
    provider.finalize_settings(&mut plan.settings);
    let warnings = diagnostics.iter().map(|warning| warning.to_string().trim_start_matches("warning: ").into());
    Ok((plan, warnings.collect()))
}

/// Runs every startup check on `root` and builds its plan. It compiles scripts, so the calling
/// thread needs a stack of [`crate::script::STACK_BYTES`].
pub fn validate_config(mut root: ConfigNode, host: &HostEnvironment) -> ValidationResult {
    let declared_names = DeclaredNames::new(&root);
    let diagnostics = Diagnostics::default();
    if root.get("component").or(root.get("streamprocessors")).is_none() {
        diagnostics.report_error(r#"needs the key "component""#);
    }

    let mut located = Vec::new();
    let mut umh_sections = umh::CompiledSections::default();
    let mut plan = None;
    if let Some(mut document) = deserializer::deserialize_tree(&mut root, &mut located) {
        umh_sections = umh::compile_sections(&mut document, &diagnostics);
        plan = plan::build_plan(&root, &document, &declared_names, host, &diagnostics);
    }
    if let Some(plan) = &mut plan {
        plan.settings.redacted_config = config::redact_config(&root);
        plan.settings.umh_summary = umh_sections.summary.clone();
    }

    for diagnostic in diagnostics.take_all() {
        located.extend(root.locate_diagnostic(umh_sections.remap_diagnostic(diagnostic)));
    }
    located.sort_by_cached_key(LocatedDiagnostic::sort_key);
    let is_valid = located.iter().all(|diagnostic| diagnostic.severity == Severity::Warning);
    (plan.filter(|_| is_valid), located)
}

/// Returns the members of the list or object at the path `keys`, or none if the path does not exist.
fn get_members<'a>(root: &'a ConfigNode, keys: &[&str]) -> &'a [ConfigNode] {
    keys.iter().try_fold(root, |node, key| node.get(key)).map_or_default(ConfigNode::members)
}

#[cfg(all(test, feature = "streaming-kafka"))]
mod partition_tests;
#[cfg(test)]
mod tests;
