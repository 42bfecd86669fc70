//! Checks the data that a timed loop moves, by running that very loop on known contents.

use anyhow::Result;
use rma_core::{Element, Op};

use crate::buffer::Bytes;
use crate::pattern::{Operation, Pattern};
use crate::rig::Rig;
use crate::timing::{Trial, batch};

/// Contents repeat after this many elements: a prime, so that no chunk size lines up with it.
const PERIOD: usize = 4093;

/// Bytes after the last block that must stay as they were.
const GUARD: usize = 64;

/// Whether `trial` leaves the right bytes on both ranks. Says on stderr what is wrong. Collective.
pub fn validate(rig: &Rig, pattern: Pattern, trial: &mut Trial<'_>) -> Result<bool> {
    let team = rig.team();
    let mut faults = [0u32];
    // After one step a compare-and-swap has matched; after more it has also failed to.
    for steps in [1, 3] {
        let model = Model { pattern, steps, rank: team.rank() };
        rig.locally(|| model.fill(rig))?;
        batch(team, trial, steps)?;
        if let Some(fault) = rig.locally(|| model.check(rig))? {
            eprintln!("rank {}, size {}, after {steps} steps: {fault}", team.rank(), pattern.size);
            faults[0] += 1;
        }
    }
    team.allreduce(&mut faults, Op::Sum)?;
    Ok(faults == [0])
}

/// What one rank's memory holds before and after some steps, as small integers by index.
struct Model {
    pattern: Pattern,
    steps: u64,
    rank: usize,
}

const UNFETCHED: u64 = 127;

impl Model {
    /// From 1 to 100, and unlike its neighbours.
    fn source(&self, rank: usize, index: usize) -> u64 {
        let seed = [rank, self.pattern.size, self.steps as usize, index];
        let seed = seed.iter().fold(0u64, |sum, &n| sum.wrapping_mul(8191).wrapping_add(n as u64));
        2 * fastrand::Rng::with_seed(seed).u64(..50) + index as u64 % 2 + 1
    }

    /// The other rank's source, moved up by one: what its compare-and-swap expects.
    fn window(&self, rank: usize, index: usize) -> u64 {
        self.source(1 - rank, index + 1)
    }

    /// The window of the rank that `origin` accesses, after `steps` steps.
    fn target(&self, origin: usize, steps: u64, index: usize) -> u64 {
        let (before, operand) = (self.window(1 - origin, index), self.source(origin, index));
        match self.pattern.operation {
            _ if steps == 0 || !self.pattern.turns.issues(origin) => before,
            Operation::Get => before,
            Operation::Put | Operation::CompareAndSwap => operand,
            _ => before + steps * operand,
        }
    }

    fn fetched(&self, index: usize) -> u64 {
        match self.pattern.operation {
            _ if !self.pattern.turns.issues(self.rank) => UNFETCHED,
            Operation::Put | Operation::Accumulate => UNFETCHED,
            _ => self.target(self.rank, self.steps - 1, index),
        }
    }

