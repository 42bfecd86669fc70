//! The families by which the table of the host's predefined types describes them.

use rma_core::Element;

/// The kind of number that a predefined type holds. Its size is the host's to tell, since that of
/// Fortran's types depends on the compiler.
#[derive(Clone, Copy)]
pub enum Family {
    /// Signed integers and Fortran's logicals.
    Signed,
    /// Unsigned integers, bytes and Fortran's characters.
    Unsigned,
    /// IEEE floating point.
    Real,
    /// Complex IEEE floating point.
    Complex,
    /// Fortran's value and index, both integers.
    IntegerPair,
    /// Fortran's value and index, both reals.
    RealPair,
    /// A C type that the engine knows by name.
    Exactly(Element),
}

impl Family {
    /// The engine's element for this family's member of `size` bytes, if it has one.
    pub fn element(self, size: usize) -> Option<Element> {
        use Element::*;
        let members: &[Element] = match self {
            Self::Signed => &[I8, I16, I32, I64, I128],
            Self::Unsigned => &[U8, U16, U32, U64, U128],
            Self::Real => &[F32, F64, F128],
            Self::Complex => &[Complex32, Complex64, Complex128],
            Self::IntegerPair => &[IntInt],
            Self::RealPair => &[FloatFloat, DoubleDouble],
            Self::Exactly(element) => return Some(element),
        };
        members.iter().copied().find(|element| element.size() == size)
    }
}
