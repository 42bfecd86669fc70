//! What every simulated device shares: stations, links, chance, and the record of what happened.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::ops::{Index, IndexMut};
use std::time::Duration;

use rustix::io::Errno;

use super::bell::Bell;
use super::bus::Bus;
use super::dice::Dice;
use super::regions::{Region, Regions};

/// A program that breaks a rule in a loop says nothing new after this many times.
const MOST_VIOLATIONS: usize = 100;

/// The number of a station, from 0 in order of opening.
pub type StationId = usize;

/// What endpoints have started, whether or not it succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Peers that work was sent to. A pair that talks both ways counts at both ends.
    pub connections: u64,
    /// Sends.
    pub messages: u64,
    /// Writes.
    pub writes: u64,
    /// Reads, those that flush or probe included.
    pub reads: u64,
    /// Atomics.
    pub atomics: u64,
    /// Calls that posted any number of the above. Only [`Mlx5`](super::Profile::Mlx5) counts them.
    pub doorbells: u64,
    /// Completions that were polled for the above. Only that profile counts these too.
    pub completions: u64,
    /// The bytes that are registered now.
    pub registered_bytes: u64,
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, next| Self {
            connections: sum.connections + next.connections,
            messages: sum.messages + next.messages,
            writes: sum.writes + next.writes,
            reads: sum.reads + next.reads,
            atomics: sum.atomics + next.atomics,
            doorbells: sum.doorbells + next.doorbells,
            completions: sum.completions + next.completions,
            registered_bytes: sum.registered_bytes + next.registered_bytes,
        })
    }
}

/// One process's adapter and memory.
#[derive(Default)]
pub struct Station {
    pub regions: Regions,
    pub bus: Bus<StationId>,
    /// Rung whenever a link goes down, and by the device when it has something to show.
    pub bell: Bell,
    pub counts: Counts,
    /// Whether the library has no memory left for objects of its own.
    pub is_exhausted: bool,
    dead: bool,
}

/// All the stations of a network.
pub struct Site {
    pub stations: Vec<Station>,
    pub dice: Dice,
    pub violations: Vec<String>,
    pub pinning_limit: usize,
    /// Whether work for a dead peer waits for ever, so that only its kernel can tell.
    pub hides_deaths: bool,
    /// How long RoCE looks for a host before it gives up.
    pub resolution_timeout: Duration,
    names: HashMap<Box<[u8]>, StationId>,
    cuts: HashSet<[StationId; 2]>,
}

impl Site {
    pub fn new(seed: u64) -> Self {
        Self {
            stations: Vec::new(),
            dice: Dice::new(seed),
            violations: Vec::new(),
            pinning_limit: usize::MAX,
            hides_deaths: false,
            resolution_timeout: Duration::ZERO,
            names: HashMap::new(),
            cuts: HashSet::new(),
        }
    }

    pub fn add_station(&mut self) -> StationId {
        self.stations.push(Station::default());
        self.stations.len() - 1
    }

    pub fn name(&mut self, station: StationId, address: &[u8]) {
        self.names.insert(address.into(), station);
    }

    pub fn find(&self, address: &[u8]) -> StationId {
        *self.names.get(address).expect("the address is that of an endpoint on this network")
    }

    pub fn violation(&mut self, station: StationId, what: impl Display) {
        if self.violations.len() < MOST_VIOLATIONS {
            self.violations.push(format!("endpoint {station}: {what}"));
        }
    }

    /// Registers a region, as [`Regions::insert`] does, and returns its key.
    pub fn register(
        &mut self,
        station: StationId,
        region: Region,
        key: Option<u64>,
    ) -> Result<u64, Errno> {
        let owner = &mut self.stations[station];
        let outcome = owner.regions.insert(&mut self.dice, region, key, self.pinning_limit);
        match (outcome, key) {
            (Ok(_), _) => owner.counts.registered_bytes += region.span.len() as u64,
            (Err(Errno::NOKEY), Some(key)) => {
                self.violation(station, format_args!("the key {key:#x} is in use already"));
            }
            (Err(_), _) => {}
        }
        outcome
    }

    /// Closes a region, once the writes that were acknowledged have landed in it.
    pub fn deregister(&mut self, station: StationId, key: u64) {
        let owner = &mut self[station];
        let span = owner.regions.remove(key).span;
        owner.counts.registered_bytes -= span.len() as u64;
        if span.is_mapped() {
            owner.bus.end_atomic();
            owner.bus.land(|_, place| place.overlaps(span));
        } else {
            // An adapter would have gone on using the old pages.
            owner.bus.discard(span);
            self.violation(station, format_args!("{span:x?} was unmapped while registered"));
        }
    }

    pub fn reaches(&self, from: StationId, to: StationId) -> bool {
        !self[from].dead && !self[to].dead && !self.cuts.contains(&[from.min(to), from.max(to)])
    }

    /// Takes a station off the network, without waking anyone.
    pub fn unplug(&mut self, station: StationId) {
        self[station].dead = true;
    }

    pub fn kill(&mut self, station: StationId) {
        self.unplug(station);
        self.stations.iter_mut().for_each(|station| station.bell.ring());
    }

    pub fn cut(&mut self, one: StationId, other: StationId) {
        self.cuts.insert([one.min(other), one.max(other)]);
        self[one].bell.ring();
        self[other].bell.ring();
    }
}

impl Index<StationId> for Site {
    type Output = Station;

    fn index(&self, station: StationId) -> &Station {
        &self.stations[station]
    }
}

impl IndexMut<StationId> for Site {
    fn index_mut(&mut self, station: StationId) -> &mut Station {
        &mut self.stations[station]
    }
}
