//! The wire format: a message is a sequence of records, each a header and a body.

use bytemuck::checked::try_pod_read_unaligned;
use bytemuck::{CheckedBitPattern, NoUninit, bytes_of};

use crate::transport::{ChannelId, Mark, Switchboard};

/// What a record asks or says.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
pub(crate) enum Kind {
    // These five act on `size` bytes at `at`. The body is any runs, then the operand.
    Put,
    Get,
    Accumulate,
    FetchAccumulate,
    CompareSwap,
    // These three are a series of such operations on `size` bytes each. The body is a place and an
    // operand for each, and one reply answers all the gets.
    Puts,
    Gets,
    Accumulates,
    /// Asks a neighbour to copy `size` bytes at `at` from the origin's address in the body, or to
    /// it if `flag`. The reply says whether it could.
    Assist,
    /// Asks for the window's lock; exclusive if `flag`.
    Lock,
    Unlock,
    /// Adds one to notification counter `at`.
    Notify,
    /// What follows waits until the target has opened `at` exposure epochs to the origin.
    Start,
    /// Neighbour number `size` has completed `at` access epochs, and posted as often as the body says.
    Complete,
    /// Asks for an empty reply, which follows any refusal of the records before it.
    Echo,
    /// Asks for the description of the window named `at`.
    Describe,
    /// Asks for the attached region around `at`, with a key if it has `size` bytes or more.
    LookUp,
    /// The body is what `ticket` asked for.
    Reply,
    /// The target would not do what `ticket` asked.
    Refuse,
    /// The lock is held, and all that waited for it has been applied.
    Grant,
    /// A region that the route has looked up is being detached.
    Revoke,
    /// Part of a letter of `ticket` bytes on topic `at`.
    Letter,
    /// The body names a lost process and gives the reason.
    Lost,
    /// Only its acknowledgement matters.
    Nothing,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, NoUninit, CheckedBitPattern)]
pub(crate) struct Header {
    pub kind: Kind,
    pub op: u8,
    pub element: u8,
    /// Its meaning depends on the kind. Accumulates then take one atomic for each word, and no lock.
    pub flag: bool,
    /// The target's number for the window.
    pub slot: u32,
    pub size: u32,
    pub body_len: u32,
    pub at: u64,
    /// Names the origin's route and operation in any answer.
    pub ticket: u64,
}

pub(crate) const HEADER: usize = size_of::<Header>();
const _: () = assert!(HEADER == 32, "a one-word put and the ring's header share a cache line");

/// The bytes of a place in a series.
pub(crate) const PLACE: usize = size_of::<u64>();

impl Kind {
    /// The kind of a series of these, if they can form one.
    #[inline(always)]
    pub fn series(self) -> Option<Self> {
        match self {
            Self::Put => Some(Self::Puts),
            Self::Get => Some(Self::Gets),
            Self::Accumulate => Some(Self::Accumulates),
            _ => None,
        }
    }
}

impl Header {
    #[inline(always)]
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            op: 0,
            element: 0,
            flag: false,
            slot: 0,
            size: 0,
            body_len: 0,
            at: 0,
            ticket: 0,
        }
    }

    /// Sends this header with a body of `len` bytes that `fill` writes, batched or `alone`.
    #[inline(always)]
    pub fn send_filled(
        self,
        (board, channel): (&mut Switchboard, ChannelId),
        len: usize,
        alone: bool,
        fill: impl FnOnce(&mut [u8]),
    ) -> Mark {
        board.send(
            channel,
            HEADER + len,
            alone,
            #[inline(always)]
            move |bytes| {
                let (header, body) = bytes.split_at_mut(HEADER);
                header.copy_from_slice(bytes_of(&Self { body_len: len as u32, ..self }));
                fill(body);
            },
        )
    }

    /// Batches this header with a short body.
    #[inline(always)]
    pub fn send_with(self, board: &mut Switchboard, channel: ChannelId, body: &[u8]) -> Mark {
        self.send_filled((board, channel), body.len(), false, |bytes| bytes.copy_from_slice(body))
    }

    /// Batches this header alone.
    #[inline(always)]
    pub fn send(self, board: &mut Switchboard, channel: ChannelId) -> Mark {
        self.send_with(board, channel, &[])
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub header: Header,
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// Takes the first record off a message; `None` if it is malformed.
    #[inline(always)]
    pub fn take(message: &mut &'a [u8]) -> Option<Self> {
        let header: Header = try_pod_read_unaligned(message.split_off(..HEADER)?).ok()?;
        Some(Self { header, body: message.split_off(..header.body_len as usize)? })
    }
}
