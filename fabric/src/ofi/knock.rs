//! Keeps a target polling while it serves reads and writes in software.
//!
//! Such work moves only inside the target's polls, yet leaves it no completion, and most of these
//! providers cannot wake a sleeper. The target would think itself idle and nap between packets.
//! So the origin also writes to a word there how many bytes are on their way.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// How long a knock keeps the target's attention, besides a nanosecond for each byte.
const ATTENTION: Duration = Duration::from_micros(200);
/// Bounds what a peer that dies in mid-transfer costs.
const LONGEST: Duration = Duration::from_secs(2);

/// The origin's side, for one peer. At most one knock is under way.
#[derive(Default)]
pub struct Knocker {
    unannounced: u64,
    is_knocking: bool,
}

impl Knocker {
    /// Notes more work, and knocks through `post` if that is due and there is room.
    pub fn announce(&mut self, bytes: usize, post: impl FnOnce(&[u8]) -> bool) {
        self.unannounced += bytes as u64;
        if self.unannounced > 0 && !self.is_knocking && post(&self.unannounced.to_le_bytes()) {
            *self = Self { unannounced: 0, is_knocking: true };
        }
    }

    pub fn knocked(&mut self) {
        self.is_knocking = false;
    }
}

/// The target's side.
#[derive(Default)]
pub struct Attention {
    until: Option<Instant>,
}

impl Attention {
    /// Whether peers probably have work under way here. `door` is the word that they write.
    #[inline]
    pub fn is_wanted(&mut self, door: &AtomicU64) -> bool {
        if self.until.is_none() && door.load(Ordering::Relaxed) == 0 {
            return false;
        }
        let (now, bytes) = (Instant::now(), u64::from_le(door.swap(0, Ordering::Relaxed)));
        if bytes > 0 {
            let start = self.until.unwrap_or(now).max(now + ATTENTION);
            self.until =
                Some((start + Duration::from_nanos(bytes).min(LONGEST)).min(now + LONGEST));
        }
        self.until = self.until.filter(|&until| now < until);
        self.until.is_some()
    }
}
