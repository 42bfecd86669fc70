//! Turns a hang into a failure that says where it happened.

use std::fmt::Display;
use std::sync::mpsc::RecvTimeoutError::{Disconnected, Timeout};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use super::process;

/// Reports a failure that leaves the ranks out of step, and ends this process, and so the job.
pub(crate) fn abandon(rank: usize, step: &str, cause: impl Display) -> ! {
    // One write, so that the ranks' lines do not mix.
    let line = format!("FAILED  {step}: rank {rank}: {cause}\n");
    eprint!("{line}");
    process::exit_now(1)
}

/// Until it is dropped, abandons the job if one step outlasts the limit. It sleeps, so idle ranks
/// stay idle.
pub(crate) struct Watchdog {
    steps: Sender<String>,
}

impl Watchdog {
    pub fn start(rank: usize, limit: Duration) -> Self {
        let (steps, begun) = mpsc::channel();
        thread::spawn(move || {
            let mut step = String::from("start");
            loop {
                step = match begun.recv_timeout(limit) {
                    Ok(next) => next,
                    Err(Timeout) => abandon(rank, &step, format!("no end after {limit:?}")),
                    Err(Disconnected) => return,
                };
            }
        });
        Self { steps }
    }

    /// Restarts the clock for a new step.
    pub fn watch(&self, step: impl Into<String>) {
        self.steps.send(step.into()).expect("the thread lasts as long as the watchdog");
    }
}
