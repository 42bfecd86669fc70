//! Info hints.

use std::ffi::{CStr, CString};

use rma_core::raw::Hints;

use super::on_window;
use crate::error::{Result, fail, output};
use crate::guarded::lock;
use crate::host::*;

const ALIGNMENT: &CStr = c"mpi_minimum_memory_alignment";
const NONCONTIGUOUS: &CStr = c"alloc_shared_noncontig";
const WORD_ATOMICS: &CStr = c"rma_word_atomics";
/// That of malloc.
const DEFAULT_ALIGNMENT: usize = 16;

struct Hint {
    key: &'static CStr,
    default: &'static CStr,
    accepts: fn(&str) -> bool,
    /// Whether `MPI_Win_set_info` may change it. Such hints are promises that the engine needs not.
    changeable: bool,
}

const HINTS: [Hint; 10] = [
    Hint { key: c"no_locks", default: c"false", accepts: is_boolean, changeable: true },
    Hint {
        key: c"accumulate_ordering",
        default: c"rar,raw,war,waw",
        accepts: is_ordering,
        changeable: true,
    },
    Hint {
        key: c"accumulate_ops",
        default: c"same_op_no_op",
        accepts: |value| matches!(value, "same_op" | "same_op_no_op"),
        changeable: true,
    },
    Hint { key: c"mpi_accumulate_granularity", default: c"0", accepts: is_size, changeable: true },
    Hint { key: c"same_size", default: c"false", accepts: is_boolean, changeable: false },
    Hint { key: c"same_disp_unit", default: c"false", accepts: is_boolean, changeable: false },
    Hint { key: NONCONTIGUOUS, default: c"false", accepts: is_boolean, changeable: false },
    Hint { key: WORD_ATOMICS, default: c"false", accepts: is_boolean, changeable: false },
    Hint { key: ALIGNMENT, default: c"16", accepts: is_size, changeable: false },
    Hint {
        key: c"mpi_memory_alloc_kinds",
        default: c"mpi,system",
        accepts: |_| false,
        changeable: false,
    },
];

fn is_boolean(value: &str) -> bool {
    matches!(value, "true" | "false")
}

fn is_size(value: &str) -> bool {
    value.parse::<usize>().is_ok()
}

fn is_ordering(value: &str) -> bool {
    value == "none"
        || value.split(',').all(|order| matches!(order.trim(), "rar" | "raw" | "war" | "waw"))
}

/// The values that a window was given for `HINTS`. Unknown keys and values are ignored.
#[derive(Default)]
pub(super) struct HintValues {
    given: [Option<CString>; HINTS.len()],
    alignment: usize,
}

impl HintValues {
    pub fn read(info: Info) -> Result<Self> {
        let mut values = Self { alignment: alignment(info)?, ..Self::default() };
        values.update(info, |_| true)?;
        Ok(values)
    }

    fn update(&mut self, info: Info, wanted: fn(&Hint) -> bool) -> Result<()> {
        for (hint, given) in HINTS.iter().zip(&mut self.given).filter(|(hint, _)| wanted(hint)) {
            if let Some(value) = value(info, hint.key)?.filter(|value| (hint.accepts)(value)) {
                *given = CString::new(value).ok();
            }
        }
        Ok(())
    }

    fn in_effect(&self) -> impl Iterator<Item = (&CStr, &CStr)> {
        HINTS
            .iter()
            .zip(&self.given)
            .map(|(hint, given)| (hint.key, given.as_deref().unwrap_or(hint.default)))
    }

    pub fn for_engine(&self) -> Hints {
        let is_set = |key| self.in_effect().any(|hint| hint == (key, c"true"));
        let (noncontiguous, word_atomics) = (is_set(NONCONTIGUOUS), is_set(WORD_ATOMICS));
        Hints { alignment: self.alignment, noncontiguous, word_atomics, ..Hints::default() }
    }
}

/// The alignment that `info` asks of allocated memory.
pub fn alignment(info: Info) -> Result<usize> {
    let Some(text) = value(info, ALIGNMENT)? else { return Ok(DEFAULT_ALIGNMENT) };
    match text.parse::<usize>() {
        Ok(bytes) if bytes.is_power_of_two() => Ok(bytes.max(DEFAULT_ALIGNMENT)),
        _ => fail!(MPI_ERR_INFO_VALUE, "the alignment {text:?} is not a power of two"),
    }
}

#[inline]
fn value(info: Info, key: &CStr) -> Result<Option<String>> {
    if info == MPI_INFO_NULL.get() {
        return Ok(None);
    }
    // Longer than any value that we accept.
    let mut text = [0; 64];
    // SAFETY: the key is terminated, and the host writes at most 63 bytes and a terminator.
    let found =
        output(|found| unsafe { Info_get(info, key.as_ptr(), 63, text.as_mut_ptr(), found) })?;
    let text = CStr::from_bytes_until_nul(&text).ok().filter(|_| found != 0);
    Ok(text.map(|text| text.to_string_lossy().trim().to_owned()))
}

export! {
    fn MPI_Win_set_info(win: Win, info: Info) {
        on_window(CALL, win, |window| lock(&window.hints).update(info, |hint| hint.changeable))
    }

    fn MPI_Win_get_info(win: Win, used: Out<Info>) {
        on_window(CALL, win, |window| {
            used.check()?;
            let info = output(Info_create)?;
            for (key, value) in lock(&window.hints).in_effect() {
                // SAFETY: both strings are terminated.
                unsafe { Info_set(info, key.as_ptr(), value.as_ptr()) }.check()?;
            }
            used.set(info)
        })
    }
}
