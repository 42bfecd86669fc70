//! The datagram queue pair through which endpoints that have no connection greet each other.

use bytemuck::{Pod, Zeroable};

use super::address::Address;
use super::device::{self, Device, QueuePair};
use super::pinned::Pinned;
use super::request::{Completion, Request};
use super::sys::{self, Owned};
use crate::{Access, Error, Result};

/// Greetings each way. One that finds no room is lost, and its sender repeats it.
const SLOTS: usize = 64;

/// How many completions a mailbox can have waiting.
pub const COMPLETIONS: usize = 2 * SLOTS;

/// The only message of the handshake. Either side may send it first, and any number of times.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Greeting {
    /// The secret in the receiver's address.
    pub secret: [u8; 16],
    pub sender: Address,
    /// The sender's queue pair for the receiver, and its first packet sequence number.
    pub pair: u32,
    pub sequence: u32,
    /// Whether that queue pair is ready to receive.
    pub ready: u16,
    /// Whether the sender has yet to hear that the receiver's is.
    pub wants_reply: u16,
}

/// A datagram arrives behind 40 bytes for a global route header, whether it had one or not.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Envelope {
    route_header: [u32; 10],
    greeting: Greeting,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Buffers {
    incoming: [Envelope; SLOTS],
    outgoing: [Greeting; SLOTS],
}

/// Fields drop in order, so the queue pair stops before what its requests use goes.
pub struct Mailbox {
    pair: QueuePair,
    /// For each outgoing slot in use, the address handle that must outlive its request.
    in_flight: [Option<Owned<sys::ibv_ah>>; SLOTS],
    buffers: Pinned<Buffers>,
}

impl Mailbox {
    /// The adapter drops datagrams that do not carry `key`.
    pub fn open(device: &Device, key: u32) -> Result<Self> {
        let buffers = Pinned::new(device, Access::Local)?;
        let pair = device.datagram_pair(SLOTS as u32, key)?;
        let mailbox = Self { pair, in_flight: [const { None }; SLOTS], buffers };
        (0..SLOTS as u32).try_for_each(|slot| mailbox.listen(device, slot))?;
        Ok(mailbox)
    }

    pub fn number(&self) -> u32 {
        device::number(&self.pair)
    }

    /// Sends `greeting` unless every slot is in use, and says whether it did.
    pub fn send(&mut self, device: &Device, peer: &Address, greeting: Greeting) -> Result<bool> {
        let Some(slot) = self.in_flight.iter().position(Option::is_none) else {
            return Ok(false);
        };
        let destination = device.destination(&greeting.sender, peer)?;
        // SAFETY: the slot is in bounds, and the adapter has finished with it.
        let mut buffer = unsafe {
            let outgoing = &raw mut (*self.buffers.as_ptr()).outgoing[slot];
            outgoing.write(greeting);
            self.buffer(outgoing)
        };
        let mut request = sys::ibv_send_wr {
            wr_id: Request::GreetingOut(slot as u32).id(),
            sg_list: &mut buffer,
            num_sge: 1,
            opcode: sys::IBV_WR_SEND,
            send_flags: sys::IBV_SEND_SIGNALED,
            ..Default::default()
        };
        request.wr.ud.ah = destination.as_ptr();
        request.wr.ud.remote_qpn = peer.mailbox;
        request.wr.ud.remote_qkey = peer.mailbox_key;
        // SAFETY: the slot and the handle are kept until `sent`.
        unsafe { device.post_send(&self.pair, &mut request) }
            .map_err(|error| device::failure("send a greeting", 0, error))?;
        self.in_flight[slot] = Some(destination);
        Ok(true)
    }

    /// Frees an outgoing slot.
    pub fn sent(&mut self, device: &Device, slot: u32, completion: Completion) -> Result<()> {
        self.in_flight[slot as usize] = None;
        if completion.succeeded() || completion.status == sys::IBV_WC_WR_FLUSH_ERR {
            return Ok(());
        }
        device.resume(&self.pair).map_err(|_| broken(device, completion))
    }

    /// Takes what arrived in an incoming slot, if it has a greeting's size, and listens again.
    pub fn received(
        &self,
        device: &Device,
        slot: u32,
        completion: Completion,
    ) -> Result<Option<Greeting>> {
        if !completion.succeeded() {
            return Err(broken(device, completion));
        }
        // SAFETY: the adapter has finished with the slot, and any bytes are an `Envelope`.
        let envelope = unsafe { self.incoming(slot).read() };
        self.listen(device, slot)?;
        Ok((completion.detail as usize == size_of::<Envelope>()).then_some(envelope.greeting))
    }

    fn listen(&self, device: &Device, slot: u32) -> Result<()> {
        let buffer = self.buffer(self.incoming(slot));
        // SAFETY: the buffers outlive the queue pair.
        unsafe { device.post_receive(Some(&self.pair), Request::GreetingIn(slot), buffer) }
            .map_err(|error| device::failure("listen for greetings", 0, error))
    }

    fn incoming(&self, slot: u32) -> *mut Envelope {
        // SAFETY: the buffers are live, and indexing checks the slot.
        unsafe { &raw mut (*self.buffers.as_ptr()).incoming[slot as usize] }
    }

    fn buffer<T>(&self, slot: *mut T) -> sys::ibv_sge {
        let lkey = self.buffers.registration.local_key;
        sys::ibv_sge { addr: slot as u64, length: size_of::<T>() as u32, lkey }
    }
}

fn broken(device: &Device, completion: Completion) -> Error {
    let (port, cause) = (device.port.name(), completion.cause(device));
    Error::Transport(format!("{port} can make no more connections: {cause}"))
}
