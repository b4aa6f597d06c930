//! The command-line interface. [`main`] runs a subcommand, or the daemon if there is none.

#[cfg(feature = "demo")]
mod demo;
mod error;
mod flags;
mod output;
mod probe;
mod serve;
mod tools;

use std::io::Write;
use std::process::ExitCode;

use anyhow::anyhow;
use clap::{CommandFactory, Parser};

use self::error::CliError;

/// Filters, aggregates, transforms and archives MQTT telemetry without data loss.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
#[command(after_help = "Exit codes: 0 success, 1 failure, 2 invalid config or usage.")]
struct Cli {
    #[command(flatten)]
    daemon_args: flags::DaemonArgs,
    #[command(subcommand)]
    subcommand: Option<Subcommand>,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Process data from a simulated plant, with an embedded broker
    #[cfg(feature = "demo")]
    Demo(demo::DemoCommand),
    /// Run all startup checks on a config, without connecting or writing files
    Validate(tools::ValidateCommand),
    /// Run a config's test cases on a virtual clock
    Test(tools::TestCommand),
    /// Print the local broker's messages as a capture for `replay`
    Record(tools::RecordCommand),
    /// Run a config on a capture, as fast as possible
    Replay(tools::ReplayCommand),
    /// Trace messages through a running route
    Tap(tools::TapCommand),
    /// Show a running processor's rates and backlogs
    Top(tools::TopCommand),
    /// Send a command to a running processor and print its result
    Ctl(tools::CtlCommand),
    /// Process a route's rejected messages again
    Resubmit(tools::ResubmitCommand),
    /// List buffers, or export their records
    Buffer(tools::BufferCommand),
    /// Check whether the local processor is ready, as a container health check
    Probe(probe::ProbeCommand),
    /// Print the config's JSON Schema
    Schema,
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Subcommand {
    fn execute(self) -> Result<(), CliError> {
        match self {
            #[cfg(feature = "demo")]
            Subcommand::Demo(demo) => demo.execute(),
            Subcommand::Validate(validate) => validate.execute(),
            Subcommand::Test(test) => test.execute(),
            Subcommand::Record(record) => record.execute(),
            Subcommand::Replay(replay) => replay.execute(),
            Subcommand::Tap(tap) => tap.execute(),
            Subcommand::Resubmit(resubmit) => resubmit.execute(),
            Subcommand::Top(top) => top.execute(),
            Subcommand::Ctl(ctl) => ctl.execute(),
            Subcommand::Buffer(buffer) => buffer.execute(),
            Subcommand::Probe(probe) => Ok(probe.execute()?),
            Subcommand::Schema => Ok(std::io::stdout().write_all(crate::offline::SCHEMA.as_bytes())?),
            Subcommand::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
                Ok(std::io::stdout().write_all(&script)?)
            }
        }
    }
}

/// Parses the command line, and runs the subcommand or the daemon.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let execute = move || match cli.subcommand {
        Some(subcommand) => subcommand.execute(),
        None => cli.daemon_args.run_daemon(),
    };
    // The script engines need a known stack size, which the main thread does not guarantee.
    let builder = std::thread::Builder::new().name("routes".into()).stack_size(crate::script::STACK_BYTES);
    let result = match builder.spawn(execute) {
        Ok(thread) => match thread.join() {
            Ok(result) => result,
            // The panic hook has already printed the message.
            Err(_) => return ExitCode::FAILURE,
        },
        Err(error) => Err(anyhow!("cannot start a thread: {error}").into()),
    };
    match result {
        Err(error) if !error.is_broken_pipe() => {
            output::print_to_stderr(&error);
            ExitCode::from(error.exit_code())
        }
        _ => ExitCode::SUCCESS,
    }
}
