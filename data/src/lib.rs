//! Layouts, element types and the copy and reduce kernels of the RMA engine.
//!
//! A [`Layout`] says which bytes of a buffer an operation touches, and in which order. A [`Cursor`]
//! walks one as a sequence of strided [`Run`]s. The kernels, [`copy`] and [`Reduction`], walk two
//! at once, so data moves between unlike layouts in one pass and is never packed on the way.
//!
//! ```
//! use rma_data::{Layout, Shape};
//!
//! let matrix: [u16; 6] = [1, 2, 3, 4, 5, 6];
//! let column = Layout::of::<u16>().strided(2, 1, 3 * 2)?;
//! let mut packed = [0u16; 2];
//! // SAFETY: both shapes hold four bytes and lie within their arrays.
//! unsafe {
//!     let (to, from) = (packed.as_mut_ptr().cast(), matrix.as_ptr().cast());
//!     rma_data::copy(to, Shape::Bytes(4), from, Shape::Layout(&column));
//! }
//! assert_eq!(packed, [1, 4]);
//! # Ok::<(), rma_data::LayoutError>(())
//! ```

mod element;
mod kernel;
mod layout;
mod scalar;

pub use element::{Element, Op};
pub use kernel::{
    Reduction, Vectors, copy, copy_bytes, copy_run, fetch_bytes, fetch_run, gather, scatter,
};
pub use layout::{Cursor, Layout, LayoutError, Order, Run, Shape};
pub use scalar::{
    Complex, DoubleDouble, DoubleInt, F128, FloatFloat, FloatInt, IntInt, LongDouble,
    LongDoubleInt, LongInt, Scalar, ShortInt,
};
