//! What the engine asks of a network, and what a back end promises in return.

use std::os::fd::RawFd;
use std::time::Duration;

/// The most bytes in a [`Fabric::address`].
pub const MAX_ADDRESS: usize = 200;

/// The bytes in the buffer of a [`Work::Atomic`].
pub(crate) const ATOMIC_BUFFER: usize = 32;

/// One reliable, connectionless endpoint with its domain and completion queue.
///
/// The caller serialises every call, and no call waits for a peer. Dropping the
/// endpoint cancels outstanding work and releases every region.
pub trait Fabric: Send {
    /// What this endpoint can do. Never changes.
    fn limits(&self) -> &Limits;

    /// The bytes that a peer passes to [`connect`](Self::connect). At most [`MAX_ADDRESS`].
    fn address(&self) -> &[u8];

    /// Names a peer, which may be this endpoint itself. Any handshake runs later, inside
    /// [`poll`](Self::poll). A peer may send here without being named first, both sides may
    /// connect at once, and naming one address twice gives the same [`Peer`].
    fn connect(&mut self, address: &[u8]) -> Result<Peer>;

    /// Registers `len > 0` bytes. `key` is used, cut to [`Limits::key_bits`], where the
    /// application chooses keys; its low bits are unique among live regions.
    ///
    /// # Safety
    /// The memory stays mapped until [`deregister`](Self::deregister) or drop, and is writable
    /// unless `access` is [`Access::Source`]. Under [`Access::Remote`] peers may read and write it
    /// at any moment until then, so no Rust reference may cover bytes that they could be changing,
    /// nor a mutable one bytes that they could be reading.
    unsafe fn register(
        &mut self,
        base: *mut u8,
        len: usize,
        access: Access,
        key: u64,
    ) -> Result<Region>;

    /// Ends a registration, and with it the region's descriptor and key.
    ///
    /// # Safety
    /// `region` is as this endpoint's [`register`](Self::register) returned it, and has not been
    /// ended before. No outstanding work or receive uses its descriptor.
    unsafe fn deregister(&mut self, region: Region);

    /// Starts `work`. Once accepted it yields exactly one [`Event::Done`] or [`Event::Failed`]
    /// with `token`, in any order. With `more`, the back end may hold it back, to ring one
    /// doorbell for a chain, until the next post without `more` or the next `poll`.
    ///
    /// # Safety
    /// Every [`Local`] in `work` stays valid and untouched until that event, or drop. Its
    /// descriptor, if any, is that of a region of this endpoint which encloses it, allows the
    /// access and lasts as long. An atomic's buffer is writable in all of its 32 bytes.
    unsafe fn post(&mut self, peer: Peer, work: Work<'_>, token: u64, more: bool)
    -> Result<Posted>;

    /// Starts a write of 1 to [`Limits::inline_size`] bytes that yields no event, or returns
    /// `false` to leave it to [`post`](Self::post). Only an endpoint that orders writes and
    /// flushes by [`Flush::ReadBack`] takes one, so a later read answers for it. Behind unfinished
    /// work it may be held back, as with `more`.
    fn inject(&mut self, _peer: Peer, _bytes: &[u8], _to: Remote) -> bool {
        false
    }

    /// Offers a buffer of [`Limits::message_size`] bytes for one message from any peer. Up to
    /// [`Limits::receive_depth`] are always accepted. A message that finds none waits.
    ///
    /// # Safety
    /// `buffer` stays valid and untouched until [`Event::Received`] returns `token`, or drop.
    /// Its descriptor is as for [`post`](Self::post).
    unsafe fn post_receive(&mut self, buffer: Local, token: u64) -> Result<()>;

    /// Starts held-back work, drives the transport and appends what has finished to `events`.
    fn poll(&mut self, events: &mut Vec<Event>) -> Result<()>;

    /// Prepares to sleep until `poll` has something to do, for us or for a peer.
    fn arm(&mut self) -> Sleep;

    /// Checks, without help from the peer's process, that it exists and can be reached. If not,
    /// [`Event::Lost`] follows within [`Options::peer_timeout`]. A stopped process is not lost.
    /// Called about once a second while the caller waits for that peer.
    fn probe(&mut self, peer: Peer);
}

/// A peer of one endpoint. Numbered densely from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peer(pub u32);

/// What a region is registered for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only the source of local work, so the memory may be read-only.
    Source,
    /// The source or destination of local work. Peers have no access.
    Local,
    /// As `Local`, and peers may read, write and apply atomics.
    Remote,
}

/// A registration.
#[derive(Debug)]
pub struct Region {
    /// The back end's name for it.
    pub handle: usize,
    /// For [`Local::descriptor`].
    pub descriptor: usize,
    /// How peers name its first byte, under virtual and offset addressing alike.
    pub remote: Remote,
}

/// Local bytes that work reads or fills.
#[derive(Clone, Copy, Debug)]
pub struct Local {
    /// The first byte.
    pub base: *mut u8,
    /// The number of bytes.
    pub len: usize,
    /// From the enclosing [`Region`]. May be `None` unless [`Limits::registers_local`].
    pub descriptor: Option<usize>,
}

/// A byte of a peer's region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    /// Grows by one for each byte of the region.
    pub address: u64,
    /// The region's key.
    pub key: u64,
}

/// The bytes of a send or write. Never empty.
#[derive(Clone, Copy, Debug)]
pub enum Payload<'a> {
    /// At most [`Limits::inline_size`] bytes, copied before `post` returns.
    Inline(&'a [u8]),
    /// Read at any time until completion.
    Buffer(Local),
}

