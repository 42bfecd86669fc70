//! RMA operations.
//!
//! Each first tries its [`shortcut`], for mapped memory. Then comes a fast path, for the same count
//! of one gapless predefined type on every side. Everything else, bad input included, takes a
//! general path that is kept out of line.
//!
//! # Safety
//! The unsafe functions here require what MPI does: local buffers hold the data described, and stay
//! valid until the operation completes.

mod shortcut;

use std::ffi::c_int;

use rma_core::raw::{self, Sink, Source, Target};
use rma_core::{Element, Op, Shape};

use crate::datatype::{self, Data, Items, operator};
use crate::error::{Error, Result, fail};
use crate::handle_map::Search;
use crate::host::*;
use crate::requests;
use crate::window::{Window, on_window, target_rank};

/// An operation's request, or `None` if it had nothing to do.
type Issued = Result<Option<raw::Request>>;

/// Where at the target an operation goes, as the program gave it.
#[derive(Clone, Copy)]
struct Place<Rank = c_int> {
    rank: Rank,
    disp: isize,
}

impl Place {
    /// For fast paths: negative numbers become huge ones, which the engine refuses.
    #[inline(always)]
    fn bytes(self, len: usize) -> Target<'static> {
        Target::bytes(self.rank as u32 as usize, self.disp as usize, len)
    }

    /// The same with the engine's rank, unless there is nobody to reach.
    #[inline]
    fn ranked(self) -> Result<Option<Place<usize>>> {
        Ok(target_rank(self.rank)?.map(|rank| Place { rank, disp: self.disp }))
    }
}

impl Place<usize> {
    /// The engine's target, unless there is nothing to move.
    #[inline]
    fn resolve<'a>(self, window: &Window, shape: Shape<'a>) -> Result<Option<Target<'a>>> {
        if shape.size() == 0 {
            // Programs pass any displacement with an empty transfer, but the rank must exist.
            window.engine.size_of(self.rank)?;
            return Ok(None);
        }
        Ok(Some(Target { rank: self.rank, disp: self.disp as usize, shape }))
    }
}

#[inline(always)]
fn refuse_null(is_null: bool) -> Result<()> {
    #[cold]
    fn null_buffer() -> Error {
        Error::new(MPI_ERR_BUFFER, "a buffer is a null pointer".into())
    }
    if is_null { Err(null_buffer()) } else { Ok(()) }
}

/// A null base is `MPI_BOTTOM` if the datatype holds absolute addresses, and otherwise a mistake.
#[inline]
fn checked_shape<'a>(base: *const u8, items: &'a Items) -> Result<Shape<'a>> {
    const FIRST_PAGE_END: isize = 4096;
    let shape = items.shape();
    refuse_null(base.is_null() && shape.size() > 0 && shape.span().start < FIRST_PAGE_END)?;
    Ok(shape)
}

#[inline]
fn source<'a>(base: *const u8, items: &'a Items) -> Result<Source<'a>> {
    Ok(Source { base, shape: checked_shape(base, items)? })
}

#[inline]
fn sink<'a>(base: *mut u8, items: &'a Items) -> Result<Sink<'a>> {
    Ok(Sink { base, shape: checked_shape(base, items)? })
}

/// Exports an operation and its request-based form, each with its large-count form.
macro_rules! operation {
    ($plain:ident $plain_c:ident $request:ident $request_c:ident
     ($($argument:ident: $type:ty),*) $function:ident($($part:expr),*)) => {
        export! {
            fn $plain | $plain_c($($argument: $type,)* win: Win) {
                with_shortcut!(
                    ($($argument: $type,)* win: Win)
                    // SAFETY: the buffers are the program's own.
                    unsafe { shortcut::$function(win, $($part),*) },
                    on_window(CALL, win, #[inline(always)] |window| {
                        // SAFETY: the buffers are the program's own.
                        unsafe { $function(window, $($part),*) }.map(drop)
                    })
                )
            }

            fn $request | $request_c($($argument: $type,)* win: Win, request: Out<Request>) {
                on_window(CALL, win, |window| {
                    request.check()?;
                    // SAFETY: the buffers are the program's own.
                    let issued = unsafe { $function(window, $($part),*) }?;
                    request.set(requests::track(CALL, &window.engine, issued)?)
                })
            }
        }
    };
}

operation! {
    MPI_Put MPI_Put_c MPI_Rput MPI_Rput_c
    (from: *const u8, count: Count, datatype: Datatype,
     rank: c_int, disp: isize, target_count: Count, target_type: Datatype)
    put(from, Data::new(count, datatype), Place { rank, disp }, Data::new(target_count, target_type))
}

operation! {
    MPI_Get MPI_Get_c MPI_Rget MPI_Rget_c
    (into: *mut u8, count: Count, datatype: Datatype,
     rank: c_int, disp: isize, target_count: Count, target_type: Datatype)
    get(into, Data::new(count, datatype), Place { rank, disp }, Data::new(target_count, target_type))
}

