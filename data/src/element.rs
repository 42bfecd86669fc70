//! The run-time names of reductions and element types.

use std::fmt;

/// Defines an enum whose variants can be listed, printed and sent as one byte.
macro_rules! byte_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$about])* $variant,)*
        }

        impl $name {
            /// Every variant, in the order of their `u8` values.
            pub const ALL: [Self; [$($text),*].len()] = [$(Self::$variant),*];

            /// The variant whose `u8` value is `repr`.
            #[inline]
            pub const fn from_repr(repr: u8) -> Option<Self> {
                if (repr as usize) < Self::ALL.len() { Some(Self::ALL[repr as usize]) } else { None }
            }

            /// The name that `Display` prints.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

byte_enum! {
    /// How an accumulate combines an operand with an element of the target.
    Op {
        /// Addition. Integers wrap.
        Sum = "sum",
        /// Multiplication. Integers wrap.
        Prod = "prod",
        /// The smaller value. If either is NaN, the target keeps its own.
        Min = "min",
        /// The larger value. If either is NaN, the target keeps its own.
        Max = "max",
        /// Bitwise and.
        BitAnd = "band",
        /// Bitwise or.
        BitOr = "bor",
        /// Bitwise exclusive or.
        BitXor = "bxor",
        /// 1 if both are non-zero, otherwise 0.
        LogicalAnd = "land",
        /// 1 if either is non-zero, otherwise 0.
        LogicalOr = "lor",
        /// 1 if exactly one is non-zero, otherwise 0.
        LogicalXor = "lxor",
        /// The pair with the smaller value or, between equal values, the smaller index.
        MinLoc = "minloc",
        /// The pair with the larger value or, between equal values, the smaller index.
        MaxLoc = "maxloc",
        /// The operand: an atomic store.
        Replace = "replace",
        /// The target's own value: with a fetch, an atomic load.
        NoOp = "no-op",
    }
}

byte_enum! {
    /// The type of the elements that an accumulate combines, laid out as in C.
    Element {
        /// `i8`.
        I8 = "i8",
        /// `i16`.
        I16 = "i16",
        /// `i32`.
        I32 = "i32",
        /// `i64`.
        I64 = "i64",
        /// `i128`.
        I128 = "i128",
        /// `u8`, and MPI's untyped byte.
        U8 = "u8",
        /// `u16`.
        U16 = "u16",
        /// `u32`.
        U32 = "u32",
        /// `u64`.
        U64 = "u64",
        /// `u128`.
        U128 = "u128",
        /// C's one-byte `_Bool`.
        Bool = "bool",
        /// `f32`.
        F32 = "f32",
        /// `f64`.
        F64 = "f64",
        /// C's `long double`: x87 extended precision on x86-64, binary128 on AArch64.
        LongDouble = "long-double",
        /// Two `f32`, the real part first.
        Complex32 = "complex-f32",
        /// Two `f64`, the real part first.
        Complex64 = "complex-f64",
        /// Two `long double`, the real part first.
        ComplexLongDouble = "complex-long-double",
        /// An `f32` value and an `i32` index.
        FloatInt = "float-int",
        /// An `f64` value and an `i32` index.
        DoubleInt = "double-int",
        /// An `i64` value and an `i32` index.
        LongInt = "long-int",
        /// An `i32` value and an `i32` index.
        IntInt = "int-int",
        /// An `i16` value and an `i32` index.
        ShortInt = "short-int",
        /// A `long double` value and an `i32` index.
        LongDoubleInt = "long-double-int",
        /// An `f32` value and an `f32` index: Fortran's `MPI_2REAL`.
        FloatFloat = "float-float",
        /// An `f64` value and an `f64` index: Fortran's `MPI_2DOUBLE_PRECISION`.
        DoubleDouble = "double-double",
        /// IEEE binary128: Fortran's `MPI_REAL16`.
        F128 = "f128",
        /// Two binary128, the real part first: Fortran's `MPI_COMPLEX32`.
        Complex128 = "complex-f128",
    }
}

impl Element {
    /// C's `sizeof`, padding included. Always a power of two.
    #[inline]
    pub const fn size(self) -> usize {
        use Element::*;
        match self {
            I8 | U8 | Bool => 1,
            I16 | U16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 | Complex32 | FloatInt | IntInt | ShortInt | FloatFloat => 8,
            I128 | U128 | LongDouble | F128 | Complex64 | DoubleInt | LongInt | DoubleDouble => 16,
            ComplexLongDouble | Complex128 | LongDoubleInt => 32,
        }
    }

    /// Whether this is a signed or unsigned integer, which [`Element::Bool`] is not.
    #[inline]
    pub const fn is_integer(self) -> bool {
        use Element::*;
        matches!(self, I8 | I16 | I32 | I64 | I128 | U8 | U16 | U32 | U64 | U128)
    }
}
