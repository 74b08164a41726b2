//! The column types that an index takes, and their values on the way in and out.

pub mod interval;
pub mod numeric;
mod other;

use opencl_ext_core::bind::Image;
use opencl_ext_core::plan::Comparison;
use opencl_ext_core::value::{Class, MAX_INLINE_BYTES, Number, Value};
use pgrx::pg_sys::{self, Datum, Oid};
use serde::{Deserialize, Serialize};

use self::interval::Interval;
pub use self::interval::{DAY_MICROSECONDS, interval_value};
use self::other::Other;
use crate::pg::Nullable;
use crate::pg::collation::sorts_as_c;
use crate::pg::fmgr::function::is_deterministic;
use crate::pg::fmgr::operator_class::{has_composite, innermost, kind, trusted_class};
use crate::pg::memory::{copy_bytes, varlena, varlena_content};

pub const SUPPORTED: &str =
    "any type that has an equality operator in a default B-tree or hash operator class";

/// The finite dates and timestamps. An infinity's key lies just outside, so that keys have no gap.
pub const DATES: (i64, i64) = (-2_451_545, 2_145_031_948);
pub const TIMESTAMPS: (i64, i64) = (-211_813_488_000_000_000, 9_223_371_331_199_999_999);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Type {
    Bool,
    Int2,
    Int4,
    Int8,
    Oid,
    Money,
    Float4,
    Float8,
    Numeric,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    /// Also varchar.
    Text,
    Bpchar,
    Uuid,
    Interval,
    Enum,
    Other(Other),
}

const BUILT_IN: &[(Oid, Type)] = &[
    (pg_sys::BOOLOID, Type::Bool),
    (pg_sys::INT2OID, Type::Int2),
    (pg_sys::INT4OID, Type::Int4),
    (pg_sys::INT8OID, Type::Int8),
    (pg_sys::OIDOID, Type::Oid),
    (pg_sys::MONEYOID, Type::Money),
    (pg_sys::FLOAT4OID, Type::Float4),
    (pg_sys::FLOAT8OID, Type::Float8),
    (pg_sys::NUMERICOID, Type::Numeric),
    (pg_sys::DATEOID, Type::Date),
    (pg_sys::TIMEOID, Type::Time),
    (pg_sys::TIMESTAMPOID, Type::Timestamp),
    (pg_sys::TIMESTAMPTZOID, Type::TimestampTz),
    (pg_sys::TEXTOID, Type::Text),
    (pg_sys::VARCHAROID, Type::Text),
    (pg_sys::BPCHAROID, Type::Bpchar),
    (pg_sys::UUIDOID, Type::Uuid),
    (pg_sys::INTERVALOID, Type::Interval),
];

impl Type {
    /// `None` for a type without an equality, which no new index takes.
    pub fn of(oid: Oid) -> Option<Self> {
        Self::stored(oid).filter(|stored| !matches!(stored, Self::Other(other) if !other.has_equality()))
    }

    /// How an index stores a type. That does not depend on its operators, which can be dropped.
    pub fn stored(oid: Oid) -> Option<Self> {
        let built_in = BUILT_IN.iter().find(|(built_in, _)| *built_in == oid);
        built_in.map(|&(_, built_in)| built_in).or_else(|| match kind(oid) {
            pg_sys::TYPTYPE_ENUM => Some(Self::Enum),
            // SAFETY: the type exists.
            pg_sys::TYPTYPE_DOMAIN => Self::stored(unsafe { pg_sys::getBaseType(oid) }),
            _ => Other::of(oid).map(Self::Other),
        })
    }

    pub fn oid(self) -> Oid {
        if let Self::Other(other) = self {
            return other.oid();
        }
        BUILT_IN.iter().find(|(_, built_in)| *built_in == self).map_or(pg_sys::ANYENUMOID, |&(oid, _)| oid)
    }

    pub fn class(self) -> Class {
        match self {
            Self::Float4 => Class::Float32,
            Self::Float8 => Class::Float64,
            Self::Text | Self::Bpchar | Self::Uuid | Self::Enum | Self::Other(_) => Class::Opaque,
            _ => Class::Exact,
        }
    }

    /// The type as an index of format 1 stores it. That one keeps intervals in a dictionary.
    pub fn format_1(self) -> Self {
        if self == Self::Interval { Self::Other(Other::INTERVAL) } else { self }
    }

    pub fn is_other(self) -> bool {
        matches!(self, Self::Other(_))
    }

