//! Makes the expressions that a join is rewritten with, in the current memory context.

use pgrx::pg_sys::{self, CoercionForm, NodeTag, Oid};

use super::list::list_of;
use super::node::{Kind, Node};
use crate::pg::memory::make_node;

/// The operator `numeric / numeric`.
const NUMERIC_DIVIDE: u32 = 1761;

impl Node {
    /// A Var of this type.
    pub fn variable(relation: u32, attribute: i16, (type_oid, modifier, collation): (Oid, i32, Oid)) -> Self {
        // SAFETY: it returns a new node.
        unsafe { Self::new(pg_sys::makeVar(relation as i32, attribute, type_oid, modifier, collation, 0)) }
    }

    pub fn full_type(self) -> (Oid, i32, Oid) {
        (self.type_oid(), self.type_modifier(), self.collation())
    }

    /// The same expression, without what its Vars say of the outer joins below it.
    pub fn plain(self) -> Self {
        if pg_sys::PG_MAJORVERSION_NUM < 16 {
            return self;
        }
        self.rewritten(&mut |part| match part.kind() {
            Kind::Var { relation, attribute } => Some(Self::variable(relation, attribute, part.full_type())),
            _ => None,
        })
    }

    pub fn null_like(self) -> Self {
        // SAFETY: it returns a new node.
        unsafe { Self::new(pg_sys::makeNullConst(self.type_oid(), self.type_modifier(), self.collation())) }
    }

    pub fn bigint(value: i64) -> Self {
        // SAFETY: the value is of that type.
        unsafe { Self::constant(pg_sys::INT8OID, value.into()) }
    }

    pub fn negated(self) -> Self {
        // SAFETY: it returns a new node.
        unsafe { Self::new(pg_sys::make_notclause(self.raw())) }
    }

    /// The AND, or else the OR, of at least one condition.
    pub fn all_or_any(all: bool, conditions: &[Self]) -> Self {
        let operator = if all { pg_sys::BoolExprType::AND_EXPR } else { pg_sys::BoolExprType::OR_EXPR };
        match conditions {
            [only] => *only,
            // SAFETY: it returns a new node.
            _ => unsafe { Self::new(pg_sys::makeBoolExpr(operator, Self::list(conditions), -1)) },
        }
    }

    /// `CASE WHEN … THEN … ELSE otherwise END`.
    pub fn case(branches: &[(Self, Self)], otherwise: Self) -> Self {
        // SAFETY: the structs are those of their tags, and are filled with expressions.
        unsafe {
            let branch = |&(condition, result): &(Self, Self)| {
                let when = make_node::<pg_sys::CaseWhen>(NodeTag::T_CaseWhen);
                ((*when).expr, (*when).result, (*when).location) = (condition.raw(), result.raw(), -1);
                when
            };
            let case = make_node::<pg_sys::CaseExpr>(NodeTag::T_CaseExpr);
            ((*case).casetype, (*case).casecollid, (*case).location) =
                (otherwise.type_oid(), otherwise.collation(), -1);
            ((*case).args, (*case).defresult) = (list_of(branches.iter().map(branch)), otherwise.raw());
            Self::new(case)
        }
    }

    /// `CASE WHEN condition THEN self END`.
    pub fn only_when(self, condition: Self) -> Self {
        Self::case(&[(condition, self)], self.null_like())
    }

    /// `coalesce(self, 0)`, of a bigint.
    pub fn or_zero(self) -> Self {
        // SAFETY: the struct is that of its tag.
        unsafe {
            let coalesce = make_node::<pg_sys::CoalesceExpr>(NodeTag::T_CoalesceExpr);
            ((*coalesce).coalescetype, (*coalesce).location) = (pg_sys::INT8OID, -1);
            (*coalesce).args = Self::list(&[self, Self::bigint(0)]);
            Self::new(coalesce)
        }
    }

    /// A numeric divided by a bigint, which is how PostgreSQL finishes an exact average.
    pub fn divided_by(self, count: Self) -> Self {
        let (numeric, none) = (pg_sys::NUMERICOID, Oid::INVALID);
        // SAFETY: each returns a new node, and the second is an operator's.
        unsafe {
            let count = pg_sys::makeFuncExpr(
                pg_sys::F_NUMERIC_INT8.into(),
                numeric,
                Self::list(&[count]),
                none,
                none,
                CoercionForm::COERCE_IMPLICIT_CAST,
            );
            let quotient = pg_sys::make_opclause(
                NUMERIC_DIVIDE.into(),
                numeric,
                false,
                self.raw(),
                count.cast(),
                none,
                none,
            );
            (*quotient.cast::<pg_sys::OpExpr>()).opfuncid = pg_sys::F_NUMERIC_DIV.into();
            Self::new(quotient)
        }
    }

    /// Stands for the number that the device gives each row of a table. It reads as `ctid::bigint`, and is never evaluated.
    pub fn row_number(relation: u32) -> Self {
        let ctid = Self::variable(
            relation,
            pg_sys::SelfItemPointerAttributeNumber as i16,
            (pg_sys::TIDOID, -1, Oid::INVALID),
        );
        // SAFETY: the struct is that of its tag.
        unsafe {
            let cast = make_node::<pg_sys::RelabelType>(NodeTag::T_RelabelType);
            ((*cast).arg, (*cast).resulttype, (*cast).resulttypmod) = (ctid.raw(), pg_sys::INT8OID, -1);
            ((*cast).relabelformat, (*cast).location) = (CoercionForm::COERCE_EXPLICIT_CAST, -1);
            Self::new(cast)
        }
    }

    /// No query can have such a relabelling.
    pub fn is_row_number(self) -> bool {
        matches!(self.kind(), Kind::Relabel(inner) if inner.type_oid() == pg_sys::TIDOID && self.type_oid() == pg_sys::INT8OID)
    }

    /// Whether it is NULL if any of its columns is.
    pub fn is_strict(self) -> bool {
        // PostgreSQL overlooks that a comparison with all of an empty array is true for NULL too.
        let is_quantified = self.contains(&mut |part| part.tag() == NodeTag::T_ScalarArrayOpExpr);
        // SAFETY: it is an expression.
        !is_quantified && unsafe { !pg_sys::contain_nonstrict_functions(self.raw()) }
    }

    pub fn is_subplan(self) -> bool {
        matches!(self.tag(), NodeTag::T_SubPlan | NodeTag::T_AlternativeSubPlan)
    }
}
