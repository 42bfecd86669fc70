//! Floors on a node: loads, stores, atomics and fences on shared memory.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use anyhow::{Context, Result, bail};
use multiversion::multiversion;
use rma_core::{Element, Team};

use crate::buffer::Bytes;
use crate::pattern::{Operation, Pattern, Turns};
use crate::rig::{Flavor, Rig};
use crate::timing::{Trial, on_origin, spin_until, time};

/// One flag per rank, each on its own page, for the ranks to meet without the engine.
pub struct Memory {
    flags: Rig,
    signalled: Cell<u64>,
    awaited: Cell<u64>,
}

pub fn describe(pattern: Pattern) -> String {
    let work = match pattern.operation {
        Operation::Put if pattern.size == 8 => "store",
        Operation::Get if pattern.size == 8 => "load",
        Operation::Put | Operation::Get => "memcpy",
        Operation::Accumulate => "vectorised loop",
        Operation::GetAccumulate => "memcpy + vectorised loop",
        Operation::FetchAndOp => "atomic add",
        Operation::CompareAndSwap => "atomic compare-and-swap",
    };
    let completion = match pattern.turns {
        Turns::Passive if is_fence(pattern.operation) => "",
        Turns::Passive => " + full fence",
        Turns::Active => " + cache-line round trip",
        Turns::Alternating | Turns::Both => " + cache-line transfer",
    };
    format!("{work}{completion}")
}

/// Whether the operation orders memory by itself.
fn is_fence(operation: Operation) -> bool {
    matches!(operation, Operation::FetchAndOp | Operation::CompareAndSwap)
}

impl Memory {
    pub fn open(pair: &Team) -> Result<Self> {
        let flags = Rig::open(pair, Flavor::Shared, 0, Default::default())?;
        Ok(Self { flags, signalled: Cell::new(0), awaited: Cell::new(0) })
    }

    pub fn team(&self) -> &Team {
        self.flags.team()
    }

    pub fn close(self) -> Result<()> {
        self.flags.close()
    }

    pub fn trial<'a>(&'a self, rig: &'a Rig, pattern: Pattern) -> Result<Trial<'a>> {
        // The engine's own addresses, so that both see the same pages and cache sets.
        let [source, sink, target] =
            [rig.source(), rig.sink(), rig.mapped()?.unwrap_or(rig.exposed())]
                .map(|bytes| bytes.part(0, pattern.span().max(8)).base());
        let size = pattern.size;
        let add = adder(pattern.element)?;
        // SAFETY: `at` stays below the span, in three distinct page-aligned buffers of the rig,
        // and is a multiple of the size, which is a multiple of the element's. The engine has
        // nothing in flight, and the two ranks' targets differ.
        unsafe {
            let word = move |base: *mut u8, at: usize| base.add(at).cast::<u64>();
            let copy = move |to: *mut u8, from: *mut u8, at: usize| {
                to.add(at).copy_from_nonoverlapping(from.add(at), size);
            };
            let counter = AtomicU64::from_ptr(target.cast());
            match pattern.operation {
                Operation::Put if size == 8 => self.paced(pattern, move |at| {
                    word(target, at).write_volatile(word(source, at).read());
                }),
                Operation::Get if size == 8 => self.paced(pattern, move |at| {
                    word(sink, at).write(word(target, at).read_volatile());
                }),
                Operation::Put => self.paced(pattern, move |at| copy(target, source, at)),
                Operation::Get => self.paced(pattern, move |at| copy(sink, target, at)),
                Operation::Accumulate => {
                    self.paced(pattern, move |at| add(target.add(at), source.add(at), size))
                }
                Operation::GetAccumulate => self.paced(pattern, move |at| {
                    copy(sink, target, at);
                    add(target.add(at), source.add(at), size);
                }),
                Operation::FetchAndOp => self.paced(pattern, move |_| {
                    black_box(counter.fetch_add(word(source, 0).read(), SeqCst));
                }),
                Operation::CompareAndSwap => self.paced(pattern, move |_| {
                    black_box(counter.compare_exchange(0, 0, SeqCst, SeqCst).is_ok());
                }),
            }
        }
    }

