//! The distinct values of an opaque column in one segment: a length byte and the bytes for each.
//! They are in byte order, which no collation can change.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::ensure;
use crate::{Error, Result, interrupt};

#[derive(Debug, Default)]
pub struct Dictionary {
    bytes: Vec<u8>,
    /// Where each entry's length byte is.
    starts: Vec<u32>,
}

impl Dictionary {
    pub(super) fn encode<'a>(entries: impl Iterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
        for entry in entries {
            out.push(entry.len() as u8);
            out.extend_from_slice(entry);
        }
    }

    pub fn decode(bytes: &[u8], entries: u32) -> Result<Self> {
        const PROBLEM: &str = "a dictionary does not fit its length";
        let mut starts = Vec::with_capacity(bytes.len().min(entries as usize));
        let mut at = 0;
        for _ in 0..entries {
            starts.push(at as u32);
            at += 1 + usize::from(*bytes.get(at).ok_or(Error::Damaged(PROBLEM))?);
        }
        ensure(at == bytes.len(), PROBLEM)?;
        Ok(Self { bytes: bytes.to_vec(), starts })
    }

    pub fn entry(&self, place: usize) -> &[u8] {
        let start = self.starts[place] as usize;
        &self.bytes[start + 1..][..self.bytes[start].into()]
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.starts.len()).map(|place| self.entry(place))
    }

    pub fn memory(&self) -> usize {
        self.bytes.len() + self.starts.len() * size_of::<u32>()
    }
}

/// Distinct values in order of arrival. They lie in one buffer, since freeing millions of them one
/// by one would hold up a cancel.
#[derive(Default)]
pub(super) struct Distinct {
    pub values: Dictionary,
    places: HashTable<u32>,
    hasher: RandomState,
}

impl Distinct {
    pub fn find(&self, bytes: &[u8]) -> Option<u32> {
        self.places
            .find(self.hasher.hash_one(bytes), |&place| self.values.entry(place as usize) == bytes)
            .copied()
    }

    /// Adds a value that it lacks, and gives its place.
    pub fn add(&mut self, bytes: &[u8]) -> u32 {
        let Self { values, places, hasher } = self;
        // The tables of all columns may grow in the same row.
        if places.len() == places.capacity() {
            interrupt::check();
        }
        let place = values.starts.len() as u32;
        values.starts.push(values.bytes.len() as u32);
        Dictionary::encode(std::iter::once(bytes), &mut values.bytes);
        places
            .insert_unique(hasher.hash_one(bytes), place, |&own| hasher.hash_one(values.entry(own as usize)));
        place
    }
}
