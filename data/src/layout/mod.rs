//! Which bytes of a buffer an operation touches, and in which order.

mod builder;
mod cursor;
mod pattern;
mod run;
mod shape;

use std::ops::Range;

use builder::ListBuilder;
pub use cursor::Cursor;
pub(crate) use cursor::Leaf;
use pattern::Pattern;
pub use run::Run;
pub use shape::Shape;

/// Why a layout could not be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LayoutError {
    /// A size, offset or extent does not fit an `isize`.
    #[error("the layout's size, offsets or extent overflow 63 bits")]
    Overflow,
    /// The three lists that describe a subarray differ in length.
    #[error("a subarray has {sizes} sizes, {subsizes} subsizes and {starts} starts")]
    Dimensions {
        /// How many sizes were given.
        sizes: usize,
        /// How many subsizes were given.
        subsizes: usize,
        /// How many starts were given.
        starts: usize,
    },
    /// A subarray reaches outside its array.
    #[error("{subsize} elements from {start} exceed the {size} of dimension {dimension}")]
    OutsideArray {
        /// The first dimension at fault.
        dimension: usize,
        /// The array's size in it.
        size: usize,
        /// The subarray's size in it.
        subsize: usize,
        /// The subarray's start in it.
        start: usize,
    },
    /// A prefix is longer than its layout.
    #[error("a prefix of {bytes} bytes exceeds the layout's {size}")]
    Prefix {
        /// The bytes asked for.
        bytes: usize,
        /// The layout's size.
        size: usize,
    },
    /// Irregular layouts are nested more deeply than [`Layout::MAX_NESTING`].
    #[error("irregular layouts are nested more than {} deep", Layout::MAX_NESTING)]
    TooDeep,
}

type Result<T, E = LayoutError> = std::result::Result<T, E>;

/// Reports the failure of checked arithmetic.
#[inline]
fn checked<T>(value: Option<T>) -> Result<T> {
    value.ok_or(LayoutError::Overflow)
}

/// `count * step`, if it fits.
#[inline]
fn scale(count: usize, step: isize) -> Option<isize> {
    isize::try_from(count).ok()?.checked_mul(step)
}

/// Divisibility, sparing the division in the usual case.
#[inline]
fn is_multiple(len: usize, unit: usize) -> bool {
    if unit.is_power_of_two() { len & (unit - 1) == 0 } else { len.is_multiple_of(unit) }
}

/// Which index of a multi-dimensional array varies fastest in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// The last, as in Rust and C.
    #[default]
    RowMajor,
    /// The first, as in Fortran.
    ColumnMajor,
}

/// An ordered sequence of byte blocks relative to a base address: MPI's derived datatype.
///
/// A layout is normalised as it is built: unit dimensions vanish, neighbouring blocks merge, and a
/// regular list becomes a stride. Contiguous and strided layouts and subarrays of up to four
/// dimensions are built without allocating, and no layout allocates when cloned.
///
/// Besides its blocks a layout has a lower bound and an extent, which place consecutive copies.
///
/// ```
/// use rma_data::{Layout, Order};
///
/// let patch = Layout::of::<f64>().subarray(&[100, 100], &[4, 10], &[2, 5], Order::RowMajor)?;
/// assert_eq!((patch.size(), patch.block_count()), (4 * 10 * 8, 4));
/// assert_eq!(patch.span(), 205 * 8..515 * 8);
/// # Ok::<(), rma_data::LayoutError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Layout {
    pattern: Pattern,
    bounds: Bounds,
}

// Anything larger is moved by a call to `memcpy`.
const _: () = assert!(size_of::<Layout>() <= 128);

impl Layout {
    /// How deeply irregular layouts may nest. Levels that normalise away do not count.
    pub const MAX_NESTING: usize = 256;

    /// One block of `bytes` bytes.
    #[inline]
    pub const fn contiguous(bytes: usize) -> Self {
        Self { pattern: Pattern::block(bytes), bounds: Bounds { lower: 0, upper: clamp(bytes) } }
    }

    /// One `T`.
    #[inline]
    pub const fn of<T>() -> Self {
        Self::contiguous(size_of::<T>())
    }

    /// `count` copies, one extent apart.
    #[inline]
    pub fn repeat(&self, count: usize) -> Result<Self> {
        let mut layout = self.clone();
        layout.replicate(count, self.extent())?;
        Ok(layout)
    }

    /// `count` blocks of `block_len` copies each, whose starts are `stride_bytes` apart.
    #[inline]
    pub fn strided(&self, count: usize, block_len: usize, stride_bytes: isize) -> Result<Self> {
        let mut layout = self.clone();
        layout.replicate(block_len, self.extent())?;
        layout.replicate(count, stride_bytes)?;
        Ok(layout)
    }

    /// As [`strided`](Self::strided), with a stride that counts extents of this layout.
    #[inline]
    pub fn vector(&self, count: usize, block_len: usize, stride: isize) -> Result<Self> {
        self.strided(count, block_len, checked(stride.checked_mul(self.extent()))?)
    }

    /// The box of `subsizes` elements at `starts` in an array of `sizes` elements, each a copy of
    /// this layout. Its bounds are those of the whole array.
    #[inline]
    pub fn subarray(
        &self,
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        order: Order,
    ) -> Result<Self> {
        if subsizes.len() != sizes.len() || starts.len() != sizes.len() {
            let (sizes, subsizes, starts) = (sizes.len(), subsizes.len(), starts.len());
            return Err(LayoutError::Dimensions { sizes, subsizes, starts });
        }
        let mut pattern = self.pattern.clone();
        let mut stride = self.extent();
        for step in 0..sizes.len() {
            let dimension = match order {
                Order::RowMajor => sizes.len() - 1 - step,
                Order::ColumnMajor => step,
            };
            let (size, subsize, start) = (sizes[dimension], subsizes[dimension], starts[dimension]);
            if start > size || subsize > size - start {
                return Err(LayoutError::OutsideArray { dimension, size, subsize, start });
            }
            pattern.replicate(subsize, stride)?;
            pattern.shift(checked(scale(start, stride))?)?;
            stride = checked(scale(size, stride))?;
        }
        Ok(Self { pattern, bounds: Bounds { lower: 0, upper: stride } })
    }

