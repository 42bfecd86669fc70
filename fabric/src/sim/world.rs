//! The one lock around a network, and how calls from C tables find their way to it.

use std::any::Any;
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::site::{Site, StationId};
use crate::{Fabric, Result};

/// A site, and the state `L` of the library that serves it. Clones share both.
///
/// There is no thread of its own: work moves inside calls.
pub struct World<L>(Arc<Mutex<(L, Site)>>);

/// One station's way into its world. Each simulated C object carries a clone.
pub struct Handle<L> {
    world: World<L>,
    station: StationId,
    /// Whether a call is under way. It guards no data, so it needs no ordering.
    entered: Arc<AtomicBool>,
}

thread_local! {
    /// A [`Handle`].
    static OPENING: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

impl<L: 'static> World<L> {
    pub fn new(library: L, seed: u64) -> Self {
        Self(Arc::new(Mutex::new((library, Site::new(seed)))))
    }

    /// Adds a station, which is [`Handle::opening`] while `open` starts a back end on it.
    pub fn open(
        &self,
        open: impl FnOnce(&Handle<L>) -> Result<Box<dyn Fabric>>,
    ) -> Result<Box<dyn Fabric>> {
        let station = self.with_site(Site::add_station);
        let handle = Handle { world: self.clone(), station, entered: Arc::default() };
        OPENING.set(Some(Box::new(handle.clone())));
        let opened = open(&handle);
        OPENING.set(None);
        opened.inspect(|fabric| self.with_site(|site| site.name(station, fabric.address())))
    }

    pub fn with_site<T>(&self, run: impl FnOnce(&mut Site) -> T) -> T {
        run(&mut self.lock().1)
    }

    fn lock(&self) -> MutexGuard<'_, (L, Site)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<L: 'static> Handle<L> {
    /// The station that this thread is opening, for entry points that take no object.
    pub fn opening() -> Self {
        let handle = OPENING.with_borrow(|handle| handle.as_ref()?.downcast_ref().cloned());
        handle.expect("only `World::open` leads here")
    }

    /// Runs one library call. Two at once on a station break its threading level.
    pub fn enter<T>(&self, call: impl FnOnce(&mut L, &mut Site, StationId) -> T) -> T {
        let overlaps = self.entered.swap(true, Ordering::Relaxed);
        let (library, site) = &mut *self.world.lock();
        if overlaps {
            site.violation(self.station, "two threads are in the library at once");
        }
        let result = call(library, site, self.station);
        self.entered.store(false, Ordering::Relaxed);
        result
    }
}

// Deriving these would demand `L: Clone`.
impl<L> Clone for World<L> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<L> Clone for Handle<L> {
    fn clone(&self) -> Self {
        Self { world: self.world.clone(), station: self.station, entered: self.entered.clone() }
    }
}
