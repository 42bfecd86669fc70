//! Strings that C libraries lend.

use std::ffi::{CStr, c_char};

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
