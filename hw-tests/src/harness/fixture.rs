//! A window of any flavour, together with all the memory that its operations use.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Mutex;

use bytemuck::Pod;
use rma_core::Team;
use rma_core::raw::{self, Access, Assert, Hints, LockMode, Window};

use super::{Block, Failure, Issue, Outcome, View};

/// No assertion.
pub(crate) const NONE: Assert = Assert::empty();

/// The hints of a window that takes only single-word atomics.
pub(crate) fn word_atomics() -> Hints {
    Hints { word_atomics: true, ..Hints::default() }
}

/// A way to make a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Flavor {
    /// The engine allocates the memory.
    Allocate,
    /// The same, for loads and stores by every rank of a node.
    Shared,
    /// Created over heap memory.
    #[value(name = "create-heap")]
    Create,
    /// Created over memory from the engine's allocator.
    CreateMapped,
    /// Dynamic, with heap memory attached.
    #[value(name = "dynamic-heap")]
    Dynamic,
    /// Dynamic, with memory from the engine's allocator attached.
    DynamicMapped,
}

impl Flavor {
    pub const ALL: &[Self] = &[
        Self::Allocate,
        Self::Shared,
        Self::Create,
        Self::CreateMapped,
        Self::Dynamic,
        Self::DynamicMapped,
    ];
    pub const SIZED: &[Self] = Self::ALL.split_at(4).0;
    pub const DYNAMIC: &[Self] = Self::ALL.split_at(4).1;

    pub fn name(self) -> String {
        let value = clap::ValueEnum::to_possible_value(&self);
        value.expect("every flavour has a name").get_name().to_owned()
    }

    pub fn is_dynamic(self) -> bool {
        Self::DYNAMIC.contains(&self)
    }

    /// Memory of the kind that the caller gives to a window of this flavour.
    pub fn block(self, team: &Team, len: usize) -> Outcome<Block> {
        match self {
            Self::Create | Self::Dynamic => Block::on_heap(len),
            _ => Block::from_allocator(team.runtime(), len),
        }
    }
}

/// A kind of epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Fence,
    PostStart,
    Lock(LockMode),
    LockAll,
}

impl Mode {
    pub const ALL: [Self; 5] = [
        Self::Fence,
        Self::PostStart,
        Self::Lock(LockMode::Exclusive),
        Self::Lock(LockMode::Shared),
        Self::LockAll,
    ];

    pub fn is_passive(self) -> bool {
        !matches!(self, Self::Fence | Self::PostStart)
    }
}

/// A zeroed window. Its memory and buffers live until [`free`](Self::free), and for ever if a
/// failing case never gets there, so no transfer can outlive them.
pub(crate) struct Fixture {
    window: ManuallyDrop<Window>,
    blocks: ManuallyDrop<Mutex<Vec<Block>>>,
    local: View<'static>,
    /// The displacement of each rank's first byte.
    bases: Vec<usize>,
}

impl Fixture {
    pub fn new(
        team: &Team,
        flavor: Flavor,
        len: usize,
        unit: usize,
        hints: Hints,
    ) -> Outcome<Self> {
        let block = match flavor {
            Flavor::Allocate | Flavor::Shared => None,
            _ => Some(flavor.block(team, len)?),
        };
        let own = block.as_ref().map(|block| block.view().base());
        let window = match own {
            None if flavor == Flavor::Shared => Window::allocate_shared(team, len, unit, hints),
            None => Window::allocate(team, len, unit, hints),
            Some(_) if flavor.is_dynamic() => Window::dynamic(team, hints),
            // SAFETY: the block outlives the window.
            Some(base) => unsafe { Window::create(team, base, len, unit, hints) },
        }?;
        let base = own.unwrap_or(window.base());
        let mut fixture = Self {
            window: ManuallyDrop::new(window),
            blocks: ManuallyDrop::new(Mutex::new(block.into_iter().collect())),
            // SAFETY: the memory outlives `self`, and `local` lends it for no longer.
            local: unsafe { View::new(base, len) },
            bases: vec![0; team.size()],
        };
        if flavor.is_dynamic() {
            if len > 0 {
                fixture.attach(fixture.local)?;
            }
            fixture.bases = team.allgather(&[base.addr()])?;
        }
        Ok(fixture)
    }

