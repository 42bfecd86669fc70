//! Rebuilding a datatype as a layout, constructor by constructor.

use std::ffi::c_int;

use rma_core::{Layout, Order};

use super::Content;
use super::contents::{Arguments, Contents, Envelope, List};
use super::predefined::{Predefined, known};
use crate::error::{Result, fail, output};
use crate::host::*;

/// Everything that operations need to know of a datatype.
pub struct Decoded {
    /// Without and with padding.
    layouts: [Layout; 2],
    content: Content,
}

impl Decoded {
    /// Keeps what [`decode`] has given for one value of `padded`, and adds that for the other.
    #[cold]
    pub fn new(
        datatype: Datatype,
        (layout, padded): (&Layout, bool),
        content: Content,
        has_padding: bool,
    ) -> Result<Box<Self>> {
        let mut layouts = [layout.clone(), layout.clone()];
        if has_padding {
            decode(datatype, !padded, &mut layouts[usize::from(!padded)])?;
        }
        Ok(Box::new(Self { layouts, content }))
    }

    #[inline]
    pub fn copy_to(&self, layout: &mut Layout, padded: bool) -> Content {
        layout.clone_from(&self.layouts[usize::from(padded)]);
        self.content
    }
}

/// Fills in a datatype's layout, and says whether it has pairs with padding, such as
/// `MPI_DOUBLE_INT`. Their layout is that of whole C structs if `padded`.
#[inline]
pub fn decode(datatype: Datatype, padded: bool, layout: &mut Layout) -> Result<(Content, bool)> {
    let mut decoder = Decoder { padded, has_padding: false };
    decoder.decode(datatype, layout).map(|content| (content, decoder.has_padding))
}

/// Builds each layout in one place. Some programs make a datatype for every operation, and returning
/// layouts through the levels would cost them more than building them does.
struct Decoder {
    padded: bool,
    has_padding: bool,
}

impl Decoder {
    #[inline(always)]
    fn decode(&mut self, datatype: Datatype, layout: &mut Layout) -> Result<Content> {
        let predefined = match known(datatype) {
            Some(known) => known,
            None => match Envelope::of(datatype)? {
                envelope if envelope.is_predefined() => Predefined::of(datatype, envelope)?,
                envelope => return self.derived(datatype, envelope, layout),
            },
        };
        self.has_padding |= predefined.gapless_size == 0;
        *layout = match predefined.gapless_size {
            0 => predefined.layout_with_gaps(datatype, self.padded)?,
            size => Layout::contiguous(size.into()),
        };
        Ok(predefined.content)
    }

    fn derived(
        &mut self,
        datatype: Datatype,
        envelope: Envelope,
        layout: &mut Layout,
    ) -> Result<Content> {
        let mut contents = Contents::default();
        let contents = contents.read(datatype, envelope)?;
        let content = if envelope.combiner == MPI_COMBINER_STRUCT {
            self.structure(contents, layout)?
        } else {
            let content = self.decode(contents.datatypes()[0], layout)?;
            construct(envelope.combiner, layout, contents.arguments()).map(|()| content)?
        };
        // The host's bounds settle alignment padding, markers and resizing alike.
        let mut lower_bound = 0;
        let extent = output(|extent| Type_get_extent_x(datatype, &mut lower_bound, extent))?;
        let (lower_bound, extent) = (lower_bound as isize, extent as isize);
        if (layout.lower_bound(), layout.extent()) != (lower_bound, extent) {
            *layout = layout.resized(lower_bound, extent)?;
        }
        Ok(if layout.size() == 0 { Content::Nothing } else { content })
    }

