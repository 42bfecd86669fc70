//! A job's store and barrier, for ranks that are threads and for `rma run`.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::{Bootstrap, BootstrapError, Result, missing, qualify};

/// What the ranks of one job have published, and who waits in its fence.
#[derive(Debug)]
pub struct Exchange {
    size: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    /// Each value, with the number of fences that had ended when it was put.
    values: HashMap<String, (u64, Vec<u8>)>,
    fences: u64,
    waiting: usize,
    first_to_leave: Option<usize>,
}

impl Exchange {
    /// For a job of `size` ranks that starts out seeing `values`.
    pub fn new(size: usize, values: impl IntoIterator<Item = (String, String)>) -> Arc<Self> {
        let values = values.into_iter();
        let values = values.map(|(key, value)| (key, (0, value.into_bytes()))).collect();
        let state = Mutex::new(State { values, fences: 1, ..State::default() });
        Arc::new(Self { size, state, changed: Condvar::new() })
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Records that `rank` will enter no more fences, so that nobody waits for it.
    pub fn leave(&self, rank: usize) {
        self.state().first_to_leave.get_or_insert(rank);
        self.changed.notify_all();
    }

    pub(super) fn put(&self, key: String, value: &[u8]) -> Result<()> {
        let mut state = self.state();
        if state.values.contains_key(&key) {
            return Err(BootstrapError::Launcher(format!("{key} was put twice")));
        }
        let fences = state.fences;
        state.values.insert(key, (fences, value.to_vec()));
        Ok(())
    }

    /// Hides a value until the next fence, as a launcher on several nodes would.
    pub(super) fn get(&self, key: &str) -> Option<Vec<u8>> {
        let state = self.state();
        let (fences, value) = state.values.get(key)?;
        (*fences < state.fences).then(|| value.clone())
    }

    pub(super) fn fence(&self) -> Result<()> {
        let mut state = self.state();
        let entered = state.fences;
        if state.first_to_leave.is_none() {
            state.waiting += 1;
        }
        if state.waiting == self.size {
            state.waiting = 0;
            state.fences += 1;
            self.changed.notify_all();
        }
        while state.fences == entered {
            if let Some(rank) = state.first_to_leave {
                return Err(BootstrapError::RankEnded(rank));
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A job whose `size` ranks all live in this process, each on a thread of its own.
/// With `size` 1 it is the job of a program that no launcher started.
pub fn in_process(size: usize) -> Vec<Box<dyn Bootstrap>> {
    let exchange = Exchange::new(size, []);
    let member = |rank| Box::new(Member { rank, exchange: exchange.clone() }) as _;
    (0..size).map(member).collect()
}

struct Member {
    rank: usize,
    exchange: Arc<Exchange>,
}

impl Bootstrap for Member {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.exchange.size
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.exchange.put(qualify(self.rank, key)?, value)
    }

    fn fence(&mut self) -> Result<()> {
        self.exchange.fence()
    }

    fn get(&mut self, rank: usize, key: &str) -> Result<Vec<u8>> {
        let value = self.exchange.get(&qualify(rank, key)?);
        value.ok_or_else(|| missing(rank, key))
    }

    fn finalize(&mut self) -> Result<()> {
        self.exchange.leave(self.rank);
        Ok(())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.exchange.leave(self.rank);
    }
}
