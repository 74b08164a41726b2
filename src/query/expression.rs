//! Has PostgreSQL evaluate a look-up's expression, for values that no visible row need have.

use opencl_ext_core::Result;
use opencl_ext_core::bind::Image;
use opencl_ext_core::value::Value;
use serde::{Deserialize, Serialize};

use super::cuts::{Clock, Cut};
use crate::pg::array::Storage;
use crate::pg::catch::{catch, is_about_values};
use crate::pg::eval::{Compiled, Evaluator, Slot};
use crate::pg::function::Function;
use crate::pg::template::Frozen;
use crate::pg::zone::{EPOCH_SECONDS, Zone};
use crate::pg::{Nullable, check_for_interrupts};
use crate::types::Type;

/// Quotients of keys beyond this may be rounded out of order.
const LONG_KEY: u64 = 10u64.pow(15);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Subject {
    Column(Type),
    Side { side: usize, place: usize },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Expression {
    pub subject: Subject,
    pub operands: Vec<usize>,
    pub result: Type,
    /// This and the next are as in [`super::cuts::Cuts`].
    pub cuts: Vec<Cut>,
    pub divides: bool,
    /// References to the subject and the operands, the expression of those, and the values of the cuts.
    pub nodes: Frozen,
}

enum Cutter {
    Value(Compiled, Storage),
    Order(Compiled, Compiled, Function),
    Time(Compiled, Option<Zone>, Option<i64>),
}

pub struct Evaluation<'a> {
    expression: &'a Expression,
    evaluator: Evaluator,
    row: Slot,
    compiled: Compiled,
    cutters: Vec<Cutter>,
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
        operands.iter().zip(1..).for_each(|(&value, place)| row.set(place, value));
        evaluator.focus(row);
        let mut rest = rest.iter().copied();
        let mut next =
            || rest.next().map(|node| (evaluator.compile(node), node)).expect("each cut has its values");
        let compiled = next().0;
        let cutter = |cut: &Cut| {
            let (value, node) = next();
            match cut {
                Cut::Value => Cutter::Value(value, Storage::of(node.type_oid())),
                Cut::Order(compare) => Cutter::Order(value, next().0, Function::new(*compare, 0)),
                Cut::Time(Clock::Local, period) => Cutter::Time(value, None, *period),
                Cut::Time(Clock::Session, period) => Cutter::Time(value, Some(Zone::of_session()), *period),
                Cut::Time(Clock::Named(name), period) => Cutter::Time(value, Zone::named(name), *period),
            }
        };
        Self { expression, evaluator, row, compiled, cutters: expression.cuts.iter().map(cutter).collect() }
    }

    /// The image of a value of the index, and for a number its cuts.
    pub fn of_value(&self, value: Value, mut cuts: Option<&mut Vec<u8>>) -> Result<Image> {
        let Subject::Column(own) = self.expression.subject else {
            unreachable!("a side's values are datums")
        };
        if let (Some(cuts), Value::Number(number)) = (&mut cuts, value) {
            cuts.push(own.region(number.key));
            if self.expression.divides && own.is_exact_number() && number.key.unsigned_abs() > LONG_KEY {
                cuts.extend(number.key.to_le_bytes());
            }
        }
        let memory = self.evaluator.row_memory();
        let datum = memory.within(|| own.datum(value))?;
        // SAFETY: the datum is of the subject's type.
        Ok(unsafe { self.of_datum(datum, cuts) })
    }

    /// # Safety
    /// The datum is of the subject's type.
    pub unsafe fn of_datum(&self, datum: Nullable, cuts: Option<&mut Vec<u8>>) -> Image {
        check_for_interrupts();
        self.row.set(0, datum);
        let evaluate = || {
            let cut = |cuts: &mut Vec<u8>| self.cutters.iter().try_for_each(|cutter| self.cut(cutter, cuts));
            cuts.map_or(Some(()), cut).map_or(Image::Unknown, |()| self.image())
        };
        let memory = self.evaluator.row_memory();
        // SAFETY: the functions are built in, and hold no resource when they refuse a value.
        let image = memory.within(|| unsafe { catch(is_about_values, evaluate) }).unwrap_or(Image::Unknown);
        memory.reset();
        image
    }

    fn image(&self) -> Image {
        let (Some(datum), own) = (self.evaluator.value(self.compiled), self.expression.result) else {
            return Image::Null;
        };
        // SAFETY: the result is of that type.
        unsafe {
            match own.value(&datum) {
                _ if own.is_opaque() => Image::Bytes(own.bytes(&datum, None).into()),
                Value::Number(number) => Image::Number(number),
                _ => Image::Unknown,
            }
        }
    }

    /// Adds one cut, or nothing but its end if it is of a NULL. `None` if it cannot be told.
    fn cut(&self, cutter: &Cutter, cuts: &mut Vec<u8>) -> Option<()> {
        let value = |compiled: &Compiled| self.evaluator.value(*compiled);
        let start = cuts.len();
        match cutter {
            Cutter::Value(own, storage) => {
                if let Some(own) = value(own) {
                    cuts.push(0);
                    // SAFETY: the value is of that type.
                    cuts.extend(unsafe { storage.bytes(&own) });
                }
            }
            Cutter::Order(left, right, compare) => {
                // SAFETY: the function compares these two types.
                let order =
                    value(left).zip(value(right)).map(|(a, b)| unsafe { compare.call2(a, b) }.value() as i32);
                cuts.extend(order.map(|order| order.signum() as u8));
            }
            Cutter::Time(own, zone, period) => {
                let finite = |time: &i64| ![i64::MIN, i64::MAX].contains(time);
                if let Some(time) = value(own).map(|time| time.value() as i64).filter(finite) {
                    let unix = time.div_euclid(1_000_000) + EPOCH_SECONDS;
                    let (offset, change) = zone.map_or(Some((0, None)), |zone| zone.offset_at(unix))?;
                    let local = time + offset * 1_000_000;
                    let parts =
                        [change.unwrap_or(i64::MAX), period.map_or(0, |period| local.div_euclid(period))];
                    cuts.extend(parts.into_iter().flat_map(i64::to_le_bytes));
                }
            }
        }
        cuts.extend(((cuts.len() - start) as u32).to_le_bytes());
        Some(())
    }
}
