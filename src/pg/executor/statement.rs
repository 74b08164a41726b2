//! A statement that the executor is running.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use pgrx::pg_sys;

use super::child::Child;
use crate::pg::nodes::list::items;
use crate::pg::planner::mark;

#[derive(Clone, Copy)]
pub struct Statement<'a>(&'a pg_sys::QueryDesc);

impl<'a> Statement<'a> {
    /// # Safety
    /// The executor has been given the query, which is not freed during `'a`.
    pub unsafe fn new(query: *mut pg_sys::QueryDesc) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { &*query })
    }

    fn planned(self) -> &'a pg_sys::PlannedStmt {
        // SAFETY: a query has its plan.
        unsafe { &*self.0.plannedstmt }
    }

    /// See [`mark`].
    pub fn mark(self) -> Option<u32> {
        // SAFETY: the list is the plan's.
        unsafe { mark::find(self.planned().invalItems).map(|mark| *mark) }
    }

    /// PostgreSQL's `queryid`, if `compute_query_id` has given it one.
    pub fn id(self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.planned().queryId.to_ne_bytes())).filter(|&id| id != 0)
    }

    /// The statement's own part of the text that the client has sent.
    pub fn text(self) -> &'a [u8] {
        let (mut start, mut length) = (self.planned().stmt_location, self.planned().stmt_len);
        // SAFETY: the text is NULL or a C string, and the result is a part of it. Extensions make plans whose
        // location is not within their text, so that is checked first.
        unsafe {
            let source = if self.0.sourceText.is_null() { c"".as_ptr() } else { self.0.sourceText };
            if i64::from(start) + i64::from(length) > length_of(source) as i64 {
                return CStr::from_ptr(source).to_bytes();
            }
            let text = pg_sys::CleanQuerytext(source, &mut start, &mut length);
            std::slice::from_raw_parts(text.cast(), length as usize)
        }
    }

    /// Calls `visit` once with each node that has been started, those of subqueries too.
    pub fn each_node(self, visit: &mut dyn FnMut(Child)) {
        // SAFETY: the executor has not ended, and its list has a node or NULL for each subquery.
        unsafe {
            let subqueries = items::<pg_sys::PlanState>((*self.0.estate).es_subplanstates);
            for top in subqueries.chain([self.0.planstate]).filter(|state| !state.is_null()) {
                Child::new(top, top).each_below(visit);
            }
        }
    }

    /// Whether it has been started for more than a plain EXPLAIN.
    pub fn is_run(self) -> bool {
        // SAFETY: the state is NULL or the executor's.
        unsafe { self.0.estate.as_ref() }
            .is_some_and(|state| state.es_top_eflags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY as i32 == 0)
    }
}

/// A client's message may hold very many statements, so it is measured once.
///
/// # Safety
/// `text` is a C string.
unsafe fn length_of(text: *const c_char) -> usize {
    thread_local! {
        static MESSAGE: Cell<((*const c_char, pg_sys::TimestampTz), usize)> = const { Cell::new(((std::ptr::null(), 0), 0)) };
    }
    // SAFETY: the caller's promise. A client's message stays as it is, and the next one has another time.
    unsafe {
        let measure = || CStr::from_ptr(text).count_bytes();
        if text != pg_sys::debug_query_string || !pg_sys::MyBgworkerEntry.is_null() {
            return measure();
        }
        let message = (text, crate::pg::statement());
        if MESSAGE.get().0 != message {
            MESSAGE.set((message, measure()));
        }
        MESSAGE.get().1
    }
}

/// Whether the client's statement is an EXPLAIN without ANALYZE.
pub fn is_only_explained() -> bool {
    // SAFETY: the portal is NULL or running, its list is one of plans, and each struct is that of its tag.
    unsafe {
        let first = pg_sys::ActivePortal
            .as_ref()
            .and_then(|portal| items::<pg_sys::PlannedStmt>(portal.stmts).next());
        let utility = first.and_then(|planned| (*planned).utilityStmt.as_ref());
        utility.filter(|utility| utility.type_ == pg_sys::NodeTag::T_ExplainStmt).is_some_and(|explain| {
            let options = items::<pg_sys::DefElem>(
                (*std::ptr::from_ref(explain).cast::<pg_sys::ExplainStmt>()).options,
            );
            !options.clone().any(|option| {
                CStr::from_ptr((*option).defname) == c"analyze" && pg_sys::defGetBoolean(option)
            })
        })
    }
}

/// Makes this backend plan its cached statements again.
pub fn forget_plans() {
    // SAFETY: it only marks them, as an invalidation does.
    unsafe { pg_sys::ResetPlanCache() }
}
