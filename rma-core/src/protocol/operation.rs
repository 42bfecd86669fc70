//! One operation, as the caller describes it and as the protocols carry it.

use std::mem::MaybeUninit;

use rma_data::{Element, Layout, Op, Reduction, Run, Shape, copy_bytes, gather};

use super::record::{Header, Kind};
use crate::error::{Error, ErrorKind, Result};

/// Local bytes that an operation reads.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// The address from which the shape's offsets count.
    pub base: *const u8,
    /// Which bytes, in which order.
    pub shape: Shape<'a>,
}

/// Local bytes that an operation fills.
#[derive(Clone, Copy)]
pub struct Sink<'a> {
    /// The address from which the shape's offsets count.
    pub base: *mut u8,
    /// Which bytes, in which order.
    pub shape: Shape<'a>,
}

/// Bytes of a rank's window.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// The rank in the window's team.
    pub rank: usize,
    /// Where the shape's offsets count from, in the target's displacement units. In a dynamic
    /// window it is an address at the target.
    pub disp: usize,
    /// Which bytes, in which order.
    pub shape: Shape<'a>,
}

macro_rules! constructors {
    ($name:ident { $($field:ident: $type:ty),+ }) => {
        impl<'a> $name<'a> {
            /// `len` contiguous bytes.
            #[inline(always)]
            pub fn bytes($($field: $type,)+ len: usize) -> Self {
                Self { $($field,)+ shape: Shape::Bytes(len) }
            }

            /// The bytes of a layout, which may be dropped as soon as the operation is issued.
            #[inline(always)]
            pub fn layout($($field: $type,)+ layout: &'a Layout) -> Self {
                Self { $($field,)+ shape: Shape::Layout(layout) }
            }
        }
    };
}

constructors!(Source { base: *const u8 });
constructors!(Sink { base: *mut u8 });
constructors!(Target { rank: usize, disp: usize });

impl Source<'_> {
    pub(crate) const NONE: Self = Self { base: std::ptr::null(), shape: Shape::Bytes(0) };
}

impl Sink<'_> {
    pub(crate) const NONE: Self = Self { base: std::ptr::null_mut(), shape: Shape::Bytes(0) };
}

/// The kernel for an operation on a type.
#[inline(always)]
pub(crate) fn reduction(op: Op, element: Element) -> Result<Reduction> {
    Reduction::new(op, element).ok_or_else(|| ErrorKind::Unsupported { op, element }.into())
}

/// The operand of a compare-and-swap: the new value, and right behind it the expected one.
pub(crate) struct Comparison(MaybeUninit<[u128; 2]>);

impl Comparison {
    /// The reduction for [`Action::CompareSwap`], if such elements can be compared.
    #[inline(always)]
    pub fn on(element: Element) -> Option<Reduction> {
        let is_comparable = element.is_integer() || element == Element::Bool;
        Reduction::new(Op::Replace, element).filter(|_| is_comparable)
    }

    /// # Safety
    /// Both values are readable for `len` bytes, the size of an integer.
    #[inline(always)]
    pub unsafe fn new(new: *const u8, expected: *const u8, len: usize) -> Self {
        let mut both = MaybeUninit::<[u128; 2]>::uninit();
        let to = both.as_mut_ptr().cast::<u8>();
        // SAFETY: there is room for two of the widest integers.
        let fill = |len| unsafe {
            copy_bytes(to, new, len);
            copy_bytes(to.add(len), expected, len);
        };
        // With a constant length, loads of the result do not have to wait for the stores.
        if len == 8 {
            fill(8)
        } else {
            fill(len.min(16))
        }
        Self(both)
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr().cast()
    }
}

/// What happens to the target's bytes.
#[derive(Clone, Copy)]
pub(crate) enum Action {
    Put,
    Get,
    Accumulate(Reduction),
    FetchAccumulate(Reduction),
    /// On one element, which the reduction replaces. The operand is a [`Comparison`].
    CompareSwap(Reduction),
}

impl Action {
    /// The bytes of operand that `size` bytes at the target take.
    #[inline(always)]
    pub fn operand_len(self, size: usize) -> usize {
        match self {
            Self::Get => 0,
            Self::Accumulate(how) | Self::FetchAccumulate(how) if how.op() == Op::NoOp => 0,
            Self::CompareSwap(_) => 2 * size,
            _ => size,
        }
    }

