//! Creating and freeing typed windows, and what needs no epoch.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use foldhash::HashMap;

use super::{Buffer, View};
use crate::error::{ErrorKind, Result};
use crate::raw::{self, Flavor, Hints};
use crate::team::Team;

/// An array of `T` at each rank of a team, which all its ranks can reach.
///
/// | Constructor | Memory |
/// |---|---|
/// | [`allocate`](Self::allocate) | The engine's. The usual choice, and the fastest |
/// | [`allocate_shared`](Self::allocate_shared) | The engine's, for all ranks to load and store |
/// | [`create`](Self::create) | A `Vec` or [`Buffer`] that the window takes over |
/// | [`dynamic`](Self::dynamic) | Whatever each rank [attaches](Self::attach) |
///
/// These calls and [`free`](Self::free) are collective, and if one fails at any rank it fails at
/// all. Dropping a window frees it in the background, once every rank has let go.
///
/// Operations belong to an epoch, and not to the window:
///
/// ```compile_fail,E0599
/// # use rma_core::*;
/// # fn misuse(window: Window<u64>) -> Result<()> {
/// window.put((0, Disp(0)), &7)
/// # }
/// ```
///
/// An epoch borrows its window, which cannot be freed meanwhile:
///
/// ```compile_fail,E0505
/// # use rma_core::*;
/// # fn misuse(window: Window<u64>) -> Result<()> {
/// let epoch = window.lock_shared(0)?;
/// window.free()?;
/// epoch.unlock()
/// # }
/// ```
pub struct Window<T> {
    pub(super) raw: raw::Window,
    /// The buffers that peers can reach, by address. The raw window keeps a handle too.
    exposed: Arc<Mutex<Buffers<T>>>,
}

type Buffers<T> = HashMap<usize, Arc<Buffer<T>>>;

impl<T: Pod> Window<T> {
    /// The displacement unit.
    const UNIT: usize = {
        assert!(size_of::<T>() > 0, "the elements of a window cannot have size 0");
        size_of::<T>()
    };

    /// A window in which this rank has `len` zero elements. Each rank gives its own `len`.
    pub fn allocate(team: &Team, len: usize) -> Result<Self> {
        Self::allocate_with(team, len, Hints::default())
    }

    /// [`allocate`](Self::allocate) with hints.
    pub fn allocate_with(team: &Team, len: usize, hints: Hints) -> Result<Self> {
        let size = len.saturating_mul(Self::UNIT);
        raw::Window::allocate(team, size, Self::UNIT, Self::aligned(hints)).map(Self::new)
    }

    /// As [`allocate`](Self::allocate), for a team on one machine. Every rank's part has a
    /// [`view`](Self::view), and the parts follow each other in the order of the ranks.
    pub fn allocate_shared(team: &Team, len: usize) -> Result<Self> {
        Self::allocate_shared_with(team, len, Hints::default())
    }

    /// [`allocate_shared`](Self::allocate_shared) with hints.
    pub fn allocate_shared_with(team: &Team, len: usize, hints: Hints) -> Result<Self> {
        let size = len.saturating_mul(Self::UNIT);
        raw::Window::allocate_shared(team, size, Self::UNIT, Self::aligned(hints)).map(Self::new)
    }

    /// A window over `memory`, which [`into_buffer`](Self::into_buffer) gives back.
    pub fn create(team: &Team, memory: impl Into<Buffer<T>>) -> Result<Self> {
        Self::create_with(team, memory, Hints::default())
    }

    /// [`create`](Self::create) with hints.
    pub fn create_with(team: &Team, memory: impl Into<Buffer<T>>, hints: Hints) -> Result<Self> {
        let buffer = Arc::new(memory.into());
        let (base, size) = buffer.bytes();
        // SAFETY: the raw window keeps the buffer.
        let raw = unsafe {
            raw::Window::create_keeping(team, (base, size), Self::UNIT, hints, buffer.clone())
        }?;
        let window = Self::new(raw);
        window.buffers().insert(base.addr(), buffer);
        Ok(window)
    }

