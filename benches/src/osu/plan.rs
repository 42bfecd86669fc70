//! The nine benchmarks and their options, which are those of the OSU micro-benchmarks 7.5.

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use rma_core::Element;
use serde::{Deserialize, Serialize};

use crate::buffer::physical_memory;
use crate::pattern::{Operation, Turns};
use crate::rig::Flavor;
use crate::table::name;

/// One of OSU's one-sided benchmarks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Benchmark {
    /// Latency of a put.
    PutLatency,
    /// Latency of a get.
    GetLatency,
    /// Bandwidth of bursts of puts.
    PutBw,
    /// Bandwidth of bursts of gets.
    GetBw,
    /// Bandwidth of bursts of puts in both directions.
    PutBibw,
    /// Latency of an accumulate.
    AccLatency,
    /// Latency of a get-accumulate.
    GetAccLatency,
    /// Latency of a fetch-and-add.
    FopLatency,
    /// Latency of a compare-and-swap.
    CasLatency,
}

impl Benchmark {
    pub(crate) fn operation(self) -> Operation {
        match self {
            Self::PutLatency | Self::PutBw | Self::PutBibw => Operation::Put,
            Self::GetLatency | Self::GetBw => Operation::Get,
            Self::AccLatency => Operation::Accumulate,
            Self::GetAccLatency => Operation::GetAccumulate,
            Self::FopLatency => Operation::FetchAndOp,
            Self::CasLatency => Operation::CompareAndSwap,
        }
    }

    pub(crate) fn is_bandwidth(self) -> bool {
        matches!(self, Self::PutBw | Self::GetBw | Self::PutBibw)
    }

    pub(crate) fn unit(self) -> &'static str {
        if self.is_bandwidth() { "MB/s" } else { "us" }
    }

    /// The heading of its figures.
    pub(crate) fn quantity(self) -> &'static str {
        if self.is_bandwidth() { "Bandwidth (MB/s)" } else { "Latency (us)" }
    }

    pub(crate) fn turns(self, sync: SyncMode) -> Turns {
        match self {
            _ if !sync.is_active() => Turns::Passive,
            Self::PutBibw => Turns::Both,
            Self::PutBw | Self::GetBw => Turns::Active,
            _ => Turns::Alternating,
        }
    }
}

/// How operations are completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum SyncMode {
    /// Post, start, complete and wait.
    Pscw,
    /// Fences.
    Fence,
    /// Lock and unlock.
    Lock,
    /// Flush, under one long lock.
    Flush,
    /// Local flush, under one long lock.
    FlushLocal,
    /// Lock-all and unlock-all.
    LockAll,
}

impl SyncMode {
    fn is_active(self) -> bool {
        matches!(self, Self::Pscw | Self::Fence)
    }
}

/// An element type, by its MPI name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Datatype {
    /// 8-bit integers.
    MpiChar,
    /// 32-bit integers.
    MpiInt,
    /// 64-bit integers.
    MpiLong,
    /// 32-bit floats.
    MpiFloat,
    /// 64-bit floats.
    MpiDouble,
}

impl Datatype {
    pub(crate) fn element(self) -> Element {
        match self {
            Self::MpiChar => Element::I8,
            Self::MpiInt => Element::I32,
            Self::MpiLong => Element::I64,
            Self::MpiFloat => Element::F32,
            Self::MpiDouble => Element::F64,
        }
    }
}

/// What to run.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The benchmark [default: a short tour of all nine]
    #[arg(value_name = "NAME")]
    benchmark: Option<Benchmark>,

    /// How the window gets its memory [default: allocate; create for get_acc_latency]
    #[arg(short = 'w', long = "win-options", value_name = "FLAVOR", ignore_case = true)]
    flavor: Option<Flavor>,

    /// How operations are completed [default: flush; pscw for put_bibw; lock for get_acc_latency]
    #[arg(short = 's', long = "sync-option", value_name = "SYNC", ignore_case = true)]
    sync: Option<SyncMode>,

    /// Sizes in bytes, such as 8, 64k or 2^20 [default: 1:4MiB:2]
    #[arg(short = 'm', long = "message-size", value_name = "[MIN:]MAX[:FACTOR]")]
    #[arg(value_parser = parse_sizes)]
    sizes: Option<Sizes>,

    /// Timed iterations: N, SIZE:N:M for N up to SIZE and M above, or SIZE:N,SIZE:N,...
    /// [default: the median of many short batches]
    #[arg(short, long, value_name = "N", value_parser = |text: &str| parse_counts(text, 1))]
    pub(super) iterations: Option<Counts>,

    /// Untimed iterations before those, written like --iterations
    #[arg(short = 'x', long, value_name = "N", value_parser = |text: &str| parse_counts(text, 0))]
    pub(super) warmup: Option<Counts>,

    /// Operations per synchronisation in the bandwidth benchmarks
    #[arg(short = 'W', long = "window-size", value_name = "N", default_value_t = 64)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    burst: u32,

    /// Element types: all, or a list from mpi_char, mpi_int, mpi_long, mpi_float and mpi_double
    #[arg(short = 'T', long = "type", value_name = "TYPES", value_parser = parse_datatypes)]
    datatypes: Option<std::vec::Vec<Datatype>>,

    /// Also time single iterations, and print these percentiles
    #[arg(short = 'z', long = "tail-lat", value_name = "PERCENTILES", value_delimiter = ',')]
    #[arg(num_args = 0..=1, default_missing_values = ["50", "90", "99"])]
    #[arg(value_parser = clap::value_parser!(u8).range(1..100))]
    pub(super) percentiles: Vec<u8>,

    /// Check the data that each size moves, through the code that was timed
    #[arg(short = 'c', long, alias = "validation")]
    pub(super) validate: bool,

    /// Print beside each figure what the bare machine or the bare transport achieves
    #[arg(long)]
    pub(super) floor: bool,
}

