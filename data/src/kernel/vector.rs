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

/// A vector instruction set that this CPU has. Whoever keeps one need not ask again.
#[derive(Clone, Copy, Debug)]
pub struct Vectors(isa::Level);

impl Vectors {
    /// The set that every CPU has.
    pub const BASELINE: Self = Self(isa::Level::Baseline);

    /// The widest set.
    #[inline]
    pub fn widest() -> Self {
        Self(isa::level())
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
        self.for_vectors(Vectors::widest())
    }

    #[inline(always)]
    pub fn for_vectors(&self, vectors: Vectors) -> F {
        self.0[vectors.0 as usize]
    }

    #[cfg(test)]
    pub fn supported(&self) -> &[F] {
        &self.0[..=isa::level() as usize]
    }
}

/// The same pointer, in a register of which the compiler knows nothing.
///
/// Kernels are called this way: on Zen 5, a call that loads its own target holds up later loads.
#[inline(always)]
pub(super) fn in_register<P: Copy>(pointer: P) -> P {
    const { assert!(size_of::<P>() == size_of::<*const ()>()) };
    // SAFETY: the sizes agree, and no instruction changes the bits.
    unsafe {
        let mut address: *const () = std::mem::transmute_copy(&pointer);
        std::arch::asm!("/* {} */", inout(reg) address, options(pure, readonly, nostack, preserves_flags));
        std::mem::transmute_copy(&address)
    }
}

/// Whether one vector holds a whole cache line.
#[inline]
pub(super) fn has_wide_vectors() -> bool {
    isa::level() as usize == 2
}

#[cfg(target_arch = "x86_64")]
mod isa {
    use std::arch::is_x86_feature_detected as has;
    use std::sync::LazyLock;

    use super::{BlockFn, BlockLoop, RowLoop, RowsFn};

    #[derive(Clone, Copy, Debug)]
    pub enum Level {
        Baseline,
        Avx2,
        Avx512,
    }

    pub const LEVELS: usize = 3;

    #[inline]
    pub fn level() -> Level {
        static LEVEL: LazyLock<Level> = LazyLock::new(|| {
            // Every CPU with these three has the foundation, which they imply.
            if has!("avx512bw") && has!("avx512dq") && has!("avx512vl") {
                Level::Avx512
            } else if has!("avx2") {
                Level::Avx2
            } else {
                Level::Baseline
            }
        });
        *LEVEL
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

    #[derive(Clone, Copy, Debug)]
    pub enum Level {
        Baseline,
    }

    pub const LEVELS: usize = 1;

    #[inline]
    pub fn level() -> Level {
        Level::Baseline
    }

    pub const fn block<L: BlockLoop>() -> [BlockFn; LEVELS] {
        [L::block]
    }

    pub const fn rows<L: RowLoop>() -> [RowsFn; LEVELS] {
        [L::rows]
    }
}
