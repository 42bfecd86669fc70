//! The one lock around a network, and how calls from C tables find their way to it.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::site::{Site, StationId};
use super::{Profile, ofi, verbs};

/// Everything in one network. There is no thread of its own: work moves inside calls.
pub struct World {
    pub site: Site,
    pub ofi: ofi::Endpoints,
    pub verbs: verbs::Adapters,
}

pub struct Shared(Mutex<World>);

impl Shared {
    pub fn new(seed: u64) -> Arc<Self> {
        Arc::new(Self(Mutex::new(World {
            site: Site::new(seed),
            ofi: ofi::Endpoints::default(),
            verbs: verbs::Adapters::default(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

/// One station's way into its world. Each simulated C object carries a clone.
#[derive(Clone)]
pub struct Handle {
    pub profile: Profile,
    pub station: StationId,
    shared: Arc<Shared>,
    entered: Arc<AtomicBool>,
}

thread_local! {
    static OPENING: RefCell<Option<Handle>> = const { RefCell::new(None) };
}

impl Handle {
    /// Adds a station.
    pub fn join(shared: &Arc<Shared>, profile: Profile) -> Self {
        let station = shared.lock().site.add_station();
        Self { profile, station, shared: shared.clone(), entered: Arc::default() }
    }

    /// Makes this the [`opening`](Self::opening) handle while `open` runs.
    pub fn while_opening<T>(&self, open: impl FnOnce() -> T) -> T {
        OPENING.set(Some(self.clone()));
        let opened = open();
        OPENING.set(None);
        opened
    }

    /// The station that this thread is opening, for entry points that take no object.
    pub fn opening() -> Self {
        OPENING.with_borrow(Clone::clone).expect("only `Network::open` leads here")
    }

    /// Runs one library call. Two at once on a station break its threading level.
    pub fn enter<T>(&self, call: impl FnOnce(&mut World, StationId) -> T) -> T {
        let overlaps = self.entered.swap(true, Ordering::Relaxed);
        let world = &mut *self.shared.lock();
        if overlaps {
            world.site.violation(self.station, "two threads are in the library at once");
        }
        let result = call(world, self.station);
        self.entered.store(false, Ordering::Relaxed);
        result
    }
}
