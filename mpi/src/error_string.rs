//! `MPI_Error_string`, with the cause of the latest error of that class.

use std::ffi::c_int;

use crate::error::latest;
use crate::host::*;

export! {
    fn MPI_Error_string(code: Code, text: *mut u8, length: *mut c_int) {
        // SAFETY: the arguments are the program's own.
        let outcome = unsafe { Error_string(code, text, length) };
        if let (MPI_SUCCESS, Some((class, message))) = (outcome, latest()) && class == code {
            // SAFETY: the host accepted both pointers, and the standard fixes the buffer's size.
            let (text, length) = unsafe {
                (std::slice::from_raw_parts_mut(text, MPI_MAX_ERROR_STRING as usize), &mut *length)
            };
            *length = append(text, *length as usize, &format!(" (last raised by {message})")) as c_int;
        }
        outcome
    }
}

/// Extends the C string of `length` bytes in `text` as far as there is room; returns its new length.
fn append(text: &mut [u8], length: usize, more: &str) -> usize {
    let more = &more[..more.floor_char_boundary(text.len() - 1 - length)];
    let end = length + more.len();
    text[length..end].copy_from_slice(more.as_bytes());
    text[end] = 0;
    end
}
