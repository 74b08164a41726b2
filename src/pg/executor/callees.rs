//! The functions that a plan node stands in for.
//!
//! PostgreSQL checks the right to execute a function when it compiles an expression. What the device
//! computes is never compiled, so the node checks that right when it starts.

use pgrx::pg_sys::{self, AclResult, NodeTag, ObjectType, Oid};
use serde::{Deserialize, Serialize};

use crate::pg::compat;
use crate::pg::fmgr::function::operator_function;
use crate::pg::nodes::node::Node;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Callee {
    function: u32,
    is_aggregate: bool,
}

/// A list of functions, in the order in which PostgreSQL would check the right to execute them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Callees(Vec<Callee>);

impl Callees {
    pub fn of(expressions: &[Node]) -> Self {
        let mut callees = Self::default();
        expressions.iter().for_each(|&expression| callees.add_expression(expression));
        callees
    }

    pub fn add_expression(&mut self, expression: Node) {
        expression.contains(&mut |node| {
            self.add_node(node);
            false
        });
    }

    pub fn extend(&mut self, other: &Self) {
        other.0.iter().for_each(|callee| self.add(callee.function.into(), callee.is_aggregate));
    }

    pub fn add_operator(&mut self, operator: Oid) {
        self.add(operator_function(operator), false);
    }

    fn add_node(&mut self, node: Node) {
        // SAFETY: each arm reads the struct that the tag names.
        unsafe {
            match node.tag() {
                NodeTag::T_FuncExpr => self.add((*node.raw::<pg_sys::FuncExpr>()).funcid, false),
                NodeTag::T_Aggref => self.add((*node.raw::<pg_sys::Aggref>()).aggfnoid, true),
                NodeTag::T_OpExpr | NodeTag::T_DistinctExpr | NodeTag::T_NullIfExpr => {
                    self.add_operator((*node.raw::<pg_sys::OpExpr>()).opno)
                }
                NodeTag::T_ScalarArrayOpExpr => {
                    // A long NOT IN list is hashed, and searched by the operator's negator.
                    let list = &*node.raw::<pg_sys::ScalarArrayOpExpr>();
                    match list.negfuncid {
                        Oid::INVALID => self.add_operator(list.opno),
                        negator => self.add(negator, false),
                    }
                    self.add(list.hashfuncid, false);
                }
                _ => {}
            }
        }
    }

    fn add(&mut self, function: Oid, is_aggregate: bool) {
        let callee = Callee { function: function.to_u32(), is_aggregate };
        if function != Oid::INVALID && !self.0.contains(&callee) {
            self.0.push(callee);
        }
    }

    /// Raises PostgreSQL's error unless the current user may execute them all.
    pub fn require_execute(&self) {
        for &Callee { function, is_aggregate } in &self.0 {
            let kind = if is_aggregate { ObjectType::OBJECT_AGGREGATE } else { ObjectType::OBJECT_FUNCTION };
            // SAFETY: a function that a plan uses exists, and a backend has one thread.
            unsafe {
                let granted = compat::may_execute(pg_sys::GetUserId(), function.into());
                if granted != AclResult::ACLCHECK_OK {
                    pg_sys::aclcheck_error(granted, kind, pg_sys::get_func_name(function.into()));
                }
                if { pg_sys::object_access_hook }.is_some() {
                    pg_sys::RunFunctionExecuteHook(function.into());
                }
            }
        }
    }
}
