//! A distributed hash table with no locks: each bucket is a list, linked by global pointers.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use pgas::{GlobalPtr, Heap};
use rma_core::{Op, Result, Runtime, Team};

/// Few enough that insertions collide.
const BUCKETS_PER_RANK: usize = 32;
const KEYS: u64 = 300;
/// An entry is a key, a value and a pointer to the next.
const ENTRY: usize = 3;

struct Table {
    heap: Heap,
    /// Each rank's array of pointers to the first entries of its buckets.
    buckets: Vec<GlobalPtr>,
}

impl Table {
    fn new(team: &Team, insertions: usize) -> Result<Self> {
        let heap = Heap::new(team, BUCKETS_PER_RANK + insertions * ENTRY)?;
        let buckets = team.allgather(&[heap.allocate(BUCKETS_PER_RANK)?.0])?;
        Ok(Self { heap, buckets: buckets.into_iter().map(GlobalPtr).collect() })
    }

    fn bucket(&self, key: u64) -> GlobalPtr {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(key) as usize;
        self.buckets[hash / BUCKETS_PER_RANK % self.buckets.len()].offset(hash % BUCKETS_PER_RANK)
    }

    /// Adds an entry, unless the key has one. Returns whether it did.
    fn insert(&self, key: u64, value: u64) -> Result<bool> {
        let (bucket, entry) = (self.bucket(key), self.heap.allocate(ENTRY)?);
        let mut first = self.heap.load(bucket)?;
        while self.search(GlobalPtr(first), key)?.is_none() {
            self.heap.write(entry, &[key, value, first])?;
            match self.heap.compare_and_swap(bucket, first, entry.0)? {
                found if found == first => return Ok(true),
                found => first = found,
            }
        }
        Ok(false)
    }

    fn get(&self, key: u64) -> Result<Option<u64>> {
        self.search(GlobalPtr(self.heap.load(self.bucket(key))?), key)
    }

    /// Entries never change once they are linked, so plain reads will do.
    fn search(&self, mut entry: GlobalPtr, key: u64) -> Result<Option<u64>> {
        while entry != GlobalPtr::NULL {
            match self.heap.read::<ENTRY>(entry)? {
                [found, value, _] if found == key => return Ok(Some(value)),
                [_, _, next] => entry = GlobalPtr(next),
            }
        }
        Ok(None)
    }
}

fn main() -> Result<()> {
    let runtime = Runtime::init()?;
    let (team, rank) = (runtime.world(), runtime.rank() as u64);
    let table = Table::new(&team, KEYS as usize)?;

    // All ranks race to claim all keys, each in its own order.
    let mut keys: Vec<_> = (0..KEYS).collect();
    fastrand::Rng::with_seed(rank).shuffle(&mut keys);
    let mut claims = [0_u64; KEYS as usize];
    for key in keys {
        claims[key as usize] = table.insert(key, rank)?.into();
    }
    team.barrier()?;

    for (key, claimed) in (0..).zip(claims) {
        let owner = table.get(key)?.expect("every key has been inserted");
        assert_eq!(owner == rank, claimed == 1);
    }
    assert_eq!(table.get(KEYS)?, None);
    team.allreduce(&mut claims, Op::Sum)?;
    assert_eq!(claims, [1; KEYS as usize]);
    if rank == 0 {
        println!("hash-table: each of {KEYS} keys went to one of {} ranks", team.size());
    }
    table.heap.free()?;
    runtime.finalize()
}
