//! The table of reductions: which operation is defined on which element, and by which loop.

use std::fmt;
use std::hint::cold_path;

use super::combine::*;
use super::vector::{BlockFn, BlockLoop, RowLoop, RowsFn, Vectors, Versions, in_register};
use super::wide::*;
use super::zip::{self, Kernel};
use crate::{Complex, Cursor, Element, Op, Run, Shape, scalar};

/// An operation on an element type for which MPI defines it.
///
/// | Elements | Operations besides `Replace` and `NoOp` |
/// |---|---|
/// | Integers | `Sum`, `Prod`, `Min`, `Max`, the bitwise and the logical ones |
/// | `Bool` | The logical ones |
/// | Floating point | `Sum`, `Prod`, `Min`, `Max` |
/// | Complex | `Sum`, `Prod` |
/// | Pairs, whose padding is neither read nor written | `MinLoc`, `MaxLoc` |
///
/// A reduction is not atomic by itself: whoever applies it keeps other accumulates away.
#[derive(Clone, Copy)]
pub struct Reduction(&'static Entry);

#[derive(Clone, Copy)]
struct Entry {
    op: Op,
    element: Element,
    size: u8,
    loops: Loops,
}

#[derive(Clone, Copy)]
struct Loops {
    one: unsafe fn(*mut u8, *const u8),
    block: Versions<BlockFn>,
    rows: Versions<RowsFn>,
}

/// From this many bytes, aligning the target's stores to cache lines repays a second call.
const ALIGN_THRESHOLD: usize = 2048;
const CACHE_LINE: usize = 64;

impl Reduction {
    /// `op` on `element`, if it is defined.
    #[inline]
    pub fn new(op: Op, element: Element) -> Option<Self> {
        TABLE.0[op as usize][element as usize].as_ref().map(Self)
    }

    /// The operation.
    #[inline]
    pub fn op(self) -> Op {
        self.0.op
    }

    /// The element type.
    #[inline]
    pub fn element(self) -> Element {
        self.0.element
    }

    /// Combines the whole elements that both slices have.
    pub fn apply_slices(self, target: &mut [u8], operand: &[u8]) {
        let bytes = target.len().min(operand.len()) / self.size() * self.size();
        // SAFETY: both hold that many bytes, and every kernel takes any bits.
        unsafe { self.apply(Vectors::widest(), target.as_mut_ptr(), operand.as_ptr(), bytes) }
    }

    /// Combines `bytes` bytes of adjacent operands into the target.
    ///
    /// # Safety
    ///
    /// `bytes` is a multiple of the element's size. That many are writable at `target` and, except
    /// for [`Op::NoOp`], readable at `operand`.
    #[inline(always)]
    pub unsafe fn apply(self, vectors: Vectors, target: *mut u8, operand: *const u8, bytes: usize) {
        let is_short = || {
            cold_path();
            bytes < ALIGN_THRESHOLD
        };
        // SAFETY: the caller vouches for the elements.
        unsafe {
            if bytes == self.size() {
                in_register(self.0.loops.one)(target, operand);
            } else if target.addr().is_multiple_of(CACHE_LINE) || is_short() {
                in_register(self.0.loops.block.for_vectors(vectors))(target, operand, bytes);
            } else {
                self.apply_aligning(target, operand, bytes);
            }
        }
    }

    /// # Safety
    ///
    /// As for [`apply`](Self::apply).
    #[inline(never)]
    unsafe fn apply_aligning(self, target: *mut u8, operand: *const u8, bytes: usize) {
        let block = self.0.loops.block.best();
        let head = (target.addr().wrapping_neg() % CACHE_LINE).min(bytes) & !(self.size() - 1);
        // SAFETY: the caller's elements are split in two at a boundary between elements.
        unsafe {
            block(target, operand, head);
            block(target.wrapping_add(head), operand.wrapping_add(head), bytes - head);
        }
    }

    /// Combines the next bytes of `from` into `run`, and advances the cursor.
    ///
    /// # Safety
    ///
    /// Every block on both sides holds whole elements. The run is writable at `base` and, except
    /// for [`Op::NoOp`], as many of the cursor's bytes are readable at `operand_base`.
    pub unsafe fn apply_run(
        self,
        base: *mut u8,
        run: Run,
        operand_base: *const u8,
        from: &mut Cursor,
    ) {
        // SAFETY: the caller vouches for both sides.
        unsafe { self.apply_next(base, &mut run.into(), operand_base, from, run.size()) }
    }

    /// Combines the next `bytes` of `from` into those of `into`, and advances both cursors.
    ///
    /// # Safety
    ///
    /// `bytes` and every block on both sides hold whole elements. The bytes are writable at `base`
    /// and, except for [`Op::NoOp`], readable at `operand_base`.
    pub unsafe fn apply_next(
        self,
        base: *mut u8,
        into: &mut Cursor,
        operand_base: *const u8,
        from: &mut Cursor,
        bytes: usize,
    ) {
        // SAFETY: the caller vouches for both sides.
        unsafe { zip::cursors(Reducer::new(self), (base, into), (operand_base, from), bytes) }
    }

    /// Combines the elements of `from` at `operand` into those of `into` at `target`, in one pass.
    ///
    /// # Safety
    ///
    /// The shapes have the same size and hold whole elements. Their blocks are writable at `target`
    /// and, except for [`Op::NoOp`], readable at `operand`.
    pub unsafe fn apply_shapes(
        self,
        target: *mut u8,
        into: Shape,
        operand: *const u8,
        from: Shape,
    ) {
        // SAFETY: the caller vouches for both sides.
        unsafe { zip::shapes(Reducer::new(self), (target, into), (operand, from)) }
    }

    /// The size of one element, in bytes.
    #[inline]
    pub fn size(self) -> usize {
        self.0.size.into()
    }
}

impl fmt::Debug for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.op(), self.element())
    }
}

