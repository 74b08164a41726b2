//! Computes a column of the groups from the slots of their table.
//!
//! A column has the codes of a segment's, so that the operators which read an index can read it too. A value
//! that has no exact key gets the code for "unknown", and its group is left to the host.

use std::rc::Rc;

use super::domain::Domain;
use super::fields::{Field, Fields, fields_of};
use super::layout::{Accumulator, Display, PackedKey, Reading};
use super::part::{DISPLAY_BITS, Part};
use super::pass::Pass;
use crate::Result;
use crate::bind::filter::Filter;
use crate::bind::formula::Formula;
use crate::bind::host::Host;
use crate::bind::images::Image;
use crate::bind::scalar::Bound;
use crate::bind::tables::Tables;
use crate::bind::term::Term;
use crate::format::dictionary::{Dictionary, Distinct};
use crate::group_table::GroupTable;
use crate::plan::{GroupColumn, Rounding};
use crate::program::{KEY_WORD_RANGE, Op, Source};
use crate::value::{Class, MAX_INLINE_BYTES, MAX_SCALE, Number, power_of_ten};

/// PostgreSQL computes an average to 16 digits. While the scaled sum is below this, that rounding cannot carry
/// it to or across a key.
const AVERAGE_DIGITS: u32 = 15;

/// A column, in the terms of [`crate::format::column::Column`].
pub(super) struct Coded {
    pub codes: Term,
    /// No code is greater.
    pub last: u64,
    pub min: i64,
    pub step: u64,
    pub scale: u8,
    pub display: Term,
    pub nulls: bool,
    pub unknowns: bool,
    pub dictionary: Option<Rc<Dictionary>>,
}

impl Coded {
    fn plain(codes: Term, last: u64, nulls: bool) -> Self {
        let display = Term::constant(0);
        Self { codes, last, min: 0, step: 1, scale: 0, display, nulls, unknowns: false, dictionary: None }
    }

    /// An opaque column of which the device knows only where it is `present`.
    fn unknown(present: Term) -> Self {
        Self { unknowns: true, dictionary: Some(Rc::default()), ..Self::plain(present, 1, true) }
    }
}

pub(super) fn cell(number: usize) -> Term {
    Term::source(Source::Field8, number * 8)
}

fn display_term(display: Display) -> Term {
    match display {
        Display::Uniform(display) => Term::constant(display.into()),
        Display::Cell(number) => cell(number),
    }
}

fn with(term: &Term, op: Op, constant: i64) -> Term {
    term.clone().binary(op, Term::constant(constant))
}

fn number(term: Term, (low, high): (i128, i128)) -> Bound {
    let fit = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into());
    Bound { term, low: fit(low), high: fit(high), ..Bound::integer(0) }
}

/// The key of a double, or of the single that it holds exactly.
fn float(bits: Term, class: Class) -> Bound {
    let negative_zero = Formula::Term(with(&bits, Op::Equal, i64::MIN));
    if class == Class::Float64 {
        let keys = (Number::from_f64(f64::NEG_INFINITY).key.into(), Number::NAN_KEY_64.into());
        return number(bits.unary(Op::Reflect), keys).rechecking(negative_zero);
    }
    let (magnitude, sign) =
        (with(&bits, Op::And, i64::MAX), with(&bits, Op::ShiftRight, 63).times(-2).plus(1));
    let [least, greatest] = [f32::MIN_POSITIVE, f32::MAX].map(|end| f64::from(end).to_bits());
    let normal = magnitude.clone().in_range(least as i64, greatest - least);
    let key = with(&magnitude, Op::ShiftRight, 29).plus((127 - 1023) << 23).binary(Op::Multiply, sign);
    let odd = Formula::Term(normal.clone()).or(Formula::Term(with(&bits, Op::Equal, 0))).negated();
    let most = i128::from(Number::from_f32(f32::MAX).key);
    number(key.binary(Op::Multiply, normal), (-most, most)).rechecking(odd)
}

