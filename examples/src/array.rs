//! A block-distributed matrix, in the manner of Global Arrays.

use std::ops::Range;

use rma_core::{
    Cartesian, Disp, ErrorKind, Layout, Op, Order, PassiveWindow, Result, Scalar, Team, View,
    Window,
};

/// A rectangle of a matrix. A buffer holds one row by row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Patch {
    /// Its rows.
    pub rows: Range<usize>,
    /// Its columns.
    pub columns: Range<usize>,
}

impl Patch {
    /// The number of elements.
    pub fn area(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    /// The row and column of each element, in a buffer's order.
    pub fn cells(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let Self { rows, columns } = self.clone();
        rows.flat_map(move |row| columns.clone().map(move |column| (row, column)))
    }

    fn intersection(&self, other: &Self) -> Self {
        let common = |a: &Range<usize>, b: &Range<usize>| a.start.max(b.start)..a.end.min(b.end);
        Self {
            rows: common(&self.rows, &other.rows),
            columns: common(&self.columns, &other.columns),
        }
    }

    /// Where this patch lies in a buffer that holds `whole`.
    fn layout_in<T>(&self, whole: &Self) -> Result<Layout> {
        let lengths = |patch: &Self| [patch.rows.len(), patch.columns.len()];
        let starts = [self.rows.start - whole.rows.start, self.columns.start - whole.columns.start];
        Ok(Layout::of::<T>().subarray(&lengths(whole), &lengths(self), &starts, Order::RowMajor)?)
    }
}

/// A matrix of which each rank holds one block.
///
/// ```
/// use pgas::{GlobalArray, Patch};
///
/// let runtime = rma_core::Runtime::init()?;
/// let matrix = GlobalArray::<i32>::new(&runtime.world(), 100, 100)?;
/// matrix.put(&Patch { rows: 49..51, columns: 49..51 }, &[1, 2, 3, 4])?;
/// matrix.sync()?;
/// assert_eq!(matrix.get(&Patch { rows: 50..51, columns: 48..52 })?, [0, 3, 4, 0]);
/// assert!(matrix.get(&Patch { rows: 99..101, columns: 0..1 }).is_err());
/// # Ok::<(), rma_core::Error>(())
/// ```
pub struct GlobalArray<T> {
    blocks: PassiveWindow<T>,
    tiling: Tiling,
}

/// How a matrix is cut into a grid of blocks, the last of which may be smaller or empty.
struct Tiling {
    whole: Patch,
    block_rows: usize,
    block_columns: usize,
    grid_columns: usize,
}

impl Tiling {
    fn block(&self, rank: usize) -> Patch {
        let nth = |index: usize, len: usize| index * len..(index + 1) * len;
        let rows = nth(rank / self.grid_columns, self.block_rows);
        let columns = nth(rank % self.grid_columns, self.block_columns);
        Patch { rows, columns }.intersection(&self.whole)
    }

    /// The ranks that hold some of a patch that is not empty.
    fn owners(&self, patch: &Patch) -> impl Iterator<Item = usize> {
        let blocks = |range: &Range<usize>, len| range.start / len..range.end.div_ceil(len);
        let rows = blocks(&patch.rows, self.block_rows);
        let grid = Patch { rows, columns: blocks(&patch.columns, self.block_columns) };
        grid.cells().map(|(row, column)| row * self.grid_columns + column)
    }
}

impl<T: Scalar> GlobalArray<T> {
    /// A matrix of zeros. Collective.
    pub fn new(team: &Team, rows: usize, columns: usize) -> Result<Self> {
        let mut grid = [0; 2];
        Cartesian::choose_lengths(team.size(), &mut grid)?;
        let tiling = Tiling {
            whole: Patch { rows: 0..rows, columns: 0..columns },
            block_rows: rows.div_ceil(grid[0]),
            block_columns: columns.div_ceil(grid[1]),
            grid_columns: grid[1],
        };
        let blocks = Window::allocate(team, tiling.block(team.rank()).area())?.into_passive()?;
        Ok(Self { blocks, tiling })
    }

    /// The block that this rank holds, and its elements.
    pub fn local(&self) -> (Patch, View<'_, T>) {
        (self.tiling.block(self.blocks.window().team().rank()), self.blocks.local())
    }

    /// The elements of a patch. All its owners are asked at once.
    pub fn get(&self, patch: &Patch) -> Result<Vec<T>> {
        self.check(patch)?;
        let mut values = vec![T::zeroed(); patch.area()];
        // A view, unlike a `&mut`, can be lent to several gets.
        let sink = View::from_mut(&mut values);
        self.blocks.scope(|epoch| {
            self.for_each_piece(patch, |rank, there, here| {
                epoch.start_get((rank, Disp(0), there), (sink, here)).map(drop)
            })
        })?;
        Ok(values)
    }

    /// Replaces the elements of a patch. Others see that after the next [`sync`](Self::sync).
    pub fn put(&self, patch: &Patch, values: &[T]) -> Result<()> {
        self.check_values(patch, values)?;
        self.for_each_piece(patch, |rank, there, here| {
            self.blocks.put((rank, Disp(0), there), (values, here))
        })
    }

    /// Adds to the elements of a patch, as any number of ranks may at once.
    pub fn accumulate(&self, patch: &Patch, values: &[T]) -> Result<()> {
        self.check_values(patch, values)?;
        self.for_each_piece(patch, |rank, there, here| {
            self.blocks.accumulate((rank, Disp(0), there), (values, here), Op::Sum)
        })
    }

    /// Makes every rank's updates so far visible to all. Collective.
    pub fn sync(&self) -> Result<()> {
        self.blocks.flush_all()?;
        self.blocks.window().team().barrier()?;
        self.blocks.window().sync()
    }

    /// Frees the matrix. Collective.
    pub fn free(self) -> Result<()> {
        self.blocks.free()
    }

    /// Visits each owner of some of a patch, with that piece's layouts in its block and in the patch.
    fn for_each_piece(
        &self,
        patch: &Patch,
        mut visit: impl FnMut(usize, &Layout, &Layout) -> Result<()>,
    ) -> Result<()> {
        if patch.area() == 0 {
            return Ok(());
        }
        self.tiling.owners(patch).try_for_each(|rank| {
            let block = self.tiling.block(rank);
            let piece = block.intersection(patch);
            visit(rank, &piece.layout_in::<T>(&block)?, &piece.layout_in::<T>(patch)?)
        })
    }

    fn check(&self, patch: &Patch) -> Result<()> {
        let whole = &self.tiling.whole;
        let outside = || ErrorKind::Argument(format!("{patch:?} is outside {whole:?}")).into();
        (patch.intersection(whole) == *patch).ok_or_else(outside)
    }

    fn check_values(&self, patch: &Patch, values: &[T]) -> Result<()> {
        self.check(patch)?;
        let (origin, target) = (size_of_val(values), patch.area() * size_of::<T>());
        if origin == target {
            Ok(())
        } else {
            Err(ErrorKind::SizeMismatch { origin, target }.into())
        }
    }
}
