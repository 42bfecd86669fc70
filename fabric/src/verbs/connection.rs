//! Reliable connections, made on first use by exchanging greetings.
//!
//! Each side makes one queue pair for the other and names it in every greeting, so it does not
//! matter who starts, whether both do, or how often a greeting arrives. A side may send once it
//! has heard that the other is ready, and repeats its greeting while it wants to and has not.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use super::address::{Address, FORMAT};
use super::chain::MAX_INLINE;
use super::device::{self, Device, QueuePair};
use super::mailbox::{Greeting, Mailbox};
use super::send_queue::SendQueue;
use super::sys;
use crate::random::random;
use crate::{Error, Event, Peer, Result};

const FIRST_INTERVAL: Duration = Duration::from_millis(2);
const LONGEST_INTERVAL: Duration = Duration::from_millis(250);

/// The most that one interval counts towards the timeout: this process may have been stopped.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// On RoCE, looking for an unreachable host blocks for a second. After an attempt that failed, the
/// endpoint is left alone for this many times as long.
const RESPITE: u32 = 3;

/// Queue pair numbers and packet sequence numbers have 24 bits.
const NUMBER_MASK: u32 = (1 << 24) - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The peer's queue pair is unknown.
    Offered,
    /// Ours is ready. The peer's may not be.
    Ready,
    Established,
    /// The queue pair is kept until the endpoint closes: destroying it would discard the
    /// completions of its requests, and of shared receives that it has taken.
    Broken,
}

/// What a peer costs once there has been traffic.
pub struct Link {
    pub phase: Phase,
    /// Whether the endpoint has noted that the send queue ends unsignalled.
    pub noted: bool,
    pub pair: QueuePair,
    pub queue: SendQueue,
    sequence: u32,
}

pub struct Connection {
    pub link: Option<Box<Link>>,
    pub address: Address,
    /// The first failure, which every later one repeats.
    pub lost: Option<Box<Error>>,
    dialling: bool,
}

/// A handshake that this side is waiting for.
struct Dial {
    peer: Peer,
    last: Instant,
    interval: Duration,
    waited: Duration,
    /// Why the last greeting could not be sent, and when to try again.
    setback: Option<(Error, Instant)>,
}

/// Fields drop in order.
pub struct Connections {
    /// Indexed by [`Peer`].
    pub named: Vec<Connection>,
    /// Peers that greeted this endpoint and that the caller has not named. They are sent nothing.
    unnamed: HashMap<Address, Connection>,
    names: HashMap<Address, Peer>,
    dials: Vec<Dial>,
    pub mailbox: Mailbox,
    pub address: Address,
    pub inline_size: usize,
    timeout: Duration,
}

impl Connections {
    /// Starts listening, with a connection to this endpoint itself already made.
    pub fn open(device: &Device, timeout: Duration) -> Result<Self> {
        // Keys with the top bit set are reserved.
        let mailbox_key = random::<u32>()? >> 1;
        let mailbox = Mailbox::open(device, mailbox_key)?;
        let (port, gid) = (&device.port.attributes, device.identity.gid);
        let global = u32::from(port.flags) & sys::IB_UVERBS_QPF_GRH_REQUIRED != 0;
        let address = Address {
            format: FORMAT,
            lid: port.lid,
            mailbox: mailbox.number(),
            mailbox_key,
            gid_kind: gid.kind as u8,
            needs_global_route: global.into(),
            mtu: port.active_mtu as u8,
            read_depth: device.responder_depth(),
            gid: gid.value.octets(),
            secret: random()?,
        };

        // No query gives the inline limit, so ask for less until a queue pair is granted.
        let attempt = |size| Link::new(device, size).map(|link| (link, size));
        let (mut link, inline_size) = [128, 64, 32, 0]
            .into_iter()
            .fold(attempt(MAX_INLINE), |outcome, size| outcome.or_else(|_| attempt(size)))?;
        let (own, sequence) = (device::number(&link.pair), link.sequence);
        device
            .connect(&link.pair, (&address, &address), own, (sequence, sequence))
            .map_err(|error| device::failure("connect a queue pair to itself", 0, error))?;
        link.phase = Phase::Established;
        let loopback = Connection { link: Some(link), ..Connection::new(address) };

        Ok(Self {
            named: Vec::new(),
            unnamed: HashMap::from([(address, loopback)]),
            names: HashMap::new(),
            dials: Vec::new(),
            mailbox,
            address,
            inline_size,
            timeout,
        })
    }

