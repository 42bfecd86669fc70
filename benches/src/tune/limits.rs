//! Measuring the protocols on either side of each limit.

use std::time::Instant;

use anyhow::Result;
use rma_core::dispatch::Table;
use rma_core::{Layout, Settings, Team};
use rma_fabric::Limits;

use super::crossover::{self, Sample};
use super::variants::{served, with_variants};
use crate::osu::{SyncMode, step};
use crate::pattern::Operation::{self, Accumulate, Get, GetAccumulate, Put};
use crate::pattern::{Pattern, Turns};
use crate::rig::{Flavor, Rig, Transfer};
use crate::table::size;
use crate::timing::{Effort, Trial, measure, on_origin, slowest};

/// The largest operation or burst, which is also the benchmarks' largest size.
const SPAN: usize = 4 << 20;

/// The benchmarks' burst, where the span allows it.
const BURST: usize = 64;

/// A size at which one protocol takes over from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Eager,
    Bounce,
    Rdma,
    Block,
}

impl Limit {
    /// Its name in a table of the tuning file.
    pub fn key(self) -> &'static str {
        match self {
            Self::Eager => "eager_limit",
            Self::Bounce => "bounce_limit",
            Self::Rdma => "rdma_threshold",
            Self::Block => "block_threshold",
        }
    }

    /// The protocols for small and for large sizes.
    fn protocols(self) -> (&'static str, &'static str) {
        match self {
            Self::Eager => ("eager", "rendezvous"),
            Self::Bounce => ("bounce buffers", "zero-copy"),
            Self::Rdma => ("messages", "rdma"),
            Self::Block => ("packing", "rdma by block"),
        }
    }

    /// The size at which the protocol for large sizes starts.
    fn first_large(self, table: &Table) -> usize {
        match self {
            Self::Eager => table.eager_limit.saturating_add(1),
            Self::Bounce => table.bounce_limit.saturating_add(1),
            Self::Rdma => table.rdma_threshold,
            Self::Block => table.block_threshold,
        }
    }
}

/// Tunes the limits for the kind of peer that two ranks are to each other.
pub struct Search<'a> {
    pub pair: &'a Team,
    /// The network between them, unless they share a node.
    pub fabric: Option<Limits>,
    /// With the limits found so far.
    pub settings: Settings,
    pub effort: Effort,
    pub deadline: Instant,
}

