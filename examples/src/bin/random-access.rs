//! Random updates to a distributed table, from two threads at each rank.
//!
//! No update waits for an answer, so those that cross the network travel in batches.

use std::thread;

use rma_core::{Disp, LockAll, Op, Result, Runtime, Window};

const WORDS_PER_RANK: usize = 1 << 12;
const THREADS: usize = 2;
const UPDATES_PER_THREAD: usize = 20_000;

/// The rank, word and operand of each update of one of the job's threads.
fn updates(thread: usize, ranks: usize) -> impl Iterator<Item = (usize, usize, u64)> {
    let mut random = fastrand::Rng::with_seed(thread as u64);
    let update = move |_| (random.usize(..ranks), random.usize(..WORDS_PER_RANK), random.u64(..));
    (0..UPDATES_PER_THREAD).map(update)
}

fn work(epoch: &LockAll<u64>, thread: usize) -> Result<()> {
    let context = epoch.context()?;
    for (rank, word, operand) in updates(thread, epoch.window().team().size()) {
        context.accumulate((rank, Disp(word)), &operand, Op::BitXor)?;
    }
    context.close()
}

fn main() -> Result<()> {
    let runtime = Runtime::init()?;
    let (rank, ranks) = (runtime.rank(), runtime.size());
    let mut window = Window::create(&runtime.world(), vec![0; WORDS_PER_RANK])?;

    let epoch = window.lock_all()?;
    thread::scope(|threads| {
        let epoch = &epoch;
        let spawn = |index| threads.spawn(move || work(epoch, rank * THREADS + index));
        let workers: [_; THREADS] = std::array::from_fn(spawn);
        workers.into_iter().try_for_each(|worker| worker.join().expect("no worker panics"))
    })?;
    epoch.unlock()?;

    // Applying every update once more must leave zeros.
    let mut table = window.into_buffer()?;
    let all = (0..ranks * THREADS).flat_map(|thread| updates(thread, ranks));
    all.filter(|update| update.0 == rank).for_each(|(_, word, operand)| table[word] ^= operand);
    assert!(table.iter().all(|&word| word == 0));
    if rank == 0 {
        println!(
            "random-access: none of {} updates was lost",
            ranks * THREADS * UPDATES_PER_THREAD
        );
    }
    runtime.finalize()
}
