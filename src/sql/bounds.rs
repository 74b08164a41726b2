//! The arguments that say which values a function looks for.

use pgrx::PgSqlErrorCode as Code;

use crate::pg::executor::select::Bound;
use crate::pg::fmgr::call::Call;
use crate::pg::report::Report;
use crate::pg::text::excerpt;

#[derive(Clone, Copy)]
pub enum Form {
    /// The arguments are `op, operand`.
    Comparison,
    /// The arguments are `low, high, bounds`.
    Between,
}

/// Returns a text argument, and raises if it is NULL.
pub fn required(call: Call, position: usize, name: &str) -> Vec<u8> {
    call.text(position).unwrap_or_else(|| {
        Report::new(Code::ERRCODE_NULL_VALUE_NOT_ALLOWED, format!("{name} must not be null")).raise()
    })
}

fn invalid(name: &str, value: &[u8], choices: &str) -> ! {
    let shown = excerpt(value, 64);
    Report::new(Code::ERRCODE_INVALID_PARAMETER_VALUE, format!("invalid {name} \"{shown}\""))
        .hint(format!("The choices are {choices}."))
        .raise()
}

impl Form {
    /// The comparisons that the arguments from `first` on ask for.
    pub fn bounds(self, call: Call, first: usize) -> Vec<Bound> {
        match self {
            Self::Comparison => {
                let symbol = match &required(call, first, "op")[..] {
                    b"<" => c"<",
                    b"<=" => c"<=",
                    b"=" => c"=",
                    b"<>" | b"!=" => c"<>",
                    b">=" => c">=",
                    b">" => c">",
                    other => invalid("operator", other, "<, <=, =, <>, !=, >= and >"),
                };
                vec![(symbol, call.operand(first + 1))]
            }
            Self::Between => {
                let (above, below) = match &required(call, first + 2, "bounds")[..] {
                    b"[]" => (c">=", c"<="),
                    b"[)" => (c">=", c"<"),
                    b"(]" => (c">", c"<="),
                    b"()" => (c">", c"<"),
                    other => invalid("bounds", other, "'[]', '[)', '(]' and '()'"),
                };
                vec![(above, call.operand(first)), (below, call.operand(first + 1))]
            }
        }
    }
}
