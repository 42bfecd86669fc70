//! Compiles a loop once for each vector instruction set, and picks one at run time.

/// `(target, target_stride, source, source_stride, len, count)`: see [`RowLoop::rows`].
pub(super) type RowsFn = unsafe fn(*mut u8, isize, *const u8, isize, usize, usize);

/// A loop over evenly spaced rows.
pub(super) trait RowLoop {
    /// Updates `count` rows of `len` bytes of the target from those of the source.
    ///
    /// Implementations are `#[inline(always)]`, so that each caller compiles its own version.
    ///
    /// # Safety
    ///
    /// The target's rows are writable and the source's readable; `len` suits the loop's element.
    unsafe fn rows(
        target: *mut u8,
        target_stride: isize,
        source: *const u8,
        source_stride: isize,
        len: usize,
        count: usize,
    );
}

/// Calls `row(target, source)` with the start of each row.
#[inline(always)]
pub(super) fn each_row(
    (mut target, target_stride): (*mut u8, isize),
    (mut source, source_stride): (*const u8, isize),
    count: usize,
    row: impl Fn(*mut u8, *const u8),
) {
    for _ in 0..count {
        row(target, source);
        target = target.wrapping_offset(target_stride);
        source = source.wrapping_offset(source_stride);
    }
}

/// One loop's versions, from the baseline instruction set to the widest.
#[derive(Clone, Copy)]
pub(super) struct Versions([RowsFn; isa::LEVELS]);

impl Versions {
    pub const fn vectorized<L: RowLoop>() -> Self {
        Self(isa::versions::<L>())
    }

    /// For a loop that wider vectors would not help.
    pub const fn scalar<L: RowLoop>() -> Self {
        Self([L::rows; isa::LEVELS])
    }

    /// The widest version that this CPU runs.
    #[inline]
    pub fn best(&self) -> RowsFn {
        self.0[isa::level()]
    }

    /// As [`best`](Self::best), unless the CPU has yet to be asked. The caller saves no registers.
    #[inline(always)]
    pub fn known_best(&self) -> Option<RowsFn> {
        self.0.get(isa::known_level()).copied()
    }

    #[cfg(test)]
    pub fn supported(&self) -> &[RowsFn] {
        &self.0[..=isa::level()]
    }
}

/// Whether one vector holds a whole cache line.
#[inline]
pub(super) fn has_wide_vectors() -> bool {
    isa::level() == 2
}

#[cfg(target_arch = "x86_64")]
mod isa {
    use std::arch::is_x86_feature_detected as has;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::{RowLoop, RowsFn};

    pub const LEVELS: usize = 3;

    static KNOWN: AtomicUsize = AtomicUsize::new(LEVELS);

    /// [`LEVELS`] until [`level`] has been called.
    #[inline(always)]
    pub fn known_level() -> usize {
        KNOWN.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn level() -> usize {
        match known_level() {
            level @ ..LEVELS => level,
            _ => detect(),
        }
    }

    #[cold]
    fn detect() -> usize {
        // Every CPU with these three has the foundation, which they imply.
        let has_avx512 = has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
        let level = if has_avx512 { 2 } else { usize::from(has!("avx2")) };
        KNOWN.store(level, Ordering::Relaxed);
        level
    }

    macro_rules! version {
        ($name:ident, $features:literal) => {
            #[target_feature(enable = $features)]
            unsafe fn $name<L: RowLoop>(
                target: *mut u8,
                target_stride: isize,
                source: *const u8,
                source_stride: isize,
                len: usize,
                count: usize,
            ) {
                // SAFETY: the caller's obligations are those of `rows`.
                unsafe { L::rows(target, target_stride, source, source_stride, len, count) }
            }
        };
    }

    version!(avx2, "avx2");
    version!(avx512, "avx512bw,avx512dq,avx512vl");

    pub const fn versions<L: RowLoop>() -> [RowsFn; LEVELS] {
        [L::rows, avx2::<L>, avx512::<L>]
    }
}

/// Elsewhere the baseline is used, which on AArch64 includes NEON.
#[cfg(not(target_arch = "x86_64"))]
mod isa {
    use super::{RowLoop, RowsFn};

    pub const LEVELS: usize = 1;

    #[inline]
    pub fn level() -> usize {
        0
    }

    pub use level as known_level;

    pub const fn versions<L: RowLoop>() -> [RowsFn; LEVELS] {
        [L::rows]
    }
}
