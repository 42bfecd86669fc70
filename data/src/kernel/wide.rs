//! The loops of `wide.c`: arithmetic on `long double` and binary128.

use super::combine::Combine;
use crate::{Complex, F128, LongDouble, LongDoubleInt};

macro_rules! loops {
    ($($name:ident = $symbol:ident on $element:ty;)*) => {$(
        pub(super) struct $name;

        impl Combine for $name {
            const SIZE: usize = size_of::<$element>();

            #[inline(always)]
            unsafe fn elements(target: *mut u8, operand: *const u8, count: usize) {
                unsafe extern "C" {
                    fn $symbol(targets: *mut u8, operands: *const u8, count: usize);
                }
                // SAFETY: the C loop has the contract of this function.
                unsafe { $symbol(target, operand, count) }
            }
        }
    )*};
}

loops! {
    LongSum = rma_long_double_sum on LongDouble;
    LongProd = rma_long_double_prod on LongDouble;
    LongMin = rma_long_double_min on LongDouble;
    LongMax = rma_long_double_max on LongDouble;
    LongComplexSum = rma_long_double_complex_sum on Complex<LongDouble>;
    LongComplexProd = rma_long_double_complex_prod on Complex<LongDouble>;
    LongMinLoc = rma_long_double_minloc on LongDoubleInt;
    LongMaxLoc = rma_long_double_maxloc on LongDoubleInt;
    QuadSum = rma_f128_sum on F128;
    QuadProd = rma_f128_prod on F128;
    QuadMin = rma_f128_min on F128;
    QuadMax = rma_f128_max on F128;
    QuadComplexSum = rma_f128_complex_sum on Complex<F128>;
    QuadComplexProd = rma_f128_complex_prod on Complex<F128>;
}
