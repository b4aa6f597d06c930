//! The command names, error codes and topics that the processor, the console and the command line share.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::config_types::format_unknown_name;
use crate::message::ProcessorIdentity;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommandName {
    Ping,
    Status,
    ReloadConfig,
    GetConfiguration,
    Describe,
    GetStats,
    Flush,
    Pause,
    Resume,
    Tap,
    Resubmit,
}

impl CommandName {
    pub const ALL: [Self; 11] = [
        Self::Ping,
        Self::Status,
        Self::ReloadConfig,
        Self::GetConfiguration,
        Self::Describe,
        Self::GetStats,
        Self::Flush,
        Self::Pause,
        Self::Resume,
        Self::Tap,
        Self::Resubmit,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ping => "ping",
            Self::Status => "status",
            Self::ReloadConfig => "reload-config",
            Self::GetConfiguration => "get-configuration",
            Self::Describe => "describe",
            Self::GetStats => "get-stats",
            Self::Flush => "flush",
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::Tap => "tap",
            Self::Resubmit => "resubmit",
        }
    }

    /// Returns whether every EdgeCommons component has this command.
    pub fn is_built_in(self) -> bool {
        matches!(self, Self::Ping | Self::Status | Self::ReloadConfig | Self::GetConfiguration | Self::Describe)
    }

    /// Returns whether a client resends the request while it has no reply. These commands do not affect the data.
    pub fn is_safe_to_retry(self) -> bool {
        matches!(self, Self::Ping | Self::GetStats | Self::Tap)
    }
}

impl FromStr for CommandName {
    type Err = CommandFailure;

    fn from_str(text: &str) -> Result<Self, CommandFailure> {
        Self::ALL.into_iter().find(|name| name.as_str() == text).ok_or_else(|| {
            CommandFailure::new(ErrorCode::UnknownVerb, format_unknown_name("verb", text, &Self::ALL.map(Self::as_str)))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ErrorCode {
    BadArgs,
    UnknownVerb,
    HandlerError,
    ReloadFailed,
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// The `error` member of a reply.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandFailure {
    pub code: ErrorCode,
    pub message: String,
}

impl CommandFailure {
    pub fn new(code: ErrorCode, message: impl fmt::Display) -> Self {
        CommandFailure { code, message: message.to_string() }
    }

    pub fn bad_arguments(message: impl fmt::Display) -> Self {
        Self::new(ErrorCode::BadArgs, message)
    }
}

/// The variable parts of a command topic: `<prefix>/cmd/<command_name>` or `<prefix>/<route_id>/cmd/<command_name>`.
pub struct CommandTopic<'a> {
    pub route_id: Option<&'a str>,
    pub command_name: &'a str,
}

pub fn format_command_topic(identity: &ProcessorIdentity, name: CommandName) -> String {
    format!("{}/cmd/{}", identity.topic_prefix(), name.as_str())
}

/// Returns the topic filters that match all command topics of `identity`.
pub fn format_command_filters(identity: &ProcessorIdentity) -> [String; 2] {
    ["cmd/#", "+/cmd/#"].map(|suffix| format!("{}/{suffix}", identity.topic_prefix()))
}

/// Returns `None` if `topic` is not a command topic of `identity`.
pub fn parse_command_topic<'a>(identity: &ProcessorIdentity, topic: &'a str) -> Option<CommandTopic<'a>> {
    let (first_level, suffix) = topic.strip_prefix(&identity.topic_prefix())?.strip_prefix('/')?.split_once('/')?;
    Some(match first_level {
        "cmd" => CommandTopic { route_id: None, command_name: suffix },
        route_id => CommandTopic { route_id: Some(route_id), command_name: suffix.strip_prefix("cmd/")? },
    })
}
