//! The safe API: typed windows whose epochs are borrows. Every call forwards to [`crate::raw`].
//!
//! Its soundness rests on three rules, none of which needs a destructor to run.
//!
//! - Memory that peers can reach belongs to the raw window, which leaks it unless all have let go.
//! - An operation outlives its call only if its [`Request`] owns the buffer, or if the buffer is
//!   borrowed for longer than a scope, whose end waits whatever has become of the epoch.
//! - Window memory is treated like a device's. No reference to it is formed, its elements have no
//!   invalid bits, and what is read from it is hidden from the optimiser, so a race gives some
//!   mixture of old and new bytes and nothing worse.

mod access;
mod accumulate;
mod active;
mod buffer;
mod dynamic;
mod operand;
mod passive;
mod request;
mod target;
mod view;
mod window;

pub use access::Access;
pub use active::{Exposure, Fence, Start};
pub use buffer::Buffer;
pub use dynamic::Region;
pub use operand::{Sink, Source};
pub use passive::{Context, Lock, LockAll, PassiveWindow};
pub use request::Request;
pub use target::{Address, AnyRank, Disp, OneRank, Position, Target};
pub use view::View;
pub use window::Window;
