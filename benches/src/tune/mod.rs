//! Finds the protocol limits and collective algorithms that suit a machine.
//!
//! Each candidate gets a runtime of its own inside the job, and the candidates take turns. The
//! search starts from the defaults, whatever limits the job itself was given, and leaves them only
//! for a value that gains on average and costs no workload.

mod crossover;
mod limits;
mod variants;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rma_core::raw::Hints;
use rma_core::settings::{Allgather, Origin};
use rma_core::{Settings, Team};
use rma_fabric::Limits;

use self::crossover::TOLERATED_LOSS;
use self::limits::{Limit, Search};
use self::variants::{served, with_variants};
use crate::job::{Job, Path, protocol_since, shares_node, transport};
use crate::osu::{SyncMode, step};
use crate::pattern::{Operation, Pattern};
use crate::rig::{Flavor, Rig};
use crate::table::{duration, name};
use crate::timing::{Effort, Timing, Trial, measure, repeat};

/// Limits that have not been measured by then keep their defaults.
const SEARCH_TIME: Duration = Duration::from_secs(45);

/// The limits of each kind of peer, each after those that change what it separates.
const NODE_LIMITS: &[Limit] = &[Limit::Eager, Limit::Rdma, Limit::Block];
const NET_LIMITS: &[Limit] = &[Limit::Eager, Limit::Bounce, Limit::Rdma, Limit::Block];

/// What [`run`] found. Complete on rank 0 only.
pub struct Tuning {
    /// The tuned values, and whatever else the earlier file had set.
    pub settings: Settings,
    /// Whether other processes disturbed the measurements.
    pub was_crowded: bool,
    notes: Vec<(String, String)>,
}

impl Tuning {
    /// The comments for [`Settings::write_tuning`].
    pub fn notes(&self) -> Vec<(&str, String)> {
        self.notes.iter().map(|(key, note)| (key.as_str(), note.clone())).collect()
    }
}

/// Tunes for the ranks of `job`, writing a line to `progress` for each setting. With `quick`,
/// everything runs, but too briefly for the result to be trusted. What is not tuned is taken
/// from `earlier`, the settings of a tuning file alone. Collective.
pub fn run(job: &Job, earlier: &Settings, quick: bool, progress: &mut dyn Write) -> Result<Tuning> {
    let world = job.world();
    let (ranks, nodes) = (world.size(), world.node_count());
    ensure!(ranks >= 2, "tuning needs at least two ranks, but the job has one");
    let given = world.runtime().settings();
    let heading = format!("Written by `rma tune`, from {ranks} ranks on {nodes} node(s).");
    let mut tuner = Tuner {
        world: world.clone(),
        base: Settings { stats: false, ..untuned(given) },
        effort: if quick { Effort::Steps(1) } else { Effort::batches(500, 11) },
        deadline: Instant::now() + SEARCH_TIME,
        tuning: Tuning {
            settings: untuned(earlier),
            was_crowded: false,
            notes: vec![(String::new(), heading)],
        },
        progress,
        done: 0,
    };
    tuner.path(Path::Node)?;
    tuner.path(Path::Net)?;
    tuner.collectives()?;
    if let Some(warning) = job.crowding() {
        writeln!(tuner.progress, "{warning}")?;
        tuner.tuning.notes.push((String::new(), warning));
        tuner.tuning.was_crowded = true;
    }
    for entry in given.entries().iter().filter(|it| matches!(it.origin, Origin::Variable(_))) {
        if tuner.tuning.notes.iter().any(|note| note.0 == entry.key) {
            writeln!(tuner.progress, "Unset {}, which overrides any file.", entry.variable)?;
        }
    }
    Ok(tuner.tuning)
}

/// `settings`, with the default for everything that is tuned.
fn untuned(settings: &Settings) -> Settings {
    let Settings { node, net, barrier_radix, allgather, tuned_for, .. } = Settings::default();
    Settings { node, net, barrier_radix, allgather, tuned_for, ..settings.clone() }
}

/// What two ranks have between them.
struct Probe {
    transport: String,
    fabric: Option<Limits>,
    /// The times of the operations whose protocol no limit chooses.
    fixed: String,
}

impl Probe {
    /// Collective.
    fn of(pair: &Team, effort: Effort) -> Result<Self> {
        let mut times = Vec::new();
        for (what, operation) in [("put", Operation::Put), ("word atomic", Operation::FetchAndOp)] {
            let hints = Hints { word_atomics: true, ..Hints::default() };
            let (rig, before) =
                (Rig::open(pair, Flavor::Allocate, 8, hints)?, pair.runtime().stats());
            let trial = step::trial(&rig, Pattern::lone(operation, 8), SyncMode::Flush);
            let time = duration(measure(pair, effort, &mut [trial])?[0].nanos);
            let protocol = match (shares_node(pair), operation) {
                (true, Operation::FetchAndOp) => rma_core::Protocol::Atomic,
                _ => protocol_since(pair, &before),
            };
            times.push(format!("{what} {time} ({protocol})"));
            rig.close()?;
        }
        let fabric = pair.runtime().fabric().filter(|_| !shares_node(pair));
        Ok(Self { transport: transport(pair), fabric, fixed: times.join(", ") })
    }
}

struct Tuner<'a> {
    world: Team,
    /// The job's choice of fabric and device, with nothing tuned.
    base: Settings,
    effort: Effort,
    deadline: Instant,
    tuning: Tuning,
    progress: &'a mut dyn Write,
    done: usize,
}

