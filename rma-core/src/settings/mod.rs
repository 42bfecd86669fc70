//! What users may change: defaults, then the tuning file, then `RMA_*` variables.

mod catalog;
mod file;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use rma_fabric::{Backend, Options};

use catalog::{CATALOG, LEAST_TIMEOUT, Setting};
pub use file::check_writable;
pub use value::{format_size, parse_duration, parse_size};

const PREFIX: &str = "RMA_";
const TUNING_VARIABLE: &str = "RMA_TUNING";
/// Read by the scripts that compare the engine with MPI libraries, and so no misspelling.
const PEERS_VARIABLE: &str = "RMA_PEERS";

/// Everything that can be configured. `docs/settings.md` is the reference.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The back end between nodes.
    pub fabric: Backend,
    /// Treat each so many consecutive ranks as a node.
    pub ranks_per_node: Option<usize>,
    /// Count operations and print the counts at exit.
    pub stats: bool,
    /// Use only this device, domain or interface.
    pub device: Option<String>,
    /// Use only this port.
    pub port: Option<u8>,
    /// The GID to use, instead of the best routable one.
    pub gid_index: Option<u8>,
    /// The InfiniBand service level.
    pub service_level: Option<u8>,
    /// The traffic class.
    pub traffic_class: Option<u8>,
    /// The partition key.
    pub partition_key: Option<u16>,
    /// How long a peer on another node may be unreachable before it is lost.
    pub peer_timeout: Duration,
    /// How long to wait for a spawned job to start, or for a port's team to accept.
    pub connect_timeout: Duration,
    /// How long a wait lasts before it is reported. Zero means never.
    pub stall_warning: Duration,
    /// Whether to use cross-memory attach where it is allowed.
    pub cross_memory: bool,
    /// Whether to use the fabric's atomics. `None` means only if the adapter executes them.
    pub fabric_atomics: Option<bool>,
    /// The cap on unfinished operations for each window and target.
    pub max_pending: usize,
    /// The cap on message buffers, in bytes.
    pub eager_memory: usize,
    /// How many ranks each round of a barrier joins, from 2 to 8.
    pub barrier_radix: usize,
    /// The allgather algorithm.
    pub allgather: Allgather,
    /// Protocol limits for peers on this node.
    pub node: PathLimits,
    /// Protocol limits for peers on other nodes.
    pub net: PathLimits,
    /// The name of the fabric on which the tuning file was measured.
    pub tuned_for: Option<String>,
    /// Where the values came from; see [`entries`](Self::entries).
    pub origins: Origins,
}

/// Where protocols change over, in bytes, for one kind of peer. `None` lets the engine derive a
/// limit from the transport, and `usize::MAX` is beyond every size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PathLimits {
    /// Larger message operations go by rendezvous.
    pub eager_limit: Option<usize>,
    /// Contiguous puts and gets of at least this size go by rdma.
    pub rdma_threshold: Option<usize>,
    /// Non-contiguous ones whose mean block is at least this size go by rdma, block by block.
    pub block_threshold: Option<usize>,
    /// Larger rdma operations are zero-copy. Only the network has bounce buffers.
    pub bounce_limit: Option<usize>,
}

/// An allgather algorithm.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Allgather {
    /// Every rank doubles what it holds in each round.
    #[default]
    Doubling,
    /// Gather up a tree, then broadcast down it.
    Tree,
}

/// The record of which settings were read from where.
#[derive(Clone, Debug, Default)]
pub struct Origins(BTreeMap<&'static str, (String, Origin)>);

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Nobody set it.
    Default,
    /// A tuning file.
    File {
        /// The file.
        path: PathBuf,
        /// The line, from 1.
        line: usize,
    },
    /// The environment variable of this name.
    Variable(String),
    /// The program assigned it.
    Program,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File { path, line } => write!(f, "{}, line {line}", path.display()),
            Self::Variable(name) => f.write_str(name),
            Self::Program => f.write_str("set by the program"),
        }
    }
}

/// One setting, ready to show.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its name in a tuning file, such as `net.eager_limit`.
    pub key: &'static str,
    /// Its environment variable, such as `RMA_NET_EAGER_LIMIT`.
    pub variable: String,
    /// Its value, as one would type it.
    pub value: String,
    /// Where the value came from.
    pub origin: Origin,
    /// What it means.
    pub meaning: &'static str,
}

/// Why settings were refused. The text names the place, the value and the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct SettingsError {
    message: String,
    is_other_version: bool,
}

impl SettingsError {
    /// Whether the cause is a tuning file in a format version that this release does not read.
    pub fn is_other_version(&self) -> bool {
        self.is_other_version
    }

    fn at(place: impl fmt::Display, problem: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {problem}"), is_other_version: false }
    }
}

type Result<T> = std::result::Result<T, SettingsError>;

impl Default for Settings {
    fn default() -> Self {
        Self {
            fabric: Backend::Auto,
            ranks_per_node: None,
            stats: false,
            device: None,
            port: None,
            gid_index: None,
            service_level: None,
            traffic_class: None,
            partition_key: None,
            peer_timeout: Duration::from_secs(30),
            connect_timeout: Duration::from_secs(120),
            stall_warning: Duration::from_secs(60),
            cross_memory: true,
            fabric_atomics: None,
            max_pending: 1024,
            eager_memory: 16 << 20,
            barrier_radix: 2,
            allgather: Allgather::Doubling,
            node: PathLimits::default(),
            net: PathLimits::default(),
            tuned_for: None,
            origins: Origins::default(),
        }
    }
}

