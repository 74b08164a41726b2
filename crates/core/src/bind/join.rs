//! Binds the probes of a star join. A key leads to the number of a row of the small side, 0 for none,
//! and that to whatever the query reads of the row.

use std::rc::Rc;

use foldhash::HashMap;

use super::formula::{FEW_RANGES, Formula};
use super::images::Images;
use super::tables::Table;
use super::term::Term;
use super::{Binder, Filter, Located, Segment};
use crate::Result;
use crate::bitmap::Bitmap;
use crate::format::column::Meaning;
use crate::format::segment::Header;
use crate::plan::{Lookup, Use};
use crate::program::Op;
use crate::ranges::Ranges;

/// The entries of a dictionary that join, and the row of each.
type EntryRows = Rc<(Vec<u32>, Vec<u32>)>;

/// The tables that have been made of the sides.
#[derive(Default)]
pub(super) struct Probes {
    keys: HashMap<usize, Table>,
    /// By side and segment, where the key has a dictionary.
    entries: HashMap<(usize, *const Header), EntryRows>,
    /// By look-up: each row's image, and the table of those.
    images: HashMap<usize, Rc<[u32]>>,
    maps: HashMap<usize, Table>,
    /// By look-up and image: the rows that have it, unless none has.
    bits: HashMap<(usize, u32), Option<Table>>,
}

/// The rows whose key cannot be looked for. A side's keys are whole numbers.
fn unprobed(located: Located) -> Formula {
    if located.column.scale() > 0 { located.is_null().negated() } else { located.is_unknown() }
}

impl Binder<'_> {
    /// Whether `side` has a row whose key is the column's value.
    pub(super) fn joined(&mut self, column: usize, side: usize, segment: &dyn Segment) -> Result<Filter> {
        let located = Located::new(segment, column);
        let found = if let Meaning::Dictionary { .. } = located.column.meaning {
            let rows = self.entry_rows(column, side, segment)?;
            self.with_entries(located, rows.0.iter().copied())?
        } else {
            let keys = self.host.side_keys(side);
            match keys.bounds.map(|(low, high)| (i128::from(low), i128::from(high))) {
                None => return Ok(Filter::exact(Formula::Constant(false))),
                Some((low, high)) if high - low + 1 == keys.len() as i128 => {
                    located.with_keys(&[(low, high)])
                }
                Some(_) if keys.len() <= FEW_RANGES => {
                    let keys: Ranges = keys.keys().into_iter().map(|key| (key.into(), key.into())).collect();
                    located.with_keys(keys.as_slice())
                }
                Some(bounds) => {
                    let row = self.side_row(column, side, segment)?;
                    located
                        .with_keys(&[bounds])
                        .and(Formula::Term(row.binary(Op::Greater, Term::constant(0))))
                }
            }
        };
        Ok(Filter::with_recheck(found, unprobed(located)))
    }

    fn entry_rows(&mut self, column: usize, side: usize, segment: &dyn Segment) -> Result<EntryRows> {
        let position = (side, std::ptr::from_ref(segment.header()));
        if !self.probes.entries.contains_key(&position) {
            crate::interrupt::check();
            let (purpose, entries) = (Use::Joined(side), segment.header().columns[column].entries());
            let strings = self.host.side_entries(side);
            let mut rows: Vec<_> = match strings
                .filter(|strings| self.is_worth_searching(purpose, strings.len(), column, segment))
            {
                Some(strings) => {
                    self.keys_of(purpose, &strings, column, segment)?.iter().copied().zip(1..).collect()
                }
                None => {
                    let keys = self.prepared.needed(column, segment, None);
                    let entries = segment.entries(column, &keys)?;
                    keys.into_iter()
                        .zip(entries.entries().map(|entry| self.host.side_row(side, entry)))
                        .collect()
                }
            };
            rows.retain(|&(key, row)| key < entries && row > 0);
            rows.sort_unstable();
            self.probes.entries.insert(position, Rc::new(rows.into_iter().unzip()));
        }
        Ok(self.probes.entries[&position].clone())
    }

    /// The side's row for each row that has a key.
    fn side_row(&mut self, column: usize, side: usize, segment: &dyn Segment) -> Result<Term> {
        let located = Located::new(segment, column);
        if let Meaning::Dictionary { .. } = located.column.meaning {
            let rows = self.entry_rows(column, side, segment)?;
            return self.tables.sparse_map(located.key(), &rows.0, &rows.1);
        }
        let keys = self.host.side_keys(side);
        if !self.probes.keys.contains_key(&side) {
            self.probes.keys.insert(side, self.tables.add(&keys.words)?);
        }
        let table = self.probes.keys[&side];
        Ok(match keys.bounds.filter(|_| keys.dense) {
            Some((first, _)) => located.key().plus(first.wrapping_neg()).lookup(Op::Rank, table),
            None => located.key().lookup(Op::Find, table),
        })
    }

    /// The image of no row, and then those of the side's rows.
    fn row_images(&mut self, lookup: Lookup) -> Result<Rc<[u32]>> {
        if !self.probes.images.contains_key(&lookup.number) {
            let (values, positions) = self.host.side_values(lookup.number);
            let number = |value| {
                let image = self.host.side_image(lookup.number, value);
                self.record(lookup, image, 0)
            };
            let numbers = (0..values).map(number).collect::<Result<Vec<_>>>()?;
            let by_row = std::iter::once(Images::NULL)
                .chain(positions.iter().map(|&position| numbers[position as usize]));
            self.probes.images.insert(lookup.number, by_row.collect());
        }
        Ok(self.probes.images[&lookup.number].clone())
    }

    /// This and the next mean nothing for a row that does not join.
    pub(super) fn side_image(&mut self, lookup: Lookup, side: usize, segment: &dyn Segment) -> Result<Term> {
        if !self.probes.maps.contains_key(&lookup.number) {
            let images = self.row_images(lookup)?;
            self.probes.maps.insert(lookup.number, self.tables.add_numbers(&images)?);
        }
        Ok(self.side_row(lookup.column, side, segment)?.lookup(Op::Map, self.probes.maps[&lookup.number]))
    }

    pub(super) fn with_side_image(
        &mut self,
        lookup: Lookup,
        side: usize,
        image: u32,
        segment: &dyn Segment,
    ) -> Result<Formula> {
        if !self.probes.bits.contains_key(&(lookup.number, image)) {
            let images = self.row_images(lookup)?;
            let mut rows = Bitmap::new(images.len() as u32);
            images
                .iter()
                .zip(0..)
                .skip(1)
                .filter(|(of_row, _)| **of_row == image)
                .for_each(|(_, row)| rows.set(row));
            let table = (rows.count() > 0).then(|| self.tables.add(rows.words())).transpose()?;
            self.probes.bits.insert((lookup.number, image), table);
        }
        let rows = match self.probes.bits[&(lookup.number, image)] {
            Some(table) => {
                Formula::Term(self.side_row(lookup.column, side, segment)?.lookup(Op::TestBit, table))
            }
            None => Formula::Constant(false),
        };
        Ok(if image == Images::UNKNOWN {
            rows.or(unprobed(Located::new(segment, lookup.column)))
        } else {
            rows
        })
    }
}
