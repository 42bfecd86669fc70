//! Asking the host how a datatype was constructed.

use std::ffi::c_int;

use smallvec::{SmallVec, smallvec};

use crate::error::{Result, fail};
use crate::host::*;

/// Holds the arguments of a subarray of a few dimensions without allocating.
pub type List<T> = SmallVec<[T; 16]>;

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
pub struct Contents {
    integers: List<c_int>,
    addresses: List<isize>,
    large: List<i64>,
    datatypes: List<Datatype>,
}

impl Contents {
    pub fn new(datatype: Datatype, envelope: Envelope) -> Result<Self> {
        let Envelope { combiner, integers, addresses, large, datatypes } = envelope;
        let mut all = Self {
            integers: smallvec![0; integers as usize],
            addresses: smallvec![0; addresses as usize],
            large: smallvec![0; large as usize],
            datatypes: smallvec![Datatype::default(); datatypes as usize],
        };
        if combiner != MPI_COMBINER_NAMED {
            let into = (all.integers.as_mut_ptr(), all.addresses.as_mut_ptr(), all.datatypes.as_mut_ptr());
            // SAFETY: the arrays have the lengths of the envelope.
            let code = unsafe {
                cfg_select! {
                    large_counts => {
                        Type_get_contents_c(
                            datatype, integers, addresses, large, datatypes,
                            into.0, into.1, all.large.as_mut_ptr(), into.2,
                        )
                    }
                    _ => { Type_get_contents(datatype, integers, addresses, datatypes, into.0, into.1, into.2) }
                }
            };
            code.check()?;
        }
        Ok(all)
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
            let derived = || Envelope::of(*datatype).is_ok_and(|envelope| !envelope.is_predefined());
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
    pub fn counts(&mut self, n: usize) -> List<usize> {
        match &mut self.large {
            Some(large) => take(large, n).iter().map(|&count| count as usize).collect(),
            None => self.integers(n).iter().map(|&count| count as usize).collect(),
        }
    }

    /// The next `n` displacements in bytes. With a `unit`, the constructor took multiples of it.
    pub fn offsets(&mut self, n: usize, unit: Option<isize>) -> List<isize> {
        let scaled = |offset: isize| offset.saturating_mul(unit.unwrap_or(1));
        match (&mut self.large, unit) {
            (Some(large), _) => take(large, n).iter().map(|&offset| scaled(offset as isize)).collect(),
            (None, Some(_)) => self.integers(n).iter().map(|&offset| scaled(offset as isize)).collect(),
            (None, None) => take(&mut self.addresses, n).into(),
        }
    }
}
