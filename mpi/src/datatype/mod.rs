//! Datatypes as the engine's layouts and elements, and operators as its reductions.

mod contents;
mod decode;
mod predefined;

use std::collections::HashMap;

use foldhash::fast::FixedState;
pub use predefined::{glance_at_operator, operator, predefined_element, register_operators};
use rma_core::{Element, Layout, Op, Shape};

use self::decode::{Decoded, decode};
use crate::error::{Result, fail};
use crate::export::InOut;
use crate::guarded::Guarded;
use crate::handle_map::Search;
use crate::host::*;

/// Datatypes that operations have used and the program has not freed since.
///
/// Hosts give one handle to several owners, any of whom may free theirs while another thread uses
/// the type, so this map has a lock and hands out copies of its layouts.
static DECODED: Guarded<HashMap<Datatype, Option<Box<Decoded>>, FixedState>> =
    Guarded::new(HashMap::with_hasher(FixedState::with_seed(0)));

export! {
    // Every language's binding frees types through one of these two names.
    fn MPI_Type_free(datatype: InOut<Datatype>) {
        datatype.update(CALL, |datatype| {
            DECODED.with(|decoded| _ = decoded.remove(datatype));
            Type_free(datatype)
        })
    }
}

/// What a datatype is made of, as far as accumulates care.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    Nothing,
    /// One predefined type that the engine can compute with.
    Numbers(Element),
    /// One predefined type of this size that it can only copy.
    Opaque(u8),
    Mixed,
}

impl Content {
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            _ if self == other => self,
            _ => Self::Mixed,
        }
    }

    /// The element by which the engine applies `op`.
    #[inline]
    fn element(self, op: Op) -> Result<Element> {
        match self {
            Self::Numbers(element) => Ok(element),
            _ => self.stand_in(op),
        }
    }

    /// Any element of the right size replaces or fetches an opaque one atomically.
    #[cold]
    fn stand_in(self, op: Op) -> Result<Element> {
        let Self::Opaque(size) = self else {
            fail!(
                MPI_ERR_TYPE,
                "the datatypes of an accumulate must consist of one predefined type"
            );
        };
        let fits = |element: &Element| element.size() == usize::from(size) && !element.is_integer();
        match Element::ALL.into_iter().find(fits).or(Family::Unsigned.element(size.into())) {
            Some(element) if matches!(op, Op::Replace | Op::NoOp) => Ok(element),
            _ => fail!(MPI_ERR_OP, "{op} is not supported on this predefined type of {size} bytes"),
        }
    }
}

/// A count and a datatype, as the program gave them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Data {
    count: i64,
    datatype: Datatype,
}

impl Data {
    /// `count` of `datatype`.
    #[inline(always)]
    pub fn new(count: impl Into<i64>, datatype: Datatype) -> Self {
        Self { count: count.into(), datatype }
    }

    /// The size and element of a non-empty array of a gapless predefined type that was used before.
    #[inline(always)]
    pub fn gapless(self, search: Search) -> Option<(usize, Option<Element>)> {
        let (size, element) = predefined::gapless(self.datatype, search)?;
        let bytes = self.count.checked_mul(size as i64).filter(|&bytes| bytes > 0)?;
        Some((bytes as usize, element))
    }

    /// The bytes that a put or get moves.
    #[inline(always)]
    pub fn bytes(self, room: &mut Room) -> Result<Items<'_>> {
        self.items(false, room)
    }

    /// The elements that an accumulate updates: like `bytes`, but with the padding of pair types.
    #[inline(always)]
    pub fn elements(self, room: &mut Room) -> Result<Items<'_>> {
        self.items(true, room)
    }

    #[inline(always)]
    fn items(self, padded: bool, room: &mut Room) -> Result<Items<'_>> {
        if let Some((bytes, Some(element))) = self.gapless(Search::Whole) {
            return Ok(Items { extent: Extent::Bytes(bytes), content: Content::Numbers(element) });
        }
        let layout = room.insert(Layout::contiguous(0));
        let content = self.describe(padded, layout)?;
        let extent = match layout.as_contiguous() {
            Some(0) => Extent::Bytes(layout.size()),
            _ => Extent::Layout(layout),
        };
        Ok(Items { extent, content })
    }

    /// Fills an empty layout.
    fn describe(self, padded: bool, layout: &mut Layout) -> Result<Content> {
        let Self { count, datatype } = self;
        let count = match usize::try_from(count) {
            Ok(0) => return Ok(Content::Nothing),
            Ok(count) => count,
            Err(_) => fail!(MPI_ERR_COUNT, "the count {count} is negative"),
        };
        let mut is_known = false;
        let kept = DECODED.with(|known| {
            let entry = known.get(&datatype).inspect(|_| is_known = true)?;
            Some(entry.as_ref()?.copy_to(layout, padded))
        });
        let content = match kept {
            Some(content) => content,
            None => {
                // Decoding frees handles, which can run the program's callbacks: no lock may be held.
                let (content, has_padding) = decode(datatype, padded, layout)?;
                // Some programs make a strided type for each operation, so one is kept only when it returns.
                let is_kept = is_known || Shape::Layout(layout).as_run().is_none();
                let decoded = is_kept
                    .then(|| Decoded::new(datatype, (layout, padded), content, has_padding))
                    .transpose()?;
                DECODED.with(|known| _ = known.insert(datatype, decoded));
                content
            }
        };
        if count > 1 {
            *layout = layout.repeat(count)?;
        }
        Ok(content)
    }
}

/// Where a caller keeps the layout of some [`Items`], which is too large to pass around.
pub type Room = Option<Layout>;

/// One side of an operation.
#[derive(Clone)]
pub struct Items<'a> {
    extent: Extent<'a>,
    content: Content,
}

#[derive(Clone)]
enum Extent<'a> {
    Bytes(usize),
    Layout(&'a Layout),
    /// The start of one of the others.
    Prefix(Box<Layout>),
}

impl Items<'_> {
    /// Where the bytes lie.
    #[inline]
    pub fn shape(&self) -> Shape<'_> {
        match &self.extent {
            Extent::Bytes(bytes) => Shape::Bytes(*bytes),
            Extent::Layout(layout) => Shape::Layout(layout),
            Extent::Prefix(layout) => Shape::Layout(layout),
        }
    }

    /// How many bytes there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape().size()
    }

    /// The part that `sent` fills: as with a message, the receiving `side` may be the larger one.
    #[inline(always)]
    pub fn receiving(mut self, sent: &Items, side: &str) -> Result<Self> {
        if self.size() != sent.size() {
            self.extent = Extent::Prefix(prefix(self.shape(), sent.size(), side)?);
        }
        Ok(self)
    }

    /// The element by which `op` combines these items with `other`.
    #[inline]
    pub fn common_element(&self, other: &Items, op: Op) -> Result<Element> {
        self.content.and(other.content).element(op)
    }
}

#[cold]
fn prefix(shape: Shape, bytes: usize, side: &str) -> Result<Box<Layout>> {
    let room = shape.size();
    if room < bytes {
        fail!(
            MPI_ERR_TYPE,
            "{bytes} bytes do not fit the {room} that the {side}'s count and datatype describe"
        );
    }
    Ok(Box::new(shape.to_layout().prefix(bytes)?))
}
