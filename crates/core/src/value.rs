//! Column values as the index sees them.

use serde::{Deserialize, Serialize};

/// Longer values are kept as a hash bucket.
pub const MAX_INLINE_BYTES: usize = 8192;
/// The longest value that format 1 keeps whole, because there a tail entry of 32 values must fit a page. A hash bucket
/// depends on no further bytes.
pub const FORMAT_1_BYTES: usize = 240;
/// How many buckets the values that are not in a dictionary fall into.
pub const BUCKETS: u32 = 1 << 15;
/// The greatest scale and display scale of a decimal that has a key.
pub const MAX_SCALE: u8 = 63;

/// How the values of a column are to be understood.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Class {
    /// The key is the value times ten to its scale: integers, decimals, dates and times.
    Exact,
    Float32,
    Float64,
    /// Bytes that only PostgreSQL can compare.
    Opaque,
}

impl Class {
    pub fn is_opaque(self) -> bool {
        self == Self::Opaque
    }
}

/// A number whose `key` sorts as PostgreSQL sorts the value, among keys of one `scale`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Number {
    pub key: i64,
    pub scale: u8,
    /// What tells equal values apart: a decimal's display scale, or 1 for a float's negative zero.
    pub display: u8,
}

/// One value. The order of the variants is part of the stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value<'a> {
    Null,
    /// Not NULL, but it has no key: PostgreSQL decides the row.
    Unknown,
    Number(Number),
    Bytes(&'a [u8]),
    /// Bytes of which only the [`bucket`] is kept.
    Bucket(u16),
}

impl<'a> Value<'a> {
    /// An opaque value, of which the first `MAX_INLINE_BYTES + 1` bytes are enough.
    #[inline]
    pub fn opaque(bytes: &'a [u8]) -> Self {
        if bytes.len() <= MAX_INLINE_BYTES { Self::Bytes(bytes) } else { Self::Bucket(bucket(bytes)) }
    }

    /// What format 1 keeps of it.
    #[inline]
    pub fn in_format_1(self) -> Self {
        match self {
            Self::Bytes(bytes) if bytes.len() > FORMAT_1_BYTES => Self::Bucket(bucket(bytes)),
            value => value,
        }
    }
}

/// Trailing spaces do not count, so that equal `char(n)` values share a bucket.
pub fn bucket(bytes: &[u8]) -> u16 {
    let prefix = &bytes[..bytes.len().min(FORMAT_1_BYTES)];
    (crc32fast::hash(without_padding(prefix)) % BUCKETS) as u16
}

pub fn without_padding(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

/// Ten to the power `exponent`, where that fits.
#[inline]
pub fn power_of_ten(exponent: u8) -> Option<i64> {
    10i64.checked_pow(exponent.into())
}

impl Number {
    pub const NAN_KEY_32: i64 = 0x7fc0_0000;
    pub const NAN_KEY_64: i64 = 0x7ff8 << 48;

    pub fn nan_key(class: Class) -> Option<i64> {
        match class {
            Class::Float32 => Some(Self::NAN_KEY_32),
            Class::Float64 => Some(Self::NAN_KEY_64),
            Class::Exact | Class::Opaque => None,
        }
    }

    #[inline]
    pub const fn integer(key: i64) -> Self {
        Self { key, scale: 0, display: 0 }
    }

    #[inline]
    pub fn from_f64(value: f64) -> Self {
        if value.is_nan() {
            return Self::integer(Self::NAN_KEY_64);
        }
        Self::signed(value.abs().to_bits() as i64, value.is_sign_negative())
    }

    #[inline]
    pub fn from_f32(value: f32) -> Self {
        if value.is_nan() {
            return Self::integer(Self::NAN_KEY_32);
        }
        Self::signed(value.abs().to_bits().into(), value.is_sign_negative())
    }

    /// Negating the magnitude keeps its trailing zero bits, which a segment's step then removes.
    #[inline]
    fn signed(magnitude: i64, negative: bool) -> Self {
        let key = if negative { -magnitude } else { magnitude };
        Self { key, scale: 0, display: u8::from(negative && magnitude == 0) }
    }

    pub fn to_f64(self) -> f64 {
        let magnitude = f64::from_bits(self.key.unsigned_abs());
        if self.key < 0 || self.display != 0 { -magnitude } else { magnitude }
    }

    pub fn to_f32(self) -> f32 {
        let magnitude = f32::from_bits(self.key.unsigned_abs() as u32);
        if self.key < 0 || self.display != 0 { -magnitude } else { magnitude }
    }

    /// The greatest key of `scale` that is not above this number, and whether it is equal to it.
    /// Far outside the range of keys the result is only far outside too.
    pub fn floor_at(self, scale: u8) -> (i128, bool) {
        let key = i128::from(self.key);
        let factor = power_of_ten(scale.abs_diff(self.scale)).map_or(10i128.pow(19), i128::from);
        if scale >= self.scale { (key * factor, true) } else { (key.div_euclid(factor), key % factor == 0) }
    }

    /// The same number without the zeros at the end of its decimals, beyond the first `kept`.
    #[inline]
    pub fn trimmed(mut self, kept: u8) -> Self {
        while self.scale > kept && self.key % 10 == 0 {
            (self.key, self.scale) = (self.key / 10, self.scale - 1);
        }
        self
    }

    /// One divided by this number, if that has at most nine digits. It has an end only if the key has no prime factors
    /// but 2 and 5.
    pub fn reciprocal(self) -> Option<Self> {
        let divides =
            |&exponent: &u8| power_of_ten(exponent).and_then(|one| one.checked_rem(self.key)) == Some(0);
        let exponent = (0..=18).find(divides)?;
        let key = (power_of_ten(exponent)? / self.key)
            .checked_mul(power_of_ten(self.scale.saturating_sub(exponent))?)?;
        let scale = exponent.saturating_sub(self.scale);
        (key.abs() < 1_000_000_000).then_some(Self { key, scale, display: scale })
    }

    /// This number's key at another scale, if it has one.
    pub fn key_at(self, scale: u8) -> Option<i64> {
        if scale == self.scale {
            return Some(self.key);
        }
        let (floor, exact) = self.floor_at(scale);
        i64::try_from(floor).ok().filter(|_| exact)
    }
}
