//! The host evaluator, through which the core has PostgreSQL evaluate a plan's operands, tests and look-ups during
//! binding.

use std::rc::Rc;

use opencl_ext_core::Result;
use opencl_ext_core::bind::{self, Image, Verdict};
use opencl_ext_core::format::dictionary::Dictionary;
use opencl_ext_core::plan::Lookup;
use opencl_ext_core::strings::{ByteTest, Encoding};
use opencl_ext_core::value::{Class, Value};

use super::buckets::{Ruler, USUAL_TIMES};
use super::bytewise::byte_test;
use super::expression::Evaluation;
use super::operands::OperandValue;
use super::probe::Probe;
use super::sort_ranks::ranks;
use crate::pg::collation::encoding;
use crate::pg::executor::privileges::User;
use crate::pg::memory::Memory;
use crate::plan::Plan;
use crate::plan::expression::Expression;
use crate::plan::test::Against;

pub struct HostEvaluator<'a> {
    plan: &'a Plan,
    operands: &'a [OperandValue],
    /// `None` for a test whose operand is withheld.
    probes: Vec<Option<Probe<'a>>>,
    /// For each test, its verdict at each scale that has been met.
    verdicts: Vec<Vec<(u8, Verdict)>>,
    /// For each test, what the bytes tell of it, once that has been asked.
    byte_tests: Vec<Option<Option<Rc<ByteTest>>>>,
    evaluations: Vec<Option<Evaluation<'a>>>,
    rulers: Vec<Option<Ruler>>,
    scratch: Memory,
    /// The user whose rights the look-ups are compiled with.
    pub user: User,
    /// How often PostgreSQL has been given an entry of a dictionary.
    pub entries_evaluated: u64,
}

impl<'a> HostEvaluator<'a> {
    /// It allocates in the current context, which must outlive it.
    ///
    /// # Safety
    /// `operands` are the values of the expressions that the plan was translated with.
    pub unsafe fn new(plan: &'a Plan, operands: &'a [OperandValue]) -> Self {
        let scratch = Memory::child();
        let probes = plan.tests.iter().map(|test| {
            let (value, value_type) = match &test.against {
                Against::Operand { operand, .. } => (operands[*operand]?, plan.operands[*operand].value_type),
                Against::Column(side) => (None, side.stored),
            };
            // SAFETY: the caller's promise.
            Some(unsafe { Probe::new(test, value, value_type, scratch) })
        });
        Self {
            plan,
            operands,
            probes: probes.collect(),
            verdicts: vec![Vec::new(); plan.tests.len()],
            byte_tests: vec![None; plan.tests.len()],
            evaluations: plan.lookups.iter().map(|_| None).collect(),
            rulers: plan.lookups.iter().map(|_| None).collect(),
            scratch,
            user: User::current(),
            entries_evaluated: 0,
        }
    }

    fn probe(&mut self, test: usize) -> &mut Probe<'a> {
        self.probes[test].as_mut().expect("a withheld test is not asked")
    }

    /// Returns the compiled look-up, or `None` if one of its operands is withheld.
    fn evaluation(&mut self, lookup: usize) -> Option<&Evaluation<'a>> {
        let (evaluation, expression) = (&mut self.evaluations[lookup], &self.plan.lookups[lookup]);
        if evaluation.is_none() {
            let values: Vec<_> =
                expression.operands.iter().map(|&operand| self.operands[operand]).collect::<Option<_>>()?;
            // SAFETY: the constructor's promise.
            *evaluation = Some(self.user.acting(|| unsafe { Evaluation::new(expression, &values) }));
        }
        evaluation.as_ref()
    }
}

