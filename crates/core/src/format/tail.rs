//! An entry of the tail: a row's address, then each of its values.

use super::builder::Builder;
use super::tids::Tid;
use crate::value::Value;
use crate::{Error, Result};

pub fn encode_entry<'a>(tid: Tid, values: impl IntoIterator<Item = Value<'a>>, out: &mut Vec<u8>) {
    postcard::to_io(&tid, &mut *out).expect("a vector takes any bytes");
    for value in values {
        postcard::to_io(&value, &mut *out).expect("a vector takes any bytes");
    }
}

/// Adds the entries of a tail page's payload to `builder`.
pub fn decode_entries(mut payload: &[u8], builder: &mut Builder) -> Result<()> {
    let mut values = Vec::with_capacity(builder.classes().len());
    while !payload.is_empty() {
        let tid = take(&mut payload)?;
        values.clear();
        for _ in builder.classes() {
            values.push(take(&mut payload)?);
        }
        builder.push(tid, values.iter().copied())?;
    }
    Ok(())
}

/// The address and the bytes of each entry in a tail page's payload.
pub fn split_entries(mut payload: &[u8], columns: usize) -> Result<Vec<(Tid, &[u8])>> {
    let mut entries = Vec::new();
    while !payload.is_empty() {
        let (start, tid) = (payload, take(&mut payload)?);
        (0..columns).try_for_each(|_| take::<Value>(&mut payload).map(drop))?;
        entries.push((tid, &start[..start.len() - payload.len()]));
    }
    Ok(entries)
}

fn take<'a, T: serde::Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let (value, rest) =
        postcard::take_from_bytes(bytes).map_err(|_| Error::Damaged("a tail entry cannot be read"))?;
    *bytes = rest;
    Ok(value)
}