    /// Whether the target's old bytes come back.
    #[inline(always)]
    pub fn fetches(self) -> bool {
        !matches!(self, Self::Put | Self::Accumulate(_))
    }

    /// The type of what is updated atomically.
    #[inline(always)]
    pub fn element(self) -> Option<Element> {
        match self {
            Self::Put | Self::Get => None,
            Self::Accumulate(how) | Self::FetchAccumulate(how) | Self::CompareSwap(how) => {
                Some(how.element())
            }
        }
    }

    /// The unit that must not be split.
    #[inline(always)]
    pub fn granule(self) -> usize {
        match self {
            Self::Put | Self::Get => 1,
            Self::Accumulate(how) | Self::FetchAccumulate(how) | Self::CompareSwap(how) => {
                how.size()
            }
        }
    }

    /// Whether the buffers are plain bytes, as many as `len` bytes at the target take.
    #[inline(always)]
    pub fn suits_bytes(self, source: Shape, sink: Shape, len: usize) -> bool {
        let is = |shape, len| matches!(shape, Shape::Bytes(given) if given == len);
        let source_suits = match self {
            Self::Get => true,
            Self::Put => is(source, len),
            Self::CompareSwap(_) => is(source, 2 * len),
            Self::Accumulate(how) | Self::FetchAccumulate(how) => {
                is(source, len) || how.op() == Op::NoOp
            }
        };
        source_suits && (is(sink, len) || !self.fetches()) && self.is_whole(len)
    }

    /// Whether `len` bytes are whole elements, whose sizes are powers of two.
    #[inline(always)]
    pub fn is_whole(self, len: usize) -> bool {
        len & (self.granule() - 1) == 0
    }

    /// Whether every CPU and adapter has atomics of this width.
    #[inline(always)]
    pub fn is_on_words(self) -> bool {
        matches!(self.element(), Some(Element::I64 | Element::U64 | Element::F64))
    }

    #[inline(always)]
    pub fn header(self) -> Header {
        let (kind, op) = match self {
            Self::Put => (Kind::Put, 0),
            Self::Get => (Kind::Get, 0),
            Self::Accumulate(how) => (Kind::Accumulate, how.op() as u8),
            Self::FetchAccumulate(how) => (Kind::FetchAccumulate, how.op() as u8),
            Self::CompareSwap(how) => (Kind::CompareSwap, how.op() as u8),
        };
        Header {
            op,
            element: self.element().map_or(0, |element| element as u8),
            ..Header::new(kind)
        }
    }

    #[inline(always)]
    pub fn from_header(header: &Header) -> Option<Self> {
        let reduction =
            || Reduction::new(Op::from_repr(header.op)?, Element::from_repr(header.element)?);
        match header.kind {
            Kind::Put | Kind::Puts => Some(Self::Put),
            Kind::Get | Kind::Gets => Some(Self::Get),
            Kind::Accumulate | Kind::Accumulates => reduction().map(Self::Accumulate),
            Kind::FetchAccumulate => reduction().map(Self::FetchAccumulate),
            Kind::CompareSwap => {
                reduction().filter(|one| one.size() == header.size as usize).map(Self::CompareSwap)
            }
            _ => None,
        }
    }
}

/// An operation whose sides agree in size, and whose buffers its maker has vouched for. That is why
/// passing it on is safe. Its source and sink are empty unless it uses them.
#[derive(Clone, Copy)]
pub(crate) struct Operation<'a> {
    pub action: Action,
    pub source: Source<'a>,
    pub sink: Sink<'a>,
    pub target: Target<'a>,
    _vouched: (),
}

impl<'a> Operation<'a> {
    /// # Safety
    /// The source is valid while this is issued, and both buffers are until the last pending entry
    /// that uses them has retired.
    #[inline(always)]
    pub unsafe fn new(
        action: Action,
        source: Source<'a>,
        sink: Sink<'a>,
        target: Target<'a>,
    ) -> Result<Self> {
        let source = if action.operand_len(1) == 0 { Source::NONE } else { source };
        let operation = Self { action, source, sink, target, _vouched: () };
        operation.check_sizes().map(|()| operation)
    }

    /// An operation on `len` contiguous bytes at every end.
    ///
    /// # Safety
    /// As [`new`](Self::new), and the bytes are whole elements.
    #[inline(always)]
    pub unsafe fn on_bytes(
        action: Action,
        (from, to): (*const u8, *mut u8),
        rank: usize,
        disp: usize,
        len: usize,
    ) -> Self {
        let source = Source::bytes(from, action.operand_len(len));
        let sink = if action.fetches() { Sink::bytes(to, len) } else { Sink::NONE };
        Self { action, source, sink, target: Target::bytes(rank, disp, len), _vouched: () }
    }

