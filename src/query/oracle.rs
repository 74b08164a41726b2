//! Answers the core's questions about a plan's constants.

use opencl_ext_core::Result;
use opencl_ext_core::bind::{self, Verdict};
use opencl_ext_core::format::dictionary::Dictionary;
use opencl_ext_core::value::{Class, Value};

use super::Plan;
use super::probe::{Against, Probe};
use crate::pg::Nullable;
use crate::pg::memory::Memory;

pub struct Oracle<'a> {
    plan: &'a Plan,
    operands: &'a [Nullable],
    probes: Vec<Probe<'a>>,
    /// For each test, its verdict at each scale that has been met.
    verdicts: Vec<Vec<(u8, Verdict)>>,
}

impl<'a> Oracle<'a> {
    /// It allocates in the current context, which must outlive it.
    ///
    /// # Safety
    /// `operands` are the values of the expressions that the plan was translated with.
    pub unsafe fn new(plan: &'a Plan, operands: &'a [Nullable]) -> Self {
        let scratch = Memory::child();
        let probes = plan.tests.iter().map(|test| {
            let (value, own) = match &test.against {
                Against::Operand { operand, .. } => (operands[*operand], plan.operands[*operand]),
                Against::Column(side) => (None, side.stored),
            };
            // SAFETY: the caller's promise.
            unsafe { Probe::new(test, value, own, scratch) }
        });
        Self { plan, operands, probes: probes.collect(), verdicts: vec![Vec::new(); plan.tests.len()] }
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
}
