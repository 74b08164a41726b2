//! The stored index. `docs/format.md` describes it; every struct here that derives `Serialize` or
//! `Pod` is part of it, field order included.

pub mod builder;
pub mod column;
pub mod dictionary;
pub mod directory;
mod encode;
pub mod merge;
pub mod packed;
pub mod page;
pub mod recoding;
pub mod reserve;
pub mod segment;
pub mod space;
pub mod span;
pub mod tail;
pub mod tids;

use crate::{Error, Result};

/// The format of a new index. One of an earlier format is read and written as it is.
pub const VERSION: u32 = 2;

const _: () = assert!(cfg!(target_endian = "little"), "the format and the kernels are little-endian");

pub fn to_bytes<T: serde::Serialize + ?Sized>(value: &T) -> Vec<u8> {
    postcard::to_stdvec(value).expect("format structs serialise")
}

fn from_bytes<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8], problem: &'static str) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| Error::Damaged(problem))
}

fn ensure(holds: bool, problem: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Damaged(problem)) }
}