    fn fill(&self, rig: &Rig) {
        let fill = |bytes: Bytes<'_>, value: &dyn Fn(usize) -> u64| {
            let (tile, end) = (self.tile(value), self.pattern.span() + GUARD);
            for offset in (0..end).step_by(tile.len()) {
                bytes.write(offset, &tile[..tile.len().min(end - offset)]);
            }
        };
        fill(rig.source(), &|index| self.source(self.rank, index));
        fill(rig.exposed(), &|index| self.window(self.rank, index));
        fill(rig.sink(), &|_| UNFETCHED);
    }

    /// Describes the first wrong byte.
    fn check(&self, rig: &Rig) -> Option<String> {
        let (rank, span) = (self.rank, self.pattern.span());
        let (blocks, guard) = (0..span, span..span + GUARD);
        let check = |name, bytes, range, value: &dyn Fn(usize) -> u64| {
            let (offset, found, wanted) = first_difference(bytes, range, &self.tile(value))?;
            Some(format!("byte {offset} of the {name} is {found:#04x}, not {wanted:#04x}"))
        };
        check("window", rig.exposed(), blocks.clone(), &|i| self.target(1 - rank, self.steps, i))
            .or_else(|| check("window", rig.exposed(), guard.clone(), &|i| self.window(rank, i)))
            .or_else(|| check("result", rig.sink(), blocks, &|i| self.fetched(i)))
            .or_else(|| check("result", rig.sink(), guard, &|_| UNFETCHED))
            .or_else(|| check("source", rig.source(), 0..span, &|i| self.source(rank, i)))
    }

    /// One period of elements, or as much of one as the buffers hold.
    fn tile(&self, value: &dyn Fn(usize) -> u64) -> Vec<u8> {
        let element = self.pattern.element;
        let count = PERIOD.min((self.pattern.span() + GUARD) / element.size());
        let mut tile = Vec::with_capacity(count * element.size());
        for value in (0..count).map(value) {
            match element {
                Element::I8 => tile.push(value as u8),
                Element::I32 => tile.extend((value as u32).to_ne_bytes()),
                Element::F32 => tile.extend((value as f32).to_ne_bytes()),
                Element::F64 => tile.extend((value as f64).to_ne_bytes()),
                _ => tile.extend(value.to_ne_bytes()),
            }
        }
        tile
    }
}

/// The offset, byte and expected byte where `range` first differs from `tile` repeated.
fn first_difference(
    bytes: Bytes<'_>,
    range: std::ops::Range<usize>,
    tile: &[u8],
) -> Option<(usize, u8, u8)> {
    let mut found = vec![0; tile.len()];
    let mut offset = range.start;
    while offset < range.end {
        let wanted = &tile[offset % tile.len()..];
        let wanted = &wanted[..wanted.len().min(range.end - offset)];
        let found = &mut found[..wanted.len()];
        bytes.read(offset, found);
        if found != wanted {
            let at = found.iter().zip(wanted).position(|(found, wanted)| found != wanted)?;
            return Some((offset + at, found[at], wanted[at]));
        }
        offset += wanted.len();
    }
    None
}

#[cfg(test)]
mod tests {
    use rma_core::{Runtime, Settings, bootstrap};

    use super::*;
    use crate::osu::{SyncMode, step};
    use crate::rig::Flavor;

    /// Validates `claimed` while running `actual`, on two threads as ranks.
    fn verdicts(cases: &[(Pattern, Pattern)]) -> Vec<bool> {
        let rank = |bootstrap| -> Result<Vec<bool>> {
            let runtime = Runtime::start(Settings::default(), bootstrap)?;
            let verdicts = Rig::with(&runtime.world(), Flavor::Allocate, 1 << 17, |rig| {
                let verdict = |&(claimed, actual)| {
                    validate(rig, claimed, &mut step::trial(rig, actual, SyncMode::Flush))
                };
                cases.iter().map(verdict).collect()
            });
            runtime.finalize()?;
            verdicts
        };
        std::thread::scope(|scope| {
            let ranks: Vec<_> =
                bootstrap::in_process(2).into_iter().map(|b| scope.spawn(|| rank(b))).collect();
            let mut all: Vec<_> = ranks.into_iter().map(|r| r.join().unwrap().unwrap()).collect();
            assert_eq!(all[0], all[1]);
            all.remove(0)
        })
    }

    #[test]
    fn wrong_data_is_caught() {
        use Operation::*;
        let lone = Pattern::lone;
        let cases = [
            (lone(Put, 65_536), lone(Put, 65_536)),
            (lone(Put, 65_536), lone(Put, 65_528)),
            (lone(Put, 65_536), lone(Put, 65_544)),
            (lone(Get, 64), lone(Get, 56)),
            (lone(Get, 64), lone(Get, 72)),
            (lone(Accumulate, 64), lone(Put, 64)),
            (lone(GetAccumulate, 64), lone(Accumulate, 64)),
            (lone(CompareAndSwap, 8), lone(FetchAndOp, 8)),
        ];
        assert_eq!(verdicts(&cases), [true, false, false, false, false, false, false, false]);
    }
}