/// A reduction with its loops chosen, for use on many blocks.
#[derive(Clone, Copy)]
struct Reducer {
    size: usize,
    one: unsafe fn(*mut u8, *const u8),
    block: BlockFn,
    rows: RowsFn,
}

impl Reducer {
    fn new(reduction: Reduction) -> Self {
        let Loops { one, block, rows } = &reduction.0.loops;
        Self { size: reduction.size(), one: *one, block: block.best(), rows: rows.best() }
    }
}

impl Kernel for Reducer {
    #[inline]
    fn rows(self) -> RowsFn {
        self.rows
    }

    #[inline(always)]
    unsafe fn block(self, target: *mut u8, source: *const u8, len: usize) {
        // SAFETY: blocks of whole elements on both sides cut each other into whole elements.
        unsafe {
            if len == self.size {
                (self.one)(target, source);
            } else {
                (self.block)(target, source, len);
            }
        }
    }
}

/// The sums come first, and so lie where a block that ends with its page has no stores pending.
/// A load from the same offset of any page would wait for those.
#[repr(align(4096))]
struct Table([[Option<Entry>; Element::ALL.len()]; Op::ALL.len()]);

static TABLE: Table = {
    let mut table = [[None; Element::ALL.len()]; Op::ALL.len()];
    let mut cell = 0;
    while cell < Element::ALL.len() * Op::ALL.len() {
        let (element, op) = (Element::ALL[cell / Op::ALL.len()], Op::ALL[cell % Op::ALL.len()]);
        if let Some(loops) = loops(op, element) {
            let size = element.size() as u8;
            table[op as usize][element as usize] = Some(Entry { op, element, size, loops });
        }
        cell += 1;
    }
    Table(table)
};

const fn vector<C: Combine>() -> Option<Loops> {
    Some(Loops { one: C::one, block: Versions::of_block::<C>(), rows: Versions::of_rows::<C>() })
}

const fn plain<C: Combine>() -> Option<Loops> {
    let (block, rows) = (C::block as BlockFn, C::rows as RowsFn);
    Some(Loops { one: C::one, block: Versions::scalar(block), rows: Versions::scalar(rows) })
}

