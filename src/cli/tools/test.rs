//! The `test` subcommand, which runs the test cases of a config on a virtual clock.

use std::io::Write;
use std::path::PathBuf;

use anyhow::anyhow;
use serde_json::json;

use super::config_args::{ConfigArgs, build_config_error, require_valid_plan};
use crate::cli::CliError;
use crate::config::ConfigFile;
use crate::config_types::format_count;
use crate::offline::cases::{self, TestOutcome};
use crate::topology::validate_config;

const EXAMPLE_CASES: &str = "\
cases:
  - name: passes the reading through
    input:
      - {topic: in/a, payload: {celsius: 90}}
    expect:
      local:
        - {body: {celsius: 90}}";

#[derive(clap::Args)]
pub struct TestCommand {
    /// The config file, in JSON or YAML
    config: PathBuf,

    /// The file with the test cases [default: NAME.test.yaml or NAME.test.json in the config's directory]
    cases: Option<PathBuf>,

    #[command(flatten)]
    config_args: ConfigArgs,

    /// Print one JSON line for each case: {name, passed, diffs}
    #[arg(long)]
    json: bool,
}

impl TestCommand {
    pub fn execute(self) -> Result<(), CliError> {
        let root = self.config_args.parse_offline_config(&self.config, false)?;
        let mut plan = require_valid_plan(&self.config, validate_config(root, &self.config_args.detect_host()))?;
        let route_ids: Vec<_> = plan.routes.iter().map(|route| route.id.as_str()).collect();
        let path = self.find_cases_path()?;
        let cases = cases::read_test_cases(ConfigFile::read(&path)?, &route_ids)
            .map_err(|diagnostics| build_config_error(&path, &diagnostics))?;

        let mut stdout = std::io::stdout();
        let mut failure_count = 0;
        for case in &cases {
            let outcome = case.run(&mut plan);
            failure_count += usize::from(!outcome.passed);
            let text = if self.json { json!(outcome).to_string() } else { format_outcome(&outcome) };
            // A write error is ignored, so that the exit code reports the result of all cases.
            writeln!(stdout, "{text}").ok();
        }
        let total = format_count(cases.len(), "case");
        if failure_count > 0 {
            return Err(anyhow!("{failure_count} of {total} failed").into());
        }
        if !self.json {
            writeln!(stdout, "{total} passed")?;
        }
        Ok(())
    }

    /// Returns the `cases` argument, or else the first default path that exists.
    fn find_cases_path(&self) -> Result<PathBuf, CliError> {
        let default_paths =
            ["test.yaml", "test.yml", "test.json"].map(|extension| self.config.with_extension(extension));
        let path = self.cases.as_ref().or_else(|| default_paths.iter().find(|path| path.exists()));
        path.cloned().ok_or_else(|| {
            let path = default_paths[0].display();
            CliError::Usage(format!("error: there are no cases; write them in {path}, like this:\n\n{EXAMPLE_CASES}"))
        })
    }
}

fn format_outcome(outcome: &TestOutcome) -> String {
    let status = if outcome.passed { "ok  " } else { "FAIL" };
    let mut lines = vec![format!("{status}  {}", outcome.name)];
    for (target, diff) in &outcome.diffs {
        lines.push(format!("      {target} (- expected, + actual)"));
        lines.extend(diff.lines().map(|line| format!("      {line}")));
    }
    lines.join("\n")
}
