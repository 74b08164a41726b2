//! `cl_filter`, `cl_positions` and their `_between` forms.

use opencl_ext_core::format::builder::unaddressed;
use opencl_ext_core::format::segment::Image;
use opencl_ext_core::plan::{Condition, Tree};
use opencl_ext_core::value::Value;
use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::{self, Datum};

use super::bounds::Form;
use crate::device::{Counters, with_device};
use crate::error::Result;
use crate::eval::host::HostEvaluator;
use crate::eval::operands::Operands;
use crate::exec::options::Options;
use crate::exec::pipeline::run_on_batch;
use crate::pg::executor::evaluator::Evaluator;
use crate::pg::executor::select::comparison;
use crate::pg::fmgr::array::{Array, Storage};
use crate::pg::fmgr::call::Call;
use crate::pg::report::Report;
use crate::pg::storage::relation::Attribute;
use crate::pg::storage::slot::Slot;
use crate::pg::text::type_name;
use crate::pg::{Nullable, check_for_interrupts};
use crate::plan::translate::Translator;
use crate::types::{SUPPORTED, Type};

/// A batch of this many elements stays in the processor's cache.
const BATCH_ROWS: usize = 1 << 17;

pub fn filter(call: Call, form: Form) -> Nullable {
    let (array, mut found) = matching(call, form, |_, element| element)?;
    // SAFETY: they are the array's elements.
    Some(unsafe { array.element.array(&mut found) })
}

pub fn positions(call: Call, form: Form) -> Nullable {
    let (_, mut found) = matching(call, form, |subscript, _| subscript.into())?;
    // SAFETY: they are integers.
    Some(unsafe { Storage::of(pg_sys::INT4OID).array(&mut found) })
}

/// Calls `keep` with the subscript and value of each matching element, and returns the array and those
/// results. Returns `None` for a NULL array.
fn matching(call: Call, form: Form, keep: impl Fn(i32, Datum) -> Datum) -> Option<(Array, Vec<Datum>)> {
    let bounds = form.bounds(call, 1);
    // SAFETY: the argument is declared as an array.
    let array = unsafe { Array::new(call.argument(0)?) };
    if array.dimensions() > 1 {
        Report::new(
            Code::ERRCODE_FEATURE_NOT_SUPPORTED,
            format!("the array has {} dimensions, but only one is supported", array.dimensions()),
        )
        .hint("Flatten it with ARRAY(SELECT unnest(...)).")
        .raise();
    }
    let type_oid = array.element.type_oid;
    let element_type = Type::of(type_oid).unwrap_or_else(|| {
        Report::new(
            Code::ERRCODE_FEATURE_NOT_SUPPORTED,
            format!("arrays of type {} are not supported", type_name(type_oid)),
        )
        .detail(format!("The element type can be {SUPPORTED}."))
        .raise()
    });
    let collation = if element_type.is_collatable() { call.collation() } else { pg_sys::Oid::INVALID };
    let element = Attribute { number: 1, name: Vec::new(), type_oid, type_modifier: -1, collation }.var(1);
    let clauses: Vec<_> = bounds.into_iter().map(|bound| comparison(element, bound)).collect();
    let mut translator = Translator::new(Some(1), None, &[element]);
    let conditions = clauses
        .iter()
        .map(|&clause| translator.clause(clause, false).unwrap_or(Condition::Undecidable))
        .collect();
    let (plan, operands) = translator.finish(Tree::Scan.filtered(conditions), &[]);
    let pipeline = plan.tree.pipeline();

    let evaluator = Evaluator::standalone();
    let (values, recheck, row) = (
        Operands::new(evaluator, &plan.operands, &operands).tried(),
        evaluator.compile_all(&clauses),
        Slot::for_values_of(&[element]),
    );
    // SAFETY: the values are those of the plan's operands.
    let mut host = unsafe { HostEvaluator::new(&plan, &values) };
    let passes = |element| {
        // SAFETY: the slot has one column, of the element's type.
        unsafe { row.set(0, Some(element)) };
        evaluator.focus(row);
        // SAFETY: the context holds only what the previous recheck allocated.
        unsafe { evaluator.row_memory().reset() };
        evaluator.holds(recheck)
    };

    let (mut elements, mut first) = (array.elements(), i64::from(array.lower_bound()));
    let (mut batch, mut page, mut found) = (Vec::new(), Vec::new(), Vec::new());
    let mut next_batch = || -> Result<bool> {
        check_for_interrupts();
        batch.clear();
        batch.extend((0..BATCH_ROWS.min(elements.len())).map(|_| elements.next().flatten()));
        if batch.is_empty() {
            return Ok(false);
        }
        // SAFETY: the elements are of this type.
        let image = unsafe { encoded(element_type, &batch) }?;
        let mut matches = with_device(None, &mut Counters::default(), |device| {
            run_on_batch(device, (image, &[element_type.class()]), (&pipeline, Options::default()), &mut host)
        })?
        .pop();
        while matches.as_mut().is_some_and(|matches| matches.next_page(&mut page).is_some()) {
            let elements =
                page.iter().filter_map(|candidate| Some((candidate, batch[candidate.row as usize]?)));
            let passing = elements.filter(|&(candidate, element)| !candidate.undecided || passes(element));
            found.extend(
                passing.map(|(candidate, element)| keep((first + i64::from(candidate.row)) as i32, element)),
            );
        }
        first += batch.len() as i64;
        Ok(true)
    };
    while next_batch().unwrap_or_else(|error| error.report("").raise()) {}
    Some((array, found))
}

/// # Safety
/// The elements are of type `element_type`.
unsafe fn encoded(element_type: Type, elements: &[Nullable]) -> opencl_ext_core::Result<Image> {
    // Each common type gets a loop of its own, with no dispatch inside.
    macro_rules! by_type {
        ($($known:path),*) => {
            match element_type { $($known => by_type!(@ $known),)* _ => by_type!(@ element_type) }
        };
        (@ $element_type:expr) => {
            // SAFETY: the caller's promise.
            unaddressed(element_type.class(), elements.iter().map(|element| element.as_ref().map_or(Value::Null, |datum| unsafe { $element_type.value(datum) })))
        };
    }
    by_type!(Type::Int4, Type::Int8, Type::Float4, Type::Float8, Type::Numeric)
}