    pub fn name(&mut self, address: Address, events: &mut Vec<Event>) -> Result<Peer> {
        self.address.check_reaches(&address)?;
        Ok(*self.names.entry(address).or_insert_with(|| {
            let peer = Peer(self.named.len() as u32);
            let known = self.unnamed.remove(&address);
            let connection = known.unwrap_or_else(|| Connection::new(address));
            events.extend(connection.lost.as_deref().map(|error| Event::Lost(peer, error.clone())));
            self.named.push(connection);
            peer
        }))
    }

    /// The link to `peer`, if work may be posted on it.
    #[inline(always)]
    pub fn established(&mut self, peer: Peer) -> Option<&mut Link> {
        let link = self.named.get_mut(peer.0 as usize)?.link.as_deref_mut()?;
        (link.phase == Phase::Established).then_some(link)
    }

    /// Takes back every name, so that numbering starts afresh. No work may be outstanding.
    pub fn forget_names(&mut self) {
        self.names.clear();
        self.unnamed.extend(self.named.drain(..).map(|named| (named.address, named)));
    }

    /// Makes the queue pair for `peer` now, for a caller that can report a failure.
    pub fn prepare(&mut self, device: &Device, peer: Peer) -> Result<()> {
        self.named[peer.0 as usize].link(device, self.inline_size).map(drop)
    }

    /// Starts the handshake with `peer`, unless it is running.
    pub fn dial(&mut self, device: &Device, peer: Peer, events: &mut Vec<Event>) {
        if !std::mem::replace(&mut self.named[peer.0 as usize].dialling, true) {
            let (interval, waited) = (Duration::ZERO, Duration::ZERO);
            self.dials.push(Dial { peer, last: Instant::now(), interval, waited, setback: None });
        }
        self.redial(device, events);
    }

    #[inline]
    pub fn is_dialling(&self) -> bool {
        !self.dials.is_empty()
    }

    /// When [`redial`](Self::redial) next has something to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.dials.iter().map(|dial| dial.last + dial.interval).min()
    }

    /// Sends the greetings that are due, and gives up on peers that have been silent too long.
    #[cold]
    pub fn redial(&mut self, device: &Device, events: &mut Vec<Event>) {
        let mut now = Instant::now();
        // Dials that fail take turns, so that their number does not lengthen the stalls.
        let turns = self.dials.iter().filter_map(|dial| Some(dial.setback.as_ref()?.1));
        let mut last_turn = turns.max().unwrap_or(now);
        self.dials.retain_mut(|dial| {
            let connection = &mut self.named[dial.peer.0 as usize];
            let is_settled = connection.link.as_ref().is_some_and(|link| !link.is_connecting());
            if is_settled || now < dial.last + dial.interval {
                return !is_settled;
            }
            if dial.setback.as_ref().is_none_or(|&(_, turn)| turn <= now) {
                let address = connection.address;
                let sent = connection.link(device, self.inline_size).and_then(|link| {
                    self.mailbox.send(device, &address, link.greeting(&self.address, &address))
                });
                let began = std::mem::replace(&mut now, Instant::now());
                if matches!(sent, Ok(false)) {
                    return true;
                }
                dial.setback = sent.err().map(|error| {
                    let took = (now - began).min(LONGEST_WAIT);
                    last_turn = (last_turn + took).max(now) + RESPITE * took;
                    (error, last_turn)
                });
            }
            dial.waited += (now - dial.last).min(LONGEST_WAIT);
            dial.last = now;
            dial.interval = (dial.interval * 2).clamp(FIRST_INTERVAL, LONGEST_INTERVAL);
            if dial.waited < self.timeout {
                return true;
            }
            let cause = match &dial.setback {
                Some((error, _)) => error.to_string(),
                None => {
                    "it has ended, is stopped, cannot be reached or has no memory to connect".into()
                }
            };
            let cause = format!("no answer to a connection request in {:?}: {cause}", self.timeout);
            connection.lose(Some(dial.peer), &cause, events);
            false
        });
    }

    /// Acts on a datagram. Anything but a greeting from a holder of our address is ignored.
    #[cold]
    pub fn greeted(&mut self, device: &Device, greeting: &Greeting, events: &mut Vec<Event>) {
        let (own, sender) = (&self.address, greeting.sender);
        // As integers, so that the time taken says nothing of the secret.
        if u128::from_ne_bytes(greeting.secret) != u128::from_ne_bytes(own.secret)
            || !sender.is_well_formed()
        {
            return;
        }
        let peer = self.names.get(&sender).copied();
        let connection = match peer {
            Some(peer) => &mut self.named[peer.0 as usize],
            None => self.unnamed.entry(sender).or_insert_with(|| Connection::new(sender)),
        };
        if connection.lost.is_some() {
            return;
        }
        // The peer will ask again. If we come to wait for it, our own dial meets the same cause.
        let Ok(link) = connection.link(device, self.inline_size) else { return };
        if link.phase == Phase::Offered {
            let sequence = (link.sequence, greeting.sequence & NUMBER_MASK);
            let number = greeting.pair & NUMBER_MASK;
            if let Err(error) = device.connect(&link.pair, (own, &sender), number, sequence) {
                // Address resolution is lossy when a job starts. Whoever is waiting greets again.
                if error.kind() != io::ErrorKind::TimedOut {
                    let cause = device::failure("connect a queue pair", 0, error);
                    connection.lose(peer, &cause.to_string(), events);
                }
                return;
            }
            link.phase = Phase::Ready;
        }
        if link.phase == Phase::Ready && greeting.ready != 0 {
            link.phase = Phase::Established;
        }
        if greeting.wants_reply != 0 {
            // A reply that cannot be sent is as good as lost: the peer will ask again.
            let _ = self.mailbox.send(device, &sender, link.greeting(own, &sender));
        }
    }

    /// Notes that the adapter has put one of our queue pairs into its error state.
    pub fn broke(&mut self, pair: *mut sys::ibv_qp, cause: &str, events: &mut Vec<Event>) {
        let named = (0..).map(|number| Some(Peer(number))).zip(&mut self.named);
        let unnamed = self.unnamed.values_mut().map(|connection| (None, connection));
        for (peer, connection) in named.chain(unnamed) {
            if connection.link.as_ref().is_some_and(|link| link.pair.as_ptr() == pair) {
                connection.lose(peer, cause, events);
            }
        }
    }
}

