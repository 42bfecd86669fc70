//! A window with the buffers to exercise it, and safe calls on them that cost nothing extra.
//!
//! Bounds are checked when a [`Transfer`] is prepared, outside the timed loop. The buffers are
//! never lent out as references, and are freed only after the window, so an operation that is
//! still in flight can harm nothing.

use std::mem::ManuallyDrop;

use anyhow::Result;
use clap::ValueEnum;
use rma_core::raw::{Access, Assert, Hints, LockMode, Request, Sink, Source, Target, Window};
use rma_core::{Element, Layout, Op, Shape, Team};
use serde::{Deserialize, Serialize};

use crate::buffer::{Buffer, Bytes, PAGE};
use crate::timing::{Trial, repeat};

/// How a window gets its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Flavor {
    /// Allocated with the window.
    Allocate,
    /// Created over memory from malloc.
    Create,
    /// Dynamic, with memory from malloc attached.
    Dynamic,
    /// Allocated as a shared window.
    Shared,
    /// Created over memory from the engine's allocator.
    CreateMapped,
    /// Dynamic, with memory from the engine's allocator attached.
    DynamicMapped,
}

/// A window, a buffer to send from and a buffer to fetch into, all of one size.
pub struct Rig {
    pub window: Window,
    /// The next rank, which this one accesses unless told otherwise.
    pub peer: usize,
    len: usize,
    /// Where each rank's memory starts: 0 unless the window is dynamic.
    starts: Vec<u64>,
    /// Leaked unless the rig is closed, since the engine may still be using them.
    buffers: ManuallyDrop<Buffers>,
}

struct Buffers {
    source: Buffer,
    sink: Buffer,
    exposed: Option<Buffer>,
}

// SAFETY: the window is `Sync`, and the buffers are reached only as `Bytes`.
unsafe impl Sync for Rig {}

impl Rig {
    /// Collective.
    pub fn open(team: &Team, flavor: Flavor, len: usize, hints: Hints) -> Result<Self> {
        // Room for compare-and-swap's second operand, and for validation's guard bytes.
        let len = len.saturating_add(PAGE);
        let exposed = match flavor {
            Flavor::Allocate | Flavor::Shared => None,
            Flavor::Create | Flavor::Dynamic => Some(Buffer::new(len, None)?),
            Flavor::CreateMapped | Flavor::DynamicMapped => {
                Some(Buffer::new(len, Some(team.runtime()))?)
            }
        };
        let (source, sink) = (Buffer::new(len, None)?, Buffer::new(len, None)?);
        let buffers = ManuallyDrop::new(Buffers { source, sink, exposed });
        let base = buffers.exposed.as_ref().map_or(std::ptr::null_mut(), |b| b.bytes().base());
        let hints = Hints { alignment: PAGE, noncontiguous: true, ..hints };
        let (window, start) = match flavor {
            Flavor::Allocate => (Window::allocate(team, len, 1, hints)?, 0),
            Flavor::Shared => (Window::allocate_shared(team, len, 1, hints)?, 0),
            Flavor::Create | Flavor::CreateMapped => {
                // SAFETY: `exposed` holds `len` bytes and is freed only after the window.
                (unsafe { Window::create(team, base, len, 1, hints) }?, 0)
            }
            Flavor::Dynamic | Flavor::DynamicMapped => {
                let window = Window::dynamic(team, hints)?;
                // SAFETY: as above.
                unsafe { window.attach(base, len) }?;
                (window, base as u64)
            }
        };
        let starts = team.allgather(&[start])?;
        let rig = Self { window, peer: (team.rank() + 1) % team.size(), len, starts, buffers };
        rig.exposed().clear();
        team.barrier()?;
        Ok(rig)
    }

    /// Opens a rig, lends it to `body` and closes it. Collective.
    pub fn with<T>(
        team: &Team,
        flavor: Flavor,
        len: usize,
        body: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let rig = Self::open(team, flavor, len, Hints::default())?;
        let value = body(&rig)?;
        rig.close()?;
        Ok(value)
    }

    /// Frees the window, then its buffers. Collective.
    pub fn close(self) -> Result<()> {
        self.window.free().map_err(|(_, error)| error)?;
        drop(ManuallyDrop::into_inner(self.buffers));
        Ok(())
    }

