//! Every reduction on every element type, against its definition on one element.

use std::fmt::Debug;

use bytemuck::{bytes_of, cast_slice, pod_read_unaligned};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use rma_data::*;

/// Applies `op` to buffers that are `misalign` bytes off, and checks that nothing else is written.
fn reduce<T: Scalar>(op: Op, target: &[T], operand: &[T], misalign: usize) -> Vec<T> {
    let fence = vec![0xA5; misalign + 1];
    let mut bytes = [&fence, cast_slice(target), &fence].concat();
    let operand = [&[0], cast_slice::<T, u8>(operand)].concat();
    let (reduction, len) = (Reduction::new(op, T::ELEMENT).unwrap(), size_of_val(target));
    assert_eq!((reduction.op(), reduction.element(), operand.len()), (op, T::ELEMENT, len + 1));
    // SAFETY: both buffers hold `len` bytes after their prefixes.
    unsafe {
        reduction.apply(
            Vectors::widest(),
            bytes.as_mut_ptr().add(fence.len()),
            operand.as_ptr().add(1),
            len,
        )
    };
    assert!(bytes.starts_with(&fence) && bytes.ends_with(&fence));
    bytes[fence.len()..][..len].chunks(size_of::<T>()).map(pod_read_unaligned).collect()
}

/// Holds the reductions on `T` to `define`, which works on the plain values `V` that `T` stores.
fn check<T: Scalar, V: Copy + Debug + PartialEq>(
    values: impl Strategy<Value = V> + Clone,
    (store, load): (impl Fn(V) -> T, impl Fn(T) -> V),
    define: impl Fn(Op, V, V) -> Option<V>,
) {
    let pair = (values.clone(), values);
    let elements = prop_oneof![vec(pair.clone(), 1..3), vec(pair, 1..4096 / size_of::<T>())];
    let config = ProptestConfig { cases: 16, failure_persistence: None, ..Default::default() };
    let outcome = TestRunner::new(config).run(&(elements, 0..64usize), |(pairs, misalign)| {
        let (target, operand): (Vec<T>, Vec<T>) =
            pairs.iter().map(|&(a, b)| (store(a), store(b))).unzip();
        for op in Op::ALL {
            let expected = pairs.iter().map(|&(a, b)| match op {
                Op::Replace => Some(b),
                Op::NoOp => Some(a),
                _ => define(op, a, b),
            });
            let actual = Reduction::new(op, T::ELEMENT)
                .map(|_| reduce(op, &target, &operand, misalign).into_iter().map(&load).collect());
            prop_assert_eq!(
                actual,
                expected.collect::<Option<Vec<V>>>(),
                "{} of {}",
                op,
                T::ELEMENT
            );
        }
        Ok(())
    });
    outcome.unwrap();
}

fn logical(op: Op, a: bool, b: bool) -> Option<bool> {
    match op {
        Op::LogicalAnd => Some(a && b),
        Op::LogicalOr => Some(a || b),
        Op::LogicalXor => Some(a != b),
        _ => None,
    }
}

#[test]
fn integers_wrap() {
    macro_rules! integers {
        ($($type:ty),*) => {$(
            assert!(<$type>::ELEMENT.is_integer());
            check(prop_oneof![Just(0), any::<$type>()], (|v| v, |v| v), |op, a: $type, b| match op {
                Op::Sum => Some(a.wrapping_add(b)),
                Op::Prod => Some(a.wrapping_mul(b)),
                Op::Min => Some(a.min(b)),
                Op::Max => Some(a.max(b)),
                Op::BitAnd => Some(a & b),
                Op::BitOr => Some(a | b),
                Op::BitXor => Some(a ^ b),
                _ => logical(op, a != 0, b != 0).map(<$type>::from),
            });
        )*};
    }
    integers!(i8, i16, i32, i64, i128, u8, u16, u32, u64, u128);
}

#[test]
fn booleans_take_only_logical_operations() {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(transparent)]
    struct Bool(u8);
    // SAFETY: both are one byte.
    unsafe impl Scalar for Bool {
        const ELEMENT: Element = Element::Bool;
    }
    check(any::<bool>(), (|v| Bool(u8::from(v)), |v| v.0 == 1), logical);
}

