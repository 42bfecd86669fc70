//! Asking the host how a datatype was constructed.

use std::ffi::c_int;

use smallvec::SmallVec;

use crate::error::{Result, fail, output};
use crate::host::*;

/// Holds the arguments of a subarray of a few dimensions without allocating.
pub type List<T> = SmallVec<T, INLINE>;
const INLINE: usize = 16;

/// A datatype's constructor, and how many arguments of each kind it took.
#[derive(Clone, Copy, Default)]
pub struct Envelope {
    pub combiner: c_int,
    integers: Length,
    addresses: Length,
    large: Length,
    datatypes: Length,
}

#[cfg(large_counts)]
type Length = i64;
#[cfg(not(large_counts))]
type Length = c_int;

impl Envelope {
    #[inline(always)]
    pub fn of(datatype: Datatype) -> Result<Self> {
        if datatype == MPI_DATATYPE_NULL.get() || datatype == Datatype::default() {
            fail!(MPI_ERR_TYPE, "the datatype is null");
        }
        output(|Self { combiner, integers, addresses, large: _large, datatypes }| {
            cfg_select! {
                large_counts => { Type_get_envelope_c(datatype, integers, addresses, _large, datatypes, combiner) }
                _ => { Type_get_envelope(datatype, integers, addresses, datatypes, combiner) }
            }
        })
    }

    /// Whether the type belongs to the host, and can never be freed.
    pub fn is_predefined(self) -> bool {
        matches!(
            self.combiner,
            MPI_COMBINER_NAMED
                | MPI_COMBINER_F90_INTEGER
                | MPI_COMBINER_F90_REAL
                | MPI_COMBINER_F90_COMPLEX
                | MPI_COMBINER_VALUE_INDEX
        )
    }
}

/// A constructor's arguments. Owns the handles that the host made for the datatypes among them.
#[derive(Default)]
pub struct Contents {
    integers: List<c_int>,
    addresses: List<isize>,
    large: List<i64>,
    datatypes: List<Datatype>,
}

impl Contents {
    /// Fills empty contents. They are not returned, since moving them takes longer than the host does.
    #[inline(always)]
    pub fn read(&mut self, datatype: Datatype, envelope: Envelope) -> Result<&Self> {
        let Envelope { combiner, integers, addresses, large, datatypes } = envelope;
        if combiner == MPI_COMBINER_NAMED {
            return Ok(self);
        }
        let lengths = [integers, addresses, large, datatypes].map(|length| length as usize);
        if lengths.iter().any(|&length| length > INLINE) {
            self.integers.reserve(lengths[0]);
            self.addresses.reserve(lengths[1]);
            self.large.reserve(lengths[2]);
            self.datatypes.reserve(lengths[3]);
        }
        let into =
            (self.integers.as_mut_ptr(), self.addresses.as_mut_ptr(), self.datatypes.as_mut_ptr());
        // SAFETY: the arrays have room for the lengths of the envelope, and the host fills them.
        unsafe {
            let code = cfg_select! {
                large_counts => {
                    Type_get_contents_c(
                        datatype, integers, addresses, large, datatypes,
                        into.0, into.1, self.large.as_mut_ptr(), into.2,
                    )
                }
                _ => { Type_get_contents(datatype, integers, addresses, datatypes, into.0, into.1, into.2) }
            };
            code.check()?;
            self.integers.set_len(lengths[0]);
            self.addresses.set_len(lengths[1]);
            self.large.set_len(lengths[2]);
            self.datatypes.set_len(lengths[3]);
        }
        Ok(self)
    }

    pub fn datatypes(&self) -> &[Datatype] {
        &self.datatypes
    }

    pub fn arguments(&self) -> Arguments<'_> {
        let large = (!self.large.is_empty()).then_some(&self.large[..]);
        Arguments { integers: &self.integers, addresses: &self.addresses, large }
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        for datatype in &mut self.datatypes {
            let derived =
                || Envelope::of(*datatype).is_ok_and(|envelope| !envelope.is_predefined());
            if super::predefined::known(*datatype).is_none() && derived() {
                let _ = Type_free(datatype);
            }
        }
    }
}

/// Reads the numeric arguments in the constructor's order. The large-count constructors keep their
/// counts and addresses in an array of their own.
pub struct Arguments<'a> {
    integers: &'a [c_int],
    addresses: &'a [isize],
    large: Option<&'a [i64]>,
}

fn take<'a, T>(from: &mut &'a [T], n: usize) -> &'a [T] {
    from.split_off(..n).expect("the host gives the arguments that the standard lists")
}

impl<'a> Arguments<'a> {
    /// The next `n` arguments that are `int` in both forms.
    pub fn integers(&mut self, n: usize) -> &'a [c_int] {
        take(&mut self.integers, n)
    }

    /// The next `n` lengths.
    #[inline]
    pub fn counts(&mut self, n: usize) -> impl Iterator<Item = usize> + use<'a> {
        let (large, integers) = match &mut self.large {
            Some(large) => (take(large, n), &[][..]),
            None => (&[][..], self.integers(n)),
        };
        large
            .iter()
            .map(|&count| count as usize)
            .chain(integers.iter().map(|&count| count as usize))
    }

    /// Takes the next lengths.
    #[inline(always)]
    pub fn fill(&mut self, counts: &mut [usize]) {
        self.counts(counts.len()).enumerate().for_each(
            #[inline(always)]
            |(index, count)| counts[index] = count,
        );
    }

    /// The next length.
    #[inline]
    pub fn count(&mut self) -> usize {
        self.counts(1).next().expect("one was taken")
    }

    /// The next `n` displacements in bytes. With a `unit`, the constructor took multiples of it.
    #[inline]
    pub fn offsets(
        &mut self,
        n: usize,
        unit: Option<isize>,
    ) -> impl Iterator<Item = isize> + use<'a> {
        let as_counts = if self.large.is_some() || unit.is_some() { n } else { 0 };
        let scaled = move |offset: usize| (offset as isize).saturating_mul(unit.unwrap_or(1));
        self.counts(as_counts)
            .map(scaled)
            .chain(take(&mut self.addresses, n - as_counts).iter().copied())
    }
}
