//! Finding out whether a peer still exists, with no help from its process.
//!
//! cxi fails a read from a dead peer. Providers over IP retry a lost connection for ever, so there
//! the peer's kernel is asked instead. efa and Omni-Path's providers may wait for ever too and have
//! no IP address, so we guess one; since the guess may be wrong, the kernel is asked only about a
//! peer that has long been silent.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};

use super::objects::Objects;
use super::watch::Watch;
use crate::{Access, Error, Local, Options, Peer, Remote, Result, Work};

/// Where in [`Liveness::words`] our own reads land, and where peers knock.
const LANDING: usize = 1;
const DOOR: usize = 2;
const WORD: usize = size_of::<u64>();

/// Probes that are further apart than this belong to different waits.
const PAUSE: Duration = Duration::from_secs(3);

/// How peers can check on an endpoint. It ends the endpoint's address.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Beacon {
    /// Where its [`Watch`] listens. The port is 0 if it has none.
    ip: [u8; 16],
    port: u16,
    /// Its [`Liveness::words`].
    address: u64,
    key: u64,
}

/// What is known of one peer.
pub struct Pulse {
    beacon: Beacon,
    /// Since when a read has been withheld, refused or under way.
    silent_since: Option<Instant>,
    last_probe: Instant,
    /// Whether posting work could block and then abort the process, were the peer dead.
    pub is_hazardous: bool,
    is_reading: bool,
    pub is_lost: bool,
}

impl Pulse {
    pub fn new(beacon: Beacon, is_hazardous: bool) -> Self {
        let last_probe = Instant::now();
        Self {
            beacon,
            silent_since: None,
            last_probe,
            is_hazardous,
            is_reading: false,
            is_lost: false,
        }
    }

    /// Where to knock.
    pub fn door(&self) -> Remote {
        Remote { address: self.beacon.address + (DOOR * WORD) as u64, key: self.beacon.key }
    }

    /// The read that [`Liveness::probe`] gave has been posted.
    pub fn read_started(&mut self) {
        (self.is_reading, self.silent_since) = (true, Some(Instant::now()));
    }
}

pub struct Liveness {
    pub watch: Option<Watch>,
    /// Peers read the first word, our own reads land in the second, and peers knock on the third.
    words: NonNull<[AtomicU64; 3]>,
    /// The descriptor of `words`, if peers are probed by reading.
    descriptor: Option<usize>,
    /// How long a read may go unanswered before the peer's kernel is asked.
    grace: Duration,
}

impl Liveness {
    pub fn new() -> Self {
        let words = Box::into_non_null(Box::default());
        Self { watch: None, words, descriptor: None, grace: Duration::ZERO }
    }

    /// Lets peers check on the endpoint. `guess` is for a provider without an address of its own,
    /// and `has_door` for one whose peers knock.
    ///
    /// # Safety
    /// `self` outlives `objects`.
    pub unsafe fn light_beacon(
        &mut self,
        objects: &mut Objects,
        guess: impl FnOnce() -> Option<IpAddr>,
        has_door: bool,
        options: &Options,
    ) -> Result<Beacon> {
        let (mut beacon, own) = (Beacon::zeroed(), objects.info.ip());
        if own.is_none() || has_door {
            // SAFETY: the caller's promise.
            let region = unsafe {
                objects.register_own(self.words.as_ptr().cast(), 3 * WORD, Access::Remote)
            }?;
            (beacon.address, beacon.key) = (region.remote.address, region.remote.key);
            (self.descriptor, self.grace) = (Some(region.descriptor), options.peer_timeout / 2);
        }
        if let Some(ip) = own.or_else(guess) {
            let ip = if options.one_machine { Ipv4Addr::LOCALHOST.into() } else { ip };
            let failed = |error| Error::Transport(format!("cannot listen on {ip}: {error}"));
            let watch = Watch::new(ip, options.peer_timeout - self.grace).map_err(failed)?;
            beacon.port = watch.port();
            beacon.ip = match ip {
                IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                IpAddr::V6(ip) => ip.octets(),
            };
            self.watch = Some(watch);
        }
        Ok(beacon)
    }

    /// Takes the next step in checking on a peer, and returns the read to post, if one is due.
    /// Its buffer lives as long as `self`.
    pub fn probe(&mut self, peer: Peer, pulse: &mut Pulse) -> Option<Work<'static>> {
        let Beacon { ip, port, address, key } = pulse.beacon;
        let now = Instant::now();
        if now - std::mem::replace(&mut pulse.last_probe, now) > PAUSE && !pulse.is_reading {
            pulse.silent_since = None;
        }
        if let Some(watch) = self.watch.as_mut().filter(|_| port != 0) {
            if now - *pulse.silent_since.get_or_insert(now) >= self.grace {
                watch.ask(peer, SocketAddr::new(Ipv6Addr::from(ip).to_canonical(), port));
            }
            // With no kernel to ask, the hazard is better than waiting for ever.
            if pulse.is_hazardous {
                return None;
            }
        }
        let descriptor = Some(self.descriptor.filter(|_| !pulse.is_reading)?);
        let base = self.words.as_ptr().cast::<u8>().wrapping_add(LANDING * WORD);
        Some(Work::Read(Local { base, len: WORD, descriptor }, Remote { address, key }))
    }

    /// The word on which peers knock.
    #[inline]
    pub fn door(&self) -> &AtomicU64 {
        // SAFETY: the words live as long as `self`.
        unsafe { &self.words.as_ref()[DOOR] }
    }

    /// The peer has answered a read.
    pub fn read_finished(&mut self, peer: Peer, pulse: &mut Pulse) {
        (pulse.is_reading, pulse.silent_since) = (false, None);
        if let Some(watch) = &mut self.watch {
            watch.forget(peer);
        }
    }
}

impl Drop for Liveness {
    fn drop(&mut self) {
        // SAFETY: `new` leaked it, and its region has been closed.
        drop(unsafe { Box::from_non_null(self.words) });
    }
}
