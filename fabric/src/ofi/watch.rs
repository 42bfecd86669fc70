//! Tells a dead or unreachable peer from a slow one, by asking its kernel.
//!
//! Each endpoint listens on a TCP port that carries no data. A kernel completes connections and
//! answers keep-alives for a process that is stopped, and refuses them for one that is gone.
//! The listener closes whatever it accepts, so it holds no descriptor for its watchers.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType, sockopt};
use rustix::time::{ClockId, clock_gettime};

use super::listener::Listener;
use crate::Peer;

const SECOND: Duration = Duration::from_secs(1);
/// How often polling looks at the sockets.
const PERIOD: Duration = Duration::from_millis(250);

pub struct Watch {
    listener: Listener,
    watched: HashMap<Peer, Watched>,
    /// How long a kernel may be silent.
    patience: Duration,
    /// By [`coarse_time`].
    next_look: Duration,
}

struct Watched {
    address: SocketAddr,
    socket: Option<OwnedFd>,
    /// When the caller last asked.
    asked: Instant,
    /// When connecting began to fail.
    failing: Option<Instant>,
}

impl Watch {
    pub fn new(ip: IpAddr, timeout: Duration) -> io::Result<Self> {
        let listener = Listener::bind(ip)?;
        // The rest of the timeout covers the keep-alive timer and the gap between probes.
        let patience = timeout.saturating_sub(3 * SECOND).max(timeout / 2);
        Ok(Self { listener, watched: HashMap::new(), patience, next_look: Duration::ZERO })
    }

    pub fn port(&self) -> u16 {
        self.listener.port
    }

    /// Watches `peer` until nobody has asked about it for a while.
    pub fn ask(&mut self, peer: Peer, address: SocketAddr) {
        let asked = Instant::now();
        let new = Watched { address, socket: None, asked, failing: None };
        self.watched.entry(peer).or_insert(new).asked = asked;
        self.next_look = Duration::ZERO;
    }

    pub fn forget(&mut self, peer: Peer) {
        self.watched.remove(&peer);
    }

    /// Reports the peers that are lost, and why. Mostly just reads the clock.
    #[inline]
    pub fn look(&mut self, lost: impl FnMut(Peer, String)) {
        if coarse_time() >= self.next_look {
            self.look_now(Instant::now(), lost);
        }
    }

    #[cold]
    fn look_now(&mut self, now: Instant, mut lost: impl FnMut(Peer, String)) {
        self.next_look = coarse_time() + PERIOD;
        self.listener.dismiss_callers();
        let patience = self.patience;
        self.watched.retain(|&peer, watched| match watched.check(now, patience) {
            Ok(()) => now - watched.asked < 2 * patience + 2 * SECOND,
            Err(cause) => {
                lost(peer, cause);
                false
            }
        });
    }
}

/// Good to a few milliseconds, and several times cheaper than [`Instant::now`].
#[inline]
fn coarse_time() -> Duration {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Watched {
    fn check(&mut self, now: Instant, patience: Duration) -> Result<(), String> {
        // A connection that was closed or reset proves only that the peer's kernel answers.
        let state = match self.state() {
            Ok(false) | Err(Errno::CONNRESET) => {
                self.failing = None;
                self.reconnect(patience)
            }
            Err(Errno::NOTCONN) => self.reconnect(patience),
            state => state,
        };
        let Err(error) = state else { return Ok(()) };
        self.socket = None;
        let host = self.address.ip();
        match error.kind() {
            ErrorKind::ConnectionRefused => Err(format!("its process on {host} has ended")),
            ErrorKind::TimedOut => Err(format!("{host} has not answered for {patience:.1?}")),
            ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::NetworkDown
                if now - *self.failing.get_or_insert(now) >= patience =>
            {
                Err(format!("{host} cannot be reached: {error}"))
            }
            // Running out of descriptors or ports here says nothing about the peer.
            _ => Ok(()),
        }
    }

    /// Whether the connection is open or still opening.
    fn state(&self) -> rustix::io::Result<bool> {
        match net::recv(self.socket.as_ref().ok_or(Errno::NOTCONN)?, &mut [0], RecvFlags::empty()) {
            Err(Errno::AGAIN) => Ok(true),
            outcome => outcome.map(|_| false),
        }
    }

    fn reconnect(&mut self, patience: Duration) -> rustix::io::Result<bool> {
        let family =
            if self.address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = net::socket_with(family, SocketType::STREAM, flags, None)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, SECOND)?;
        sockopt::set_tcp_keepintvl(&socket, SECOND)?;
        // Closing with a reset leaves no connection in TIME_WAIT.
        sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        let milliseconds = patience.as_millis().clamp(1, i32::MAX as u128) as u32;
        sockopt::set_tcp_user_timeout(&socket, milliseconds)?;
        match net::connect(&socket, &self.address) {
            Ok(()) | Err(Errno::INPROGRESS) => self.socket = Some(socket),
            Err(error) => return Err(error),
        }
        self.state()
    }
}
