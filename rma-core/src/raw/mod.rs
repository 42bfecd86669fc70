//! Untyped windows, whose epochs are checked at run time: MPI's one-sided chapter, for authors of
//! runtimes.
//!
//! A [`Window`] opens and closes epochs. Operations and flushes belong to [`Access`], which a window
//! and each of its per-thread [`Context`]s dereference to.
//!
//! # Completion
//!
//! An operation is *locally* complete, so that its buffers are the caller's again, once its
//! [`Request`] is done, after any flush of its target, and at the end of its epoch. It is *visible*
//! at the target after [`flush`](Access::flush), [`unlock`](Window::unlock) or
//! [`fence`](Window::fence), and when the target's [`wait`](Window::wait) returns. Accumulates from
//! one origin to one place take effect in order; nothing else is ordered without
//! [`order`](Access::order).
//!
//! A call that fails gives its buffers back, with one exception: if the target is lost, the fabric
//! may still write to the sink of a get that was too large for a bounce buffer.
//!
//! ```
//! use rma_core::raw::{Assert, Hints, Source, Target, Window};
//!
//! let runtime = rma_core::Runtime::init()?;
//! let team = runtime.world();
//! let window = Window::allocate(&team, 8, 1, Hints::default())?;
//! let (value, right) = (7u64, (team.rank() + 1) % team.size());
//! window.fence(Assert::NO_PRECEDE)?;
//! // SAFETY: `value` outlives the epoch.
//! unsafe { window.put(Source::bytes((&raw const value).cast(), 8), Target::bytes(right, 0, 8)) }?;
//! window.fence(Assert::NO_SUCCEED)?;
//! // SAFETY: the window has 8 aligned bytes, and no epoch is open.
//! assert_eq!(unsafe { window.base().cast::<u64>().read() }, 7);
//! window.free().map_err(|(_, error)| error)?;
//! runtime.finalize()?;
//! # Ok::<(), rma_core::Error>(())
//! ```

mod access;
mod attach;
mod completion;
mod context;
mod create;
mod direct;
mod dynamic;
mod early;
mod epoch;
mod fence;
mod hints;
mod issue;
mod link;
mod links;
mod lock;
mod notify;
mod operations;
mod part;
mod post_start;
mod roster;
mod window;

pub use access::Access;
pub use completion::Request;
pub use context::Context;
pub use direct::Direct;
pub use hints::{Assert, Flavor, Hints};
pub use rma_shm::LockMode;
pub use window::{Share, Window};

pub use crate::protocol::{Sink, Source, Target};