/// One benchmark with every choice made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The benchmark.
    pub benchmark: Benchmark,
    /// How the window gets its memory.
    pub window: Flavor,
    /// How operations are completed.
    pub sync: SyncMode,
    /// The element type.
    pub datatype: Datatype,
    /// Operations per synchronisation.
    pub burst: usize,
    /// The sizes in bytes, in rising order.
    #[serde(skip)]
    pub sizes: Vec<usize>,
}

impl Options {
    /// Whether no benchmark was named.
    pub fn is_tour(&self) -> bool {
        self.benchmark.is_none()
    }

    /// The runs that these options ask for, or why there are none.
    pub fn plans(&self) -> Result<Vec<Plan>> {
        let benchmarks = self.benchmark.map_or(Benchmark::value_variants().to_vec(), |b| vec![b]);
        let usual = if self.is_tour() { Datatype::MpiLong } else { Datatype::MpiChar };
        let datatypes = self.datatypes.clone().unwrap_or(vec![usual]);
        let (mut plans, mut refusal) = (Vec::new(), None);
        for benchmark in benchmarks {
            for &datatype in &datatypes {
                match self.plan(benchmark, datatype) {
                    Ok(plan) => plans.push(plan),
                    Err(error) => refusal = Some(error),
                }
            }
        }
        // The tour and `-T all` mean every combination that exists.
        refusal.filter(|_| plans.is_empty()).map_or(Ok(plans), Err)
    }

    fn plan(&self, benchmark: Benchmark, datatype: Datatype) -> Result<Plan> {
        let (window, sync) = match benchmark {
            Benchmark::PutBibw => (Flavor::Allocate, SyncMode::Pscw),
            Benchmark::GetAccLatency if !self.is_tour() => (Flavor::Create, SyncMode::Lock),
            _ => (Flavor::Allocate, SyncMode::Flush),
        };
        let (window, sync) = (self.flavor.unwrap_or(window), self.sync.unwrap_or(sync));
        if benchmark == Benchmark::PutBibw && !sync.is_active() {
            bail!("put_bibw needs -s pscw or -s fence, not -s {}", name(sync));
        }
        if benchmark == Benchmark::CasLatency && !datatype.element().is_integer() {
            bail!("compare-and-swap is defined for integers, not for {}", name(datatype));
        }

        let element = datatype.element().size();
        let mut sizes = match (benchmark, self.sizes) {
            (Benchmark::FopLatency | Benchmark::CasLatency, _) => vec![element],
            (_, Some(sizes)) => sizes.list(),
            _ if !self.is_tour() => Sizes::default().list(),
            _ if benchmark.is_bandwidth() => vec![8, 4 << 10, 64 << 10],
            _ => vec![8, 4 << 10, 1 << 20],
        };
        sizes.retain(|size| size.is_multiple_of(element));
        let largest = *sizes.last().with_context(|| {
            format!("none of the sizes is a multiple of {}'s {element} bytes", name(datatype))
        })?;
        let burst = if benchmark.is_bandwidth() { self.burst as usize } else { 1 };
        let memory = physical_memory();
        ensure!(
            largest.checked_mul(burst).is_some_and(|span| span <= memory / 6),
            "{burst} x {largest} bytes are too many: each rank needs three such buffers, \
             and this machine has {memory} bytes of memory"
        );
        Ok(Plan { benchmark, window, sync, datatype, burst, sizes })
    }
}

