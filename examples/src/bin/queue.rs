//! Bounded producer/consumer queues around a ring, made of notified puts.
//!
//! An item and its signal travel as one message, and so does the credit that frees its slot. Nobody
//! flushes, and nobody polls remote memory.

use rma_core::{Disp, PassiveWindow, Pod, Result, Runtime, Team, Window};

const SLOTS: u64 = 8;
const ITEMS: u64 = 2000;

/// The notification counters: items that have come, and items that the consumer has taken.
const ARRIVED: usize = 0;
const TAKEN: usize = 1;

/// This rank's ends of two queues: it produces for the next rank, and consumes from the previous.
struct Ring<T> {
    slots: PassiveWindow<T>,
    next: usize,
    previous: usize,
    pushed: u64,
    popped: u64,
}

impl<T: Pod> Ring<T> {
    fn new(team: &Team) -> Result<Self> {
        let slots = Window::allocate(team, SLOTS as usize)?.into_passive()?;
        let after = |steps| (team.rank() + steps) % team.size();
        Ok(Self { slots, next: after(1), previous: after(team.size() - 1), pushed: 0, popped: 0 })
    }

    /// Waits for a free slot at the next rank, and fills it.
    fn push(&mut self, item: T) -> Result<()> {
        self.slots.window().wait_notifications(TAKEN, (self.pushed + 1).saturating_sub(SLOTS))?;
        let slot = Disp((self.pushed % SLOTS) as usize);
        self.pushed += 1;
        self.slots.put_notify((self.next, slot), &item, ARRIVED)
    }

    /// Waits for an item from the previous rank.
    fn pop(&mut self) -> Result<T> {
        self.slots.window().wait_notifications(ARRIVED, self.popped + 1)?;
        let item = self.slots.local().get((self.popped % SLOTS) as usize);
        self.popped += 1;
        self.slots.notify(self.previous, TAKEN).map(|()| item)
    }
}

fn item(producer: usize, number: u64) -> [u64; 4] {
    [producer as u64, number, number * number, !number]
}

fn main() -> Result<()> {
    let runtime = Runtime::init()?;
    let mut ring = Ring::new(&runtime.world())?;
    // Each rank runs a full queue ahead of what it consumes.
    for step in 0..ITEMS + SLOTS {
        if let Some(number) = step.checked_sub(SLOTS) {
            assert_eq!(ring.pop()?, item(ring.previous, number));
        }
        if step < ITEMS {
            ring.push(item(runtime.rank(), step))?;
        }
    }
    if runtime.rank() == 0 {
        println!("queue: {ITEMS} items came in order through each of {} queues", runtime.size());
    }
    ring.slots.free()?;
    runtime.finalize()
}