    fn structure(&mut self, contents: &Contents, layout: &mut Layout) -> Result<Content> {
        let mut arguments = contents.arguments();
        let count = arguments.count();
        let places = arguments.counts(count).zip(arguments.offsets(count, None));
        let mut members = Vec::with_capacity(count);
        let mut content = Content::Nothing;
        for ((length, offset), &member) in
            places.zip(contents.datatypes()).filter(|((length, _), _)| *length > 0)
        {
            content = content.and(self.decode(member, layout)?);
            members.push((offset, length, layout.clone()));
        }
        *layout = Layout::nested(members)?;
        Ok(content)
    }
}

/// Applies a constructor that takes one datatype.
fn construct(combiner: c_int, layout: &mut Layout, mut arguments: Arguments) -> Result<()> {
    let in_extents =
        matches!(combiner, MPI_COMBINER_VECTOR | MPI_COMBINER_INDEXED | MPI_COMBINER_INDEXED_BLOCK);
    let unit = in_extents.then(|| layout.extent());
    *layout = match combiner {
        MPI_COMBINER_DUP | MPI_COMBINER_RESIZED => return Ok(()),
        MPI_COMBINER_CONTIGUOUS => layout.repeat(arguments.count())?,
        MPI_COMBINER_VECTOR | MPI_COMBINER_HVECTOR => {
            let (count, length) = (arguments.count(), arguments.count());
            layout.strided(
                count,
                length,
                arguments.offsets(1, unit).next().expect("one was taken"),
            )?
        }
        MPI_COMBINER_INDEXED | MPI_COMBINER_HINDEXED => {
            let count = arguments.count();
            let lengths = arguments.counts(count);
            layout.indexed(arguments.offsets(count, unit).zip(lengths))?
        }
        MPI_COMBINER_INDEXED_BLOCK | MPI_COMBINER_HINDEXED_BLOCK => {
            let (count, length) = (arguments.count(), arguments.count());
            layout.indexed(arguments.offsets(count, unit).map(|offset| (offset, length)))?
        }
        MPI_COMBINER_SUBARRAY => {
            let n = arguments.integers(1)[0] as usize;
            let mut counts: List<_> = smallvec::from_elem(0, 3 * n);
            arguments.fill(&mut counts);
            let order = if arguments.integers(1)[0] == MPI_ORDER_C {
                Order::RowMajor
            } else {
                Order::ColumnMajor
            };
            layout.subarray(&counts[..n], &counts[n..2 * n], &counts[2 * n..], order)?
        }
        MPI_COMBINER_DARRAY => distributed(layout.clone(), arguments)?,
        _ => fail!(MPI_ERR_TYPE, "the datatype has the unknown combiner {combiner}"),
    };
    Ok(())
}

/// One process's part of a distributed array. Every distribution is cyclic with some block length.
fn distributed(mut layout: Layout, mut arguments: Arguments) -> Result<Layout> {
    let (rank, n) = (arguments.integers(2)[1] as usize, arguments.integers(1)[0] as usize);
    let sizes = Vec::from_iter(arguments.counts(n));
    let [distributions, blocks, grid] = [n; 3].map(|n| arguments.integers(n));
    let row_major = arguments.integers(1)[0] == MPI_ORDER_C;
    for fastest_first in 0..n {
        let axis = if row_major { n - 1 - fastest_first } else { fastest_first };
        let (size, processes, extent) = (sizes[axis], grid[axis] as usize, layout.extent());
        // The process grid is row-major whatever the array's order.
        let position = rank / grid[axis + 1..].iter().product::<c_int>() as usize % processes;
        let block = match (distributions[axis], blocks[axis]) {
            (MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_DFLT_DARG) => 1,
            (MPI_DISTRIBUTE_NONE, _) | (_, MPI_DISTRIBUTE_DFLT_DARG) => {
                size.div_ceil(processes).max(1)
            }
            (_, block) => block as usize,
        };
        let starts = (position * block..size).step_by(processes * block);
        let owned = starts.map(|start| (start as isize * extent, block.min(size - start)));
        layout = layout.indexed(owned)?.resized(0, size as isize * extent)?;
    }
    Ok(layout)
}
