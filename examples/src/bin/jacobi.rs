//! Jacobi iteration on a Cartesian team, whose halos move in post/start/complete/wait epochs.
//!
//! Each rank's tile is its own memory. Only the halos are in a window, so the stencil works on plain
//! slices, and a layout sends a column with no packing.

use rma_core::{Axis, Disp, Layout, Op, Placement, Result, Runtime, Window};

/// The rows and columns of each rank's tile.
const SIDE: usize = 32;
const STEPS: usize = 50;

/// The axis and the step that lead north, south, west and east. Halos lie in this order.
const DIRECTIONS: [(usize, isize); 4] = [(0, -1), (0, 1), (1, -1), (1, 1)];

fn main() -> Result<()> {
    let runtime = Runtime::init()?;
    let grid = runtime.world().cartesian(&[Axis::open(0), Axis::periodic(0)], Placement::ByNode)?;
    let grid = grid.expect("a grid of free lengths has a place for every rank");
    let (top, left) = (grid.coordinates()[0] * SIDE, grid.coordinates()[1] * SIDE);
    let cells = || (0..SIDE * SIDE).map(|cell| (top + cell / SIDE, left + cell % SIDE));
    let mut tile: Vec<_> = cells().map(initial).collect();

    let window = Window::<f64>::allocate(&grid, DIRECTIONS.len() * SIDE)?;
    let (row, column) =
        (Layout::of::<f64>().repeat(SIDE)?, Layout::of::<f64>().vector(SIDE, 1, SIDE as isize)?);
    let edges = [(0, &row), (SIDE * (SIDE - 1), &row), (0, &column), (SIDE - 1, &column)];
    let neighbours = grid.neighbours();
    for _ in 0..STEPS {
        let exposure = window.post(&neighbours)?;
        let epoch = window.start(&neighbours)?;
        for (side, ((axis, step), (first, layout))) in DIRECTIONS.into_iter().zip(edges).enumerate()
        {
            if let Some(neighbour) = grid.shift(axis, step)? {
                let opposite = side ^ 1;
                epoch.put((neighbour, Disp(opposite * SIDE)), (&tile[first..], layout))?;
            }
        }
        epoch.complete()?;
        exposure.wait()?;
        tile = relax(&tile, &window.local().to_vec());
    }

    let width = grid.axes()[1].len * SIDE;
    let expected = solve_alone(grid.axes()[0].len * SIDE, width);
    assert!(cells().map(|(row, column)| expected[row * width + column]).eq(tile.iter().copied()));
    let mut heat = [tile.iter().sum::<f64>()];
    grid.allreduce(&mut heat, Op::Sum)?;
    if grid.rank() == 0 {
        println!("jacobi: {STEPS} steps on {} tiles leave a total of {:.3}", grid.size(), heat[0]);
    }
    window.free()?;
    runtime.finalize()
}

fn initial((row, column): (usize, usize)) -> f64 {
    ((row * 31 + column * 17) % 101) as f64
}

/// One step on a tile. A halo that no neighbour fills stays zero.
fn relax(tile: &[f64], halos: &[f64]) -> Vec<f64> {
    let halo = |side: usize, index: usize| halos[side * SIDE + index];
    let average = |cell: usize| {
        let (row, column) = (cell / SIDE, cell % SIDE);
        let north = if row > 0 { tile[cell - SIDE] } else { halo(0, column) };
        let south = if row + 1 < SIDE { tile[cell + SIDE] } else { halo(1, column) };
        let west = if column > 0 { tile[cell - 1] } else { halo(2, row) };
        let east = if column + 1 < SIDE { tile[cell + 1] } else { halo(3, row) };
        (north + south + west + east) / 4.0
    };
    (0..tile.len()).map(average).collect()
}

/// The same iteration on the whole domain, with no communication.
fn solve_alone(height: usize, width: usize) -> Vec<f64> {
    let cells = || (0..height * width).map(|cell| (cell / width, cell % width));
    (0..STEPS).fold(cells().map(initial).collect(), |old: Vec<f64>, _| {
        let at = |row: usize, column: usize| {
            if row < height { old[row * width + column % width] } else { 0.0 }
        };
        let sum = |(row, column): (usize, usize)| {
            at(row.wrapping_sub(1), column)
                + at(row + 1, column)
                + at(row, column + width - 1)
                + at(row, column + 1)
        };
        cells().map(|cell| sum(cell) / 4.0).collect()
    })
}
