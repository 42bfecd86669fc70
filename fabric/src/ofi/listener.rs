//! A listening port that closes when this process ends, even if it has forked.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{env, io};

use slab::Slab;

use crate::random::random;

type Sockets = Slab<Option<TcpListener>>;
type Guard = MutexGuard<'static, Sockets>;

/// Those of every [`Listener`]. A forked child closes its copies, lest they answer for its parent.
static SOCKETS: Mutex<Sockets> = Mutex::new(Slab::new());

thread_local! {
    /// Held across a fork. It has no destructor, so that a thread that is ending may fork too.
    static FORKING: Cell<Option<ManuallyDrop<Guard>>> = const { Cell::new(None) };
}

pub struct Listener {
    key: usize,
    pub port: u16,
}

impl Listener {
    pub fn bind(ip: IpAddr) -> io::Result<Self> {
        static HANDLERS: Once = Once::new();
        // SAFETY: the child's handler only closes descriptors and releases its own thread's lock.
        HANDLERS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        });
        let ports = allowed_ports();
        let mut addresses: Vec<_> = ports.clone().map(|port| SocketAddr::new(ip, port)).collect();
        // From a random start, a dead process's port is unlikely to be taken again soon.
        let start = random::<usize>().map_err(io::Error::other)? % addresses.len();
        addresses.rotate_left(start);
        let mut sockets = sockets();
        let socket = TcpListener::bind(&addresses[..]).map_err(|error| match ports.end() {
            0 => error,
            _ => io::Error::other(format!("{error}, with FI_TCP_PORT_*_RANGE allowing {ports:?}")),
        })?;
        socket.set_nonblocking(true)?;
        // While this process is stopped, each watcher takes a place in the backlog.
        rustix::net::listen(&socket, i32::MAX)?;
        Ok(Self { port: socket.local_addr()?.port(), key: sockets.insert(Some(socket)) })
    }

    /// Closes the connections that are waiting, but not so many that a flood holds the caller here.
    pub fn dismiss_callers(&self) {
        if let Some(socket) = &sockets()[self.key] {
            socket.incoming().take(256).map_while(Result::ok).for_each(drop);
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        sockets().remove(self.key);
    }
}

/// The ports that libfabric's TCP provider is confined to, and so a firewall leaves open; or else
/// port 0, which lets the kernel choose.
fn allowed_ports() -> RangeInclusive<u16> {
    let read = |name| Some(env::var(name).ok()?.trim().parse::<u32>().ok()?.min(65_535) as u16);
    let low = read("FI_TCP_PORT_LOW_RANGE").unwrap_or(0).max(1);
    read("FI_TCP_PORT_HIGH_RANGE").filter(|&high| low <= high).map_or(0..=0, |high| low..=high)
}

fn sockets() -> Guard {
    SOCKETS.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    FORKING.set(Some(ManuallyDrop::new(sockets())));
}

extern "C" fn in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    if let Some(mut sockets) = FORKING.take().map(ManuallyDrop::into_inner) {
        sockets.iter_mut().for_each(|(_, socket)| *socket = None);
    }
}
