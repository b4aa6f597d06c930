//! Locates project files and runs the binary, for the other test modules.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value as Json;
use telemetry_processor::config::ConfigFile;
use tempfile::TempDir;
use walkdir::WalkDir;

pub const PROJECT_DIRECTORY: &str = env!("CARGO_MANIFEST_DIR");
pub const BINARY_PATH: &str = env!("CARGO_BIN_EXE_telemetry-processor");

pub struct CommandOutput {
    pub exit_code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn parse_json_lines(&self) -> Vec<Json> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Asserts exit code 0. A build without all features may instead report that `input_path` needs a disabled one.
    #[track_caller]
    pub fn expect_success(&self, input_path: &Path) {
        let has_all_features = cfg!(all(feature = "default", feature = "streaming-kafka"));
        let needs_disabled_feature = !has_all_features && self.stderr.contains("rebuild with `--features");
        assert!(
            self.exit_code == 0 || needs_disabled_feature,
            "{}\n{}{}",
            input_path.display(),
            self.stdout,
            self.stderr
        );
    }
}

/// Returns a command that runs the binary in `directory` with the space-separated `arguments`.
pub fn build_command(directory: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = Command::new(BINARY_PATH);
    command.args(arguments.split(' ')).current_dir(directory);
    command
}

pub fn run_command(directory: impl AsRef<Path>, arguments: &str) -> CommandOutput {
    let output = build_command(directory, arguments).output().unwrap();
    CommandOutput {
        exit_code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// Creates a temporary directory that contains `files`, each given as its relative path and its text.
pub fn create_directory(files: &[(&str, &str)]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    directory
}

pub fn get_fixture_path(relative_path: &str) -> PathBuf {
    Path::new(PROJECT_DIRECTORY).join("tests/fixtures").join(relative_path)
}

/// Returns the paths of all regular files in `directory` and its subdirectories.
pub fn list_files(directory: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(directory).sort_by_file_name().into_iter().map(Result::unwrap);
    entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
}

/// Returns the paths of the processor configs in `examples` and `test-configs`.
pub fn find_example_configs() -> Vec<PathBuf> {
    let is_config = |path: &PathBuf| {
        path.extension().is_some_and(|extension| extension == "json" || extension == "yaml" || extension == "yml")
            && ["component", "streamprocessors"]
                .iter()
                .any(|key| ConfigFile::read(path).unwrap().parse().unwrap().get(key).is_some())
    };
    let directories = ["examples", "test-configs"].map(|name| Path::new(PROJECT_DIRECTORY).join(name));
    directories.iter().flat_map(|directory| list_files(directory)).filter(is_config).collect()
}

/// Returns the language and the text of each fenced code block in `page`.
pub fn iter_code_blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}
