//! The engine's operations on views, with displacements that mean the same on every flavour.

use bytemuck::Pod;
use rma_core::raw::{Access, Request, Sink, Source, Target};
use rma_core::{Element, Layout, Op, Result, Scalar, Shape};

use super::View;

/// A place in a rank's window.
#[derive(Clone, Copy)]
pub(crate) struct At<'a> {
    rank: usize,
    offset: usize,
    shape: Option<Shape<'a>>,
}

/// Displacement `offset` of `rank`, for as many bytes as the origin has.
pub(crate) fn at(rank: usize, offset: usize) -> At<'static> {
    At { rank, offset, shape: None }
}

impl At<'_> {
    pub fn through(self, layout: &Layout) -> At<'_> {
        At { shape: Some(Shape::Layout(layout)), ..self }
    }

    /// Exactly `len` bytes, whatever the size of the operation's buffers.
    pub fn bytes(self, len: usize) -> Self {
        Self { shape: Some(Shape::Bytes(len)), ..self }
    }
}

/// A window or a context. The `unsafe` calls below rely on a rule that the types do not enforce:
/// cases pass only views of the window's own fixture, which keeps them valid until it is freed.
/// The methods that wait use their caller's memory, which a failed wait gives back too.
pub(crate) trait Issue {
    fn access(&self) -> &Access;

    /// The displacement of `rank`'s first byte.
    fn base_of(&self, rank: usize) -> usize;

    fn target<'a>(&self, at: At<'a>, bytes: usize) -> Target<'a> {
        Target {
            rank: at.rank,
            disp: self.base_of(at.rank).wrapping_add(at.offset),
            shape: at.shape.unwrap_or(Shape::Bytes(bytes)),
        }
    }

    fn put(&self, from: View<'_>, to: At<'_>) -> Result<Request> {
        let to = self.target(to, from.shape().size());
        // SAFETY: the fixture keeps the view valid.
        unsafe { self.access().put(from.source(), to) }
    }

    fn put_notify(&self, from: View<'_>, to: At<'_>, counter: usize) -> Result<Request> {
        let to = self.target(to, from.shape().size());
        // SAFETY: the fixture keeps the view valid.
        unsafe { self.access().put_notify(from.source(), to, counter) }
    }

    fn get(&self, into: View<'_>, from: At<'_>) -> Result<Request> {
        let from = self.target(from, into.shape().size());
        // SAFETY: the fixture keeps the view valid.
        unsafe { self.access().get(into.sink(), from) }
    }

    fn accumulate(&self, from: View<'_>, to: At<'_>, op: Op, element: Element) -> Result<Request> {
        let to = self.target(to, from.shape().size());
        // SAFETY: the fixture keeps the view valid.
        unsafe { self.access().accumulate(from.source(), to, op, element) }
    }

    fn accumulate_notify(
        &self,
        from: View<'_>,
        to: At<'_>,
        op: Op,
        element: Element,
        counter: usize,
    ) -> Result<Request> {
        let (access, to) = (self.access(), self.target(to, from.shape().size()));
        // SAFETY: the fixture keeps the view valid.
        unsafe { access.accumulate_notify(from.source(), to, op, element, counter) }
    }

    fn get_accumulate(
        &self,
        from: View<'_>,
        old: View<'_>,
        to: At<'_>,
        op: Op,
        element: Element,
    ) -> Result<Request> {
        let (access, to) = (self.access(), self.target(to, old.shape().size()));
        // SAFETY: the fixture keeps the views valid.
        unsafe { access.get_accumulate(from.source(), old.sink(), to, op, element) }
    }

    fn fetch_and_op(
        &self,
        operand: View<'_>,
        old: View<'_>,
        to: At<'_>,
        op: Op,
        element: Element,
    ) -> Result<Request> {
        assert!(old.len() >= element.size() && (op == Op::NoOp || operand.len() >= element.size()));
        let (access, to) = (self.access(), self.target(to, element.size()));
        // SAFETY: the fixture keeps the views valid, and each holds an element.
        unsafe { access.fetch_and_op(operand.base(), old.base(), to.rank, to.disp, op, element) }
    }

    fn compare_and_swap(
        &self,
        [new, expected, old]: [View<'_>; 3],
        to: At<'_>,
        element: Element,
    ) -> Result<Request> {
        let [new, expected, old] = [new, expected, old].map(|view| {
            assert!(view.len() >= element.size());
            view.base()
        });
        let (access, to) = (self.access(), self.target(to, element.size()));
        // SAFETY: the fixture keeps the views valid, and each holds an element.
        unsafe { access.compare_and_swap(new, expected, old, to.rank, to.disp, element) }
    }

    /// Puts, and waits for local completion.
    fn write<T: Pod>(&self, values: &[T], to: At<'_>) -> Result<()> {
        let from = Source::bytes(values.as_ptr().cast(), size_of_val(values));
        let to = self.target(to, size_of_val(values));
        // SAFETY: the request completes before `values` is released.
        let request = unsafe { self.access().put(from, to) }?;
        self.access().wait_request(request)
    }

    /// Gets one value, and waits for it.
    fn read<T: Pod>(&self, from: At<'_>) -> Result<T> {
        let mut value = T::zeroed();
        let into = Sink::bytes((&raw mut value).cast(), size_of::<T>());
        // SAFETY: the request completes before `value` is used.
        let request = unsafe { self.access().get(into, self.target(from, size_of::<T>())) }?;
        self.access().wait_request(request)?;
        Ok(value)
    }

    /// Updates one element, and waits for its old value.
    fn fetch<T: Scalar>(&self, op: Op, mut operand: T, to: At<'_>) -> Result<T> {
        let mut old = T::zeroed();
        // SAFETY: the request completes before either value is used again.
        let [from, into] = [&mut operand, &mut old].map(|value| unsafe { view_of(value) });
        let request = self.fetch_and_op(from, into, to, op, T::ELEMENT)?;
        self.access().wait_request(request)?;
        Ok(old)
    }

    /// Compares and swaps, and waits for the old value.
    fn swap<T: Scalar>(&self, mut expected: T, mut new: T, to: At<'_>) -> Result<T> {
        let mut old = T::zeroed();
        // SAFETY: the request completes before any of the values is used again.
        let views = [&mut new, &mut expected, &mut old].map(|value| unsafe { view_of(value) });
        let request = self.compare_and_swap(views, to, T::ELEMENT)?;
        self.access().wait_request(request)?;
        Ok(old)
    }
}

/// # Safety
/// `value` is not used or moved while the view is.
unsafe fn view_of<T: Pod>(value: &mut T) -> View<'static> {
    // SAFETY: passed on to the caller.
    unsafe { View::new(std::ptr::from_mut(value).cast(), size_of::<T>()) }
}
