//! Turns a hang into a failure that says where it happened.

use std::fmt::Display;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use super::process;

/// Reports a failure that leaves the ranks out of step, and ends this process, and so the job.
pub(crate) fn abandon(rank: usize, step: &str, cause: impl Display) -> ! {
    let line = format!("FAILED  {step}: rank {rank}: {cause}\n");
    eprint!("{line}");
    process::exit_now(1)
}

/// Abandons the job if one step outlasts the limit. It sleeps, so idle ranks stay idle.
pub(crate) struct Watchdog(Arc<(Mutex<Option<Step>>, Condvar)>);

struct Step {
    name: String,
    began: Instant,
}

impl Step {
    fn begin(name: String) -> Option<Self> {
        let began = Instant::now();
        Some(Self { name, began })
    }
}

impl Watchdog {
    pub fn start(rank: usize, limit: Duration) -> Self {
        let shared = Arc::new((Mutex::new(Step::begin("start".into())), Condvar::new()));
        let watched = Arc::clone(&shared);
        thread::spawn(move || {
            let (current, dropped) = &*watched;
            let mut current = current.lock().unwrap();
            while let Some(step) = &*current {
                let Some(left) = limit.checked_sub(step.began.elapsed()) else {
                    abandon(rank, &step.name, format!("no end after {limit:?}"));
                };
                current = dropped.wait_timeout(current, left).unwrap().0;
            }
        });
        Self(shared)
    }

    /// Restarts the clock for a new step.
    pub fn watch(&self, name: impl Into<String>) {
        *self.0.0.lock().unwrap() = Step::begin(name.into());
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        *self.0.0.lock().unwrap() = None;
        self.0.1.notify_one();
    }
}
