//! Runs a program on the engine and compares what it sees with the model's script.

use std::collections::BTreeSet;

use fastrand::Rng;
use rma_core::raw::{Assert, Hints, LockMode, Request};

use super::form::Arrangement;
use super::model::{Separator, Stage, Step};
use super::{Epoch, Finish, Format, Kind, Operation, Program};
use crate::harness::{Block, Fixture, Issue, Job, Mode, NONE, Outcome, View, at};

/// The counter that notified operations raise.
const COUNTER: usize = 1;

/// Fills the gaps of buffers, and sources once they may be reused.
const POISON: u8 = 0xa5;

impl Program {
    /// Collective. Differences from the model are the job's findings.
    pub fn run(&self, job: &Job) -> Outcome {
        let script = self.script(job.rank, job.size)?;
        let hints = Hints { word_atomics: self.word_atomics, ..Hints::default() };
        let window = job.window_with(self.skew + script.memory.len(), hints)?;
        let run = Run { job, window: &window, format: Format::of(self.element), skew: self.skew };
        let memory = window.local().bytes(self.skew..window.local().len());
        memory.write(&script.memory);

        let mut fenced = false;
        for (index, stage) in script.stages.iter().enumerate() {
            let mode = stage.epoch.modes[job.rank];
            // Unless an inspection comes between, one fence closes an epoch and opens the next.
            if mode == Mode::Fence && !fenced {
                window.fence(Assert::NO_PRECEDE)?;
            }
            run.epoch(stage, mode)?;
            let inspected = stage.epoch.inspected || index + 1 == self.epochs.len();
            fenced = mode == Mode::Fence && !inspected;
            if inspected {
                if let Some(wrong) = run.format.difference(&memory.read(), &stage.memory) {
                    job.fail(format_args!("after epoch {index} ({mode:?}), {wrong}"));
                }
                memory.write(&stage.stamp);
            }
        }

        let operations = self.epochs.iter().flat_map(|epoch| &epoch.operations);
        let notified = operations.filter(|each| each.target == job.rank && each.kind.notifies());
        let expected = notified.count() as u64;
        job.check_eq("the counter", window.notifications(COUNTER)?, expected);
        window.free()
    }
}

struct Run<'a> {
    job: &'a Job,
    window: &'a Fixture,
    format: Format,
    skew: usize,
}

/// A step's buffers.
struct Prepared<'a> {
    step: &'a Step<'a>,
    source: Buffer<'a>,
    result: Buffer<'a>,
    expected: View<'a>,
}

struct Buffer<'a> {
    view: View<'a>,
    arrangement: Arrangement,
}

impl<'a> Run<'a> {
    fn epoch(&self, stage: &'a Stage<'a>, mode: Mode) -> Outcome {
        let (window, rank) = (self.window, self.job.rank);
        let prepared = stage.steps.iter().map(|step| self.prepare(step));
        let prepared = prepared.collect::<Outcome<Vec<_>>>()?;
        let all: Vec<_> = prepared.iter().collect();
        let peers = |peer: fn(&Operation) -> usize, own: fn(&Operation) -> usize| {
            let operations = stage.epoch.operations.iter();
            let peers = operations.filter(|each| own(each) == rank).map(peer);
            Vec::from_iter(peers.collect::<BTreeSet<_>>())
        };
        let targets = peers(|each| each.target, |each| each.origin);

        if mode.is_passive() {
            self.job.team.barrier()?;
        }
        match mode {
            Mode::Fence => {
                self.issue_in_threads(&all, false)?;
                window.fence(NONE)?;
            }
            Mode::PostStart => {
                window.post_ranks(&peers(|each| each.origin, |each| each.target), NONE)?;
                window.start_ranks(&targets, NONE)?;
                self.issue_in_threads(&all, false)?;
                window.complete()?;
                window.wait()?;
            }
            Mode::LockAll => {
                window.lock_all(NONE)?;
                self.issue_in_threads(&all, stage.epoch.contexts)?;
                window.unlock_all()?;
            }
            Mode::Lock(lock) => self.lock_each(stage.epoch, lock, &targets, &all)?,
        }
        prepared.iter().for_each(|each| self.retire(each));
        if mode.is_passive() {
            self.job.team.barrier()?;
        }
        Ok(())
    }

