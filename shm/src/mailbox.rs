//! A process's side of the node: the state that neighbours see, and the rings that they open.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::thread::futex;

use crate::arena::Arena;
use crate::door::{Address, Answer, Door};
use crate::segment::Segment;
use crate::slots::{Receiver, segment_size};
use crate::spin::SpinLock;
use crate::stripes::Stripes;
use crate::thread::spawn_service;

#[repr(C)]
struct Page {
    sleep: CachePadded<Sleep>,
    doorbell_rung: CachePadded<AtomicU32>,
    polls: CachePadded<AtomicU64>,
    stripes: Stripes,
}

#[repr(C)]
struct Sleep {
    sleepers: AtomicU32,
    wakings: AtomicU32,
}

/// What a process shows its neighbours: who sleeps there, and the locks over its memory.
pub struct Presence {
    page: Segment,
    doorbell: OwnedFd,
}

impl Presence {
    pub(crate) fn new(page: Segment, doorbell: OwnedFd) -> io::Result<Self> {
        page.range(0, size_of::<Page>()).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { page, doorbell })
    }

    #[inline]
    fn page(&self) -> &Page {
        // SAFETY: `new` checked the size, and a `Page` is atomics alone, valid with any bits.
        unsafe { self.page.base().cast().as_ref() }
    }

    /// The locks under which accumulates to this process's memory are applied.
    #[inline]
    pub fn stripes(&self) -> &Stripes {
        &self.page().stripes
    }

    /// Wakes the threads that [`doze`](Self::doze).
    ///
    /// There is no fence, so this may miss a thread that is just starting to doze. Its first nap
    /// is short for that reason.
    #[inline]
    pub fn wake(&self) {
        if self.page().sleep.sleepers.load(Ordering::Relaxed) != 0 {
            self.wake_sleepers();
        }
    }

    #[cold]
    fn wake_sleepers(&self) {
        let wakings = &self.page().sleep.wakings;
        // Pairs with the Acquire in `doze`.
        wakings.fetch_add(1, Ordering::Release);
        let _ = futex::wake(wakings, futex::Flags::empty(), i32::MAX as u32);
    }

    /// Calls `step` until it returns `None`, napping in between for as long as it says, or until
    /// woken.
    pub fn doze(&self, mut step: impl FnMut() -> Option<Duration>) {
        let sleep = &self.page().sleep;
        sleep.sleepers.fetch_add(1, Ordering::SeqCst);
        loop {
            let wakings = sleep.wakings.load(Ordering::Acquire);
            let Some(nap) = step() else { break };
            let nap = Timespec::try_from(nap).ok();
            let _ = futex::wait(&sleep.wakings, futex::Flags::empty(), wakings, nap.as_ref());
        }
        sleep.sleepers.fetch_sub(1, Ordering::Relaxed);
    }

    /// Wakes the helper thread, unless that is under way. It then sees all earlier stores.
    pub fn ring_doorbell(&self) {
        // Pairs with the swap in `await_doorbell`.
        if self.page().doorbell_rung.swap(1, Ordering::AcqRel) == 0 {
            let _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
        }
    }

    /// Sleeps until the doorbell rings, `other` is readable or `timeout` has passed. Returns
    /// whether `other` is readable.
    pub fn await_doorbell(&self, other: Option<RawFd>, timeout: Option<Duration>) -> bool {
        // SAFETY: polling only looks. A descriptor that has been closed meanwhile ends the sleep.
        let other = other.map(|file| unsafe { BorrowedFd::borrow_raw(file) });
        let doorbell = self.doorbell.as_fd();
        let mut watched = [doorbell, other.unwrap_or(doorbell)]
            .map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let _ = poll(&mut watched, timeout.as_ref());
        if !watched[0].revents().is_empty() {
            let _ = rustix::io::read(doorbell, &mut [0; 8]);
        }
        self.page().doorbell_rung.swap(0, Ordering::AcqRel);
        other.is_some() && !watched[1].revents().is_empty()
    }

    /// Records that a thread has begun or has stopped `polling`. One thread at a time calls it.
    #[inline]
    pub fn note_polling(&self, polling: bool) {
        self.page().polls.store((self.polls() | 1) + u64::from(!polling), Ordering::Relaxed);
    }

    /// A number that is odd while a thread polls, and grows each time that one has.
    #[inline]
    pub fn polls(&self) -> u64 {
        self.page().polls.load(Ordering::Relaxed)
    }

    /// Whether a thread is polling, or has since [`polls`](Self::polls) was `seen`, which it updates.
    #[inline]
    pub fn has_polled(&self, seen: &mut u64) -> bool {
        std::mem::replace(seen, self.polls()) != *seen || *seen % 2 == 1
    }
}

