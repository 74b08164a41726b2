//! Binds a condition to one segment.

use std::rc::Rc;

use super::binder::Binder;
use super::compile::Program;
use super::filter::Filter;
use super::formula::{FEW_RANGES, Formula, check_size};
use super::images::{Image, Images};
use super::segment::{Located, Segment};
use super::term::Term;
use crate::Result;
use crate::bitmap::Bitmap;
use crate::format::column::Meaning;
use crate::plan::Condition;
use crate::program::Op;
use crate::ranges::Ranges;
use crate::value::{Number, Value};

/// Two opaque columns are compared on the device while they have at most this many pairs of entries.
pub const MAX_PAIRS: usize = 1 << 16;
const MAX_ENTRY_RANGES: usize = 256;

impl Binder<'_> {
    /// The program that counts the rows that pass `filter` in the one cell of a table, and reports those that might.
    pub fn counting(&mut self, filter: &Filter) -> Result<Program> {
        let mut writer = Program::filtered(&filter.possible, &filter.recheck, &mut self.tables)?;
        writer.sink(Op::Count, &Term::constant(1), 0)?;
        Ok(writer.finish())
    }

    /// The program that reports the rows of which only PostgreSQL can tell whether they pass `filter`.
    pub fn undecided(&mut self, filter: &Filter) -> Result<Program> {
        Ok(Program::filtered(&filter.possible, &filter.recheck, &mut self.tables)?.finish())
    }

    /// The program that reports the rows that pass `filter`, and those that might.
    pub fn selection(&mut self, filter: &Filter) -> Result<Program> {
        crate::interrupt::check();
        let mut writer = Program::filtered(&filter.possible, &filter.recheck, &mut self.tables)?;
        writer.sink(Op::Select, &Term::constant(1), 0)?;
        Ok(writer.finish())
    }

    pub fn filter(&mut self, condition: &Condition, segment: &dyn Segment) -> Result<Filter> {
        crate::interrupt::check();
        let filter = match condition {
            Condition::All(parts) => {
                let (mut possible, mut recheck) = (Vec::with_capacity(parts.len()), Formula::Constant(false));
                for part in parts {
                    let part = self.filter(part, segment)?;
                    possible.push(part.possible);
                    if !matches!(part.recheck, Formula::Constant(false)) {
                        recheck = recheck.or(part.recheck);
                    }
                }
                Filter { possible: Formula::join(true, possible), recheck }
            }
            Condition::Any(parts) => {
                let parts =
                    parts.iter().map(|part| self.filter(part, segment)).collect::<Result<Vec<_>>>()?;
                let exact = parts.iter().all(Filter::is_exact);
                let recheck = if exact {
                    Formula::Constant(false)
                } else {
                    Formula::join(false, parts.iter().map(Filter::sure)).negated()
                };
                Filter {
                    possible: Formula::join(false, parts.into_iter().map(|part| part.possible)),
                    recheck,
                }
            }
            Condition::Not(inner) => {
                let inner = self.filter(inner, segment)?;
                Filter { possible: inner.sure().negated(), recheck: inner.possible.and(inner.recheck) }
            }
            Condition::IsNull { column } => Filter::exact(Located::new(segment, *column).is_null()),
            Condition::Held { column } => {
                Filter::with_recheck(Formula::Constant(true), Located::new(segment, *column).is_unknown())
            }
            Condition::Test { test, .. } if self.host.is_withheld(*test) => Filter::undecidable(),
            Condition::Test { column, test } => {
                let located = Located::new(segment, *column);
                match located.column.meaning {
                    Meaning::Numbers { scale, .. } => {
                        let verdict = self.host.test_numbers(*test, scale);
                        let possible =
                            verdict.possible.as_ref().map(|possible| self.in_set(located, possible));
                        let possible = possible.transpose()?;
                        Filter::judged(located, &verdict, self.in_set(located, &verdict.sure)?, possible)
                    }
                    Meaning::Dictionary { .. } => self.test_entries(*test, *column, segment)?,
                }
            }
            Condition::Pair { left, right, test } => self.pair(segment, *left, *right, *test)?,
            Condition::Compare { left, comparison, right } => {
                self.compare(segment, left, *comparison, right)?
            }
            Condition::Operand { operand, is } => match self.host.operand(*operand).1 {
                Value::Unknown => Filter::undecidable(),
                value => {
                    Filter::exact(Formula::Constant(matches!(value, Value::Number(n) if (n.key != 0) == *is)))
                }
            },
            Condition::Lookup { lookup, is } if !self.is_finding_scope => {
                let image = self.known(*lookup).images.number(Image::Number(Number::integer((*is).into())));
                let holds = self.with_image(*lookup, image, segment)?;
                Filter::with_recheck(holds, self.with_image(*lookup, Images::UNKNOWN, segment)?)
            }
            Condition::Recheck(inner) => {
                Filter::with_recheck(Formula::Constant(false), self.filter(inner, segment)?.possible)
            }
            Condition::Among { column, keys } => Filter::exact(self.among(*column, keys, segment)),
            Condition::Lookup { .. } | Condition::Undecidable => Filter::undecidable(),
        };
        // Where rows need a recheck, each level of nesting repeats the one below.
        check_size(&filter.possible, &filter.recheck).map(|()| filter)
    }

    /// The rows whose key is in `set`.
    pub(super) fn in_set(&mut self, located: Located, set: &Rc<Ranges>) -> Result<Formula> {
        // A set of numbers is shared by the segments. One of entries is not, and as codes it also narrows the groups.
        let most = if let Meaning::Dictionary { .. } = located.column.meaning {
            MAX_ENTRY_RANGES
        } else {
            FEW_RANGES
        };
        match set.touching(located.column.min.into(), located.column.max.into()) {
            many @ [first, .., last] if many.len() > most => {
                let member = self.tables.member(located.key(), set)?;
                Ok(located.with_keys(&[(first.0, last.1)]).and(Formula::Term(member)))
            }
            few => Ok(located.with_keys(few)),
        }
    }

    fn pair(&mut self, segment: &dyn Segment, left: usize, right: usize, test: usize) -> Result<Filter> {
        let (a, b) = (Located::new(segment, left), Located::new(segment, right));
        let present = a.is_null().or(b.is_null()).negated();
        let stride = b.column.entries() as usize;
        let pairs = a.column.entries() as usize * stride;
        if pairs > MAX_PAIRS {
            return Ok(Filter::with_recheck(Formula::Constant(false), present));
        }
        let (left, right) = (segment.dictionary(left)?, segment.dictionary(right)?);
        let mut passing = Bitmap::new(pairs as u32);
        for ((left, right), position) in
            left.entries().flat_map(|l| right.entries().map(move |r| (l, r))).zip(0..)
        {
            if self.host.test_pair(test, left, right)? {
                passing.set(position);
            }
        }
        let position = a.key().times(stride as i64).binary(Op::Add, b.key());
        let holds = Formula::Term(position.lookup(Op::TestBit, self.tables.add(passing.words())?));
        Ok(Filter::with_recheck(present.clone().and(holds), present.and(a.is_unknown().or(b.is_unknown()))))
    }
}