    pub fn team(&self) -> &Team {
        self.window.team()
    }

    pub fn source(&self) -> Bytes<'_> {
        self.buffers.source.bytes()
    }

    pub fn sink(&self) -> Bytes<'_> {
        self.buffers.sink.bytes()
    }

    /// This rank's part of the window.
    pub fn exposed(&self) -> Bytes<'_> {
        match &self.buffers.exposed {
            Some(buffer) => buffer.bytes(),
            // SAFETY: the window is as large as the source, and lives as long.
            None => unsafe { self.source().at(self.window.base()) },
        }
    }

    /// The peer's part of the window, if it can be loaded and stored.
    pub fn mapped(&self) -> Result<Option<Bytes<'_>>> {
        if self.buffers.exposed.is_some() {
            return Ok(None);
        }
        let share = self.window.shared_query(self.peer)?;
        // SAFETY: as in `exposed`, since all ranks ask for one size.
        Ok(share.map(|share| unsafe { self.source().at(share.base) }))
    }

    /// Runs `body`, which may load and store the window, while no rank accesses it. Collective.
    pub fn locally<T>(&self, body: impl FnOnce() -> T) -> Result<T> {
        let team = self.team();
        team.barrier()?;
        self.window.lock(team.rank(), LockMode::Exclusive, Assert::empty())?;
        let value = body();
        self.window.unlock(team.rank())?;
        team.barrier()?;
        Ok(value)
    }

    /// Runs `body` inside a lock-all epoch. Collective.
    pub fn locked<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        self.window.lock_all(Assert::empty())?;
        let value = body()?;
        self.window.unlock_all()?;
        self.team().barrier()?;
        Ok(value)
    }

    /// An offset past the length asked for, at which a word of each buffer is free for any use.
    pub fn spare(&self) -> usize {
        (self.len - PAGE / 2).next_multiple_of(64)
    }

    /// Attaches the start of the sink to a dynamic window, and detaches it again.
    pub fn attach_and_detach(&self, len: usize) -> rma_core::Result<()> {
        let region = self.sink().part(0, len);
        // SAFETY: the sink outlives the window.
        unsafe { self.window.attach(region.base(), len) }?;
        self.window.detach(region.base())
    }

    /// `len` contiguous bytes at the start of the buffers and of the peer's memory.
    pub fn contiguous(&self, len: usize) -> Transfer<'_> {
        self.transfer(len, len)
    }

    /// The bytes of `local` in the buffers, and those of `remote` in the peer's memory.
    pub fn transfer<'a, L: Extent<'a>, R: Extent<'a>>(
        &'a self,
        local: L,
        remote: R,
    ) -> Transfer<'a, L, R> {
        let span = local.shape().span();
        let end = span.end as usize + 2 * LARGEST_ELEMENT;
        assert!(span.start >= 0 && end <= self.len, "outside the buffers");
        Transfer {
            access: &self.window,
            starts: &self.starts,
            source: self.source().base(),
            sink: self.sink().base(),
            slack: self.len - end,
            rank: self.peer,
            disp: self.starts[self.peer] as usize,
            local,
            remote,
        }
    }
}

const LARGEST_ELEMENT: usize = 32;

/// A byte count or a layout, told apart at compile time as they are in an application.
pub trait Extent<'a>: Copy {
    fn shape(self) -> Shape<'a>;
}

impl<'a> Extent<'a> for usize {
    #[inline(always)]
    fn shape(self) -> Shape<'a> {
        Shape::Bytes(self)
    }
}

impl<'a> Extent<'a> for &'a Layout {
    #[inline(always)]
    fn shape(self) -> Shape<'a> {
        Shape::Layout(self)
    }
}

/// The arguments of an operation, known to lie within a rig's buffers.
#[derive(Clone, Copy)]
pub struct Transfer<'a, L = usize, R = usize> {
    access: &'a Access,
    starts: &'a [u64],
    source: *mut u8,
    sink: *mut u8,
    /// How much further into the buffers the transfer may be shifted.
    slack: usize,
    rank: usize,
    disp: usize,
    local: L,
    remote: R,
}

