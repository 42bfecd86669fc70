//! The registration manager: keys, regions, the bounce pool and the cache.
//!
//! A registration pins pages, whereas a cache is looked up by address, so a cache of other people's
//! memory goes stale when they unmap it. Only the engine's own segments are cached here, and each
//! entry keeps its segment mapped. All other memory is registered for as long as a window or one
//! operation needs it.

#[expect(unsafe_code, reason = "it lends memory to the fabric")]
mod cache;
#[expect(unsafe_code, reason = "it lends memory to the fabric")]
mod endpoint;
mod keys;
#[expect(unsafe_code, reason = "it lends memory to the fabric")]
mod pool;
mod table;

pub(crate) use cache::Cache;
pub(crate) use endpoint::{Endpoint, Registration};
pub use keys::KeyAllocator;
pub(crate) use pool::{Pool, Slot};
pub use table::RegionTable;
