//! The subcommands that test configs and inspect a running processor. They write data to standard output, and
//! everything else to standard error.

mod batch_channel;
mod buffer;
mod capture_reader;
mod command_client;
mod config_args;
mod connection_args;
mod ctl;
mod printer;
mod record;
mod replay;
mod resubmit;
mod tap;
mod test;
mod top;
mod validate;

pub use buffer::BufferCommand;
pub use ctl::CtlCommand;
pub use record::RecordCommand;
pub use replay::ReplayCommand;
pub use resubmit::ResubmitCommand;
pub use tap::TapCommand;
pub use test::TestCommand;
pub use top::TopCommand;
pub use validate::ValidateCommand;
