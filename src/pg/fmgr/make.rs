//! Makes the nodes of calls, in the current memory context.

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::array::Storage;
use super::function::operator_function;
use crate::pg::memory::{make_node, varlena};
use crate::pg::nodes::node::Node;

impl Node {
    pub fn text(bytes: &[u8]) -> Self {
        // SAFETY: the datum is text.
        unsafe { Self::constant(pg_sys::TEXTOID, varlena(bytes)) }
    }

    pub fn texts(elements: &[&[u8]]) -> Self {
        let mut elements: Vec<_> = elements.iter().map(|bytes| varlena(bytes)).collect();
        // SAFETY: the elements are text.
        unsafe { Self::constant(pg_sys::TEXTARRAYOID, Storage::of(pg_sys::TEXTOID).array(&mut elements)) }
    }

    /// # Safety
    /// The function takes these arguments, and no collation.
    pub unsafe fn call(function: u32, arguments: &[Self]) -> Self {
        let (function, form) = (function.into(), pg_sys::CoercionForm::COERCE_EXPLICIT_CALL);
        // SAFETY: the caller's promise.
        unsafe {
            let result = pg_sys::get_func_rettype(function);
            let collation = pg_sys::get_typcollation(result);
            Self::new(pg_sys::makeFuncExpr(
                function,
                result,
                Self::list(arguments),
                collation,
                Oid::INVALID,
                form,
            ))
        }
    }

    /// Makes `left operator right` as the parser would, under the default collation.
    ///
    /// # Safety
    /// The operator takes these arguments.
    pub unsafe fn collated_operation(operator: u32, left: Self, right: Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let (operator, usual) = (Oid::from(operator), pg_sys::DEFAULT_COLLATION_OID);
            let result = pg_sys::get_op_rettype(operator);
            let collation = pg_sys::get_typcollation(result);
            Self::new(pg_sys::make_opclause(
                operator,
                result,
                false,
                left.raw(),
                right.raw(),
                collation,
                usual,
            ))
        }
    }

    /// Makes `left operator right`, which compares strings by their bytes.
    ///
    /// # Safety
    /// The operator takes these arguments, and gives a boolean.
    pub unsafe fn bytewise_test(operator: u32, left: Self, right: Self) -> Self {
        let (boolean, bytewise) = (pg_sys::BOOLOID, pg_sys::C_COLLATION_OID);
        // SAFETY: the caller's promise.
        unsafe {
            Self::new(pg_sys::make_opclause(
                operator.into(),
                boolean,
                false,
                left.raw(),
                right.raw(),
                Oid::INVALID,
                bytewise,
            ))
        }
    }

    /// Makes `left operator ANY (list)`, which compares strings by their bytes.
    ///
    /// # Safety
    /// The operator takes `left` and an element of `list`, and gives a boolean.
    pub unsafe fn bytewise_test_any(operator: u32, left: Self, list: Self) -> Self {
        // SAFETY: the caller's promise, and the struct is that of its tag.
        unsafe {
            let test = make_node::<pg_sys::ScalarArrayOpExpr>(NodeTag::T_ScalarArrayOpExpr);
            ((*test).opno, (*test).opfuncid) = (operator.into(), operator_function(operator.into()));
            ((*test).useOr, (*test).inputcollid, (*test).location) = (true, pg_sys::C_COLLATION_OID, -1);
            (*test).args = Self::list(&[left, list]);
            Self::new(test)
        }
    }
}