    /// Wraps `work`, which moves the block at an offset, in the pattern's burst and turns.
    pub fn paced<'a>(
        &'a self,
        pattern: Pattern,
        work: impl Fn(usize) + Copy + 'a,
    ) -> Result<Trial<'a>> {
        let team = self.team();
        let own = flag(self.flags.exposed());
        let other = flag(self.flags.mapped()?.context("a shared window is not mapped")?);
        let signal = move || {
            self.signalled.set(self.signalled.get() + 1);
            // Pairs with the Acquire load in the peer's `wait`.
            own.store(self.signalled.get(), Release);
        };
        let wait = move || {
            self.awaited.set(self.awaited.get() + 1);
            let Ok(()) = spin_until::<!>(|| Ok(other.load(Acquire) >= self.awaited.get()));
        };
        let burst = move || (0..pattern.burst).for_each(|index| work(index * pattern.size));
        Ok(match (pattern.turns, team.rank()) {
            (Turns::Passive, _) if is_fence(pattern.operation) => {
                on_origin(team, bare(move || work(0)))
            }
            (Turns::Passive, _) if pattern.burst == 1 => {
                on_origin(team, bare(move || (work(0), fence(SeqCst))))
            }
            (Turns::Passive, _) => on_origin(team, bare(move || (burst(), fence(SeqCst)))),
            (Turns::Both, _) | (_, 0) => bare(move || (burst(), signal(), wait())),
            (Turns::Active, _) => bare(move || (wait(), signal())),
            (Turns::Alternating, _) => bare(move || (wait(), burst(), signal())),
        })
    }
}

/// The loops that put and add packed doubles to the peer's `blocks`, each a byte offset and a
/// count, as one would write them by hand. `None` unless the peer's memory is mapped.
pub fn block_loops<'a>(
    rig: &'a Rig,
    blocks: &'a [(usize, usize)],
) -> Result<Option<[Trial<'a>; 2]>> {
    let Some(target) = rig.mapped()? else { return Ok(None) };
    let packed = rig.source().part(0, blocks.iter().map(|block| 8 * block.1).sum());
    blocks.iter().for_each(|&(offset, count)| _ = target.part(offset, 8 * count));
    let walk = move |adds: bool| {
        let mut from = packed.base().cast::<f64>();
        for &(offset, count) in blocks {
            let to = target.base().wrapping_add(offset).cast::<f64>();
            // SAFETY: `part` has checked every block on both sides, and nothing is in flight.
            unsafe {
                for to in (0..count).map(|index| to.add(index)) {
                    to.write_unaligned(if adds { to.read_unaligned() + *from } else { *from });
                    from = from.add(1);
                }
            }
        }
        fence(SeqCst);
    };
    Ok(Some([bare(move || walk(false)), bare(move || walk(true))]))
}

fn bare<'a, T>(step: impl Fn() -> T + 'a) -> Trial<'a> {
    Box::new(move |steps| time(steps, || Ok::<_, !>(step())))
}

fn flag(page: Bytes<'_>) -> &AtomicU64 {
    // SAFETY: the page is aligned, and both ranks access this word only atomically.
    unsafe { AtomicU64::from_ptr(page.part(0, 8).base().cast()) }
}

/// Adds the given number of bytes of aligned elements at the second pointer to those at the first.
type Adder = unsafe fn(*mut u8, *const u8, usize);

fn adder(element: Element) -> Result<Adder> {
    macro_rules! adder {
        ($number:ty) => {
            |target, operand, bytes| {
                let len = bytes / size_of::<$number>();
                // SAFETY: the caller passes two distinct, aligned blocks that nobody else uses.
                unsafe {
                    let target = std::slice::from_raw_parts_mut(target.cast::<$number>(), len);
                    add_all(target, std::slice::from_raw_parts(operand.cast(), len));
                }
            }
        };
    }
    Ok(match element {
        Element::I8 => adder!(std::num::Wrapping<i8>),
        Element::I32 => adder!(std::num::Wrapping<i32>),
        Element::I64 => adder!(std::num::Wrapping<i64>),
        Element::F32 => adder!(f32),
        Element::F64 => adder!(f64),
        other => bail!("there is no floor for elements of type {other}"),
    })
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn add_all<T: Copy + std::ops::AddAssign>(target: &mut [T], operand: &[T]) {
    for (target, operand) in target.iter_mut().zip(operand) {
        *target += *operand;
    }
}
