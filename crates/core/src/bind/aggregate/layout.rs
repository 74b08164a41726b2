//! Describes and reads a *record*, which is one group as it comes from the device: its cells and its packed keys.

use std::rc::Rc;

use super::domain::Domain;
use super::packing::Digits;
use super::part::DISPLAY_BITS;
use crate::Result;
use crate::bind::images::Image;
use crate::strings::Chain;
use crate::value::{MAX_SCALE, Number, Value};

/// The key or the cell of a record that holds a value's position in its domain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Holder {
    Key(usize),
    Cell(usize),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Display {
    Uniform(u16),
    /// The cell that holds the greatest display scale of the group's rows.
    Cell(usize),
}

/// Where in a record an aggregate's value is.
#[derive(Debug)]
pub(super) enum Reading {
    Nothing,
    /// The aggregate's argument is the key with this number, and the host has yet to aggregate it.
    Key(usize),
    /// With `base`, one cell holds the sum of the values' distances from it. Otherwise two hold their sum.
    Sum {
        cell: usize,
        base: Option<i64>,
        scale: u8,
        display: Display,
    },
    FloatSum {
        cell: usize,
    },
    /// Without `display`, the display scale is in the key's low bits.
    Extreme {
        cell: usize,
        /// What the cell's value is counted from.
        base: i64,
        least: bool,
        float: bool,
        scale: u8,
        display: Option<u16>,
    },
    /// The least or the greatest of the strings whose positions are in the low halves of the cells that are not 0.
    String {
        cells: [Option<usize>; 2],
        least: bool,
        domain: Rc<Domain>,
    },
}

#[derive(Debug)]
pub(super) struct Accumulator {
    /// The cell that counts its values.
    pub count: usize,
    pub reading: Reading,
    /// The least and the greatest key of an exact input.
    pub bounds: (i128, i128),
    /// The number of its set, and its argument in the keys of that.
    pub distinct: Option<(usize, PackedKey)>,
}

#[derive(Debug)]
pub(super) struct PackedKey {
    pub domain: Rc<Domain>,
    /// Whether field 0 is NULL.
    pub nullable: bool,
    pub digits: Digits,
    pub display: Display,
    /// The cell that has the rank of an interned string.
    pub rank: Option<usize>,
}

impl PackedKey {
    fn field(&self, value: &Image) -> Option<u64> {
        match value {
            Image::Null if self.nullable => Some(0),
            _ => Some(self.domain.find(value)? + u64::from(self.nullable)),
        }
    }
}

#[derive(Debug)]
pub struct Layout {
    pub(super) keys: Vec<PackedKey>,
    pub(super) aggregates: Vec<Accumulator>,
    pub(super) cells: usize,
    /// The strings that follow a record once it has been decoded.
    pub(super) string_ids: Vec<(Holder, Rc<Domain>)>,
    /// How many values each word of a group's key can take.
    pub(super) ranges: Vec<u64>,
    /// How many words the keys of each set have.
    pub(super) set_words: Vec<u32>,
    /// Whether each record is a whole group. Otherwise the host must merge the records.
    pub complete: bool,
}

/// An aggregate's value in one group.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Accumulated<'a> {
    /// `key` is the value times ten to `scale`.
    Exact {
        key: i128,
        scale: u8,
        display: u16,
    },
    Float(f64),
    /// A least or greatest string, or the argument of all the record's rows, which has not been aggregated.
    Argument(Value<'a>),
}

impl Layout {
    /// The size of a record as the device gives it, in words of 8 bytes.
    pub fn record_words(&self) -> usize {
        self.cells + self.ranges.len().div_ceil(2).max(1)
    }

    /// The groups of records that have been decoded.
    pub fn groups<'a>(&'a self, mut records: &'a [u64]) -> impl Iterator<Item = Group<'a>> {
        std::iter::from_fn(move || {
            let group = (!records.is_empty()).then(|| self.group(records))?;
            records = &records[group.record.len()..];
            Some(group)
        })
    }

    /// The groups of records as the device gives them, which lack their strings.
    pub(super) fn undecoded<'a>(&'a self, records: &'a [u64]) -> impl Iterator<Item = Group<'a>> + Clone {
        records.chunks_exact(self.record_words()).map(|record| Group { layout: self, record })
    }

    /// The first group of records that have been decoded.
    pub fn group<'a>(&'a self, records: &'a [u64]) -> Group<'a> {
        let strings = trailing_strings(&records[self.record_words()..]).take(self.string_ids.len());
        let words = strings.map(string_words).sum::<usize>();
        Group { layout: self, record: &records[..self.record_words() + words] }
    }

    /// Whether the positions of a key's values are in the order of those values.
    pub fn is_ordered(&self, key: usize) -> bool {
        matches!(*self.keys[key].domain, Domain::Numbers { .. })
    }

    /// The chain that a key's strings are numbered in, if they are.
    pub fn key_chain(&self, key: usize) -> Option<&Rc<Chain>> {
        self.keys[key].domain.chain()
    }

    /// The chain in which the strings of a DISTINCT aggregate's argument are numbered, if they are.
    pub fn argument_chain(&self, aggregate: usize) -> Option<&Rc<Chain>> {
        self.aggregates[aggregate].distinct.as_ref()?.1.domain.chain()
    }

