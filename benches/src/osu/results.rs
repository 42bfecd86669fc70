//! Results, and the JSON that they are kept in.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::table::name;

/// Grows when a field is removed or changes its meaning.
const FORMAT: u64 = 1;

const MAX_FILE_SIZE: u64 = 16 << 20;

/// Everything that one command measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    format: u64,
    /// The engine's version.
    pub version: String,
    /// One for each benchmark and element type.
    pub series: Vec<Series>,
}

/// One benchmark's figures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    /// What was run.
    #[serde(flatten)]
    pub plan: Plan,
    /// What carried the traffic.
    pub transport: String,
    /// `us` or `MB/s`.
    pub unit: String,
    /// One for each size.
    pub points: Vec<Point>,
}

/// The figures for one size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    /// Bytes per operation.
    pub size: usize,
    /// The latency or bandwidth.
    pub value: f64,
    /// How many iterations were timed.
    pub iterations: u64,
    /// The protocol that carried most of the bytes.
    pub protocol: String,
    /// The same work without the engine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<FloorPoint>,
    /// Whether the data was right, if it was checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub valid: Option<bool>,
    /// The value at each percentile of single iterations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub percentiles: BTreeMap<u8, f64>,
}

/// What the bare machine or transport achieved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FloorPoint {
    /// What it did.
    pub name: String,
    /// Its latency or bandwidth.
    pub value: f64,
}

impl Report {
    pub(super) fn new(series: Vec<Series>) -> Self {
        Self { format: FORMAT, version: env!("CARGO_PKG_VERSION").into(), series }
    }

    /// Whether no validation failed.
    pub fn is_valid(&self) -> bool {
        self.series.iter().flat_map(|series| &series.points).all(|p| p.valid != Some(false))
    }

    /// The report as JSON.
    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)?)
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            let len = File::open(path)?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
            ensure!(len as u64 <= MAX_FILE_SIZE, "it is larger than {MAX_FILE_SIZE} bytes");
            Self::parse(&encoding_rs::UTF_8.decode(&bytes).0)
        };
        read().with_context(|| format!("cannot read results from {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(expecting = "an object with a format version")]
        struct Header {
            format: u64,
        }
        let Header { format } =
            serde_json::from_str(text).context("it is not what `rma bench --json` prints")?;
        ensure!(format == FORMAT, "it has format {format}, and this version reads {FORMAT}");
        let report: Self = serde_json::from_str(text)?;
        report.series.iter().try_for_each(Series::check)?;
        Ok(report)
    }
}

impl Series {
    /// Refuses figures that no run gives, and that a plot would show wrongly or not at all.
    fn check(&self) -> Result<()> {
        let (benchmark, unit) = (name(self.plan.benchmark), self.plan.benchmark.unit());
        ensure!(self.unit == unit, "{benchmark} is in {:?}, not in {unit:?}", self.unit);
        ensure!(!self.points.is_empty(), "{benchmark} has no points");
        ensure!(self.points.is_sorted_by_key(|it| it.size), "{benchmark}'s sizes do not rise");
        for Point { size, value, floor, .. } in &self.points {
            for value in [value].into_iter().chain(floor.as_ref().map(|floor| &floor.value)) {
                let is_plausible = (1..1 << 48).contains(size) && (1e-9..1e15).contains(value);
                ensure!(
                    is_plausible,
                    "{benchmark} has the impossible figure {value} at size {size}"
                );
            }
        }
        Ok(())
    }
}
