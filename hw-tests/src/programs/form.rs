//! Random layouts, each with a naive list of the elements that it selects.

use fastrand::Rng;
use rma_core::{Layout, Order};

use crate::harness::{Outcome, pick};

/// A family of layouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// A byte count, with no layout at all.
    Bytes,
    /// One block, which need not begin at the base.
    Contiguous,
    Strided,
    /// Strided towards lower addresses.
    Backwards,
    Subarray,
    /// Shuffled blocks of unequal lengths, some empty, on both sides of the base.
    Indexed,
    /// Repeats of a resized layout, followed by a block that lies before them.
    Nested,
}

/// A layout within a buffer. All figures count elements.
pub(super) struct Arrangement {
    pub layout: Option<Layout>,
    /// The element from which the layout counts.
    pub base: usize,
    /// The elements selected, in packed order.
    pub cells: Vec<usize>,
    /// The buffer's length.
    pub len: usize,
}

impl Form {
    pub const ALL: [Self; 7] = [
        Self::Bytes,
        Self::Contiguous,
        Self::Strided,
        Self::Backwards,
        Self::Subarray,
        Self::Indexed,
        Self::Nested,
    ];

    /// Arranges `count` elements of `size` bytes.
    pub(super) fn arrange(self, count: usize, size: usize, rng: &mut Rng) -> Outcome<Arrangement> {
        let element = Layout::contiguous(size);
        let (size, length) = (size as isize, count as isize);
        let (layout, cells) = match self {
            Self::Bytes => (None, (0..length).collect()),
            _ if count == 0 => (Some(element.repeat(0)?), Vec::new()),
            Self::Contiguous => {
                let first = rng.isize(-2..=2);
                let layout = element.indexed([(first * size, count)])?;
                (Some(layout), (first..first + length).collect())
            }
            Self::Strided | Self::Backwards => {
                let block = divisor(count, rng);
                let sign = if self == Self::Strided { 1 } else { -1 };
                let stride = sign * (block as isize + rng.isize(1..=2));
                let blocks = (0..(count / block) as isize).map(|index| (index * stride, block));
                let layout = element.strided(count / block, block, stride * size)?;
                (Some(layout), cells_of(blocks))
            }
            Self::Subarray => subarray(&element, count, rng)?,
            Self::Indexed => {
                let blocks = shuffled_blocks(count, rng);
                let layout = element.indexed(blocks.iter().map(|&(at, len)| (at * size, len)))?;
                (Some(layout), cells_of(blocks))
            }
            Self::Nested => {
                let (repeats, rest) = (count / 3, count % 3);
                let ragged = element.indexed([(0, 2), (3 * size, 1)])?;
                let ragged = ragged.resized(-size, 5 * size)?;
                let parts = [(size, repeats, ragged), (-4 * size, rest, element)];
                let blocks = (0..repeats as isize).flat_map(|i| [(1 + 5 * i, 2), (4 + 5 * i, 1)]);
                let cells = cells_of(blocks.chain([(-4, rest)]));
                (Some(Layout::nested(parts)?), cells)
            }
        };
        let lowest = cells.iter().copied().fold(0, isize::min);
        let end = cells.iter().fold(0, |end, cell| end.max(cell + 1));
        Ok(Arrangement {
            layout,
            base: lowest.unsigned_abs(),
            cells: cells.iter().map(|cell| (cell - lowest) as usize).collect(),
            len: (end - lowest) as usize,
        })
    }
}

fn cells_of(blocks: impl IntoIterator<Item = (isize, usize)>) -> Vec<isize> {
    let cells = |(first, len): (isize, usize)| first..first + len as isize;
    blocks.into_iter().flat_map(cells).collect()
}

fn divisor(count: usize, rng: &mut Rng) -> usize {
    let small = (1..=count.isqrt()).filter(|&divisor| count.is_multiple_of(divisor));
    let all: Vec<_> = small.flat_map(|small| [small, count / small]).collect();
    pick(rng, &all)
}

fn shuffled_blocks(count: usize, rng: &mut Rng) -> Vec<(isize, usize)> {
    let longest = pick(rng, &[2, 9, count]);
    let (mut blocks, mut left, mut next) = (Vec::new(), count, -rng.isize(0..9));
    while left > 0 {
        let len = rng.usize(..=longest.min(left));
        blocks.push((next, len));
        next += len as isize + rng.isize(0..=1);
        left -= len;
    }
    rng.shuffle(&mut blocks);
    blocks
}

fn subarray(
    element: &Layout,
    count: usize,
    rng: &mut Rng,
) -> Outcome<(Option<Layout>, Vec<isize>)> {
    let planes = divisor(count, rng);
    let rows = divisor(count / planes, rng);
    let mut part = [planes, rows, count / planes / rows];
    let mut whole = part.map(|len| len + rng.usize(..=1));
    let mut starts = [0, 1, 2].map(|axis| rng.usize(..=whole[axis] - part[axis]));
    let line = |index: usize| {
        let (plane, row) = (starts[0] + index / rows, starts[1] + index % rows);
        let first = (plane * whole[1] + row) * whole[2] + starts[2];
        (first as isize, part[2])
    };
    let cells = cells_of((0..planes * rows).map(line));
    let mut order = Order::RowMajor;
    if rng.bool() {
        order = Order::ColumnMajor;
        for axes in [&mut part, &mut whole, &mut starts] {
            axes.reverse();
        }
    }
    let layout = element.subarray(&whole, &part, &starts, order)?;
    Ok((Some(layout), cells))
}
