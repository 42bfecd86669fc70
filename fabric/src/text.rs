//! Strings that C libraries lend.

use std::error::Error;
use std::ffi::{CStr, c_char};

/// Why the dynamic loader refused a library or a symbol. The error's own text names only the call.
pub fn loader_message(error: &libloading::Error) -> String {
    error.source().unwrap_or(error).to_string()
}

/// Copies a C string; null reads as empty.
///
/// # Safety
/// `string` is null or terminated.
pub(crate) unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}
