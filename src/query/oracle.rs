//! Answers the core's questions about a plan's constants, expressions and joined tables.

use std::rc::Rc;

use opencl_ext_core::Result;
use opencl_ext_core::bind::{self, Image, Verdict};
use opencl_ext_core::format::dictionary::Dictionary;
use opencl_ext_core::side::SideKeys;
use opencl_ext_core::value::{Class, Value};

use super::Plan;
use super::expression::{Evaluation, Subject};
use super::probe::{Against, Probe};
use super::ranks::ranks;
use super::side::{Column, Side};
use crate::pg::Nullable;
use crate::pg::memory::Memory;

pub struct Oracle<'a> {
    plan: &'a Plan,
    operands: &'a [Nullable],
    probes: Vec<Probe<'a>>,
    /// For each test, its verdict at each scale that has been met.
    verdicts: Vec<Vec<(u8, Verdict)>>,
    evaluations: Vec<Option<Evaluation<'a>>>,
    sides: &'a [Side],
    scratch: Memory,
}

impl<'a> Oracle<'a> {
    /// It allocates in the current context, which must outlive it.
    ///
    /// # Safety
    /// `operands` are the values of the expressions that the plan was translated with, and `sides`
    /// are the tables that it joins.
    pub unsafe fn new(plan: &'a Plan, operands: &'a [Nullable], sides: &'a [Side]) -> Self {
        let scratch = Memory::child();
        let probes = plan.tests.iter().map(|test| {
            let (value, own) = match &test.against {
                Against::Operand { operand, .. } => (operands[*operand], plan.operands[*operand]),
                Against::Column(side) => (None, side.stored),
            };
            // SAFETY: the caller's promise.
            unsafe { Probe::new(test, value, own, scratch) }
        });
        Self {
            plan,
            operands,
            probes: probes.collect(),
            verdicts: vec![Vec::new(); plan.tests.len()],
            evaluations: plan.lookups.iter().map(|_| None).collect(),
            sides,
            scratch,
        }
    }

    fn side_column(&self, lookup: usize) -> &'a Column {
        let Subject::Side { side, place } = self.plan.lookups[lookup].subject else {
            unreachable!("the look-up is of a side")
        };
        &self.sides[side].columns[place]
    }

    fn evaluation(&mut self, lookup: usize) -> &Evaluation<'a> {
        // SAFETY: the constructor's promise.
        self.evaluations[lookup]
            .get_or_insert_with(|| unsafe { Evaluation::new(&self.plan.lookups[lookup], self.operands) })
    }
}

impl bind::Oracle for Oracle<'_> {
    fn test_numbers(&mut self, test: usize, scale: u8) -> Verdict {
        if let Some((_, verdict)) = self.verdicts[test].iter().find(|(own, _)| *own == scale) {
            return verdict.clone();
        }
        let verdict = self.probes[test].numbers(scale);
        self.verdicts[test].push((scale, verdict.clone()));
        verdict
    }

    fn test_entries(&mut self, test: usize, dictionary: &Dictionary) -> Result<Verdict> {
        self.probes[test].entries(dictionary)
    }

    fn test_pair(&mut self, test: usize, left: &[u8], right: &[u8]) -> Result<bool> {
        self.probes[test].pair(left, right)
    }

    fn operand(&mut self, operand: usize) -> (Class, Value<'static>) {
        let own = self.plan.operands[operand];
        // SAFETY: the constructor's promise.
        let value = match self.operands[operand].as_ref().map(|datum| unsafe { own.value(datum) }) {
            None => Value::Null,
            Some(Value::Number(number)) => Value::Number(number),
            Some(_) => Value::Unknown,
        };
        (own.class(), value)
    }

    fn looks_up_numbers(&self) -> bool {
        self.plan
            .lookups
            .iter()
            .any(|lookup| matches!(lookup.subject, Subject::Column(own) if !own.is_opaque()))
    }

    fn image(&mut self, lookup: usize, value: Value, cuts: Option<&mut Vec<u8>>) -> Result<Image> {
        self.evaluation(lookup).of_value(value, cuts)
    }

    fn side_keys(&self, side: usize) -> Rc<SideKeys> {
        self.sides[side].keys.clone()
    }

    fn side_row(&self, side: usize, entry: &[u8]) -> u32 {
        self.sides[side].row_of_entry(entry)
    }

    fn side_values(&self, lookup: usize) -> (usize, Rc<[u32]>) {
        let column = self.side_column(lookup);
        (column.values.len(), column.places.clone())
    }

    fn side_image(&mut self, lookup: usize, place: usize) -> Image {
        let value = self.side_column(lookup).values[place];
        // SAFETY: the value is of the column that the look-up reads.
        unsafe { self.evaluation(lookup).of_datum(value, None) }
    }

    fn ranks(&mut self, place: usize, entries: &[&[u8]]) -> Result<Vec<u32>> {
        let key = self.plan.sorted_by[place];
        let ranks = self.scratch.within(|| {
            let values =
                entries.iter().map(|entry| key.own.entry_datum(entry)).collect::<Result<Vec<_>>>()?;
            // SAFETY: the entries are of the sort column's dictionaries.
            Ok(unsafe { ranks(key, &values) })
        });
        self.scratch.reset();
        ranks
    }
}