#[derive(Clone, Copy, Debug)]
struct Sizes {
    min: usize,
    max: usize,
    factor: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { min: 1, max: 4 << 20, factor: 2 }
    }
}

impl Sizes {
    fn list(self) -> Vec<usize> {
        let sizes = std::iter::successors(Some(self.min), |size| size.checked_mul(self.factor));
        sizes.take_while(|&size| size <= self.max).collect()
    }
}

fn parse_size(text: &str) -> Result<usize> {
    match text.split_once('^') {
        Some((base, power)) => {
            let size = base.parse::<usize>()?.checked_pow(power.parse()?);
            size.with_context(|| format!("{text} is too large"))
        }
        None => rma_core::settings::parse_size(text).map_err(anyhow::Error::msg),
    }
}

fn parse_sizes(text: &str) -> Result<Sizes> {
    let (min, max, factor) = match text.split(':').collect::<Vec<_>>()[..] {
        [max] => ("", max, ""),
        [min, max] => (min, max, ""),
        [min, max, factor] => (min, max, factor),
        _ => bail!("expected [MIN:]MAX[:FACTOR]"),
    };
    let or = |text: &str, usual| if text.is_empty() { Ok(usual) } else { parse_size(text) };
    let usual = Sizes::default();
    let (min, max, factor) = (or(min, usual.min)?, or(max, usual.max)?, or(factor, usual.factor)?);
    ensure!(min >= 1, "the smallest size is 1 byte");
    ensure!(min <= max, "the minimum, {min}, is above the maximum, {max}");
    ensure!(factor >= 2, "the factor must be at least 2, not {factor}");
    Ok(Sizes { min, max, factor })
}

/// Iteration counts that depend on the size.
#[derive(Clone, Debug)]
pub(super) struct Counts {
    up_to: Vec<(usize, u64)>,
    beyond: u64,
}

impl Counts {
    pub(super) fn at(&self, size: usize) -> u64 {
        self.up_to.iter().find(|(limit, _)| size <= *limit).map_or(self.beyond, |range| range.1)
    }
}

fn parse_counts(text: &str, least: u64) -> Result<Counts> {
    let count = |text: &str| -> Result<u64> {
        let count = text.parse::<u32>().ok().map(u64::from).filter(|&count| count >= least);
        count.with_context(|| format!("`{text}` is not a count from {least} to {}", u32::MAX))
    };
    let ranges: Vec<Vec<_>> = text.split(',').map(|range| range.split(':').collect()).collect();
    let (mut up_to, mut beyond) = (Vec::new(), 0);
    for (index, range) in ranges.iter().enumerate() {
        match (&range[..], index + 1 == ranges.len()) {
            // As in OSU, the last range covers all larger sizes, whatever size it names.
            ([last] | [_, last], true) => beyond = count(last)?,
            ([size, within], false) => up_to.push((parse_size(size)?, count(within)?)),
            ([size, within, last], true) => {
                up_to.push((parse_size(size)?, count(within)?));
                beyond = count(last)?;
            }
            _ => bail!("expected N, SIZE:N:M or SIZE:N,SIZE:N,..."),
        }
    }
    Ok(Counts { up_to, beyond })
}

fn parse_datatypes(text: &str) -> Result<Vec<Datatype>> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(Datatype::value_variants().to_vec());
    }
    let parse = |text| Datatype::from_str(text, true).ok();
    let datatypes = text.split(',').map(parse).collect::<Option<_>>();
    datatypes.context("expected all, mpi_char, mpi_int, mpi_long, mpi_float or mpi_double")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_written_as_for_osu() {
        let list = |text| parse_sizes(text).unwrap().list();
        assert_eq!(list("4"), [1, 2, 4]);
        assert_eq!(list("3:13"), [3, 6, 12]);
        assert_eq!(list("2MiB:"), [2 << 20, 4 << 20]);
        assert_eq!(list("2^4:2^8:4"), [16, 64, 256]);
        assert_eq!(list("2^62:2^63:4"), [1 << 62]);
        for bad in ["0:8", "9:8", "1:8:1", "1:2:3:4", "x", "2^64"] {
            assert!(parse_sizes(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn counts_are_written_as_for_osu() {
        let at = |text| [8, 8192, 8193, 2 << 20].map(|n| parse_counts(text, 1).unwrap().at(n));
        assert_eq!(at("100"), [100; 4]);
        assert_eq!(at("8192:1000:100"), [1000, 1000, 100, 100]);
        assert_eq!(at("8192:100,1048576:10,1:2"), [100, 100, 10, 2]);
        for bad in ["", "0", "-1", "1,2", "1:2:3:4"] {
            assert!(parse_counts(bad, 1).is_err(), "{bad}");
        }
    }
}
