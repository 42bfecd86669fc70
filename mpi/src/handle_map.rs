//! A map from handles whose look-ups take no lock: a mask, a comparison and a load.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use crate::guarded::lock;
use crate::host::Handle;

/// A hash table of `BUCKETS` chains, a power of two. Slots are reused but never freed, so a reader
/// may walk a chain while other handles come and go.
pub struct HandleMap<H, T, const BUCKETS: usize> {
    buckets: [Slot<T>; BUCKETS],
    writer: Mutex<PhantomData<H>>,
}

/// How far to look for a handle.
#[derive(Clone, Copy)]
pub enum Search {
    /// Until it is found, if it is there.
    Whole,
    /// Only where nearly every handle is.
    Glance,
}

#[repr(align(32))]
struct Slot<T> {
    /// The handle's key, or that of [`vacant`].
    tag: AtomicUsize,
    value: UnsafeCell<MaybeUninit<T>>,
    next: AtomicPtr<Slot<T>>,
}

/// A key that belongs in another bucket, so that no look-up matches it.
const fn vacant(bucket: usize) -> usize {
    if bucket == 0 { usize::MAX } else { 0 }
}

// SAFETY: a value is written only while its slot is vacant, under the writer's lock, and read only
// by copy after its tag was seen.
unsafe impl<T: Copy + Send> Sync for Slot<T> {}

impl<T> Slot<T> {
    const fn vacant(bucket: usize) -> Self {
        Self {
            tag: AtomicUsize::new(vacant(bucket)),
            value: UnsafeCell::new(MaybeUninit::uninit()),
            next: AtomicPtr::new(std::ptr::null_mut()),
        }
    }

    /// The first slot of this chain that has `tag`.
    #[inline(always)]
    fn find(&self, tag: usize) -> Option<&Self> {
        let mut slot = self;
        // Both loads pair with the Release stores in `insert`.
        while slot.tag.load(Ordering::Acquire) != tag {
            // SAFETY: links are null or leaked boxes.
            slot = unsafe { slot.next.load(Ordering::Acquire).as_ref()? };
        }
        Some(slot)
    }
}

impl<H: Handle, T: Copy, const BUCKETS: usize> HandleMap<H, T, BUCKETS> {
    /// An empty map.
    pub const fn new() -> Self {
        let mut buckets = [const { Slot::vacant(1) }; BUCKETS];
        buckets[0] = Slot::vacant(0);
        Self { buckets, writer: Mutex::new(PhantomData) }
    }

    #[inline(always)]
    fn bucket(handle: H) -> usize {
        // Open MPI's handles are the addresses of larger objects, and the others' are numbered.
        const SPACING: usize = if cfg!(abi = "open_mpi") { 32 } else { 1 };
        handle.key() / SPACING % BUCKETS
    }

    /// The value of `handle`.
    #[inline(always)]
    pub fn get(&self, handle: H) -> Option<T> {
        self.read(handle, Search::Whole, |value| *value)
    }

    /// Part of the value of `handle`, for fast paths that need no more.
    #[inline(always)]
    pub fn read<R>(&self, handle: H, search: Search, part: impl FnOnce(&T) -> R) -> Option<R> {
        let mut slot = &self.buckets[Self::bucket(handle)];
        // Pairs with the Release store in `insert`.
        if slot.tag.load(Ordering::Acquire) != handle.key() {
            std::hint::cold_path();
            slot = match search {
                Search::Whole => slot.find(handle.key())?,
                Search::Glance => return None,
            };
        }
        // SAFETY: the value was written before the tag, and stays until `remove`, whose contract
        // rules out this call.
        Some(part(unsafe { (*slot.value.get()).assume_init_ref() }))
    }

    /// Gives `handle` a value, unless it has one.
    pub fn insert(&self, handle: H, value: T) {
        let _writer = lock(&self.writer);
        let (bucket, tag) = (Self::bucket(handle), handle.key());
        let chain = &self.buckets[bucket];
        if chain.find(tag).is_some() {
            return;
        }
        let slot = chain.find(vacant(bucket)).unwrap_or_else(|| {
            let slot: &Slot<T> = Box::leak(Box::new(Slot::vacant(bucket)));
            slot.next.store(chain.next.load(Ordering::Relaxed), Ordering::Relaxed);
            // Pairs with the Acquire load of `next` in `find`.
            chain.next.store(std::ptr::from_ref(slot).cast_mut(), Ordering::Release);
            slot
        });
        // SAFETY: nobody reads the value of a vacant slot, and we are the only writer.
        unsafe { slot.value.get().write(MaybeUninit::new(value)) };
        // Pairs with the Acquire load of the tag, after which a reader takes the value.
        slot.tag.store(tag, Ordering::Release);
    }

    /// Takes `handle` out of the map.
    ///
    /// # Safety
    /// No other thread may be looking this handle up.
    pub unsafe fn remove(&self, handle: H) -> Option<T> {
        let _writer = lock(&self.writer);
        let value = self.get(handle)?;
        let bucket = Self::bucket(handle);
        self.buckets[bucket].find(handle.key())?.tag.store(vacant(bucket), Ordering::Relaxed);
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Win;

    #[test]
    fn a_handle_keeps_its_value_while_colliding_ones_come_and_go() {
        static MAP: HandleMap<Win, usize, 2> = HandleMap::new();
        let win = |key| Win::from_key(33 * key);
        assert_eq!([0, 1].map(|key| MAP.get(win(key))), [None; 2]);
        std::thread::scope(|scope| {
            for keys in [0..20, 20..40, 40..60] {
                scope.spawn(move || {
                    for round in 0..200 {
                        keys.clone().for_each(|key| MAP.insert(win(key), key + round));
                        for key in keys.clone() {
                            assert_eq!(MAP.get(win(key)), Some(key + round));
                            // SAFETY: each thread has its own handles.
                            assert_eq!(unsafe { MAP.remove(win(key)) }, Some(key + round));
                            assert_eq!(MAP.get(win(key)), None);
                        }
                    }
                });
            }
        });
    }
}