    /// For each `(byte_offset, block_len)` in turn, `block_len` copies starting at that offset.
    pub fn indexed(&self, blocks: impl IntoIterator<Item = (isize, usize)>) -> Result<Self> {
        let blocks = blocks.into_iter();
        let mut list = ListBuilder::with_capacity(blocks.size_hint().0);
        if self.size() > 0 && self.as_contiguous() == Some(0) && self.bounds.equal(self.span()) {
            // Copies of a plain element abut, and the bounds are the bytes touched.
            for (offset, block_len) in blocks {
                list.push_block(offset, checked(block_len.checked_mul(self.size()))?)?;
            }
            let pattern = list.finish()?;
            let bounds = Bounds::new(pattern.span())?;
            return Ok(Self { pattern, bounds });
        }
        Self::join(list, blocks.map(|(offset, block_len)| (offset, block_len, self.clone())))
    }

    /// For each `(byte_offset, count, layout)` in turn, `count` copies of that layout starting at
    /// that offset: a struct. The extent gets no padding for alignment; see [`Layout::resized`].
    pub fn nested(fields: impl IntoIterator<Item = (isize, usize, Layout)>) -> Result<Self> {
        Self::join(ListBuilder::with_capacity(0), fields.into_iter())
    }

    /// The same blocks with another lower bound and extent.
    #[inline]
    pub fn resized(&self, lower_bound: isize, extent: isize) -> Result<Self> {
        let bounds = Bounds::new(lower_bound..checked(lower_bound.checked_add(extent))?)?;
        Ok(Self { pattern: self.pattern.clone(), bounds })
    }

    /// The first `bytes` bytes in packed order, with the same bounds.
    pub fn prefix(&self, bytes: usize) -> Result<Self> {
        if bytes > self.size() {
            return Err(LayoutError::Prefix { bytes, size: self.size() });
        }
        Ok(Self { pattern: self.pattern.prefix(bytes)?, bounds: self.bounds })
    }

    /// The number of bytes when packed.
    #[inline]
    pub fn size(&self) -> usize {
        self.pattern.size()
    }

    /// Where the extent begins.
    #[inline]
    pub fn lower_bound(&self) -> isize {
        self.bounds.lower
    }

    /// The distance in bytes between consecutive copies.
    #[inline]
    pub fn extent(&self) -> isize {
        self.bounds.upper - self.bounds.lower
    }

    /// From the lowest byte touched to just past the highest; `0..0` if there is none.
    #[inline]
    pub fn span(&self) -> Range<isize> {
        self.pattern.span()
    }

    /// The offset of the only block, unless there are several.
    #[inline]
    pub fn as_contiguous(&self) -> Option<isize> {
        (self.block_count() <= 1).then_some(self.span().start)
    }

    /// The number of contiguous blocks.
    #[inline]
    pub fn block_count(&self) -> usize {
        self.pattern.block_count()
    }

    /// Whether every block is a whole number of elements of `element_size` bytes.
    #[inline]
    pub fn holds_whole(&self, element_size: usize) -> bool {
        is_multiple(self.pattern.granule(), element_size)
    }

    #[inline]
    fn replicate(&mut self, count: usize, stride: isize) -> Result<()> {
        if count == 0 || self.is_void() {
            *self = Self::contiguous(0);
            return Ok(());
        }
        let Bounds { lower, upper } = self.bounds;
        self.bounds = Bounds::new(checked(run::sweep(lower..upper, count, stride))?)?;
        self.pattern.replicate(count, stride)
    }

    /// Whether this has neither blocks nor an extent, and so leaves no trace in another layout.
    #[inline]
    fn is_void(&self) -> bool {
        self.size() == 0 && self.extent() == 0
    }

    fn join(
        mut list: ListBuilder,
        fields: impl Iterator<Item = (isize, usize, Layout)>,
    ) -> Result<Self> {
        let mut bounds: Option<Range<isize>> = None;
        for (offset, count, mut field) in fields {
            field.replicate(count, field.extent())?;
            if field.is_void() {
                continue;
            }
            let own = checked(run::shift(field.bounds.lower..field.bounds.upper, offset))?;
            bounds = Some(bounds.map_or(own.clone(), |bounds| run::hull(bounds, own)));
            field.pattern.shift(offset)?;
            list.push(field.pattern)?;
        }
        Ok(Self { pattern: list.finish()?, bounds: Bounds::new(bounds.unwrap_or(0..0))? })
    }
}

/// `bytes` as an offset. No buffer is `isize::MAX` long, so a clamped span fails any bounds check.
#[inline]
const fn clamp(bytes: usize) -> isize {
    if bytes > isize::MAX as usize { isize::MAX } else { bytes as isize }
}

/// MPI's lower and upper bound. Their difference, which may be negative, fits an `isize`.
#[derive(Clone, Copy, Debug)]
struct Bounds {
    lower: isize,
    upper: isize,
}

impl Bounds {
    #[inline]
    fn new(Range { start: lower, end: upper }: Range<isize>) -> Result<Self> {
        checked(upper.checked_sub(lower)).map(|_| Self { lower, upper })
    }

    fn equal(self, range: Range<isize>) -> bool {
        range == (self.lower..self.upper)
    }
}
