//! EnOS measurement point records. An Origin or Cal record nests any number of points, and an Internal record
//! contains one. [`decode`] reads all three layouts, and [`EnosEncoding`] writes Cal or Internal records.

mod read;
mod write;

pub use read::{decode, read_sent_ms};
pub use write::EnosEncoding;
