//! [`CommandError`], the error of every `DaemonHandle` command.

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    /// The command names an unknown route or stream, or one whose state does not allow it.
    #[error("{0}")]
    InvalidArgument(String),
    #[error("the route's target is full; resubmit the remaining messages once it has drained")]
    TargetFull,
    #[error("the processor is stopping")]
    Stopping,
    #[error(transparent)]
    Disk(#[from] std::io::Error),
}
