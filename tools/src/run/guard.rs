//! Signals, and the promise that no process outlives `rma run`.

use std::io::{self, PipeReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::{fs, mem, ptr};

use anyhow::{Context, Result};
use rustix::process::{self, Pid, Signal, WaitOptions};

/// Passed on to the ranks, which are then expected to end.
const ENDING: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];
/// Passed on to the ranks, to mean what they like.
const OTHERS: [Signal; 2] = [Signal::USR1, Signal::USR2];

/// A signal that the guard received.
#[derive(Clone, Copy)]
pub struct Notice {
    pub signal: Signal,
    /// Whether a key sent it, and so to the ranks as well, which share the process group.
    pub from_keyboard: bool,
}

impl Notice {
    pub fn ends_job(self) -> bool {
        ENDING.contains(&self.signal)
    }
}

/// The supervisor's view of the guard: its signals, until it dies.
pub struct Notices(PipeReader);

impl Iterator for Notices {
    type Item = Notice;

    fn next(&mut self) -> Option<Notice> {
        let mut bytes = [0; 2];
        self.0.read_exact(&mut bytes).ok()?;
        let signal = Signal::from_named_raw(bytes[0].into())?;
        Some(Notice { signal, from_keyboard: bytes[1] != 0 })
    }
}

/// Runs `supervisor` in a child process and guards it. Returns in each process.
pub fn protect(supervisor: impl FnOnce(Notices) -> Result<u8>) -> Result<ExitCode> {
    let signals = block_signals();
    // A shell that executed `rma run` may have left it children. Their orphans could not be told
    // from the job's, so a process in between then adopts and kills in this one's place.
    let has_strangers = !children().is_empty();
    let (reader, mut writer) = io::pipe()?;
    if !has_strangers {
        process::set_child_subreaper(Some(process::getpid()))?;
    }
    let Some(child) = fork_subreaper()? else {
        drop(writer);
        if has_strangers && let Some(child) = fork_subreaper()? {
            let ended = process::waitpid(Some(child), WaitOptions::empty());
            kill_descendants();
            let (_, status) = ended?.context("the supervisor has no exit status")?;
            return Ok(exit_code(ExitStatus::from_raw(status.as_raw())).into());
        }
        return supervisor(Notices(reader)).map(ExitCode::from);
    };
    drop(reader);
    let status = loop {
        if let Some((_, status)) = process::waitpid(Some(child), WaitOptions::NOHANG)? {
            break ExitStatus::from_raw(status.as_raw());
        }
        // SAFETY: `siginfo_t` is plain data, and both pointers are valid for the call.
        let (number, info) = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            (libc::sigwaitinfo(&signals, &mut info), info)
        };
        if number > 0 && number != libc::SIGCHLD {
            let from_keyboard = info.si_code == libc::SI_KERNEL && number != libc::SIGHUP;
            // If the supervisor is gone, the next round finds out.
            let _ = writer.write_all(&[number as u8, from_keyboard.into()]);
        }
    };
    if !has_strangers {
        kill_descendants();
    }
    Ok(exit_code(status).into())
}

/// Forks a child that adopts the orphans below it, and in which it returns `None`.
fn fork_subreaper() -> Result<Option<Pid>> {
    // SAFETY: the process has one thread, so the child may go on to do anything.
    let child = unsafe { libc::fork() };
    if child < 0 {
        return Err(io::Error::last_os_error()).context("cannot start the supervisor");
    } else if child == 0 {
        process::set_child_subreaper(Some(process::getpid()))?;
    }
    Ok(Pid::from_raw(child))
}

/// Blocks the signals that the guard waits for, and returns them.
fn block_signals() -> libc::sigset_t {
    // SAFETY: both structures are plain data, every pointer is valid or may be null, and no
    // handler is installed.
    unsafe {
        // If it were inherited as ignored, the kernel would discard the exit statuses.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in ENDING.iter().chain(&OTHERS).chain(&[Signal::CHILD]) {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal.as_raw(), ptr::null(), &mut action);
            // What nohup has set to be ignored stays so.
            if action.sa_sigaction != libc::SIG_IGN {
                libc::sigaddset(&mut set, signal.as_raw());
            }
        }
        libc::sigprocmask(libc::SIG_BLOCK, &set, ptr::null_mut());
        set
    }
}

/// Waits for the next `SIGCHLD`, which [`protect`] has blocked.
pub fn await_child_signal() {
    // SAFETY: the set is plain data, and the call accepts a null pointer for the details.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGCHLD);
        libc::sigwaitinfo(&set, ptr::null_mut());
    }
}

/// Has the kernel kill the command's process when the calling thread ends, and starts it with no
/// signal blocked.
pub fn die_with_parent(command: &mut Command) {
    let parent = process::getpid();
    let prepare = move || {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() != Some(parent) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        // SAFETY: the set is plain data, and the old mask may be left unreported.
        unsafe {
            let mut none = mem::zeroed();
            libc::sigemptyset(&mut none);
            libc::sigprocmask(libc::SIG_SETMASK, &none, ptr::null_mut());
        }
        Ok(())
    };
    // SAFETY: `prepare` only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(prepare) };
}

/// Kills and reaps every child. Their children then become ours, since this
/// process is a subreaper, and follow in the next round, even if they left the session.
pub fn kill_descendants() {
    loop {
        let mut killed = children();
        killed.retain(|&it| process::kill_process(it, Signal::KILL).is_ok());
        if killed.is_empty() {
            return;
        }
        for child in killed {
            let _ = process::waitpid(Some(child), WaitOptions::empty());
        }
    }
}

fn children() -> Vec<Pid> {
    use process::{WaitId, WaitIdOptions as Wait};
    // Usually there are none, and /proc need not be read.
    if process::waitid(WaitId::All, Wait::EXITED | Wait::NOHANG | Wait::NOWAIT).is_err() {
        return Vec::new();
    }
    let me = std::process::id().to_string();
    let child = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The state and the parent follow the name, which may itself hold anything.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        (after_name.split(|&byte| byte == b' ').nth(2)? == me.as_bytes()).then_some(pid)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}

/// The status as a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
