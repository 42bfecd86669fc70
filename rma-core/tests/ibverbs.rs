//! The engine on the simulated mlx5 adapter: what operations cost there, and what its keys demand.
//!
//! `scripts/verbs-costs` runs `operations_take_few_requests` under callgrind to count instructions.

use std::hint::black_box;
use std::sync::Arc;
use std::thread;

use rma_core::raw::{Assert, Hints, Sink, Source, Target, Window};
use rma_core::{Buffer, Element, Op, OpenFabric, Result, Runtime, Settings, bootstrap};
use rma_fabric::sim::{Counts, Network, Profile};
use rma_fabric::{Atomics, Options};

/// Runs `body` on two ranks, each a node of its own. It is also told what its adapter has done.
fn on_two_nodes(seed: u64, body: impl Fn(&Runtime, &dyn Fn() -> Counts) -> Result<()> + Sync) {
    let network = Network::new(Profile::Mlx5, seed);
    let run = |bootstrap| {
        let (shared, address) = (network.clone(), Arc::new(std::sync::OnceLock::new()));
        let opened = address.clone();
        let open: OpenFabric = Arc::new(move |options| {
            shared.open(options).inspect(|fabric| _ = opened.set(fabric.address().to_vec()))
        });
        let settings = Settings { ranks_per_node: Some(1), ..Settings::default() };
        let runtime = Runtime::start_on(settings, bootstrap, open)?;
        body(&runtime, &|| network.counts_of(address.wait()))?;
        runtime.finalize()
    };
    thread::scope(|scope| {
        for bootstrap in bootstrap::in_process(2) {
            scope.spawn(|| run(bootstrap).unwrap_or_else(|error| panic!("seed {seed}: {error}")));
        }
    });
    assert_eq!(network.violations(), [""; 0], "seed {seed}");
}

/// The first seed whose adapter has the limits of a real one.
fn roomy_seed() -> u64 {
    let is_roomy = |&seed: &u64| {
        let fabric = Network::new(Profile::Mlx5, seed).open(&Options::default()).unwrap();
        let limits = fabric.limits();
        (limits.inline_size, limits.receive_depth, limits.transfer_size, limits.atomics)
            == (220, 256, 1 << 30, Atomics::Adapter)
    };
    (0..).find(is_roomy).unwrap()
}

/// What callgrind counts.
#[inline(never)]
fn counted(operations: &dyn Fn() -> Result<()>) -> Result<()> {
    black_box(operations())
}

#[test]
fn operations_take_few_requests() {
    const ROUNDS: usize = 20;
    on_two_nodes(roomy_seed(), |runtime, counts| {
        let team = runtime.world();
        let hints = Hints { word_atomics: true, ..Hints::default() };
        let owner = Window::allocate(&team, 1 << 20, 8, hints)?;
        let mut buffer = vec![0_u64; 1 << 17];
        let (base, rank, word) = (buffer.as_mut_ptr().cast::<u8>(), black_box(1), black_box(0));
        let window = &owner;
        // SAFETY: for all three, the buffer is left alone until the flush.
        let put = move |disp, len| unsafe {
            window.put(Source::bytes(base, len), Target::bytes(rank, disp, len)).map(drop)
        };
        // SAFETY: as above.
        let get = move |disp| unsafe {
            window.get(Sink::bytes(base.add(8 * disp), 8), Target::bytes(rank, disp, 8)).map(drop)
        };
        // SAFETY: as above.
        let add = move || unsafe {
            window.fetch_and_op(base, base.add(8), rank, word, Op::Sum, Element::U64).map(drop)
        };
        // The most work requests, doorbells and completions that each may take, with its flush.
        let cases: [(_, &dyn Fn() -> Result<()>, _); _] = [
            ("put, 8 B", &move || put(word, 8), [2, 2, 1]),
            ("64 puts, 8 B", &move || (0..64).try_for_each(|disp| put(disp, 8)), [65, 3, 2]),
            ("put, 4 KiB", &move || put(word, 4 << 10), [2, 2, 2]),
            ("put, 1 MiB", &move || put(word, 1 << 20), [2, 2, 2]),
            ("get, 8 B", &move || get(word), [1, 1, 1]),
            ("64 gets, 8 B", &move || (0..64).try_for_each(get), [64, 3, 3]),
            ("fetch-and-add", &add, [1, 1, 1]),
        ];
        window.lock_all(Assert::NO_CHECK)?;
        for (name, operations, most) in cases.into_iter().filter(|_| team.rank() == 0) {
            // The helper thread may step in and ring a doorbell of its own, so take the least.
            let mut least = [u64::MAX; 3];
            for _ in 0..ROUNDS {
                let before = tally(counts());
                counted(operations)?;
                window.flush(rank)?;
                let after = tally(counts());
                least = least.min(std::array::from_fn(|at| after[at] - before[at]));
            }
            let [requests, doorbells, completions] = least;
            println!("cost;{name};{ROUNDS};{requests};{doorbells};{completions}");
            let fits = |at: usize| (1..=most[at]).contains(&least[at]);
            assert!((0..3).all(fits), "{name} takes {least:?}, not {most:?}");
        }
        window.unlock_all()?;
        owner.free().map_err(|(_, error)| error)
    });
}

fn tally(counts: Counts) -> [u64; 3] {
    let requests = counts.messages + counts.writes + counts.reads + counts.atomics;
    [requests, counts.doorbells, counts.completions]
}

/// Only a dead key stops a write that an adapter has under way.
#[test]
fn a_detach_ends_the_key_even_of_memory_from_the_engine() {
    on_two_nodes(roomy_seed(), |runtime, counts| {
        let (team, mut memory) = (runtime.world(), Buffer::<u8>::zeroed(runtime, 4096)?);
        let (window, base) = (Window::dynamic(&team, Hints::default())?, memory.as_mut_ptr());
        // SAFETY: the memory is detached below.
        unsafe { window.attach(base, memory.len()) }?;
        let other = 1 - team.rank();
        let target = Target::bytes(other, team.allgather(&[base.addr()])?[other], 8);
        window.fence(Assert::empty())?;
        // SAFETY: the source is static.
        unsafe { window.put(Source::bytes([7; 8].as_ptr(), 8), target) }?;
        window.fence(Assert::NO_SUCCEED)?;
        let registered = counts().registered_bytes;
        window.detach(base)?;
        assert_eq!(registered - counts().registered_bytes, 4096);
        window.free().map_err(|(_, error)| error)
    });
}

/// The end of an access epoch follows its writes without a flush. When one does come, the region
/// that they went to may be gone, and reading from it would break the connection.
#[test]
fn a_flush_after_a_detach_reads_no_dead_key() {
    for seed in 0..8 {
        on_two_nodes(seed, |runtime, _| {
            let (team, mut word) = (runtime.world(), 0_u64);
            let window = Window::dynamic(&team, Hints::default())?;
            let base = (&raw mut word).cast::<u8>();
            // SAFETY: the word is detached below.
            unsafe { window.attach(base, 8) }?;
            let other = 1 - team.rank();
            let address = team.allgather(&[base.addr()])?[other];
            window.post_ranks(&[other], Assert::empty())?;
            window.start_ranks(&[other], Assert::empty())?;
            // SAFETY: the source is static.
            unsafe {
                window.put(Source::bytes([7; 8].as_ptr(), 8), Target::bytes(other, address, 8))
            }?;
            window.complete()?;
            window.wait()?;
            window.detach(base)?;
            assert_eq!(word.to_ne_bytes(), [7; 8]);
            team.barrier()?;
            window.free().map_err(|(_, error)| error)
        });
    }
}
