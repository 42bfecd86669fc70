//! Questions about a window's ranks.

use std::ffi::c_int;

use rma_core::raw::{self, Flavor, Share};

use super::{on_window, target_rank};
use crate::error::{Result, fail, output};
use crate::host::*;

export! {
    fn MPI_Win_get_group(win: Win, group: Out<Group>) {
        on_window(CALL, win, |window| {
            // Excluding nobody is MPI's way to copy a group.
            // SAFETY: no rank is read.
            group.set(output(|copy| unsafe { Group_excl(window.group, 0, &0, copy) })?)
        })
    }

    fn MPI_Win_shared_query | MPI_Win_shared_query_c(
        win: Win, rank: c_int, size: Out<isize>, unit: Out<Count>, base: Out<*mut u8>
    ) {
        on_window(CALL, win, |window| {
            let engine = &window.engine;
            if engine.flavor() == Flavor::Dynamic {
                fail!(MPI_ERR_RMA_FLAVOR, "a dynamic window has no shares to query");
            }
            let share = match target_rank(rank)? {
                Some(rank) => engine.shared_query(rank)?,
                None => first_share(engine)?,
            };
            // Memory that this rank cannot load from and store to is reported as empty.
            let share = share.unwrap_or(Share { base: std::ptr::null_mut(), size: 0, disp_unit: engine.disp_unit() });
            let Ok(disp_unit) = Count::try_from(share.disp_unit) else {
                fail!(MPI_ERR_DISP, "the displacement unit {} needs MPI_Win_shared_query_c", share.disp_unit);
            };
            size.set(share.size as isize)?;
            unit.set(disp_unit)?;
            // An empty share has an address only where it marks the start of the next one.
            let is_contiguous = engine.flavor() == Flavor::Shared && !engine.hints().noncontiguous;
            base.set(if share.size > 0 || is_contiguous { share.base } else { std::ptr::null_mut() })
        })
    }
}

/// The lowest rank's share that is mapped and not empty.
fn first_share(engine: &raw::Window) -> Result<Option<Share>> {
    for rank in 0..engine.team().size() {
        if let Some(share) = engine.shared_query(rank)?.filter(|share| share.size > 0) {
            return Ok(Some(share));
        }
    }
    Ok(None)
}
