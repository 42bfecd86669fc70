//! Telling from the environment which launcher started this process.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Bootstrap, BootstrapError, Result, in_process, pmi, pmix};

/// The way in which a launcher offers its services.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    /// The PMI wire protocol: `rma run`, MPICH's and Intel's `mpiexec`, `srun --mpi=pmi2`.
    Pmi,
    /// The PMIx library: Open MPI's `mpirun`, `srun --mpi=pmix`.
    Pmix,
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pmi => "PMI",
            Self::Pmix => "PMIx",
        })
    }
}

const USE_PMI: &str = "start it with a launcher that offers PMI or PMIx";

/// Variables that betray one of several ranks, the least value at which each does, and the remedy
/// if that launcher offers neither PMI nor PMIx.
const EVIDENCE: [(&str, usize, &str); 7] = [
    // Not SLURM_NTASKS, which a batch script sees too although it runs once.
    (
        "SLURM_STEP_NUM_TASKS",
        2,
        "use `srun --mpi=pmix` or `srun --mpi=pmi2`; `srun --mpi=list` shows which are installed",
    ),
    ("OMPI_COMM_WORLD_SIZE", 2, "use Open MPI 2 or later, and pass its PMIX_* variables on"),
    ("PMI_SIZE", 2, "pass the launcher's PMI_FD on to the program"),
    ("MV2_COMM_WORLD_SIZE", 2, "use mpiexec instead of mpirun_rsh"),
    ("PMI_RANK", 1, USE_PMI),
    ("PALS_RANKID", 1, USE_PMI),
    ("ALPS_APP_PE", 1, USE_PMI),
];

/// Connects to the launcher that started this process. Without one, the process is a job of one
/// rank. A launcher takes each process once, so a second call under one fails.
pub fn detect() -> Result<Box<dyn Bootstrap>> {
    static JOINED: AtomicBool = AtomicBool::new(false);
    let Some(launcher) = launcher()? else {
        return Ok(in_process(1).remove(0));
    };
    if JOINED.swap(true, Ordering::Relaxed) {
        return Err(BootstrapError::Unusable(
            "this process has already joined its job; clone the first runtime instead".to_owned(),
        ));
    }
    match launcher {
        Launcher::Pmi => Ok(Box::new(pmi::Client::from_environment()?)),
        Launcher::Pmix => Ok(Box::new(pmix::Client::connect()?)),
    }
}

/// Whether a launcher, usable or not, started this process.
pub fn launched() -> bool {
    !matches!(launcher(), Ok(None))
}

/// Which launcher started this process, without contacting it.
pub fn launcher() -> Result<Option<Launcher>> {
    classify(|name| std::env::var(name).ok())
}

/// Whether a variable tells a process about its launcher, and so must not reach the ranks of
/// another job that the process starts.
pub fn is_launcher_variable(name: &str) -> bool {
    name.starts_with("PMI_")
        || ["PMIX_RANK", "PMIX_NAMESPACE", pmix::PARENT_VARIABLE].contains(&name)
        || EVIDENCE.iter().any(|evidence| evidence.0 == name)
}

fn classify(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Launcher>> {
    let has = |name| variable(name).is_some_and(|value| !value.is_empty());
    let offers_pmi = has("PMI_FD") || has("PMI_PORT");
    // Under Slurm, mpirun and mpiexec start their daemons with srun, whose variables reach the
    // ranks as well. The inner launcher is the one that counts.
    if has("PMIX_RANK") && (has("OMPI_COMM_WORLD_SIZE") || !offers_pmi) {
        return Ok(Some(Launcher::Pmix));
    }
    if offers_pmi {
        return Ok(Some(Launcher::Pmi));
    }
    for (name, least, remedy) in EVIDENCE {
        let value = variable(name).and_then(|value| value.parse::<usize>().ok());
        if let Some(value) = value.filter(|&value| value >= least) {
            return Err(BootstrapError::Unusable(format!(
                "this process is one of several ranks ({name}={value}), but its launcher offers \
                 neither PMI nor PMIx: {remedy}"
            )));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn under(environment: &str) -> Result<Option<Launcher>> {
        classify(|name| {
            let mut pairs = environment.split(' ').filter_map(|it| it.split_once('='));
            pairs.find(|it| it.0 == name).map(|it| it.1.to_owned())
        })
    }

    #[test]
    fn the_innermost_launcher_counts() {
        for (environment, launcher) in [
            ("", None),
            ("SLURM_NTASKS=8 SLURM_PROCID=0", None),
            ("SLURM_STEP_NUM_TASKS=1", None),
            ("SLURM_STEP_NUM_TASKS=4 PMIX_RANK=0", Some(Launcher::Pmix)),
            ("PMIX_RANK=0 PMI_FD=6", Some(Launcher::Pmi)),
            ("PMIX_RANK=0 PMI_FD=6 OMPI_COMM_WORLD_SIZE=2", Some(Launcher::Pmix)),
        ] {
            assert_eq!(under(environment).unwrap(), launcher, "{environment}");
        }
    }

    #[test]
    fn several_ranks_without_a_service_are_an_error() {
        for environment in ["SLURM_STEP_NUM_TASKS=4", "OMPI_COMM_WORLD_SIZE=2", "PMI_SIZE=2"] {
            let message = under(environment).unwrap_err().to_string();
            assert!(message.contains(environment), "{message}");
        }
    }
}