    /// A window with no memory but what its ranks [`attach`](Self::attach).
    pub fn dynamic(team: &Team) -> Result<Self> {
        Self::dynamic_with(team, Hints::default())
    }

    /// [`dynamic`](Self::dynamic) with hints.
    pub fn dynamic_with(team: &Team, hints: Hints) -> Result<Self> {
        const { Self::UNIT };
        raw::Window::dynamic(team, hints).map(Self::new)
    }

    fn new(raw: raw::Window) -> Self {
        let exposed = Arc::<Mutex<Buffers<T>>>::default();
        raw.keep(exposed.clone());
        Self { raw, exposed }
    }

    /// Raises the alignment to that of `T`, but leaves an invalid one to be reported.
    fn aligned(mut hints: Hints) -> Hints {
        if hints.alignment.is_power_of_two() {
            hints.alignment = hints.alignment.max(align_of::<T>());
        }
        hints
    }

    pub(super) fn buffers(&self) -> MutexGuard<'_, Buffers<T>> {
        self.exposed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Frees the window. Collective.
    pub fn free(self) -> Result<()> {
        self.raw.free().map_err(|(_, error)| error)
    }

    /// Frees a window that [`create`](Self::create) made, and gives its memory back. Collective.
    ///
    /// A window of another flavour is freed too, and gives an error.
    pub fn into_buffer(self) -> Result<Buffer<T>> {
        let created = self.buffers().get(&self.raw.base().addr()).cloned();
        self.free()?;
        let missing = || ErrorKind::Flavor("only a created window has a buffer to give".into());
        Ok(created.and_then(Arc::into_inner).ok_or_else(missing)?)
    }

    /// The team that the window was created on.
    #[inline]
    pub fn team(&self) -> &Team {
        self.raw.team()
    }

    /// How the window got its memory.
    pub fn flavor(&self) -> Flavor {
        self.raw.flavor()
    }

    /// The hints in force at this rank.
    pub fn hints(&self) -> Hints {
        self.raw.hints()
    }

    /// The number of elements in a rank's part.
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        Ok(self.raw.size_of(rank)? / Self::UNIT)
    }

    /// This rank's part, which is empty if the window is dynamic.
    #[inline]
    pub fn local(&self) -> View<'_, T> {
        // SAFETY: the raw window keeps its memory.
        unsafe { View::new(self.raw.base(), self.raw.size()) }
    }

    /// A rank's part, if this process can load and store it: always in a shared window, and in
    /// others if the rank is this one, or is on this node and has its memory from the engine.
    pub fn view(&self, rank: usize) -> Result<Option<View<'_, T>>> {
        // SAFETY: the raw window keeps its mappings.
        Ok(self.raw.shared_query(rank)?.map(|share| unsafe { View::new(share.base, share.size) }))
    }

    /// Orders this rank's loads and stores through views with the accesses of others. Opening and
    /// closing an epoch does that too.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        self.raw.sync()
    }

    /// How many [notifications](crate::Access::put_notify) one of this rank's counters has had.
    #[inline]
    pub fn notifications(&self, counter: usize) -> Result<u64> {
        self.raw.notifications(counter)
    }

    /// Waits until a counter has had `count` notifications in all, and returns how many it has had.
    /// Their data is then visible.
    #[inline]
    pub fn wait_notifications(&self, counter: usize, count: u64) -> Result<u64> {
        self.raw.wait_notifications(counter, count)
    }

    /// Whether puts and gets to a rank complete without any work by its process. If not, they still
    /// need no call there: a helper thread serves them while the rank computes.
    pub fn progresses_without_target(&self, rank: usize) -> Result<bool> {
        self.raw.progresses_without_target(rank)
    }

    /// The untyped window beneath, for assertions and for elements of other types.
    #[inline]
    pub fn as_raw(&self) -> &raw::Window {
        &self.raw
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.raw.fmt(f)
    }
}
