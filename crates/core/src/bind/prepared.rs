//! What the device has found out about large dictionaries before a plan is bound.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::segment::Segment;
use crate::bitmap::Bitmap;
use crate::format::segment::Header;
use crate::plan::Use;
use crate::strings::Chain;

/// A use of a column in one segment.
pub(super) type Address = (Use, *const Header);

#[derive(Default)]
pub(super) struct Prepared<'a> {
    /// The uses of columns whose dictionaries have many entries.
    pub uses: Vec<(usize, Use)>,
    /// All segments, if there is such a use.
    pub segments: Vec<Box<dyn Segment + 'a>>,
    pub matched: HashMap<Address, Rc<Bitmap>>,
    /// The key of each string that has been looked for.
    pub located: HashMap<Address, Rc<[u32]>>,
    /// By column and segment, the entries that matter.
    pub marked: HashMap<(usize, *const Header), Bitmap>,
    /// The tests that have too many entries to evaluate.
    pub abandoned: HashSet<usize>,
    /// The columns that the device can number, and those of them that it should.
    pub chains: HashMap<usize, (Rc<Chain>, bool)>,
    pub room: Room,
}

/// What the device has for numbering strings.
#[derive(Debug, Clone, Copy, Default)]
pub struct Room {
    /// The bytes that may be resident, and those that one launch may work in.
    pub resident: u64,
    pub scratch: u64,
}

impl Room {
    pub fn holds(self, chain: &Chain) -> bool {
        chain.footprint() <= self.resident
            && chain.entries() <= Chain::MAX_ENTRIES
            && chain.links.iter().all(|link| 8 * u64::from(link.rows) <= self.scratch)
    }
}

impl Prepared<'_> {
    pub fn is_large(&self, column: usize) -> bool {
        self.uses.iter().any(|&(used, _)| used == column)
    }

    /// The chain of a column, if it fits on the device.
    pub fn chain(&self, column: usize) -> Option<&Rc<Chain>> {
        self.chains.get(&column).map(|(chain, _)| chain)
    }

    /// The chain of a column, if it fits on the device and its dictionaries are too large for the host.
    pub fn large_chain(&self, column: usize) -> Option<&Rc<Chain>> {
        self.chains.get(&column).filter(|(_, is_large)| *is_large).map(|(chain, _)| chain)
    }

    /// The keys that rows which may pass have in a column, among `candidates` if those are given.
    pub fn needed(&self, column: usize, segment: &dyn Segment, candidates: Option<&Bitmap>) -> Vec<u32> {
        let entries = segment.header().columns[column].entries();
        match (self.marked.get(&(column, std::ptr::from_ref(segment.header()))), candidates) {
            (None, None) => (0..entries).collect(),
            (Some(set), other) | (other @ None, Some(set)) => {
                set.ones().filter(|&key| key < entries && other.is_none_or(|other| other.get(key))).collect()
            }
        }
    }

    /// How many keys [`Self::needed`] gives.
    pub fn count(&self, column: usize, segment: &dyn Segment, candidates: Option<&Bitmap>) -> u64 {
        match (self.marked.get(&(column, std::ptr::from_ref(segment.header()))), candidates) {
            (None, None) => segment.header().columns[column].entries().into(),
            (Some(set), None) | (None, Some(set)) => set.count().into(),
            (Some(a), Some(b)) => {
                a.words().iter().zip(b.words()).map(|(a, b)| u64::from((a & b).count_ones())).sum()
            }
        }
    }
}
