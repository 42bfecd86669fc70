//! Learns the host MPI's types and constants by compiling `probe.c` against its `mpi.h`.

use std::env;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    println!("cargo::rerun-if-env-changed=MPICC");
    println!("cargo::rerun-if-changed=probe.c");
    println!(
        "cargo::rustc-check-cfg=cfg(has_host, large_counts, status_arrays, sessions, async_hook)"
    );
    println!(r#"cargo::rustc-check-cfg=cfg(abi, values("open_mpi", "mpich", "standard"))"#);

    let chosen = env::var("MPICC").ok().filter(|wrapper| !wrapper.is_empty());
    match (describe_host(chosen.as_deref().unwrap_or("mpicc")), chosen) {
        (Ok(()), _) => println!("cargo::rustc-cfg=has_host"),
        (Err(error), Some(wrapper)) => {
            eprintln!("cannot build for MPICC={wrapper}: {error}");
            return ExitCode::FAILURE;
        }
        // Building the whole workspace must not need an MPI.
        (Err(error), None) => {
            println!("cargo::rerun-if-env-changed=PATH");
            let cause = error.to_string().replace('\n', " ");
            println!(
                "cargo::warning=no MPI found ({cause}): this librma_mpi.so will refuse to load; set MPICC"
            );
        }
    }
    ExitCode::SUCCESS
}

fn describe_host(wrapper: &str) -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let probe = out.join("probe");
    let flags = preprocessor_flags(wrapper)?;
    // MPICH's progress hook is announced by no macro, so only the compiler can tell.
    compile(&probe, &flags, &["-DWITH_ASYNC_HOOK"]).or_else(|_| compile(&probe, &flags, &[]))?;
    let report = output(&mut Command::new(&probe))?;
    let (directives, source): (Vec<_>, Vec<_>) =
        report.lines().partition(|line| line.starts_with("cargo::"));
    std::fs::write(out.join("constants.rs"), source.join("\n"))?;
    println!("{}", directives.join("\n"));
    for directory in flags.iter().filter_map(|flag| flag.strip_prefix("-I")) {
        let header = Path::new(directory).join("mpi.h");
        if header.exists() {
            println!("cargo::rerun-if-changed={}", header.display());
        }
    }
    Ok(())
}

/// The wrapper's own compiler is not run: packaged wrappers often name one that is not installed.
fn preprocessor_flags(wrapper: &str) -> Result<Vec<String>> {
    let command = output(Command::new(wrapper).arg("-show"))?;
    let mut words = shlex::split(&command).ok_or("`-show` printed unbalanced quotes")?.into_iter();
    let mut flags = Vec::new();
    while let Some(word) = words.next() {
        if word == "-I" || word == "-isystem" {
            flags.extend(words.next().map(|directory| format!("-I{directory}")));
        } else if word.starts_with("-I") || word.starts_with("-D") {
            flags.push(word);
        }
    }
    Ok(flags)
}

fn compile(probe: &Path, flags: &[String], defines: &[&str]) -> Result<String> {
    let mut compiler = cc::Build::new().cargo_metadata(false).try_get_compiler()?.to_command();
    output(compiler.args(flags).args(defines).args(["probe.c", "-o"]).arg(probe))
}

fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let done = command.output().map_err(|error| format!("{program}: {error}"))?;
    if !done.status.success() {
        return Err(format!("{program} failed: {}", String::from_utf8_lossy(&done.stderr)).into());
    }
    Ok(String::from_utf8(done.stdout)?)
}
