//! Making windows: sizes, units, alignment and shared memory.

use rma_core::Layout;
use rma_core::raw::{self, Hints};

use crate::harness::{
    Case, Effort, Fixture, Flavor, Issue, Job, Mode, NONE, Outcome, View, at, case, noise,
};

pub(super) const CASES: &[Case] = &[
    case!(each_rank_has_its_own_size_and_unit).on(Flavor::SIZED),
    case!(attributes_and_hints_read_back),
    case!(all_sizes_zero),
    case!(bases_are_aligned).on(&[Flavor::Allocate, Flavor::Shared]),
    case!(new_windows_are_zeroed).on(&[Flavor::Allocate, Flavor::Shared]),
    case!(shared_memory_is_contiguous).on(&[Flavor::Shared]),
    case!(two_windows_over_one_buffer).on(&[Flavor::Create, Flavor::CreateMapped]),
    case!(transfers_beyond_2_gib).effort(Effort::Full),
    case!(three_ranks_of_2_5_gib).ranks(3).effort(Effort::Full),
];

fn each_rank_has_its_own_size_and_unit(job: &Job) -> Outcome {
    let unit = |rank: usize| [8, 1, 24, 3][rank % 4];
    let len = |rank: usize| if rank == 2 { 0 } else { unit(rank) * (rank + 5) };
    let (own_len, own_unit) = (len(job.rank), unit(job.rank));
    let window = Fixture::new(&job.team, job.flavor, own_len, own_unit, Hints::default())?;
    job.check_eq("the size", window.size(), own_len);
    job.check_eq("the unit", window.disp_unit(), own_unit);
    let right = job.right();
    job.check_eq("the neighbour's size", window.size_of(right)?, len(right));
    window.passive(|| {
        if len(right) > 0 {
            window.write(&vec![7_u8; unit(right)], at(right, right + 4))?;
        }
        Ok(())
    })?;
    let mut expected = vec![0_u8; own_len];
    expected[own_len.saturating_sub(own_unit)..].fill(7);
    job.check_all("the window", &window.local().read(), &expected);
    window.free()
}

fn attributes_and_hints_read_back(job: &Job) -> Outcome {
    let hints = Hints { word_atomics: true, no_locks: true, notifications: 3, ..Hints::default() };
    let window = job.window_with(40, hints)?;
    job.check_eq("the hints", window.hints(), hints);
    job.check_eq("the team's size", window.team().size(), job.size);
    let flavor = match job.flavor {
        Flavor::Allocate => raw::Flavor::Allocate,
        Flavor::Shared => raw::Flavor::Shared,
        Flavor::Create | Flavor::CreateMapped => raw::Flavor::Create,
        Flavor::Dynamic | Flavor::DynamicMapped => raw::Flavor::Dynamic,
    };
    job.check_eq("the flavour", window.flavor(), flavor);
    let memory = match job.flavor.is_dynamic() {
        true => (std::ptr::null_mut(), 0),
        false => (window.local().base(), 40),
    };
    job.check_eq("the memory", (window.base(), window.size()), memory);
    window.free()
}

fn all_sizes_zero(job: &Job) -> Outcome {
    let window = job.window(0)?;
    let nothing = Layout::contiguous(8).strided(0, 1, 16)?;
    for mode in Mode::ALL {
        window.ring_epoch(mode, || {
            let put = window.put(window.zeroed(0), at(job.right(), 0))?;
            let get = window.get(window.zeroed(0), at(job.right(), 0).through(&nothing))?;
            job.check(put.is_done() && get.is_done(), "empty operations to be done");
            Ok(())
        })?;
    }
    window.free()
}

fn bases_are_aligned(job: &Job) -> Outcome {
    for (len, alignment) in [(1, 0), (24, 0), (4097, 0), (1, 64), (24, 512), (4097, 4096)] {
        for noncontiguous in [false, true] {
            let hints = Hints {
                alignment: alignment.max(Hints::default().alignment),
                noncontiguous,
                ..Hints::default()
            };
            let window = job.window_with(len, hints)?;
            if job.rank == 0 || noncontiguous || job.flavor != Flavor::Shared {
                let misalignment = window.base().addr() % alignment.max(16);
                job.check_eq(format_args!("the base modulo {alignment}"), misalignment, 0);
            }
            window.free()?;
        }
    }
    Ok(())
}

fn new_windows_are_zeroed(job: &Job) -> Outcome {
    for len in [100, 100, 70_000, 70_000, 3 << 20, 3 << 20] {
        let window = job.window(len)?;
        job.check_all("a new window", &window.local().read(), &vec![0_u8; len]);
        window.local().fill(0xff);
        window.free()?;
    }
    Ok(())
}

