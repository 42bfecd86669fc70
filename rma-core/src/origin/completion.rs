//! Flushing a route, ordering it, and the records that end or follow its operations.

use std::sync::atomic::Ordering;

use rma_fabric::Flush;
use rma_shm::Answer;

use super::Lane;
use crate::engine::State;
use crate::error::Result;
use crate::protocol::record::{HEADER, Header, Kind};
use crate::protocol::{Goal, Pending, Route, Setbacks};
use crate::transport::Switchboard;

impl Route {
    /// Starts whatever makes earlier writes visible. Gives `None` if there is no room for that yet.
    #[inline]
    fn seal_writes(&mut self, board: &mut Switchboard) -> Option<()> {
        if !self.unflushed {
            return Some(());
        }
        match board.network.as_ref()?.limits().flush {
            Flush::Completion => {}
            Flush::Message => self.updated = Header::new(Kind::Nothing).send(board, self.channel),
            Flush::ReadBack => self.read_back(board)?,
        }
        self.unflushed = false;
        Some(())
    }

    /// Sets everything issued so far on its way, and says what to wait for.
    #[inline]
    pub(super) fn begin_flush(&mut self, board: &mut Switchboard) -> Option<Goal> {
        // An acknowledgement may overtake a refusal, and a reply does not.
        let needs_echo = self.echoed.is_some_and(|echoed| echoed < self.updated);
        self.seal_writes(board)?;
        if needs_echo {
            Header { ticket: self.next_ticket(), ..self.header(Kind::Echo) }
                .send(board, self.channel);
            self.push(Pending::reply(std::ptr::null_mut(), 0), false);
        }
        self.echoed = self.echoed.and(Some(self.updated));
        board.request_acknowledgement(self.channel, self.updated);
        self.hurry(board);
        Some(Goal { issued: self.issued(), mark: self.updated })
    }

    /// Sends the batch, for a caller that is about to wait for it.
    #[inline]
    fn hurry(&self, board: &mut Switchboard) {
        if board.channel(self.channel).has_unsent()
            && HEADER + self.reply_bytes <= size_of::<Answer>()
        {
            board.expect_wait(self.channel);
        }
        board.pump(self.channel);
    }

    /// Whether a message or write issued now could overtake work on the fabric.
    #[inline]
    fn could_be_overtaken(&self, board: &Switchboard) -> bool {
        let has_writes = self.transfers > 0 || self.unflushed;
        let keeps_order =
            || board.network.as_ref().is_some_and(|network| network.limits().orders_writes);
        self.fetching_transfers > 0 || (has_writes && !keeps_order())
    }

    /// Whether the entries up to `entry` have retired. Until then it hurries them.
    #[inline]
    fn retires(&mut self, board: &mut Switchboard, entry: u64) -> bool {
        if self.retired < entry {
            self.hurry(board);
        }
        self.retired >= entry
    }
}

