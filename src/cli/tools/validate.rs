//! The `validate` subcommand, which runs the startup validation of a config.

use std::io::Write;
use std::path::PathBuf;

use serde_json::json;

use super::config_args::{ConfigArgs, require_valid_plan};
use crate::cli::CliError;
use crate::config::LocatedDiagnostic;
use crate::config_types::format_count;
use crate::offline;
use crate::topology::validate_config;

#[derive(clap::Args)]
pub struct ValidateCommand {
    /// The config file, in JSON or YAML
    config: PathBuf,

    #[command(flatten)]
    config_args: ConfigArgs,

    /// Print the result as JSON: {valid, findings}
    #[arg(long)]
    json: bool,
}

impl ValidateCommand {
    pub fn execute(self) -> Result<(), CliError> {
        let mut broker_hint = "";
        let (plan, diagnostics) = match self.config_args.parse_config(&self.config) {
            Err(diagnostics) => (None, diagnostics),
            Ok(mut root) => {
                if !offline::has_broker(&root, "local") && self.config_args.messaging.is_none() {
                    broker_hint = "; it configures no local broker, so pass --messaging to validate a messaging file";
                    offline::add_placeholder_brokers(&mut root);
                }
                validate_config(root, &self.config_args.detect_host())
            }
        };
        let config_name = self.config.display();
        let mut stdout = std::io::stdout();
        if self.json {
            let findings: Vec<_> = diagnostics.iter().map(LocatedDiagnostic::to_json).collect();
            // A write error is ignored, so that the exit code reports the validation result.
            writeln!(stdout, "{}", json!({"valid": plan.is_some(), "findings": findings})).ok();
            return match plan {
                Some(_) => Ok(()),
                None => Err(CliError::Usage(format!("{config_name} is not valid"))),
            };
        }
        let plan = require_valid_plan(&self.config, (plan, diagnostics))?;
        let routes = format_count(plan.routes.len(), "route");
        let streams = format_count(plan.streams.len(), "stream");
        writeln!(stdout, "{config_name} is valid: {routes}, {streams}{broker_hint}")?;
        Ok(())
    }
}
