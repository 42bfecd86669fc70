//! Launching the contenders in turns, each in a network namespace of its own.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::contenders::{self, Contender, Role};
use super::hosts::{Host, Installation, Variables};
use super::samples::{self, Sample};
use super::{Options, title};
use crate::job::Path;
use crate::table::name;
use crate::workloads::Memory;

/// Further launches for a contender whose samples were taken at another core distance.
const EXTRA_ROUNDS: usize = 6;

/// Runs its arguments on a loopback interface of their own, then prints the packets it carried.
const ISOLATED: &str = r#"ip link set lo up && hostname localhost || exit; "$@"; status=$?
awk '$1 == "lo:" { print "loopback-packets", $3 }' /proc/net/dev; exit $status"#;

const COMMON: Variables = &[
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("HYDRA_IFACE", "lo"),
    ("I_MPI_HYDRA_IFACE", "lo"),
    ("FI_TCP_IFACE", "lo"),
];

/// Every contender's samples for one path and kind of window.
pub struct Heat {
    pub entries: Vec<(Contender, Vec<Sample>)>,
    /// The usual distance between the cores.
    pub distance: f64,
}

/// Everything that the launches need.
pub struct Race<'a> {
    options: &'a Options,
    native: &'a Command,
    /// In the order of [`Host`].
    installations: Vec<Installation>,
    library: PathBuf,
}

impl<'a> Race<'a> {
    pub fn prepare(options: &'a Options, native: &'a Command) -> Result<Self> {
        let found = |path: &PathBuf| {
            path.canonicalize().with_context(|| format!("cannot find {}", path.display()))
        };
        let given = options.library.as_ref().map(found).transpose()?;
        let usual = || Some(std::env::home_dir()?.join(".cache/rma-peers"));
        let folder =
            options.peers.clone().or_else(usual).context("no home folder: give --peers")?;
        let prepare = |&host| Installation::prepare(host, &folder);
        let installations =
            Host::value_variants().iter().map(prepare).collect::<Result<Vec<_>>>()?;
        let library =
            given.map_or_else(|| installations[options.host as usize].build_library(), Ok)?;
        // The loader would skip such a library with a warning, and the host would be timed instead.
        let is_split = library.to_string_lossy().contains([' ', ':']);
        ensure!(!is_split, "cannot preload {}: it has a space or a colon", library.display());
        Ok(Self { options, native, installations, library })
    }

    /// The machine and the versions, in two sentences.
    pub fn conditions(&self) -> String {
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name\t: "));
        let versions: Vec<_> = self.installations.iter().map(Installation::version).collect();
        format!(
            "Two ranks on {} under Linux {}, seed {}. Engine {} beside {}.",
            model.unwrap_or(std::env::consts::ARCH),
            rustix::system::uname().release().to_string_lossy(),
            self.options.seed,
            env!("CARGO_PKG_VERSION"),
            versions.join(", ")
        )
    }

    pub fn heat(&self, path: Path, memory: Memory) -> Result<Heat> {
        let Options { host, rounds, .. } = *self.options;
        let mut entries = Vec::from(contenders::on(path, host).map(|it| (it, Vec::new())));
        for round in 1..=rounds {
            eprintln!("{}, {}: round {round} of {rounds}", title(path), name(memory));
            for (contender, samples) in &mut entries {
                samples.extend(self.launch(path, memory, contender)?);
            }
        }
        let distance = samples::usual_distance(entries.iter().flat_map(|entry| &entry.1));
        let distance = distance.context("no launch printed a time")?;
        for _ in 0..EXTRA_ROUNDS {
            for (contender, samples) in &mut entries {
                if !samples::is_settled(samples, distance) {
                    samples.extend(self.launch(path, memory, contender)?);
                }
            }
        }
        Ok(Heat { entries, distance })
    }

    /// One launch. Workloads that a peer does not finish are absent, and its complaints dropped.
    fn launch(&self, path: Path, memory: Memory, contender: &Contender) -> Result<Vec<Sample>> {
        let Options { seed, only, timeout, .. } = self.options;
        let mut job = Command::new("unshare");
        job.args(["-rnu", "sh", "-c", ISOLATED, "sh", "timeout", "-k", "3", &timeout.to_string()]);
        match contender.role {
            Role::Peer(host) => self.installations[host as usize].mpiexec(&mut job, None),
            Role::Preloaded(host) => {
                self.installations[host as usize].mpiexec(&mut job, Some(&self.library));
            }
            Role::Native => _ = job.arg(self.native.get_program()).args(self.native.get_args()),
        }
        job.args([&name(memory), &seed.to_string(), only]);
        job.envs(COMMON.iter().chain(contender.variables.iter().copied().flatten()).copied());
        let ended = job.stdin(Stdio::null()).output().context("cannot run unshare")?;
        let [output, complaints] =
            [&ended.stdout, &ended.stderr].map(|it| String::from_utf8_lossy(it));
        let packets =
            output.rsplit_once("loopback-packets").and_then(|it| it.1.trim().parse().ok());
        let packets: usize = packets.with_context(|| {
            format!(
                "cannot make a network namespace; it takes root or user namespaces: {complaints}"
            )
        })?;

        let mut samples = samples::parse(&output);
        if let Role::Peer(_) = contender.role {
            if path == Path::Net {
                samples::charge_round_trip(&mut samples);
            }
            return Ok(samples);
        }
        let (who, last) = (contender.name, samples.last().map_or("none", |it| &it.workload));
        ensure!(
            ended.status.success(),
            "{who}: the job failed or timed out ({}); last workload finished: {last}\n{complaints}",
            ended.status
        );
        // Only the loader's warning tells that the host was timed in the engine's place.
        ensure!(!complaints.contains("cannot be preloaded"), "{complaints}");
        let used_network = packets >= 300 * samples.len();
        ensure!(path == Path::Node || used_network, "{who}: the job did not use the network");
        Ok(samples)
    }
}
