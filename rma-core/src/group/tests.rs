//! Groups against a plain list of members.

use std::collections::HashSet;

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use super::*;

/// Lists that favour each of the four forms, some at the very top of the index space.
fn lists() -> impl Strategy<Value = Vec<u32>> {
    let strided = (100..150i32, -3..4i32, 0..30i32)
        .prop_map(|(first, stride, len)| (0..len).map(|i| (first + i * stride) as u32).collect());
    let ranges = vec((0..250u32, 1..40u32), 0..5)
        .prop_map(|runs| runs.into_iter().flat_map(|(first, len)| first..first + len).collect());
    let ascending = btree_set(0..300u32, 0..120).prop_map(Vec::from_iter);
    let shifts = prop_oneof![4 => Just(0), 1 => Just(u32::MAX - 299)];
    (prop_oneof![strided, ranges, ascending, vec(0..300u32, 0..40)], shifts).prop_map(
        |(list, shift): (Vec<u32>, u32)| {
            let mut seen = HashSet::new();
            list.into_iter().filter(|&member| seen.insert(member)).map(|m| m + shift).collect()
        },
    )
}

fn group(list: &[u32]) -> Group {
    Group::from_members(list.iter().copied()).unwrap()
}

fn assert_holds(group: &Group, list: &[u32]) {
    assert_eq!(group.members().collect::<Vec<_>>(), list);
    assert_eq!((group.len(), group.member(list.len())), (list.len(), None));
    for (rank, &member) in list.iter().enumerate() {
        assert_eq!(group.member(rank), Some(member));
    }
    for member in (0..310).chain(u32::MAX - 310..=u32::MAX) {
        assert_eq!(group.rank_of(member), list.iter().position(|&m| m == member));
    }
    assert_eq!(group, &self::group(list), "the form depends on the members alone");
    assert!(group.heap_size() <= 8 * list.len());
}

/// Checks an inclusion and an exclusion of `ranks`, which may be invalid.
fn assert_selects(list: &[u32], ranks: &[usize], included: Result<Group>, excluded: Result<Group>) {
    let distinct = ranks.iter().collect::<HashSet<_>>().len() == ranks.len();
    if distinct && ranks.iter().all(|&rank| rank < list.len()) {
        assert_holds(&included.unwrap(), &ranks.iter().map(|&r| list[r]).collect::<Vec<_>>());
        let kept = (0..list.len()).filter(|rank| !ranks.contains(rank));
        assert_holds(&excluded.unwrap(), &kept.map(|rank| list[rank]).collect::<Vec<_>>());
        return;
    }
    for error in [included.unwrap_err(), excluded.unwrap_err()] {
        match error {
            GroupError::RankOutOfRange { rank, len } => {
                assert!(len == list.len() && rank >= len && ranks.contains(&rank));
            }
            GroupError::DuplicateRank(twice) => {
                assert!(ranks.iter().filter(|&&rank| rank == twice).count() > 1);
            }
            other => panic!("{other}"),
        }
    }
}

proptest! {
    #[test]
    fn set_algebra_follows_the_ordering_rules(a in lists(), b in lists()) {
        let (first, second) = (group(&a), group(&b));
        let (both, only_a): (Vec<u32>, Vec<u32>) = a.iter().partition(|m| b.contains(m));
        let union: Vec<u32> = a.iter().chain(b.iter().filter(|m| !a.contains(m))).copied().collect();
        assert_holds(&first, &a);
        assert_holds(&first.union(&second), &union);
        assert_holds(&first.intersection(&second), &both);
        assert_holds(&first.difference(&second), &only_a);

        let ranks: Vec<usize> = (0..a.len()).collect();
        let translated: Vec<_> = a.iter().map(|m| b.iter().position(|n| n == m)).collect();
        assert_eq!(first.translate(&ranks, &second), Ok(translated));

        let same_set = both.len() == a.len() && a.len() == b.len();
        assert_eq!(first.compare(&second) != Similarity::Unequal, same_set);
        let reversed = Group::from_members(a.iter().rev().copied()).unwrap();
        let expected = if a.len() > 1 { Similarity::Similar } else { Similarity::Identical };
        assert_eq!(first.compare(&reversed), expected);
    }

    #[test]
    fn ranks_are_included_and_excluded(list in lists(), ranks in vec(0..30usize, 0..6)) {
        let group = group(&list);
        assert_selects(&list, &ranks, group.include(&ranks), group.exclude(&ranks));
    }

    #[test]
    fn ranges_are_included_and_excluded(
        list in lists(),
        triplets in vec((0..30usize, 0..30usize, 1..7usize), 0..3),
    ) {
        let (mut ranges, mut ranks) = (Vec::new(), Vec::new());
        for (first, last, step) in triplets {
            if first <= last {
                ranges.push(RankRange { first, last, stride: step as isize });
                ranks.extend((first..=last).step_by(step));
            } else {
                ranges.push(RankRange { first, last, stride: -(step as isize) });
                ranks.extend((last..=first).rev().step_by(step));
            }
        }
        let group = group(&list);
        assert_selects(&list, &ranks, group.range_include(&ranges), group.range_exclude(&ranges));
    }

    #[test]
    fn a_repeated_member_is_named(mut list in lists(), from: usize, to: usize) {
        prop_assume!(!list.is_empty());
        let twice = list[from % list.len()];
        list.insert(to % (list.len() + 1), twice);
        assert_eq!(Group::from_members(list), Err(GroupError::DuplicateMember(twice)));
    }
}

#[test]
fn a_million_ranks_take_the_smallest_form() {
    let world = Group::range(0..1_000_000);
    let every = |stride| [RankRange { first: 0, last: 999_999, stride }];
    let stored = |group: Result<Group>| group.map(|g| (g.storage(), g.heap_size())).unwrap();
    assert_eq!(stored(world.range_include(&every(7))), (GroupStorage::Strided, 0));
    assert_eq!(stored(world.range_exclude(&every(2))), (GroupStorage::Strided, 0));
    assert_eq!(stored(world.exclude(&[500])), (GroupStorage::Ranges, 32));
    assert_eq!(stored(world.range_exclude(&every(3))), (GroupStorage::Bitmap, 187_500));
    assert_eq!(stored(world.include(&[5, 900, 999_999])), (GroupStorage::Dense, 12));
}

#[test]
fn a_stride_must_lead_to_the_last_rank() {
    for (first, last, stride) in [(0, 3, 0), (2, 2, 0), (0, 3, -1), (3, 0, 1)] {
        let range = RankRange { first, last, stride };
        assert_eq!(Group::range(0..4).range_include(&[range]), Err(GroupError::Stride(range)));
    }
    let single = RankRange { first: 2, last: 0, stride: isize::MIN };
    assert_holds(&group(&[0, 9, 18]).range_include(&[single]).unwrap(), &[18]);
}
