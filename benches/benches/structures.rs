//! Key allocation, region look-up and group algebra, at a thousand and at a million entries.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use fastrand::Rng;
use rma_core::registration::{KeyAllocator, RegionTable};
use rma_core::{Group, RankRange};

const SIZES: [usize; 2] = [1_000, 1_000_000];

/// Times the step that `prepare` makes for each size. Nothing is prepared if it is filtered out.
fn at_sizes<T, S: FnMut() -> T>(
    criterion: &mut Criterion,
    name: &str,
    prepare: impl Fn(usize) -> S,
) {
    for size in SIZES {
        let mut step = None;
        criterion.bench_with_input(BenchmarkId::new(name, size), &size, |bencher, &size| {
            bencher.iter(step.get_or_insert_with(|| prepare(size)));
        });
    }
}

fn allocated(count: usize) -> KeyAllocator {
    let mut keys = KeyAllocator::default();
    (0..count).for_each(|_| _ = keys.allocate());
    keys
}

fn keys(criterion: &mut Criterion) {
    at_sizes(criterion, "keys/allocate all", |count| move || allocated(count));
    at_sizes(criterion, "keys/free one and allocate", |count| {
        let (mut keys, mut random) = (allocated(count), Rng::with_seed(1));
        move || {
            keys.free(random.usize(..count));
            keys.allocate()
        }
    });
}

/// Each region takes the first half of this many bytes.
const SPACING: usize = 128;

fn attached(count: usize) -> RegionTable<usize> {
    let mut table = RegionTable::default();
    for start in (0..count).map(|index| index * SPACING) {
        table.insert(start..start + SPACING / 2, start).expect("the regions are disjoint");
    }
    table
}

fn regions(criterion: &mut Criterion) {
    at_sizes(criterion, "regions/find", |count| {
        let (mut table, mut random) = (attached(count), Rng::with_seed(1));
        move || table.find(random.usize(..count * SPACING)).map(|(range, _)| range)
    });
    at_sizes(criterion, "regions/insert and remove", |count| {
        let (mut table, mut random) = (attached(count), Rng::with_seed(1));
        move || {
            let gap = random.usize(..count) * SPACING + SPACING / 2;
            (table.insert(gap..gap + 8, 0), table.remove(gap))
        }
    });
}

/// Makes a group of so many members; different seeds give groups that partly overlap.
type Maker = fn(usize, u32) -> Vec<u32>;

/// Members that suit each of a group's four forms.
const FORMS: [(&str, Maker); 4] = [
    ("strided", |len, seed| (0..len as u32).map(|index| index * (1 + seed)).collect()),
    ("ranges", |len, seed| {
        (0..len as u32)
            .map(|index| index + (index / 250).pow(2) % 7 + index / 250 * 20 * seed)
            .collect()
    }),
    ("bitmap", scattered),
    ("dense", |len, seed| {
        let mut members = scattered(len, seed);
        Rng::with_seed(seed.into()).shuffle(&mut members);
        members
    }),
];

fn scattered(len: usize, seed: u32) -> Vec<u32> {
    let mut random = Rng::with_seed(seed.into());
    (0..).filter(|_| random.bool()).take(len).collect()
}

fn groups(criterion: &mut Criterion) {
    for (form, members) in FORMS {
        let group = |len, seed| Group::from_members(members(len, seed)).expect("distinct members");
        let mut binary = |name: &str, operation: fn(&Group, &Group, &[usize])| {
            at_sizes(criterion, &format!("groups/{form}/{name}"), |len| {
                let (a, b, ranks) =
                    (group(len, 1), group(len, 2), Vec::from_iter((0..len).step_by(3)));
                move || operation(&a, &b, &ranks)
            });
        };
        binary("union", |a, b, _| _ = black_box(a.union(b)));
        binary("intersection", |a, b, _| _ = black_box(a.intersection(b)));
        binary("difference", |a, b, _| _ = black_box(a.difference(b)));
        binary("compare", |a, b, _| _ = black_box(a.compare(b)));
        binary("translate a third", |a, b, ranks| _ = black_box(a.translate(ranks, b).unwrap()));
        binary("include a third", |a, _, ranks| _ = black_box(a.include(ranks).unwrap()));
        binary("exclude a third", |a, _, ranks| _ = black_box(a.exclude(ranks).unwrap()));
        binary("include a range", |a, _, _| {
            let even = RankRange { first: 0, last: a.len() - 1, stride: 2 };
            black_box(a.range_include(&[even]).unwrap());
        });
        at_sizes(criterion, &format!("groups/{form}/member and its rank"), |len| {
            let (group, mut random) = (group(len, 1), Rng::with_seed(1));
            move || group.rank_of(group.member(random.usize(..len))?)
        });
    }
}

fn main() {
    let millis = std::time::Duration::from_millis;
    let brief = Criterion::default().sample_size(10).warm_up_time(millis(100));
    let mut criterion = brief.measurement_time(millis(400)).configure_from_args();
    keys(&mut criterion);
    regions(&mut criterion);
    groups(&mut criterion);
    criterion.final_summary();
}
