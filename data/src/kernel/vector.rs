//! Compiles a loop once for each vector instruction set, and picks one at run time.

/// `(target, source, len)`: see [`BlockLoop::block`].
pub(super) type BlockFn = unsafe fn(*mut u8, *const u8, usize);

/// `(target, target_stride, source, source_stride, len, count)`: see [`RowLoop::rows`].
pub(super) type RowsFn = unsafe fn(*mut u8, isize, *const u8, isize, usize, usize);

/// A loop over adjacent bytes. It reaches its first store sooner than one over rows would.
pub(super) trait BlockLoop {
    /// Updates `len` bytes of the target from those of the source.
    ///
    /// Implementations are `#[inline(always)]`, so that each caller compiles its own version.
    ///
    /// # Safety
    ///
    /// The target's bytes are writable and the source's readable; `len` suits the loop's element.
    unsafe fn block(target: *mut u8, source: *const u8, len: usize);
}

/// A loop over evenly spaced rows.
pub(super) trait RowLoop {
    /// As [`BlockLoop::block`], for each of `count` rows.
    ///
    /// # Safety
    ///
    /// As for `block`, in each row.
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
pub(super) struct Versions<F>([F; isa::LEVELS]);

impl Versions<BlockFn> {
    pub const fn of_block<L: BlockLoop>() -> Self {
        Self(isa::block::<L>())
    }
}

impl Versions<RowsFn> {
    pub const fn of_rows<L: RowLoop>() -> Self {
        Self(isa::rows::<L>())
    }
}

impl<F: Copy> Versions<F> {
    /// For a loop that wider vectors would not help.
    pub const fn scalar(baseline: F) -> Self {
        Self([baseline; isa::LEVELS])
    }

    /// The widest version that this CPU runs.
    #[inline]
    pub fn best(&self) -> F {
        self.0[isa::level()]
    }

    /// As [`best`](Self::best), unless the CPU has yet to be asked. The caller saves no registers.
    #[inline(always)]
    pub fn known_best(&self) -> Option<F> {
        self.0.get(isa::known_level()).copied()
    }

    #[cfg(test)]
    pub fn supported(&self) -> &[F] {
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

    use super::{BlockFn, BlockLoop, RowLoop, RowsFn};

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

    macro_rules! versions {
        ($loop:ident::$method:ident($($argument:ident: $type:ty),*) as $function:ty) => {
            pub const fn $method<L: $loop>() -> [$function; LEVELS] {
                #[target_feature(enable = "avx2")]
                unsafe fn avx2<L: $loop>($($argument: $type),*) {
                    // SAFETY: the caller's obligations are the loop's.
                    unsafe { L::$method($($argument),*) }
                }

                #[target_feature(enable = "avx512bw,avx512dq,avx512vl")]
                unsafe fn avx512<L: $loop>($($argument: $type),*) {
                    // SAFETY: as above.
                    unsafe { L::$method($($argument),*) }
                }

                [L::$method, avx2::<L>, avx512::<L>]
            }
        };
    }

    versions!(BlockLoop::block(target: *mut u8, source: *const u8, len: usize) as BlockFn);
    versions!(RowLoop::rows(
        target: *mut u8, target_stride: isize,
        source: *const u8, source_stride: isize,
        len: usize, count: usize
    ) as RowsFn);
}

/// Elsewhere the baseline is used, which on AArch64 includes NEON.
#[cfg(not(target_arch = "x86_64"))]
mod isa {
    use super::{BlockFn, BlockLoop, RowLoop, RowsFn};

    pub const LEVELS: usize = 1;

    #[inline]
    pub fn level() -> usize {
        0
    }

    pub use level as known_level;

    pub const fn block<L: BlockLoop>() -> [BlockFn; LEVELS] {
        [L::block]
    }

    pub const fn rows<L: RowLoop>() -> [RowsFn; LEVELS] {
        [L::rows]
    }
}
