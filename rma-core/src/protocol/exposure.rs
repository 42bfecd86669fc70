//! The target's side of its windows: which there are, and who holds or awaits their locks and posts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::bytes_of;
use foldhash::HashMap;
use rma_shm::{LockMode, Presence, Turn};
use slab::Slab;

use super::record::{Header, Kind, Record};
use super::{Control, Description, Memory};
use crate::registration::{RegionTable, Registration};
use crate::transport::{ChannelId, Switchboard};

/// How long a contender for a lock stands back for others.
const PATIENCE: Duration = Duration::from_millis(1);

/// The turn of a contender that has waited since `since`.
pub(crate) fn turn_after(since: Instant) -> Turn {
    if since.elapsed() < PATIENCE { Turn::Fresh } else { Turn::Overdue }
}

/// A region of a dynamic window.
pub(crate) struct Attached {
    pub memory: Memory,
    /// Made when an origin first wants a key.
    pub registration: Option<Registration>,
    /// The routes on other nodes that have looked it up.
    pub watchers: Vec<(ChannelId, u64)>,
}

/// A lock request from another node, and the records that have come behind it.
struct Waiter {
    origin: ChannelId,
    ticket: u64,
    mode: LockMode,
    since: Instant,
    deferred: Vec<u8>,
}

/// One window, as its owner serves it.
pub(crate) struct Exposure {
    name: u64,
    pub description: Description,
    pub(super) control: Control,
    /// `None` unless the window is dynamic.
    pub regions: Option<RegionTable<Attached>>,
    /// The processes that take the lock without asking.
    neighbours: Arc<[u32]>,
    holders: HashMap<ChannelId, LockMode>,
    waiters: VecDeque<Waiter>,
    /// How many exposure epochs have been opened to each origin that can start early.
    posts: HashMap<ChannelId, u64>,
    /// The records of those that are waiting for the next.
    early: HashMap<ChannelId, Vec<u8>>,
    /// The mappings and key of a window that has outlived its handle.
    pub remains: Option<Box<dyn Send>>,
}

impl Exposure {
    pub fn new(
        name: u64,
        description: Description,
        control: Control,
        dynamic: bool,
        neighbours: Arc<[u32]>,
    ) -> Self {
        Self {
            name,
            description,
            control,
            regions: dynamic.then(RegionTable::default),
            neighbours,
            holders: HashMap::default(),
            waiters: VecDeque::new(),
            posts: HashMap::default(),
            early: HashMap::default(),
            remains: None,
        }
    }

    /// Keeps a record if its origin is waiting for the lock or a post. It is acknowledged all the same, so
    /// that it holds no credit and blocks no other window.
    #[inline(always)]
    pub(super) fn defers(&mut self, origin: ChannelId, Record { header, body }: Record) -> bool {
        if self.waiters.is_empty() && self.early.is_empty() {
            return false;
        }
        let waiter = self.waiters.iter_mut().find(|waiter| waiter.origin == origin);
        let deferred = waiter.map(|waiter| &mut waiter.deferred).or(self.early.get_mut(&origin));
        deferred
            .map(|deferred| [bytes_of(&header), body].map(|part| deferred.extend_from_slice(part)))
            .is_some()
    }

    pub(super) fn on_start(&mut self, origin: ChannelId, epoch: u64) {
        if self.posts.get(&origin).is_none_or(|&posts| posts < epoch) {
            self.early.insert(origin, Vec::new());
        }
    }

    /// Returns whether the lock was granted at once.
    fn on_lock(&mut self, origin: ChannelId, ticket: u64, mode: LockMode) -> bool {
        let granted = self.control.lock().try_lock(mode, Turn::Fresh);
        if granted {
            self.holders.insert(origin, mode);
        } else {
            self.waiters.push_back(Waiter {
                origin,
                ticket,
                mode,
                since: Instant::now(),
                deferred: Vec::new(),
            });
        }
        granted
    }

    /// The first waiter that can have the lock now, which it then holds.
    fn next_holder(&mut self) -> Option<Waiter> {
        // The head of the queue counts as overdue, so that neighbours say when they unlock.
        let turn = |index, since| if index == 0 { Turn::Overdue } else { turn_after(since) };
        let lock = self.control.lock();
        let index = (self.waiters.iter().enumerate())
            .position(|(index, waiter)| lock.try_lock(waiter.mode, turn(index, waiter.since)))?;
        let waiter = self.waiters.remove(index)?;
        self.holders.insert(waiter.origin, waiter.mode);
        Some(waiter)
    }
}

