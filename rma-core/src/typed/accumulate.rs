//! The operations that are atomic for each element.

use std::{ptr, slice};

use rma_data::{Op, Scalar};

use super::operand::Operand;
use super::target::Ranks;
use super::{Access, Position, Request, Sink, Source, Target};
use crate::error::{ErrorKind, Result};
use crate::raw;

/// Accumulates are atomic for each element with respect to each other, but not to puts, gets and
/// [views](crate::View). Those from one origin to one element take effect in order.
impl<'env, T: Scalar, R: Ranks> Access<'env, T, R> {
    /// Combines `source` into `target`.
    #[inline(always)]
    pub fn accumulate(
        &self,
        target: impl Target<T, R>,
        source: impl Source<T>,
        op: Op,
    ) -> Result<()> {
        self.blocking(|now| now.start_accumulate(target, source, op))
    }

    /// As [`accumulate`](Self::accumulate), and fetches the old elements into `sink`.
    ///
    /// [`Op::NoOp`] makes it an atomic read and ignores `source`, which may be `&[]`.
    #[inline(always)]
    pub fn get_accumulate(
        &self,
        target: impl Target<T, R>,
        source: impl Source<T>,
        sink: impl Sink<T>,
        op: Op,
    ) -> Result<()> {
        self.blocking(|now| now.start_get_accumulate(target, source, sink, op))
    }

    /// Combines `operand` into one element, and returns its old value.
    #[inline(always)]
    pub fn fetch_and_op(&self, position: impl Position<T, R>, operand: T, op: Op) -> Result<T> {
        let mut old = T::zeroed();
        let sink = slice::from_mut(&mut old);
        self.blocking(|now| now.start_fetch_and_op(position, operand, sink, op)).map(|()| old)
    }

    /// Replaces one integer by `new` if it equals `expected`, and returns its old value either way.
    #[inline(always)]
    pub fn compare_and_swap(
        &self,
        position: impl Position<T, R>,
        expected: T,
        new: T,
    ) -> Result<T> {
        let mut old = T::zeroed();
        let sink = slice::from_mut(&mut old);
        self.blocking(|now| now.start_compare_and_swap(position, expected, new, sink)).map(|()| old)
    }

    /// An [`accumulate`](Self::accumulate) that notifies as [`put_notify`](Self::put_notify) does.
    #[inline(always)]
    pub fn accumulate_notify(
        &self,
        target: impl Target<T, R>,
        source: impl Source<T>,
        op: Op,
        counter: usize,
    ) -> Result<()> {
        // SAFETY: `write` sees to the source.
        let issue = |raw: &raw::Access, from: raw::Source, to: raw::Target| unsafe {
            raw.accumulate_notify(from, to, op, T::ELEMENT, counter)
        };
        self.blocking(|now| now.write(target, source, issue))
    }

    /// Starts an [`accumulate`](Self::accumulate).
    #[inline(always)]
    pub fn start_accumulate<S: Source<T, Memory: 'env>>(
        &self,
        target: impl Target<T, R>,
        source: S,
        op: Op,
    ) -> Result<Request<'_, S::Memory>> {
        self.write(
            target,
            source,
            #[inline(always)]
            // SAFETY: `write` sees to the source.
            |raw, from, to| unsafe { raw.accumulate(from, to, op, T::ELEMENT) },
        )
    }

    /// Starts a [`get_accumulate`](Self::get_accumulate), which is done with `source` on return.
    #[inline(always)]
    pub fn start_get_accumulate<S: Sink<T, Memory: 'env>>(
        &self,
        target: impl Target<T, R>,
        source: impl Source<T>,
        sink: S,
        op: Op,
    ) -> Result<Request<'_, S::Memory>> {
        let (source, sink) = (Operand::new(source)?, Operand::new(sink)?);
        let (from, target) = (source.source(), self.resolve(&target, sink.shape.size())?);
        self.read(
            sink,
            #[inline(always)]
            // SAFETY: `read` sees to the sink, and the source is valid now.
            |raw, into| unsafe { raw.get_accumulate(from, into, target, op, T::ELEMENT) },
        )
    }

    /// Starts a [`fetch_and_op`](Self::fetch_and_op) whose result goes to `sink`, of one element.
    #[inline(always)]
    pub fn start_fetch_and_op<S: Sink<T, Memory: 'env>>(
        &self,
        position: impl Position<T, R>,
        operand: T,
        sink: S,
        op: Op,
    ) -> Result<Request<'_, S::Memory>> {
        self.read_one(
            position,
            sink,
            #[inline(always)]
            // SAFETY: `read_one` sees to the result, and the operand is valid now.
            |raw, old, rank, disp| unsafe {
                raw.fetch_and_op(ptr::from_ref(&operand).cast(), old, rank, disp, op, T::ELEMENT)
            },
        )
    }

    /// Starts a [`compare_and_swap`](Self::compare_and_swap) whose result goes to `sink`, of one
    /// element.
    #[inline(always)]
    pub fn start_compare_and_swap<S: Sink<T, Memory: 'env>>(
        &self,
        position: impl Position<T, R>,
        expected: T,
        new: T,
        sink: S,
    ) -> Result<Request<'_, S::Memory>> {
        let (expected, new) = (ptr::from_ref(&expected).cast(), ptr::from_ref(&new).cast());
        self.read_one(
            position,
            sink,
            #[inline(always)]
            // SAFETY: `read_one` sees to the result, and the operands are valid now.
            |raw, old, rank, disp| unsafe {
                raw.compare_and_swap(new, expected, old, rank, disp, T::ELEMENT)
            },
        )
    }

    /// Issues an operation, given the place for its one result, its rank and its displacement.
    #[inline(always)]
    fn read_one<S: Sink<T, Memory: 'env>>(
        &self,
        position: impl Position<T, R>,
        sink: S,
        issue: impl FnOnce(&raw::Access, *mut u8, usize, usize) -> Result<raw::Request>,
    ) -> Result<Request<'_, S::Memory>> {
        let (sink, size) = (Operand::new(sink)?, size_of::<T>());
        let offset = match sink.shape.as_contiguous() {
            Some(offset) if sink.shape.size() == size => offset,
            _ => {
                return Err(
                    ErrorKind::SizeMismatch { origin: sink.shape.size(), target: size }.into()
                );
            }
        };
        let raw::Target { rank, disp, .. } = self.resolve(&position, size)?;
        self.read(
            sink,
            #[inline(always)]
            |raw, into| issue(raw, into.base.wrapping_offset(offset), rank, disp),
        )
    }
}