type Issued = rma_core::Result<Request>;

impl<'a, L: Extent<'a>, R: Extent<'a>> Transfer<'a, L, R> {
    /// The same, `local` bytes further into the buffers and `remote` further into the window.
    #[inline(always)]
    pub fn shifted(mut self, local: usize, remote: usize) -> Self {
        self.slack = self.slack.checked_sub(local).expect("within the buffers");
        self.source = self.source.wrapping_add(local);
        self.sink = self.sink.wrapping_add(local);
        self.disp += remote;
        self
    }

    /// The same, at the start of another rank's memory.
    pub fn to(self, rank: usize) -> Self {
        Self { rank, disp: self.starts[rank] as usize, ..self }
    }

    /// The same, issued through a context of the rig's window.
    pub fn through(self, access: &'a Access) -> Self {
        Self { access, ..self }
    }

    /// Issues `count` transfers that lie `stride` bytes apart on both sides.
    #[inline(always)]
    pub fn burst(
        self,
        count: usize,
        stride: usize,
        mut issue: impl FnMut(Self) -> Issued,
    ) -> rma_core::Result<()> {
        for index in 0..count {
            issue(self.shifted(index * stride, index * stride))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn source(self) -> Source<'a> {
        Source { base: self.source, shape: self.local.shape() }
    }

    #[inline(always)]
    fn sink(self) -> Sink<'a> {
        Sink { base: self.sink, shape: self.local.shape() }
    }

    #[inline(always)]
    fn target(self) -> Target<'a> {
        Target { rank: self.rank, disp: self.disp, shape: self.remote.shape() }
    }

    #[inline(always)]
    pub fn put(self) -> Issued {
        // SAFETY: the shape lies within buffers that outlive the window.
        unsafe { self.access.put(self.source(), self.target()) }
    }

    #[inline(always)]
    pub fn put_notify(self, counter: usize) -> Issued {
        // SAFETY: as in `put`.
        unsafe { self.access.put_notify(self.source(), self.target(), counter) }
    }

    #[inline(always)]
    pub fn get(self) -> Issued {
        // SAFETY: as in `put`.
        unsafe { self.access.get(self.sink(), self.target()) }
    }

    #[inline(always)]
    pub fn accumulate(self, op: Op, element: Element) -> Issued {
        // SAFETY: as in `put`.
        unsafe { self.access.accumulate(self.source(), self.target(), op, element) }
    }

    #[inline(always)]
    pub fn add_notify(self, element: Element, counter: usize) -> Issued {
        let (source, target) = (self.source(), self.target());
        // SAFETY: as in `put`.
        unsafe { self.access.accumulate_notify(source, target, Op::Sum, element, counter) }
    }

    #[inline(always)]
    pub fn get_accumulate(self, op: Op, element: Element) -> Issued {
        let (source, sink) = (self.source(), self.sink());
        // SAFETY: as in `put`.
        unsafe { self.access.get_accumulate(source, sink, self.target(), op, element) }
    }

    #[inline(always)]
    pub fn fetch_and_op(self, op: Op, element: Element) -> Issued {
        let (operand, result) = (self.source, self.sink);
        // SAFETY: both buffers have room for two elements beyond the shape.
        unsafe { self.access.fetch_and_op(operand, result, self.rank, self.disp, op, element) }
    }

    /// Stores the source's first element if the target equals its second.
    #[inline(always)]
    pub fn compare_and_swap(self, element: Element) -> Issued {
        let (new, result) = (self.source, self.sink);
        let expected = new.wrapping_add(element.size());
        // SAFETY: as in `fetch_and_op`.
        unsafe {
            self.access.compare_and_swap(new, expected, result, self.rank, self.disp, element)
        }
    }

    #[inline(always)]
    pub fn flush(self) -> rma_core::Result<()> {
        self.access.flush(self.rank)
    }

    /// A trial whose step is `issue`, then a flush.
    pub fn flushed<T>(self, mut issue: impl FnMut(Self) -> rma_core::Result<T> + 'a) -> Trial<'a>
    where
        Self: 'a,
    {
        repeat(move || {
            issue(self)?;
            self.flush()
        })
    }
}