    /// The key words of the group with these keys, of which there is at least one. `None` if no row on the
    /// device can be in that group.
    pub fn group_words(&self, values: &[Image]) -> Option<Vec<u32>> {
        let fields = self.keys.iter().zip(values).map(|(key, value)| Some((&key.digits, key.field(value)?)));
        let fields = fields.collect::<Option<Vec<_>>>()?;
        let mut words = vec![0; self.ranges.len().max(1)];
        fields.iter().for_each(|&(digits, field)| digits.write(field, &mut words));
        // Keys that agree in all the device's rows share their digits.
        fields.iter().all(|&(digits, field)| digits.read(&words) == field).then_some(words)
    }

    /// The set in which a DISTINCT aggregate keeps its values.
    pub fn set_of(&self, aggregate: usize) -> Option<usize> {
        self.aggregates[aggregate].distinct.as_ref().map(|&(set, _)| set)
    }

    /// The key words of a value of a DISTINCT aggregate in the group with the words `group`.
    pub fn set_words(&self, aggregate: usize, group: &[u32], value: &Image) -> Option<Vec<u32>> {
        let (set, argument) = self.aggregates[aggregate].distinct.as_ref()?;
        let mut words = group.to_vec();
        words.resize(self.set_words[*set] as usize, 0);
        argument.digits.write(argument.field(value)?, &mut words);
        self.keys.iter().all(|key| key.digits.read(&words) == key.digits.read(group)).then_some(words)
    }
}

/// One record.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub(super) layout: &'a Layout,
    pub record: &'a [u64],
}

impl<'a> Group<'a> {
    pub fn rows(self) -> u64 {
        self.record[0]
    }

    fn display(self, display: Display) -> u16 {
        match display {
            Display::Uniform(display) => display,
            Display::Cell(cell) => self.record[cell] as u16,
        }
    }

    /// A number that groups share if they have the same value of this key.
    pub fn field(self, key: usize) -> u64 {
        self.layout.keys[key].digits.read(bytemuck::cast_slice(&self.record[self.layout.cells..]))
    }

    pub fn key(self, number: usize) -> Result<Value<'a>> {
        let key = &self.layout.keys[number];
        self.value(Holder::Key(number), &key.domain, self.display(key.display) as u8)
    }

    /// See [`Layout::is_ordered`]. For such a key, NULL has no position.
    pub fn key_position(self, key: usize) -> Option<u64> {
        self.position(Holder::Key(key))
    }

    /// The position in its domain of a value, unless that is NULL.
    pub(super) fn position(self, holder: Holder) -> Option<u64> {
        match holder {
            Holder::Key(number) => self.field(number).checked_sub(self.layout.keys[number].nullable.into()),
            Holder::Cell(cell) => (self.record[cell] != 0).then(|| self.record[cell] & u64::from(u32::MAX)),
        }
    }

    fn value(self, holder: Holder, domain: &'a Domain, display: u8) -> Result<Value<'a>> {
        let Some(position) = self.position(holder) else { return Ok(Value::Null) };
        let mut strings =
            self.layout.string_ids.iter().zip(trailing_strings(&self.record[self.layout.record_words()..]));
        match strings.find(|((known, _), _)| *known == holder) {
            Some((_, bytes)) => Ok(Value::Bytes(bytes)),
            None => domain.value(position, display),
        }
    }

    /// How many of an aggregate's inputs were not NULL, and their aggregate if there were any.
    pub fn aggregate(self, number: usize) -> Result<(u64, Option<Accumulated<'a>>)> {
        let (accumulator, cells) = (&self.layout.aggregates[number], self.record);
        let count = cells[accumulator.count];
        let accumulated = match accumulator.reading {
            _ if count == 0 => None,
            Reading::Nothing => None,
            Reading::Key(key) => Some(Accumulated::Argument(self.key(key)?)),
            Reading::String { cells, least, ref domain } => {
                let values =
                    cells.into_iter().flatten().map(|cell| self.value(Holder::Cell(cell), domain, 0));
                let strings =
                    values.collect::<Result<Vec<_>>>()?.into_iter().filter_map(|value| match value {
                        Value::Bytes(bytes) => Some(bytes),
                        _ => None,
                    });
                if least { strings.min() } else { strings.max() }.map(Value::Bytes).map(Accumulated::Argument)
            }
            Reading::FloatSum { cell } => Some(Accumulated::Float(f64::from_bits(cells[cell]))),
            Reading::Sum { cell, base, scale, display } => {
                let rest = base.map_or_else(
                    || i128::from(cells[cell + 1] as i64) << 64,
                    |base| i128::from(base) * i128::from(count),
                );
                Some(Accumulated::Exact {
                    key: rest + i128::from(cells[cell]),
                    scale,
                    display: self.display(display),
                })
            }
            Reading::Extreme { cell, base, least, float, scale, display } => {
                let unsigned = cells[cell].wrapping_add_signed(base);
                let key = if least { !unsigned } else { unsigned } as i64 ^ i64::MIN;
                Some(match display {
                    _ if float => Accumulated::Float(Number::integer(key).to_f64()),
                    Some(display) => Accumulated::Exact { key: key.into(), scale, display },
                    None => {
                        let display = (key & i64::from(MAX_SCALE)) as u16;
                        Accumulated::Exact { key: (key >> DISPLAY_BITS).into(), scale, display }
                    }
                })
            }
        };
        Ok((count, accumulated))
    }
}

/// The words that a string takes in a decoded record.
pub(super) fn string_words(string: &[u8]) -> usize {
    1 + string.len().div_ceil(8)
}

/// The strings that follow a decoded record.
fn trailing_strings(mut rest: &[u64]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (&len, bytes) = rest.split_first()?;
        let string = &bytemuck::cast_slice(bytes)[..len as usize];
        rest = &rest[string_words(string)..];
        Some(string)
    })
}