    /// This rank's part of the window.
    pub fn local(&self) -> View<'_> {
        self.local
    }

    /// Rank `rank`'s part, if this rank can load and store it.
    pub fn mapped(&self, rank: usize) -> Outcome<Option<View<'_>>> {
        let share = self.shared_query(rank)?;
        // SAFETY: the mapping lives as long as the window.
        Ok(share.map(|share| unsafe { View::new(share.base, share.size) }))
    }

    /// Keeps `block` until the window is freed.
    pub fn adopt(&self, block: Block) -> View<'_> {
        let (base, len) = (block.view().base(), block.view().len());
        self.blocks.lock().unwrap().push(block);
        // SAFETY: blocks are dropped only by `free`, which consumes `self`.
        unsafe { View::new(base, len) }
    }

    pub fn zeroed(&self, len: usize) -> View<'_> {
        self.adopt(Block::on_heap(len).expect("memory for a buffer"))
    }

    pub fn buffer<T: Pod>(&self, values: &[T]) -> View<'_> {
        let view = self.zeroed(size_of_val(values));
        view.write(values);
        view
    }

    /// Attaches memory of this fixture's, or a block that the case drops only after detaching it.
    pub fn attach(&self, view: View<'_>) -> rma_core::Result<()> {
        // SAFETY: either kind of memory stays valid for as long as it is attached.
        unsafe { self.window.attach(view.base(), view.len()) }
    }

    pub fn context(&self) -> rma_core::Result<Context<'_>> {
        Ok(Context { raw: self.window.context()?, bases: &self.bases })
    }

    /// Runs `body` in an epoch on the right neighbour. Stores made before the call are visible to
    /// the left neighbour, whose operations are complete here on return.
    pub fn ring_epoch(&self, mode: Mode, body: impl FnOnce() -> Outcome) -> Outcome {
        let team = self.team();
        let right = (team.rank() + 1) % team.size();
        let left = (team.rank() + team.size() - 1) % team.size();
        if mode.is_passive() {
            team.barrier()?;
        }
        match mode {
            Mode::Fence => self.fence(NONE)?,
            Mode::PostStart => {
                self.post_ranks(&[left], NONE)?;
                self.start_ranks(&[right], NONE)?;
            }
            Mode::Lock(lock) => self.lock(right, lock, NONE)?,
            Mode::LockAll => self.lock_all(NONE)?,
        }
        body()?;
        match mode {
            Mode::Fence => self.fence(Assert::NO_SUCCEED)?,
            Mode::PostStart => {
                self.complete()?;
                self.wait()?;
            }
            Mode::Lock(_) => self.unlock(right)?,
            Mode::LockAll => self.unlock_all()?,
        }
        if mode.is_passive() {
            team.barrier()?;
        }
        Ok(())
    }

    /// Runs `body` under lock-all, between two barriers.
    pub fn passive(&self, body: impl FnOnce() -> Outcome) -> Outcome {
        self.ring_epoch(Mode::LockAll, body)
    }

    /// Tries to free the window, which must refuse.
    pub fn refuse_to_free(mut self) -> Outcome<(Self, rma_core::Error)> {
        match ManuallyDrop::into_inner(self.window).free() {
            Ok(()) => Err(Failure::new("the window was freed")),
            Err((window, error)) => {
                self.window = ManuallyDrop::new(window);
                Ok((self, error))
            }
        }
    }

    pub fn free(self) -> Outcome {
        let freed = ManuallyDrop::into_inner(self.window).free();
        freed.map_err(|(_, error)| error)?;
        drop(ManuallyDrop::into_inner(self.blocks));
        Ok(())
    }
}

impl Deref for Fixture {
    type Target = Window;

    fn deref(&self) -> &Window {
        &self.window
    }
}

impl Issue for Fixture {
    fn access(&self) -> &Access {
        &self.window
    }

    fn base_of(&self, rank: usize) -> usize {
        self.bases.get(rank).copied().unwrap_or(0)
    }
}

/// One thread's context on a fixture.
pub(crate) struct Context<'a> {
    raw: raw::Context<'a>,
    bases: &'a [usize],
}

impl Context<'_> {
    pub fn close(self) -> rma_core::Result<()> {
        self.raw.close()
    }
}

impl Issue for Context<'_> {
    fn access(&self) -> &Access {
        &self.raw
    }

    fn base_of(&self, rank: usize) -> usize {
        self.bases[rank]
    }
}