impl Tuner<'_> {
    fn record(&mut self, key: String, note: String) -> Result<()> {
        self.done += 1;
        let all = NODE_LIMITS.len() + NET_LIMITS.len() + 2;
        writeln!(self.progress, "[{}/{all}] {key}: {note}", self.done)?;
        self.tuning.notes.push((key, note));
        Ok(())
    }

    /// Tunes between rank 0 and its first peer of this kind, or else rank 1 acting as one.
    fn path(&mut self, path: Path) -> Result<()> {
        let world = self.world.clone();
        let is_near = |rank: usize| world.node_of(rank) == world.node_of(0);
        let peer = (1..world.size()).find(|&rank| is_near(rank) == (path == Path::Node));
        let is_member = [0, peer.unwrap_or(1)].contains(&world.rank());
        if let Some(pair) = world.split(is_member.then_some(0), 0)? {
            let limits = if path == Path::Node { NODE_LIMITS } else { NET_LIMITS };
            let mut search = self.search(&pair, path, peer.is_some())?;
            for &limit in limits {
                let note = match &mut search {
                    Ok(search) => search.tune(limit)?,
                    Err(obstacle) => format!("Not measured: {obstacle}"),
                };
                self.record(format!("{}.{}", name(path), limit.key()), note)?;
            }
            match (search, path) {
                (Ok(search), Path::Node) => self.tuning.settings.node = search.settings.node,
                (Ok(search), Path::Net) => self.tuning.settings.net = search.settings.net,
                (Err(_), _) => {}
            }
        }
        Ok(world.barrier()?)
    }

    /// The search for `pair`, or why it cannot stand for this kind of peer.
    fn search<'p>(
        &mut self,
        pair: &'p Team,
        path: Path,
        is_real: bool,
    ) -> Result<Result<Search<'p>, String>> {
        let (ranks_per_node, effort) = ((path == Path::Net).then_some(1), self.effort);
        let settings = Settings { ranks_per_node, ..self.base.clone() };
        let probe = |teams: &[Team]| Probe::of(&teams[0], effort);
        let Probe { transport, fabric, fixed } =
            match with_variants(pair, std::slice::from_ref(&settings), probe) {
                // A machine without any network is still worth tuning.
                Err(error) if path == Path::Net && !is_real => {
                    return Ok(Err(format!("{error:#}")));
                }
                probe => probe?,
            };
        let place = match (path, &fabric) {
            (Path::Node, Some(_)) => return Ok(Err("rank 0 has its node to itself.".into())),
            (Path::Net, _) if !is_real => ", looped back on one node",
            _ => "",
        };
        self.tuning
            .notes
            .push((String::new(), format!("Over {transport}{place}: 8-byte {fixed}.")));
        self.tuning.settings.tuned_for = fabric.as_ref().map(|limits| limits.name.clone());
        Ok(Ok(Search { pair, fabric, settings, effort, deadline: self.deadline }))
    }

    fn collectives(&mut self) -> Result<()> {
        let radices = [2, 3, 4, 6, 8].into_iter().filter(|&radix| radix <= self.world.size());
        let base = self.base.clone();
        let radix = |barrier_radix: usize| {
            (barrier_radix.to_string(), Settings { barrier_radix, ..base.clone() })
        };
        let radices = radices.map(radix).collect();
        let best = self.fastest("barrier_radix", radices, |team| repeat(|| team.barrier()))?;
        self.tuning.settings.barrier_radix = best.barrier_radix;

        let algorithms = [("doubling", Allgather::Doubling), ("tree", Allgather::Tree)]
            .map(|(name, allgather)| (name.into(), Settings { allgather, ..base.clone() }));
        // About what each rank contributes to the making of a window.
        let best = self.fastest("allgather", algorithms.into(), |team| {
            repeat(|| team.allgather(&[0u64; 8]))
        })?;
        self.tuning.settings.allgather = best.allgather;
        Ok(())
    }

    /// The first of the named candidates, unless another is clearly faster twice.
    fn fastest(
        &mut self,
        key: &str,
        candidates: Vec<(String, Settings)>,
        trial: fn(&Team) -> Trial<'_>,
    ) -> Result<Settings> {
        let (names, mut variants): (Vec<_>, Vec<_>) = candidates.into_iter().unzip();
        let [first, second] = with_variants(&self.world, &variants, |teams| {
            let mut trials: Vec<_> = teams.iter().map(|team| served(team, trial(team))).collect();
            let mut time = || measure(&self.world, self.effort, &mut trials);
            Ok([time()?, time()?])
        })?;
        let times = names.iter().zip(&second);
        let times: Vec<_> =
            times.map(|(name, t)| format!("{} with {name}", duration(t.nanos))).collect();
        let wins = |timings: &[Timing], index: usize| {
            timings[index].nanos * TOLERATED_LOSS < timings[0].nanos
        };
        let winners =
            (1..variants.len()).filter(|&index| wins(&first, index) && wins(&second, index));
        let best = winners.min_by(|&a, &b| second[a].nanos.total_cmp(&second[b].nanos));
        let verdict = match best {
            Some(index) => format!("{} won clearly, twice", names[index]),
            None => format!("{} stays: no other won clearly twice", names[0]),
        };
        self.record(key.into(), format!("Measured: {}. Of these, {verdict}.", times.join(", ")))?;
        Ok(variants.swap_remove(best.unwrap_or(0)))
    }
}