/// One operation on a peer.
#[derive(Clone, Copy, Debug)]
pub enum Work<'a> {
    /// A message of at most [`Limits::message_size`] bytes. Messages may overtake each other.
    Send(Payload<'a>),
    /// Copies to the peer. [`Limits::flush`] says what makes the bytes visible there.
    Write(Payload<'a>, Remote),
    /// Copies from the peer.
    Read(Local, Remote),
    /// Updates an aligned 64-bit word and stores its old value, in host byte order, in the first
    /// 8 bytes of an aligned 32-byte buffer, whose rest is the back end's scratch space.
    /// Any shorter or unaligned buffer is refused.
    Atomic(Atomic, Local, Remote),
}

/// The two atomics that every RDMA card has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    /// Adds, wrapping around.
    Add(u64),
    /// Stores `new` if the word equals `expected`.
    CompareSwap {
        /// The value to find.
        expected: u64,
        /// The value to store.
        new: u64,
    },
}

/// Whether [`Fabric::post`] took the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Posted {
    /// An event will follow.
    Accepted,
    /// Nothing was posted: poll, then try again.
    Again,
}

/// Something that [`Fabric::poll`] saw.
#[derive(Debug)]
pub enum Event {
    /// The work with this token is finished, and its local buffers are free.
    Done(u64),
    /// A receive buffer is the caller's again. `len` is 0 if the receive failed.
    Received {
        /// From [`Fabric::post_receive`].
        token: u64,
        /// The message's length.
        len: usize,
    },
    /// The work with this token failed, and may or may not have taken effect.
    Failed(u64, Error),
    /// The peer is gone or cannot be reached. Work for it may still never end, or end much later.
    Lost(Peer, Error),
    /// Polls are serving a peer's reads or writes, so keep polling. Only from an endpoint that
    /// cannot wake a sleeper for them.
    Serving,
}

/// How to wait after [`Fabric::arm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// Until this descriptor, which lives as long as the endpoint, is readable.
    Until(RawFd),
    /// Not at all: poll again.
    Busy,
    /// For a short time: the provider cannot wake a sleeper, or a timer is running.
    Briefly,
}

/// What makes earlier writes to a peer visible to its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Each write's own completion.
    Completion,
    /// The completion of a later, non-empty read from that peer.
    ReadBack,
    /// The peer's receipt of a later message.
    Message,
}

/// Who executes [`Work::Atomic`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Atomics {
    /// Nobody.
    Absent,
    /// The provider, on the target's CPU.
    Software,
    /// The target's adapter.
    Adapter,
}

/// The properties of an endpoint that the engine's decisions rest on.
#[derive(Clone, Debug)]
pub struct Limits {
    /// The back end and provider, such as `ofi/tcp` or `verbs`. Peers must agree on it.
    pub name: String,
    /// The device or interface in use.
    pub device: String,
    /// Whether an adapter serves reads and writes without the target's CPU.
    pub offloads_rma: bool,
    /// Whether every [`Local`] needs a descriptor.
    pub registers_local: bool,
    /// Whether registered memory counts against the locked-memory limit.
    pub pins_memory: bool,
    /// The width of application-chosen keys, or `None` if the provider chooses them.
    pub key_bits: Option<u32>,
    /// The largest [`Payload::Inline`]. May be 0.
    pub inline_size: usize,
    /// The largest message: a size, 4 KiB or more, that this transport carries well.
    pub message_size: usize,
    /// The largest read or write.
    pub transfer_size: usize,
    /// How many receives may be posted at once.
    pub receive_depth: usize,
    /// What makes writes visible.
    pub flush: Flush,
    /// Whether a write of any size takes effect before later writes and messages to that peer.
    pub orders_writes: bool,
    /// Who executes atomics.
    pub atomics: Atomics,
    /// Whether atomics to one peer take effect in the order posted.
    pub orders_atomics: bool,
}

/// A back end to use between nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// The best one present: any hardware fabric before TCP.
    #[default]
    Auto,
    /// libfabric.
    Ofi,
    /// Native ibverbs.
    Verbs,
}

/// How to choose and open an endpoint.
#[derive(Clone, Debug)]
pub struct Options {
    /// The back end.
    pub backend: Backend,
    /// Every peer is on this machine, so sockets listen on loopback only.
    pub one_machine: bool,
    /// How many peers the endpoint may come to have.
    pub peers: usize,
    /// Common to all endpoints that talk to each other, for fabrics that need a job key.
    pub job_key: [u8; 16],
    /// Among equally good devices, prefer one on this NUMA node.
    pub numa_node: Option<u32>,
    /// Use only this device, domain or interface.
    pub device: Option<String>,
    /// Use only this port.
    pub port: Option<u8>,
    /// The GID to use, instead of the best routable one.
    pub gid_index: Option<u8>,
    /// The InfiniBand service level.
    pub service_level: Option<u8>,
    /// The traffic class.
    pub traffic_class: Option<u8>,
    /// The partition key.
    pub partition_key: Option<u16>,
    /// Ask for atomics even from a provider that gives up ordering or speed to emulate them.
    pub software_atomics: bool,
    /// How long a peer may be unreachable before it is lost.
    pub peer_timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            backend: Backend::Auto,
            one_machine: true,
            peers: 2,
            job_key: [0; 16],
            numa_node: None,
            device: None,
            port: None,
            gid_index: None,
            service_level: None,
            traffic_class: None,
            partition_key: None,
            software_atomics: false,
            peer_timeout: Duration::from_secs(30),
        }
    }
}

/// Why a fabric call failed. Each text names the cause and the numbers.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A library, provider, device or port is missing or down.
    #[error("{0}")]
    Unavailable(String),
    /// Memory could not be pinned.
    #[error("{0}")]
    LockedMemory(String),
    /// The transport refused or failed an operation.
    #[error("{0}")]
    Transport(String),
}

/// The result of a fabric call.
pub type Result<T> = std::result::Result<T, Error>;
