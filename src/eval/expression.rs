//! Has PostgreSQL evaluate a look-up's expression, for values that may not occur in any visible row.

use std::cell::Cell;
use std::time::{Duration, Instant};

use opencl_ext_core::Result;
use opencl_ext_core::bind::Image;
use opencl_ext_core::value::Value;
use pgrx::PgSqlErrorCode as Code;

use crate::pg::catch::{catch, is_about_values};
use crate::pg::executor::evaluator::{Compiled, Evaluator};
use crate::pg::fmgr::array::Storage;
use crate::pg::fmgr::function::Function;
use crate::pg::storage::slot::Slot;
use crate::pg::zone::{EPOCH_SECONDS, Zone};
use crate::pg::{Nullable, check_for_interrupts};
use crate::plan::breakpoints::Breakpoint;
use crate::plan::clock::Period;
use crate::plan::expression::Expression;

/// PostgreSQL tries to compile a bad regular expression anew for each value, which can take it a second. Once such failures have
/// taken this long, the remaining values are left undecided.
const BAD_PATTERNS_PATIENCE: Duration = Duration::from_millis(50);
/// Quotients of keys beyond this may be rounded out of order.
const LONG_KEY: u64 = 10u64.pow(15);

enum CompiledBreakpoint {
    Value(Compiled, Storage),
    Order(Compiled, Compiled, Function),
    Time(Compiled, Option<Zone>, Option<Period>),
}

pub struct Evaluation<'a> {
    expression: &'a Expression,
    evaluator: Evaluator,
    row: Slot,
    compiled: Compiled,
    breakpoints: Vec<CompiledBreakpoint>,
    /// The time lost to regular expressions that do not compile. The clock is read only after the first of them.
    lost: Cell<Option<Duration>>,
}

impl<'a> Evaluation<'a> {
    /// It allocates in the current context, which must outlive it.
    ///
    /// # Safety
    /// `operands` are the values of the expression's operands, and outlive it.
    pub unsafe fn new(expression: &'a Expression, operands: &[Nullable]) -> Self {
        let (nodes, evaluator) = (expression.nodes.thawed(), Evaluator::standalone());
        let (inputs, rest) = nodes.split_at(1 + expression.operands.len());
        let row = Slot::for_values_of(inputs);
        // SAFETY: the caller's promise.
        operands.iter().zip(1..).for_each(|(&value, column)| unsafe { row.set(column, value) });
        evaluator.focus(row);
        let mut rest = rest.iter().copied();
        let mut next = || {
            rest.next().map(|node| (evaluator.compile(node), node)).expect("each breakpoint has its values")
        };
        let compiled = next().0;
        let compile = |breakpoint: &Breakpoint| {
            let (value, node) = next();
            match breakpoint {
                Breakpoint::Value => CompiledBreakpoint::Value(value, Storage::of(node.type_oid())),
                Breakpoint::Order(compare) => {
                    CompiledBreakpoint::Order(value, next().0, Function::new(*compare, 0))
                }
                Breakpoint::Time(clock, period) => CompiledBreakpoint::Time(value, clock.zone(), *period),
            }
        };
        Self {
            expression,
            evaluator,
            row,
            compiled,
            breakpoints: expression.breakpoints.iter().map(compile).collect(),
            lost: Cell::new(None),
        }
    }

    /// Evaluates the expression for a value of the index. For a number it also appends the values of the
    /// breakpoints to `breakpoints`.
    pub fn of_value(&self, value: Value, mut breakpoints: Option<&mut Vec<u8>>) -> Result<Image> {
        let column_type = self.expression.column_type;
        if let (Some(breakpoints), Value::Number(number)) = (&mut breakpoints, value) {
            breakpoints.push(column_type.region(number.key));
            if self.expression.divides
                && column_type.is_exact_number()
                && number.key.unsigned_abs() > LONG_KEY
            {
                breakpoints.extend(number.key.to_le_bytes());
            }
        }
        let memory = self.evaluator.row_memory();
        let datum = memory.within(|| column_type.datum(value))?;
        // SAFETY: the datum is of the subject's type.
        Ok(unsafe { self.of_datum(datum, breakpoints) })
    }

    /// # Safety
    /// The datum is of the subject's type.
    unsafe fn of_datum(&self, datum: Nullable, breakpoints: Option<&mut Vec<u8>>) -> Image {
        check_for_interrupts();
        if self.lost.get() > Some(BAD_PATTERNS_PATIENCE) {
            return Image::Unknown;
        }
        let timer = self.lost.get().map(|lost| (lost, Instant::now()));
        // SAFETY: the caller's promise.
        unsafe { self.row.set(0, datum) };
        let evaluate = || {
            let breakpoint = |breakpoints: &mut Vec<u8>| {
                self.breakpoints.iter().try_for_each(|compiled| self.breakpoint(compiled, breakpoints))
            };
            breakpoints.map_or(Some(()), breakpoint).map_or(Image::Unknown, |()| self.image())
        };
        let memory = self.evaluator.row_memory();
        let is_expected = |code| {
            if code == Code::ERRCODE_INVALID_REGULAR_EXPRESSION {
                self.lost.set(Some(timer.map_or(Duration::ZERO, |(lost, start)| lost + start.elapsed())));
            }
            is_about_values(code)
        };
        // SAFETY: the functions are built in, and hold no resource when they refuse a value.
        let image = memory.within(|| unsafe { catch(is_expected, evaluate) }).unwrap_or(Image::Unknown);
        // SAFETY: the image owns its bytes, and the subject is set anew before each evaluation.
        unsafe { memory.reset() };
        image
    }

    fn image(&self) -> Image {
        // SAFETY: the result is of that type.
        unsafe { self.expression.result.image(self.evaluator.value(self.compiled)) }
    }

    /// Appends the value of one breakpoint and then its length. A NULL has length 0. Returns `None` if the
    /// value cannot be determined.
    fn breakpoint(&self, compiled: &CompiledBreakpoint, breakpoints: &mut Vec<u8>) -> Option<()> {
        let value = |compiled: &Compiled| self.evaluator.value(*compiled);
        let start = breakpoints.len();
        match compiled {
            CompiledBreakpoint::Value(compiled, storage) => {
                if let Some(datum) = value(compiled) {
                    breakpoints.push(0);
                    // SAFETY: the value is of that type.
                    breakpoints.extend(unsafe { storage.bytes(&datum) });
                }
            }
            CompiledBreakpoint::Order(left, right, compare) => {
                // SAFETY: the function compares these two types.
                let order =
                    value(left).zip(value(right)).map(|(a, b)| unsafe { compare.call2(a, b) }.value() as i32);
                breakpoints.extend(order.map(|order| order.signum() as u8));
            }
            CompiledBreakpoint::Time(compiled, zone, period) => {
                let finite = |time: &i64| ![i64::MIN, i64::MAX].contains(time);
                if let Some(time) = value(compiled).map(|time| time.value() as i64).filter(finite) {
                    let unix = time.div_euclid(1_000_000) + EPOCH_SECONDS;
                    let (offset, change) = zone.map_or(Some((0, None)), |zone| zone.offset_at(unix))?;
                    let local = time + offset * 1_000_000;
                    let parts = [change.unwrap_or(i64::MAX), period.map_or(0, |period| period.number(local))];
                    breakpoints.extend(parts.into_iter().flat_map(i64::to_le_bytes));
                }
            }
        }
        breakpoints.extend(((breakpoints.len() - start) as u32).to_le_bytes());
        Some(())
    }
}
