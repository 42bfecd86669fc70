//! The host MPI: its handle types, its constants and the calls we make to it.

mod calls;
mod family;
mod symbols;

use std::ffi::{CStr, c_int, c_void};
use std::io::Write;
use std::marker::PhantomData;
use std::sync::OnceLock;

pub use calls::*;
pub use constants::*;
pub use family::Family;
pub use symbols::{function, require_matching_host};

#[allow(dead_code, reason = "which constants are used depends on the host")]
mod constants {
    use rma_core::{Element, Op};

    use super::*;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

/// One of the host's opaque handles.
///
/// Handles come only from the program, which the standard requires to pass live ones, and from the
/// host. That is why a host call that takes nothing but handles and references is safe.
pub trait Handle: Copy + Default + Eq {
    /// The handle as an integer, for look-ups.
    fn key(self) -> usize;
    /// The handle that a constant of the host stands for.
    fn from_key(key: usize) -> Self;
}

macro_rules! handles {
    ($($name:ident = $c_type:literal),*) => {$(
        #[doc = concat!("`", $c_type, "`.")]
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(RawHandle);

        #[allow(clippy::unnecessary_cast, reason = "the width depends on the host")]
        impl Handle for $name {
            #[inline(always)]
            fn key(self) -> usize {
                self.0 as usize
            }

            fn from_key(key: usize) -> Self {
                Self(key as RawHandle)
            }
        }
    )*};
}

handles! {
    Comm = "MPI_Comm", Datatype = "MPI_Datatype", Errhandler = "MPI_Errhandler",
    Group = "MPI_Group", Info = "MPI_Info", Operator = "MPI_Op", Request = "MPI_Request",
    Win = "MPI_Win"
}

/// A pointer to one or more `MPI_Status`, which only the host looks into.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Status(*mut c_void);

impl Status {
    /// `MPI_STATUS_IGNORE`.
    pub const IGNORE: Self = Self(std::ptr::without_provenance_mut(MPI_STATUS_IGNORE));
}

/// An output argument: a pointer that the program gave us to write a `T` through.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    /// Whether the program gave none.
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Hands `value` to the program, unless the pointer is null.
    pub fn write(&self, value: T) {
        if !self.is_null() {
            // SAFETY: an `Out` comes only from C, where the standard requires it to be writable.
            unsafe { self.0.write(value) };
        }
    }
}

/// What an MPI call returns.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
#[repr(transparent)]
#[must_use]
pub struct Code(pub c_int);

/// A predefined handle: an integer from `mpi.h`, or the address of one of the host's globals.
pub struct Constant<H> {
    symbol: Option<&'static CStr>,
    value: usize,
    address: OnceLock<usize>,
    handle: PhantomData<H>,
}

#[allow(dead_code, reason = "a host has constants of one kind")]
impl<H: Handle> Constant<H> {
    const fn value(value: usize) -> Self {
        Self { symbol: None, value, address: OnceLock::new(), handle: PhantomData }
    }

    const fn symbol(name: &'static CStr) -> Self {
        Self { symbol: Some(name), value: 0, address: OnceLock::new(), handle: PhantomData }
    }

    /// The handle.
    pub fn get(&self) -> H {
        H::from_key(match self.symbol {
            Some(name) => *self.address.get_or_init(|| symbols::global(name)),
            None => self.value,
        })
    }
}

/// Prints one line to stderr in one write, so that ranks do not interleave.
pub fn print(message: &str) {
    let _ = std::io::stderr().write_all(format!("rma: {message}\n").as_bytes());
}
