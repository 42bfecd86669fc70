//! The model's arithmetic, which shares no code with the engine's kernels.
//!
//! Floats only ever hold small whole numbers, so results are exact in any order.

use fastrand::Rng;
use rma_core::{Element, Op};

use crate::harness::pick;

/// An element's number, and its imaginary part or index if it has one.
pub(super) type Value = (i128, i128);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Number {
    Signed(usize),
    Unsigned(usize),
    F32,
    F64,
    Wide(Wide),
}

impl Number {
    fn size(self) -> usize {
        match self {
            Self::Signed(size) | Self::Unsigned(size) => size,
            Self::F32 => 4,
            Self::F64 => 8,
            Self::Wide(_) => 16,
        }
    }

    fn encode(self, number: i128, bytes: &mut [u8]) {
        let bits = match self {
            Self::Signed(_) | Self::Unsigned(_) => number as u128,
            Self::F32 => (number as f32).to_bits().into(),
            Self::F64 => (number as f64).to_bits().into(),
            Self::Wide(wide) => wide.encode(number),
        };
        bytes[..self.size()].copy_from_slice(&bits.to_le_bytes()[..self.size()]);
    }

    fn decode(self, bytes: &[u8]) -> i128 {
        let mut wide = [0; 16];
        wide[..self.size()].copy_from_slice(&bytes[..self.size()]);
        let bits = u128::from_le_bytes(wide);
        let real = match self {
            Self::Signed(size) => return (bits as i128) << (128 - 8 * size) >> (128 - 8 * size),
            Self::Unsigned(_) => return bits as i128,
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits as u64),
            Self::Wide(wide) => wide.decode(bits),
        };
        // No sample is this far out, so a fraction or a NaN never passes for one.
        if real.fract() == 0.0 { real as i128 } else { i128::MIN }
    }
}

/// A float of 16 bytes, by where its exponent and its binary point lie.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Wide {
    exponent_at: u32,
    point: u32,
}

impl Wide {
    /// It has 80 bits, with an explicit leading one.
    const X87: Self = Self { exponent_at: 64, point: 63 };
    const BINARY_128: Self = Self { exponent_at: 112, point: 112 };
    const LONG_DOUBLE: Self =
        if cfg!(target_arch = "x86_64") { Self::X87 } else { Self::BINARY_128 };
    const BIAS: u32 = 16383;

    fn significand(self, bits: u128) -> u128 {
        bits & ((1 << self.exponent_at) - 1)
    }

    fn encode(self, number: i128) -> u128 {
        let Some(exponent) = number.unsigned_abs().checked_ilog2() else {
            return 0;
        };
        let head = u128::from(number < 0) << 15 | u128::from(Self::BIAS + exponent);
        head << self.exponent_at
            | self.significand(number.unsigned_abs() << (self.point - exponent))
    }

    fn decode(self, bits: u128) -> f64 {
        let head = (bits >> self.exponent_at) as u16;
        let exponent = i32::from(head & 0x7fff);
        let significand = self.significand(bits) | u128::from(exponent != 0) << self.point;
        let magnitude =
            significand as f64 * 2_f64.powi(exponent - (Self::BIAS + self.point) as i32);
        if head >> 15 == 1 { -magnitude } else { magnitude }
    }
}

/// MPI's classes of types, which decide the reductions that are defined.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Class {
    Integer,
    Logical,
    Float,
    Complex,
    Pair(Number),
}

/// How an element lies in memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Format {
    pub element: Element,
    number: Number,
    class: Class,
}

impl Format {
    /// Every element that the model knows.
    pub const ALL: &[Self] = {
        use Class::{Complex, Float, Integer, Logical, Pair};
        use Number::{F32, F64, Signed, Unsigned};
        const LONG: Number = Number::Wide(Wide::LONG_DOUBLE);
        const QUAD: Number = Number::Wide(Wide::BINARY_128);
        const INT: Class = Pair(Signed(4));
        const fn row(element: Element, number: Number, class: Class) -> Format {
            Format { element, number, class }
        }
        &[
            row(Element::I8, Signed(1), Integer),
            row(Element::I16, Signed(2), Integer),
            row(Element::I32, Signed(4), Integer),
            row(Element::I64, Signed(8), Integer),
            row(Element::I128, Signed(16), Integer),
            row(Element::U8, Unsigned(1), Integer),
            row(Element::U16, Unsigned(2), Integer),
            row(Element::U32, Unsigned(4), Integer),
            row(Element::U64, Unsigned(8), Integer),
            row(Element::U128, Unsigned(16), Integer),
            row(Element::Bool, Unsigned(1), Logical),
            row(Element::F32, F32, Float),
            row(Element::F64, F64, Float),
            row(Element::LongDouble, LONG, Float),
            row(Element::Complex32, F32, Complex),
            row(Element::Complex64, F64, Complex),
            row(Element::ComplexLongDouble, LONG, Complex),
            row(Element::FloatInt, F32, INT),
            row(Element::DoubleInt, F64, INT),
            row(Element::LongInt, Signed(8), INT),
            row(Element::IntInt, Signed(4), INT),
            row(Element::ShortInt, Signed(2), INT),
            row(Element::LongDoubleInt, LONG, INT),
            row(Element::FloatFloat, F32, Pair(F32)),
            row(Element::DoubleDouble, F64, Pair(F64)),
            row(Element::F128, QUAD, Float),
            row(Element::Complex128, QUAD, Complex),
        ]
    };

    pub fn of(element: Element) -> Self {
        let format = Self::ALL.iter().find(|format| format.element == element);
        *format.expect("an element that the model knows")
    }

