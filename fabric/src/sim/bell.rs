//! A descriptor to sleep on.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use rustix::event::{EventfdFlags, eventfd};

/// Becomes readable at the first ring after it was armed. Costs nothing until then.
#[derive(Default)]
pub struct Bell {
    file: Option<OwnedFd>,
    armed: bool,
    rung: bool,
}

impl Bell {
    pub fn descriptor(&mut self) -> rustix::io::Result<RawFd> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(eventfd(0, EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC)?),
        };
        Ok(file.as_raw_fd())
    }

    pub fn arm(&mut self) {
        self.armed = true;
    }

    pub fn ring(&mut self) {
        if let Some(file) = self.file.as_ref().filter(|_| std::mem::take(&mut self.armed)) {
            rustix::io::write(file, &1_u64.to_ne_bytes()).expect("an eventfd takes a write");
            self.rung = true;
        }
    }

    /// Makes the descriptor unreadable, and returns whether it had been rung.
    pub fn silence(&mut self) -> bool {
        let rung = self.file.as_ref().filter(|_| std::mem::take(&mut self.rung));
        rung.is_some_and(|file| rustix::io::read(file, &mut [0; 8]).is_ok())
    }
}
