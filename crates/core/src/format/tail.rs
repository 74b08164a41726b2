//! An entry of the tail: a row's address, then each of its values.
//!
//! An entry that is larger than a page lies in a blob, and the tail has a reference to that. A reference is always
//! the first entry of its page.

use super::builder::Builder;
use super::directory::Blob;
use super::tids::Tid;
use super::to_bytes;
use crate::value::Value;
use crate::{Error, Result};

pub fn encode_entry<'a>(tid: Tid, values: impl IntoIterator<Item = Value<'a>>, out: &mut Vec<u8>) {
    postcard::to_io(&tid, &mut *out).expect("a vector takes any bytes");
    for value in values {
        postcard::to_io(&value, &mut *out).expect("a vector takes any bytes");
    }
}

/// A reference opens with the address (0, 0), which no row has.
const REFERENCE: [u8; 2] = [0, 0];

/// What the tail holds for an entry that lies in `blob`.
pub fn reference(mut entry: &[u8], blob: &Blob) -> Result<Vec<u8>> {
    Ok(to_bytes(&(REFERENCE, take::<Tid>(&mut entry)?, blob)))
}

/// Takes the reference off the front of a page's payload, if there is one.
pub fn take_reference(payload: &mut &[u8]) -> Result<Option<(Tid, Blob)>> {
    if !payload.starts_with(&REFERENCE) {
        return Ok(None);
    }
    let (_, tid, blob): ([u8; 2], Tid, Blob) = take(payload)?;
    blob.check().map(|()| Some((tid, blob)))
}

/// Writes an entry again, with each value as `convert` makes it. That is given the column's position too.
pub fn rewrite_entry(mut entry: &[u8], convert: impl Fn(usize, Value) -> Value) -> Result<Vec<u8>> {
    let (tid, mut values, mut out) = (take(&mut entry)?, Vec::new(), Vec::new());
    while !entry.is_empty() {
        values.push(convert(values.len(), take(&mut entry)?));
    }
    encode_entry(tid, values, &mut out);
    Ok(out)
}

/// Adds entries, among which is no reference, to `builder`.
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
    let (mut entries, whole) = (Vec::new(), payload);
    entries
        .extend(take_reference(&mut payload)?.map(|(tid, _)| (tid, &whole[..whole.len() - payload.len()])));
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
