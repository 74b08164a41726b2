//! `cl_columns`, which carries many columns through one of the 32 keys that PostgreSQL allows an index.
//!
//! Its result, a *group*, is a list of the arguments' Datums. It copies and detoasts nothing, so it points into
//! the current row just as the values of listed keys do. That is sound because only the access method reads a
//! group, and only one that a call has just made: the type has no input, output or operators, an index refuses
//! any other expression of that type, and no constant that a call is folded into has a pointer in it.
//!
//! Before PostgreSQL 19, a call refuses to be folded. From 19 on the planner folds `a IS NULL` if `a` is NOT NULL, and an
//! error would fail every query of the table. So there a call folds into a group without values, which only tells its width.
//! An index refuses to store such a group, since one of its keys can also become constant after the build.

use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::{self, Datum, NodeTag, NullableDatum, Oid};

use crate::pg::compat::SIMPLIFIES_BY_NOT_NULL;
use crate::pg::library::{is_own_function, is_own_type};
use crate::pg::memory::Memory;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::report::Report;

/// A group is a varlena with this header. The values follow, unless it has been folded.
#[repr(C, align(8))]
struct Header {
    length: u32,
    width: u32,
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
    (SIMPLIFIES_BY_NOT_NULL && node.tag() == NodeTag::T_Const && is_group_type(node.type_oid()))
        .then_some(())?;
    let Kind::Const(Some(group)) = node.kind() else { return None };
    // SAFETY: only `pack` makes a value of this type, and the constant has an aligned copy of it.
    Some(unsafe { (*group.cast_mut_ptr::<Header>()).width } as usize)
}

pub(super) fn is_group_type(type_oid: Oid) -> bool {
    is_own_type(type_oid, "cl_column_group_in")
}

/// # Safety
/// `group` is the result of [`pack`], and outlives `'a`.
pub(super) unsafe fn values<'a>(group: Datum) -> &'a [NullableDatum] {
    let header = group.cast_mut_ptr::<Header>();
    // SAFETY: the caller's promise.
    unsafe {
        let count = (pgrx::varsize_4b(header.cast()) - size_of::<Header>()) / size_of::<NullableDatum>();
        std::slice::from_raw_parts(header.add(1).cast(), count)
    }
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
            refuse_folded(&all);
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
        let header = allocate(count, count);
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

/// A group of `width` columns, with room for `count` values.
#[inline(always)]
fn allocate(width: usize, count: usize) -> *mut Header {
    let length = size_of::<Header>() + count * size_of::<NullableDatum>();
    // SAFETY: the allocation has room for the header.
    unsafe {
        let header = pg_sys::palloc(length).cast::<Header>();
        pgrx::set_varsize_4b(header.cast(), length as i32);
        (*header).width = width as u32;
        header
    }
}

/// The result of a call whose arguments are all constants.
fn fold(constants: &[Node]) -> Datum {
    if !SIMPLIFIES_BY_NOT_NULL {
        refuse_constants();
    }
    allocate(constants.iter().map(|&constant| folded_columns(constant).unwrap_or(1)).sum(), 0).into()
}

pub(super) fn refuse_folded(columns: &[Node]) {
    if columns.iter().any(|&column| folded_columns(column).is_some()) {
        refuse_constants();
    }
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