operation! {
    MPI_Accumulate MPI_Accumulate_c MPI_Raccumulate MPI_Raccumulate_c
    (from: *const u8, count: Count, datatype: Datatype,
     rank: c_int, disp: isize, target_count: Count, target_type: Datatype, op: Operator)
    accumulate(from, Data::new(count, datatype), Place { rank, disp }, Data::new(target_count, target_type), op)
}

operation! {
    MPI_Get_accumulate MPI_Get_accumulate_c MPI_Rget_accumulate MPI_Rget_accumulate_c
    (from: *const u8, count: Count, datatype: Datatype,
     into: *mut u8, result_count: Count, result_type: Datatype,
     rank: c_int, disp: isize, target_count: Count, target_type: Datatype, op: Operator)
    get_accumulate(
        (from, Data::new(count, datatype)), (into, Data::new(result_count, result_type)),
        Place { rank, disp }, Data::new(target_count, target_type), op
    )
}

export! {
    fn MPI_Fetch_and_op(
        operand: *const u8, result: *mut u8, datatype: Datatype, rank: c_int, disp: isize, op: Operator, win: Win
    ) {
        let one = Data::new(1, datatype);
        with_shortcut!(
            (operand: *const u8, result: *mut u8, datatype: Datatype, rank: c_int, disp: isize, op: Operator, win: Win)
            // SAFETY: the buffers are the program's own.
            unsafe { shortcut::get_accumulate(win, (operand, one), (result, one), Place { rank, disp }, one, op) },
            on_window(CALL, win, #[inline(always)] |window| {
                let op = operator(op)?;
                let element = datatype::predefined_element(datatype, op)?;
                let Some(rank) = target_rank(rank)? else { return Ok(()) };
                refuse_null(result.is_null() || operand.is_null() && op != Op::NoOp)?;
                // SAFETY: the buffers are the program's own, and hold one element each.
                unsafe { window.engine.fetch_and_op(operand, result, rank, disp as usize, op, element) }?;
                Ok(())
            })
        )
    }

    fn MPI_Compare_and_swap(
        new: *const u8, expected: *const u8, result: *mut u8, datatype: Datatype, rank: c_int, disp: isize, win: Win
    ) {
        with_shortcut!(
            (new: *const u8, expected: *const u8, result: *mut u8, datatype: Datatype, rank: c_int, disp: isize, win: Win)
            // SAFETY: the buffers are the program's own.
            unsafe { shortcut::compare_and_swap(win, (new, expected), result, datatype, Place { rank, disp }) },
            on_window(CALL, win, #[inline(always)] |window| {
                let element = comparable(datatype::predefined_element(datatype, Op::Replace)?)?;
                let Some(rank) = target_rank(rank)? else { return Ok(()) };
                refuse_null(new.is_null() || expected.is_null() || result.is_null())?;
                // SAFETY: the buffers are the program's own, and hold one element each.
                unsafe { window.engine.compare_and_swap(new, expected, result, rank, disp as usize, element) }?;
                Ok(())
            })
        )
    }
}

#[inline(always)]
fn comparable(element: Element) -> Result<Element> {
    match element {
        Element::Bool => Ok(Element::U8),
        _ if element.is_integer() => Ok(element),
        _ => not_comparable(element),
    }
}

#[cold]
fn not_comparable(element: Element) -> Result<Element> {
    fail!(MPI_ERR_TYPE, "only integers, logicals and bytes can be compared, not {element}")
}

#[inline(always)]
unsafe fn put(
    window: &Window,
    from: *const u8,
    origin: Data,
    place: Place,
    target: Data,
) -> Issued {
    // SAFETY: both paths describe the caller's buffer as the caller did.
    unsafe {
        if origin == target
            && place.rank >= 0
            && !from.is_null()
            && let Some((len, _)) = origin.gapless(Search::Whole)
        {
            return Ok(Some(window.engine.put(Source::bytes(from, len), place.bytes(len))?));
        }
        std::hint::cold_path();
        put_general(window, from, origin, place, target)
    }
}

#[inline(never)]
unsafe fn put_general(
    window: &Window,
    base: *const u8,
    origin: Data,
    place: Place,
    target: Data,
) -> Issued {
    let Some(place) = place.ranked()? else { return Ok(None) };
    let [first, second] = &mut [None, None];
    let origin = origin.bytes(first)?;
    let target = target.bytes(second)?.receiving(&origin, "target")?;
    let Some(target) = place.resolve(window, target.shape())? else { return Ok(None) };
    // SAFETY: the shape is the caller's description of the buffer.
    Ok(Some(unsafe { window.engine.put(source(base, &origin)?, target) }?))
}

#[inline(always)]
unsafe fn get(window: &Window, into: *mut u8, origin: Data, place: Place, target: Data) -> Issued {
    // SAFETY: both paths describe the caller's buffer as the caller did.
    unsafe {
        if origin == target
            && place.rank >= 0
            && !into.is_null()
            && let Some((len, _)) = origin.gapless(Search::Whole)
        {
            return Ok(Some(window.engine.get(Sink::bytes(into, len), place.bytes(len))?));
        }
        std::hint::cold_path();
        get_general(window, into, origin, place, target)
    }
}