/// The sizes are 64, 0, 64, and so on.
fn shared_memory_is_contiguous(job: &Job) -> Outcome {
    let len = |rank: usize| 64 * (1 - rank % 2);
    let window = job.window(len(job.rank))?;
    window.local().write(&noise(job.rank, len(job.rank)));
    window.passive(|| {
        window.sync()?;
        let mut end = None;
        for rank in 0..job.size {
            let share = window.mapped(rank)?.expect("shared windows are mapped");
            job.check_eq("the base", share.base(), end.unwrap_or(share.base()));
            job.check_all("the share", &share.read(), &noise(rank, len(rank)));
            end = Some(share.base().wrapping_add(len(rank)));
        }
        Ok(())
    })?;
    window.free()
}

/// Accumulates through the two windows need not be atomic together, but each must reach the memory.
#[expect(unsafe_code, reason = "a fixture never shares its memory")]
fn two_windows_over_one_buffer(job: &Job) -> Outcome {
    let first = job.window(64)?;
    let half = first.local().bytes(32..64);
    // SAFETY: `first` keeps the memory until after `second` is freed.
    let second = unsafe { raw::Window::create(&job.team, half.base(), 32, 8, Hints::default()) }?;
    let value = first.buffer(&[5_u64]);
    second.fence(NONE)?;
    // SAFETY: `first` keeps the buffer too.
    unsafe { second.put(value.source(), raw::Target::bytes(job.right(), 1, 8)) }?;
    second.fence(NONE)?;
    second.free().map_err(|(_, error)| error)?;
    first.passive(|| {
        job.check_eq("the value got", first.read(at(job.right(), 40))?, 5_u64);
        Ok(())
    })?;
    first.free()
}

/// A few hundred words spread over `len` bytes, with the very last.
fn landmarks(len: usize) -> impl Iterator<Item = usize> {
    (0..len / 8).step_by(4099 * 127).chain([len / 8 - 1])
}

/// Cuts a view into pieces, each with bytes for it: the same noise, behind the piece's own offset.
fn pieces(view: View<'_>, seed: usize) -> impl Iterator<Item = (View<'_>, Vec<u8>)> {
    const PIECE: usize = 96 << 10;
    let noise = noise(seed, PIECE);
    (0..view.len()).step_by(PIECE).map(move |start| {
        let len = PIECE.min(view.len() - start);
        (view.bytes(start..start + len), [&start.to_ne_bytes()[..], &noise[8..len]].concat())
    })
}

fn transfers_beyond_2_gib(job: &Job) -> Outcome {
    const LEN: usize = (1 << 31) + 8;
    let window = job.window(if job.rank == job.last() { LEN } else { 0 })?;
    let buffer = window.zeroed(if job.rank == 0 { LEN } else { 0 });
    let transfer = |put: bool| {
        window.ring_epoch(Mode::Fence, || {
            match (job.rank, put) {
                (0, true) => window.put(buffer, at(job.last(), 0))?,
                (0, false) => window.get(buffer, at(job.last(), 0))?,
                _ => return Ok(()),
            };
            Ok(())
        })
    };
    if job.rank == 0 {
        pieces(buffer, 1).for_each(|(piece, bytes)| piece.write(&bytes));
    }
    transfer(true)?;
    let first_wrong =
        |view, seed| pieces(view, seed).position(|(piece, bytes)| piece.read::<u8>() != bytes);
    if job.rank == job.last() {
        job.check_eq("the first piece put wrongly", first_wrong(window.local(), 1), None);
        pieces(window.local(), 2).for_each(|(piece, bytes)| piece.write(&bytes));
    }
    transfer(false)?;
    if job.rank == 0 {
        job.check_eq("the first piece got wrongly", first_wrong(buffer, 2), None);
    }
    window.free()
}

fn three_ranks_of_2_5_gib(job: &Job) -> Outcome {
    const LEN: usize = 5 << 29;
    let window = job.window(if job.rank < 3 { LEN } else { 0 })?;
    window.passive(|| {
        let target = (job.rank + 1) % 3;
        for word in landmarks(LEN).filter(|_| job.rank < 3) {
            window.write(&[word + target], at(target, 8 * word))?;
        }
        Ok(())
    })?;
    for word in landmarks(LEN).filter(|_| job.rank < 3) {
        job.check_eq("the value put", window.local().load(word), word + job.rank);
    }
    window.free()
}