impl Search<'_> {
    /// Moves `limit` if that pays, and says what was found. Collective.
    pub fn tune(&mut self, limit: Limit) -> Result<String> {
        let table = match &self.fabric {
            Some(fabric) => Table::network(&self.settings, fabric),
            None => Table::node(&self.settings),
        };
        let mut workloads = workloads(limit, &table);
        if limit == Limit::Bounce && self.fabric.as_ref().is_none_or(|it| !it.registers_local) {
            return Ok("Not measured: this fabric needs no bounce buffers.".into());
        }
        if limit != Limit::Eager && table.rdma_threshold == usize::MAX {
            return Ok("Not measured: rdma is not used.".into());
        }
        let Some(samples) = self.sample(limit, &workloads)? else {
            return Ok("Not measured: the time ran out.".into());
        };
        let Some(largest) = samples.last() else {
            return Ok("Not measured: rdma starts beyond the sizes that are tuned.".into());
        };
        let ((small, large), current) = (limit.protocols(), limit.first_large(&table));
        let finding = match crossover::crossover(&samples) {
            Some(first) => format!("Measured: {large} overtakes {small} at {}.", size(first)),
            None => format!("Measured: {large} trails {small} up to {}.", size(largest.size)),
        };
        if let Some(chosen) = crossover::choose(&samples, current) {
            // The best of many noisy candidates flatters itself, so it has to win a second time.
            workloads.retain(|workload| crossover::is_between(workload.size, current, chosen));
            let again = self.sample(limit, &workloads)?.unwrap_or_default();
            if let Some(gain) = crossover::gain(&again, current, chosen) {
                self.settings = self.moved(&self.settings, limit, chosen);
                return Ok(format!(
                    "{finding} The limit moves, and the sizes between gain {gain:.2}x."
                ));
            }
        }
        Ok(format!("{finding} The default stays: no other value won twice and slowed nothing."))
    }

    /// `settings`, changed so that the protocol for large sizes starts at `first_large`.
    fn moved(&self, settings: &Settings, limit: Limit, first_large: usize) -> Settings {
        let mut settings = settings.clone();
        let limits = if self.fabric.is_some() { &mut settings.net } else { &mut settings.node };
        // A limit names the last small size, and only powers of two were measured.
        match limit {
            Limit::Eager => limits.eager_limit = Some(first_large / 2),
            Limit::Bounce => limits.bounce_limit = Some(first_large / 2),
            Limit::Rdma => limits.rdma_threshold = Some(first_large),
            Limit::Block => limits.block_threshold = Some(first_large),
        }
        settings
    }

    /// Times each workload under both protocols, unless the deadline passes. Collective.
    fn sample(&self, limit: Limit, workloads: &[Pattern]) -> Result<Option<Vec<Sample>>> {
        // These two choose within a protocol, which must then carry every size.
        let base = match limit {
            Limit::Eager => self.moved(&self.settings, Limit::Rdma, usize::MAX),
            Limit::Bounce => self.moved(&self.settings, Limit::Rdma, 0),
            Limit::Rdma | Limit::Block => self.settings.clone(),
        };
        let variants = [2 * SPAN, 0].map(|first_large| self.moved(&base, limit, first_large));
        with_variants(self.pair, &variants, |teams| {
            // On a node, only memory that cannot be mapped has a choice of protocols.
            let open = |team| Rig::open(team, Flavor::Create, SPAN, Default::default());
            let rigs = teams.iter().map(open).collect::<Result<Vec<_>>>()?;
            let sample = |&pattern: &Pattern| {
                if slowest(self.pair, self.deadline.elapsed())? > 0.0 {
                    return Ok(None);
                }
                let block = Layout::contiguous(pattern.size);
                let blocks = block.strided(pattern.burst, 1, 2 * pattern.size as isize)?;
                let trial = |rig| match (limit, pattern.turns) {
                    (Limit::Block, _) => strided(rig, pattern.operation, &blocks),
                    (_, Turns::Passive) => step::trial(rig, pattern, SyncMode::Flush),
                    _ => step::trial(rig, pattern, SyncMode::Pscw),
                };
                let mut trials: Vec<_> =
                    rigs.iter().map(|rig| served(rig.team(), trial(rig))).collect();
                let timings = measure(self.pair, self.effort, &mut trials)?;
                Ok(Some(Sample {
                    size: pattern.size,
                    small: timings[0].nanos,
                    large: timings[1].nanos,
                }))
            };
            let samples = workloads.iter().map(sample).collect::<Result<_>>()?;
            rigs.into_iter().try_for_each(Rig::close)?;
            Ok(samples)
        })
    }
}

/// The workloads that `limit` steers, by rising size.
fn workloads(limit: Limit, table: &Table) -> Vec<Pattern> {
    let sized = |size: usize| {
        let lone = |operation| Pattern::lone(operation, size);
        let many = |operation, burst| Pattern { burst, ..lone(operation) };
        let burst = BURST.min(SPAN / size);
        let both_ways = Pattern { turns: Turns::Both, ..many(Put, burst) };
        let copies = [lone(Put), lone(Get), many(Put, burst), many(Get, burst), both_ways];
        // Enough blocks for the whole to reach the size at which rdma is considered.
        let blocks = table.rdma_threshold.div_ceil(size).max(4);
        match limit {
            Limit::Eager if size > table.chunk_size => Vec::new(),
            Limit::Eager => [&copies[..], &[lone(Accumulate), lone(GetAccumulate)]].concat(),
            Limit::Bounce | Limit::Rdma => copies.into(),
            Limit::Block if size < 256 || blocks > SPAN / 2 / size => Vec::new(),
            Limit::Block => vec![many(Put, blocks), many(Get, blocks)],
        }
    };
    (3..=SPAN.ilog2()).flat_map(|power| sized(1 << power)).collect()
}

fn strided<'a>(rig: &'a Rig, operation: Operation, blocks: &'a Layout) -> Trial<'a> {
    let transfer = rig.transfer(blocks.size(), blocks);
    let issue = if operation == Put { Transfer::put } else { Transfer::get };
    on_origin(rig.team(), step::under_lock(rig, transfer.flushed(issue)))
}
