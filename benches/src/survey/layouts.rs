//! Non-contiguous and unaligned data, beside as many contiguous, aligned bytes.

use anyhow::Result;
use rma_core::{Element, Layout, Op, Order};

use super::Survey;
use crate::floor::block_loops;
use crate::osu::step::exchanged;
use crate::rig::{Extent, Flavor, Rig, Transfer};
use crate::table::size;
use crate::timing::{Trial, on_origin, repeat};

const DOUBLE: usize = 8;

/// The width of the matrices that columns are taken from: 128 doubles and two ghost cells.
const ROW: usize = 130 * DOUBLE;

/// The edge of the cube that subarrays are taken from, in doubles.
const EDGE: usize = 96;

pub fn measure(survey: &mut Survey<'_>) -> Result<()> {
    let pair = survey.team;
    let layouts = [
        ("a column of 8 f64", column(8)?),
        ("a column of 4,096 f64", column(4096)?),
        ("a 4 x 4 x 4 subarray", cube(4)?),
        ("a 48 x 48 x 48 subarray", cube(48)?),
        ("16 indexed blocks", irregular(16)?),
        ("100,000 indexed blocks", irregular(100_000)?),
        ("4 nested records", records(4)?),
        ("16,384 nested records", records(16_384)?),
    ];
    Rig::with(pair, Flavor::Allocate, EDGE.pow(3) * DOUBLE, |rig| {
        rig.locked(|| {
            for (name, layout) in &layouts {
                let what = format!("{name} at the target");
                operations(survey, rig, &what, rig.transfer(layout.size(), layout), layout.size())?;
            }
            for (name, layout) in layouts.iter().skip(1).step_by(2) {
                let what = format!("{name} on both sides");
                operations(survey, rig, &what, rig.transfer(layout, layout), layout.size())?;
            }
            [16, 100_000].into_iter().try_for_each(|count| beside_loops(survey, rig, count))?;
            [8, 4 << 10, 1 << 20].into_iter().try_for_each(|bytes| {
                let what = format!("{}, unaligned on both sides", size(bytes));
                operations(survey, rig, &what, rig.contiguous(bytes).shifted(1, 3), bytes)
            })
        })
    })?;
    survey.alone("Build a 3-D subarray", on_origin(pair, building(|| cube(48))), None)?;
    let blocks = building(|| irregular(100_000));
    survey.alone("Build 100,000 indexed blocks", on_origin(pair, blocks), None)
}

/// Times indexed blocks beside loops over their list, which touch the same cache lines.
fn beside_loops(survey: &mut Survey<'_>, rig: &Rig, count: usize) -> Result<()> {
    let (team, blocks, layout) = (rig.team(), irregular_blocks(count), irregular(count)?);
    let Some(loops) = block_loops(rig, &blocks)? else { return Ok(()) };
    let [put, _, sum] = trials(rig.transfer(layout.size(), &layout));
    for ((verb, trial), by_hand) in [("Put", put), ("Sum", sum)].into_iter().zip(loops) {
        let trial = (&*format!("{verb} + flush, a list of {count} blocks"), on_origin(team, trial));
        survey.beside(trial, ("a loop by hand + full fence", on_origin(team, by_hand)), None)?;
    }
    Ok(())
}

fn building(build: fn() -> rma_core::Result<Layout>) -> Trial<'static> {
    repeat(move || std::hint::black_box(build)().map(std::hint::black_box))
}

fn operations<'a, L: Extent<'a> + 'a, R: Extent<'a> + 'a>(
    survey: &mut Survey<'_>,
    rig: &'a Rig,
    what: &str,
    transfer: Transfer<'a, L, R>,
    bytes: usize,
) -> Result<()> {
    let (team, plain) = (rig.team(), format!("contiguous, {}", size(bytes)));
    let pairs = trials(transfer).into_iter().zip(trials(rig.contiguous(bytes)));
    for ((trial, baseline), verb) in pairs.zip(["Put", "Get", "Sum"]) {
        let trial = (&*format!("{verb} + flush, {what}"), on_origin(team, trial));
        survey.beside(trial, (&plain, on_origin(team, baseline)), None)?;
    }
    Ok(())
}

fn trials<'a, L: Extent<'a> + 'a, R: Extent<'a> + 'a>(
    transfer: Transfer<'a, L, R>,
) -> [Trial<'a>; 3] {
    [
        transfer.flushed(Transfer::put),
        transfer.flushed(Transfer::get),
        transfer.flushed(|transfer| transfer.accumulate(Op::Sum, Element::F64)),
    ]
}

pub fn column(rows: usize) -> rma_core::Result<Layout> {
    Ok(Layout::contiguous(DOUBLE).strided(rows, 1, ROW as isize)?)
}

fn cube(edge: usize) -> rma_core::Result<Layout> {
    Ok(Layout::contiguous(DOUBLE).subarray(&[EDGE; 3], &[edge; 3], &[1; 3], Order::RowMajor)?)
}

/// The byte offsets and lengths of blocks of one to three doubles, with gaps of one to three.
fn irregular_blocks(count: usize) -> Vec<(usize, usize)> {
    let (mut random, mut end) = (fastrand::Rng::with_seed(1), 0);
    let block = |_| {
        let (start, len) = (end + random.usize(1..=3), random.usize(1..=3));
        end = start + len;
        (start * DOUBLE, len)
    };
    (0..count).map(block).collect()
}

fn irregular(count: usize) -> rma_core::Result<Layout> {
    let blocks = irregular_blocks(count).into_iter().map(|(offset, len)| (offset as isize, len));
    Ok(Layout::contiguous(DOUBLE).indexed(blocks)?)
}

/// Records of 16 doubles, of which a run of three and a strided four are chosen.
fn records(count: usize) -> rma_core::Result<Layout> {
    let double = Layout::contiguous(DOUBLE);
    let every_other = double.strided(4, 1, 2 * DOUBLE as isize)?;
    let record = Layout::nested([(0, 3, double), (5 * DOUBLE as isize, 1, every_other)])?;
    Ok(record.resized(0, 16 * DOUBLE as isize)?.repeat(count)?)
}

/// Both ranks put a column of their matrix into a ghost column of the other's.
pub fn halo_by_layout<'a>(rig: &'a Rig, column: &'a Layout) -> Trial<'a> {
    let halo = rig.transfer(column, column);
    repeat(move || exchanged(rig, || halo.put().map(drop)))
}

/// The same, packing the column, putting it in one piece and unpacking it at the target.
pub fn halo_by_hand(rig: &Rig, rows: usize) -> Trial<'_> {
    // The packed column lies behind the matrix, on both sides.
    let (matrix, packed) = (rows * ROW, rows * DOUBLE);
    let halo = rig.contiguous(packed).shifted(matrix, matrix);
    let (source, exposed) = (rig.source(), rig.exposed());
    repeat(move || {
        source.part(matrix, packed).copy_words(DOUBLE, source, ROW, rows);
        exchanged(rig, || halo.put().map(drop))?;
        exposed.copy_words(ROW, exposed.part(matrix, packed), DOUBLE, rows);
        Ok(())
    })
}
