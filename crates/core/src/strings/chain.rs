//! Numbers that hold across the dictionaries of many segments.
//!
//! A *chain* is a list of dictionaries, whose entries are counted through from the first. A string's *id* is the
//! count at its first occurrence. So the ids in a segment depend only on the dictionaries before it, and stay
//! valid when segments are added. The tail, which changes with each insert, comes last.
//!
//! A string's *rank* is twice the number of entries of the sealed segments that sort before it, plus 2 if it is
//! itself among them and otherwise 1. So ranks rise with the bytes, and only strings of odd rank can tie.

use std::cell::OnceCell;

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};

use crate::Id;
use crate::format::column::Column;
use crate::format::dictionary::Dictionary;
use crate::format::span::Span;
use crate::protocol::{ALIGNMENT, Chunk, Form};

/// Four bytes for each row, which the device computes from a column's dictionary. A number is that of a chain
/// among the query's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Derived {
    Lengths { characters: bool },
    Ids(usize),
    Ranks(usize),
}

/// Where a segment comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Sealed,
    /// A part of the tail that all backends know under one id until it is sealed.
    SharedTail,
    /// Any other segment in memory. A device keeps it no longer than the backend that has uploaded it.
    Private,
}

/// An opaque column of one segment.
#[derive(Debug, Clone, Copy)]
pub struct Link {
    pub segment: Id,
    pub origin: Origin,
    pub rows: u32,
    pub column: Column,
}

impl Link {
    pub fn is_sealed(&self) -> bool {
        self.origin == Origin::Sealed
    }

    fn chunk(&self, len: u32, form: Form) -> Chunk {
        Chunk {
            blob: self.segment,
            start: self.column.codes.start,
            len,
            bits: 0,
            form,
            private: self.origin == Origin::Private,
        }
    }

    pub fn codes(&self) -> Chunk {
        self.chunk(self.column.codes.len, Form::Stored)
    }

    pub fn entries(&self) -> Chunk {
        self.chunk(
            Dictionary::device_len(self.column.entries(), self.column.entry_bytes()) as u32,
            Form::Entries,
        )
    }

    /// A chunk with a number for each row.
    pub fn derived(&self, form: Form) -> Chunk {
        self.chunk(4 * self.rows, form)
    }

    /// The device memory that its dictionary and two derived chunks take.
    pub fn footprint(&self) -> u64 {
        u64::from(self.entries().len) + 8 * u64::from(self.rows) + 3 * ALIGNMENT
    }
}

#[derive(Debug)]
pub struct Chain {
    pub links: Vec<Link>,
    /// How many of the first links ranks are counted in.
    pub ranked: usize,
    /// The id of each link's first entry, and then the count of all entries.
    firsts: Vec<u64>,
    /// The names of the first 0, 1, 2 and more links.
    names: OnceCell<Vec<Id>>,
}

impl Chain {
    /// With more entries, a rank would not fit in 32 bits.
    pub const MAX_ENTRIES: u64 = (1 << 31) - 2;

    /// A link that is given twice counts once.
    pub fn new(links: impl Iterator<Item = Link>) -> Self {
        let mut seen = foldhash::HashSet::default();
        let mut links: Vec<_> = links.filter(|link| seen.insert((link.segment, link.column.codes))).collect();
        links.sort_by_key(|link| !link.is_sealed());
        let mut firsts = vec![0];
        links
            .iter()
            .for_each(|link| firsts.push(firsts[firsts.len() - 1] + u64::from(link.column.entries())));
        Self { ranked: links.partition_point(Link::is_sealed), links, firsts, names: OnceCell::new() }
    }

    /// The chain in which the strings of the tail have ranks among themselves.
    pub fn of_tail(&self) -> Self {
        let tail = Self::new(self.links[self.ranked..].iter().copied());
        Self { ranked: tail.links.len(), ..tail }
    }

    pub fn entries(&self) -> u64 {
        self.firsts[self.links.len()]
    }

    pub fn first_id(&self, link: usize) -> u32 {
        self.firsts[link] as u32
    }

    pub fn last_rank(&self) -> u64 {
        2 * self.firsts[self.ranked] + 2
    }

    pub fn footprint(&self) -> u64 {
        self.links.iter().map(Link::footprint).sum()
    }

    /// The position of the column that has these codes in a segment.
    pub fn position(&self, segment: Id, codes: Span) -> Option<usize> {
        self.links.iter().position(|link| link.segment == segment && link.column.codes == codes)
    }

    /// Whether ids mean the same in both.
    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.name(self.links.len()) == other.name(other.links.len())
    }

    /// A name for the first `links` dictionaries.
    pub fn name(&self, links: usize) -> Id {
        let names = self.names.get_or_init(|| {
            let mut names = vec![Id::zeroed()];
            for link in &self.links {
                names.push(names[names.len() - 1].joined(link.segment, link.column.codes.start));
            }
            names
        });
        names[links]
    }
}
