//! Datatypes as the engine's layouts and elements, and operators as its reductions.

mod contents;
mod decode;
mod predefined;

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;

use foldhash::fast::FixedState;
pub use predefined::{glance_at_operator, operator, predefined_element, register_operators};
use rma_core::{Element, Layout, Op, Shape};

use self::decode::Decoded;
use crate::error::{Result, fail};
use crate::export::InOut;
use crate::guarded::Guarded;
use crate::handle_map::Search;
use crate::host::*;

/// Datatypes that operations have used and the program has not freed since.
///
/// Hosts give one handle to several owners, any of whom may free theirs while another thread uses
/// the type, so this map has a lock and hands out shared layouts.
static DECODED: Guarded<HashMap<Datatype, Decoded, FixedState>> =
    Guarded::new(HashMap::with_hasher(FixedState::with_seed(0)));

export! {
    // Every language's binding frees types through one of these two names.
    fn MPI_Type_free(datatype: InOut<Datatype>) {
        datatype.update(CALL, |datatype| {
            DECODED.with(|decoded| decoded.remove(datatype));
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
    pub fn bytes(self) -> Result<Items> {
        self.items(|decoded| &decoded.layout)
    }

    /// The elements that an accumulate updates: like `bytes`, but with the padding of pair types.
    pub fn elements(self) -> Result<Items> {
        self.items(|decoded| decoded.padded.as_ref().unwrap_or(&decoded.layout))
    }

    #[inline]
    fn items(self, choose: fn(&Decoded) -> &Arc<Layout>) -> Result<Items> {
        let Self { count, datatype } = self;
        if let Some((bytes, Some(element))) = self.gapless(Search::Whole) {
            return Ok(Items { extent: Extent::Bytes(bytes), content: Content::Numbers(element) });
        }
        let count = match usize::try_from(count) {
            Ok(0) => return Ok(Items { extent: Extent::Bytes(0), content: Content::Nothing }),
            Ok(count) => count,
            Err(_) => fail!(MPI_ERR_COUNT, "the count {count} is negative"),
        };
        let repeated = |decoded: &Decoded| {
            let one = choose(decoded);
            Ok(if count == 1 {
                Items::new(one.clone(), decoded.content)
            } else {
                Items::new(one.repeat(count)?, decoded.content)
            })
        };
        DECODED.with(|known| known.get(&datatype).map(repeated)).unwrap_or_else(|| {
            // Decoding frees handles, which can run the program's callbacks: no lock may be held.
            let decoded = Decoded::new(datatype)?;
            let items = repeated(&decoded);
            DECODED.with(|known| known.insert(datatype, decoded));
            items
        })
    }
}

/// One side of an operation.
#[derive(Clone)]
pub struct Items {
    extent: Extent,
    content: Content,
}

#[derive(Clone)]
enum Extent {
    Bytes(usize),
    Layout(Arc<Layout>),
}

impl Items {
    #[inline]
    fn new(layout: impl Borrow<Layout> + Into<Arc<Layout>>, content: Content) -> Self {
        let extent = match layout.borrow().as_contiguous() {
            Some(0) => Extent::Bytes(layout.borrow().size()),
            _ => Extent::Layout(layout.into()),
        };
        Self { extent, content }
    }

    /// Where the bytes lie.
    #[inline]
    pub fn shape(&self) -> Shape<'_> {
        match &self.extent {
            Extent::Bytes(bytes) => Shape::Bytes(*bytes),
            Extent::Layout(layout) => Shape::Layout(layout),
        }
    }

    /// How many bytes there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.shape().size()
    }

    /// The part that `sent` fills: as with a message, the receiving `side` may be the larger one.
    #[inline]
    pub fn receiving(self, sent: &Self, side: &str) -> Result<Self> {
        let (room, bytes) = (self.size(), sent.size());
        if room < bytes {
            fail!(
                MPI_ERR_TYPE,
                "{bytes} bytes do not fit the {room} that the {side}'s count and datatype describe"
            );
        }
        if room == bytes {
            return Ok(self);
        }
        Ok(Self::new(self.shape().to_layout().prefix(bytes)?, self.content))
    }

    /// The element by which `op` combines these items with `other`.
    #[inline]
    pub fn common_element(&self, other: &Self, op: Op) -> Result<Element> {
        self.content.and(other.content).element(op)
    }
}