    /// Holds one lock at a time, or all at once where that cannot deadlock.
    fn lock_each(
        &self,
        epoch: &Epoch,
        lock: LockMode,
        targets: &[usize],
        all: &[&Prepared<'_>],
    ) -> Outcome {
        let exclusive = epoch.modes.contains(&Mode::Lock(LockMode::Exclusive));
        for held in targets.chunks(if exclusive { 1 } else { self.job.size }) {
            for &target in held {
                self.window.lock(target, lock, NONE)?;
            }
            let mut some = all.to_vec();
            some.retain(|each| held.contains(&each.step.operation.target));
            self.issue_in_threads(&some, false)?;
            for &target in held {
                self.window.unlock(target)?;
            }
        }
        Ok(())
    }

    fn issue_in_threads(&self, prepared: &[&Prepared<'_>], contexts: bool) -> Outcome {
        let thread_of = |each: &Prepared<'_>| each.step.operation.thread;
        let issue = |thread: usize| {
            let mut own = prepared.iter().filter(|each| thread_of(each) == thread);
            if !contexts {
                return own.try_for_each(|each| self.issue(self.window, each));
            }
            let context = self.window.context()?;
            own.try_for_each(|each| self.issue(&context, each))?;
            Ok(context.close()?)
        };
        match prepared.iter().map(|each| thread_of(each)).max() {
            None | Some(0) => issue(0)?,
            Some(last) => self.job.threads(last + 1, issue),
        }
        Ok(())
    }

    fn issue(&self, issuer: &impl Issue, prepared: &Prepared<'_>) -> Outcome {
        let (access, operation) = (issuer.access(), prepared.step.operation);
        match prepared.step.separator {
            Separator::Nothing => {}
            Separator::Order => access.order(operation.target)?,
            Separator::Flush => access.flush(operation.target)?,
        }
        let request = self.start(issuer, prepared)?;
        match operation.finish {
            Finish::Later if request.is_done() => {}
            Finish::Later => return Ok(()),
            Finish::Wait => access.wait_request(request)?,
            Finish::Test => {
                while !access.test_request(request)? {
                    std::thread::yield_now();
                }
            }
            Finish::FlushLocal => access.flush_local(operation.target)?,
            Finish::FlushLocalAll => access.flush_local_all()?,
            Finish::Flush => access.flush(operation.target)?,
            Finish::FlushAll => access.flush_all()?,
        }
        self.retire(prepared);
        Ok(())
    }

    fn start(&self, issuer: &impl Issue, prepared: &Prepared<'_>) -> Outcome<Request> {
        let (step, element, size) = (prepared.step, self.format.element, self.format.size());
        let (from, old) = (prepared.source.shaped(size), prepared.result.shaped(size));
        let offset = self.skew + (step.start + step.target.base) * size;
        let to = at(step.operation.target, offset);
        let to = step.target.layout.as_ref().map_or(to, |layout| to.through(layout));
        Ok(match step.operation.kind {
            Kind::Put => issuer.put(from, to),
            Kind::PutNotify => issuer.put_notify(from, to, COUNTER),
            Kind::Get => issuer.get(old, to),
            Kind::Accumulate(op) => issuer.accumulate(from, to, op, element),
            Kind::AccumulateNotify(op) => issuer.accumulate_notify(from, to, op, element, COUNTER),
            Kind::GetAccumulate(op) => issuer.get_accumulate(from, old, to, op, element),
            Kind::FetchAndOp(op) => issuer.fetch_and_op(from, old, to, op, element),
            Kind::CompareAndSwap { .. } => {
                issuer.compare_and_swap([from, prepared.expected, old], to, element)
            }
        }?)
    }

    fn prepare(&self, step: &'a Step<'a>) -> Outcome<Prepared<'a>> {
        let (operation, size) = (step.operation, self.format.size());
        let mut rng = Rng::with_seed(operation.seed.rotate_left(32));
        let mut buffer = |form: usize, packed: &[u8]| -> Outcome<Buffer<'a>> {
            let arrangement = operation.forms[form].arrange(packed.len() / size, size, &mut rng)?;
            let len = self.skew + arrangement.len * size;
            let view = match rng.u8(..4) {
                0 => self.window.adopt(Block::from_allocator(self.job.runtime(), len)?),
                _ => self.window.zeroed(len),
            };
            let view = view.bytes(self.skew..len);
            view.write(&unpack(packed, &arrangement, size));
            Ok(Buffer { view, arrangement })
        };
        let fetched = if operation.kind.fetches() { step.old.len() } else { 0 };
        let mut expected = step.old[..size.min(fetched)].to_vec();
        if operation.kind == (Kind::CompareAndSwap { matches: false }) {
            expected[operation.seed as usize % size] ^= 1;
        }
        Ok(Prepared {
            step,
            source: buffer(0, &step.operand)?,
            result: buffer(2, &vec![POISON; fetched])?,
            expected: self.window.buffer(&expected),
        })
    }

    /// At local completion: spoils the sources, and checks the result and the gaps in it.
    fn retire(&self, prepared: &Prepared<'_>) {
        let (step, result) = (prepared.step, &prepared.result);
        prepared.source.view.fill(POISON);
        prepared.expected.fill(POISON);
        let (found, size) = (result.view.read(), self.format.size());
        // A race may leave any value in the elements, but none in the gaps.
        let elements = match step.raced {
            true => &pack(&found, &result.arrangement, size),
            false => &step.old,
        };
        let expected = unpack(elements, &result.arrangement, size);
        if let Some(wrong) = self.format.difference(&found, &expected) {
            let operation = step.operation;
            self.job.fail(format_args!("in the result of `{operation}`, {wrong}"));
        }
    }
}

impl Buffer<'_> {
    fn shaped(&self, size: usize) -> View<'_> {
        match &self.arrangement.layout {
            Some(layout) => self.view.through(self.arrangement.base * size, layout),
            None => self.view,
        }
    }
}

fn pack(bytes: &[u8], arrangement: &Arrangement, size: usize) -> Vec<u8> {
    arrangement.cells.iter().flat_map(|cell| &bytes[cell * size..][..size]).copied().collect()
}

fn unpack(packed: &[u8], arrangement: &Arrangement, size: usize) -> Vec<u8> {
    let mut bytes = vec![POISON; arrangement.len * size];
    for (cell, element) in arrangement.cells.iter().zip(packed.chunks(size)) {
        bytes[cell * size..][..size].copy_from_slice(element);
    }
    bytes
}
