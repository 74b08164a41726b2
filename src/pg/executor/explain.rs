//! Adds lines to EXPLAIN.

use std::ffi::CStr;
use std::ptr;
use std::time::Duration;

use pgrx::pg_sys;

use crate::pg::nodes::node::{Kind, Node};
use crate::pg::text::{c_string, name};

pub struct Operator {
    pub name: &'static str,
    /// The operator's rows and time, if it has run and they may be shown.
    pub actual: Option<(u64, Duration)>,
    /// What it reads or how it joins, and its conditions.
    pub detail: Option<String>,
    pub inputs: Vec<Operator>,
}

impl Operator {
    pub fn new(name: &'static str, actual: Option<(u64, Duration)>) -> Self {
        Self { name, actual, detail: None, inputs: Vec::new() }
    }

    /// The tree in which each of these reads the next, and the last one reads `inputs`.
    pub fn chain(operators: Vec<Self>, inputs: Vec<Self>) -> Vec<Self> {
        operators.into_iter().rev().fold(inputs, |inputs, operator| vec![Self { inputs, ..operator }])
    }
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

    /// Shows the device's operators, each of which reads the next. The last one reads `inputs`.
    pub fn operators(&self, operators: Vec<Operator>, inputs: Vec<Operator>) {
        let Some(root) = Operator::chain(operators, inputs).pop() else { return };
        if self.state().format != pg_sys::ExplainFormat::EXPLAIN_FORMAT_TEXT {
            return self.nested_operator(Some(c"Device Plan"), &root);
        }
        let mut lines = format!("{:1$}Device Plan:\n", "", 2 * self.state().indent as usize);
        self.add_lines(&root, self.state().indent as usize + 1, &mut lines);
        // SAFETY: the text is a C string.
        unsafe { pg_sys::appendStringInfoString(self.state().str_, c_string(&lines).as_ptr()) }
    }

    fn add_lines(
        &self,
        Operator { name, actual, detail, inputs }: &Operator,
        depth: usize,
        lines: &mut String,
    ) {
        *lines += &format!("{:1$}{name}", "", 2 * depth);
        detail.iter().for_each(|detail| *lines += &format!(" {detail}"));
        match actual.filter(|_| self.is_analyzing()) {
            Some((rows, time)) if self.state().timing => {
                *lines += &format!(" (time={:.3} ms, rows={rows})", time.as_secs_f64() * 1e3)
            }
            Some((rows, _)) => *lines += &format!(" (rows={rows})"),
            None => {}
        }
        lines.push('\n');
        inputs.iter().for_each(|input| self.add_lines(input, depth + 1, lines));
    }

    /// An element of a list has no label.
    fn nested_operator(&self, label: Option<&CStr>, operator: &Operator) {
        self.group((label.unwrap_or(c"Input"), label, true), || {
            self.text(c"Operator", operator.name);
            operator.detail.iter().for_each(|detail| self.text(c"Detail", detail));
            if let Some((rows, time)) = operator.actual.filter(|_| self.is_analyzing()) {
                self.count(c"Rows", rows);
                self.time(c"Time", time);
            }
            match &operator.inputs[..] {
                [] => {}
                [input] => self.nested_operator(Some(c"Input"), input),
                inputs => self.group((c"Inputs", Some(c"Inputs"), false), || {
                    inputs.iter().for_each(|input| self.nested_operator(None, input))
                }),
            }
        });
    }

    fn group(&self, (kind, label, has_labels): (&CStr, Option<&CStr>, bool), content: impl FnOnce()) {
        let label = label.map_or(ptr::null(), CStr::as_ptr);
        // SAFETY: the names are NULL or C strings, and the group is closed again.
        unsafe {
            pg_sys::ExplainOpenGroup(kind.as_ptr(), label, has_labels, self.state);
            content();
            pg_sys::ExplainCloseGroup(kind.as_ptr(), label, has_labels, self.state);
        }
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
