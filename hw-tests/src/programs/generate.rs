//! Random valid programs.

use fastrand::Rng;
use rma_core::raw::LockMode;
use rma_core::{Element, Op};

use super::{Epoch, Finish, Form, Format, Kind, Operation, Program};
use crate::harness::{Mode, pick};

/// How the operations on one area keep clear of each other.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Reduce(Op),
    /// By one thread, with accumulates of any kind, which are ordered.
    Ordered,
    /// By one thread, with anything.
    Private,
}

struct Generator<'a> {
    rng: Rng,
    ranks: usize,
    format: Format,
    word_atomics: bool,
    thresholds: &'a [usize],
}

impl Program {
    /// A program for `ranks` ranks, with many sizes close to the `thresholds`, in bytes.
    pub(super) fn generate(seed: u64, ranks: usize, thresholds: &[usize]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let word_atomics = rng.u8(..6) == 0;
        let format = match rng.u8(..4) {
            _ if word_atomics => Format::of(pick(&mut rng, &WORDS)),
            0 => Format::of(Element::U8),
            _ => pick(&mut rng, Format::ALL),
        };
        let skewed = !word_atomics && rng.u8(..4) == 0;
        let skew = if skewed { rng.usize(1..16) } else { 0 };
        let epochs = rng.usize(1..=4);
        let mut generator = Generator { rng, ranks, format, word_atomics, thresholds };
        Self {
            element: format.element,
            word_atomics,
            skew,
            epochs: (0..epochs).map(|_| generator.epoch()).collect(),
        }
    }
}

/// The most threads that issue at one rank.
pub(super) const THREADS: usize = 3;

/// The elements of windows with the `word_atomics` hint.
pub(crate) const WORDS: [Element; 3] = [Element::I64, Element::U64, Element::F64];

impl Generator<'_> {
    fn epoch(&mut self) -> Epoch {
        let mode = pick(&mut self.rng, &Mode::ALL);
        let mut modes = vec![mode; self.ranks];
        if mode.is_passive() && self.rng.bool() {
            let (shared, exclusive) =
                (Mode::Lock(LockMode::Shared), Mode::Lock(LockMode::Exclusive));
            modes.fill_with(|| pick(&mut self.rng, &[shared, exclusive, Mode::LockAll]));
        }
        let threads = pick(&mut self.rng, &[1, 1, 1, 1, 2, THREADS]);
        let mut operations = Vec::new();
        for area in 0..self.rng.usize(..=5) {
            self.area(area, threads, mode.is_passive(), &mut operations);
        }
        self.rng.shuffle(&mut operations);
        Epoch { modes, contexts: self.rng.u8(..4) == 0, inspected: self.rng.bool(), operations }
    }

    fn area(&mut self, area: usize, threads: usize, passive: bool, all: &mut Vec<Operation>) {
        let reduce = Use::Reduce(pick(&mut self.rng, self.format.reductions()));
        let uses = [Use::Read, reduce, Use::Ordered, Use::Private, Use::Private];
        let usage = pick(&mut self.rng, &uses);
        let burst = self.rng.u8(..16) == 0;
        let operations = match usage {
            Use::Private if !passive => 1,
            _ if burst => self.rng.usize(20..80),
            _ => self.rng.usize(1..=4),
        };
        let target = self.rng.usize(..self.ranks);
        let mut user = None;
        for _ in 0..operations {
            if matches!(usage, Use::Read | Use::Reduce(_)) {
                user = None;
            }
            let fresh = (self.rng.usize(..self.ranks), self.rng.usize(..threads));
            let (origin, thread) = *user.get_or_insert(fresh);
            let kind = self.kind(usage);
            let single = kind.is_single() || kind.is_atomic() && self.word_atomics;
            let mut operation = Operation {
                origin,
                thread,
                target,
                offset: self.rng.usize(..3),
                seed: self.rng.u64(..),
                ..Operation::new(kind, area, 1)
            };
            if !single {
                operation.count = self.count(burst);
            }
            if !single && self.rng.bool() {
                operation.forms.fill_with(|| pick(&mut self.rng, &Form::ALL));
            }
            if passive && !burst && self.rng.bool() {
                operation.finish = pick(&mut self.rng, &Finish::ALL);
            }
            all.push(operation);
        }
    }

    fn kind(&mut self, usage: Use) -> Kind {
        let rng = &mut self.rng;
        let op = match usage {
            Use::Read => return Kind::Get,
            Use::Reduce(op) => op,
            Use::Private if rng.u8(..4) > 0 => {
                return pick(rng, &[Kind::Put, Kind::Put, Kind::PutNotify, Kind::Get]);
            }
            _ if self.format.can_compare_and_swap() && rng.u8(..6) == 0 => {
                return Kind::CompareAndSwap { matches: rng.bool() };
            }
            _ if rng.u8(..3) == 0 => pick(rng, &[Op::Replace, Op::NoOp]),
            _ => pick(rng, self.format.reductions()),
        };
        let kinds = [
            Kind::GetAccumulate(op),
            Kind::FetchAndOp(op),
            Kind::Accumulate(op),
            Kind::Accumulate(op),
            Kind::AccumulateNotify(op),
        ];
        pick(rng, if op == Op::NoOp { &kinds[..2] } else { &kinds })
    }

    fn count(&mut self, small: bool) -> usize {
        match self.rng.u8(..16) {
            0 => 0,
            1..=4 => 1,
            5..=8 if !small => {
                // The smaller of two, since large ones cost most of the time.
                let [one, other] = [(); 2].map(|()| pick(&mut self.rng, self.thresholds));
                let threshold = one.min(other) / self.format.size();
                // Headers share a message with the data, so some sizes fall a little short.
                let short = pick(&mut self.rng, &[0, 1, 2, 64 / self.format.size()]);
                (threshold + 1).saturating_sub(self.rng.usize(..=short))
            }
            _ => self.rng.usize(2..40),
        }
    }
}
