//! The words in shared memory through which neighbours synchronise on one rank's window.

use std::alloc::Layout;

use rma_shm::{Block, Counter, EpochLock, Gate};

/// Twice a cache line, since adjacent lines are fetched in pairs.
const LINE: usize = 128;

/// What one rank tells a neighbour. Only that rank writes it.
#[repr(C)]
pub(crate) struct Signals {
    /// Exposure epochs that it has opened to the neighbour.
    pub posted: Counter,
    /// Access epochs that it has completed at the neighbour.
    pub completed: Counter,
    /// Barriers that it has reached.
    pub arrived: Counter,
}

/// The words that the window's owner has for one neighbour.
#[repr(C)]
pub(crate) struct Seat {
    /// From the owner and to it, if it is the lower of the two ranks. Each waits for the other right
    /// after signalling, which takes a third less time on one cache line than on two.
    pub signals: [Signals; 2],
    _rest_of_line: [Counter; 2],
    /// As [`Signals::completed`], written by the owner when that comes behind eager operations.
    pub completed_by_message: Counter,
    /// The neighbour's posts to the owner, as of that message.
    pub posted_by_message: Counter,
    /// Stands in for the owner's [`Signals::posted`] if its memory is not mapped. The neighbour
    /// then seldom looks, and the line stays with the owner.
    pub posted_unmapped: Counter,
}

/// How many of each thing a [`Control`] has.
#[derive(Clone, Copy)]
pub(crate) struct Counts {
    pub neighbours: usize,
    pub notifications: usize,
    /// Whether each neighbour has a gate.
    pub is_dynamic: bool,
}

impl Counts {
    pub fn layout(self) -> Layout {
        let size = self.lines() * LINE + self.gates() * size_of::<Gate>();
        Layout::from_size_align(size, LINE).expect("the counts are small")
    }

    fn lines(self) -> usize {
        2 + self.neighbours + self.notifications
    }

    fn gates(self) -> usize {
        if self.is_dynamic { self.neighbours } else { 0 }
    }
}

/// A line each for the lock, the generation, every neighbour's seat and every notification
/// counter, and then the gates. It starts as zeros.
#[derive(Clone)]
pub(crate) struct Control {
    base: *mut u8,
    counts: Counts,
    _mapping: Block,
}

// SAFETY: the block holds only atomics.
unsafe impl Send for Control {}
// SAFETY: as above.
unsafe impl Sync for Control {}

impl Control {
    /// # Panics
    /// Unless the block has the size and alignment of [`Counts::layout`].
    pub fn new(block: Block, counts: Counts) -> Self {
        let base = block.segment.range(block.offset, counts.layout().size());
        let base =
            base.filter(|base| base.addr().get() % LINE == 0).expect("a whole control block");
        Self { base: base.as_ptr(), counts, _mapping: block }
    }

    /// # Safety
    /// The line exists, and `T` is made of atomics.
    #[inline]
    unsafe fn line<T>(&self, index: usize) -> &T {
        // SAFETY: `new` checked size and alignment, and atomics are valid with any bits.
        unsafe { &*self.base.add(index * LINE).cast() }
    }

    #[inline]
    pub fn lock(&self) -> &EpochLock {
        // SAFETY: every block has line 0.
        unsafe { self.line(0) }
    }

    /// How many regions have been detached.
    #[inline]
    pub fn generation(&self) -> &Counter {
        // SAFETY: every block has line 1.
        unsafe { self.line(1) }
    }

    pub fn neighbours(&self) -> usize {
        self.counts.neighbours
    }

    /// One for each neighbour, who holds it while using memory attached to a dynamic window.
    #[inline]
    pub fn gates(&self) -> &[Gate] {
        const { assert!(align_of::<Gate>() <= LINE) };
        let first = self.base.wrapping_add(self.counts.lines() * LINE).cast();
        // SAFETY: `new` checked size and alignment, and a gate is made of atomics.
        unsafe { std::slice::from_raw_parts(first, self.counts.gates()) }
    }

    #[inline]
    pub fn seat(&self, neighbour: usize) -> &Seat {
        assert!(neighbour < self.counts.neighbours);
        // SAFETY: the assertion keeps the line within the block.
        unsafe { self.line(2 + neighbour) }
    }

    #[inline]
    pub fn notification(&self, counter: usize) -> Option<&Counter> {
        let Counts { neighbours, notifications, .. } = self.counts;
        // SAFETY: the comparison keeps the line within the block.
        (counter < notifications).then(|| unsafe { self.line(2 + neighbours + counter) })
    }
}
