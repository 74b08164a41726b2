//! Builds `SELECT * FROM t WHERE column op operand …` as a tree, never as text, and has PostgreSQL
//! analyse, plan and run it: names, types, privileges and row security then work as in any query.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use pgrx::pg_sys::{self, NodeTag, Oid};
use pgrx::{PgSqlErrorCode as Code, pg_guard};

use crate::pg::compat;
use crate::pg::memory::{copy_bytes, copy_value, make_node};
use crate::pg::nodes::list::{items, list_of};
use crate::pg::nodes::node::Node;
use crate::pg::report::Report;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;

const SOURCE: &CStr = c"cl_select";

/// An operator's symbol and its right operand.
pub type Bound = (&'static CStr, Node);

fn string(text: &[u8]) -> *mut pg_sys::Node {
    // SAFETY: the copy is a C string.
    unsafe { pg_sys::makeString(copy_bytes(&[text, &[0]].concat()).cast()).cast() }
}

/// A column's name, or `*`, qualified by the table's.
fn column_reference(table: &CStr, field: *mut pg_sys::Node) -> *mut pg_sys::Node {
    // SAFETY: the struct is that of its tag.
    unsafe {
        let reference = make_node::<pg_sys::ColumnRef>(NodeTag::T_ColumnRef);
        ((*reference).fields, (*reference).location) = (list_of([string(table.to_bytes()), field]), -1);
        reference.cast()
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn give_operand(
    state: *mut pg_sys::ParseState,
    reference: *mut pg_sys::ParamRef,
) -> *mut pg_sys::Node {
    // SAFETY: the hook's state is the slice of bounds that numbered the references.
    unsafe { (&*(*state).p_ref_hook_state.cast::<&[Bound]>())[(*reference).number as usize].1.raw() }
}

#[pg_guard]
unsafe extern "C-unwind" fn set_up_parser(state: *mut pg_sys::ParseState, bounds: *mut c_void) {
    // SAFETY: the parser's state is being made.
    let state = unsafe { &mut *state };
    state.p_paramref_hook = Some(give_operand);
    state.p_ref_hook_state = bounds;
}

/// An analysed and rewritten query.
pub struct Select(*mut pg_sys::Query);

impl Select {
    /// Builds the query. It selects all columns if `columns` is set, and otherwise none.
    pub fn new(table: Relation, column: &[u8], mut bounds: &[Bound], columns: bool) -> Self {
        // SAFETY: each struct is that of its tag, and together they are what the grammar would make.
        unsafe {
            let name = pg_sys::get_rel_name(table.oid());
            let conditions = bounds.iter().zip(0..).map(|((symbol, _), number)| {
                let operand = make_node::<pg_sys::ParamRef>(NodeTag::T_ParamRef);
                ((*operand).number, (*operand).location) = (number, -1);
                let column = column_reference(CStr::from_ptr(name), string(column));
                pg_sys::makeA_Expr(
                    pg_sys::A_Expr_Kind::AEXPR_OP,
                    list_of([string(symbol.to_bytes())]),
                    column,
                    operand.cast(),
                    -1,
                )
            });
            let target = make_node::<pg_sys::ResTarget>(NodeTag::T_ResTarget);
            (*target).val =
                column_reference(CStr::from_ptr(name), make_node::<pg_sys::A_Star>(NodeTag::T_A_Star).cast());
            (*target).location = -1;
            let select = make_node::<pg_sys::SelectStmt>(NodeTag::T_SelectStmt);
            (*select).targetList = list_of(columns.then_some(target));
            (*select).fromClause =
                list_of([pg_sys::makeRangeVar(pg_sys::get_namespace_name(table.namespace()), name, -1)]);
            (*select).whereClause =
                pg_sys::makeBoolExpr(pg_sys::BoolExprType::AND_EXPR, list_of(conditions), -1).cast();
            let raw = make_node::<pg_sys::RawStmt>(NodeTag::T_RawStmt);
            ((*raw).stmt, (*raw).stmt_location) = (select.cast(), -1);

            let state = (&raw mut bounds).cast();
            let queries = pg_sys::pg_analyze_and_rewrite_withcb(
                raw,
                SOURCE.as_ptr(),
                Some(set_up_parser),
                state,
                ptr::null_mut(),
            );
            Self(items(queries).next().expect("a SELECT is rewritten to one query"))
        }
    }

    /// Analyses the one SELECT that a caller has written, whose parameters take the types that their uses imply.
    pub fn parse(text: &CStr) -> Self {
        extern "C-unwind" fn locate(text: *mut c_void) {
            unsafe extern "C-unwind" {
                fn geterrposition() -> c_int;
                fn errposition(position: c_int) -> c_int;
                fn internalerrposition(position: c_int) -> c_int;
                fn internalerrquery(query: *const c_void) -> c_int;
            }
            // SAFETY: a report is being made. Its position is one in this text, not in the caller's statement.
            unsafe {
                if let position @ 1.. = geterrposition() {
                    errposition(0);
                    internalerrposition(position);
                    internalerrquery(text);
                }
            }
        }
        let refuse = |problem: &str| -> ! {
            Report::new(Code::ERRCODE_INVALID_PARAMETER_VALUE, format!("the query {problem}"))
                .hint("Give one SELECT statement.")
                .raise()
        };
        // SAFETY: the structs are those of their tags. After an error, `enter` takes the callback off the stack.
        unsafe {
            let (previous, arg) = (pg_sys::error_context_stack, text.as_ptr().cast_mut().cast());
            pg_sys::error_context_stack =
                copy_value(pg_sys::ErrorContextCallback { previous, callback: Some(locate), arg });
            let [raw] =
                items::<pg_sys::RawStmt>(pg_sys::pg_parse_query(text.as_ptr())).collect::<Vec<_>>()[..]
            else {
                refuse("is not a single statement")
            };
            if (*(*raw).stmt).type_ != NodeTag::T_SelectStmt {
                refuse("is not a SELECT");
            }
            let (types, count) = (&mut ptr::null_mut(), &mut 0);
            let queries =
                pg_sys::pg_analyze_and_rewrite_varparams(raw, text.as_ptr(), types, count, ptr::null_mut());
            pg_sys::error_context_stack = previous;
            match items::<pg_sys::Query>(queries).collect::<Vec<_>>()[..] {
                [query]
                    if (*query).commandType == pg_sys::CmdType::CMD_SELECT && !(*query).hasModifyingCTE =>
                {
                    Self(query)
                }
                _ => refuse("writes to a table"),
            }
        }
    }

    pub fn raw(&self) -> *mut pg_sys::Query {
        self.0
    }

    /// The types of its result's columns.
    pub fn result_types(&self) -> Vec<Oid> {
        // SAFETY: an analysed query has a target list.
        unsafe { Node::of_targets((*self.0).targetList) }.into_iter().map(Node::type_oid).collect()
    }

    pub fn plan(&self) -> Planned {
        // SAFETY: the query is analysed and rewritten.
        Planned(unsafe { compat::plan_query(self.0, SOURCE) })
    }
}

pub struct Planned(*mut pg_sys::PlannedStmt);

#[repr(C)]
struct Receiver<'a> {
    callbacks: pg_sys::DestReceiver,
    visit: &'a mut dyn FnMut(Slot),
}

impl Planned {
    /// Raises unless the user may read all that the query does.
    pub fn require_privileges(&self) {
        // SAFETY: it is a plan.
        crate::pg::compat::check_privileges(unsafe { &*self.0 })
    }

    /// Runs the query under the active snapshot, and calls `visit` with each row.
    ///
    /// # Safety
    /// `visit` keeps neither the slot nor a Datum from it, because the executor frees both.
    pub unsafe fn run(self, visit: &mut dyn FnMut(Slot)) {
        #[pg_guard]
        unsafe extern "C-unwind" fn receive(
            row: *mut pg_sys::TupleTableSlot,
            receiver: *mut pg_sys::DestReceiver,
        ) -> bool {
            // SAFETY: the receiver is the one below, and the slot is filled.
            unsafe { ((*receiver.cast::<Receiver>()).visit)(Slot::new(row)) };
            true
        }
        // SAFETY: the receiver outlives the executor, and has the callbacks of one that does nothing.
        unsafe {
            let mut receiver = Receiver {
                callbacks: pg_sys::DestReceiver { receiveSlot: Some(receive), ..*pg_sys::None_Receiver },
                visit,
            };
            let (snapshot, destination) = (pg_sys::GetActiveSnapshot(), (&raw mut receiver).cast());
            let query = pg_sys::CreateQueryDesc(
                self.0,
                SOURCE.as_ptr(),
                snapshot,
                ptr::null_mut(),
                destination,
                ptr::null_mut(),
                ptr::null_mut(),
                0,
            );
            pg_sys::ExecutorStart(query, 0);
            crate::pg::compat::run_to_end(query);
            pg_sys::ExecutorFinish(query);
            pg_sys::ExecutorEnd(query);
            pg_sys::FreeQueryDesc(query);
        }
    }
}

/// `column op operand`, resolved and simplified as in a WHERE clause.
pub fn comparison(column: Node, (symbol, operand): Bound) -> Node {
    // SAFETY: both sides are expressions; the parser raises if no operator fits.
    unsafe {
        let state = pg_sys::make_parsestate(ptr::null_mut());
        let call = pg_sys::make_op(
            state,
            list_of([string(symbol.to_bytes())]),
            column.raw(),
            operand.raw(),
            ptr::null_mut(),
            -1,
        );
        let condition = pg_sys::coerce_to_boolean(state, call.cast(), c"WHERE".as_ptr());
        pg_sys::assign_expr_collations(state, condition);
        Node::new(pg_sys::expression_planner(condition.cast()))
    }
}
