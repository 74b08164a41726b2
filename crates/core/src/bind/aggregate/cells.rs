//! Chooses the cells of a group's slot, and what each row adds to them.

use std::borrow::Cow;

use super::fields::uniform_display;
use super::layout::{Accumulator, Display, Reading};
use super::part::{DISPLAY_BITS, Inputs};
use crate::bind::compile::Writer;
use crate::bind::formula::Formula;
use crate::bind::scalar::Bound;
use crate::bind::term::Term;
use crate::group_table::Cell;
use crate::plan::AggregateFunction;
use crate::program::Op;
use crate::value::MAX_SCALE;

/// A sum is kept in one cell if it cannot leave this magnitude.
const NARROW: i128 = 1 << 62;

/// What is added to one cell: a term for each segment.
pub(super) struct Addend {
    pub cell: usize,
    pub terms: Vec<Term>,
    /// The set whose new keys alone are added.
    pub set: Option<usize>,
}

pub(super) struct Cells {
    pub kinds: Vec<Cell>,
    pub addends: Vec<Addend>,
    /// The most rows that a group can have.
    rows: u64,
}

impl Cells {
    /// Cell 0 counts the rows, and so tells a group from an empty slot.
    pub fn new(segments: usize, rows: u64) -> Self {
        let mut cells = Self { kinds: Vec::new(), addends: Vec::new(), rows };
        cells.cell(Cell::Count, vec![Term::constant(1); segments], None);
        cells
    }

    /// The cell that accumulates these terms, which is shared with anything that needs the same.
    pub fn cell(&mut self, kind: Cell, terms: Vec<Term>, set: Option<usize>) -> usize {
        let same = |old: &&Addend| self.kinds[old.cell] == kind && old.set == set && old.terms == terms;
        if let Some(old) = self.addends.iter().find(same) {
            return old.cell;
        }
        let cell = self.kinds.len();
        self.kinds.extend(std::iter::once(kind).chain((kind == Cell::Sum).then_some(Cell::SumHigh)));
        self.addends.push(Addend { cell, terms, set });
        cell
    }

    /// Adds the cells of an aggregate, which with `set` takes each value once. `None` if the parts' values have no
    /// common scale.
    pub fn aggregate(&mut self, parts: &[&Inputs], set: Option<usize>) -> Option<Accumulator> {
        let (function, given) = (parts[0].function, parts.iter().flat_map(|part| &part.present));
        let present: Vec<_> = given.map(|term| set.map_or(term.clone(), |_| Writer::is_new())).collect();
        let count = self.cell(Cell::Count, present.clone(), set);
        if function == AggregateFunction::Count {
            return Some(Accumulator { count, reading: Reading::Nothing, bounds: (0, 0), distinct: None });
        }
        let values = parts.iter().flat_map(|part| &part.values);
        let scale = values.clone().map(|value| value.scale).max()?;
        let values: Cow<[Bound]> = match parts {
            [only] if values.clone().all(|value| value.scale == scale && is_certain(value)) => {
                only.values[..].into()
            }
            _ => {
                values.map(|value| certain(value.clone().at_scale(scale))).collect::<Option<Vec<_>>>()?.into()
            }
        };
        let (low, high) = (values.iter().map(|v| v.low).min()?, values.iter().map(|v| v.high).max()?);
        let (float, uniform) = (values.iter().any(|value| value.float), uniform_display(&values));
        let rows = i128::from(self.rows);
        let mut cell = |kind, term: &dyn Fn(&Bound) -> Option<Term>| {
            let masked =
                |(value, present): (&Bound, &Term)| Some(term(value)?.binary(Op::Multiply, present.clone()));
            Some(self.cell(kind, values.iter().zip(&present).map(masked).collect::<Option<_>>()?, set))
        };
        let reading = match function {
            AggregateFunction::Sum if float => {
                Reading::FloatSum { cell: cell(Cell::FloatSum, &|value| Some(value.term.clone()))? }
            }
            AggregateFunction::Sum => {
                let base = (low.abs().max(high.abs()) * rows < NARROW).then_some(low as i64);
                let kind = if base.is_some() { Cell::NarrowSum } else { Cell::Sum };
                let sum = cell(kind, &|value| Some(value.term.clone().plus(-base.unwrap_or(0))))?;
                let display = match uniform {
                    Some(display) => Display::Uniform(display as u16),
                    None => Display::Cell(cell(Cell::NarrowMax, &|value| Some(value.display.clone()))?),
                };
                Reading::Sum { cell: sum, base, scale, display }
            }
            _ => {
                let least = function == AggregateFunction::Min;
                // Where the keys lie close together, the cell has their distance from the worst of them.
                let is_narrow = !float && uniform.is_some() && high - low <= u32::MAX.into();
                let worst = if least { !(high as i64) } else { low as i64 } ^ i64::MIN;
                let (kind, base) = if is_narrow { (Cell::NarrowMax, worst) } else { (Cell::Max, 0) };
                let distance = |value: &Bound| {
                    Some(extreme(value, least, float, uniform.is_none())?.plus(base.wrapping_neg()))
                };
                let (cell, display) = (cell(kind, &distance)?, uniform.map(|display| display as u16));
                Reading::Extreme { cell, base, least, float, scale, display }
            }
        };
        Some(Accumulator { count, reading, bounds: (low, high), distinct: None })
    }
}

/// The rows that are left to the host are settled by now, so a step that would add to them cannot be taken.
fn certain(value: Bound) -> Option<Bound> {
    is_certain(&value).then_some(value)
}

fn is_certain(value: &Bound) -> bool {
    value.recheck == Formula::Constant(false)
}

/// Extremes are unsigned maximums: of the key with its sign flipped, or of its complement.
fn extreme(value: &Bound, least: bool, float: bool, with_display: bool) -> Option<Term> {
    let key = if float {
        value.term.clone().unary(Op::Reflect)
    } else if with_display {
        // The display scale rides in the low bits, so that it is the winning row's.
        let fits = value.display.as_constant().is_none_or(|display| display <= MAX_SCALE.into());
        let shifted = certain(value.clone().times(1 << DISPLAY_BITS)).filter(|_| fits)?;
        shifted.term.binary(Op::Add, value.display.clone())
    } else {
        value.term.clone()
    };
    Some(if least { key.times(-1).plus(i64::MAX) } else { key.plus(i64::MIN) })
}
