//! Rewrites expressions, and carries them through a plan as text, out of the planner's reach.

use std::ffi::{CStr, CString, c_void};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Datum, NodeTag, Oid};
use serde::{Deserialize, Serialize};

use super::list::list_of;
use super::node::{Kind, Node};
use crate::pg::memory::make_node;
use crate::pg::text::c_string;
use crate::pg::{check_stack_depth, compat};

/// A longer constant is not written as text, which takes four times its size and cannot be interrupted.
pub const LONG_CONSTANT_BYTES: usize = 1 << 10;

type Replace<'a> = &'a mut dyn FnMut(Node) -> Option<Node>;
type ReplaceChild<'a> = &'a mut dyn FnMut(*mut pg_sys::Node) -> *mut pg_sys::Node;

/// A list of expressions in the text form of `nodeToString`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Frozen(CString);

impl Frozen {
    pub fn new(nodes: &[Node]) -> Self {
        let list = Node::list(nodes).cast();
        // SAFETY: it is a list of expressions, and the result is a C string.
        unsafe {
            pg_sys::fix_opfuncids(list);
            Self(CStr::from_ptr(pg_sys::nodeToString(list.cast())).into())
        }
    }

    /// Parses the expressions into the current context.
    pub fn thawed(&self) -> Vec<Node> {
        // SAFETY: `new` wrote the text of a list of expressions.
        unsafe { Node::all(pg_sys::stringToNode(self.0.as_ptr()).cast()) }
    }
}

/// Copies a node, with what `replace` returns in place of each child.
///
/// # Safety
/// `node` is a list, a branch or an expression.
#[inline(never)]
unsafe fn copy_with(node: *mut pg_sys::Node, mut replace: ReplaceChild) -> *mut pg_sys::Node {
    #[pg_guard]
    unsafe extern "C-unwind" fn mutator(child: *mut pg_sys::Node, replace: *mut c_void) -> *mut pg_sys::Node {
        // SAFETY: PostgreSQL passes on what it was given below.
        unsafe { (*replace.cast::<ReplaceChild>())(child) }
    }
    // SAFETY: the caller's promise, and the mutator gets what it expects.
    unsafe { compat::mutate_children(node, mutator, (&raw mut replace).cast()) }
}

impl Node {
    /// Copies the expression from the top down. Where `replace` returns a node, that node takes the place of
    /// the whole subtree.
    pub fn rewritten(self, replace: Replace) -> Self {
        /// # Safety
        /// `node` is NULL, a list, a branch or an expression.
        unsafe fn rewrite(node: *mut pg_sys::Node, replace: Replace) -> *mut pg_sys::Node {
            check_stack_depth();
            // SAFETY: the caller's promise, which then holds for the children.
            unsafe {
                let Some(found) = Node::optional(node) else { return node };
                let is_expression = !matches!(found.tag(), NodeTag::T_List | NodeTag::T_CaseWhen);
                if let Some(other) = is_expression.then(|| replace(found)).flatten() {
                    return other.raw();
                }
                // A recursion through C would take kilobytes of stack for each level, far more than PostgreSQL's own.
                let mut children = Vec::new();
                let copy = copy_with(node, &mut |child| {
                    children.push(child);
                    child
                });
                if children.is_empty() {
                    return copy;
                }
                for child in &mut children {
                    *child = rewrite(*child, replace);
                }
                let mut children = children.into_iter();
                copy_with(node, &mut |_| children.next().expect("they are visited as before"))
            }
        }
        // SAFETY: it is an expression, and so is its copy.
        unsafe { Self::new(rewrite(self.raw(), replace)) }
    }

    /// Makes a Var of this node's type that refers to `column`, counted from 0.
    pub fn column_like(self, column: usize) -> Self {
        self.attribute_like(column as i16 + 1)
    }

    fn attribute_like(self, number: i16) -> Self {
        Self::variable(1, number, self.full_type())
    }

    /// # Safety
    /// `value` is of that type, and outlives the node.
    pub unsafe fn constant(type_oid: Oid, value: Datum) -> Self {
        let (mut length, mut by_value) = (0, false);
        // SAFETY: the caller's promise.
        unsafe {
            pg_sys::get_typlenbyval(type_oid, &mut length, &mut by_value);
            Self::new(pg_sys::makeConst(type_oid, -1, Oid::INVALID, length.into(), value, false, by_value))
        }
    }