/// All the windows that an engine serves.
pub(crate) struct Exposures {
    pub(super) windows: Slab<Exposure>,
    pub(super) by_name: HashMap<u64, u32>,
    /// Windows with waiters.
    contended: Vec<u32>,
    pub(super) presence: Arc<Presence>,
    pub(super) pid: u32,
}

impl Exposures {
    pub(super) fn new(presence: Arc<Presence>) -> Self {
        Self {
            windows: Slab::new(),
            by_name: HashMap::default(),
            contended: Vec::new(),
            presence,
            pid: std::process::id(),
        }
    }

    /// Starts serving a window, and returns its description with the slot filled in.
    pub fn open(&mut self, mut exposure: Exposure) -> Description {
        exposure.description.slot = self.windows.vacant_key() as u32;
        let description = exposure.description;
        self.by_name.insert(exposure.name, description.slot);
        self.windows.insert(exposure);
        description
    }

    pub fn close(&mut self, slot: u32) {
        self.by_name.remove(&self.windows.remove(slot as usize).name);
        self.contended.retain(|&other| other != slot);
    }

    pub fn get(&mut self, slot: u32) -> &mut Exposure {
        &mut self.windows[slot as usize]
    }

    pub(super) fn on_lock(
        &mut self,
        board: &mut Switchboard,
        origin: ChannelId,
        header: &Header,
    ) -> Option<()> {
        let window = self.windows.get_mut(header.slot as usize)?;
        let mode = if header.flag { LockMode::Exclusive } else { LockMode::Shared };
        if window.holders.contains_key(&origin) {
            return None;
        } else if window.on_lock(origin, header.ticket, mode) {
            Header { ticket: header.ticket, ..Header::new(Kind::Grant) }.send(board, origin);
        } else if !self.contended.contains(&header.slot) {
            self.contended.push(header.slot);
        }
        Some(())
    }

    pub(super) fn on_unlock(&mut self, origin: ChannelId, slot: u32) -> Option<()> {
        let window = self.windows.get_mut(slot as usize)?;
        if window.control.lock().unlock(window.holders.remove(&origin)?) {
            self.presence.wake();
        }
        Some(())
    }

    #[inline]
    pub fn is_contended(&self) -> bool {
        !self.contended.is_empty()
    }

    /// Grants the locks that have come free, and returns whether there were any.
    pub fn grant_locks(&mut self, board: &mut Switchboard) -> bool {
        let (mut contended, mut granted) = (std::mem::take(&mut self.contended), false);
        contended.retain(|&slot| {
            while let Some(waiter) = self.get(slot).next_holder() {
                self.serve_deferred(board, waiter.origin, &waiter.deferred);
                // The grant comes last, since it tells the origin that those records are applied.
                Header { ticket: waiter.ticket, ..Header::new(Kind::Grant) }
                    .send(board, waiter.origin);
                granted = true;
            }
            !self.get(slot).waiters.is_empty()
        });
        self.contended.append(&mut contended);
        granted
    }

    /// Opens exposure epoch number `epoch` to an origin. Returns whether it was waiting for that.
    #[inline]
    pub fn post(
        &mut self,
        board: &mut Switchboard,
        origin: ChannelId,
        slot: u32,
        epoch: u64,
    ) -> bool {
        let window = self.get(slot);
        window.posts.insert(origin, epoch);
        let deferred = window.early.remove(&origin);
        deferred.map(|deferred| self.serve_deferred(board, origin, &deferred)).is_some()
    }

    #[inline(never)]
    fn serve_deferred(&mut self, board: &mut Switchboard, origin: ChannelId, mut records: &[u8]) {
        while let Some(record) = Record::take(&mut records) {
            self.serve(board, origin, record);
        }
    }

    /// Whoever may hold a lock that somebody has long waited for: the channels to those on other
    /// nodes, and the neighbours' processes.
    pub fn possible_holders(&self) -> (Vec<ChannelId>, Vec<u32>) {
        let windows = self.windows.iter().map(|(_, window)| window);
        let (mut far, mut near) = (Vec::new(), Vec::new());
        for window in windows.filter(|window| window.control.lock().is_wanted()) {
            far.extend(window.holders.keys());
            near.extend(window.neighbours.iter());
        }
        (far, near)
    }
}
