//! The Rust types that accumulates understand.

use std::fmt;

use bytemuck::{Pod, Zeroable};
pub use num_complex::Complex;

use crate::Element;

/// Plain data that accumulates can combine.
///
/// # Safety
///
/// [`ELEMENT`](Self::ELEMENT) has the size of the type.
pub unsafe trait Scalar: Pod {
    /// The run-time name of this type.
    const ELEMENT: Element;
}

macro_rules! scalars {
    ($($type:ty => $element:ident),* $(,)?) => {$(
        // SAFETY: the assertion below compares the sizes.
        unsafe impl Scalar for $type {
            const ELEMENT: Element = Element::$element;
        }
        const _: () = assert!(size_of::<$type>() == Element::$element.size());
    )*};
}

scalars! {
    i8 => I8, i16 => I16, i32 => I32, i64 => I64, i128 => I128, isize => I64,
    u8 => U8, u16 => U16, u32 => U32, u64 => U64, u128 => U128, usize => U64,
    f32 => F32, f64 => F64, LongDouble => LongDouble, F128 => F128,
    Complex<f32> => Complex32, Complex<f64> => Complex64,
    Complex<LongDouble> => ComplexLongDouble, Complex<F128> => Complex128,
}

// SAFETY: these match `kernel/wide.c`, where each touches only the 16 bytes behind its reference.
unsafe extern "C" {
    safe fn rma_long_double_from_f64(out: &mut LongDouble, value: f64);
    safe fn rma_long_double_to_f64(value: &LongDouble) -> f64;
    safe fn rma_f128_from_f64(out: &mut F128, value: f64);
    safe fn rma_f128_to_f64(value: &F128) -> f64;
}

macro_rules! wide_float {
    ($(#[$doc:meta])* $name:ident, $from_f64:ident, $to_f64:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, Pod, Zeroable)]
        #[repr(C, align(16))]
        pub struct $name([u8; 16]);

        impl $name {
            /// The nearest `f64`.
            pub fn to_f64(self) -> f64 {
                $to_f64(&self)
            }
        }

        impl From<f64> for $name {
            fn from(value: f64) -> Self {
                let mut wide = Self::zeroed();
                $from_f64(&mut wide, value);
                wide
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.to_f64().fmt(f)
            }
        }
    };
}

wide_float! {
    /// Storage for C's `long double`. Accumulates work on it at full precision.
    LongDouble, rma_long_double_from_f64, rma_long_double_to_f64
}

wide_float! {
    /// Storage for an IEEE binary128 number. Accumulates work on it at full precision.
    F128, rma_f128_from_f64, rma_f128_to_f64
}

/// A value and its index. Kernels touch the two fields alone: in C, the padding between and after
/// them may belong to something else.
pub(crate) trait Pair: Scalar {
    type Value: Copy;
    type Index: Copy + PartialOrd;
    const INDEX_OFFSET: usize;
}

macro_rules! pairs {
    ($($name:ident { $value:ty, [$between:literal], $index:ty, [$after:literal] })*) => {$(
        #[doc = concat!(
            "A value of type `", stringify!($value), "` and its index, for ",
            "[`MinLoc`](crate::Op::MinLoc) and [`MaxLoc`](crate::Op::MaxLoc)."
        )]
        #[derive(Clone, Copy, Default, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name {
            /// What is compared.
            pub value: $value,
            between: [u8; $between],
            /// Where the value was found.
            pub index: $index,
            after: [u8; $after],
        }

        impl $name {
            /// `value`, found at `index`.
            pub const fn new(value: $value, index: $index) -> Self {
                Self { value, between: [0; $between], index, after: [0; $after] }
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.value).field(&self.index).finish()
            }
        }

        impl Pair for $name {
            type Value = $value;
            type Index = $index;
            const INDEX_OFFSET: usize = std::mem::offset_of!($name, index);
        }

        scalars!($name => $name);
    )*};
}

pairs! {
    FloatInt { f32, [0], i32, [0] }
    DoubleInt { f64, [0], i32, [4] }
    LongInt { i64, [0], i32, [4] }
    IntInt { i32, [0], i32, [0] }
    ShortInt { i16, [2], i32, [0] }
    LongDoubleInt { LongDouble, [0], i32, [12] }
    FloatFloat { f32, [0], f32, [0] }
    DoubleDouble { f64, [0], f64, [0] }
}

macro_rules! equal_but_for_padding {
    ($($name:ident),*) => {$(
        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                (self.value, self.index) == (other.value, other.index)
            }
        }
    )*};
}

equal_but_for_padding!(FloatInt, DoubleInt, LongInt, IntInt, ShortInt, FloatFloat, DoubleDouble);
