//! Binds an aggregation to the segments that share one table of groups.

use super::formula::Formula;
use super::grouping::{Grouping, Keyed};
use super::groups::{Layout, Reading};
use super::scalar::{Bound, MAX_FLOAT};
use super::term::Term;
use super::{Binder, Filter, Located, Program, Segment};
use crate::format::segment::Header;
use crate::plan::{Aggregation, Fold, Measure, Scalar};
use crate::program::{Cell, GroupTable, Op};
use crate::value::{Class, MAX_SCALE, Number};
use crate::{Error, Result};

/// A table of up to this many slots is indexed by the key itself, however few groups are expected.
const SMALL_TABLE: u64 = 1 << 10;

/// Splits segments into sets, by their places, in which the numbers that are read have one scale.
pub fn passes<'a>(aggregation: &Aggregation, headers: impl Iterator<Item = &'a Header>) -> Vec<Vec<usize>> {
    let mut columns = 0;
    aggregation.add_columns(&mut columns);
    let mut passes: Vec<(&Header, Vec<usize>)> = Vec::new();
    for (place, header) in headers.enumerate() {
        let alike = |other: &Header| {
            crate::bitmap::ones(columns)
                .all(|c| header.columns[c as usize].scale() == other.columns[c as usize].scale())
        };
        match passes.iter_mut().find(|(first, _)| alike(first)) {
            Some((_, places)) => places.push(place),
            None => passes.push((header, vec![place])),
        }
    }
    passes.into_iter().map(|(_, places)| places).collect()
}

/// One run of the device over some segments, into one table of groups.
pub struct Pass {
    pub programs: Vec<Program>,
    pub table: GroupTable,
    pub layout: Layout,
    byte_limit: usize,
}

impl Pass {
    /// Makes room after the hash table overflowed.
    pub fn grow(&mut self) -> Result<()> {
        let slots = self.table.slots;
        self.resize(u64::from(slots) * 16);
        if self.table.slots > slots { Ok(()) } else { Err(Error::TooLarge("there are too many groups")) }
    }

    /// Gives the hash table the wanted number of slots, or as many as fit.
    fn resize(&mut self, wanted: u64) {
        self.table.slots = wanted.min(1 << 30).next_power_of_two() as u32;
        while self.table.bytes() > self.byte_limit && self.table.slots > 2 {
            self.table.slots /= 2;
        }
    }
}

/// What is folded into the cells of a slot: for each, a term for each segment.
#[derive(Default)]
struct Accumulators {
    cells: Vec<Cell>,
    inputs: Vec<(usize, Vec<Term>)>,
}

impl Accumulators {
    /// The cell that folds these terms, which is shared with any measure that needs the same.
    fn cell(&mut self, kind: Cell, terms: Vec<Term>) -> usize {
        if let Some((cell, _)) =
            self.inputs.iter().find(|(cell, old)| self.cells[*cell] == kind && *old == terms)
        {
            return *cell;
        }
        let cell = self.cells.len();
        self.cells.extend(std::iter::once(kind).chain((kind == Cell::Sum).then_some(Cell::SumHigh)));
        self.inputs.push((cell, terms));
        cell
    }
}

