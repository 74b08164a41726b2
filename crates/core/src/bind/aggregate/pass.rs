//! Binds the parts of an aggregation to one table of groups.

use std::rc::Rc;

use super::cells::Cells;
use super::decoding::string_ids;
use super::domain::Domain;
use super::fields::{Field, Fields};
use super::interned;
use super::layout::{Accumulator, Display, Layout, PackedKey, Reading};
use super::packing::{Packing, Word};
use super::part::{Inputs, Part};
use super::unify::unify;
use crate::Result;
use crate::bind::compile::{Program, Writer};
use crate::bind::filter::Filter;
use crate::bind::formula::Formula;
use crate::bind::tables::Tables;
use crate::bind::term::Term;
use crate::group_table::{Cell, GroupTable, MAX_SETS};
use crate::plan::AggregateFunction;
use crate::program::{KEY_SHIFT, Op};

/// The values that DISTINCT aggregates have had, each with its group.
pub(super) struct Set {
    pub words: Vec<Word>,
    /// For each segment, the rows that have a value.
    present: Vec<Term>,
    pub estimated_keys: u64,
}

/// The runs of the device over some parts that fill one table of groups.
pub struct Pass {
    pub layout: Rc<Layout>,
    /// The look-up tables of each part.
    pub tables: Vec<Tables>,
    /// For each part, the start of each segment's program: its filter.
    pub(super) starts: Vec<Vec<Writer>>,
    pub(super) words: Vec<Word>,
    pub(super) sets: Vec<Set>,
    pub(super) cells: Cells,
    /// How many rows the parts have.
    pub(super) rows: u64,
    pub(super) estimated_groups: u64,
    pub(super) estimated_rows: u64,
}

impl Pass {
    /// `None` if the parts cannot share a table. The groups are complete only if
    /// `completes` allows it. With `defers`, the programs report the undecided rows instead of dropping them.
    /// The groups will be sorted by the bytes of the keys that are `ranked`.
    pub fn new(parts: &[&Part], completes: bool, defers: bool, ranked: &[usize]) -> Result<Option<Self>> {
        let mut tables: Vec<_> = parts.iter().map(|part| part.tables.clone()).collect();
        let (mut keys, mut arguments) = (Vec::new(), Vec::new());
        for number in 0..parts[0].keys.len() {
            let fields: Vec<_> = parts.iter().map(|part| &part.keys[number]).collect();
            let Some(fields) = unify(&fields, &mut tables)? else { return Ok(None) };
            keys.push(fields);
        }
        let inputs = |number: usize| parts.iter().map(|part| &part.aggregates[number]).collect::<Vec<_>>();
        let aggregates: Vec<_> = (0..parts[0].aggregates.len()).map(inputs).collect();
        for inputs in &aggregates {
            let fields: Vec<_> =
                inputs.iter().filter_map(|inputs| Some(&inputs.argument.as_ref()?.0)).collect();
            let unified = unify(&fields, &mut tables)?;
            if unified.is_none() && !fields.is_empty() {
                return Ok(None);
            }
            arguments.push(unified);
        }
        let counted = aggregates.iter().zip(&arguments).filter(|(inputs, _)| !inputs[0].is_extreme());
        let sets = counted.filter(|(_, argument)| argument.is_some()).count();
        let complete = completes
            && parts[0].completes
            && sets <= MAX_SETS
            && keys.iter().chain(arguments.iter().flatten()).all(|fields| fields.domain.is_canonical());

        let (segments, rows) =
            (parts.iter().map(|p| p.filters.len()).sum(), parts.iter().map(|p| p.rows).sum());
        let mut builder =
            Builder { packing: Packing::default(), cells: Cells::new(segments, rows), sets: Vec::new() };
        let mut keys = keys.iter().map(|fields| builder.key(fields)).collect::<Result<Vec<_>>>()?;
        for &number in ranked.iter().filter(|_| complete) {
            let fields: Vec<_> = parts.iter().map(|part| &part.keys[number]).collect();
            if let Domain::Interned(chain, _) = &*keys[number].domain {
                let ranks = interned::ranks(&fields, chain, None, &mut tables);
                let masked = |((rank, _), field): ((Term, bool), &Field)| {
                    rank.binary(Op::Multiply, field.present.clone())
                };
                let terms = ranks.map(|ranks| {
                    ranks
                        .into_iter()
                        .zip(fields.iter().flat_map(|fields| &fields.segments))
                        .map(masked)
                        .collect()
                });
                keys[number].rank = terms.map(|terms| builder.cells.cell(Cell::Max, terms, None));
            }
        }
        let mut accumulator = Vec::new();
        for (inputs, argument) in aggregates.iter().zip(&arguments) {
            let pairs = inputs[0].argument.as_ref().map_or(0, |&(_, pairs)| pairs);
            let aggregate = match argument {
                None => builder.cells.aggregate(inputs, None),
                Some(fields) if inputs[0].is_extreme() => {
                    let counts = parts.iter().map(|part| part.filters.len());
                    builder.extreme(inputs, fields, counts, &mut tables)?
                }
                Some(fields) if complete => builder.distinct(inputs, fields, pairs)?,
                Some(fields) => {
                    keys.push(builder.key(fields)?);
                    let count = builder.cells.cell(Cell::Count, present(inputs), None);
                    Some(Accumulator {
                        count,
                        reading: Reading::Key(keys.len() - 1),
                        bounds: (0, 0),
                        distinct: None,
                    })
                }
            };
            let Some(aggregate) = aggregate else { return Ok(None) };
            accumulator.push(aggregate);
        }

        let Builder { packing: Packing { words, .. }, cells, sets } = builder;
        let layout = Layout {
            string_ids: string_ids(&keys, &accumulator),
            keys,
            aggregates: accumulator,
            cells: cells.kinds.len(),
            ranges: words.iter().map(|word| word.range).collect(),
            set_words: sets.iter().map(|set| set.words.len() as u32).collect(),
            complete,
        };
        let estimated_groups =
            if complete { parts[0].estimated_groups } else { parts[0].estimated_records() };
        let starts = parts.iter().zip(&mut tables).map(|(part, tables)| starts(part, defers, tables));
        let starts = starts.collect::<Result<_>>()?;
        let estimated_rows = parts.iter().map(|part| part.estimated_rows.min(part.rows)).sum();
        let layout = Rc::new(layout);
        Ok(Some(Self { layout, tables, starts, words, sets, cells, rows, estimated_groups, estimated_rows }))
    }