impl bind::Host for HostEvaluator<'_> {
    fn is_withheld(&self, test: usize) -> bool {
        self.probes[test].is_none()
    }

    fn test_numbers(&mut self, test: usize, scale: u8) -> Verdict {
        if let Some((_, verdict)) = self.verdicts[test].iter().find(|(known_scale, _)| *known_scale == scale)
        {
            return verdict.clone();
        }
        let verdict = self.probe(test).numbers(scale);
        self.verdicts[test].push((scale, verdict.clone()));
        verdict
    }

    fn test_entries(&mut self, test: usize, dictionary: &Dictionary) -> Result<Verdict> {
        self.entries_evaluated += dictionary.len() as u64;
        self.probe(test).entries(dictionary)
    }

    fn byte_test(&mut self, test: usize) -> Option<Rc<ByteTest>> {
        let probe = self.probes[test].as_mut()?;
        self.byte_tests[test].get_or_insert_with(|| byte_test(probe).map(Rc::new)).clone()
    }

    fn test_pair(&mut self, test: usize, left: &[u8], right: &[u8]) -> Result<bool> {
        self.probe(test).pair(left, right)
    }

    fn operand(&mut self, operand: usize) -> (Class, Value<'static>) {
        let value_type = self.plan.operands[operand].value_type;
        let Some(datum) = self.operands[operand] else { return (value_type.class(), Value::Unknown) };
        // SAFETY: the constructor's promise.
        let value = match datum.as_ref().map(|datum| unsafe { value_type.value(datum) }) {
            None => Value::Null,
            Some(Value::Number(number)) => Value::Number(number),
            Some(_) => Value::Unknown,
        };
        (value_type.class(), value)
    }

    fn number_lookups(&self) -> Vec<Lookup> {
        let lookup = |(number, &Expression { column, column_type, result, .. }): (usize, &Expression)| {
            (!column_type.is_opaque()).then_some(Lookup { number, column, class: result.class() })
        };
        self.plan.lookups.iter().enumerate().filter_map(lookup).collect()
    }

    fn image(&mut self, lookup: usize, value: Value, breakpoints: Option<&mut Vec<u8>>) -> Result<Image> {
        self.entries_evaluated += u64::from(matches!(value, Value::Bytes(_)));
        self.evaluation(lookup)
            .map_or(Ok(Image::Unknown), |evaluation| evaluation.of_value(value, breakpoints))
    }

    fn reads_prefix(&self, lookup: usize) -> bool {
        self.plan.lookups[lookup].prefix.is_some()
    }

    fn prefix(&self, lookup: usize, entry: &[u8]) -> Option<usize> {
        let (characters, is_utf8) =
            (self.plan.lookups[lookup].prefix? as usize, encoding() == Encoding::Utf8);
        let starts = (0..entry.len()).filter(|&at| !is_utf8 || entry[at] & 0xc0 != 0x80);
        // Whether a space is the padding of a `char(n)` depends on what follows.
        starts.chain([entry.len()]).nth(characters).filter(|&end| !entry[..end].ends_with(b" "))
    }

    fn delimited(&self, lookup: usize) -> Option<bind::Delimited> {
        self.plan.lookups[lookup].delimited
    }

    fn bucket_length(&self, lookup: usize, (low, high): (i64, i64)) -> Option<u64> {
        let buckets = self.plan.lookups[lookup].buckets.as_ref()?;
        (USUAL_TIMES.contains(&low) && USUAL_TIMES.contains(&high)).then_some(buckets.microseconds as u64)
    }

    fn bucket(&mut self, lookup: usize, key: i64) -> Result<(Image, i64)> {
        let buckets = self.plan.lookups[lookup].buckets.as_ref().expect("the look-up has buckets");
        self.evaluation(lookup);
        let evaluation = self.evaluations[lookup].as_ref().expect("such a look-up has no operand");
        self.rulers[lookup].get_or_insert_with(|| Ruler::new(buckets)).bucket(key, evaluation)
    }

    fn sorts_bytewise(&self, position: usize) -> bool {
        self.plan.sorted_by[position].is_some_and(|key| key.key_type.sorts_bytewise(key.collation.into()))
    }

    fn ranks(&mut self, position: usize, entries: &[&[u8]]) -> Result<Vec<u32>> {
        let key = self.plan.sorted_by[position].expect("an opaque sort key has a built-in order");
        let ranks = self.scratch.within(|| {
            let values =
                entries.iter().map(|entry| key.key_type.entry_datum(entry)).collect::<Result<Vec<_>>>()?;
            // SAFETY: the entries are of the sort column's dictionaries.
            Ok(unsafe { ranks(key, &values) })
        });
        // SAFETY: the ranks are plain numbers, and nothing else in the context is kept.
        unsafe { self.scratch.reset() };
        ranks
    }
}