impl Connection {
    fn new(address: Address) -> Self {
        Self { link: None, address, lost: None, dialling: false }
    }

    fn link(&mut self, device: &Device, inline_size: usize) -> Result<&mut Link> {
        let link = self.link.take().map_or_else(|| Link::new(device, inline_size), Ok)?;
        Ok(self.link.insert(link))
    }

    /// Ends the connection, reports that once, and returns the first cause.
    #[cold]
    pub fn lose(&mut self, peer: Option<Peer>, cause: &str, events: &mut Vec<Event>) -> Error {
        if let Some(link) = &mut self.link {
            link.phase = Phase::Broken;
        }
        let first = self.lost.get_or_insert_with(|| {
            let error = Error::Transport(format!("lost the peer at {}: {cause}", self.address));
            events.extend(peer.map(|peer| Event::Lost(peer, error.clone())));
            Box::new(error)
        });
        Error::clone(first)
    }
}

impl Link {
    fn new(device: &Device, inline_size: usize) -> Result<Box<Self>> {
        Ok(Box::new(Self {
            phase: Phase::Offered,
            noted: false,
            pair: device.reliable_pair(inline_size)?,
            queue: SendQueue::new(),
            // Random, so that packets meant for an earlier user of the number do not fit.
            sequence: random::<u32>()? & NUMBER_MASK,
        }))
    }

    /// Adds this link's `peer` to those whose send queues may end unsignalled.
    #[inline(always)]
    pub fn note_unsignalled(&mut self, peer: Peer, peers: &mut Vec<Peer>) {
        if !std::mem::replace(&mut self.noted, true) {
            peers.push(peer);
        }
    }

    fn is_connecting(&self) -> bool {
        matches!(self.phase, Phase::Offered | Phase::Ready)
    }

    fn greeting(&self, own: &Address, peer: &Address) -> Greeting {
        Greeting {
            secret: peer.secret,
            sender: *own,
            pair: device::number(&self.pair),
            sequence: self.sequence,
            ready: (self.phase != Phase::Offered).into(),
            wants_reply: self.is_connecting().into(),
        }
    }
}
