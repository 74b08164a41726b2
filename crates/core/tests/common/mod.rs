//! Rows of every class, and the segments that hold them.

use opencl_ext_core::Result;
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::builder::{Builder, visit_rows};
use opencl_ext_core::format::segment::{Header, Image};
use opencl_ext_core::format::tail::encode_entry;
use opencl_ext_core::format::tids::Tid;
use opencl_ext_core::value::{Class, FORMAT_1_BYTES, MAX_INLINE_BYTES, MAX_SCALE, Number, Value};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;

/// The columns of [`rows`]: integers, decimals, both floats, and bytes.
pub const CLASSES: [Class; 5] = [Class::Exact, Class::Exact, Class::Float32, Class::Float64, Class::Opaque];

/// A [`Value`] that owns its bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Owned {
    Plain(Value<'static>),
    Bytes(Vec<u8>),
}

pub type Row = (Tid, Vec<Owned>);

impl Owned {
    pub fn number(number: Number) -> Self {
        Self::Plain(Value::Number(number))
    }

    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Plain(value) => *value,
            Self::Bytes(bytes) => Value::opaque(bytes),
        }
    }

    fn of(value: &Value) -> Self {
        match *value {
            Value::Null => Self::Plain(Value::Null),
            Value::Unknown => Self::Plain(Value::Unknown),
            Value::Number(number) => Self::number(number),
            Value::Bucket(bucket) => Self::Plain(Value::Bucket(bucket)),
            Value::Bytes(bytes) => Self::Bytes(bytes.into()),
        }
    }
}

pub fn integer() -> impl Strategy<Value = i64> {
    prop_oneof![
        any::<i64>(),
        -300..300i64,
        (any::<i64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift),
        i64::MIN..i64::MIN + 3,
        i64::MAX - 2..=i64::MAX,
    ]
}

pub fn decimal() -> impl Strategy<Value = Number> {
    (integer(), prop_oneof![0..8u8, 0..=MAX_SCALE], 0..3u8).prop_map(|(key, scale, zeros)| Number {
        key,
        scale,
        display: (scale + zeros).min(MAX_SCALE),
    })
}

pub fn single() -> impl Strategy<Value = f32> {
    prop::num::f32::ANY | prop::num::f32::SIGNALING_NAN
}

pub fn double() -> impl Strategy<Value = f64> {
    prop::num::f64::ANY | prop::num::f64::SIGNALING_NAN
}

pub fn bytes() -> impl Strategy<Value = Vec<u8>> {
    let short = vec(prop::sample::select(&b" a\0\xff"[..]), 0..4);
    let long = (
        any::<u8>(),
        prop_oneof![FORMAT_1_BYTES - 1..FORMAT_1_BYTES + 3, MAX_INLINE_BYTES - 1..MAX_INLINE_BYTES + 3],
    );
    prop_oneof![6 => short, 1 => long.prop_map(|(byte, len)| vec![byte; len])]
}

pub fn or_special(value: impl Strategy<Value = Owned> + 'static) -> impl Strategy<Value = Owned> {
    prop_oneof![10 => value, 1 => Just(Owned::Plain(Value::Null)), 1 => Just(Owned::Plain(Value::Unknown))]
}

pub fn tid() -> impl Strategy<Value = Tid> {
    let block = prop_oneof![4 => 0..4u32, 1 => 0..u32::MAX];
    let offset = prop_oneof![8 => 1..12u16, 1 => u16::MAX - 2..=u16::MAX];
    (block, offset).prop_map(|(block, offset)| Tid { block, offset })
}

/// Rows of [`CLASSES`] at different addresses, in any order.
pub fn rows() -> impl Strategy<Value = Vec<Row>> {
    let values = vec![
        or_special(integer().prop_map(Number::integer).prop_map(Owned::number)).boxed(),
        or_special(decimal().prop_map(Owned::number)).boxed(),
        or_special(single().prop_map(Number::from_f32).prop_map(Owned::number)).boxed(),
        or_special(double().prop_map(Number::from_f64).prop_map(Owned::number)).boxed(),
        or_special(bytes().prop_map(Owned::Bytes)).boxed(),
    ];
    btree_map(tid(), values, 1..20).prop_map(Vec::from_iter).prop_shuffle()
}

pub fn segment(classes: &[Class], memory: usize, rows: &[Row]) -> Image {
    filled(Builder::new(classes, memory), rows)
}

pub fn filled(mut builder: Builder, rows: &[Row]) -> Image {
    for (tid, values) in rows {
        builder.push(*tid, values.iter().map(Owned::value)).unwrap();
    }
    builder.finish().unwrap()
}

pub fn tail(rows: &[Row]) -> Vec<u8> {
    let mut payload = Vec::new();
    for (tid, values) in rows {
        encode_entry(*tid, values.iter().map(Owned::value), &mut payload);
    }
    payload
}

/// Reads a segment from its bytes alone, as a backend that did not build it does.
pub fn read(image: &Image, classes: &[Class], deleted: Option<&Bitmap>) -> Result<Vec<Row>> {
    let stored = &image.bytes[image.header_span.range()];
    let header = Header::decode(stored, image.header.rows, image.bytes.len() as u32, classes)?;
    let mut rows = Vec::new();
    visit_rows(&header, &image.bytes, deleted, |tid, values| {
        rows.push((tid, values.iter().map(Owned::of).collect()));
        Ok(())
    })?;
    Ok(rows)
}
