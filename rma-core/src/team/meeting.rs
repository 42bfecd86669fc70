//! Making a team of processes that have met by other means.

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice_mut};

use super::Team;
use crate::directory::{Card, digest};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::members::Members;
use crate::runtime::{Runtime, check_same_fabric, check_same_settings, shared_settings};
use crate::verdict::Verdict;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Greeting {
    card: Card,
    settings: u64,
    /// That of rank 0 becomes the team's.
    topic: u64,
}

/// The caller's allgather.
struct Meeting<F> {
    size: usize,
    allgather: F,
}

impl<F: FnMut(&[u8], &mut [u8]) -> Result<()>> Meeting<F> {
    fn exchange<T: Pod>(&mut self, own: &[T]) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); self.size * own.len()];
        (self.allgather)(bytemuck::cast_slice(own), cast_slice_mut(&mut all))?;
        Ok(all)
    }

    /// Exchanges data of any length.
    fn exchange_bytes(&mut self, mut own: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        let lengths = self.exchange(&[own.len()])?;
        let longest = lengths.iter().fold(1, |longest, &len| len.max(longest));
        own.resize(longest, 0);
        Ok(self
            .exchange(&own)?
            .chunks(longest)
            .zip(lengths)
            .map(|(data, len)| data[..len].to_vec())
            .collect())
    }

    /// Opens the network everywhere, and returns the cards with their addresses on it.
    fn open_network(
        &mut self,
        runtime: &Runtime,
        rank: usize,
        one_machine: bool,
    ) -> Result<Vec<Card>> {
        let name = runtime.engines().open_network(one_machine, self.size);
        let report =
            name.map(|name| [bytes_of(&runtime.engine().card()), name.as_bytes()].concat());
        let (report, own) = Verdict::of(rank, report);
        let reports =
            self.exchange_bytes(report.0)?.into_iter().map(|report| Verdict(report).into_result());
        let reports = own.and(reports.collect::<Result<Vec<_>>>())?;
        let (cards, names): (Vec<_>, Vec<_>) =
            reports.iter().map(|report| report.split_at(size_of::<Card>())).unzip();
        check_same_fabric(&names)?;
        Ok(cards.into_iter().map(bytemuck::pod_read_unaligned).collect())
    }
}

impl Team {
    /// Makes a team of `size` processes, of any jobs, in which this one has `rank`. Collective.
    ///
    /// `allgather` fills its second argument with every rank's first, in the order of the ranks. It
    /// is called a few times, alike on all ranks, and never after this returns.
    pub fn from_allgather(
        runtime: &Runtime,
        rank: usize,
        size: usize,
        mut allgather: impl FnMut(&[u8], &mut [u8]) -> Result<(), String>,
    ) -> Result<Self> {
        Self::meet(runtime, rank, size, |own, all| allgather(own, all).map_err(Error::argument))
    }

    /// As [`from_allgather`](Self::from_allgather), keeping the allgather's errors as they are.
    pub(crate) fn meet(
        runtime: &Runtime,
        rank: usize,
        size: usize,
        allgather: impl FnMut(&[u8], &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        if rank >= size {
            return Err(ErrorKind::Rank { rank, size }.into());
        }
        let (card, settings) = (runtime.engine().card(), shared_settings(runtime.settings()));
        let mut meeting = Meeting { size, allgather };
        let greetings = meeting.exchange(&[Greeting {
            card,
            settings: digest(&settings),
            topic: rma_shm::random(),
        }])?;
        if greetings[rank].card.id != card.id {
            return Err(Error::argument(format!(
                "the allgather put another process at rank {rank}"
            )));
        }
        if greetings.iter().any(|other| other.settings != greetings[0].settings) {
            check_same_settings(&meeting.exchange_bytes(settings.into_bytes())?)?;
        }
        let mut cards: Vec<_> = greetings.iter().map(|greeting| greeting.card).collect();
        if cards.iter().any(|other| other.node != card.node) {
            cards = meeting.open_network(
                runtime,
                rank,
                cards.iter().all(|other| other.host == card.host),
            )?;
        }
        let directory = runtime.directory();
        let group = Group::from_members(cards.iter().map(|card| directory.learn(card)))?;
        Ok(Self::new(runtime.clone(), Members::new(directory, group, greetings[0].topic)))
    }
}
