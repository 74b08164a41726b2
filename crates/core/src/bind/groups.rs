//! Reads the table of groups that the device has filled.

use super::grouping::Grouping;
use crate::Result;
use crate::program::{GroupTable, KEY_WORD_RANGE};
use crate::value::{MAX_SCALE, Number, Value};

/// Where in a slot a measure is.
#[derive(Debug)]
pub(super) enum Reading {
    Nothing,
    /// `display` is the display scale, or else the cell that holds it.
    Sum {
        cell: usize,
        scale: u8,
        display: std::result::Result<u16, usize>,
    },
    FloatSum {
        cell: usize,
    },
    /// Without `display`, the display scale is in the key's low bits.
    Extreme {
        cell: usize,
        least: bool,
        float: bool,
        scale: u8,
        display: Option<u16>,
    },
}

/// What the keys and cells of a table mean.
#[derive(Debug)]
pub struct Layout {
    pub(super) grouping: Grouping,
    /// For each measure, the cell of its count and its value's place.
    pub(super) measures: Vec<(usize, Reading)>,
}

/// A sum, minimum or maximum.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Folded {
    /// `key` is the value times ten to `scale`.
    Exact {
        key: i128,
        scale: u8,
        display: u16,
    },
    Float(f64),
}

/// The groups that have at least one row.
#[derive(Debug)]
pub struct Groups {
    layout: Layout,
    cells: Vec<u64>,
    cells_each: usize,
    words: Vec<u32>,
    words_each: usize,
}

impl Groups {
    pub fn new(layout: Layout, table: &GroupTable, content: &[u64]) -> Self {
        let (cells_each, key_words) = (table.cells.len(), table.key_words as usize);
        let (all_cells, all_words) = content.split_at(table.cell_bytes() / 8);
        let all_words: &[u32] = bytemuck::cast_slice(all_words);
        let (mut cells, mut words) = (Vec::new(), Vec::new());
        for (slot, own) in all_cells.chunks_exact(cells_each).enumerate().filter(|(_, own)| own[0] > 0) {
            cells.extend_from_slice(own);
            match key_words {
                0 => words.push(slot as u32),
                _ => words.extend(
                    all_words[slot * key_words..][..key_words].iter().map(|w| w % KEY_WORD_RANGE as u32),
                ),
            }
        }
        Self { layout, cells, cells_each, words, words_each: key_words.max(1) }
    }

    pub fn len(&self) -> usize {
        self.cells.len() / self.cells_each
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// False if two groups may differ only in a key's display scale or sign of zero.
    pub fn displays_are_uniform(&self) -> bool {
        self.layout.grouping.displays_are_uniform()
    }

    pub fn key(&self, group: usize, key: usize) -> Result<Value<'_>> {
        self.layout.grouping.value(key, &self.words[group * self.words_each..][..self.words_each])
    }

    /// How many of a measure's inputs were not NULL, and their fold if there were any.
    pub fn measure(&self, group: usize, measure: usize) -> (u64, Option<Folded>) {
        let cells = &self.cells[group * self.cells_each..][..self.cells_each];
        let (count, reading) = &self.layout.measures[measure];
        let folded = match *reading {
            Reading::Nothing => None,
            Reading::FloatSum { cell } => Some(Folded::Float(f64::from_bits(cells[cell]))),
            Reading::Sum { cell, scale, display } => {
                let key = i128::from(cells[cell + 1] as i64) << 64 | i128::from(cells[cell]);
                Some(Folded::Exact { key, scale, display: display.unwrap_or_else(|cell| cells[cell] as u16) })
            }
            Reading::Extreme { cell, least, float, scale, display } => {
                let key = if least { !cells[cell] } else { cells[cell] } as i64 ^ i64::MIN;
                let radix = i64::from(MAX_SCALE) + 1;
                Some(match display {
                    _ if float => Folded::Float(Number::integer(key).to_f64()),
                    Some(display) => Folded::Exact { key: key.into(), scale, display },
                    None => Folded::Exact {
                        key: key.div_euclid(radix).into(),
                        scale,
                        display: key.rem_euclid(radix) as u16,
                    },
                })
            }
        };
        (cells[*count], folded.filter(|_| cells[*count] > 0))
    }
}