impl Binder<'_> {
    /// `segments` are one of the [`passes`], each with its filter.
    pub fn pass(
        &mut self,
        aggregation: &Aggregation,
        segments: &[&dyn Segment],
        filters: &[&Filter],
        byte_limit: usize,
    ) -> Result<Pass> {
        let start = |filter: &&Filter| Keyed { words: Vec::new(), doubt: filter.doubt.clone() };
        let mut keyed: Vec<Keyed> = filters.iter().map(start).collect();
        let mut grouping = Grouping::default();
        for key in &aggregation.keys {
            let fields = self.fields(key, segments, filters)?;
            grouping.add(fields, &mut keyed, &mut self.tables)?;
        }
        let mut accumulators = Accumulators::default();
        // Cell 0 counts the rows, and so tells a group from an empty slot.
        accumulators.cell(Cell::Count, vec![Term::constant(1); segments.len()]);
        let mut measures = Vec::new();
        for measure in &aggregation.measures {
            measures.push(self.measure(measure, segments, &mut keyed, &mut accumulators)?);
        }

        let keys = match grouping.ranges[..] {
            [] => 1,
            [range] => range,
            _ => u64::MAX,
        };
        let expected = aggregation.estimated_groups.min(keys);
        let mut table =
            GroupTable { slots: keys.min(1 << 31) as u32, key_words: 0, cells: accumulators.cells };
        let hashed =
            keys > 1 && (keys > SMALL_TABLE.max(expected.saturating_mul(4)) || table.bytes() > byte_limit);
        if hashed {
            table.key_words = grouping.ranges.len() as u32;
        }

        let mut programs = Vec::with_capacity(segments.len());
        for (place, (filter, keyed)) in filters.iter().zip(keyed).enumerate() {
            crate::interrupt::check();
            let mut writer = Program::filtered(&filter.possible, &keyed.doubt, &mut self.tables)?;
            for (word, number) in keyed.words.iter().zip(0..) {
                writer.sink(if hashed { Op::Key } else { Op::Slot }, word, number)?;
            }
            if hashed {
                writer.sink(Op::Probe, &Term::constant(0), 0)?;
            }
            for (cell, terms) in &accumulators.inputs {
                let op = table.cells[*cell].op().expect("inputs go to the first cell of a fold");
                writer.sink(op, &terms[place], *cell as u32)?;
            }
            programs.push(writer.finish());
        }
        let mut pass = Pass { programs, table, layout: Layout { grouping, measures }, byte_limit };
        if hashed {
            pass.resize(expected.saturating_mul(2).max(64));
        }
        Ok(pass)
    }

    /// Adds a measure's cells to `accumulators`, and the rows that it cannot compute to `keyed`.
    fn measure(
        &mut self,
        Measure { fold, input }: &Measure,
        segments: &[&dyn Segment],
        keyed: &mut [Keyed],
        accumulators: &mut Accumulators,
    ) -> Result<(usize, Reading)> {
        let (mut counts, mut values, mut displays) = (Vec::new(), Vec::new(), Vec::new());
        let (mut float, mut uniform) = (false, None);
        let bounds =
            segments.iter().map(|&segment| self.input(*fold, input, segment)).collect::<Result<Vec<_>>>()?;
        // Columns have one scale in a pass, but a look-up may meet a finer one in a later segment.
        let scale = bounds.iter().map(|bound| bound.scale).max().unwrap_or(0);
        if let Some(first) = bounds.first() {
            float = first.float;
            uniform =
                first.display.as_constant().filter(|_| bounds.iter().all(|b| b.display == first.display));
        }
        for (bound, keyed) in bounds.into_iter().zip(keyed) {
            let mut bound = bound.at_scale(scale);
            let extreme = matches!(fold, Fold::Min | Fold::Max);
            if extreme && float {
                bound.term = bound.term.unary(Op::Reflect);
            } else if extreme && uniform.is_none() {
                // The display scale rides in the low bits, so that it is the winning row's.
                let display = bound.display.clone();
                let wide =
                    Formula::Term(display.clone().binary(Op::Greater, Term::constant(MAX_SCALE.into())));
                bound = bound.times(i64::from(MAX_SCALE) + 1);
                bound.term = bound.term.binary(Op::Add, display);
                bound.doubt = bound.doubt.or(wide);
            }
            // Extremes are unsigned maximums: of the key with its sign flipped, or of its complement.
            let value = match fold {
                Fold::Max => bound.term.plus(i64::MIN),
                Fold::Min => bound.term.times(-1).plus(i64::MAX),
                Fold::Count | Fold::Sum => bound.term,
            };
            let present = bound.present.to_term(&mut self.tables)?;
            values.push(value.binary(Op::Multiply, present.clone()));
            displays.push(bound.display.binary(Op::Multiply, present.clone()));
            counts.push(present);
            keyed.doubt = keyed.doubt.clone().or(bound.doubt);
        }
        let count = accumulators.cell(Cell::Count, counts);
        let uniform = uniform.map(|display| display as u16);
        let reading = match fold {
            Fold::Count => Reading::Nothing,
            Fold::Sum if float => Reading::FloatSum { cell: accumulators.cell(Cell::FloatSum, values) },
            Fold::Sum => {
                let cell = accumulators.cell(Cell::Sum, values);
                Reading::Sum {
                    cell,
                    scale,
                    display: uniform.ok_or_else(|| accumulators.cell(Cell::Max, displays)),
                }
            }
            Fold::Min | Fold::Max => {
                let cell = accumulators.cell(Cell::Max, values);
                Reading::Extreme { cell, least: *fold == Fold::Min, float, scale, display: uniform }
            }
        };
        Ok((count, reading))
    }

    /// A measure's input, in doubt also where the device's fold would differ from PostgreSQL's.
    fn input(&mut self, fold: Fold, input: &Scalar, segment: &dyn Segment) -> Result<Bound> {
        let bound = self.scalar(input, segment)?.checked();
        if !bound.float || fold == Fold::Count {
            return Ok(bound);
        }
        let mut bound = bound.without_negative_zero();
        let odd = match (input, fold) {
            (Scalar::Column(column), Fold::Sum) => {
                let single = self.classes[*column] == Class::Float32;
                let limit = i128::from(
                    if single { Number::from_f32(f32::MAX) } else { Number::from_f64(MAX_FLOAT) }.key,
                );
                Located::new(segment, *column)
                    .with_keys(&[(i64::MIN.into(), -limit - 1), (limit + 1, i64::MAX.into())])
            }
            (Scalar::Column(_), _) => Formula::Constant(false),
            _ => {
                let negative_zero =
                    Formula::Term(bound.term.clone().binary(Op::Equal, Term::constant(i64::MIN)));
                bound.present.clone().and(bound.beyond(MAX_FLOAT).or(negative_zero))
            }
        };
        bound.doubt = bound.doubt.or(odd);
        Ok(bound)
    }
}