const fn loops(op: Op, element: Element) -> Option<Loops> {
    use Element as E;

    macro_rules! only {
        ($build:ident: $($op:ident => $combine:ty),*) => {
            match op {
                $(Op::$op => $build::<$combine>(),)*
                _ => None,
            }
        };
    }
    macro_rules! integer {
        ($build:ident: $type:ty as $bits:ty) => {
            only!($build:
                Sum => Sum<$bits>, Prod => Prod<$bits>, Min => Min<$type>, Max => Max<$type>,
                BitAnd => BitAnd<$bits>, BitOr => BitOr<$bits>, BitXor => BitXor<$bits>,
                LogicalAnd => LogicalAnd<$bits>, LogicalOr => LogicalOr<$bits>,
                LogicalXor => LogicalXor<$bits>)
        };
    }
    macro_rules! pair {
        ($build:ident: $type:ty) => {
            only!($build: MinLoc => Locate<$type, false>, MaxLoc => Locate<$type, true>)
        };
    }

    match element {
        _ if matches!(op, Op::NoOp) => plain::<NoOp>(),
        _ if matches!(op, Op::Replace) => replace(element),
        E::I8 => integer!(vector: i8 as u8),
        E::I16 => integer!(vector: i16 as u16),
        E::I32 => integer!(vector: i32 as u32),
        E::I64 => integer!(vector: i64 as u64),
        E::I128 => integer!(plain: i128 as u128),
        E::U8 => integer!(vector: u8 as u8),
        E::U16 => integer!(vector: u16 as u16),
        E::U32 => integer!(vector: u32 as u32),
        E::U64 => integer!(vector: u64 as u64),
        E::U128 => integer!(plain: u128 as u128),
        E::Bool => only!(vector:
            LogicalAnd => LogicalAnd<u8>, LogicalOr => LogicalOr<u8>, LogicalXor => LogicalXor<u8>),
        E::F32 => {
            only!(vector: Sum => Sum<f32>, Prod => Prod<f32>, Min => Min<f32>, Max => Max<f32>)
        }
        E::F64 => {
            only!(vector: Sum => Sum<f64>, Prod => Prod<f64>, Min => Min<f64>, Max => Max<f64>)
        }
        E::LongDouble => {
            only!(plain: Sum => LongSum, Prod => LongProd, Min => LongMin, Max => LongMax)
        }
        E::F128 => only!(plain: Sum => QuadSum, Prod => QuadProd, Min => QuadMin, Max => QuadMax),
        E::Complex32 => only!(vector: Sum => Sum<Complex<f32>>, Prod => Prod<Complex<f32>>),
        E::Complex64 => only!(vector: Sum => Sum<Complex<f64>>, Prod => Prod<Complex<f64>>),
        E::ComplexLongDouble => only!(plain: Sum => LongComplexSum, Prod => LongComplexProd),
        E::Complex128 => only!(plain: Sum => QuadComplexSum, Prod => QuadComplexProd),
        E::FloatInt => pair!(vector: scalar::FloatInt),
        E::DoubleInt => pair!(plain: scalar::DoubleInt),
        E::LongInt => pair!(plain: scalar::LongInt),
        E::IntInt => pair!(vector: scalar::IntInt),
        E::ShortInt => pair!(plain: scalar::ShortInt),
        E::FloatFloat => pair!(vector: scalar::FloatFloat),
        E::DoubleDouble => pair!(vector: scalar::DoubleDouble),
        E::LongDoubleInt => only!(plain: MinLoc => LongMinLoc, MaxLoc => LongMaxLoc),
    }
}

const fn replace(element: Element) -> Option<Loops> {
    match (element, element.size()) {
        (Element::DoubleInt | Element::LongInt, _) => plain::<ReplaceFields<scalar::LongInt>>(),
        (Element::ShortInt, _) => plain::<ReplaceFields<scalar::ShortInt>>(),
        (Element::LongDoubleInt, _) => plain::<ReplaceFields<scalar::LongDoubleInt>>(),
        (_, 1) => plain::<Replace<1>>(),
        (_, 2) => plain::<Replace<2>>(),
        (_, 4) => plain::<Replace<4>>(),
        (_, 8) => plain::<Replace<8>>(),
        (_, 16) => plain::<Replace<16>>(),
        (_, 32) => plain::<Replace<32>>(),
        _ => panic!("an element's size has no loop for Replace"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The crate's integration tests hold the widest version to a model; this holds the rest to it.
    #[test]
    fn every_instruction_set_agrees_with_the_single_element_loop() {
        // No byte has its two top bits set, so no float is a NaN, whose payload could differ.
        let bytes = |seed: usize| (0..1400).map(move |i| ((i * i + seed * i) % 61) as u8);
        let operand: Vec<u8> = bytes(7).collect();
        for entry in TABLE.0.iter().flatten().flatten() {
            let (reduction, size) = (Reduction(entry), usize::from(entry.size));
            let len = 600 / size * size;
            let mut expected: Vec<u8> = bytes(3).collect();
            for at in (0..len).step_by(size).flat_map(|at| [at, at + 700]) {
                // SAFETY: both buffers hold 1400 bytes.
                unsafe {
                    (entry.loops.one)(expected.as_mut_ptr().add(at), operand.as_ptr().add(at))
                };
            }
            for rows in entry.loops.rows.supported() {
                let mut target: Vec<u8> = bytes(3).collect();
                // SAFETY: as above.
                unsafe { rows(target.as_mut_ptr(), 700, operand.as_ptr(), 700, len, 2) };
                assert_eq!(target, expected, "{reduction:?}");
            }
            for block in entry.loops.block.supported() {
                let mut target: Vec<u8> = bytes(3).collect();
                // SAFETY: as above.
                unsafe { block(target.as_mut_ptr(), operand.as_ptr(), len) };
                assert_eq!(target[..700], expected[..700], "{reduction:?}");
            }
        }
    }
}
