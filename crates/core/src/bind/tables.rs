//! The look-up tables that go to the device with a query.

use std::rc::Rc;

use foldhash::HashMap;

use super::term::{Table, Term};
use crate::bitmap::Bitmap;
use crate::numbering::Numbering;
use crate::program::Op;
use crate::ranges::Ranges;
use crate::strings::Chain;
use crate::{Error, Result};

/// The most bytes of tables that a query may have.
pub const MAX_BYTES: usize = 64 << 20;
/// A set that spreads over more keys than this is searched, not kept as a bit for each key.
const MAX_BITS: i128 = 1 << 23;

#[derive(Debug, Clone, Copy)]
enum Set {
    Bits {
        table: Table,
        first: i64,
    },
    /// The keys at which membership changes.
    Edges(Table),
}

/// A copy shares the words until either adds to them.
#[derive(Debug, Clone, Default)]
pub struct Tables {
    words: Rc<Vec<u64>>,
    /// Sets that several segments share, by address. Holding each keeps its address its own.
    shared: HashMap<*const Ranges, (Rc<Ranges>, Set)>,
    /// The chains that derived chunks name.
    pub chains: Vec<Rc<Chain>>,
}

impl Tables {
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub(super) fn add(&mut self, words: &[u64]) -> Result<Table> {
        if (self.words.len() + words.len()) * 8 > MAX_BYTES {
            return Err(Error::TooLarge("the query's look-up tables are too large"));
        }
        let table = Table { start: self.words.len() as u32, words: words.len() as u32 };
        Rc::make_mut(&mut self.words).extend_from_slice(words);
        Ok(table)
    }

    /// A table for [`Op::Map`].
    pub(super) fn add_numbers(&mut self, numbers: &[u32]) -> Result<Table> {
        self.add(&bytemuck::pod_collect_to_vec(numbers))
    }

    /// `images[position]`.
    pub(super) fn map(&mut self, position: Term, images: &[u32]) -> Result<Term> {
        Ok(position.lookup(Op::Map, self.add_numbers(images)?))
    }

    /// For a `key` that is among the sorted `keys`, the image at the same position.
    pub(super) fn sparse_map(&mut self, key: Term, keys: &[u32], images: &[u32]) -> Result<Term> {
        let span = keys.last().map_or(0, |&last| last as usize + 1);
        if span <= 2 * keys.len() {
            let mut by_key = vec![0; span];
            keys.iter().zip(images).for_each(|(&key, &image)| by_key[key as usize] = image);
            return self.map(key, &by_key);
        }
        let keys: Vec<i64> = keys.iter().map(|&key| key.into()).collect();
        let number = if span / 256 > keys.len() {
            key.lookup(Op::Find, self.add(bytemuck::cast_slice(&keys))?)
        } else {
            key.plus(-keys[0]).lookup(Op::Rank, self.add(&Numbering::new(&keys).words)?)
        };
        self.map(number, &[&[0], images].concat())
    }

    pub(super) fn add_chain(&mut self, chain: &Rc<Chain>) -> usize {
        self.chains.iter().position(|known| Rc::ptr_eq(known, chain)).unwrap_or_else(|| {
            self.chains.push(chain.clone());
            self.chains.len() - 1
        })
    }

    /// Whether `key` is in `set`.
    pub(super) fn member(&mut self, key: Term, set: &Rc<Ranges>) -> Result<Term> {
        let stored = match self.shared.get(&Rc::as_ptr(set)) {
            Some(&(_, stored)) => stored,
            None => {
                let stored = self.add_set(set)?;
                if Rc::strong_count(set) > 1 {
                    self.shared.insert(Rc::as_ptr(set), (set.clone(), stored));
                }
                stored
            }
        };
        Ok(match stored {
            Set::Bits { table, first } => key.plus(first.wrapping_neg()).lookup(Op::TestBit, table),
            Set::Edges(table) => key.lookup(Op::Search, table).binary(Op::And, Term::constant(1)),
        })
    }

    fn add_set(&mut self, set: &Ranges) -> Result<Set> {
        let set = set.intersection(&Ranges::between(i64::MIN.into(), i64::MAX.into()));
        let ranges = set.as_slice();
        if let (Some(&(first, _)), Some(&(_, last))) = (ranges.first(), ranges.last())
            && last - first < MAX_BITS.min(ranges.len() as i128 * 1024)
        {
            let mut bits = Bitmap::new((last - first + 1) as u32);
            ranges
                .iter()
                .for_each(|(low, high)| bits.set_range((low - first) as u32..(high - first + 1) as u32));
            return Ok(Set::Bits { table: self.add(bits.words())?, first: first as i64 });
        }
        let edges = ranges.iter().flat_map(|&(low, high)| [low, high + 1]);
        let edges: Vec<u64> =
            edges.filter_map(|edge| i64::try_from(edge).ok()).map(|edge| edge as u64).collect();
        Ok(Set::Edges(self.add(&edges)?))
    }
}
