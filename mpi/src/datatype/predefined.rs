//! Predefined datatypes and operators, which fast paths look up without a lock.

use std::ffi::c_int;

use rma_core::{Element, Layout, Op};

use super::Content;
use super::contents::{Contents, Envelope};
use crate::error::{Result, fail, output};
use crate::handle_map::{HandleMap, Search};
use crate::host::*;

/// Filled as types are first used, because hosts fail queries about those that they lack.
static KNOWN: HandleMap<Datatype, Predefined, 2048> = HandleMap::new();
static OPS: HandleMap<Operator, Op, 2048> = HandleMap::new();

/// What operations need to know of a predefined type.
#[derive(Clone, Copy)]
pub(super) struct Predefined {
    /// The size, or 0 for a pair type with padding, which must keep off fast paths.
    pub gapless_size: u8,
    pub content: Content,
    /// What [`Content::Numbers`] holds, in a form that fast paths need not decode.
    element: Option<Element>,
}

#[inline(always)]
pub(super) fn known(datatype: Datatype) -> Option<Predefined> {
    KNOWN.get(datatype)
}

/// [`Predefined::gapless_size`], and the element if the engine can compute with the type.
#[inline(always)]
pub(super) fn gapless(datatype: Datatype, search: Search) -> Option<(usize, Option<Element>)> {
    KNOWN.read(datatype, search, |known| (known.gapless_size.into(), known.element))
}

impl Predefined {
    /// Describes a type whose envelope says that it is predefined.
    pub fn of(datatype: Datatype, envelope: Envelope) -> Result<Self> {
        if let Some(known) = known(datatype) {
            return Ok(known);
        }
        let size = output(|size| Type_size_x(datatype, size))? as u8;
        let extent = output(|extent| Type_get_extent_x(datatype, &mut 0, extent))?;
        let family = match envelope.combiner {
            MPI_COMBINER_F90_INTEGER => Some(Family::Signed),
            MPI_COMBINER_F90_REAL if size == 16 && fits_long_double(datatype, envelope)? => {
                Some(Family::Exactly(Element::LongDouble))
            }
            MPI_COMBINER_F90_COMPLEX if size == 32 && fits_long_double(datatype, envelope)? => {
                Some(Family::Exactly(Element::ComplexLongDouble))
            }
            MPI_COMBINER_F90_REAL => Some(Family::Real),
            MPI_COMBINER_F90_COMPLEX => Some(Family::Complex),
            _ => {
                DATATYPES.iter().find(|(name, _)| name.get() == datatype).map(|&(_, family)| family)
            }
        };
        let element = family.and_then(|family| family.element(size.into()));
        let content = match element {
            Some(element) => Content::Numbers(element),
            None if size == 0 => Content::Nothing,
            None if extent == size.into() => Content::Opaque(size),
            None => Content::Mixed,
        };
        let described =
            Self { gapless_size: if extent == size.into() { size } else { 0 }, content, element };
        KNOWN.insert(datatype, described);
        Ok(described)
    }

    /// The bytes of a type that is not gapless; if `padded`, together with the padding of a pair.
    pub fn layout_with_gaps(self, datatype: Datatype, padded: bool) -> Result<Layout> {
        match self.content {
            Content::Nothing => Ok(Layout::contiguous(0)),
            Content::Numbers(element) if padded => Ok(Layout::contiguous(element.size())),
            _ => pair_layout(datatype),
        }
    }
}

/// Of Fortran's two kinds of 16-byte real, a compiler selects C's if that is precise enough.
fn fits_long_double(datatype: Datatype, envelope: Envelope) -> Result<bool> {
    Ok(Contents::default().read(datatype, envelope)?.arguments().integers(1)[0] <= LDBL_DIG)
}

/// The value at the start of a C struct and the index that ends it.
fn pair_layout(datatype: Datatype) -> Result<Layout> {
    let index = match Contents::default().read(datatype, Envelope::of(datatype)?)?.datatypes() {
        &[_, index] => output(|size| Type_size_x(index, size))? as usize,
        _ => size_of::<c_int>(),
    };
    let size = output(|size| Type_size_x(datatype, size))? as usize;
    let end = output(|end| Type_get_true_extent_x(datatype, &mut 0, end))? as usize;
    let extent = output(|extent| Type_get_extent_x(datatype, &mut 0, extent))?;
    let members = [(0, size - index), ((end - index) as isize, index)];
    Ok(Layout::contiguous(1).indexed(members)?.resized(0, extent as isize)?)
}

/// The element of a call that takes only predefined types.
#[inline(always)]
pub fn predefined_element(datatype: Datatype, op: Op) -> Result<Element> {
    match KNOWN.read(datatype, Search::Whole, |known| known.element) {
        Some(Some(element)) => Ok(element),
        _ => ask_host(datatype, op),
    }
}

#[cold]
fn ask_host(datatype: Datatype, op: Op) -> Result<Element> {
    let envelope = Envelope::of(datatype)?;
    if !envelope.is_predefined() {
        fail!(MPI_ERR_TYPE, "the datatype must be a predefined one");
    }
    Predefined::of(datatype, envelope)?.content.element(op)
}

/// Makes the predefined operators known to [`operator`].
pub fn register_operators() {
    for (handle, op) in &OPERATORS {
        OPS.insert(handle.get(), *op);
    }
}

/// The engine's operator for `handle`, if a glance finds it.
#[inline(always)]
pub fn glance_at_operator(handle: Operator) -> Option<Op> {
    OPS.read(handle, Search::Glance, |op| *op)
}

/// The engine's operator for `handle`.
#[inline(always)]
pub fn operator(handle: Operator) -> Result<Op> {
    #[cold]
    fn unknown() -> Result<Op> {
        fail!(MPI_ERR_OP, "one-sided operations take only predefined operators")
    }
    OPS.get(handle).map_or_else(unknown, Ok)
}