#[inline(never)]
unsafe fn get_general(
    window: &Window,
    base: *mut u8,
    origin: Data,
    place: Place,
    target: Data,
) -> Issued {
    let Some(place) = place.ranked()? else { return Ok(None) };
    let [first, second] = &mut [None, None];
    let target = target.bytes(first)?;
    let origin = origin.bytes(second)?.receiving(&target, "origin")?;
    let Some(target) = place.resolve(window, target.shape())? else { return Ok(None) };
    // SAFETY: the shape is the caller's description of the buffer, or the start of it.
    Ok(Some(unsafe { window.engine.get(sink(base, &origin)?, target) }?))
}

#[inline(always)]
unsafe fn accumulate(
    window: &Window,
    from: *const u8,
    origin: Data,
    place: Place,
    target: Data,
    op: Operator,
) -> Issued {
    let op = operator(op)?;
    // SAFETY: both paths describe the caller's buffer as the caller did.
    unsafe {
        if origin == target
            && place.rank >= 0
            && !from.is_null()
            && let Some((len, Some(element))) = origin.gapless(Search::Whole)
        {
            return Ok(Some(window.engine.accumulate(
                Source::bytes(from, len),
                place.bytes(len),
                op,
                element,
            )?));
        }
        std::hint::cold_path();
        accumulate_general(window, from, origin, place, target, op)
    }
}

#[inline(never)]
unsafe fn accumulate_general(
    window: &Window,
    base: *const u8,
    origin: Data,
    place: Place,
    target: Data,
    op: Op,
) -> Issued {
    let Some(place) = place.ranked()? else { return Ok(None) };
    let [first, second] = &mut [None, None];
    let origin = origin.elements(first)?;
    let items = target.elements(second)?.receiving(&origin, "target")?;
    let Some(target) = place.resolve(window, items.shape())? else { return Ok(None) };
    let element = items.common_element(&origin, op)?;
    // SAFETY: the shape is the caller's description of the buffer.
    Ok(Some(unsafe { window.engine.accumulate(source(base, &origin)?, target, op, element) }?))
}

#[inline(always)]
unsafe fn get_accumulate(
    window: &Window,
    origin: (*const u8, Data),
    result: (*mut u8, Data),
    place: Place,
    target: Data,
    op: Operator,
) -> Issued {
    let op = operator(op)?;
    let alike = result.1 == target
        && !result.0.is_null()
        && (op == Op::NoOp || origin.1 == target && !origin.0.is_null());
    // SAFETY: both paths describe the caller's buffers as the caller did.
    unsafe {
        if alike
            && place.rank >= 0
            && let Some((len, Some(element))) = target.gapless(Search::Whole)
        {
            let (source, sink) = (Source::bytes(origin.0, len), Sink::bytes(result.0, len));
            return Ok(Some(window.engine.get_accumulate(
                source,
                sink,
                place.bytes(len),
                op,
                element,
            )?));
        }
        std::hint::cold_path();
        get_accumulate_general(window, origin, result, place, target, op)
    }
}

#[inline(never)]
unsafe fn get_accumulate_general(
    window: &Window,
    (from, origin): (*const u8, Data),
    (into, result): (*mut u8, Data),
    place: Place,
    target: Data,
    op: Op,
) -> Issued {
    let Some(place) = place.ranked()? else { return Ok(None) };
    let [first, second, third] = &mut [None, None, None];
    let items = target.elements(first)?;
    // With MPI_NO_OP the origin's arguments may be anything.
    let origin: Items = if op == Op::NoOp { items.clone() } else { origin.elements(second)? };
    let result = result.elements(third)?.receiving(&items, "result")?;
    let updated = items.clone().receiving(&origin, "target")?;
    let Some(whole) = place.resolve(window, items.shape())? else { return Ok(None) };
    let element = items.common_element(&result, op)?;
    let operand =
        if op == Op::NoOp { Source::bytes(from, items.size()) } else { source(from, &origin)? };
    let engine = &window.engine;
    let fetched = result.clone().receiving(&updated, "result")?;
    let mut request = None;
    // SAFETY: the shapes are the caller's descriptions of the buffers, or the starts of them.
    unsafe {
        if updated.size() < items.size() {
            // A short origin updates only the start of the target, but all of it is fetched.
            engine.wait_request(engine.get_accumulate(
                operand,
                sink(into, &result)?,
                whole,
                Op::NoOp,
                element,
            )?)?;
        }
        if let Some(target) = place.resolve(window, updated.shape())? {
            items.common_element(&origin, op)?;
            request =
                Some(engine.get_accumulate(operand, sink(into, &fetched)?, target, op, element)?);
        }
    }
    Ok(request)
}