impl Pass {
    pub(super) fn column(
        &self,
        (column, class): (GroupColumn, Class),
        hashed: bool,
        host: &mut dyn Host,
        tables: &mut Tables,
    ) -> Result<Coded> {
        match column {
            GroupColumn::Key(key) => self.key_column(key, class, hashed, tables),
            GroupColumn::Rank { key, position } => self.rank_column((key, position), hashed, host, tables),
            GroupColumn::Aggregate(number) | GroupColumn::Average(number, _) => {
                match &self.layout.aggregates[number] {
                    Accumulator { reading: Reading::String { .. }, count, .. } => {
                        Ok(Coded::unknown(with(&cell(*count), Op::Greater, 0)))
                    }
                    aggregate => coded(self.result(aggregate, column, class), tables),
                }
            }
        }
    }

    /// The groups as the rows of a part, whose keys are these columns: keys, and aggregates that are numbers.
    pub fn groups(&self, wanted: &[(GroupColumn, Class)], table: &GroupTable) -> Result<Part> {
        let (mut tables, mut keys) = (Tables::default(), Vec::new());
        let mut filters = vec![Filter::exact(Formula::Term(cell(0)))];
        for &(column, class) in wanted {
            keys.push(match column {
                GroupColumn::Key(key) | GroupColumn::Rank { key, .. } => {
                    let (key, hashed) = (&self.layout.keys[key], table.is_hashed());
                    let value = self.field(key, hashed).plus(-i64::from(key.nullable));
                    let (display, present) = (display_term(key.display), self.is_present(key, hashed));
                    let uniform = display.as_constant().map(|display| display as u8);
                    let segments = vec![Field { value, display, present }];
                    Fields { domain: key.domain.clone(), display: uniform, segments, internable: None }
                }
                GroupColumn::Aggregate(number) | GroupColumn::Average(number, _) => {
                    let bound = self.result(&self.layout.aggregates[number], column, class);
                    fields_of(vec![bound], &mut filters, &mut tables)?
                }
            });
        }
        let rows = table.slots.into();
        Ok(Part {
            tables,
            filters,
            keys,
            aggregates: Vec::new(),
            rows,
            estimated_groups: rows,
            estimated_rows: rows,
            completes: true,
        })
    }

    fn result(&self, aggregate: &Accumulator, column: GroupColumn, class: Class) -> Bound {
        let mut value = match (&aggregate.reading, column) {
            (&Reading::FloatSum { cell: sum }, GroupColumn::Average(..)) => {
                float(cell(sum).binary(Op::FloatDivide, cell(aggregate.count).unary(Op::ToFloat)), class)
            }
            (_, GroupColumn::Average(_, rounding)) => {
                average(self.value(aggregate, class), aggregate, rounding)
            }
            _ => self.value(aggregate, class),
        };
        if aggregate.count > 0 && !matches!(aggregate.reading, Reading::Nothing) {
            value.present = Formula::Term(with(&cell(aggregate.count), Op::Greater, 0));
        }
        value
    }

    fn value(&self, aggregate: &Accumulator, class: Class) -> Bound {
        let (rows, (low, high)) = (i128::from(self.rows), aggregate.bounds);
        match aggregate.reading {
            Reading::Nothing => number(cell(aggregate.count), (0, rows)),
            Reading::Key(_) | Reading::String { .. } => {
                unreachable!("only the numbers of complete groups have values")
            }
            Reading::FloatSum { cell: sum } if class == Class::Float32 => {
                float(cell(sum).unary(Op::ToSingle), class)
            }
            Reading::FloatSum { cell: sum } => float(cell(sum), class),
            Reading::Sum { cell: sum, base, scale, display } => {
                let term = cell(sum).binary(Op::Add, cell(aggregate.count).times(base.unwrap_or(0)));
                let total = number(term, (low.min(low * rows), high.max(high * rows)));
                let sign = with(&cell(sum), Op::ShiftRight, 63).times(-1);
                let wide = base.map_or_else(
                    || Formula::Term(cell(sum + 1).binary(Op::Equal, sign).inverted()),
                    |_| Formula::Constant(false),
                );
                Bound { scale, display: display_term(display), ..total }.rechecking(wide)
            }
            Reading::Extreme { cell: extreme, base, least, float: is_float, scale, display } => {
                let unsigned = cell(extreme).plus(base);
                let unsigned = if least { unsigned.complement() } else { unsigned };
                let (key, display) = match display {
                    _ if is_float => return float(unsigned.plus(i64::MIN).unary(Op::Reflect), class),
                    Some(display) => (unsigned.plus(i64::MIN), Term::constant(display.into())),
                    None => (
                        with(&unsigned, Op::ShiftRight, DISPLAY_BITS.into()).plus(i64::MIN >> DISPLAY_BITS),
                        with(&unsigned, Op::And, MAX_SCALE.into()),
                    ),
                };
                Bound { scale, display, ..number(key, (low, high)) }
            }
        }
    }

