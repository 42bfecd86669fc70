//! libfabric and ibverbs behind one small interface: register, post and poll.
//!
//! [`open`] gives the best [`Fabric`] that the machine has, and [`survey()`] lists what it found.

mod closed;
mod interface;
mod ofi;
mod pinning;
mod random;
mod select;
#[cfg(feature = "sim")]
pub mod sim;
mod survey;
mod text;
mod verbs;

pub use closed::Closed;
pub use interface::*;
pub use pinning::MEMLOCK_REMEDY;
pub use select::{open, survey};
pub use survey::{Device, Survey};
pub use text::loader_message;