/// Checks a float and its complex form on values whose sums and products are exact in each.
fn floats<T: Scalar>(store: fn(f64) -> T, load: fn(T) -> f64)
where
    Complex<T>: Scalar,
{
    let values = (-999..999).prop_map(|quarters| f64::from(quarters) / 4.0);
    check(values.clone(), (store, load), |op, a, b| match op {
        Op::Sum => Some(a + b),
        Op::Prod => Some(a * b),
        Op::Min => Some(a.min(b)),
        Op::Max => Some(a.max(b)),
        _ => None,
    });
    let parts =
        (|(re, im)| Complex::new(store(re), store(im)), |z: Complex<T>| (load(z.re), load(z.im)));
    check((values.clone(), values), parts, |op, (a, b), (c, d)| match op {
        Op::Sum => Some((a + c, b + d)),
        Op::Prod => Some((a * c - b * d, a * d + b * c)),
        _ => None,
    });
    for op in [Op::Min, Op::Max] {
        let kept = reduce(op, &[f64::NAN, 1.0].map(store), &[1.0, f64::NAN].map(store), 0);
        assert!(load(kept[0]).is_nan() && load(kept[1]) == 1.0);
    }
}

#[test]
fn floats_and_complex_numbers() {
    floats(|v| v as f32, f64::from);
    floats(|v| v, |v| v);
    floats(LongDouble::from, LongDouble::to_f64);
    floats(F128::from, F128::to_f64);
}

#[test]
fn wide_floats_keep_their_precision() {
    fn survives<T: Scalar + From<f64>>(tiny: f64) -> T {
        let sum = reduce(Op::Sum, &[T::from(1.0)], &[T::from(tiny)], 0);
        reduce(Op::Sum, &sum, &[T::from(-1.0)], 0)[0]
    }
    assert_eq!(survives::<LongDouble>(2f64.powi(-63)).to_f64(), 2f64.powi(-63));
    assert_eq!(survives::<F128>(2f64.powi(-112)).to_f64(), 2f64.powi(-112));
}

/// Checks a pair type, and that its bytes at `padding` are left alone.
fn pairs<T: Scalar>(store: fn((i8, i8)) -> T, load: fn(T) -> (i8, i8), padding: &[usize]) {
    check((-2..3i8, -2..3i8), (store, load), |op, a, b| match op {
        Op::MinLoc => Some(a.min(b)),
        Op::MaxLoc => Some(std::cmp::max_by_key(a, b, |&(value, index)| (value, -index))),
        _ => None,
    });
    let padded = |pair, fill| {
        let mut bytes = bytes_of(&store(pair)).to_vec();
        padding.iter().for_each(|&at| bytes[at] = fill);
        vec![pod_read_unaligned::<T>(&bytes); 3]
    };
    for (op, winner) in [(Op::MinLoc, (-1, 5)), (Op::MaxLoc, (1, 5)), (Op::Replace, (0, 5))] {
        for result in reduce(op, &padded((0, 0), 0x11), &padded(winner, 0x22), 0) {
            assert_eq!(load(result), winner);
            assert!(
                padding.iter().all(|&at| bytes_of(&result)[at] == 0x11),
                "{op} of {}",
                T::ELEMENT
            );
        }
    }
}

#[test]
fn pairs_prefer_the_lower_index_and_keep_their_padding() {
    macro_rules! plain {
        ($($type:ident $padding:expr),*) => {$(
            pairs(|(v, i)| $type::new(v.into(), i.into()), |p| (p.value as i8, p.index as i8), &$padding);
        )*};
    }
    plain!(FloatInt [], IntInt [], FloatFloat [], DoubleDouble []);
    plain!(ShortInt [2, 3], DoubleInt [12, 13, 14, 15], LongInt [12, 13, 14, 15]);
    pairs(
        |(value, index)| LongDoubleInt::new(f64::from(value).into(), index.into()),
        |pair| (pair.value.to_f64() as i8, pair.index as i8),
        &Vec::from_iter(20..32),
    );
}

#[test]
fn no_op_needs_no_operand() {
    let (mut target, no_op) = ([7u64; 512], Reduction::new(Op::NoOp, Element::U64).unwrap());
    for bytes in [0, 8, 4096] {
        // SAFETY: the target holds 4096 bytes, and the operand is not read.
        unsafe {
            no_op.apply(Vectors::widest(), target.as_mut_ptr().cast(), std::ptr::null(), bytes)
        };
    }
    assert_eq!(target, [7; 512]);
}

#[test]
fn names_survive_the_wire() {
    assert!((0..=255).filter_map(Op::from_repr).eq(Op::ALL));
    assert!((0..=255).filter_map(Element::from_repr).eq(Element::ALL));
    assert!(Element::ALL.iter().all(|&e| Element::from_repr(e as u8) == Some(e)));
}
