//! A further pass over the rows of some groups that an earlier pass has found.
//!
//! The host lists those groups, and the device numbers each row by the entry that it belongs to. That number then selects
//! what the host has worked out for the group.

use std::rc::Rc;

use super::cells::Cells;
use super::domain::Domain;
use super::layout::{Display, Layout, PackedKey};
use super::listing::{Digit, Listing};
use super::packing::Packing;
use super::part::Part;
use super::pass::Pass;
use crate::Result;
use crate::bind::compile::{Program, Writer};
use crate::bind::scalar::Bound;
use crate::bind::tables::Tables;
use crate::bind::term::Term;
use crate::program::Op;

/// Runs a pass, and gives its records.
pub type Run<'a, E> = &'a mut dyn FnMut(&Pass) -> std::result::Result<Vec<u64>, E>;

/// The input of an aggregate in all segments, at one scale, and the term that is 1 where it is not NULL.
pub(super) fn inputs_of(parts: &[&Part], aggregate: usize) -> (Vec<Bound>, Vec<Term>) {
    let all = || parts.iter().map(|part| &part.aggregates[aggregate]);
    let scale = all().flat_map(|inputs| &inputs.values).map(|value| value.scale).max().unwrap_or(0);
    (
        all().flat_map(|inputs| &inputs.values).map(|value| value.clone().at_scale(scale)).collect(),
        all().flat_map(|inputs| &inputs.present).cloned().collect(),
    )
}

pub(super) struct FollowUp {
    listing: Listing,
    /// For each segment, its program so far.
    writers: Vec<Writer>,
    /// For each segment, the number of a row's entry, from 0.
    pub number: Vec<Term>,
    /// The position in the list of the entry that has each number.
    pub entries: Vec<usize>,
    rows: u64,
}

impl FollowUp {
    /// The list has `count` different entries, and at least one. Rows that have none are dropped, and so are those for
    /// which `present` is 0.
    pub fn new(first: &Pass, (digits, count): (&[Digit], usize), present: &[Term]) -> Result<Self> {
        let mut this = Self {
            listing: Listing::new(first),
            writers: first.starts.concat(),
            number: Vec::new(),
            entries: vec![0; count],
            rows: first.rows,
        };
        let (found, numbers) = this.listing.find(digits, count)?;
        numbers.into_iter().zip(0..).for_each(|(number, entry)| this.entries[number as usize - 1] = entry);
        for (writer, (found, present)) in this.writers.iter_mut().zip(found.iter().zip(present)) {
            for kept in [present, found].into_iter().filter(|kept| kept.as_constant() != Some(1)) {
                writer.sink(Op::Keep, kept, 0)?;
            }
        }
        this.number = this.hold(found.into_iter().map(|found| found.plus(-1)))?;
        Ok(this)
    }

    /// For each segment, the term for the value of a row's entry.
    pub fn value(&mut self, of_entry: impl Fn(usize) -> u64) -> Result<Vec<Term>> {
        let values: Vec<_> = self.entries.iter().map(|&entry| of_entry(entry)).collect();
        let number = self.number.clone();
        let mut half = |high| {
            self.listing.look_up(number.iter().map(|at| at.clone().times(2).plus(high)), Op::Map, &values)
        };
        let halves = half(0)?.into_iter().zip(half(1)?);
        Ok(halves.map(|(low, high)| low.binary(Op::Add, high.times(1 << 32))).collect())
    }

    /// Computes a term of each segment once, for several uses.
    pub fn hold(&mut self, terms: impl Iterator<Item = Term>) -> Result<Vec<Term>> {
        self.writers.iter_mut().zip(terms).map(|(writer, term)| writer.hold(&term)).collect()
    }

    /// The programs that report the rows for which a term is 1, and their tables. The first pass must have one part.
    pub fn selection(mut self, terms: impl Iterator<Item = Term>) -> Result<(Vec<Program>, Tables)> {
        let program =
            |(mut writer, term): (Writer, Term)| writer.sink(Op::Select, &term, 0).map(|()| writer.finish());
        Ok((
            self.writers.into_iter().zip(terms).map(program).collect::<Result<_>>()?,
            self.listing.tables.remove(0),
        ))
    }

    pub fn cells(&self) -> Cells {
        Cells::new(self.writers.len(), self.rows)
    }

    /// The pass that groups the rows by one key, which is below `range`.
    pub fn finish(self, key: Vec<Term>, range: u64, cells: Cells) -> Result<Pass> {
        let mut packing = Packing::default();
        let key = PackedKey {
            domain: Rc::new(Domain::Numbers { min: 0, step: 1, count: range.into(), scale: 0 }),
            nullable: false,
            digits: packing.add(key, range.into())?,
            display: Display::Uniform(0),
            rank: None,
        };
        let layout = Layout {
            keys: vec![key],
            aggregates: Vec::new(),
            cells: cells.kinds.len(),
            string_ids: Vec::new(),
            ranges: packing.words.iter().map(|word| word.range).collect(),
            set_words: Vec::new(),
            complete: true,
        };
        let mut starts = vec![Vec::new(); self.listing.tables.len()];
        self.listing.parts.into_iter().zip(self.writers).for_each(|(part, writer)| starts[part].push(writer));
        Ok(Pass {
            layout: Rc::new(layout),
            tables: self.listing.tables,
            starts,
            words: packing.words,
            sets: Vec::new(),
            cells,
            rows: self.rows,
            estimated_groups: range,
            estimated_rows: self.rows,
        })
    }
}