    /// A copy for a call that is not inlined, so that the original can stay in registers.
    #[inline(always)]
    pub fn spilled(&self) -> Self {
        let Self { action, source, sink, target, .. } = *self;
        Self { action, source, sink, target, _vouched: () }
    }

    /// Gives the operand's bytes in packed order, as many as each call has room for.
    #[inline]
    pub fn operand(&self) -> impl FnMut(&mut [u8]) {
        let (base, mut cursor) = (self.source.base, self.source.shape.cursor());
        // SAFETY: the source is valid, and its cursor panics rather than pass the end.
        move |packed| unsafe { gather(packed.as_mut_ptr(), base, &mut cursor, packed.len()) }
    }

    /// The target's offset, the operand and the result, if each is one block.
    #[inline(always)]
    pub fn as_contiguous(&self) -> Option<(isize, *const u8, *mut u8)> {
        let operand = self.source.base.wrapping_offset(self.source.shape.as_contiguous()?);
        let result = self.sink.base.wrapping_offset(self.sink.shape.as_contiguous()?);
        Some((self.target.shape.as_contiguous()?, operand, result))
    }

    /// Checks that all sides hold the same amount, in whole elements.
    #[inline(always)]
    fn check_sizes(&self) -> Result<()> {
        let Self { action, source, sink, target, .. } = self;
        let size = target.shape.size();
        if source.shape.size() != action.operand_len(size) {
            return Err(
                ErrorKind::SizeMismatch { origin: source.shape.size(), target: size }.into()
            );
        } else if action.fetches() && sink.shape.size() != size {
            return Err(ErrorKind::SizeMismatch { origin: sink.shape.size(), target: size }.into());
        }
        let is_whole = |granule| {
            [source.shape, sink.shape, target.shape].iter().all(|it| it.holds_whole(granule))
        };
        match action.element() {
            Some(element) if !is_whole(action.granule()) => Err(split_element(size, element)),
            _ => Ok(()),
        }
    }

    /// The number of contiguous pieces on the side that has most.
    #[inline(always)]
    pub fn block_count(&self) -> usize {
        self.target
            .shape
            .block_count()
            .max(self.source.shape.block_count())
            .max(self.sink.shape.block_count())
    }

    /// Whether every block is 8-byte aligned, if the target's shape counts from `address`.
    pub fn has_aligned_words(&self, address: usize) -> bool {
        runs(self.target.shape, usize::MAX).all(|run| address_bits(address, run).is_multiple_of(8))
    }

    /// Calls `visit` with the local offset, target offset and length of each piece of a put or get
    /// that is contiguous at both ends.
    pub fn for_each_block<E>(
        &self,
        mut visit: impl FnMut(isize, isize, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let local = if self.action.fetches() { self.sink.shape } else { self.source.shape };
        let mut local = local.cursor();
        for (mut offset, mut left) in blocks(runs(self.target.shape, usize::MAX)) {
            while left > 0
                && let Some(run) = local.next_run(left)
            {
                for (start, len) in blocks([run]) {
                    visit(start, offset, len)?;
                    (offset, left) = (offset + len as isize, left - len);
                }
            }
        }
        Ok(())
    }
}

#[cold]
fn split_element(size: usize, element: Element) -> Error {
    Error::argument(format!(
        "the {size} bytes do not come in blocks of whole elements of {element}"
    ))
}

/// A number that is as aligned as every block of a run is, if that counts from `address`.
#[inline]
pub(super) fn address_bits(address: usize, run: Run) -> usize {
    let stride = if run.count > 1 { run.stride as usize } else { 0 };
    address.wrapping_add_signed(run.offset) | stride
}

/// The runs of a shape, each of at most `longest` bytes.
pub(crate) fn runs(shape: Shape, longest: usize) -> impl Iterator<Item = Run> {
    let mut cursor = shape.cursor();
    std::iter::from_fn(move || cursor.next_run(longest))
}

/// The offset and length of each block of some runs.
pub(crate) fn blocks(runs: impl IntoIterator<Item = Run>) -> impl Iterator<Item = (isize, usize)> {
    runs.into_iter().flat_map(|run| {
        (0..run.count as isize).map(move |i| (run.offset + i * run.stride, run.len))
    })
}