impl Lane<'_> {
    /// Starts a flush without waiting, so that those of many targets overlap.
    pub fn begin_flush(&self) {
        let state = &mut *self.engine.lock();
        state.protocols.routes[self.route].begin_flush(&mut state.board);
    }

    /// Waits until every operation issued so far is complete and visible at the target.
    #[inline]
    pub fn flush(&self) -> Result<()> {
        self.drain(Setbacks::report)
    }

    /// A flush that the program has not asked for. It leaves any refusal to the next one.
    pub fn settle(&self) -> Result<()> {
        self.drain(|setbacks| setbacks.check_not_lost())
    }

    #[inline(always)]
    fn drain(&self, report: impl Fn(&mut Setbacks) -> Result<()>) -> Result<()> {
        let mut begun = None;
        self.wait_for("the lock or the completion of operations", |route, board| {
            if begun.is_none() {
                begun = route.begin_flush(board);
            }
            let goal = begun.filter(|&goal| route.has_reached(board, goal))?;
            // Other threads may have issued more meanwhile.
            if (route.issued(), route.updated) == (goal.issued, goal.mark)
                && !route.unflushed
                && !route.setbacks.has_news()
            {
                // Pairs with the Acquire in `Link::is_busy`.
                self.busy.store(false, Ordering::Release);
            }
            Some(report(&mut route.setbacks))
        })?
    }

    /// As [`flush`](Self::flush), and also until no record that names the window is under way.
    pub fn flush_for_good(&self) -> Result<()> {
        self.in_order(|route, _| route.updated = route.updated.max(route.unlocked))?;
        self.flush()
    }

    /// Waits until no operation issued so far uses the caller's memory.
    #[inline]
    pub fn flush_local(&self) -> Result<()> {
        self.release_buffers(Setbacks::report_locally)
    }

    /// As [`flush_local`](Self::flush_local), for the end of an epoch that does not wait for the
    /// target. It reports any refusal that has come by now.
    #[inline]
    pub fn finish_locally(&self) -> Result<()> {
        self.release_buffers(Setbacks::report)
    }

    #[inline(always)]
    fn release_buffers(&self, report: impl Fn(&mut Setbacks) -> Result<()>) -> Result<()> {
        let mut goal = None;
        self.wait_for("the completion of operations", |route, board| {
            route
                .retires(board, *goal.get_or_insert(route.borrowing))
                .then(|| report(&mut route.setbacks))
        })?
    }

    /// Waits until all that was fetched by message is in its buffer.
    #[inline]
    pub fn await_replies(&self) -> Result<()> {
        self.wait_for("the completion of operations", |route, board| match route.reply_bytes {
            0 => Some(Ok(())),
            _ => route.retires(board, route.issued()).then(|| route.setbacks.check_not_lost()),
        })?
    }

    /// Waits until the pending entries up to `entry` have retired.
    pub fn await_entry(&self, entry: u64) -> Result<()> {
        self.wait_for("the completion of a request", |route, board| {
            route
                .retires(board, entry.min(route.issued()))
                .then(|| route.setbacks.check_entry(entry))
        })?
    }

    /// Whether [`await_entry`](Self::await_entry) would return at once.
    pub fn has_retired(&self, entry: u64) -> bool {
        self.is_over(&mut self.engine.lock(), entry)
    }

    /// As [`has_retired`](Self::has_retired), under the lock.
    pub fn is_over(&self, state: &mut State, entry: u64) -> bool {
        let route = &state.protocols.routes[self.route];
        route.retired >= entry.min(route.issued())
            || state.board.channel(route.channel).lost.is_some()
    }

    /// Runs `then` once nothing that it sends can take effect before the operations issued so far.
    /// That takes a round trip only if the fabric has work that it does not keep in order.
    #[inline]
    pub(super) fn in_order(&self, then: impl FnOnce(&mut Route, &mut Switchboard)) -> Result<()> {
        let mut state = self.engine.lock();
        let State { protocols, board, .. } = &mut *state;
        if protocols.routes[self.route].could_be_overtaken(board) {
            drop(state);
            self.settle()?;
            state = self.engine.lock();
        }
        let state = &mut *state;
        let route = &mut state.protocols.routes[self.route];
        then(route, &mut state.board);
        self.review_injection(route, &mut state.board);
        self.engine.keep_ticking(state);
        Ok(())
    }

    /// Makes later operations, and letters, take effect after earlier ones.
    #[inline]
    pub fn order(&self) -> Result<()> {
        self.in_order(|route, board| {
            // Operations that fetch leave no mark of their own.
            let fetched =
                if route.reply_bytes > 0 { board.channel(route.channel).mark() } else { 0 };
            route.ordered = route.ordered.max(route.updated).max(fetched);
            // Such a fabric keeps writes and messages behind a write, but not reads.
            let flush = board.network.as_ref().map(|network| network.limits().flush);
            if route.unflushed && flush == Some(Flush::Message) {
                route.precedes_reads = Header::new(Kind::Nothing).send(board, route.channel);
            }
        })
    }

    /// Has the records that follow wait at the target until it has posted `epoch` times.
    #[inline]
    pub fn start_early(&self, epoch: u64) {
        let state = &mut *self.engine.lock();
        let route = &state.protocols.routes[self.route];
        Header { at: epoch, ..route.header(Kind::Start) }.send(&mut state.board, route.channel);
        self.engine.keep_ticking(state);
    }

    /// Sends a [`Kind::Notify`] or [`Kind::Complete`] now, behind the operations issued so far.
    #[inline]
    pub fn signal(&self, kind: Kind, size: u32, at: u64, body: &[u8]) -> Result<()> {
        self.in_order(|route, board| {
            route.updated =
                Header { size, at, ..route.header(kind) }.send_with(board, route.channel, body);
            if kind == Kind::Complete {
                route.ordered = route.updated;
            }
            board.pump(route.channel);
            self.busy.store(true, Ordering::Relaxed);
        })
    }
}
