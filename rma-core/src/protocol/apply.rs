//! Carrying out an operation on memory that this process can load and store: a neighbour's through
//! a mapping, or its own on behalf of a peer. Every accumulate that a CPU applies goes through here.

use std::hint::cold_path;
use std::sync::atomic::{AtomicU64, Ordering};

use rma_data::{
    Cursor, Op, Run, Shape, Vectors, copy, copy_bytes, copy_run, fetch_bytes, fetch_run,
};
use rma_shm::{Held, Holder, Occupied, SeatHint, StripeSet, Stripes};

use super::{Action, Operation, blocks, runs};

/// The most that is done before others get a turn.
pub(crate) const TURN: usize = Stripes::SPAN;
const WORD: usize = size_of::<u64>();

/// A local buffer, consumed in packed order.
pub(crate) struct Stream<'a> {
    pub base: *mut u8,
    pub cursor: Cursor<'a>,
}

impl<'a> Stream<'a> {
    pub fn new(base: *const u8, shape: Shape<'a>) -> Self {
        Self { base: base.cast_mut(), cursor: shape.cursor() }
    }

    /// The address of the next word, or null if the stream is empty. Its blocks hold whole words.
    fn next_word(&mut self) -> *mut u8 {
        self.cursor
            .next_run(8)
            .map_or(std::ptr::null_mut(), |run| self.base.wrapping_offset(run.offset))
    }
}

/// The offset, operand and result of each 64-bit word of `runs`.
pub(crate) fn words(
    runs: impl Iterator<Item = Run>,
    mut source: Stream,
    mut sink: Stream,
) -> impl Iterator<Item = (isize, *const u8, *mut u8)> {
    let offsets = blocks(runs).flat_map(|(start, len)| (start..start + len as isize).step_by(8));
    offsets.map(move |offset| (offset, source.next_word().cast_const(), sink.next_word()))
}

impl Action {
    /// Updates `len` contiguous bytes, which the caller has to itself.
    ///
    /// # Safety
    /// The pointers are valid for what the action reads and writes.
    #[inline(always)]
    unsafe fn update(self, vectors: Vectors, target: *mut u8, operand: *const u8, len: usize) {
        // SAFETY: the caller vouches for every range.
        unsafe {
            match self {
                Self::Get => {}
                Self::Put => copy_bytes(target, operand, len),
                Self::Accumulate(how) | Self::FetchAccumulate(how) => {
                    how.apply(vectors, target, operand, len)
                }
                Self::CompareSwap(_) => {
                    let (mut found, mut expected) = (0u128, 0u128);
                    copy_bytes((&raw mut found).cast(), target, len.min(16));
                    copy_bytes((&raw mut expected).cast(), operand.add(len), len.min(16));
                    if found == expected {
                        copy_bytes(target, operand, len);
                    }
                }
            }
        }
    }

    /// What a word that holds `old` is to hold next.
    ///
    /// # Safety
    /// `operand` is valid for what the action reads.
    #[inline]
    pub(crate) unsafe fn next_word(self, old: u64, operand: *const u8) -> u64 {
        let mut word = old;
        // SAFETY: the local is one word long.
        unsafe { self.update(Vectors::BASELINE, (&raw mut word).cast(), operand, 8) };
        word
    }

    /// What the action adds to a word, if that is all it does.
    ///
    /// # Safety
    /// As [`next_word`](Self::next_word).
    #[inline]
    pub(crate) unsafe fn addend(self, operand: *const u8) -> Option<u64> {
        let (Self::Accumulate(how) | Self::FetchAccumulate(how)) = self else { return None };
        match how.op() {
            Op::NoOp => Some(0),
            Op::Sum if how.element().is_integer() => {
                // SAFETY: a sum reads one word of operand.
                Some(unsafe { operand.cast::<u64>().read_unaligned() })
            }
            _ => None,
        }
    }
}

/// A displacement in a window, as this process sees it.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub base: *mut u8,
    /// The same byte's address in its owner, which picks the lock whatever the mapping.
    pub owner: usize,
    pub stripes: &'a Stripes,
    pub holder: Holder,
    /// If the holder is the calling thread, what it knows of its seat at the stripes.
    pub seat: Option<&'a SeatHint>,
    pub vectors: Vectors,
    /// Whether to use one atomic instruction per word instead of locks.
    pub words: bool,
    /// Whether what is fetched goes into a message, and not into the caller's own buffer.
    pub replies: bool,
}