    fn field(&self, key: &PackedKey, hashed: bool) -> Term {
        key.digits.term(|word| {
            let held = Term::source(Source::Field4, self.layout.cells * 8 + word * 4);
            let term =
                if hashed { held.plus(-(KEY_WORD_RANGE as i64)) } else { Term::source(Source::Record, 0) };
            (term, self.layout.ranges[word])
        })
    }

    fn is_present(&self, key: &PackedKey, hashed: bool) -> Term {
        if key.nullable { with(&self.field(key, hashed), Op::Equal, 0).inverted() } else { Term::constant(1) }
    }

    /// Whether groups that have the same odd rank in a column may still differ in it.
    pub fn is_rounded(&self, column: GroupColumn) -> bool {
        matches!(column, GroupColumn::Rank { key, .. } if self.layout.key_chain(key).is_some())
    }

    fn key_column(&self, key: usize, class: Class, hashed: bool, tables: &mut Tables) -> Result<Coded> {
        let key = &self.layout.keys[key];
        let last = (key.domain.len() + u128::from(key.nullable) - 1) as u64;
        let coded = Coded::plain(self.field(key, hashed), last, key.nullable);
        let images = match &*key.domain {
            &Domain::Numbers { min, step, scale, .. } => {
                return Ok(Coded { min, step, scale, display: display_term(key.display), ..coded });
            }
            Domain::Entries(entries) => {
                return Ok(Coded { dictionary: Some(Rc::new(entries.values.clone())), ..coded });
            }
            Domain::Interned(..) => return Ok(Coded::unknown(self.is_present(key, hashed))),
            Domain::Images(images, ..) => images,
        };
        let numbers = || images.numbers().flatten();
        let (scale, mut entries) =
            (numbers().map(|number| number.scale).max().unwrap_or(0), Distinct::default());
        let key_of = |number: Number| number.key_at(scale).filter(|&key| key > i64::MIN + 2);
        let min = numbers().filter_map(key_of).min().unwrap_or(0);
        let code = |image: &Image| match image {
            Image::Null => (0, 0),
            Image::Number(number) => (key_of(*number).map_or(1, |key| 2 + key.abs_diff(min)), number.display),
            Image::Bytes(bytes) if bytes.len() <= MAX_INLINE_BYTES => (2 + u64::from(entries.add(bytes)), 0),
            _ => (1, 0),
        };
        let codes: Vec<_> = images.iter().skip(1).map(code).collect();
        let mut part = |of: fn(u64, u8) -> u32| match codes.iter().map(|&(c, d)| of(c, d)).collect::<Vec<_>>()
        {
            zeros if zeros.iter().all(|&bits| bits == 0) => Ok(Term::constant(0)),
            parts => tables.map(coded.codes.clone(), &parts),
        };
        Ok(Coded {
            codes: part(|code, _| code as u32)?
                .binary(Op::Add, part(|code, _| (code >> 32) as u32)?.times(1 << 32)),
            last: codes.iter().map(|&(code, _)| code).max().unwrap_or(0),
            min,
            step: 1,
            scale,
            display: part(|_, display| display.into())?,
            nulls: true,
            unknowns: true,
            dictionary: (class == Class::Opaque).then(|| Rc::new(entries.values)),
        })
    }

