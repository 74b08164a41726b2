//! `cl_columns`, which carries many columns through one of the 32 keys that PostgreSQL allows an index.
//!
//! Its result, a *group*, is a list of the arguments' Datums. It copies and detoasts nothing, so it points into
//! the current row just as the values of listed keys do. That is sound because only the access method reads a
//! group, and only one that a call has just made: the type has no input, output or operators, an index refuses
//! any other expression of that type, and no constant that a call is folded into has a pointer in it.
//!
//! Before PostgreSQL 19, a call refuses to be folded. From 19 on the planner folds `a IS NULL` if `a` is NOT NULL, and an
//! error would fail every query of the table. So there a call folds into a group of NULLs, which only tells its width.

use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::{self, Datum, NodeTag, NullableDatum, Oid};

use crate::pg::library::{is_own_function, is_own_type};
use crate::pg::memory::Memory;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::report::Report;

pub(super) const FOLDS: bool = pg_sys::PG_MAJORVERSION_NUM >= 19;

/// A group is a varlena with this header. The values follow.
#[repr(C, align(8))]
struct Header {
    length: u32,
    count: u32,
}

/// Returns the arguments of `node`, if it is a call of `cl_columns`.
pub(super) fn arguments(node: Node) -> Option<Vec<Node>> {
    (node.tag() == NodeTag::T_FuncExpr).then_some(())?;
    match node.kind() {
        Kind::Call { function, arguments } if is_own_function(function, "cl_columns") => Some(arguments),
        _ => None,
    }
}

/// Returns the number of columns of `node`, if it is a call of `cl_columns` that has been folded.
pub(super) fn folded_columns(node: Node) -> Option<usize> {
    (FOLDS && node.tag() == NodeTag::T_Const && is_group_type(node.type_oid())).then_some(())?;
    let Kind::Const(Some(group)) = node.kind() else { return None };
    // SAFETY: only `pack` makes a value of this type, and the constant has an aligned copy of it.
    Some(unsafe { values(group) }.len())
}

pub(super) fn is_group_type(type_oid: Oid) -> bool {
    is_own_type(type_oid, "cl_column_group_in")
}

/// # Safety
/// `group` is the result of [`pack`], and outlives `'a`.
pub(super) unsafe fn values<'a>(group: Datum) -> &'a [NullableDatum] {
    let header = group.cast_mut_ptr::<Header>();
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(header.add(1).cast(), (*header).count as usize) }
}

/// The body of `cl_columns`. The values of a nested call take the place of its result.
///
/// # Safety
/// `call` is the running call's information.
pub unsafe fn pack(call: pg_sys::FunctionCallInfo) -> Datum {
    // SAFETY: the caller's promise. The function's `fn_extra` is ours, and lasts as long as its context. The
    // allocation has room for the header and all values.
    unsafe {
        let function = &mut *(*call).flinfo;
        if function.fn_extra.is_null() {
            let Some(all) = Node::optional(function.fn_expr).and_then(arguments) else { refuse_use() };
            if all.iter().all(|argument| argument.tag() == NodeTag::T_Const) {
                return fold(&all);
            }
            let nested: Vec<_> =
                (0..all.len()).filter(|&position| arguments(all[position]).is_some()).collect();
            function.fn_extra = Memory::new(function.fn_mcxt).keep(nested).cast();
        }
        let (nested, arguments) =
            (&*function.fn_extra.cast::<Vec<usize>>(), (*call).args.as_slice((*call).nargs as usize));
        let inner = |&position: &usize| match arguments[position] {
            NullableDatum { isnull: true, .. } => &[],
            NullableDatum { value, .. } => values(value),
        };
        let count = arguments.len() - nested.len() + nested.iter().map(|at| inner(at).len()).sum::<usize>();
        let header = allocate(count);
        let (mut end, mut next) = (header.add(1).cast::<NullableDatum>(), 0);
        let mut append = |values: &[NullableDatum]| {
            end.copy_from_nonoverlapping(values.as_ptr(), values.len());
            end = end.add(values.len());
        };
        for position in nested {
            append(&arguments[next..*position]);
            append(inner(position));
            next = position + 1;
        }
        append(&arguments[next..]);
        header.into()
    }
}

/// A group with room for so many values.
#[inline(always)]
fn allocate(count: usize) -> *mut Header {
    let length = size_of::<Header>() + count * size_of::<NullableDatum>();
    // SAFETY: the allocation has room for the header.
    unsafe {
        let header = pg_sys::palloc(length).cast::<Header>();
        pgrx::set_varsize_4b(header.cast(), length as i32);
        (*header).count = count as u32;
        header
    }
}

/// The result of a call whose arguments are all constants.
fn fold(constants: &[Node]) -> Datum {
    if !FOLDS {
        refuse_constants();
    }
    let count = constants.iter().map(|&constant| folded_columns(constant).unwrap_or(1)).sum();
    let (header, null) = (allocate(count), NullableDatum { value: Datum::null(), isnull: true });
    // SAFETY: the group has room for so many values.
    (0..count).for_each(|at| unsafe { header.add(1).cast::<NullableDatum>().add(at).write(null) });
    header.into()
}

pub(super) fn refuse_constants() -> ! {
    Report::new(Code::ERRCODE_INVALID_PARAMETER_VALUE, "cl_columns needs an argument that reads a column")
        .hint(USAGE)
        .raise()
}

const USAGE: &str = "Use it as in CREATE INDEX ON my_table USING opencl (cl_columns(a, b)).";

/// Raises the error for a group that is used as a value.
pub fn refuse_use() -> ! {
    Report::new(
        Code::ERRCODE_FEATURE_NOT_SUPPORTED,
        "cl_columns can only list the columns of an opencl index",
    )
    .hint(USAGE)
    .raise()
}
