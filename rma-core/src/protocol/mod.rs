//! The protocols, at the origin and at the target.
//!
//! At the origin a [`Route`] tracks what is unfinished for one window and target. At the target an
//! [`Exposure`] serves one window. They speak in [`record`]s, which [`Protocols`] sorts as they
//! arrive.

#[expect(unsafe_code, reason = "it loads and stores window memory")]
mod apply;
#[expect(unsafe_code, reason = "it lays atomics over shared memory")]
mod control;
mod description;
mod exposure;
mod letters;
#[expect(unsafe_code, reason = "it reads the buffers that were vouched for")]
mod operation;
pub(crate) mod record;
#[expect(unsafe_code, reason = "it fills the buffers that were vouched for")]
mod route;
#[expect(unsafe_code, reason = "it reads the buffers that were vouched for")]
mod series;
#[expect(unsafe_code, reason = "it applies what it has checked")]
mod serve;
mod setbacks;

use std::sync::Arc;

use bytemuck::{bytes_of, try_pod_read_unaligned};
use rma_shm::Presence;

pub(crate) use apply::{Site, Stream, TURN, words};
pub(crate) use control::{Control, Counts, Signals};
pub(crate) use description::{Description, Memory};
pub(crate) use exposure::{Attached, Exposure, Exposures, turn_after};
pub(crate) use letters::Letters;
pub(crate) use operation::{Action, Comparison, Operation, blocks, reduction, runs};
pub use operation::{Sink, Source, Target};
pub(crate) use route::{Goal, LockState, Pending, Route, RouteId, Routes};
pub(crate) use series::{Block, Series};
pub(crate) use setbacks::Setbacks;

use crate::directory::ProcessId;
use crate::transport::{ChannelId, Recipient, Switchboard};
use record::{Header, Kind, Record};

/// The protocol state of one engine.
pub(crate) struct Protocols {
    pub routes: Routes,
    pub exposures: Exposures,
    pub letters: Letters,
    /// The processes that somebody needed and found lost, first to last, and how that showed.
    pub failures: Vec<(ProcessId, String)>,
}

impl Protocols {
    pub fn new(presence: Arc<Presence>) -> Self {
        Self {
            routes: Routes::default(),
            exposures: Exposures::new(presence),
            letters: Letters::default(),
            failures: Vec::new(),
        }
    }

    /// Records a loss and tells every peer, who tell theirs: a rank may depend on the lost one
    /// through others, without ever having talked to it.
    #[cold]
    pub fn declare_lost(&mut self, board: &mut Switchboard, process: ProcessId, reason: &str) {
        if self.failures.iter().all(|(known, _)| *known != process) {
            self.failures.push((process, reason.chars().take(256).collect()));
            board.channels().for_each(|channel| self.report_failures(board, channel));
        }
    }

    fn report_failures(&self, board: &mut Switchboard, channel: ChannelId) {
        for (process, reason) in &self.failures {
            let body = [bytes_of(process), reason.as_bytes()].concat();
            Header::new(Kind::Lost).send_with(board, channel, &body);
        }
    }

    #[inline(always)]
    fn on_record(
        &mut self,
        board: &mut Switchboard,
        from: ChannelId,
        record: Record,
    ) -> Option<()> {
        let Record { header, body, .. } = record;
        match header.kind {
            Kind::Reply => self.routes.on_reply(from, header.ticket, body),
            Kind::Refuse => self.routes.on_refusal(board, from, header.ticket),
            Kind::Grant => self.routes.on_grant(from, header.ticket),
            Kind::Revoke => self.routes.on_revocation(from, header.ticket),
            Kind::Letter => {
                self.letters.deliver(from, header.at, header.ticket as usize, body);
                Some(())
            }
            Kind::Lost => {
                let (process, reason) = body.split_at_checked(size_of::<ProcessId>())?;
                let reason = String::from_utf8_lossy(reason);
                self.declare_lost(board, try_pod_read_unaligned(process).ok()?, &reason);
                Some(())
            }
            Kind::Nothing => Some(()),
            _ => {
                self.exposures.serve(board, from, record);
                Some(())
            }
        }
    }
}

impl Recipient for Protocols {
    fn on_contact(&mut self, board: &mut Switchboard, channel: ChannelId) {
        self.report_failures(board, channel);
    }

    fn on_message(&mut self, board: &mut Switchboard, from: ChannelId, mut message: &[u8]) {
        while !message.is_empty() {
            match Record::take(&mut message) {
                Some(record) if self.on_record(board, from, record).is_some() => {}
                _ => return board.channel(from).lose("it sent a malformed message"),
            }
        }
    }

    fn on_transfer(
        &mut self,
        board: &mut Switchboard,
        ticket: u64,
        outcome: rma_fabric::Result<()>,
    ) {
        self.routes.on_transfer(board, ticket, outcome);
    }
}
