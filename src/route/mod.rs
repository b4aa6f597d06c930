//! Routes. [`build_routes`] compiles each [`RouteConfig`] to a [`RouteSpec`], on any thread. On the
//! data thread, the [`Router`] instantiates each spec as a [`Route`]. It decodes a delivery once,
//! runs it through every matching route and passes the results to an [`OutputHandler`]. The router
//! performs no I/O and reads no clock.

mod budget;
mod build;
mod clock;
mod config;
mod context;
mod deadlines;
mod destination;
mod executor;
mod graph;
mod handler;
mod instance;
mod output;
mod queue;
mod record;
mod request_limiter;
mod resume;
mod router;
mod running_route;
mod source_state;
mod spec;
mod spool;
mod subscription;
mod tap;
mod template;

pub use clock::{Clock, ClockReading};
pub use config::{RouteConfig, RouteDefaults};
pub use context::{BuildContext, Endpoint, EndpointKind};
pub use destination::Destination;
pub use graph::build_routes;
pub use handler::{DiscardOutputs, OutputHandler};
pub use record::Record;
pub use resume::ResumePoint;
pub use router::Router;
pub use running_route::{Route, StageStats};
pub use source_state::{LOCAL_SOURCE_INDEX, LOCAL_SOURCE_NAME};
pub use spec::RouteSpec;
pub use spool::{SpoolEntry, SpoolEntryKind};
pub use tap::{Disposition, DispositionKind, TapEvent};

pub use crate::stage::{Qos, Target};
