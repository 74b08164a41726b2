//! The distinct values of an opaque column in one segment: a length byte and the bytes for each.
//! They are in byte order, which no collation can change.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::ensure;
use crate::{Error, Result, interrupt};

#[derive(Debug, Clone, Default)]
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

    pub fn entry(&self, position: usize) -> &[u8] {
        let start = self.starts[position] as usize;
        &self.bytes[start + 1..][..self.bytes[start].into()]
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.starts.len()).map(|position| self.entry(position))
    }

    pub fn memory(&self) -> usize {
        self.bytes.len() + self.starts.len() * size_of::<u32>()
    }
}

/// Distinct values in order of arrival. They lie in one buffer, since freeing millions of them one
/// by one would hold up a cancel.
#[derive(Debug, Clone, Default)]
pub(crate) struct Distinct {
    pub values: Dictionary,
    positions: HashTable<u32>,
    hasher: RandomState,
}

impl Distinct {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn memory(&self) -> usize {
        self.values.memory() + self.positions.allocation_size()
    }

    pub fn find_or_add(&mut self, bytes: &[u8]) -> u32 {
        self.find(bytes).unwrap_or_else(|| self.add(bytes))
    }

    pub fn find(&self, bytes: &[u8]) -> Option<u32> {
        self.positions
            .find(self.hasher.hash_one(bytes), |&position| self.values.entry(position as usize) == bytes)
            .copied()
    }

    /// Adds a value that it lacks, and gives its position.
    pub fn add(&mut self, bytes: &[u8]) -> u32 {
        let Self { values, positions, hasher } = self;
        // The tables of all columns may grow in the same row.
        if positions.len() == positions.capacity() {
            interrupt::check();
        }
        let position = values.starts.len() as u32;
        values.starts.push(values.bytes.len() as u32);
        Dictionary::encode(std::iter::once(bytes), &mut values.bytes);
        positions.insert_unique(hasher.hash_one(bytes), position, |&entry| {
            hasher.hash_one(values.entry(entry as usize))
        });
        position
    }
}
