//! Turns the slots of a table of groups into segments in a buffer, with a row for each slot.

use std::ops::Range;
use std::rc::Rc;

use super::columns::{Coded, cell};
use super::pass::Pass;
use crate::bind::compile::{Program, Writer};
use crate::bind::filter::Filter;
use crate::bind::formula::Formula;
use crate::bind::host::Host;
use crate::bind::segment::Segment;
use crate::bind::tables::Tables;
use crate::bind::term::{Chunk, Term};
use crate::format::column::{Column, Display, Meaning};
use crate::format::dictionary::Dictionary;
use crate::format::segment::{Header, MAX_ROWS};
use crate::format::span::Span;
use crate::group_table::{Cell, GroupTable};
use crate::plan::GroupColumn;
use crate::program::Op;
use crate::protocol::ALIGNMENT;
use crate::ranges::Ranges;
use crate::value::Class;
use crate::{Error, Result};

/// The cell of the totals that counts the groups. The greatest code of each array follows.
const GROUPS: usize = 0;
const MAXIMA: usize = 1;

pub struct Extraction {
    pub tables: Tables,
    /// The arrays that are written, and the width of each. The first counts each slot's rows.
    arrays: Vec<(Term, u8)>,
    /// Each column, the array of its codes, and that of its display scales unless they are constant.
    columns: Vec<(Coded, usize, Option<usize>)>,
}

/// Some slots of a table of groups, as the rows of a segment.
pub struct GroupSegment {
    header: Header,
    pub first_slot: u32,
    /// Where in the buffer the spans of its columns start.
    pub offset: u64,
    occupied: Formula,
    dictionaries: Vec<Option<Rc<Dictionary>>>,
}

impl GroupSegment {
    /// Leaves the empty slots out of a filter.
    pub fn occupied(&self, filter: Filter) -> Filter {
        Filter { possible: self.occupied.clone().and(filter.possible), ..filter }
    }
}

impl Segment for GroupSegment {
    fn header(&self) -> &Header {
        &self.header
    }

    fn dictionary(&self, column: usize) -> Result<Rc<Dictionary>> {
        self.dictionaries[column].clone().ok_or(Error::Damaged("a column lacks its dictionary"))
    }

    fn clusters(&self, column: usize) -> Result<Rc<Ranges>> {
        let Column { min, max, .. } = self.header.columns[column];
        Ok(Rc::new(Ranges::between(min.into(), max.into())))
    }
}

/// The slots of each segment. They are of about one size, so that none is tiny.
fn shares(slots: u32) -> impl Iterator<Item = Range<u32>> {
    let size = slots.div_ceil(slots.div_ceil(MAX_ROWS));
    (0..slots).step_by(size as usize).map(move |first| first..slots.min(first + size))
}

fn width_for(last: u64) -> u8 {
    if last <= u32::MAX.into() { 4 } else { 8 }
}

impl Extraction {
    /// The most bytes that so many columns take for each slot.
    pub fn slot_bytes(columns: usize) -> u64 {
        8 + 9 * columns as u64
    }

    /// The most bytes that they take for a whole table.
    pub fn bytes(columns: usize, slots: u32) -> u64 {
        let padding = u64::from(slots.div_ceil(MAX_ROWS)) * (1 + 2 * columns as u64) * ALIGNMENT;
        u64::from(slots) * Self::slot_bytes(columns) + padding
    }

    pub fn new(
        pass: &Pass,
        table: &GroupTable,
        wanted: &[(GroupColumn, Class)],
        host: &mut dyn Host,
    ) -> Result<Self> {
        let (mut tables, mut arrays) = (Tables::default(), vec![(cell(0), width_for(pass.rows))]);
        let mut array = |term: &Term, width: u8| {
            arrays.iter().position(|(old, old_width)| old == term && *old_width == width).unwrap_or_else(
                || {
                    arrays.push((term.clone(), width));
                    arrays.len() - 1
                },
            )
        };
        let mut columns = Vec::new();
        for &column in wanted {
            let coded = pass.column(column, table.is_hashed(), host, &mut tables)?;
            let codes = array(&coded.codes, width_for(coded.last));
            let displays = coded.display.as_constant().is_none().then(|| array(&coded.display, 1));
            columns.push((coded, codes, displays));
        }
        Ok(Self { tables, arrays, columns })
    }