impl Site<'_> {
    #[inline(always)]
    pub fn offset(self, bytes: isize) -> Self {
        Self {
            base: self.base.wrapping_offset(bytes),
            owner: self.owner.wrapping_add_signed(bytes),
            ..self
        }
    }

    /// # Safety
    /// As [`Action::update`], and the result is valid if the action fetches.
    #[inline(always)]
    unsafe fn fetch_and_update(
        self,
        action: Action,
        operand: *const u8,
        result: *mut u8,
        len: usize,
    ) {
        // SAFETY: the caller's obligations are passed on.
        unsafe {
            match (action.fetches(), self.replies) {
                (true, true) => copy_bytes(result, self.base, len),
                (true, false) => fetch_bytes(result, self.base, len),
                (false, _) => {}
            }
            action.update(self.vectors, self.base, operand, len);
        }
    }

    /// Carries out an action on `len > 0` contiguous bytes.
    ///
    /// # Safety
    /// The pointers are valid for what the action reads and writes, and words are aligned.
    #[inline(always)]
    pub unsafe fn apply_bytes(
        self,
        action: Action,
        operand: *const u8,
        result: *mut u8,
        len: usize,
    ) {
        // SAFETY: the caller's obligations are passed on.
        unsafe {
            if !self.try_bytes(action, operand, result, len) {
                self.apply_in_pieces(action, operand, result, len);
            }
        }
    }

    /// As [`apply_bytes`](Self::apply_bytes), if that takes no lock. Returns whether it did.
    ///
    /// # Safety
    /// The pointers are valid for what the action reads and writes, and `len` is whole elements.
    #[inline(always)]
    pub unsafe fn try_bytes(
        self,
        action: Action,
        operand: *const u8,
        result: *mut u8,
        len: usize,
    ) -> bool {
        // SAFETY: the caller's obligation is passed on, and a word is found to be aligned.
        unsafe {
            if action.element().is_some() && self.words {
                // An atomic instruction hides a jump.
                cold_path();
                let is_word = len == WORD && self.base.addr().is_multiple_of(WORD);
                is_word.then(|| self.apply_word(action, operand, result)).is_some()
            } else if len == WORD && !matches!(action, Action::Accumulate(_)) {
                // One word is so common that its copy gets code of its own.
                self.try_unlocked(action, operand, result, WORD)
            } else {
                self.try_unlocked(action, operand, result, len)
            }
        }
    }

    /// Copies, or accumulates if this thread is the favourite. Returns whether it did.
    ///
    /// # Safety
    /// As [`try_bytes`](Self::try_bytes).
    #[inline(always)]
    unsafe fn try_unlocked(
        self,
        action: Action,
        operand: *const u8,
        result: *mut u8,
        len: usize,
    ) -> bool {
        // SAFETY: the caller's obligation is passed on.
        unsafe {
            if action.element().is_none() {
                self.fetch_and_update(action, operand, result, len);
            } else if len <= TURN
                && let Some(_inside) = self.enter()
            {
                self.fetch_and_update(action, operand, result, len);
            } else {
                cold_path();
                return false;
            }
        }
        true
    }

    /// # Safety
    /// As [`apply_bytes`](Self::apply_bytes).
    #[inline(never)]
    unsafe fn apply_in_pieces(
        self,
        action: Action,
        operand: *const u8,
        result: *mut u8,
        len: usize,
    ) {
        let piece = if self.words { WORD } else { TURN };
        for done in (0..len).step_by(piece) {
            let (site, len) = (self.offset(done as isize), piece.min(len - done));
            let (operand, result) = (operand.wrapping_add(done), result.wrapping_add(done));
            // SAFETY: each piece lies within the caller's ranges, and holds whole elements.
            unsafe {
                if self.words {
                    site.apply_word(action, operand, result);
                } else {
                    site.apply_locking(action, operand, result, len);
                }
            }
        }
    }

    /// Accumulates one turn's worth under its stripes.
    ///
    /// # Safety
    /// As [`apply_bytes`](Self::apply_bytes).
    #[inline(always)]
    pub unsafe fn apply_locking(
        self,
        action: Action,
        operand: *const u8,
        result: *mut u8,
        len: usize,
    ) {
        self.seat.inspect(|hint| self.stripes.update_hint(hint, self.holder));
        let _held = self.hold(self.stripes_of(0..len as isize));
        // SAFETY: the caller's obligations are passed on.
        unsafe { self.fetch_and_update(action, operand, result, len) }
    }

    /// # Safety
    /// As [`apply_bytes`](Self::apply_bytes).
    #[inline(always)]
    unsafe fn apply_word(self, action: Action, operand: *const u8, result: *mut u8) {
        // SAFETY: the word is valid and aligned, and the caller vouches for operand and result.
        unsafe {
            let word = AtomicU64::from_ptr(self.base.cast());
            let next = |old| Some(action.next_word(old, operand)).filter(|&new| new != old);
            // Acquire and Release pair with those of other origins, as the stripe locks' would.
            let (Ok(old) | Err(old)) = match action.addend(operand) {
                Some(0) => Ok(word.load(Ordering::Acquire)),
                Some(addend) => Ok(word.fetch_add(addend, Ordering::AcqRel)),
                None => word.try_update(Ordering::AcqRel, Ordering::Acquire, next),
            };
            if action.fetches() {
                result.cast::<u64>().write_unaligned(old);
            }
        }
    }

    /// Carries out a whole operation, in one pass.
    ///
    /// # Safety
    /// All three shapes lie within valid memory, and words are aligned.
    #[inline(always)]
    pub unsafe fn apply(self, operation: &Operation) {
        // SAFETY: the caller's obligations are passed on.
        unsafe {
            match operation.as_contiguous() {
                Some((at, operand, result)) => {
                    self.offset(at).apply_bytes(
                        operation.action,
                        operand,
                        result,
                        operation.target.shape.size(),
                    );
                }
                None => self.apply_layouts(&operation.spilled()),
            }
        }
    }

    /// # Safety
    /// As [`apply`](Self::apply).
    #[inline(never)]
    unsafe fn apply_layouts(self, &Operation { action, source, sink, target, .. }: &Operation) {
        // SAFETY: the caller's obligations are passed on.
        unsafe {
            match action {
                Action::Put => copy(self.base, target.shape, source.base, source.shape),
                Action::Get => copy(sink.base, sink.shape, self.base, target.shape),
                Action::Accumulate(how) | Action::FetchAccumulate(how)
                    if !self.words && self.is_worth_locking_whole(target.shape) =>
                {
                    let _held = self.hold(self.stripes_of(target.shape.span()));
                    if action.fetches() {
                        copy(sink.base, sink.shape, self.base, target.shape);
                    }
                    if how.op() != Op::NoOp {
                        how.apply_shapes(self.base, target.shape, source.base, source.shape);
                    }
                }
                Action::Accumulate(how)
                    if !self.words && how.op() != Op::NoOp && is_fragmented(target.shape) =>
                {
                    let (size, stripes) =
                        (target.shape.size(), self.stripes_of(target.shape.span()));
                    let (mut into, mut from) = (target.shape.cursor(), source.shape.cursor());
                    for done in (0..size).step_by(TURN) {
                        let _held = self.hold(stripes);
                        how.apply_next(
                            self.base,
                            &mut into,
                            source.base,
                            &mut from,
                            TURN.min(size - done),
                        );
                    }
                }
                _ => {
                    let (runs, source) =
                        (runs(target.shape, TURN), Stream::new(source.base, source.shape));
                    self.apply_runs(action, runs, source, Stream::new(sink.base, sink.shape));
                }
            }
        }
    }

    /// Whether a shape is short enough for one turn, and spans no more locks than it has blocks.
    #[inline]
    fn is_worth_locking_whole(&self, shape: Shape) -> bool {
        shape.size() <= TURN && self.stripes_of(shape.span()).count() <= shape.block_count()
    }

    /// Carries out an action other than compare-and-swap on `runs`.
    ///
    /// # Safety
    /// The runs lie within valid memory, the streams hold enough for them, and words are aligned.
    pub unsafe fn apply_runs(
        self,
        action: Action,
        runs: impl Iterator<Item = Run>,
        mut source: Stream,
        mut sink: Stream,
    ) {
        if self.words {
            for (offset, operand, result) in words(runs, source, sink) {
                // SAFETY: the caller's obligations are passed on.
                unsafe { self.offset(offset).apply_word(action, operand, result) };
            }
            return;
        }
        let (mut held, mut covered, mut done_under_lock) = (None, StripeSet::default(), 0);
        for run in runs {
            if action.element().is_some()
                && let needed = self.stripes_of(run.span())
                && (!covered.contains(needed) || done_under_lock >= TURN)
            {
                drop(held.take());
                (held, covered, done_under_lock) = (Some(self.hold(needed)), needed, 0);
            }
            done_under_lock += run.size();
            // SAFETY: the caller's obligations are passed on.
            unsafe {
                if action.fetches() {
                    fetch_run(sink.base, &mut sink.cursor, self.base, run);
                }
                match action {
                    Action::Put => copy_run(self.base, run, source.base, &mut source.cursor),
                    Action::Accumulate(how) | Action::FetchAccumulate(how)
                        if how.op() != Op::NoOp =>
                    {
                        how.apply_run(self.base, run, source.base, &mut source.cursor);
                    }
                    _ => {}
                }
            }
        }
    }

    /// The locks over a non-empty span.
    #[inline]
    fn stripes_of(&self, span: std::ops::Range<isize>) -> StripeSet {
        let address = |offset| self.owner.wrapping_add_signed(offset);
        StripeSet::over(address(span.start)..address(span.end))
    }

    #[inline(always)]
    fn enter(&self) -> Option<Occupied<'_>> {
        match self.seat {
            Some(hint) => self.stripes.enter_by_hint(hint),
            None => self.stripes.enter(self.holder),
        }
    }

    #[inline(always)]
    fn hold(&self, set: StripeSet) -> Held<'_> {
        self.stripes.hold(self.holder, set)
    }
}

/// Whether a shape has so many small, irregular blocks that finding the lock of each would take
/// longer than updating it. It then takes the locks of its whole span, for one turn at a time.
fn is_fragmented(shape: Shape) -> bool {
    const SMALL_BLOCK: usize = 128;
    let blocks = shape.block_count();
    shape.as_run().is_none() && blocks >= Stripes::COUNT && shape.size() / blocks <= SMALL_BLOCK
}
