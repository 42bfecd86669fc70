//! The links of a window or context, read without a lock.

use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, OnceLock};

use bytemuck::{Zeroable, zeroed_slice_box};
use rma_shm::SpinLock;

use super::link::Link;

struct Node {
    link: Link,
    older: AtomicPtr<Node>,
}

/// Owns the nodes, and keeps the most used in the first half of a page.
///
/// A load waits for any pending store to the same offset of another page. Blocks often end with a
/// page, so each address in a second half would cost the next operation a few nanoseconds.
#[repr(C, align(4096))]
struct Storage {
    /// Small operations often store at the start of a page.
    _skipped: MaybeUninit<[u8; 256]>,
    first_nodes: [OnceLock<Node>; 2],
    /// Its lock is held while a node is added.
    later_nodes: SpinLock<Vec<Arc<Node>>>,
}

/// Enough for a team on one node.
const LOW_RANKS: usize = 256;
const _: () = assert!(size_of::<Storage>() == 4096);

/// Links are added, and never removed before the whole is dropped.
pub(super) struct Links {
    /// Held in place, since each pointer to follow adds to the time between two flushes' fences.
    low_ranks: [AtomicPtr<Node>; LOW_RANKS],
    /// Zero pages cost nothing until they are touched.
    high_ranks: Box<[AtomicPtr<Node>]>,
    newest: AtomicPtr<Node>,
    storage: NonNull<Storage>,
}

// SAFETY: the pointer stands for a box of storage, which any thread may use or drop.
unsafe impl Send for Links {}
// SAFETY: as above.
unsafe impl Sync for Links {}

impl Links {
    pub fn new(ranks: usize) -> Self {
        let storage = Box::into_non_null(Box::new(Storage {
            _skipped: MaybeUninit::uninit(),
            first_nodes: Default::default(),
            later_nodes: SpinLock::default(),
        }));
        let high_ranks = zeroed_slice_box(ranks.saturating_sub(LOW_RANKS));
        Self { low_ranks: Zeroable::zeroed(), high_ranks, newest: AtomicPtr::default(), storage }
    }

    #[inline(always)]
    fn node(&self, pointer: &AtomicPtr<Node>) -> Option<&Node> {
        // SAFETY: every pointer here is null or from `add`, and the storage keeps its node.
        // The Acquire pairs with the Release stores there.
        unsafe { pointer.load(Ordering::Acquire).as_ref() }
    }

    #[inline(always)]
    pub fn get(&self, rank: usize) -> Option<&Link> {
        let node = match self.low_ranks.get(rank) {
            Some(slot) => self.node(slot)?,
            None => {
                std::hint::cold_path();
                self.node(self.high_ranks.get(rank - LOW_RANKS)?)?
            }
        };
        Some(&node.link)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Link> + Clone {
        std::iter::successors(self.node(&self.newest), |node| self.node(&node.older))
            .map(|node| &node.link)
    }

    /// Adds a link, unless another thread has added one for that rank, and returns the one in force.
    pub fn add(&self, link: Link) -> &Link {
        // SAFETY: the storage is only ever shared, until `drop`.
        let storage = unsafe { self.storage.as_ref() };
        let (rank, mut later_nodes) = (link.rank, storage.later_nodes.lock());
        if self.get(rank).is_none() {
            let node = Node { link, older: self.newest.load(Ordering::Relaxed).into() };
            let node = match storage.first_nodes.iter().find(|place| place.get().is_none()) {
                Some(place) => ptr::from_ref(place.get_or_init(|| node)),
                None => Arc::as_ptr(later_nodes.push_mut(Arc::new(node))),
            };
            // These pair with the Acquire load in `node`.
            self.newest.store(node.cast_mut(), Ordering::Release);
            let slot =
                self.low_ranks.get(rank).unwrap_or_else(|| &self.high_ranks[rank - LOW_RANKS]);
            slot.store(node.cast_mut(), Ordering::Release);
        }
        self.get(rank).expect("the link is there")
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        // SAFETY: it is the box of `new`, and nothing borrows from `self` any more.
        drop(unsafe { Box::from_non_null(self.storage) });
    }
}
