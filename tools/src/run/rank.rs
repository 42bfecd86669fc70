//! Starting one rank's process.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rma_core::bootstrap::{Program, Seat, is_launcher_variable};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::guard;
use super::output::Output;

/// Consecutive ranks that run one program.
pub struct Group {
    pub ranks: usize,
    /// The program, then its arguments.
    pub command: Vec<OsString>,
    pub directory: Option<PathBuf>,
}

impl From<Program> for Group {
    fn from(Program { command, args, ranks, directory }: Program) -> Self {
        let command = [command].into_iter().chain(args).map(Into::into).collect();
        Self { ranks, command, directory }
    }
}

/// Starts the process for `seat`, and returns it with the launcher's end of its PMI socket.
pub fn start(
    group: &Group,
    seat: &Seat,
    spawned: bool,
    cpus: Option<CpuSet>,
    output: Output,
) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(&group.command[0]);
    command.args(&group.command[1..]);
    if let Some(directory) = &group.directory {
        command.current_dir(directory);
    }
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(is_launcher_variable) {
            command.env_remove(name);
        }
    }
    command.env("PMI_FD", theirs.as_raw_fd().to_string());
    command.env("PMI_RANK", seat.rank.to_string());
    command.env("PMI_SIZE", seat.exchange.size().to_string());
    if spawned {
        command.env("PMI_SPAWNED", "1");
    }
    if spawned || seat.rank > 0 {
        command.stdin(Stdio::null());
    }
    if output != Output::Direct {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
    }
    guard::die_with_parent(&mut command);
    let prepare = move || {
        if let Some(cpus) = &cpus {
            sched_setaffinity(None, cpus)?;
        }
        Ok(fcntl_setfd(&theirs, FdFlags::empty())?)
    };
    // SAFETY: `prepare` only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(prepare) };
    Ok((command.spawn()?, ours))
}
