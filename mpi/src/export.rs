//! Defining C entry points.

use crate::error::{Error, Object, Result};
use crate::host::{Code, MPI_ERR_ARG, Out};

/// Exports each function as `MPI_x` and `PMPI_x`, since Fortran bindings call either.
///
/// `fn MPI_x | MPI_x_c` adds the large-count form: in the signature, `Count` is `int` for the first
/// name and `MPI_Count` for the second. Bodies see the function's name as `CALL`. A panic cannot
/// unwind out of an `extern "C"` function: it prints its message and aborts the rank.
macro_rules! export {
    ($($(#[$attribute:meta])* fn $name:ident $(| $large:ident)? ($($signature:tt)*) $body:block)*) => {$(
        $(#[$attribute])*
        export!(@forms $name $($large)? ($($signature)*) $body);
    )*};
    (@forms $name:ident $signature:tt $body:block) => {
        export!(@form $name, (), $signature $body);
    };
    (@forms $name:ident $large:ident $signature:tt $body:block) => {
        export!(@form $name, std::ffi::c_int, $signature $body);
        #[cfg(large_counts)]
        export!(@form $large, i64, $signature $body);
    };
    (@form $name:ident, $count:ty, ($($argument:ident: $type:ty),* $(,)?) $body:block) => {
        #[allow(dead_code, clippy::useless_conversion)]
        const _: () = {
            type Count = $count;
            const CALL: &str = stringify!($name);

            #[unsafe(export_name = stringify!($name))]
            unsafe extern "C" fn standard($($argument: $type),*) -> $crate::host::Code $body

            #[unsafe(export_name = concat!("P", stringify!($name)))]
            unsafe extern "C" fn profiling($($argument: $type),*) -> $crate::host::Code $body
        };
    };
}

/// The body of a call that is over if `$shortcut` gives `Some`, and otherwise jumps to `$in_full`.
///
/// Since that takes the call's own arguments, the shortcut has nothing to save or to set up.
macro_rules! with_shortcut {
    (($($argument:ident: $type:ty),*) $shortcut:expr, $in_full:expr) => {{
        #[inline(never)]
        extern "C" fn in_full($($argument: $type),*) -> $crate::host::Code {
            $in_full
        }
        match $shortcut {
            Some(()) => $crate::host::MPI_SUCCESS,
            None => {
                std::hint::cold_path();
                in_full($($argument),*)
            }
        }
    }};
}

impl<T> Out<T> {
    /// Refuses a null pointer, for calls that must know before they act.
    pub fn check(&self) -> Result<()> {
        if self.is_null() { Err(null_argument()) } else { Ok(()) }
    }

    /// Hands `value` to the program.
    pub fn set(&self, value: T) -> Result<()> {
        self.check().map(|()| self.write(value))
    }
}

/// The argument of a call that frees a handle, and overwrites it with the null one.
#[repr(transparent)]
pub struct InOut<H>(*mut H);

impl<H> InOut<H> {
    /// Runs `free` on the program's handle.
    pub fn update(self, call: &str, free: impl FnOnce(&mut H) -> Code) -> Code {
        // SAFETY: an `InOut` comes only from C, where the standard requires it to be initialised.
        match unsafe { self.0.as_mut() } {
            Some(handle) => free(handle),
            None => null_argument().raise(call, Object::None),
        }
    }
}

#[cold]
fn null_argument() -> Error {
    Error::new(MPI_ERR_ARG, "an output argument is a null pointer".into())
}
