//! Global pointers, and a heap of words for them to point into.

use std::cell::Cell;

use rma_core::{Disp, ErrorKind, Hints, Op, PassiveWindow, Result, Team, Window};

/// The bits of a pointer that number the words of one rank.
const INDEX_BITS: u32 = 40;

/// A word of any rank's heap. It is one word itself, so it can be stored and swapped atomically.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GlobalPtr(pub u64);

impl GlobalPtr {
    /// No word. A new heap is full of these.
    pub const NULL: Self = Self(0);

    /// The pointer `words` further on.
    #[must_use]
    pub fn offset(self, words: usize) -> Self {
        Self(self.0 + words as u64)
    }

    /// The rank that has the word.
    pub fn rank(self) -> usize {
        (self.0 >> INDEX_BITS) as usize
    }

    fn position(self) -> (usize, Disp) {
        (self.rank(), Disp((self.0 % (1 << INDEX_BITS)) as usize))
    }
}

/// Words that each rank allocates for itself, and that all can reach.
pub struct Heap {
    words: PassiveWindow<u64>,
    used: Cell<usize>,
}

impl Heap {
    /// A heap from which this rank can allocate `capacity` words. Collective.
    pub fn new(team: &Team, capacity: usize) -> Result<Self> {
        let hints = Hints { word_atomics: true, ..Hints::default() };
        // Word 0 is never handed out, so no pointer is null.
        let words =
            Window::allocate_with(team, capacity.saturating_add(1), hints)?.into_passive()?;
        Ok(Self { words, used: Cell::new(1) })
    }

    /// `len` zero words at this rank, which last as long as the heap.
    pub fn allocate(&self, len: usize) -> Result<GlobalPtr> {
        let (index, left) = (self.used.get(), self.words.local().len() - self.used.get());
        if len > left {
            return Err(
                ErrorKind::OutOfMemory(format!("{len} words exceed the {left} left")).into()
            );
        }
        self.used.set(index + len);
        Ok(GlobalPtr((self.words.window().team().rank() as u64) << INDEX_BITS).offset(index))
    }

    /// The `N` words from `pointer`.
    pub fn read<const N: usize>(&self, pointer: GlobalPtr) -> Result<[u64; N]> {
        let mut words = [0; N];
        self.words.get(pointer.position(), &mut words).map(|()| words)
    }

    /// Stores words from `pointer` on. They are visible to all on return.
    pub fn write(&self, pointer: GlobalPtr, words: &[u64]) -> Result<()> {
        self.words.put(pointer.position(), words)?;
        self.words.flush(pointer.rank())
    }

    /// Reads a word that others may be swapping.
    pub fn load(&self, pointer: GlobalPtr) -> Result<u64> {
        self.words.fetch_and_op(pointer.position(), 0, Op::NoOp)
    }

    /// Replaces a word by `new` if it equals `expected`, and returns its old value.
    pub fn compare_and_swap(&self, pointer: GlobalPtr, expected: u64, new: u64) -> Result<u64> {
        self.words.compare_and_swap(pointer.position(), expected, new)
    }

    /// Frees the heap. Collective.
    pub fn free(self) -> Result<()> {
        self.words.free()
    }
}
