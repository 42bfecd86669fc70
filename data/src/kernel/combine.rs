//! What each reduction does to its elements.

use std::hint::select_unpredictable;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr;

use super::copy_bytes;
use super::vector::{BlockLoop, RowLoop, each_row, in_register};
use crate::Complex;
use crate::scalar::Pair;

/// One operation on one element type.
pub(super) trait Combine {
    /// The bytes of an element.
    const SIZE: usize;

    /// Combines `count` adjacent operands into as many elements of the target.
    ///
    /// # Safety
    ///
    /// That many elements, of any alignment, are writable at `target` and readable at `operand`.
    unsafe fn elements(target: *mut u8, operand: *const u8, count: usize);

    /// Combines one element.
    ///
    /// # Safety
    ///
    /// As for [`Combine::elements`].
    #[inline(always)]
    unsafe fn one(target: *mut u8, operand: *const u8) {
        // SAFETY: the caller vouches for one element.
        unsafe { Self::elements(target, operand, 1) }
    }
}

impl<C: Combine> BlockLoop for C {
    #[inline(always)]
    unsafe fn block(target: *mut u8, source: *const u8, len: usize) {
        // SAFETY: the caller's bytes are that many elements.
        unsafe { C::elements(target, source, len / C::SIZE) }
    }
}

impl<C: Combine> RowLoop for C {
    #[inline(always)]
    unsafe fn rows(
        target: *mut u8,
        target_stride: isize,
        source: *const u8,
        source_stride: isize,
        len: usize,
        count: usize,
    ) {
        let (targets, operands) = ((target, target_stride), (source, source_stride));
        if len == C::SIZE {
            // SAFETY: each of the caller's rows is one element.
            each_row(targets, operands, count, |to, from| unsafe { C::one(to, from) });
        } else {
            each_row(
                targets,
                operands,
                count,
                #[inline(always)]
                // SAFETY: the caller vouches for each row.
                |to, from| unsafe { C::block(to, from, len) },
            );
        }
    }
}

/// Defines `$name<T>` for each `T`, with the element's new value as a function of the two old ones.
///
/// Where that may be the old value itself, the compiler would make masked stores, which Zen 3 takes
/// up to six times as long over. `selects` hides from it that the target is also what was loaded.
macro_rules! arithmetic {
    ($name:ident: $($cases:tt)*) => { arithmetic!(@ $name, false: $($cases)*); };
    ($name:ident selects: $($cases:tt)*) => { arithmetic!(@ $name, true: $($cases)*); };
    (@ $name:ident, $selects:literal: $([$($type:ty),*] $function:expr;)*) => {
        pub(super) struct $name<T>(PhantomData<T>);

        $($(impl Combine for $name<$type> {
            const SIZE: usize = size_of::<$type>();

            #[inline(always)]
            unsafe fn elements(target: *mut u8, operand: *const u8, count: usize) {
                let old = if $selects { in_register(target) } else { target };
                // SAFETY: the caller vouches for the elements; any bits are a valid number.
                unsafe { update::<$type>(target.cast(), old.cast(), operand.cast(), count, $function) }
            }
        })*)*
    };
}

/// Works in pieces of fixed sizes, each of which becomes a few vector instructions. A plain loop
/// would test for overlap on every row, and finish short rows one element at a time.
///
/// # Safety
///
/// As for [`Combine::elements`], `old` equals `target`, and any bits are a `T`.
#[inline(always)]
unsafe fn update<T>(
    target: *mut T,
    old: *const T,
    operand: *const T,
    count: usize,
    combine: impl Fn(T, T) -> T + Copy,
) {
    let len = count * size_of::<T>();
    // SAFETY: the pieces follow each other, hold whole elements and add up to the caller's.
    unsafe {
        let mut at = 0;
        while at != len & !255 {
            // Storing each line before loading the next starts the stores, which are the limit.
            for line in [0, 64, 128, 192] {
                piece::<T, 64>(target, [old, operand], at + line, combine);
            }
            at += 256;
            // No instruction, but it keeps the compiler from vectorising across pieces, by gathers.
            std::arch::asm!("", options(nomem, nostack, preserves_flags));
        }
        macro_rules! rest {
            ($($bytes:literal),*) => {$(
                if const { $bytes >= size_of::<T>() } && len & $bytes != 0 {
                    piece::<T, $bytes>(target, [old, operand], at, combine);
                    at += $bytes;
                }
            )*};
        }
        if at < len {
            rest!(128, 64, 32, 16, 8, 4, 2, 1);
        }
        debug_assert_eq!(at, len);
    }
}

