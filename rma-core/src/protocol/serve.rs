//! Serving an origin's records. Nothing in them is trusted: all is checked before a byte is touched.

use std::ops::Range;
use std::ptr::null_mut;

use bytemuck::{bytes_of, pod_read_unaligned, try_pod_read_unaligned};
use rma_data::{Run, Shape, Vectors};
use rma_fabric::Access;
use rma_shm::{Holder, Stripes};

use super::operation::address_bits;
use super::record::{Header, Kind, PLACE, Record};
use super::{Action, Exposure, Exposures, Memory, Site, Stream, blocks};
use crate::transport::{ChannelId, Switchboard};

impl Exposures {
    /// Does what a record asks, or tells its origin that it will not.
    #[inline(always)]
    pub(super) fn serve(&mut self, board: &mut Switchboard, origin: ChannelId, record: Record) {
        // Puts and gets are named here so that each is compiled for itself.
        let served = match record.header.kind {
            Kind::Put => self.operate(board, origin, record, Action::Put),
            Kind::Get => self.operate(board, origin, record, Action::Get),
            Kind::Puts | Kind::Gets | Kind::Accumulates => self.serve_series(board, origin, record),
            _ => match Action::from_header(&record.header) {
                Some(action) => self.operate(board, origin, record, action),
                None => self.manage(board, origin, &record),
            },
        };
        if served.is_none() {
            refuse(board, origin, record.header.ticket);
        }
    }

    #[inline(always)]
    fn operate(
        &mut self,
        board: &mut Switchboard,
        origin: ChannelId,
        record: Record,
        action: Action,
    ) -> Option<()> {
        let Header { slot, flag: words, ticket, .. } = record.header;
        let holder = self.holder();
        let window = self.windows.get_mut(slot as usize)?;
        if window.defers(origin, record) {
            return Some(());
        }
        let access = window.check(record, action)?;
        let site = own_site(access.address, self.presence.stripes(), holder, words);
        if !action.fetches() {
            // SAFETY: `check` vouches for the window's side, and there is no result.
            unsafe { access.apply(site, &mut []) };
            return Some(());
        }
        let (reply, size) = (Header { ticket, ..Header::new(Kind::Reply) }, access.size);
        // SAFETY: for both, `check` vouches for the window's side, and the result has the right size.
        unsafe {
            if size <= board.channel(origin).largest_batched() {
                reply.send_filled(
                    (board, origin),
                    size,
                    false,
                    #[inline(always)]
                    move |result| access.apply(site, result),
                );
            } else {
                if size > board.channel(origin).chunk_size {
                    return None;
                }
                reply.send_filled((board, origin), size, true, move |result| {
                    access.apply(site, result)
                });
            }
        }
        Some(())
    }

    /// The application's threads and the helper serve in turns, so they count as one.
    #[inline(always)]
    fn holder(&mut self) -> Holder {
        Holder::owner_of(self, self.pid)
    }

    #[inline(never)]
    fn serve_series(
        &mut self,
        board: &mut Switchboard,
        origin: ChannelId,
        record: Record,
    ) -> Option<()> {
        // Each action is compiled for itself, and so is the common size of one word.
        let to = (board, origin);
        match (Action::from_header(&record.header)?, record.header.size as usize) {
            (Action::Put, 8) => self.operate_in_series(to, record, Action::Put, 8),
            (Action::Get, 8) => self.operate_in_series(to, record, Action::Get, 8),
            (Action::Accumulate(how), 8) => {
                self.operate_in_series(to, record, Action::Accumulate(how), 8)
            }
            (action, size) => self.operate_in_series(to, record, action, size),
        }
    }

