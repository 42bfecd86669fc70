//! The socket at which a process hands its shared file to neighbours.
//!
//! It is an abstract datagram socket: it has no file, dies with the process, and no visitor can
//! keep it busy. A visitor must run as the same user and know the secret. This needs no tracing
//! rights, unlike opening the file through `/proc`.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut, pod_read_unaligned};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_passcred, set_socket_timeout};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketAddrAny, SocketAddrUnix, SocketFlags,
    SocketType, bind, connect, recvmsg, send, sendmsg_addr, shutdown, socket_with,
};
use rustix::process::getuid;

use crate::identity::random;
use crate::segment::Extent;
use crate::spin::has_ended;

/// The longest introduction that a visitor may bring.
const INTRODUCTION: usize = 512;

/// Where to find a mailbox on this host, and the secret that opens it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Address {
    name: u64,
    secret: [u64; 2],
    pid: u64,
}

impl Address {
    fn socket_address(&self) -> io::Result<SocketAddrUnix> {
        Ok(SocketAddrUnix::new_abstract_name(format!("rma-{:016x}", self.name).as_bytes())?)
    }

    /// Whether the mailbox has closed, or its process has ended and left it to a forked child, who
    /// will not answer. A stopped process keeps its mailbox open.
    pub fn is_closed(&self) -> bool {
        let knock = || io::Result::Ok(connect(socket()?, &self.socket_address()?)?);
        has_ended(self.pid as u32)
            || knock().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Request {
    secret: [u64; 2],
    ring_capacity: u64,
}

/// What a visitor is told.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(crate) struct Answer {
    /// The ring if one was asked for, and otherwise the presence page.
    pub extent: Extent,
    /// The system's error number if the ring could not be made.
    pub error: i64,
}

/// A datagram from a process of this user.
struct Delivery {
    len: usize,
    from: Option<SocketAddrAny>,
    pid: i32,
    files: Vec<OwnedFd>,
}

fn socket() -> io::Result<OwnedFd> {
    let socket = socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // This also gives an unbound socket a name on first use, so that it can be answered.
    set_socket_passcred(&socket, true)?;
    Ok(socket)
}

/// Waits for a datagram; `None` if it came from another user.
fn receive(socket: &OwnedFd, bytes: &mut [u8]) -> Result<Option<Delivery>, Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2), ScmCredentials(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut slices = [IoSliceMut::new(bytes)];
    let message = recvmsg(socket, &mut slices, &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let (mut pid, mut files) = (None, Vec::new());
    for item in control.drain() {
        match item {
            RecvAncillaryMessage::ScmRights(rights) => files.extend(rights),
            RecvAncillaryMessage::ScmCredentials(sender) if sender.uid == getuid() => {
                pid = Some(sender.pid.as_raw_nonzero().get());
            }
            _ => {}
        }
    }
    Ok(pid.map(|pid| Delivery { len: message.bytes, from: message.address, pid, files }))
}

/// The listening side.
pub(crate) struct Door {
    socket: OwnedFd,
    pub address: Address,
}

impl Door {
    pub fn open() -> io::Result<Self> {
        let address = Address { pid: std::process::id().into(), ..random() };
        let door = Self { socket: socket()?, address };
        bind(&door.socket, &door.address.socket_address()?)?;
        Ok(door)
    }

    /// Waits for one datagram. A rightful visitor gets `files` and whatever `answer` makes of the
    /// ring capacity and the introduction that it brought.
    pub fn serve(&self, files: &[BorrowedFd; 2], answer: impl FnOnce(usize, &[u8]) -> Answer) {
        let mut bytes = [0; size_of::<Request>() + INTRODUCTION];
        let Ok(Some(Delivery { len, from: Some(from), .. })) = receive(&self.socket, &mut bytes)
        else {
            return;
        };
        let Some((request, introduction)) = bytes[..len].split_at_checked(size_of::<Request>())
        else {
            return;
        };
        let request: Request = pod_read_unaligned(request);
        if request.secret != self.address.secret {
            return;
        }
        let answer = answer(request.ring_capacity as usize, introduction);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(files));
        let reply = [IoSlice::new(bytes_of(&answer))];
        // A visitor that has gone needs no answer.
        let _ = sendmsg_addr(&self.socket, &from, &reply, &mut control, SendFlags::NOSIGNAL);
    }

    /// Makes every call of `serve`, now and later, return at once.
    pub fn close(&self) {
        let _ = shutdown(&self.socket, Shutdown::Both);
    }
}

/// What a visit yields.
pub(crate) struct Welcome {
    pub extent: Extent,
    pub pid: i32,
    pub file: OwnedFd,
    pub doorbell: OwnedFd,
}

/// Asks the mailbox at `address` for its file, and for a ring unless `ring_capacity` is 0.
pub(crate) fn visit(
    address: &Address,
    ring_capacity: usize,
    introduction: &[u8],
    waiting: &mut dyn FnMut(Duration),
) -> io::Result<Welcome> {
    assert!(introduction.len() <= INTRODUCTION);
    let (socket, began) = (socket()?, Instant::now());
    connect(&socket, &address.socket_address()?)?;
    set_socket_timeout(&socket, Timeout::Recv, Some(Duration::from_millis(250)))?;
    let request = Request { secret: address.secret, ring_capacity: ring_capacity as u64 };
    let request = [bytes_of(&request), introduction].concat();
    retry_on_intr(|| send(&socket, &request, SendFlags::NOSIGNAL))?;
    let mut answer = Answer::default();
    let delivery = loop {
        match receive(&socket, bytes_of_mut(&mut answer)) {
            Ok(Some(delivery)) => break delivery,
            Ok(None) => return Err(io::Error::other("the mailbox belongs to another user")),
            Err(Errno::AGAIN) if address.is_closed() => return Err(Errno::CONNREFUSED.into()),
            Err(Errno::AGAIN | Errno::INTR) => waiting(began.elapsed()),
            Err(error) => return Err(error.into()),
        }
    };
    if answer.error != 0 {
        return Err(io::Error::from_raw_os_error(answer.error as i32));
    }
    // The kernel drops descriptors that do not fit the limit on open files.
    let [file, doorbell] = delivery.files.try_into().map_err(|_| Errno::MFILE)?;
    Ok(Welcome { extent: answer.extent, pid: delivery.pid, file, doorbell })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_door_that_has_outlived_its_process_is_not_waited_at() {
        let mut owner = std::process::Command::new("true").spawn().unwrap();
        owner.wait().unwrap();
        let door = Door::open().unwrap();
        let address = Address { pid: owner.id().into(), ..door.address };
        let refusal = visit(&address, 0, &[], &mut |_| panic!("it waits")).err().unwrap();
        assert_eq!(refusal.kind(), io::ErrorKind::ConnectionRefused);
    }
}
