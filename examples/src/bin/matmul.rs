//! A matrix product whose ranks draw tasks from a counter, so that faster ones do more.
//!
//! Tiles do not line up with the ranks' blocks, so most patches have several owners.

use pgas::{GlobalArray, Patch, TaskCounter};
use rma_core::{Result, Runtime};

const ORDER: usize = 150;
const TILE: usize = 32;
const TILES: usize = ORDER.div_ceil(TILE);

/// Small integers, whose sums are exact in any order.
fn left((row, column): (usize, usize)) -> f64 {
    ((row * 7 + column * 3) % 11) as f64
}

fn right((row, column): (usize, usize)) -> f64 {
    ((row * 5 + column) % 13) as f64 - 6.0
}

fn tile(row: usize, column: usize) -> Patch {
    let nth = |index: usize| index * TILE..ORDER.min((index + 1) * TILE);
    Patch { rows: nth(row), columns: nth(column) }
}

/// The product of two matrices, the second of which has `columns` columns.
fn multiply(a: &[f64], b: &[f64], columns: usize) -> Vec<f64> {
    let inner = b.len() / columns;
    let mut product = vec![0.0; a.len() / inner * columns];
    for (sums, factors) in product.chunks_mut(columns).zip(a.chunks(inner)) {
        for (factor, row) in factors.iter().zip(b.chunks(columns)) {
            sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += factor * value);
        }
    }
    product
}

fn main() -> Result<()> {
    let runtime = Runtime::init()?;
    let team = runtime.world();
    let matrix = || GlobalArray::<f64>::new(&team, ORDER, ORDER);
    let (a, b, c, tasks) = (matrix()?, matrix()?, matrix()?, TaskCounter::new(&team)?);

    // Every rank fills its own block of one factor, and rank 0 puts the whole of the other.
    let (block, elements) = a.local();
    elements.copy_from_slice(&Vec::from_iter(block.cells().map(left)));
    if team.rank() == 0 {
        let whole = Patch { rows: 0..ORDER, columns: 0..ORDER };
        b.put(&whole, &Vec::from_iter(whole.cells().map(right)))?;
    }
    a.sync()?;
    b.sync()?;

    let mut done = 0_usize;
    while let task = tasks.take()?
        && task < TILES.pow(3)
    {
        let (row, inner, column) = (task / TILES / TILES, task / TILES % TILES, task % TILES);
        let (first, second) = (a.get(&tile(row, inner))?, b.get(&tile(inner, column))?);
        let patch = tile(row, column);
        c.accumulate(&patch, &multiply(&first, &second, patch.columns.len()))?;
        done += 1;
    }
    c.sync()?;

    let (block, elements) = c.local();
    let expected =
        |(row, column)| (0..ORDER).map(|k| left((row, k)) * right((k, column))).sum::<f64>();
    assert!(elements.iter().eq(block.cells().map(expected)));
    let shares = team.allgather(&[done])?;
    if team.rank() == 0 {
        println!("matmul: the product of order {ORDER} is exact; tasks by rank: {shares:?}");
    }
    [a, b, c].into_iter().try_for_each(GlobalArray::free)?;
    tasks.free()?;
    runtime.finalize()
}