    /// The table of one slot that its programs fill.
    pub fn totals(&self) -> GroupTable {
        let maxima = self.arrays.iter().map(|&(_, width)| Cell::max_of(width));
        GroupTable::direct(1, std::iter::once(Cell::Count).chain(maxima).collect())
    }

    pub fn groups(totals: &[u64]) -> u64 {
        totals[GROUPS]
    }

    /// The slots of each segment, where it starts in the buffer, and the span of each array from there.
    fn addresses(&self, slots: u32) -> impl Iterator<Item = (Range<u32>, u64, Vec<Span>)> {
        let mut offset = 0;
        shares(slots).map(move |slots| {
            let mut end = 0;
            let span = |&(_, width): &(Term, u8)| {
                let span = Span { start: end, len: slots.len() as u32 * u32::from(width) };
                end += span.len.next_multiple_of(ALIGNMENT as u32);
                span
            };
            let spans = self.arrays.iter().map(span).collect();
            offset += u64::from(end);
            (slots, offset - u64::from(end), spans)
        })
    }

    /// The slots of each segment, and the program that writes its columns.
    pub fn programs(&self, slots: u32) -> Result<Vec<(Range<u32>, Program)>> {
        let program = |(slots, offset, spans): (_, u64, Vec<Span>)| {
            let mut writer = Writer::default();
            for (number, ((term, width), span)) in self.arrays.iter().zip(spans).enumerate() {
                let address = (offset + u64::from(span.start), *width);
                // An empty slot needs only its count of rows.
                writer.write(term, address, (number > 0).then_some((MAXIMA + number) as u32))?;
                if number == 0 {
                    writer.sink(Op::Keep, term, 0)?;
                    writer.sink(Op::Count, &Term::constant(1), GROUPS as u32)?;
                    writer.raise(term, *width, MAXIMA as u32)?;
                }
            }
            Ok((slots, writer.finish()))
        };
        self.addresses(slots).map(program).collect()
    }

    /// The segments that the programs have written, with the columns at these positions.
    pub fn segments(&self, slots: u32, totals: &[u64], positions: Range<usize>) -> Vec<GroupSegment> {
        let (columns, maxima) = (&self.columns[positions], &totals[MAXIMA..]);
        let segment = |(slots, offset, spans): (Range<u32>, _, Vec<Span>)| {
            let column = |&(ref coded, codes, displays): &(Coded, usize, Option<usize>)| {
                let first = u64::from(coded.nulls) + u64::from(coded.unknowns);
                let constant = || Display::Uniform(coded.display.as_constant().unwrap_or(0) as u8);
                let meaning = match &coded.dictionary {
                    Some(dictionary) => Meaning::Dictionary {
                        entries: dictionary.entries().len() as u32,
                        dictionary: Span::default(),
                        packed: None,
                    },
                    None => Meaning::Numbers {
                        scale: coded.scale,
                        display: displays.map_or_else(constant, |array| Display::PerRow(spans[array])),
                    },
                };
                Column {
                    meaning,
                    min: coded.min,
                    max: coded
                        .min
                        .wrapping_add_unsigned(maxima[codes].saturating_sub(first).wrapping_mul(coded.step)),
                    step: coded.step,
                    nulls: coded.nulls.into(),
                    unknowns: coded.unknowns.into(),
                    width: self.arrays[codes].1,
                    codes: spans[codes],
                }
            };
            let counts = Chunk::stored(spans[0], self.arrays[0].1);
            let (rows, columns_here) = (slots.len() as u32, columns.iter().map(column).collect());
            GroupSegment {
                header: Header {
                    rows,
                    first_block: 0,
                    last_block: 0,
                    tids: Span::default(),
                    columns: columns_here,
                },
                first_slot: slots.start,
                offset,
                occupied: Formula::codes(counts, maxima[0], Ranges::between(1, maxima[0].into())),
                dictionaries: columns.iter().map(|(coded, ..)| coded.dictionary.clone()).collect(),
            }
        };
        self.addresses(slots).map(segment).collect()
    }
}
