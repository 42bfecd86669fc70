//! Rebuilding a datatype as a layout, constructor by constructor.

use std::ffi::c_int;

use rma_core::{Layout, Order};

use super::Content;
use super::contents::{Arguments, Contents, Envelope};
use super::predefined::{Predefined, known};
use crate::error::{Result, fail};
use crate::host::*;

/// Everything that operations need to know of a datatype.
pub struct Decoded {
    pub layout: Layout,
    /// For types made of pairs such as `MPI_DOUBLE_INT`: the layout of whole C structs.
    pub padded: Option<Layout>,
    pub content: Content,
}

impl Decoded {
    pub fn new(datatype: Datatype) -> Result<Self> {
        let mut decoder = Decoder { padded: false, has_padding: false };
        let (layout, content) = decoder.decode(datatype)?;
        decoder.padded = true;
        let padded = if decoder.has_padding { Some(decoder.decode(datatype)?.0) } else { None };
        Ok(Self { layout, padded, content })
    }
}

struct Decoder {
    padded: bool,
    has_padding: bool,
}

impl Decoder {
    fn decode(&mut self, datatype: Datatype) -> Result<(Layout, Content)> {
        let predefined = match known(datatype) {
            Some(known) => known,
            None => match Envelope::of(datatype)? {
                envelope if envelope.is_predefined() => Predefined::of(datatype, envelope)?,
                envelope => return self.derived(datatype, envelope),
            },
        };
        self.has_padding |= predefined.gapless_size == 0;
        Ok((predefined.layout(datatype, self.padded)?, predefined.content))
    }

    fn derived(&mut self, datatype: Datatype, envelope: Envelope) -> Result<(Layout, Content)> {
        let contents = Contents::new(datatype, envelope)?;
        let (layout, content) = if envelope.combiner == MPI_COMBINER_STRUCT {
            self.structure(&contents)?
        } else {
            let (inner, content) = self.decode(contents.datatypes()[0])?;
            (construct(envelope.combiner, inner, contents.arguments())?, content)
        };
        // The host's bounds settle alignment padding, markers and resizing alike.
        let mut lower_bound = 0;
        let extent = output(|extent| Type_get_extent_x(datatype, &mut lower_bound, extent))?;
        let content = if layout.size() == 0 { Content::Nothing } else { content };
        Ok((layout.resized(lower_bound as isize, extent as isize)?, content))
    }

    fn structure(&mut self, contents: &Contents) -> Result<(Layout, Content)> {
        let mut arguments = contents.arguments();
        let count = arguments.counts(1)[0];
        let (lengths, offsets) = (arguments.counts(count), arguments.offsets(count, None));
        let mut members = Vec::with_capacity(count);
        let mut content = Content::Nothing;
        for (i, &member) in contents.datatypes().iter().enumerate().filter(|&(i, _)| lengths[i] > 0) {
            let (layout, inner) = self.decode(member)?;
            content = content.and(inner);
            members.push((offsets[i], lengths[i], layout));
        }
        Ok((Layout::nested(members)?, content))
    }
}

/// Applies a constructor that takes one datatype.
fn construct(combiner: c_int, inner: Layout, mut arguments: Arguments) -> Result<Layout> {
    let in_extents = matches!(combiner, MPI_COMBINER_VECTOR | MPI_COMBINER_INDEXED | MPI_COMBINER_INDEXED_BLOCK);
    let unit = in_extents.then(|| inner.extent());
    Ok(match combiner {
        MPI_COMBINER_DUP | MPI_COMBINER_RESIZED => inner,
        MPI_COMBINER_CONTIGUOUS => inner.repeat(arguments.counts(1)[0])?,
        MPI_COMBINER_VECTOR | MPI_COMBINER_HVECTOR => {
            let counts = arguments.counts(2);
            inner.strided(counts[0], counts[1], arguments.offsets(1, unit)[0])?
        }
        MPI_COMBINER_INDEXED | MPI_COMBINER_HINDEXED => {
            let count = arguments.counts(1)[0];
            let lengths = arguments.counts(count);
            inner.indexed(arguments.offsets(count, unit).into_iter().zip(lengths))?
        }
        MPI_COMBINER_INDEXED_BLOCK | MPI_COMBINER_HINDEXED_BLOCK => {
            let counts = arguments.counts(2);
            inner.indexed(arguments.offsets(counts[0], unit).into_iter().map(|offset| (offset, counts[1])))?
        }
        MPI_COMBINER_SUBARRAY => {
            let n = arguments.integers(1)[0] as usize;
            let counts = arguments.counts(3 * n);
            let order = if arguments.integers(1)[0] == MPI_ORDER_C { Order::RowMajor } else { Order::ColumnMajor };
            inner.subarray(&counts[..n], &counts[n..2 * n], &counts[2 * n..], order)?
        }
        MPI_COMBINER_DARRAY => distributed(inner, arguments)?,
        _ => fail!(MPI_ERR_TYPE, "the datatype has the unknown combiner {combiner}"),
    })
}

/// One process's part of a distributed array. Every distribution is cyclic with some block length.
fn distributed(mut layout: Layout, mut arguments: Arguments) -> Result<Layout> {
    let (rank, n) = (arguments.integers(2)[1] as usize, arguments.integers(1)[0] as usize);
    let sizes = arguments.counts(n);
    let [distributions, blocks, grid] = [n; 3].map(|n| arguments.integers(n));
    let row_major = arguments.integers(1)[0] == MPI_ORDER_C;
    for fastest_first in 0..n {
        let axis = if row_major { n - 1 - fastest_first } else { fastest_first };
        let (size, processes, extent) = (sizes[axis], grid[axis] as usize, layout.extent());
        // The process grid is row-major whatever the array's order.
        let position = rank / grid[axis + 1..].iter().product::<c_int>() as usize % processes;
        let block = match (distributions[axis], blocks[axis]) {
            (MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_DFLT_DARG) => 1,
            (MPI_DISTRIBUTE_NONE, _) | (_, MPI_DISTRIBUTE_DFLT_DARG) => size.div_ceil(processes).max(1),
            (_, block) => block as usize,
        };
        let starts = (position * block..size).step_by(processes * block);
        let owned = starts.map(|start| (start as isize * extent, block.min(size - start)));
        layout = layout.indexed(owned)?.resized(0, size as isize * extent)?;
    }
    Ok(layout)
}