    /// As [`Self::new`], for one part.
    pub fn alone(part: &Part, completes: bool, defers: bool) -> Result<Self> {
        Ok(Self::new(&[part], completes, defers, &[])?.expect("a part's values have one scale"))
    }

    /// The program of each segment of each part. With `sets_only`, they add only what DISTINCT aggregates need.
    pub fn programs(&self, table: &GroupTable, sets_only: bool) -> Result<Vec<Vec<Program>>> {
        let mut segments = 0..;
        let mut of_part = |starts: &Vec<Writer>| {
            let program = |(start, segment): (&Writer, _)| {
                self.program(start.continued(self.cells.addends.len()), segment, table, sets_only)
            };
            starts.iter().zip(&mut segments).map(program).collect()
        };
        self.starts.iter().map(&mut of_part).collect()
    }

    fn program(
        &self,
        mut writer: Writer,
        segment: usize,
        table: &GroupTable,
        sets_only: bool,
    ) -> Result<Program> {
        crate::interrupt::check();
        let mut held: &[Word] = &[];
        let set_key = |writer: &mut Writer, words: &[Word], held: &[Word]| {
            for (number, word) in words.iter().enumerate() {
                let term = &word.terms[segment];
                if !held.get(number).is_some_and(|old| old.shift == word.shift && old.terms[segment] == *term)
                {
                    writer.sink(Op::Key, term, number as u32 + KEY_SHIFT * word.shift)?;
                }
            }
            Ok(())
        };
        let fold = |writer: &mut Writer, set: Option<usize>| {
            self.cells.addends.iter().filter(|addend| addend.set == set).try_for_each(|addend| {
                let op = self.cells.kinds[addend.cell]
                    .op()
                    .expect("inputs go to the first cell of an accumulator");
                writer.sink(op, &addend.terms[segment], addend.cell as u32)
            })
        };
        if table.is_hashed() {
            set_key(&mut writer, &self.words, held)?;
            held = &self.words;
            writer.probe()?;
        } else if let [word] = &self.words[..] {
            writer.sink(Op::Slot, &word.terms[segment], 0)?;
        }
        for (number, set) in self.sets.iter().enumerate() {
            set_key(&mut writer, &set.words, held)?;
            held = &set.words;
            writer.distinct(&set.present[segment], number as u32)?;
            fold(&mut writer, Some(number))?;
        }
        writer.end_sets();
        if !sets_only {
            fold(&mut writer, None)?;
        }
        Ok(writer.finish())
    }
}

fn starts(part: &Part, defers: bool, tables: &mut Tables) -> Result<Vec<Writer>> {
    let start = |filter: &Filter| match defers {
        true => Program::filtered(&filter.possible, &filter.recheck, tables),
        false if filter.is_exact() => Program::filtered(&filter.possible, &filter.recheck, tables),
        false => Program::filtered(&filter.sure(), &Formula::Constant(false), tables),
    };
    part.filters.iter().map(start).collect()
}