    #[inline(always)]
    fn operate_in_series(
        &mut self,
        (board, origin): (&mut Switchboard, ChannelId),
        record: Record,
        action: Action,
        size: usize,
    ) -> Option<()> {
        let (Header { slot, flag: words, ticket, .. }, holder) = (record.header, self.holder());
        let window = self.windows.get_mut(slot as usize)?;
        if window.defers(origin, record) {
            return Some(());
        }
        let base = window.description.memory.address;
        let items = record.body.chunks_exact(PLACE + action.operand_len(size));
        let is_whole = items.remainder().is_empty();
        let items = items.map(|item| {
            let (place, operand) = item.split_at(PLACE);
            (base.wrapping_add(pod_read_unaligned::<u64>(place) as usize), operand)
        });
        if !is_whole {
            return None;
        }
        let stripes = self.presence.stripes();
        let site = move |address| own_site(address, stripes, holder, words);
        if !action.fetches() {
            // Each stands for itself, as it would in a record of its own.
            let mut served = Some(());
            for (address, operand) in items {
                if window.admits(action, words, address, size) {
                    // SAFETY: the window admits it, and there is no result.
                    unsafe {
                        site(address).apply_bytes(action, operand.as_ptr(), null_mut(), size)
                    };
                } else {
                    served = None;
                }
            }
            return served;
        }
        let fetched = items.len() * size;
        if fetched > board.channel(origin).chunk_size
            || !items.clone().all(|(address, _)| window.admits(action, words, address, size))
        {
            return None;
        }
        let reply = Header { ticket, ..Header::new(Kind::Reply) };
        reply.send_filled((board, origin), fetched, false, |results| {
            for (index, (address, operand)) in items.enumerate() {
                let result = results.as_mut_ptr().wrapping_add(index * size);
                // SAFETY: the window admits each item, and the results have room for each.
                unsafe { site(address).apply_bytes(action, operand.as_ptr(), result, size) };
            }
        });
        Some(())
    }

    /// Serves a record that is no operation.
    #[inline(never)]
    fn manage(
        &mut self,
        board: &mut Switchboard,
        origin: ChannelId,
        record: &Record,
    ) -> Option<()> {
        let header = &record.header;
        let reply = Header { ticket: header.ticket, ..Header::new(Kind::Reply) };
        if header.kind == Kind::Describe {
            let window = &self.windows[*self.by_name.get(&header.at)? as usize];
            reply.send_with(board, origin, bytes_of(&window.description));
            return Some(());
        }
        let window = self.windows.get_mut(header.slot as usize)?;
        match header.kind {
            Kind::LookUp => {
                let memory = window.look_up(board, origin, header).unwrap_or_default();
                reply.send_with(board, origin, bytes_of(&memory));
            }
            _ if window.defers(origin, *record) => {}
            Kind::Echo => _ = reply.send(board, origin),
            Kind::Start => window.on_start(origin, header.at),
            Kind::Lock => self.on_lock(board, origin, header)?,
            Kind::Unlock => self.on_unlock(origin, header.slot)?,
            Kind::Assist => {
                let copied = window.assist(board, origin, record)?;
                reply.send_with(board, origin, &[copied.into()]);
            }
            Kind::Notify => window.control.notification(header.at as usize)?.increment(),
            Kind::Complete => {
                let neighbour =
                    Some(header.size as usize).filter(|&i| i < window.control.neighbours())?;
                let seat = window.control.seat(neighbour);
                seat.posted_by_message.announce(try_pod_read_unaligned(record.body).ok()?);
                seat.completed_by_message.announce(header.at);
            }
            _ => return None,
        }
        Some(())
    }
}

#[inline(always)]
fn own_site(address: usize, stripes: &Stripes, holder: Holder, words: bool) -> Site<'_> {
    let base = std::ptr::with_exposed_provenance_mut(address);
    Site {
        base,
        owner: address,
        stripes,
        holder,
        seat: None,
        vectors: Vectors::widest(),
        words,
        replies: true,
    }
}

#[cold]
fn refuse(board: &mut Switchboard, origin: ChannelId, ticket: u64) {
    let mark = Header { ticket, ..Header::new(Kind::Refuse) }.send(board, origin);
    board.channel(origin).precedes_answers = mark;
}

/// A record's access to a window, found to be in order.
#[derive(Clone, Copy)]
struct Checked<'a> {
    action: Action,
    address: usize,
    size: usize,
    /// Empty if the access is contiguous.
    runs: &'a [u8],
    operand: &'a [u8],
}

impl Checked<'_> {
    /// # Safety
    /// `site` is at `self.address`, and `result` has `self.size` bytes if the action fetches.
    #[inline(always)]
    unsafe fn apply(self, site: Site, result: &mut [u8]) {
        let Self { action, size, runs, operand, .. } = self;
        // SAFETY: the window stays valid while it is exposed, and `check` has measured the rest.
        unsafe {
            if runs.is_empty() {
                return site.apply_bytes(action, operand.as_ptr(), result.as_mut_ptr(), size);
            }
            let source = Stream::new(operand.as_ptr(), Shape::Bytes(operand.len()));
            let sink = Stream::new(result.as_mut_ptr(), Shape::Bytes(result.len()));
            site.apply_runs(action, read_runs(runs), source, sink);
        }
    }
}

fn read_runs(bytes: &[u8]) -> impl Iterator<Item = Run> {
    bytes.as_chunks::<{ size_of::<Run>() }>().0.iter().map(|run| pod_read_unaligned(run))
}

