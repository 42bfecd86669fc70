//! libfabric and ibverbs behind one small interface: register, post and poll.

mod interface;

pub use interface::*;
