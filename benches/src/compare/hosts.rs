//! The MPI libraries: installing them, building for them, and launching the workloads on them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::table::name;

const WORKLOADS: &str = include_str!("workloads.c");

/// Environment variables.
pub type Variables = &'static [(&'static str, &'static str)];

/// An MPI library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Host {
    /// Open MPI 5.
    Openmpi,
    /// MPICH 5.
    Mpich,
    /// Intel MPI.
    Intelmpi,
}

/// An installed MPI library, with the workloads built against it.
pub struct Installation {
    host: Host,
    prefix: PathBuf,
}

impl Installation {
    /// Installs `host` under `folder` and builds the workloads, unless that has been done.
    pub fn prepare(host: Host, folder: &Path) -> Result<Self> {
        let prefix = std::path::absolute(folder)?.join(name(host));
        if !prefix.join("include/mpi.h").exists() {
            eprintln!("Installing {} in {}", name(host), prefix.display());
            install(host, &prefix)?;
        }
        let (source, program) = (prefix.join("rma-workloads.c"), prefix.join("rma-workloads"));
        if !program.exists() || fs::read_to_string(&source).ok().as_deref() != Some(WORKLOADS) {
            // A build that fails must not leave an older program standing for this source.
            fs::remove_file(&program).ok();
            fs::write(&source, WORKLOADS)?;
            let (include, lib) = (prefix.join("include"), prefix.join("lib"));
            let mut cc = Command::new("cc");
            cc.arg("-O2").arg(source).arg("-o").arg(program).arg("-I").arg(include);
            cc.arg("-L").arg(&lib).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(lib);
            complete(cc.args(["-Wl,--allow-shlib-undefined", "-lmpi"]))?;
        }
        Ok(Self { host, prefix })
    }

    /// Builds `librma_mpi.so` for this host, from the checkout around the working directory.
    pub fn build_library(&self) -> Result<PathBuf> {
        let mut locate = Command::new("cargo");
        let located =
            locate.args(["locate-project", "--workspace", "--message-format=plain"]).output();
        let manifest = located.ok().and_then(|output| String::from_utf8(output.stdout).ok());
        let root = manifest.as_deref().and_then(|path| Path::new(path.trim_end()).parent());
        let root = root.filter(|root| root.join("mpi/Cargo.toml").exists());
        let root = root.context("run this in a checkout of the engine, or give --library")?;
        let target = root.join("target").join(name(self.host));
        let mut cargo = Command::new("cargo");
        self.enter(&mut cargo)
            .args(["build", "--release", "-p", "rma-mpi", "--target-dir"])
            .arg(&target);
        complete(cargo.env("MPICC", self.prefix.join("bin/mpicc")))?;
        Ok(target.join("release/librma_mpi.so"))
    }

    /// Appends to `job` the command that runs the workloads on two ranks, `library` preloaded.
    pub fn mpiexec(&self, job: &mut Command, library: Option<&Path>) {
        self.enter(job).arg(self.prefix.join("bin/mpiexec")).args(["-n", "2"]);
        job.args(match self.host {
            Host::Openmpi => &["--bind-to", "core"][..],
            Host::Mpich => &["-bind-to", "core"],
            Host::Intelmpi => &[],
        });
        let mut preload = std::ffi::OsString::from("LD_PRELOAD=");
        preload.push(library.unwrap_or(Path::new("")));
        job.arg("env").arg(preload).arg(self.prefix.join("rma-workloads"));
    }

    /// The library's name, and its version as its `mpi.h` gives it.
    pub fn version(&self) -> String {
        let (name, macros): (_, &[_]) = match self.host {
            Host::Openmpi => {
                ("Open MPI", &["OMPI_MAJOR_VERSION", "OMPI_MINOR_VERSION", "OMPI_RELEASE_VERSION"])
            }
            Host::Mpich => ("MPICH", &["MPICH_VERSION"]),
            Host::Intelmpi => ("Intel MPI", &["I_MPI_VERSION"]),
        };
        let header = fs::read_to_string(self.prefix.join("include/mpi.h")).unwrap_or_default();
        let value = |name: &&str| {
            let definition = header.split_once(&format!("#define {name} "))?.1;
            Some(definition.split_whitespace().next()?.trim_matches('"'))
        };
        format!("{name} {}", macros.iter().filter_map(value).collect::<Vec<_>>().join("."))
    }

    /// Lets `command` find this library's programs and files.
    fn enter<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        let mut path = self.prefix.join("bin").into_os_string();
        path.push(":");
        path.push(std::env::var_os("PATH").unwrap_or_default());
        if self.host == Host::Intelmpi {
            let lib = self.prefix.join("lib");
            command.env("I_MPI_ROOT", &self.prefix);
            command.env("FI_PROVIDER_PATH", &lib).env("LD_LIBRARY_PATH", &lib);
        }
        command.env("PATH", path)
    }
}

fn install(host: Host, prefix: &Path) -> Result<()> {
    let packages: &[_] = match host {
        Host::Openmpi => &["openmpi=5", "ucx"],
        Host::Mpich => &["mpich=5"],
        Host::Intelmpi => {
            complete(Command::new("python3").args(["-m", "venv"]).arg(prefix))?;
            let mut pip = Command::new(prefix.join("bin/pip"));
            return complete(pip.args(["-q", "install", "impi-rt", "impi-devel"]));
        }
    };
    let mut micromamba = Command::new("micromamba");
    complete(
        micromamba.args(["create", "-qy", "-c", "conda-forge", "-p"]).arg(prefix).args(packages),
    )
}

/// Runs `command`, keeping its output out of the tables.
fn complete(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.stdout(std::io::stderr()).status();
    let status = status.with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}