    /// The expression as SQL, for a message.
    pub fn describe(self, relation: Oid, range_table_index: u32) -> String {
        let mut inexpressible = |node: Self| match node.tag() {
            NodeTag::T_Var => {
                !matches!(node.kind(), Kind::Var { relation, .. } if relation == range_table_index)
            }
            NodeTag::T_Const => node.constant_bytes() > LONG_CONSTANT_BYTES,
            tag => matches!(
                tag,
                NodeTag::T_Param
                    | NodeTag::T_SubPlan
                    | NodeTag::T_AlternativeSubPlan
                    | NodeTag::T_PlaceHolderVar
            ),
        };
        if relation == Oid::INVALID || self.contains(&mut inexpressible) {
            return "an expression".into();
        }
        self.deparsed(relation)
    }

    /// An expression of one table as CREATE INDEX takes it, whatever the search path is.
    pub fn as_index_key(self, table: Oid) -> String {
        if self.tag() == NodeTag::T_Var {
            return self.deparsed(table);
        }
        // SAFETY: the nesting level is ended below, or by an error's abort.
        unsafe {
            let (level, source) = (pg_sys::NewGUCNestLevel(), pg_sys::GucSource::PGC_S_SESSION);
            let (context, action) = (pg_sys::GucContext::PGC_USERSET, pg_sys::GucAction::GUC_ACTION_SAVE);
            for (name, value) in [
                (c"search_path", c"pg_catalog"),
                (c"DateStyle", c"ISO"),
                (c"IntervalStyle", c"postgres"),
                (c"extra_float_digits", c"3"),
            ] {
                pg_sys::set_config_option(
                    name.as_ptr(),
                    value.as_ptr(),
                    context,
                    source,
                    action,
                    true,
                    0,
                    false,
                );
            }
            let sql = self.deparsed(table);
            pg_sys::AtEOXact_GUC(true, level);
            // An operator comes in parentheses already.
            if self.tag() == NodeTag::T_OpExpr { sql } else { format!("({})", sql.trim_start()) }
        }
    }

    fn deparsed(self, relation: Oid) -> String {
        // Each Var is made anew, because the query's Var may be printed with the alias of a join.
        let copy = self.rewritten(&mut |node| match node.kind() {
            Kind::Var { attribute, .. } => Some(node.attribute_like(attribute)),
            _ => None,
        });
        // SAFETY: the copy refers to range-table entry 1 alone, which the context describes.
        unsafe {
            let context = pg_sys::deparse_context_for(pg_sys::get_rel_name(relation), relation);
            crate::pg::text::name(pg_sys::deparse_expression(copy.raw(), context, false, false))
        }
    }

    /// The expression as SQL, given the names of the columns that its Vars number.
    pub fn deparsed_with_names(self, names: &[String]) -> String {
        let subquery = names.len() as i16 + 1;
        // The parameters of a plan can be printed only with that plan at hand.
        let copy = self.rewritten(&mut |node| match node.kind() {
            Kind::Var { attribute, .. } => Some(node.attribute_like(attribute)),
            _ => node.executor_parameter().map(|_| node.attribute_like(subquery)),
        });
        let names: Vec<_> = names.iter().map(|name| c_string(name)).chain([c"subquery".into()]).collect();
        // SAFETY: the structs are those of their tags. The copy refers to entry 1 alone, which has a name for each column.
        unsafe {
            let entry = make_node::<pg_sys::RangeTblEntry>(NodeTag::T_RangeTblEntry);
            let columns = list_of(names.iter().map(|name| pg_sys::makeString(name.as_ptr().cast_mut())));
            ((*entry).rtekind, (*entry).eref) =
                (pg_sys::RTEKind::RTE_VALUES, pg_sys::makeAlias(c"rows".as_ptr(), columns));
            let statement = make_node::<pg_sys::PlannedStmt>(NodeTag::T_PlannedStmt);
            (*statement).rtable = list_of([entry]);
            let context =
                pg_sys::deparse_context_for_plan_tree(statement, list_of([(*(*entry).eref).aliasname]));
            crate::pg::text::name(pg_sys::deparse_expression(copy.raw(), context, false, false))
        }
    }

    /// Whether a function in it might reveal a column's value through an error.
    pub fn may_leak(self) -> bool {
        // SAFETY: it is an expression.
        unsafe { pg_sys::contain_leaked_vars(self.raw()) }
    }
}