/// A ring that a neighbour has opened.
pub struct Arrival {
    /// What the neighbour said about itself.
    pub introduction: Vec<u8>,
    /// The reading end.
    pub receiver: Receiver,
}

/// Answers neighbours from a thread of its own, so that they never wait for the application.
pub struct Mailbox {
    porch: Arc<Porch>,
    presence: Arc<Presence>,
    porter: Option<JoinHandle<()>>,
}

struct Porch {
    door: Door,
    arrivals: SpinLock<Vec<Arrival>>,
    has_arrivals: AtomicBool,
    closed: AtomicBool,
}

impl Mailbox {
    /// Starts offering `arena` to neighbours.
    pub fn open(arena: Arc<Arena>) -> io::Result<Self> {
        let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let presence = Arc::new(Presence::new(arena.segment(size_of::<Page>())?, doorbell)?);
        let porch = Arc::new(Porch {
            door: Door::open()?,
            arrivals: SpinLock::default(),
            has_arrivals: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        });
        let (served, shown) = (porch.clone(), presence.clone());
        let porter = spawn_service("rma-door", move || served.serve(&arena, &shown))?;
        Ok(Self { porch, presence, porter: Some(porter) })
    }

    /// What a neighbour needs to visit.
    pub fn address(&self) -> Address {
        self.porch.door.address
    }

    /// This process's presence.
    #[inline]
    pub fn presence(&self) -> &Arc<Presence> {
        &self.presence
    }

    /// Whether [`take_arrivals`](Self::take_arrivals) has anything.
    #[inline]
    pub fn has_arrivals(&self) -> bool {
        self.porch.has_arrivals.load(Ordering::Relaxed)
    }

    /// The rings opened since the last call.
    pub fn take_arrivals(&self) -> Vec<Arrival> {
        let mut arrivals = self.porch.arrivals.lock();
        self.porch.has_arrivals.store(false, Ordering::Relaxed);
        std::mem::take(&mut arrivals)
    }
}

impl Porch {
    fn serve(&self, arena: &Arena, presence: &Presence) {
        let files = [arena.file().as_fd(), presence.doorbell.as_fd()];
        while !self.closed.load(Ordering::Relaxed) {
            self.door.serve(&files, |capacity, introduction| match capacity {
                0 => Answer { extent: presence.page.extent(), error: 0 },
                _ => self.admit(arena, capacity, introduction).unwrap_or_else(|error| Answer {
                    error: error.raw_os_error().unwrap_or(libc::ENOMEM).into(),
                    ..Answer::default()
                }),
            });
        }
    }

    /// The ring lies with its reader, so that it outlives a writer that has said its last word.
    fn admit(&self, arena: &Arena, capacity: usize, introduction: &[u8]) -> io::Result<Answer> {
        let segment = arena.segment(segment_size(capacity.min(1 << 30)))?;
        let extent = segment.extent();
        let receiver = Receiver::new(segment, capacity)?;
        let mut arrivals = self.arrivals.lock();
        arrivals.push(Arrival { introduction: introduction.to_vec(), receiver });
        self.has_arrivals.store(true, Ordering::Relaxed);
        Ok(Answer { extent, error: 0 })
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        self.porch.closed.store(true, Ordering::Relaxed);
        self.porch.door.close();
        if let Some(porter) = self.porter.take() {
            let _ = porter.join();
        }
    }
}