    pub fn is_opaque(self) -> bool {
        self.class() == Class::Opaque
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8)
    }

    /// Whether its keys are the number itself, at some scale.
    pub fn is_exact_number(self) -> bool {
        self.is_integer() || self == Self::Numeric
    }

    /// Whether it is stored as numbers, but has some values that the index cannot hold.
    pub fn has_values_without_keys(self) -> bool {
        matches!(self, Self::Numeric | Self::Date | Self::Timestamp | Self::TimestampTz | Self::Interval)
    }

    /// Whether its keys are whole numbers that say all there is to know of a value.
    pub fn is_whole(self) -> bool {
        self.class() == Class::Exact && !matches!(self, Self::Numeric | Self::Interval)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float4 | Self::Float8)
    }

    pub fn is_string(self) -> bool {
        matches!(self, Self::Text | Self::Bpchar)
    }

    pub fn is_collatable(self) -> bool {
        // SAFETY: the type exists.
        self.is_string() || (self.is_other() && unsafe { pg_sys::type_is_collatable(self.oid()) })
    }

    /// Whether the type's operator for `comparison` may be called for any two of its values, even those of dead rows.
    pub fn can_compare(self, comparison: Comparison) -> bool {
        let needs_order = !matches!(comparison, Comparison::Equal | Comparison::NotEqual);
        !self.is_other()
            || (!has_composite(self.oid())
                && trusted_class(self.oid()).is_some_and(|class| class.ordered || !needs_order))
    }

    /// Whether equal values can have different hashes, so that PostgreSQL's answer depends on its plan. The hash
    /// function of `name` ignores the collation.
    pub fn hash_ignores_collation(self, collation: Oid) -> bool {
        self.is_other() && !is_deterministic(collation) && innermost(self.oid()) == pg_sys::NAMEOID
    }

    /// Whether any two of its values may be sorted.
    pub fn has_order(self) -> bool {
        self.can_compare(Comparison::Less)
    }

    /// Whether equal opaque values have the same bytes, apart from padding and under a deterministic collation.
    pub fn has_bytewise_equality(self) -> bool {
        match self {
            Self::Other(other) => other.has_bytewise_equality(),
            _ => self != Self::Interval,
        }
    }

    /// Whether opaque values sort as their bytes do.
    pub fn sorts_bytewise(self, collation: Oid) -> bool {
        let can = match self {
            Self::Other(other) => other.has_bytewise_order(),
            _ => matches!(self, Self::Text | Self::Uuid),
        };
        can && (sorts_as_c(collation) || (collation == Oid::INVALID && !self.is_string()))
    }

    /// The least and the greatest key. Every key between stands for a value; for floats, those above
    /// infinity's all stand for NaN.
    pub fn keys(self) -> (i64, i64) {
        match self {
            Self::Bool => (0, 1),
            Self::Int2 => (i16::MIN.into(), i16::MAX.into()),
            Self::Int4 => (i32::MIN.into(), i32::MAX.into()),
            Self::Oid => (0, u32::MAX.into()),
            Self::Float4 => (Number::from_f32(f32::NEG_INFINITY).key, Number::NAN_KEY_32),
            Self::Float8 => (Number::from_f64(f64::NEG_INFINITY).key, Number::NAN_KEY_64),
            Self::Date => (DATES.0 - 1, DATES.1 + 1),
            Self::Time => (0, DAY_MICROSECONDS),
            Self::Timestamp | Self::TimestampTz => (TIMESTAMPS.0 - 1, TIMESTAMPS.1 + 1),
            _ => (i64::MIN, i64::MAX),
        }
    }

    /// Numbers the regions of the key range in ascending order. Each infinity, the finite values and NaN are
    /// separate regions.
    pub fn region(self, key: i64) -> u8 {
        let (least, greatest) = self.keys();
        let infinity = match self {
            Self::Float4 | Self::Float8 => -least,
            Self::Date | Self::Timestamp | Self::TimestampTz => greatest,
            _ => return 0,
        };
        u8::from(key > least) + u8::from(key >= infinity) + u8::from(key > infinity)
    }

    /// The value as the index keeps it. Long values are detoasted into the current context.
    ///
    /// # Safety
    /// The datum is of this type; what it points to, and the current context, outlive the result.
    #[inline(always)]
    pub unsafe fn value(self, datum: &Datum) -> Value<'_> {
        let bits = datum.value();
        let key = match self {
            Self::Bool => (bits as u8 != 0).into(),
            Self::Int2 => (bits as i16).into(),
            Self::Int4 => (bits as i32).into(),
            Self::Oid => (bits as u32).into(),
            Self::Int8 | Self::Money | Self::Time => bits as i64,
            Self::Date => return moment((bits as i32).into(), DATES, i32::MAX.into()),
            Self::Timestamp | Self::TimestampTz => return moment(bits as i64, TIMESTAMPS, i64::MAX),
            Self::Float4 => return Value::Number(Number::from_f32(f32::from_bits(bits as u32))),
            Self::Float8 => return Value::Number(Number::from_f64(f64::from_bits(bits as u64))),
            // SAFETY: the caller's promise.
            Self::Interval => return interval_value(unsafe { self.bytes(datum, None) }),
            Self::Numeric => {
                // SAFETY: the caller's promise.
                return numeric::decode(unsafe { varlena_content(*datum, None) })
                    .map_or(Value::Unknown, Value::Number);
            }
            // SAFETY: the caller's promise.
            _ => return Value::opaque(unsafe { self.bytes(datum, Some(MAX_INLINE_BYTES + 1)) }),
        };
        Value::Number(Number::integer(key))
    }

    /// The bytes of an opaque value or an interval, or at least the first `wanted` of them.
    ///
    /// # Safety
    /// As for [`Self::value`].
    pub unsafe fn bytes(self, datum: &Datum, wanted: Option<usize>) -> &[u8] {
        // SAFETY: the caller's promise. An enum's four bytes are the low ones of the datum itself.
        unsafe {
            match self {
                Self::Enum => std::slice::from_raw_parts(std::ptr::from_ref(datum).cast(), 4),
                Self::Uuid | Self::Interval => std::slice::from_raw_parts(datum.cast_mut_ptr(), 16),
                Self::Other(other) => other.bytes(datum, wanted),
                _ => varlena_content(*datum, wanted),
            }
        }
    }

    /// The whole value, as the result of a look-up. It may allocate in the current context.
    ///
    /// # Safety
    /// The datum is of this type.
    pub unsafe fn image(self, datum: Nullable) -> Image {
        let Some(datum) = datum else { return Image::Null };
        // SAFETY: the caller's promise.
        unsafe {
            match self.value(&datum) {
                _ if self.is_opaque() => Image::Bytes(self.bytes(&datum, None).into()),
                Value::Number(number) => Image::Number(number),
                _ => Image::Unknown,
            }
        }
    }

    /// Like [`Self::image`], but a value that lacks a key only because of its representation gets another: a numeric
    /// loses its trailing zeros, and an interval is just its span.
    ///
    /// # Safety
    /// The datum is of this type.
    pub unsafe fn canonical_image(self, datum: Nullable) -> Image {
        // SAFETY: the caller's promise.
        unsafe {
            match self.image(datum) {
                Image::Unknown if self == Self::Numeric => {
                    self.image(pgrx::direct_function_call_as_datum(pg_sys::numeric_trim_scale, &[datum]))
                }
                Image::Unknown if self == Self::Interval => datum
                    .and_then(|datum| Interval::of_datum(datum).span())
                    .map_or(Image::Unknown, |span| Image::Number(Number::integer(span))),
                image => image,
            }
        }
    }

    /// The datum of a number, in the current context.
    pub fn number_datum(self, number: Number) -> Datum {
        let infinite = |(low, high): (i64, i64), least, greatest| match number.key {
            key if key < low => least,
            key if key > high => greatest,
            key => key,
        };
        match self {
            Self::Float4 => (number.to_f32().to_bits() as i32).into(),
            Self::Float8 => number.to_f64().to_bits().into(),
            Self::Numeric => numeric::datum(number.key.into(), number.scale, number.display.into()),
            Self::Interval => copy_bytes(&Interval::of_number(number).bytes()).into(),
            Self::Date => infinite(DATES, i32::MIN.into(), i32::MAX.into()).into(),
            Self::Timestamp | Self::TimestampTz => infinite(TIMESTAMPS, i64::MIN, i64::MAX).into(),
            _ => number.key.into(),
        }
    }

    /// The datum of a dictionary's entry, in the current context.
    pub fn entry_datum(self, bytes: &[u8]) -> opencl_ext_core::Result<Datum> {
        let datum = match self {
            Self::Text | Self::Bpchar => Some(varlena(bytes)),
            Self::Uuid if bytes.len() == 16 => Some(copy_bytes(bytes).into()),
            Self::Enum => bytes.try_into().ok().map(|oid| u32::from_le_bytes(oid).into()),
            Self::Other(other) => other.datum(bytes),
            _ => None,
        };
        datum.ok_or(opencl_ext_core::Error::Damaged("a dictionary's entry has the wrong length"))
    }

    /// The datum of a value that the index holds whole.
    pub fn datum(self, value: Value) -> opencl_ext_core::Result<Nullable> {
        match value {
            Value::Number(number) => Ok(Some(self.number_datum(number))),
            Value::Bytes(bytes) => self.entry_datum(bytes).map(Some),
            _ => Ok(None),
        }
    }
}

/// A date or a timestamp. Casts and rounding can give finite ones just outside the valid range, such as the
/// first timestamp's date in a zone west of Greenwich. Those have no key.
#[inline(always)]
fn moment(value: i64, (first, last): (i64, i64), infinity: i64) -> Value<'static> {
    Value::Number(Number::integer(match value {
        _ if (first..=last).contains(&value) => value,
        _ if value == infinity => last + 1,
        _ if value == !infinity => first - 1,
        _ => return Value::Unknown,
    }))
}

/// Converts the Datums of a row to the values that the index keeps.
///
/// # Safety
/// As for [`Type::value`], for each column.
pub unsafe fn values<'a>(
    types: &'a [Type],
    datums: &'a [Datum],
    nulls: &'a [bool],
) -> impl Iterator<Item = Value<'a>> {
    types.iter().zip(datums).zip(nulls).map(|((column_type, datum), &null)| {
        // SAFETY: the caller's promise.
        if null { Value::Null } else { unsafe { column_type.value(datum) } }
    })
}