/// # Safety
///
/// As for [`update`], with `BYTES` bytes of whole elements from byte `at` on.
#[inline(always)]
unsafe fn piece<T, const BYTES: usize>(
    target: *mut T,
    [old, operand]: [*const T; 2],
    at: usize,
    combine: impl Fn(T, T) -> T,
) {
    // SAFETY: the caller vouches for `BYTES` bytes of elements on both sides.
    unsafe {
        // Nothing overlaps a copy.
        let operand = operand.byte_add(at).cast::<MaybeUninit<[u8; BYTES]>>().read_unaligned();
        let old = old.byte_add(at).cast::<MaybeUninit<[u8; BYTES]>>().read_unaligned();
        for index in 0..BYTES / size_of::<T>() {
            let old = old.as_ptr().cast::<T>().add(index).read_unaligned();
            let operand = operand.as_ptr().cast::<T>().add(index).read_unaligned();
            target.byte_add(at).add(index).write_unaligned(combine(old, operand));
        }
    }
}

// In two's complement only `Min` and `Max` depend on the sign, so signed integers share the rest.
arithmetic! { Sum:
    [u8, u16, u32, u64, u128] |a, b| a.wrapping_add(b);
    [f32, f64] |a, b| a + b;
    [Complex<f32>, Complex<f64>] |a, b| Complex::new(a.re + b.re, a.im + b.im);
}
arithmetic! { Prod:
    [u8, u16, u32, u64, u128] |a, b| a.wrapping_mul(b);
    [f32, f64] |a, b| a * b;
    [Complex<f32>, Complex<f64>]
        |a, b| Complex::new(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}
arithmetic! { Min selects:
    [u8, u16, u32, u64, u128, i8, i16, i32, i64, i128, f32, f64] |a, b| if b < a { b } else { a };
}
arithmetic! { Max selects:
    [u8, u16, u32, u64, u128, i8, i16, i32, i64, i128, f32, f64] |a, b| if b > a { b } else { a };
}
arithmetic! { BitAnd: [u8, u16, u32, u64, u128] |a, b| a & b; }
arithmetic! { BitOr: [u8, u16, u32, u64, u128] |a, b| a | b; }
arithmetic! { BitXor: [u8, u16, u32, u64, u128] |a, b| a ^ b; }
arithmetic! { LogicalAnd: [u8, u16, u32, u64, u128] |a, b| ((a != 0) & (b != 0)).into(); }
arithmetic! { LogicalOr: [u8, u16, u32, u64, u128] |a, b| ((a != 0) | (b != 0)).into(); }
arithmetic! { LogicalXor: [u8, u16, u32, u64, u128] |a, b| ((a != 0) ^ (b != 0)).into(); }

/// `MaxLoc` if `LARGEST`, otherwise `MinLoc`.
pub(super) struct Locate<P, const LARGEST: bool>(PhantomData<P>);

impl<P: Pair<Value: PartialOrd>, const LARGEST: bool> Combine for Locate<P, LARGEST> {
    const SIZE: usize = size_of::<P>();

    #[inline(always)]
    unsafe fn elements(target: *mut u8, operand: *const u8, count: usize) {
        for start in (0..count).map(|index| index * Self::SIZE) {
            // SAFETY: the caller vouches for `count` pairs, and these are the fields of one.
            unsafe {
                let value = target.add(start).cast::<P::Value>();
                let index = target.add(start + P::INDEX_OFFSET).cast::<P::Index>();
                let (old_value, old_index) = (value.read_unaligned(), index.read_unaligned());
                let new_value = operand.add(start).cast::<P::Value>().read_unaligned();
                let new_index =
                    operand.add(start + P::INDEX_OFFSET).cast::<P::Index>().read_unaligned();
                let beats = if LARGEST { new_value > old_value } else { new_value < old_value };
                let wins = beats | ((new_value == old_value) & (new_index < old_index));
                value.write_unaligned(select_unpredictable(wins, new_value, old_value));
                index.write_unaligned(select_unpredictable(wins, new_index, old_index));
            }
        }
    }
}

/// `Replace` on elements of `N` bytes without padding.
pub(super) struct Replace<const N: usize>;

impl<const N: usize> Combine for Replace<N> {
    const SIZE: usize = N;

    #[inline(always)]
    unsafe fn elements(target: *mut u8, operand: *const u8, count: usize) {
        // SAFETY: the caller vouches for `count` elements.
        unsafe { copy_bytes(target, operand, count * N) }
    }
}

/// `Replace` on the fields of a padded pair.
pub(super) struct ReplaceFields<P>(PhantomData<P>);

impl<P: Pair> Combine for ReplaceFields<P> {
    const SIZE: usize = size_of::<P>();

    #[inline(always)]
    unsafe fn elements(target: *mut u8, operand: *const u8, count: usize) {
        for value in (0..count).map(|index| index * Self::SIZE) {
            let index = value + P::INDEX_OFFSET;
            // SAFETY: the caller vouches for `count` pairs, and these are the fields of one.
            unsafe {
                ptr::copy(operand.add(value), target.add(value), size_of::<P::Value>());
                ptr::copy(operand.add(index), target.add(index), size_of::<P::Index>());
            }
        }
    }
}

pub(super) struct NoOp;

impl Combine for NoOp {
    const SIZE: usize = 1;

    #[inline(always)]
    unsafe fn elements(_: *mut u8, _: *const u8, _: usize) {}
}