fn present(inputs: &[&Inputs]) -> Vec<Term> {
    inputs.iter().flat_map(|inputs| inputs.present.iter().cloned()).collect()
}

struct Builder {
    packing: Packing,
    cells: Cells,
    sets: Vec<Set>,
}

impl Builder {
    /// Equal numbers are one group however they are represented, and the group shows the longest representation.
    fn key(&mut self, Fields { domain, display, segments, .. }: &Fields) -> Result<PackedKey> {
        let nullable = segments.iter().any(|field| field.present.as_constant() != Some(1));
        let masked = |term: Term, present: &Term| term.binary(Op::Multiply, present.clone());
        let values =
            segments.iter().map(|field| masked(field.value.clone().plus(nullable.into()), &field.present));
        let digits = self.packing.add(values.collect(), domain.len() + u128::from(nullable))?;
        let display = display.map(|display| Display::Uniform(display.into())).unwrap_or_else(|| {
            let displays = segments.iter().map(|field| masked(field.display.clone(), &field.present));
            Display::Cell(self.cells.cell(Cell::NarrowMax, displays.collect(), None))
        });
        Ok(PackedKey { domain: domain.clone(), nullable, digits, display, rank: None })
    }

    /// The least or the greatest of strings that sort as their bytes do. `counts` are the segments of each part.
    ///
    /// A cell has a rank above a position. The tail has a cell of its own, since ranks that held across it and the
    /// sealed segments would change with each insert.
    fn extreme(
        &mut self,
        inputs: &[&Inputs],
        argument: &Fields,
        counts: impl Iterator<Item = usize>,
        tables: &mut [Tables],
    ) -> Result<Option<Accumulator>> {
        let ranks = if let Domain::Interned(chain, _) = &*argument.domain {
            let parts: Vec<_> =
                inputs.iter().filter_map(|inputs| Some(&inputs.argument.as_ref()?.0)).collect();
            let ranks = interned::ranks(&parts, chain, Some(&Rc::new(chain.of_tail())), tables);
            let Some(ranks) = ranks else { return Ok(None) };
            ranks
        } else {
            let (by_position, mut fields, mut ranks) =
                (argument.domain.byte_ranks(), argument.segments.iter(), Vec::new());
            for (count, tables) in counts.zip(tables) {
                let table = tables.add_numbers(&by_position)?;
                ranks.extend(
                    fields
                        .by_ref()
                        .take(count)
                        .map(|field| (field.value.clone().lookup(Op::Map, table), true)),
                );
            }
            ranks
        };
        let (least, present) = (inputs[0].function == AggregateFunction::Min, present(inputs));
        let cells = [true, false].map(|wanted| {
            let term = |(((rank, sealed), field), present): ((&(Term, bool), &Field), &Term)| {
                let rank =
                    if least { rank.clone().times(-1).plus(u32::MAX.into()) } else { rank.clone().plus(1) };
                let term = rank.times(1 << 32).binary(Op::Add, field.value.clone());
                term.binary(Op::Multiply, present.clone()).times((*sealed == wanted).into())
            };
            let terms = ranks.iter().zip(&argument.segments).zip(&present).map(term);
            ranks
                .iter()
                .any(|&(_, sealed)| sealed == wanted)
                .then(|| self.cells.cell(Cell::Max, terms.collect(), None))
        });
        let reading = Reading::String { cells, least, domain: argument.domain.clone() };
        let count = self.cells.cell(Cell::Count, present, None);
        Ok(Some(Accumulator { count, reading, bounds: (0, 0), distinct: None }))
    }

    /// Adds a DISTINCT aggregate and its set. All keys must have been added before.
    fn distinct(
        &mut self,
        inputs: &[&Inputs],
        argument: &Fields,
        estimated_keys: u64,
    ) -> Result<Option<Accumulator>> {
        let (mut packing, present) = (self.packing.clone(), present(inputs));
        let values = argument.segments.iter().map(|field| field.value.clone());
        let digits = packing.add(values.collect(), argument.domain.len())?;
        let mut words = packing.words;
        if words.is_empty() {
            words.push(Word { range: 1, shift: 0, terms: vec![Term::constant(0); present.len()] });
        }
        let known = self.sets.iter().position(|set| set.words == words && set.present == present);
        let set = known.unwrap_or_else(|| {
            self.sets.push(Set { words, present, estimated_keys });
            self.sets.len() - 1
        });
        let key = PackedKey {
            domain: argument.domain.clone(),
            nullable: false,
            digits,
            display: Display::Uniform(0),
            rank: None,
        };
        Ok(self
            .cells
            .aggregate(inputs, Some(set))
            .map(|accumulator| Accumulator { distinct: Some((set, key)), ..accumulator }))
    }
}
