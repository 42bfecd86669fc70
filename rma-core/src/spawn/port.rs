//! Where a team waits for others.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::net::{Shutdown, shutdown};

use super::connection::Connection;
use super::line::{Line, Side};
use super::name::{Name, host_name};
use super::port_error;
use crate::error::{Error, Result};
use crate::team::Team;

/// The most callers whose passwords are awaited at once, at a thread and a descriptor each.
const MAX_UNCHECKED: usize = 128;
/// How long a port that has no room for a caller waits before it looks again.
const PAUSE: Duration = Duration::from_millis(50);

/// Who can reach a [`Port`]. They still need its name, which holds a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Processes on the machine of rank 0: the port listens on loopback.
    Machine,
    /// Any host that can resolve the host name of rank 0: the port listens on all IPv4 addresses.
    Network,
    /// Any host with a route to this address of rank 0, the only one on which the port listens.
    Address(IpAddr),
}

/// A place at which a team accepts others, from [`Team::open_port`]. Dropping it at rank 0 closes
/// it, and turns away those who wait there.
///
/// ```
/// use rma_core::{Reach, Runtime};
///
/// let server = Runtime::init()?;
/// let port = server.world().open_port(Reach::Machine)?;
/// let name = port.name().to_owned();
/// // Usually another program, which reads the name from a file or from its arguments.
/// let client = std::thread::spawn(move || {
///     let client = Runtime::init()?;
///     let connection = client.world().connect(&name)?;
///     assert_eq!(connection.merge(true)?.rank(), 1);
///     connection.disconnect()?;
///     client.finalize()
/// });
/// let connection = port.accept()?;
/// assert_eq!(connection.merge(false)?.rank(), 0);
/// connection.disconnect()?;
/// client.join().unwrap()?;
/// server.finalize()?;
/// # Ok::<(), rma_core::Error>(())
/// ```
pub struct Port {
    team: Team,
    name: String,
    /// Only rank 0 has one.
    listener: Option<Listener>,
}

impl Port {
    pub(super) fn open(team: &Team, reach: Reach) -> Result<Self> {
        let mut listener = None;
        let name = team.collective("the opening of a port").announce(|| {
            Ok(listener.insert(Listener::open(reach)?).name.to_string().into_bytes())
        })?;
        Ok(Self { team: team.clone(), name: String::from_utf8_lossy(&name).into(), listener })
    }

    /// What [`Team::connect`] takes: one word, the same at every rank. Whoever has it can join the
    /// team and reach its memory, so keep it as you would a password.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits for the next team that connects. Collective.
    pub fn accept(&self) -> Result<Connection> {
        self.accept_next(None)
    }

    /// As [`accept`](Self::accept), but fails if none comes in time. The port stays open.
    pub fn accept_within(&self, patience: Duration) -> Result<Connection> {
        self.accept_next(Some(patience))
    }

    fn accept_next(&self, patience: Option<Duration>) -> Result<Connection> {
        let timeout = self.team.runtime().settings().connect_timeout;
        Connection::establish(&self.team, Side::Accepting, || {
            let listener = self.listener.as_ref().expect("rank 0 listens");
            listener.answer(self.team.size(), patience, timeout).ok_or_else(|| {
                let (place, waited) = (listener.name.place(), patience.unwrap_or_default());
                port_error(format!("no team has connected to {place} in {waited:?}"))
            })
        })
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a port of {}", self.team)
    }
}

/// A socket with threads that check passwords, so that a wrong one is refused even while nobody
/// accepts, and a silent caller holds up no other.
pub(super) struct Listener {
    pub name: Name,
    socket: Arc<TcpListener>,
    callers: Mutex<Receiver<TcpStream>>,
}

impl Listener {
    pub fn open(reach: Reach) -> Result<Self> {
        Self::listen(reach).map_err(|cause| Error::system("open a port", cause))
    }

    fn listen(reach: Reach) -> io::Result<Self> {
        let address = match reach {
            Reach::Machine => Ipv4Addr::LOCALHOST.into(),
            Reach::Network => Ipv4Addr::UNSPECIFIED.into(),
            Reach::Address(address) => address,
        };
        let socket = Arc::new(TcpListener::bind((address, 0))?);
        let host = if address.is_unspecified() { host_name() } else { address.to_string() };
        let name = Name::new(host, socket.local_addr()?.port());
        let (queue, callers) = mpsc::channel();
        let (listening, own_name) = (socket.clone(), Arc::new(name.clone()));
        rma_shm::spawn_service("rma-port", move || {
            for caller in listening.incoming() {
                match caller {
                    Ok(stream) => {
                        let (name, queue) = (own_name.clone(), queue.clone());
                        // Without a thread the caller is hung up on.
                        let _ = rma_shm::spawn_service("rma-caller", move || {
                            if let Some(admitted) = Line::admit(stream, &name) {
                                let _ = queue.send(admitted);
                            }
                        });
                        // Each of those threads holds the name.
                        while Arc::strong_count(&own_name) > MAX_UNCHECKED {
                            std::thread::sleep(PAUSE);
                        }
                    }
                    // The socket has been shut down.
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
                    // Descriptors have run out, perhaps not for long.
                    Err(_) => std::thread::sleep(PAUSE),
                }
            }
        })?;
        Ok(Self { name, socket, callers: Mutex::new(callers) })
    }

    /// The line to the next caller that is still there, for a team of `size`. `None` if there is
    /// none within `patience`. The caller then has `timeout` for each reply.
    pub fn answer(
        &self,
        size: usize,
        patience: Option<Duration>,
        timeout: Duration,
    ) -> Option<Line> {
        let callers = self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        let began = Instant::now();
        loop {
            let left = patience.unwrap_or(Duration::MAX).saturating_sub(began.elapsed());
            let caller = callers.recv_timeout(left).ok()?;
            if let Ok(line) = Line::introduce(caller, Side::Accepting, size, timeout) {
                return Some(line);
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = shutdown(&self.socket, Shutdown::Both);
    }
}
