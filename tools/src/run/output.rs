//! Passing on the ranks' output without mixing their lines.

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// How long an unfinished line, such as a prompt, waits for its end.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };
/// A longer line is passed on in parts.
const MAX_LINE: usize = 1 << 20;

/// How the ranks' output reaches the user.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    /// Line by line, so that ranks do not cut into each other's lines
    #[default]
    Lines,
    /// Line by line, each led by its rank
    Tagged,
    /// The ranks write to the terminal or file themselves
    Direct,
}

/// Prints a message of the command's own, in one write so that no rank cuts into it.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("rma: {message}\n").as_bytes());
}

/// Copies `source` to `sink` in whole lines, each led by `tag`, until either is closed.
pub fn relay(mut source: impl Read + AsFd, mut sink: impl Write, tag: &str) -> io::Result<()> {
    /// Both streams share one lock, because they often lead to the same place.
    static TURN: Mutex<()> = Mutex::new(());
    let mut pending = Vec::new();
    let mut chunk = vec![0; 64 << 10];
    let mut at_line_start = true;
    let mut open = true;
    while open {
        let mut waiting = [PollFd::new(&source, PollFlags::IN)];
        let idle = !pending.is_empty() && poll(&mut waiting, Some(&PATIENCE)) == Ok(0);
        if !idle {
            let len = source.read(&mut chunk)?;
            pending.extend_from_slice(&chunk[..len]);
            open = len > 0;
        }
        let ready = match pending.iter().rposition(|&byte| byte == b'\n') {
            Some(last) => last + 1,
            None if idle || !open || pending.len() >= MAX_LINE => pending.len(),
            None => continue,
        };
        let mut text = Vec::with_capacity(ready);
        for line in pending[..ready].split_inclusive(|&byte| byte == b'\n') {
            if at_line_start {
                text.extend_from_slice(tag.as_bytes());
            }
            text.extend_from_slice(line);
            at_line_start = line.ends_with(b"\n");
        }
        pending.drain(..ready);
        let _turn = TURN.lock();
        sink.write_all(&text)?;
        sink.flush()?;
    }
    Ok(())
}
