//! The links of a window or context, read without a lock.

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, OnceLock};

use rma_shm::SpinLock;

use super::link::Link;
use super::rank_table::RankTable;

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

const _: () = assert!(size_of::<Storage>() == 4096);

/// Links are added, and never removed before the whole is dropped.
pub(super) struct Links {
    by_rank: RankTable<Node>,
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
        Self { by_rank: RankTable::new(ranks), newest: AtomicPtr::default(), storage }
    }

    #[inline(always)]
    fn node(&self, pointer: NonNull<Node>) -> &Node {
        // SAFETY: every pointer here is from `add`, and the storage keeps its node.
        unsafe { pointer.as_ref() }
    }

    #[inline(always)]
    pub fn get(&self, rank: usize) -> Option<&Link> {
        Some(&self.node(self.by_rank.get(rank)?).link)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Link> + Clone {
        // Pairs with the Release in `add`.
        let follow = |pointer: &AtomicPtr<Node>| {
            NonNull::new(pointer.load(Ordering::Acquire)).map(|node| self.node(node))
        };
        std::iter::successors(follow(&self.newest), move |node| follow(&node.older))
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
                Some(place) => NonNull::from_ref(place.get_or_init(|| node)),
                None => NonNull::from_ref(&**later_nodes.push_mut(Arc::new(node))),
            };
            // Pairs with the Acquire in `iter`.
            self.newest.store(node.as_ptr(), Ordering::Release);
            self.by_rank.set(rank, node);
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
