//! The links of a window or context, read without a lock.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use rma_shm::SpinLock;

use super::link::Link;

struct Node {
    link: Link,
    older: *mut Node,
}

/// Links are added, and never removed before the whole is dropped.
pub(super) struct Links {
    /// Zero pages cost nothing until they are touched.
    by_rank: Box<[AtomicPtr<Node>]>,
    newest: AtomicPtr<Node>,
    adding: SpinLock<()>,
}

impl Links {
    pub fn new(ranks: usize) -> Self {
        let by_rank = bytemuck::zeroed_slice_box(ranks);
        Self { by_rank, newest: AtomicPtr::new(null_mut()), adding: SpinLock::default() }
    }

    #[inline(always)]
    fn node(&self, pointer: *mut Node) -> Option<&Node> {
        // SAFETY: every pointer here is null or from `add`, and its node lives as long as `self`.
        unsafe { pointer.as_ref() }
    }

    #[inline(always)]
    pub fn get(&self, rank: usize) -> Option<&Link> {
        self.node(self.by_rank.get(rank)?.load(Ordering::Acquire)).map(|node| &node.link)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &Link> + Clone {
        let newest = self.node(self.newest.load(Ordering::Acquire));
        std::iter::successors(newest, |node| self.node(node.older)).map(|node| &node.link)
    }

    /// Adds a link, unless another thread has added one for that rank, and returns the one in force.
    pub fn add(&self, link: Link) -> &Link {
        let (rank, _alone) = (link.rank, self.adding.lock());
        if self.get(rank).is_none() {
            let node =
                Box::into_raw(Box::new(Node { link, older: self.newest.load(Ordering::Relaxed) }));
            // These pair with the Acquire loads in `iter` and `get`.
            self.newest.store(node, Ordering::Release);
            self.by_rank[rank].store(node, Ordering::Release);
        }
        self.get(rank).expect("the link is there")
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        let mut next = *self.newest.get_mut();
        while !next.is_null() {
            // SAFETY: the node came from `Box::into_raw`, and is on the list once.
            next = unsafe { Box::from_raw(next) }.older;
        }
    }
}
