//! Model-checks the ring, the locks and the epoch counters under the C11 memory model, which is
//! weaker than Arm's. The real sources are compiled here against loom's atomics.

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

mod sync {
    pub use loom::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};

    /// The kernel makes the pair act as two full fences.
    pub fn light_fence() {
        loom::sync::atomic::fence(Ordering::SeqCst);
    }
}
#[path = "../src/bias.rs"]
mod bias;
#[path = "../src/ring.rs"]
mod ring;
#[path = "../src/words.rs"]
mod words;

use bias::Bias;
use ring::{Consumer, Message, Producer, Slots};
use sync::AtomicU64;
use words::{Counter, EpochLock, LockMode, SpinWord, Turn};

/// Plain memory: loom fails the test if two accesses to it race.
#[derive(Default)]
struct Plain(UnsafeCell<usize>);

impl Plain {
    fn get(&self) -> usize {
        // SAFETY: loom checks that no write is concurrent.
        self.0.with(|value| unsafe { *value })
    }

    fn set(&self, new: usize) {
        // SAFETY: loom checks that no access is concurrent.
        self.0.with_mut(|value| unsafe { *value = new });
    }
}

fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => thread::yield_now(),
        }
    }
}

/// Explores the interleavings of two threads over one `T`, then checks the outcome.
fn explore<T: Default + 'static>(first: fn(&T), second: fn(&T), check: fn(&T)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let shared = Arc::new(T::default());
        let other = shared.clone();
        let thread = thread::spawn(move || second(&other));
        first(&shared);
        thread.join().unwrap();
        check(&shared);
    });
}

#[derive(Default)]
struct Ring {
    headers: [AtomicU64; 4],
    bodies: [Plain; 4],
    question: (AtomicU64, Plain),
    receipt: AtomicU64,
    effect: Plain,
}

impl Slots for Ring {
    fn lines(&self) -> u32 {
        4
    }

    fn header(&self, line: u32) -> &AtomicU64 {
        &self.headers[line as usize]
    }

    fn question(&self) -> &AtomicU64 {
        &self.question.0
    }

    fn receipt(&self) -> &AtomicU64 {
        &self.receipt
    }
}

#[test]
fn a_ring_delivers_in_order_across_a_wrap_and_acknowledges_effects() {
    pass_messages::<0>();
}

#[test]
fn a_question_keeps_its_turn_and_its_answer_is_read() {
    pass_messages::<8>();
    pass_messages::<16>();
}

/// One line, two lines, then two that do not fit before the end. A question of 16 bytes is extra.
fn lengths<const QUESTION: usize>() -> impl Iterator<Item = usize> {
    [8, 100, 16, 90].into_iter().filter(|&len| len != 16 || len == QUESTION)
}

/// The message of `QUESTION` bytes asks for an answer.
fn pass_messages<const QUESTION: usize>() {
    let produce = |ring: &Ring| {
        let mut producer = Producer::default();
        let take_answer = |producer: &mut Producer| {
            if let Some(len) = producer.take_answer(ring) {
                assert_eq!((len, ring.question.1.get()), (1, 1));
            }
        };
        for len in lengths::<QUESTION>() {
            if len == QUESTION {
                ring.question.1.set(len);
                producer.ask(ring, len);
                continue;
            }
            let line = until(|| (take_answer(&mut producer), producer.reserve(ring, len)).1);
            ring.bodies[line as usize].set(len);
            producer.publish(ring, line, len);
        }
        let all = lengths::<QUESTION>().count() as u64;
        until(|| (take_answer(&mut producer), producer.has_finished(ring, all).then_some(())).1);
        assert!(!producer.is_asking());
        assert_eq!(ring.effect.get(), 90);
    };
    let consume = |ring: &Ring| {
        let mut consumer = Consumer::default();
        for expected in lengths::<QUESTION>() {
            let message @ Message { line, len } = until(|| consumer.peek(ring));
            assert_eq!(line.is_none(), len == QUESTION);
            let body = line.map_or(&ring.question.1, |line| &ring.bodies[line as usize]);
            assert_eq!((len, body.get()), (expected, expected));
            ring.effect.set(len);
            line.is_none().then(|| body.set(1));
            consumer.finish(ring, message, 1);
        }
        assert_eq!(consumer.peek(ring), None);
    };
    explore(produce, consume, |_| ());
}

#[test]
fn a_spin_word_excludes() {
    let add = |(word, total): &(SpinWord, Plain)| {
        until(|| (word.holder() == 0 && word.take(0, 1)).then_some(()));
        total.set(total.get() + 1);
        word.unlock();
    };
    explore(add, add, |(_, total)| assert_eq!(total.get(), 2));
}

#[test]
fn a_favourite_is_alone_while_the_favour_changes_hands() {
    type Shared = (Bias<4>, SpinWord, Plain);
    fn add((bias, word, total): &Shared, name: u64, seat: &mut Option<u8>) {
        if let Some(_inside) = seat.map_or_else(|| bias.enter(name), |seat| bias.enter_from(seat)) {
            return total.set(total.get() + 1);
        }
        until(|| (word.holder() == 0 && word.take(0, 1)).then_some(()));
        if bias.is_granted() {
            bias.depose(sync::light_fence);
            until(|| bias.settle(|_| false).then_some(()));
        }
        assert!(bias.grant(name, |_| false));
        // One thread remembers its seat, and the other looks for it.
        *seat = bias.favoured_seat(name).filter(|_| name == 1);
        total.set(total.get() + 1);
        word.unlock();
    }
    fn add_twice(shared: &Shared, name: u64) {
        let mut seat = None;
        (0..2).for_each(|_| add(shared, name, &mut seat));
    }
    explore(
        |shared| add_twice(shared, 1),
        |shared| add_twice(shared, 2),
        |(.., total): &Shared| assert_eq!(total.get(), 4),
    );
}

#[test]
fn an_epoch_lock_keeps_a_writer_from_readers_and_writers() {
    fn hold((lock, value): &(EpochLock, Plain), mode: LockMode) {
        if !lock.try_lock(mode, Turn::Fresh) {
            until(|| lock.try_lock(mode, Turn::Overdue).then_some(()));
        }
        let seen = value.get();
        if mode == LockMode::Exclusive {
            value.set(seen + 1);
        }
        lock.unlock(mode);
    }
    let write = |shared: &_| hold(shared, LockMode::Exclusive);
    explore(write, write, |(_, value)| assert_eq!(value.get(), 2));
    explore(write, |shared| hold(shared, LockMode::Shared), |(lock, _)| assert!(!lock.is_wanted()));
}

#[test]
fn post_and_complete_counters_carry_the_window_both_ways() {
    let target = |(posted, completed, window): &(Counter, Counter, Plain)| {
        window.set(1);
        posted.announce(1);
        until(|| (completed.get() == 1).then_some(()));
        assert_eq!(window.get(), 2);
    };
    let origin = |(posted, completed, window): &(Counter, Counter, Plain)| {
        until(|| (posted.get() == 1).then_some(()));
        window.set(window.get() + 1);
        completed.increment();
    };
    explore(target, origin, |_| ());
}