    fn rank_column(
        &self,
        (key, position): (usize, usize),
        hashed: bool,
        host: &mut dyn Host,
        tables: &mut Tables,
    ) -> Result<Coded> {
        let key = &self.layout.keys[key];
        let (entries, nulls): (Vec<&[u8]>, _) = match &*key.domain {
            Domain::Entries(entries) => (entries.values.entries().collect(), key.nullable),
            Domain::Images(images, ..) => {
                let bytes = images.iter().filter_map(|image| match image {
                    Image::Bytes(bytes) => Some(&**bytes),
                    _ => None,
                });
                (bytes.collect(), true)
            }
            Domain::Interned(chain, _) => {
                let ranks = key.rank.map_or_else(|| self.is_present(key, hashed), cell);
                return Ok(Coded { min: 1, ..Coded::plain(ranks, chain.last_rank(), true) });
            }
            Domain::Numbers { .. } => unreachable!("only opaque keys are ranked"),
        };
        let ranks = host.ranks(position, &entries)?.into_iter().map(|rank| rank + u32::from(nulls));
        let codes: Vec<_> = nulls.then_some(0).into_iter().chain(ranks).collect();
        Ok(Coded::plain(tables.map(self.field(key, hashed), &codes)?, entries.len() as u64, nulls))
    }
}

/// An exact sum divided by its count, with as many more decimals as the largest possible sum leaves room for.
fn average(sum: Bound, aggregate: &Accumulator, rounding: Rounding) -> Bound {
    let digits = sum.low.abs().max(sum.high.abs()).max(1).ilog10() + 1;
    let decimals = AVERAGE_DIGITS.saturating_sub(digits) as u8;
    let (factor, most) = (power_of_ten(decimals).unwrap_or(1), 10i64.pow(AVERAGE_DIGITS));
    let scaled = sum.within(-most / factor, most / factor).times(factor);
    let [quotient, remainder] =
        [Op::Divide, Op::Remainder].map(|op| scaled.term.clone().binary(op, cell(aggregate.count)));
    let (above, below) = (with(&remainder, Op::Greater, 0), with(&remainder, Op::Less, 0).times(-1));
    let (term, spread) = match rounding {
        Rounding::Down => (quotient.binary(Op::Add, below), 1),
        Rounding::Up => (quotient.binary(Op::Add, above), 1),
        Rounding::ToOdd => (quotient.times(2).binary(Op::Add, above).binary(Op::Add, below), 2),
    };
    let end = |bound: i128| (bound * i128::from(factor)).clamp((-most).into(), most.into()) * spread;
    let (low, high) = (end(aggregate.bounds.0), end(aggregate.bounds.1));
    Bound {
        term,
        low,
        high,
        scale: scaled.scale.saturating_add(decimals),
        display: Term::constant(0),
        ..scaled
    }
}

fn coded(value: Bound, tables: &mut Tables) -> Result<Coded> {
    // Two codes are kept for NULL and unknown values.
    let value = value.within(i64::MIN + 2, i64::MAX).with_short_display();
    let recheck = value.recheck.or(Formula::Constant(value.scale > MAX_SCALE));
    let (nulls, unknowns) = (value.present != Formula::Constant(true), recheck != Formula::Constant(false));
    let (min, first) = (value.low as i64, u64::from(nulls) + u64::from(unknowns));
    let known = value.term.plus(min.wrapping_neg()).plus(first as i64);
    let codes = recheck.to_term(tables)?.choose(Term::constant(nulls.into()), known);
    Ok(Coded {
        codes: codes.binary(Op::Multiply, value.present.to_term(tables)?),
        last: value.high.abs_diff(value.low) as u64 + first,
        min,
        step: 1,
        scale: value.scale.min(MAX_SCALE),
        display: value.display,
        nulls,
        unknowns,
        dictionary: None,
    })
}
