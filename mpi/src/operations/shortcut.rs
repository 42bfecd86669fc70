//! Operations on a predefined type and mapped memory, which take nanoseconds.
//!
//! Each does the whole operation and gives `Some`, or does nothing. None reports an error.

use rma_core::raw::Direct;
use rma_core::{Element, Op};

use super::Place;
use crate::datatype::{Data, glance_at_operator};
use crate::handle_map::Search;
use crate::host::*;
use crate::window;

/// The target's bytes, if the `buffer` holds the same data.
#[inline(always)]
fn reach(
    win: Win,
    (buffer, local): (*const u8, Data),
    place: Place,
    target: Data,
) -> Option<(Direct<'static>, Option<Element>)> {
    let window = window::glance_at(win)?;
    if local != target || buffer.is_null() {
        return None;
    }
    let (len, element) = target.gapless(Search::Glance)?;
    let target = place.bytes(len);
    Some((window.engine.direct(target.rank, target.disp, len)?, element))
}

#[inline(always)]
pub unsafe fn put(
    win: Win,
    from: *const u8,
    origin: Data,
    place: Place,
    target: Data,
) -> Option<()> {
    // SAFETY: the buffer is as long as the target's bytes.
    reach(win, (from, origin), place, target).map(|(bytes, _)| unsafe { bytes.put(from) })
}

#[inline(always)]
pub unsafe fn get(win: Win, into: *mut u8, origin: Data, place: Place, target: Data) -> Option<()> {
    // SAFETY: the buffer is as long as the target's bytes.
    reach(win, (into, origin), place, target).map(|(bytes, _)| unsafe { bytes.get(into) })
}

#[inline(always)]
pub unsafe fn accumulate(
    win: Win,
    from: *const u8,
    origin: Data,
    place: Place,
    target: Data,
    op: Operator,
) -> Option<()> {
    let (bytes, element) = reach(win, (from, origin), place, target)?;
    // SAFETY: the buffer is as long as the target's bytes.
    unsafe { bytes.try_accumulate(from, glance_at_operator(op)?, element?) }.then_some(())
}

#[inline(always)]
pub unsafe fn get_accumulate(
    win: Win,
    (from, origin): (*const u8, Data),
    (into, result): (*mut u8, Data),
    place: Place,
    target: Data,
    op: Operator,
) -> Option<()> {
    let op = glance_at_operator(op)?;
    if op != Op::NoOp && (origin != target || from.is_null()) {
        return None;
    }
    let (bytes, element) = reach(win, (into, result), place, target)?;
    // SAFETY: the result is as long as the target's bytes, and so is the operand if it is read.
    unsafe { bytes.try_get_accumulate(from, into, op, element?) }.then_some(())
}

#[inline(always)]
pub unsafe fn compare_and_swap(
    win: Win,
    (new, expected): (*const u8, *const u8),
    result: *mut u8,
    datatype: Datatype,
    place: Place,
) -> Option<()> {
    if new.is_null() || expected.is_null() {
        return None;
    }
    let one = Data::new(1, datatype);
    let (bytes, element) = reach(win, (result, one), place, one)?;
    // SAFETY: each buffer holds one element, as the target's bytes do.
    unsafe { bytes.try_compare_and_swap(new, expected, result, element?) }.then_some(())
}
