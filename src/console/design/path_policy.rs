//! Restricts the files that a draft may name. It may keep the references of the base config, and add scripts and
//! tables inside a `scriptsDir` that the base config names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::base_config::BaseConfig;
use super::sections::{EDITABLE_SECTIONS, get_section, scope_diagnostics};
use crate::config_types::Diagnostics;

const ALLOWED_EXTENSIONS: [&str; 6] = ["rhai", "lua", "js", "csv", "tsv", "json"];
/// Directly under these keys, `file` is a user-defined field name or an output file.
const NON_INPUT_PARENT_KEYS: [&str; 9] =
    ["set", "rename", "copy", "selector", "fields", "value", "sources", "mapping", "sink"];

/// The value of a `file` key, with the `scriptsDir` that it is relative to.
struct FileReference<'a> {
    scripts_dir: &'a Json,
    file: &'a Json,
    diagnostics: Diagnostics,
}

/// Reports an error to `diagnostics` for each file reference in `draft` that is not allowed.
pub fn check_file_references(base: &BaseConfig, draft: &Json, diagnostics: &Diagnostics) {
    let settings = &base.active_config.settings;
    let templates = settings.identity.build_templates();
    let expand_directory = |directory: &Json| Some(PathBuf::from(templates.expand(directory.as_str()?)));
    let routes = base.unredacted["component"]["instances"].as_array().into_iter().flatten();
    let allowed_directories: BTreeSet<_> = routes
        .map(|route| &route["scriptsDir"])
        .chain([get_default_scripts_dir(&base.unredacted)])
        .filter_map(expand_directory)
        .collect();
    let denied_paths: Vec<_> =
        base.config_provider.file_paths().into_iter().flatten().chain([&*settings.state_dir]).collect();

    // Symbolic links are resolved before the check. A missing file gets the same error as a forbidden one, so the
    // error does not reveal which files exist.
    let resolve_path = |FileReference { scripts_dir, file, .. }: &FileReference| {
        let directory = if scripts_dir.is_null() { PathBuf::new() } else { expand_directory(scripts_dir)? };
        directory.join(file.as_str()?).canonicalize().ok()
    };
    let is_allowed = |path: PathBuf| {
        is_script_or_table(&path) && is_inside_any(&path, &allowed_directories) && !is_inside_any(&path, &denied_paths)
    };
    let existing_references: BTreeSet<_> = find_file_references(&base.unredacted, &Diagnostics::default())
        .iter()
        .map(FileReference::to_comparison_key)
        .collect();
    for reference in find_file_references(draft, diagnostics) {
        let is_new = !existing_references.contains(&reference.to_comparison_key());
        if is_new && !resolve_path(&reference).is_some_and(is_allowed) {
            reference.diagnostics.report_error(format_violation(&allowed_directories));
        }
    }
}

fn format_violation(allowed_directories: &BTreeSet<PathBuf>) -> String {
    let names: Vec<_> = allowed_directories.iter().map(|directory| directory.display().to_string()).collect();
    if names.is_empty() {
        return "the console can add a file only if the config file names a scriptsDir that contains it".into();
    }
    format!("is not a script or table in a scriptsDir that the config file names: {}", names.join(", "))
}

fn is_script_or_table(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| ALLOWED_EXTENSIONS.iter().any(|allowed| extension.eq_ignore_ascii_case(allowed)))
}

fn is_inside_any(path: &Path, roots: impl IntoIterator<Item = impl AsRef<Path>>) -> bool {
    roots.into_iter().any(|root| root.as_ref().canonicalize().is_ok_and(|root| path.starts_with(root)))
}

fn get_default_scripts_dir(config: &Json) -> &Json {
    &config["component"]["global"]["defaults"]["scriptsDir"]
}

impl FileReference<'_> {
    fn to_comparison_key(&self) -> String {
        format!("{} {}", self.scripts_dir, self.file)
    }
}

/// Returns the `file` keys in the editable sections. It does not depend on the stage kinds, so it also covers
/// stages that are added later.
fn find_file_references<'a>(config: &'a Json, diagnostics: &Diagnostics) -> Vec<FileReference<'a>> {
    let scripts_dir = get_default_scripts_dir(config);
    let mut references = Vec::new();
    for section in EDITABLE_SECTIONS {
        if let Some(value) = get_section(config, section) {
            let diagnostics = scope_diagnostics(diagnostics, section);
            collect_references(value, section[section.len() - 1], scripts_dir, &diagnostics, &mut references);
        }
    }
    references
}

fn collect_references<'a>(
    value: &'a Json,
    parent_key: &str,
    inherited_scripts_dir: &'a Json,
    diagnostics: &Diagnostics,
    references: &mut Vec<FileReference<'a>>,
) {
    let route_scripts_dir =
        value.get("scriptsDir").filter(|directory| parent_key == "instances" && !directory.is_null());
    let scripts_dir = route_scripts_dir.unwrap_or(inherited_scripts_dir);
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        collect_references(item, parent_key, scripts_dir, &diagnostics.at_key(index), references);
    }
    for (key, member) in value.as_object().into_iter().flatten() {
        // An object is a file name only in its `$env` or `$file` form.
        let is_file_name =
            !member.is_null() && member.as_object().is_none_or(|map| map.keys().any(|key| key.starts_with('$')));
        if key == "file" && is_file_name && !NON_INPUT_PARENT_KEYS.contains(&parent_key) {
            references.push(FileReference { scripts_dir, file: member, diagnostics: diagnostics.at_key("file") });
        }
        collect_references(member, key, scripts_dir, &diagnostics.at_key(key.as_str()), references);
    }
}
