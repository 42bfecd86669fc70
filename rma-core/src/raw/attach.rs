//! Attaching memory to a dynamic window, and detaching it. Both are local calls.

use std::sync::atomic::Ordering;

use rma_shm::Holder;

use super::Window;
use super::create::describe;
use crate::engine::{Blame, State, Wait};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::Attached;
use crate::protocol::record::{Header, Kind};
use crate::registration::RegionTable;

impl Window {
    /// Opens the `size` bytes at `base` to origins, who use their address as displacement.
    ///
    /// # Safety
    /// The memory stays valid for reads and writes by any rank until [`detach`](Self::detach) or
    /// [`free`](Self::free) has succeeded.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        let memory = describe(self.team(), base, size)?;
        let range = memory.address..memory.address + size;
        let attached = Attached { memory, registration: None, watchers: Vec::new() };
        self.regions(&mut self.part.engine().lock())?.insert(range.clone(), attached).map_err(
            |other| {
                attach_error(format!("addresses {range:#x?} overlap those attached at {other:#x?}"))
            },
        )?;
        self.part.unmapped_regions.fetch_add(usize::from(!memory.is_mappable()), Ordering::Relaxed);
        Ok(())
    }

    /// Closes the region that was attached at `base`. On return no origin reaches it. An empty
    /// region goes before another at its address.
    ///
    /// As in MPI, origins should have completed their operations on it. One that is still under way
    /// may be refused, and if an adapter does that, the origin loses its connection to this rank.
    pub fn detach(&self, base: *mut u8) -> Result<()> {
        let (engine, control) = (self.part.engine(), &self.part.control);
        let mut state = engine.lock();
        let region = self.regions(&mut state)?.remove(base.addr());
        let region =
            region.ok_or_else(|| attach_error(format!("no region is attached at {base:p}")))?;
        self.part
            .unmapped_regions
            .fetch_sub(usize::from(!region.memory.is_mappable()), Ordering::Relaxed);
        if region.memory.size == 0 {
            // No origin knows of it, so their caches may stay.
            return Ok(());
        }
        control.generation().increment();
        let revoke = |&(channel, ticket)| {
            let mark =
                Header { ticket, ..Header::new(Kind::Revoke) }.send(&mut state.board, channel);
            state.board.request_acknowledgement(channel, mark);
            (channel, mark)
        };
        let revocations: Vec<_> = region.watchers.iter().map(revoke).collect();
        drop(state);
        control.gates().iter().for_each(|gate| drop(gate.close(Holder::thread(self.pid))));
        // The region's key dies with `region`, once nobody would use it.
        revocations.into_iter().try_for_each(|(channel, mark)| {
            let watcher = engine.lock().board.channel(channel).process;
            let from = engine
                .commons
                .directory
                .index_of(watcher)
                .and_then(|it| self.team().group().rank_of(it));
            let wait = Wait {
                what: "the revocation of a region",
                scope: &self.access,
                from,
                blame: Blame::Team,
            };
            engine.wait_for(&wait, |state| {
                state.board.channel(channel).has_applied(mark).then_some(())
            })
        })
    }

    fn regions<'a>(&self, state: &'a mut State) -> Result<&'a mut RegionTable<Attached>> {
        let regions = state.protocols.exposures.get(self.part.description.slot).regions.as_mut();
        regions.ok_or_else(|| {
            ErrorKind::Flavor("only a dynamic window has attached memory".into()).into()
        })
    }
}

fn attach_error(message: String) -> Error {
    ErrorKind::Attach(message).into()
}