/// Whether a block of `len` bytes, whose address or stride has `bits`, suits an action.
#[inline(always)]
fn suits(action: Action, words: bool, bits: usize, len: usize) -> bool {
    len != 0 && action.is_whole(len) && (!words || (action.is_on_words() && bits.is_multiple_of(8)))
}

impl Exposure {
    #[inline(always)]
    fn check<'a>(
        &mut self,
        Record { header, body }: Record<'a>,
        action: Action,
    ) -> Option<Checked<'a>> {
        let size = header.size as usize;
        let (runs, operand) = body.split_at(body.len().checked_sub(action.operand_len(size))?);
        let address = self.description.memory.address.wrapping_add(header.at as usize);
        let fits = match runs.is_empty() {
            true => self.admits(action, header.flag, address, size),
            false => self.check_runs(action, header.flag, address, runs, size).is_some(),
        };
        fits.then_some(Checked { action, address, size, runs, operand })
    }

    /// Whether an action on one block is in order.
    #[inline(always)]
    fn admits(&mut self, action: Action, words: bool, address: usize, size: usize) -> bool {
        address.checked_add(size).is_some_and(|end| self.holds(address..end))
            && suits(action, words, address, size)
    }

    #[inline(never)]
    fn check_runs(
        &mut self,
        action: Action,
        words: bool,
        address: usize,
        runs: &[u8],
        size: usize,
    ) -> Option<()> {
        let mut total = 0usize;
        for run in read_runs(runs) {
            total = total
                .checked_add(run.len.checked_mul(run.count)?)
                .filter(|&total| total <= size)?;
            if !suits(action, words, address_bits(address, run), run.len)
                || !self.holds_run(address, run)?
            {
                return None;
            }
        }
        (total == size && !matches!(action, Action::CompareSwap(_))).then_some(())
    }

    #[inline(always)]
    fn holds(&mut self, range: Range<usize>) -> bool {
        let Memory { address, size, .. } = self.description.memory;
        match &mut self.regions {
            None => address <= range.start && range.end <= address + size,
            Some(regions) => regions.covers(range),
        }
    }

    fn holds_run(&mut self, address: usize, run: Run) -> Option<bool> {
        let span = run.checked_span()?;
        let first = address.wrapping_add_signed(span.start);
        if self.holds(first..first.checked_add(span.end.abs_diff(span.start))?) {
            return Some(true);
        }
        // The gaps between blocks need not be attached.
        let mut starts = blocks([run]).map(|(offset, _)| address.wrapping_add_signed(offset));
        Some(starts.all(|start| self.holds(start..start + run.len)))
    }

    fn assist(
        &mut self,
        board: &mut Switchboard,
        origin: ChannelId,
        Record { header, body }: &Record,
    ) -> Option<bool> {
        let (neighbour, theirs) =
            (board.channel(origin).neighbour()?, try_pod_read_unaligned(body).ok()?);
        let (address, len) = (
            self.description.memory.address.wrapping_add(header.at as usize),
            header.size as usize,
        );
        let own = self
            .holds(address..address.checked_add(len)?)
            .then(|| std::ptr::with_exposed_provenance_mut(address))?;
        // SAFETY: this side lies in the window, and the neighbour has offered the other.
        Some(unsafe {
            if header.flag {
                neighbour.write(own, theirs, len)
            } else {
                neighbour.read(own, theirs, len)
            }
        })
    }

    fn look_up(
        &mut self,
        board: &mut Switchboard,
        origin: ChannelId,
        header: &Header,
    ) -> Option<Memory> {
        let (_, region) = self.regions.as_mut()?.find(header.at as usize)?;
        let memory = region.memory;
        if board.channel(origin).is_on_node() {
            return Some(memory);
        }
        // The ticket's upper half names the route.
        let watcher = (origin, header.ticket & !u64::from(u32::MAX));
        if !region.watchers.contains(&watcher) {
            region.watchers.push(watcher);
        }
        if region.registration.is_none() && memory.size >= header.size as usize {
            // Not the cache's key for a whole segment: one that dies stops even a write under way.
            let endpoint = &board.network.as_ref()?.endpoint;
            // SAFETY: attached memory stays mapped until detaching has dropped the registration.
            let own = unsafe { endpoint.register(memory.base(), memory.size, Access::Remote) };
            // If it cannot be pinned, messages will do.
            region.registration = own.ok();
        }
        Some(
            region
                .registration
                .as_ref()
                .map_or(memory, |registration| memory.registered(registration)),
        )
    }
}
