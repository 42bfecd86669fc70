//! Making and freeing windows, and what each way of making one costs its operations.

use anyhow::Result;
use rma_core::Team;
use rma_core::raw::{Hints, Window};
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};

use super::sheet::Goal;
use super::{SIZES, Survey};
use crate::job::shares_node;
use crate::osu::{SyncMode, physical_memory, step};
use crate::pattern::{Operation, Pattern};
use crate::rig::{Flavor, Rig};
use crate::table::size;
use crate::timing::{Effort, Trial, on_origin, repeat, time};

/// Times puts to a window of `flavor` beside those to `allocated`.
pub fn beside_allocated(
    survey: &mut Survey<'_>,
    allocated: &Rig,
    flavor: Flavor,
    goal: Option<Goal>,
) -> Result<()> {
    let window = match flavor {
        Flavor::Allocate => "an allocated window",
        Flavor::Shared => "a shared window",
        Flavor::Create => "a window created over malloc memory",
        Flavor::CreateMapped => "a window created over the allocator's memory",
        Flavor::Dynamic => "a dynamic window of malloc memory",
        Flavor::DynamicMapped => "a dynamic window of the allocator's memory",
    };
    Rig::with(survey.team, flavor, SIZES[1], |rig| {
        SIZES.into_iter().try_for_each(|bytes| {
            let puts =
                |rig| step::trial(rig, Pattern::lone(Operation::Put, bytes), SyncMode::Flush);
            let what = format!("Put + flush to {window}, {}", size(bytes));
            let baseline = ("allocated window", puts(allocated));
            survey.beside((&what, puts(rig)), baseline, goal)
        })
    })
}

type Allocate = fn(&Team, usize, usize, Hints) -> rma_core::Result<Window>;

fn cycle(team: &Team, allocate: Allocate, bytes: usize) -> Trial<'_> {
    repeat(move || allocate(team, bytes, 1, Hints::default())?.free().map_err(|(_, error)| error))
}

/// Times allocating and freeing windows that nobody touches.
pub fn lifetimes(survey: &mut Survey<'_>) -> Result<()> {
    let pair = survey.team;
    // A tenth of the 65 µs that the best MPI takes.
    let goal = shares_node(pair).then_some(6500.0);
    survey.alone("Allocate and free a window, 8 B", cycle(pair, Window::allocate, 8), goal)?;
    if !shares_node(pair) {
        return Ok(());
    }
    let what = |bytes| format!("Allocate and free a shared window, {}", size(bytes));
    survey.alone(&what(8), cycle(pair, Window::allocate_shared, 8), Some(10_000.0))?;

    let sizes = [16 << 20, 1 << 30, 16 << 30].into_iter();
    let sizes = sizes.take(if survey.sheet.options.quick { 1 } else { 3 });
    for bytes in sizes {
        let what = what(bytes);
        if bytes > physical_memory() / 4 {
            if survey.sheet.wants(&what) {
                survey.sheet.table.push([&what, "", "not run: over a quarter of the memory"]);
            }
            continue;
        }
        let window = cycle(pair, Window::allocate_shared, if pair.rank() == 0 { bytes } else { 0 });
        let reserve = move || {
            let file = memfd_create("floor", MemfdFlags::CLOEXEC)?;
            fallocate(file, FallocateFlags::empty(), 0, bytes as u64)
        };
        let floor = on_origin(pair, Box::new(move |steps| time(steps, reserve)));
        survey.with_effort(Effort::batches(1000, 5), |survey| {
            survey.beside((&what, window), ("reserving its pages", floor), Some(Goal::Time(1.2)))
        })?;
    }
    Ok(())
}
