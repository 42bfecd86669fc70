//! A libibverbs with the manners of an mlx5 adapter.
//!
//! `library` and `queues` hold the C entry points, over the `objects` that they hand out. The
//! `driver` checks what each `adapter` and queue `pair` is told and given, within the `model` of
//! network that the seed picks. The `wire` carries requests out, as late and as much out of order
//! as InfiniBand allows.

mod adapter;
mod driver;
pub mod library;
mod model;
mod objects;
mod pair;
mod queues;
mod ties;
mod wire;

pub(super) use driver::Adapters;

use super::site::Counts;
use super::world::Handle;
use crate::{Fabric, Options, Result};

/// Opens the ibverbs back end on the station that this thread is opening.
pub(super) fn open(handle: &Handle<Adapters>, options: &Options) -> Result<Box<dyn Fabric>> {
    handle.enter(Adapters::plug_in);
    let fabric = crate::verbs::open_with(&library::LIBRARY, options)?;
    // The back end's test of the adapter is not the caller's work.
    handle.enter(|_, site, station| {
        let counts = &mut site[station].counts;
        *counts = Counts { registered_bytes: counts.registered_bytes, ..Counts::default() };
    });
    Ok(fabric)
}