    pub fn size(self) -> usize {
        let parts = 1 + usize::from(self.second().is_some());
        parts * self.second().map_or(self.number.size(), |(_, offset)| offset)
    }

    /// The second part's type and offset.
    fn second(self) -> Option<(Number, usize)> {
        let number = match self.class {
            Class::Complex => self.number,
            Class::Pair(index) => index,
            _ => return None,
        };
        Some((number, number.size().max(self.number.size())))
    }

    /// The reductions that MPI defines, other than replace and no-op. All commute.
    pub fn reductions(self) -> &'static [Op] {
        use Op::*;
        const INTEGER: &[Op] =
            &[Sum, Prod, Min, Max, BitAnd, BitOr, BitXor, LogicalAnd, LogicalOr, LogicalXor];
        match self.class {
            Class::Integer => INTEGER,
            Class::Logical => &INTEGER[7..],
            Class::Float => &INTEGER[..4],
            Class::Complex => &INTEGER[..2],
            Class::Pair(_) => &[MinLoc, MaxLoc],
        }
    }

    pub fn can_compare_and_swap(self) -> bool {
        matches!(self.class, Class::Integer | Class::Logical)
    }

    pub(super) fn encode(self, (first, second): Value, bytes: &mut [u8]) {
        self.number.encode(first, bytes);
        if let Some((number, offset)) = self.second() {
            number.encode(second, &mut bytes[offset..]);
        }
    }

    pub(super) fn decode(self, bytes: &[u8]) -> Value {
        let second = |(number, offset): (Number, usize)| number.decode(&bytes[offset..]);
        (self.number.decode(bytes), self.second().map_or(0, second))
    }

    /// `count` packed elements that suit `op` as its operands.
    pub(super) fn samples(self, op: Op, count: usize, rng: &mut Rng) -> Vec<u8> {
        // A prime period is as telling as fresh values throughout, and much cheaper.
        const PERIOD: usize = 251;
        let mut bytes = vec![0; count.min(PERIOD) * self.size()];
        for element in bytes.chunks_mut(self.size()) {
            self.encode(self.sample(op, rng), element);
        }
        bytes = bytes.repeat(count.div_ceil(PERIOD));
        bytes.truncate(count * self.size());
        bytes
    }

    fn sample(self, op: Op, rng: &mut Rng) -> Value {
        match self.class {
            Class::Integer if rng.u8(..4) == 0 => (rng.i128(-1..=1), 0),
            Class::Integer => (rng.i128(..), 0),
            Class::Logical => (rng.i128(0..=1), 0),
            Class::Float if op == Op::Prod => (pick(rng, &[1, -1]), 0),
            Class::Complex if op == Op::Prod => pick(rng, &[(1, 0), (-1, 0), (0, 1), (0, -1)]),
            Class::Float | Class::Complex => (rng.i128(-999..=999), rng.i128(-999..=999)),
            Class::Pair(_) => (rng.i128(-3..=3), rng.i128(0..999)),
        }
    }

    /// Applies `op` to one element.
    pub(super) fn reduce(self, op: Op, target: &mut [u8], operand: &[u8]) {
        match op {
            Op::NoOp => return,
            Op::Replace => return target.copy_from_slice(operand),
            _ => {}
        }
        let ((a, ai), (b, bi)) = (self.decode(target), self.decode(operand));
        let order = match self.number {
            Number::Unsigned(_) => (a as u128).cmp(&(b as u128)),
            _ => a.cmp(&b),
        };
        let result = match op {
            Op::Sum => (a.wrapping_add(b), ai + bi),
            Op::Prod if self.class == Class::Complex => (a * b - ai * bi, a * bi + ai * b),
            Op::Prod => (a.wrapping_mul(b), 0),
            Op::MinLoc | Op::MaxLoc if order.is_eq() => (a, ai.min(bi)),
            Op::Min | Op::MinLoc if order.is_lt() => (a, ai),
            Op::Max | Op::MaxLoc if order.is_gt() => (a, ai),
            Op::Min | Op::MinLoc | Op::Max | Op::MaxLoc => (b, bi),
            Op::BitAnd => (a & b, 0),
            Op::BitOr => (a | b, 0),
            Op::BitXor => (a ^ b, 0),
            Op::LogicalAnd => ((a != 0 && b != 0).into(), 0),
            Op::LogicalOr => ((a != 0 || b != 0).into(), 0),
            Op::LogicalXor => (((a != 0) != (b != 0)).into(), 0),
            Op::Replace | Op::NoOp => unreachable!("handled above"),
        };
        self.encode(result, target);
    }

    /// The first element whose value differs. Padding and the sign of zero do not count.
    pub(super) fn difference(self, found: &[u8], expected: &[u8]) -> Option<String> {
        if found == expected {
            return None;
        }
        let pairs = found.chunks(self.size()).zip(expected.chunks(self.size()));
        pairs.enumerate().find_map(|(index, (found, expected))| {
            if found == expected {
                return None;
            }
            let (found, expected) = (self.decode(found), self.decode(expected));
            (found != expected).then(|| format!("element {index} is {found:?}, not {expected:?}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_every_element_and_its_size() {
        for element in Element::ALL {
            assert_eq!(Format::of(element).size(), element.size(), "{element}");
        }
    }

    #[test]
    fn wide_floats_survive_a_round_trip() {
        for number in -2000..2000 {
            for wide in [Wide::X87, Wide::BINARY_128] {
                assert_eq!(wide.decode(wide.encode(number)), number as f64);
            }
        }
    }
}
