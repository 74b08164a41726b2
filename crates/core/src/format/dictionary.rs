//! The distinct values of an opaque column in one segment. A stored dictionary is in byte order, which no
//! collation can change.

use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::ensure;
use crate::{Error, Result, interrupt};

/// Byte strings in one buffer.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Dictionary {
    bytes: Vec<u8>,
    /// Where each entry ends.
    ends: Vec<u32>,
}

impl Dictionary {
    /// Format 1 has a length byte and the bytes of each entry.
    pub(super) fn encode_listed<'a>(entries: impl Iterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
        for entry in entries {
            out.push(entry.len() as u8);
            out.extend_from_slice(entry);
        }
    }

    pub fn decode_listed(mut bytes: &[u8], entries: u32) -> Result<Self> {
        const PROBLEM: &str = "a dictionary does not fit its length";
        let mut dictionary = Self::default();
        for _ in 0..entries {
            let entry = bytes.split_off_first().and_then(|&len| bytes.split_off(..len.into()));
            dictionary.push(entry.ok_or(Error::Damaged(PROBLEM))?);
        }
        ensure(bytes.is_empty(), PROBLEM).map(|()| dictionary)
    }

    pub(super) fn with_capacity(entries: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ends: Vec::with_capacity(entries) }
    }

    #[inline]
    pub fn push(&mut self, entry: &[u8]) {
        self.bytes.extend_from_slice(entry);
        self.ends.push(self.bytes.len() as u32);
    }

    #[inline]
    pub fn entry(&self, position: usize) -> &[u8] {
        let start = position.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[start as usize..self.ends[position] as usize]
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        (0..self.ends.len()).map(|position| self.entry(position))
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// The entries at these positions, which rise.
    pub fn subset(self: Rc<Self>, positions: &[u32]) -> Rc<Self> {
        if positions.len() == self.len() {
            return self;
        }
        Rc::new(positions.iter().map(|&position| self.entry(position as usize)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The length of all entries together.
    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn memory(&self) -> usize {
        self.bytes.len() + size_of_val(&self.ends[..])
    }

    /// Where the bytes start in the form that a device holds, which opens with 0 and the end of each entry.
    pub fn bytes_at(entries: u32) -> u64 {
        (4 * (u64::from(entries) + 1)).next_multiple_of(8)
    }

    /// The size of that form. A kernel reads whole words, and up to two beyond an entry's end.
    pub fn device_len(entries: u32, bytes: u32) -> u64 {
        Self::bytes_at(entries) + u64::from(bytes).next_multiple_of(8) + 16
    }

    /// Writes that form.
    pub fn write_for_device(&self, into: &mut [u8]) {
        let (offsets, bytes) = into.split_at_mut(Self::bytes_at(self.len() as u32) as usize);
        offsets.fill(0);
        offsets[4..][..4 * self.len()].copy_from_slice(bytemuck::cast_slice(&self.ends));
        let (bytes, padding) = bytes.split_at_mut(self.bytes.len());
        bytes.copy_from_slice(&self.bytes);
        padding.fill(0);
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Dictionary {
    fn from_iter<I: IntoIterator<Item = T>>(entries: I) -> Self {
        let mut dictionary = Self::default();
        entries.into_iter().for_each(|entry| dictionary.push(entry.as_ref()));
        dictionary
    }
}

/// Distinct values in order of arrival. They lie in one buffer, since freeing millions of them one
/// by one would hold up a cancel.
#[derive(Debug, Clone, Default)]
pub struct Distinct {
    pub values: Dictionary,
    positions: HashTable<u32>,
    hasher: RandomState,
}

impl Distinct {
    pub fn len(&self) -> usize {
        self.positions.len()
    }

    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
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
        let position = values.len() as u32;
        values.push(bytes);
        positions.insert_unique(hasher.hash_one(bytes), position, |&entry| {
            hasher.hash_one(values.entry(entry as usize))
        });
        position
    }
}
