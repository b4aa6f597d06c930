//! [`Destination`] and [`ResolvedTarget`]: a config's `target`, with its name resolved to an index.

use crate::stage::Qos;

/// The broker or buffer that receives a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    /// The local broker.
    Local {
        qos: Qos,
        /// The record must be published only after its input is committed, because processing the
        /// input again would produce a different record.
        after_commit: bool,
    },
    /// The northbound broker at QoS 0, which bypasses its buffer.
    Northbound,
    /// A buffer, by its index in [`super::BuildContext::streams`].
    Stream(usize),
}

/// Where an output sends its messages.
#[derive(Clone, Copy, PartialEq)]
pub enum ResolvedTarget {
    External(Destination),
    /// Another route, by its index.
    Route(usize),
    /// The target `none`.
    Discard,
}
