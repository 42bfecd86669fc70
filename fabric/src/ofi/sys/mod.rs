//! The raw libfabric ABI. `scripts/bindings` writes `generated.rs` from the 1.17 headers; later
//! versions only append to these structures.

#[rustfmt::skip]
#[allow(dead_code, non_camel_case_types, non_upper_case_globals, clippy::all)]
mod generated;

use std::ptr::NonNull;

pub use generated::*;

/// Calls through an object's function table, as the headers' inline functions do.
/// `call!(ep, msg => recv(a, b))` is `ep->msg->recv(ep, a, b)`.
macro_rules! call {
    ($object:expr, $($table:ident).+ => $function:ident($($argument:expr),* $(,)?)) => {{
        let object = $object;
        let function = (*(*object)$(.$table)+).$function;
        function.expect("providers fill their function tables")(object.cast(), $($argument),*)
    }};
}
pub(crate) use call;

macro_rules! default_to_zero {
    ($($name:ty),*) => {$(
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: integers, raw pointers and optional functions may all be zero.
                unsafe { std::mem::zeroed() }
            }
        }
    )*};
}
default_to_zero!(fi_av_attr, fi_cq_attr, fi_cq_err_entry, fi_eq_attr, fi_eq_err_entry);

/// A libfabric object, which starts with a [`fid`] and is closed on drop.
pub struct Owned<T> {
    object: Option<NonNull<T>>,
    creator: u32,
}

impl<T> Owned<T> {
    /// Takes the object that `open` stores, or returns its error code.
    ///
    /// # Safety
    /// If `open` returns 0, it has stored a new object.
    pub unsafe fn open(open: impl FnOnce(*mut *mut T) -> i32) -> Result<Self, i32> {
        let mut object = std::ptr::null_mut();
        match open(&raw mut object) {
            0 => Ok(Self { object: NonNull::new(object), creator: std::process::id() }),
            code => Err(code),
        }
    }

    pub fn get(&self) -> *mut T {
        self.object.map_or(std::ptr::null_mut(), NonNull::as_ptr)
    }

    pub fn fid(&self) -> *mut fid {
        self.get().cast()
    }

    /// Whether it is open and this process's. A forked child must leave it to its parent.
    pub fn is_ours(&self) -> bool {
        self.object.is_some() && self.creator == std::process::id()
    }

    /// Closes the object now, unless the provider refuses because it is still in use.
    pub fn close(&mut self) {
        // SAFETY: the object is open, and is forgotten once closed.
        if self.is_ours() && unsafe { call!(self.fid(), ops => close()) } == 0 {
            self.object = None;
        }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        self.close();
    }
}
