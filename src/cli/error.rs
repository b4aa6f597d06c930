//! [`CliError`] is the error type of all subcommands. It determines the exit code.

use std::{fmt, io};

use crate::config::LocatedDiagnostic;

pub enum CliError {
    /// The config or the arguments are invalid. The string is the complete message.
    Usage(String),
    Other(anyhow::Error),
}

impl CliError {
    pub fn exit_code(&self) -> u8 {
        match self {
            CliError::Usage(_) => 2,
            CliError::Other(_) => 1,
        }
    }

    /// Returns whether the reader of standard output closed the pipe, as `head` does.
    pub fn is_broken_pipe(&self) -> bool {
        let CliError::Other(error) = self else { return false };
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl fmt::Display for CliError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            CliError::Usage(message) => formatter.write_str(message),
            CliError::Other(error) => write!(formatter, "error: {error:#}"),
        }
    }
}

impl From<LocatedDiagnostic> for CliError {
    fn from(diagnostic: LocatedDiagnostic) -> Self {
        CliError::Usage(diagnostic.to_string())
    }
}

impl From<anyhow::Error> for CliError {
    fn from(error: anyhow::Error) -> Self {
        CliError::Other(error)
    }
}

impl From<io::Error> for CliError {
    fn from(error: io::Error) -> Self {
        CliError::Other(error.into())
    }
}
