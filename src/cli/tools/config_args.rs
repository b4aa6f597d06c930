//! [`ConfigArgs`] are the daemon flags that affect validation. The subcommands use them to load a config.

use std::path::{Path, PathBuf};

use crate::cli::CliError;
use crate::cli::output::print_to_stderr;
use crate::config::{self, ConfigFile, ConfigNode, HostEnvironment, LocatedDiagnostic, Platform};
use crate::offline;
use crate::topology::{ExecutionPlan, ValidationResult};

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// The file with the broker settings, as passed to the daemon's --transport MQTT
    #[arg(short, long, value_name = "FILE")]
    pub messaging: Option<PathBuf>,

    /// The gateway's name [default: $AWS_IOT_THING_NAME, else NOT_GREENGRASS]
    #[arg(short, long)]
    thing: Option<String>,
}

impl ConfigArgs {
    pub fn detect_host(&self) -> HostEnvironment {
        HostEnvironment::new(Platform::detect(), self.thing.clone())
    }

    pub fn read_messaging_file(&self) -> Result<Option<ConfigFile>, LocatedDiagnostic> {
        self.messaging.as_deref().map(ConfigFile::read).transpose()
    }

    /// Parses the config at `path` and merges the messaging file into it.
    pub fn parse_config(&self, path: &Path) -> Result<ConfigNode, Vec<LocatedDiagnostic>> {
        let config = ConfigFile::read(path).map_err(|error| [error])?;
        let messaging = self.read_messaging_file().map_err(|error| [error])?;
        config::parse_config(config, messaging)
    }

    /// Parses the config at `path` for an offline run. Placeholders replace the settings that only connections need,
    /// except for those of the sinks if `uses_sinks` is true.
    pub fn parse_offline_config(&self, path: &Path, uses_sinks: bool) -> Result<ConfigNode, CliError> {
        let mut root = self.parse_config(path).map_err(|diagnostics| build_config_error(path, &diagnostics))?;
        offline::replace_unset_values(&mut root, uses_sinks);
        offline::add_placeholder_brokers(&mut root);
        Ok(root)
    }
}

/// Returns the plan of the config at `path` and prints its warnings.
///
/// # Errors
///
/// Returns a usage error that lists all diagnostics if the config is invalid.
pub fn require_valid_plan(path: &Path, (plan, diagnostics): ValidationResult) -> Result<ExecutionPlan, CliError> {
    let plan = plan.ok_or_else(|| build_config_error(path, &diagnostics))?;
    for warning in &diagnostics {
        print_to_stderr(format_args!("{warning}\n"));
    }
    Ok(plan)
}

/// Returns a usage error that lists the `diagnostics` of the file at `path`.
pub fn build_config_error(path: &Path, diagnostics: &[LocatedDiagnostic]) -> CliError {
    CliError::Usage(config::format_report(&path.display().to_string(), diagnostics))
}
