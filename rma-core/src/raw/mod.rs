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
//! A call that fails gives back the buffers that it would have given back otherwise. If a target
//! refuses an operation because its memory was detached meanwhile, the next flush or unlock fails,
//! and so does the request of one that fetches. Small gets into adjacent buffers fail together.
//! A fence or a complete need not wait for the target, and may leave the error to the next one.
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

#[expect(unsafe_code, reason = "a context's access points to its window")]
mod access;
#[expect(unsafe_code, reason = "its callers vouch for their memory")]
mod attach;
mod completion;
#[expect(unsafe_code, reason = "it vouches that the window outlives it")]
mod context;
#[expect(unsafe_code, reason = "its callers vouch for their memory")]
mod create;
#[expect(unsafe_code, reason = "its callers vouch for their buffers")]
mod direct;
#[expect(unsafe_code, reason = "a gate guards its cache")]
mod dynamic;
mod early;
mod epoch;
mod fence;
mod hints;
#[expect(unsafe_code, reason = "it passes on what it has checked")]
mod issue;
#[expect(unsafe_code, reason = "it points into mappings")]
mod link;
#[expect(unsafe_code, reason = "it is read without a lock")]
mod links;
mod lock;
#[expect(unsafe_code, reason = "its callers vouch for their buffers")]
mod notify;
#[expect(unsafe_code, reason = "its callers vouch for their buffers")]
mod operations;
#[expect(unsafe_code, reason = "it frees shared memory")]
mod part;
mod post_start;
mod rank_table;
mod roster;
mod window;

pub use access::Access;
pub use completion::Request;
pub use context::Context;
pub use direct::Direct;
pub use hints::{Assert, Flavor, Hints};
pub use rma_shm::{LockMode, prepare_fences};
pub use window::{Share, Window};

pub use crate::protocol::{Sink, Source, Target};
