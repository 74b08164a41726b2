//! Adds lines to EXPLAIN.

use std::ffi::CStr;
use std::ptr;
use std::time::Duration;

use pgrx::pg_sys;

use crate::pg::nodes::node::{Kind, Node};
use crate::pg::text::{c_string, name};

pub struct Operator {
    pub name: &'static str,
    /// Its rows and its time, if it has run and they may be shown.
    pub actual: Option<(u64, Duration)>,
}

pub struct Explain {
    state: *mut pg_sys::ExplainState,
    plan: *mut pg_sys::Plan,
    ancestors: *mut pg_sys::List,
}

impl Explain {
    /// # Safety
    /// These are what PostgreSQL gave the node's callback, during which the wrapper is used.
    pub unsafe fn new(
        state: *mut pg_sys::ExplainState,
        plan: *mut pg_sys::Plan,
        ancestors: *mut pg_sys::List,
    ) -> Self {
        Self { state, plan, ancestors }
    }

    fn state(&self) -> &pg_sys::ExplainState {
        // SAFETY: the constructor's promise.
        unsafe { &*self.state }
    }

    pub fn is_analyzing(&self) -> bool {
        self.state().analyze
    }

    /// Shows the device's operators, each of which reads the next.
    pub fn operators(&self, operators: &[Operator]) {
        let label = c"Device Plan";
        if self.state().format != pg_sys::ExplainFormat::EXPLAIN_FORMAT_TEXT {
            return self.nested_operators(label, operators);
        }
        let mut lines = format!("{:1$}Device Plan:\n", "", 2 * self.state().indent as usize);
        for (depth, Operator { name, actual }) in operators.iter().enumerate() {
            lines += &format!("{:1$}{name}", "", 2 * (self.state().indent as usize + depth + 1));
            match actual.filter(|_| self.is_analyzing()) {
                Some((rows, time)) if self.state().timing => {
                    lines += &format!(" (time={:.3} ms, rows={rows})", time.as_secs_f64() * 1e3)
                }
                Some((rows, _)) => lines += &format!(" (rows={rows})"),
                None => {}
            }
            lines.push('\n');
        }
        // SAFETY: the text is a C string.
        unsafe { pg_sys::appendStringInfoString(self.state().str_, c_string(&lines).as_ptr()) }
    }

    fn nested_operators(&self, label: &CStr, operators: &[Operator]) {
        let Some((operator, input)) = operators.split_first() else { return };
        // SAFETY: the label is a C string, and the group is closed below.
        unsafe { pg_sys::ExplainOpenGroup(label.as_ptr(), label.as_ptr(), true, self.state) };
        self.text(c"Operator", operator.name);
        if let Some((rows, time)) = operator.actual.filter(|_| self.is_analyzing()) {
            self.count(c"Rows", rows);
            self.time(c"Time", time);
        }
        self.nested_operators(c"Input", input);
        // SAFETY: the group is open.
        unsafe { pg_sys::ExplainCloseGroup(label.as_ptr(), label.as_ptr(), true, self.state) };
    }

    pub fn text(&self, label: &CStr, value: &str) {
        // SAFETY: both are C strings.
        unsafe { pg_sys::ExplainPropertyText(label.as_ptr(), c_string(value).as_ptr(), self.state) }
    }

    pub fn relation(&self, label: &CStr, relation: pg_sys::Oid) {
        // SAFETY: a relation that a plan uses is locked, so it has a name.
        unsafe { pg_sys::ExplainPropertyText(label.as_ptr(), pg_sys::get_rel_name(relation), self.state) }
    }

    pub fn count(&self, label: &CStr, value: u64) {
        // SAFETY: the label is a C string.
        unsafe { pg_sys::ExplainPropertyUInteger(label.as_ptr(), ptr::null(), value, self.state) }
    }

    /// Shows a duration, except under `TIMING OFF`.
    pub fn time(&self, label: &CStr, value: Duration) {
        if self.state().timing {
            // SAFETY: label and unit are C strings.
            unsafe {
                pg_sys::ExplainPropertyFloat(
                    label.as_ptr(),
                    c"ms".as_ptr(),
                    value.as_secs_f64() * 1e3,
                    3,
                    self.state,
                )
            }
        }
    }

    fn deparse(&self, expression: *mut pg_sys::Node) -> *mut std::ffi::c_char {
        // SAFETY: the expression belongs to the plan node.
        unsafe {
            let context =
                pg_sys::set_deparse_context_plan(self.state().deparse_cxt, self.plan, self.ancestors);
            pg_sys::deparse_expression(expression, context, self.state().verbose, false)
        }
    }

    /// Shows the AND of `conditions`, if there are any.
    pub fn conditions(&self, label: &CStr, conditions: &[Node]) {
        if !conditions.is_empty() {
            // SAFETY: they are boolean expressions.
            unsafe {
                let all = self.deparse(pg_sys::make_ands_explicit(Node::list(conditions)).cast());
                pg_sys::ExplainPropertyText(label.as_ptr(), all, self.state);
            }
        }
    }

    pub fn names<'a>(&self, label: &CStr, names: impl Iterator<Item = &'a str>) {
        let names: Vec<_> = names.map(c_string).collect();
        let list = crate::pg::nodes::list::list_of(names.iter().map(|name| name.as_ptr().cast_mut()));
        // SAFETY: the list is one of C strings.
        unsafe { pg_sys::ExplainPropertyList(label.as_ptr(), list, self.state) }
    }

    /// Shows the sum of `terms`, which are of type bigint, if there are any.
    pub fn sum(&self, label: &CStr, terms: &[Node]) {
        let term = |term: &Node| match term.kind() {
            Kind::Const(Some(value)) => (value.value() as i64).to_string(),
            // SAFETY: it is a C string.
            _ => unsafe { name(self.deparse(term.raw())) },
        };
        if !terms.is_empty() {
            self.text(label, &terms.iter().map(term).collect::<Vec<_>>().join(" + "));
        }
    }

    pub fn expressions(&self, label: &CStr, expressions: &[Node]) {
        if !expressions.is_empty() {
            let texts = crate::pg::nodes::list::list_of(
                expressions.iter().map(|expression| self.deparse(expression.raw())),
            );
            // SAFETY: the list is one of C strings.
            unsafe { pg_sys::ExplainPropertyList(label.as_ptr(), texts, self.state) }
        }
    }
}