impl Settings {
    /// Reads the file that `RMA_TUNING` names, then the other `RMA_*` variables.
    pub fn load() -> Result<Self> {
        Self::from_variables(std::env::vars_os())
    }

    /// As [`load`](Self::load), from the given environment. An empty variable counts as unset.
    pub fn from_variables(
        environment: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Result<Self> {
        let mut variables: BTreeMap<String, OsString> = environment
            .into_iter()
            .map(|(name, value)| (name.into().to_string_lossy().into_owned(), value.into()))
            .filter(|(name, value)| name.starts_with(PREFIX) && !value.is_empty())
            .collect();
        variables.remove(PEERS_VARIABLE);

        let mut settings = Self::default();
        if let Some(path) = variables.remove(TUNING_VARIABLE) {
            settings.read_tuning(path)?;
        }
        for (name, value) in variables {
            let Some(setting) = CATALOG.iter().find(|setting| setting.variable() == name) else {
                let known = CATALOG.iter().map(Setting::variable);
                let nearest = nearest(&name, known.chain([TUNING_VARIABLE.to_owned()]));
                let problem = format!("no such setting; the nearest is {nearest}");
                return Err(SettingsError::at(name, problem));
            };
            settings.assign(setting, &value.to_string_lossy(), Origin::Variable(name))?;
        }
        Ok(settings)
    }

    /// Sets the setting that a tuning file calls `key` from text, as a user would type it.
    pub fn set(&mut self, key: &str, text: &str) -> Result<()> {
        self.set_from(key, text, Origin::Program)
    }

    /// Every setting with its value and origin.
    pub fn entries(&self) -> Vec<Entry> {
        let entry = |setting: &Setting| Entry {
            key: setting.key,
            variable: setting.variable(),
            value: (setting.show)(self),
            origin: self.origin(setting),
            meaning: setting.meaning,
        };
        CATALOG.iter().map(entry).collect()
    }

    /// The keys and values on which all ranks must agree.
    pub fn shared(&self) -> Vec<(&'static str, String)> {
        let shared = CATALOG.iter().filter(|setting| setting.shared);
        shared.map(|it| (it.key, (it.show)(self))).collect()
    }

    /// How to open the fabric. The caller fills in what depends on the job.
    pub fn fabric_options(&self) -> Options {
        Options {
            backend: self.fabric,
            device: self.device.clone(),
            port: self.port,
            gid_index: self.gid_index,
            service_level: self.service_level,
            traffic_class: self.traffic_class,
            partition_key: self.partition_key,
            software_atomics: self.fabric_atomics == Some(true),
            peer_timeout: self.peer_timeout,
            ..Options::default()
        }
    }

    /// Refuses a tuning file that was measured on a fabric other than `name`.
    pub fn check_fabric(&self, name: &str) -> Result<()> {
        match &self.tuned_for {
            Some(tuned_for) if tuned_for != name => {
                let recorded = self.origins.0.get("tuned_for");
                Err(SettingsError::at(
                    recorded.map_or(&Origin::Program, |(_, origin)| origin),
                    format!(
                        "this tuning was measured on {tuned_for}, but the job runs on {name}; \
                         run `rma tune` on this fabric, or set RMA_TUNED_FOR=any to apply it anyway"
                    ),
                ))
            }
            _ => Ok(()),
        }
    }

    /// Refuses what a program has assigned if a user could not have typed it.
    pub(crate) fn check(&self) -> Result<()> {
        // A program may bring a simulated network, which has no delays to allow for.
        let mut copy = Self { peer_timeout: self.peer_timeout.max(LEAST_TIMEOUT), ..self.clone() };
        CATALOG.iter().try_for_each(|it| copy.assign(it, &(it.show)(&copy), Origin::Program))
    }

    fn set_from(&mut self, key: &str, text: &str, origin: Origin) -> Result<()> {
        match CATALOG.iter().find(|setting| setting.key == key) {
            Some(setting) => self.assign(setting, text, origin),
            None => {
                let known = CATALOG.iter().map(|setting| setting.key);
                let nearest = nearest(key, known.chain([file::VERSION_KEY]));
                let problem = format!("no setting is called {key:?}; the nearest is {nearest}");
                Err(SettingsError::at(origin, problem))
            }
        }
    }

    fn assign(&mut self, setting: &Setting, text: &str, origin: Origin) -> Result<()> {
        (setting.parse)(self, text.trim()).map_err(|problem| {
            let key = setting.key;
            SettingsError::at(&origin, format!("{key} cannot be {text:?}: {problem}"))
        })?;
        let value = (setting.show)(self);
        self.origins.0.insert(setting.key, (value, origin));
        Ok(())
    }

    fn origin(&self, setting: &Setting) -> Origin {
        let value = (setting.show)(self);
        match self.origins.0.get(setting.key) {
            Some((read, origin)) if *read == value => origin.clone(),
            None if value == (setting.show)(&Self::default()) => Origin::Default,
            _ => Origin::Program,
        }
    }
}

/// The candidate that `word` most resembles.
fn nearest<T: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = T>) -> T {
    // No name is longer, and comparing costs time in proportion.
    let word = word.chars().take(64).collect::<String>().to_lowercase();
    let likeness = |candidate: &T| {
        let candidate = candidate.as_ref().to_lowercase();
        // Edits find slips of the finger, and shared letter pairs find missing words.
        strsim::normalized_damerau_levenshtein(&word, &candidate)
            + strsim::sorensen_dice(&word, &candidate)
    };
    let candidates = candidates.into_iter();
    let best = candidates.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.expect("there is a candidate")
}
