//! Translates the conditions on a jsonb value that the index can decide or narrow from parts of that value.

use opencl_ext_core::plan::Condition::{self, All, Any, Undecidable};
use pgrx::pg_sys::{self, Datum};

use super::path::{MAX_STEPS, Path, Step, constant};
use crate::pg::fmgr::array::Array;
use crate::pg::fmgr::function::{defaults, operator_function};
use crate::pg::fmgr::jsonb::{self, Leaf, Scalar};
use crate::pg::nodes::node::{Node, Operation};
use crate::plan::translate::Translator;

/// The most scalars in a list that is compared with the text of a path.
const MAX_SCALARS: usize = 1000;
/// The numbers of a list become one regular expression, of at most this length.
const MAX_PATTERN_BYTES: usize = 1000;

impl Translator {
    /// Translates `=`, `<>`, `IN`, `NOT IN`, `@>` and `<@` between a jsonb value and a constant.
    pub(in crate::plan) fn json_operation(
        &mut self,
        operation: Operation,
        any: Option<bool>,
        truth: bool,
    ) -> Option<Condition> {
        let Operation { operator, left, right, .. } = operation;
        match (operator_function(operator).to_u32(), any) {
            (pg_sys::F_JSONB_CONTAINS, None) => self.containment(left, constant(right)?, truth),
            (pg_sys::F_JSONB_CONTAINED, None) => self.containment(right, constant(left)?, truth),
            (function @ (pg_sys::F_JSONB_EQ | pg_sys::F_JSONB_NE), None) => {
                let (value, other) =
                    constant(right).map(|other| (left, other)).or_else(|| Some((right, constant(left)?)))?;
                self.equality_by_text(value, &[other], truth == (function == pg_sys::F_JSONB_EQ))
            }
            (pg_sys::F_JSONB_EQ, Some(any @ true)) | (pg_sys::F_JSONB_NE, Some(any @ false)) => {
                // SAFETY: the right side of ANY or ALL is an array.
                let list = unsafe { Array::new(constant(right)?) };
                (1..=MAX_SCALARS).contains(&list.len()).then_some(())?;
                self.equality_by_text(left, &list.elements().collect::<Option<Vec<_>>>()?, truth == any)
            }
            _ => None,
        }
    }

    /// Narrows `value IS NULL` by the text of that path, which is NULL for a JSON null too.
    pub(in crate::plan) fn is_null_by_text(&mut self, value: Node) -> Option<Condition> {
        let text = self.indexed_paths.text_of(&Path::of(value)?)?;
        Some(All(vec![self.is_null(text)?, Undecidable]))
    }

    /// The rows where `value` equals one of the jsonb constants `others` or, unless `equal` is set, differs
    /// from all, as far as the text of that path shows it.
    fn equality_by_text(&mut self, value: Node, others: &[Datum], equal: bool) -> Option<Condition> {
        let text = self.indexed_paths.text_of(&Path::of(value)?)?;
        // SAFETY: they are jsonb values.
        let scalars =
            others.iter().map(|&other| unsafe { jsonb::scalar(other) }).collect::<Option<Vec<_>>>()?;
        let is_exact =
            scalars.iter().all(|scalar| matches!(scalar, Scalar::String(string) if !is_ambiguous(string)));
        let (tests, null) = (tests_of_text(text, &scalars)?, self.is_null(text)?);
        let mut parts: Vec<_> = tests.into_iter().map(|test| self.condition(test, equal)).collect();
        if !equal {
            parts.push(null.clone().negated());
            return Some(Any(vec![
                All(parts),
                if is_exact { All(vec![null, Undecidable]) } else { Undecidable },
            ]));
        }
        parts.extend(scalars.iter().any(|scalar| matches!(scalar, Scalar::Null)).then_some(null));
        Some(if is_exact { Any(parts) } else { All(vec![Any(parts), Undecidable]) })
    }

    /// An object is contained in a value that has each of its scalars under the same keys.
    fn containment(&mut self, value: Node, object: Datum, truth: bool) -> Option<Condition> {
        // SAFETY: the constant is a jsonb value.
        let (start, (leaves, whole)) = (Path::of_value(value), unsafe { jsonb::leaves(object, MAX_STEPS) });
        let (mut parts, mut columns) = (Vec::from_iter((!whole).then_some(Undecidable)), Vec::new());
        for Leaf { keys, value: scalar } in leaves {
            let mut path = start.clone();
            path.steps.extend(keys.into_iter().map(Step::Key));
            let along = self.indexed_paths.along(&path, start.steps.len());
            // SAFETY: both sides are jsonb values.
            let test = || unsafe {
                let (equality, scalar) =
                    (defaults(pg_sys::JSONBOID).equality, Node::constant(pg_sys::JSONBOID, scalar));
                Node::bytewise_test(equality.to_u32(), path.node(), scalar)
            };
            parts.push(if along.is_empty() {
                Undecidable
            } else {
                self.condition(self.indexed_paths.normalized(test()), true)
            });
            columns.extend(along);
        }
        let contained = (!columns.is_empty()).then_some(All(parts))?;
        if truth {
            return Some(contained);
        }
        // A missing key gives false and a NULL value gives NULL, but a path is NULL for both.
        let present = match self.column(value) {
            Some(_) => self.is_null(value)?.negated(),
            None => Any(vec![self.is_null(columns[0])?.negated(), Undecidable]),
        };
        Some(All(vec![contained.negated(), present]))
    }
}

/// Whether a string is also the text of a value that is no string.
fn is_ambiguous(string: &[u8]) -> bool {
    let mut digits = string.strip_prefix(b"-").unwrap_or(string).splitn(2, |&byte| byte == b'.');
    matches!(string, b"true" | b"false" | [b'{' | b'[', ..])
        || digits.all(|digits| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit))
}

/// Tests of which `text` passes one if it is the text of one of the scalars.
fn tests_of_text(text: Node, scalars: &[Scalar]) -> Option<Vec<Node>> {
    let (mut strings, mut numbers) = (Vec::<&[u8]>::new(), Vec::new());
    for scalar in scalars {
        match scalar {
            Scalar::Null => {}
            Scalar::Boolean(value) => strings.push(if *value { b"true" } else { b"false" }),
            Scalar::String(string) => strings.push(string),
            // An equal number may have more zeros.
            Scalar::Number(digits) => numbers.push(match String::from_utf8_lossy(digits).split_once('.') {
                Some((whole, decimals)) => format!("{whole}[.]{decimals}0*"),
                None => format!("{}(?:[.]0+)?", String::from_utf8_lossy(digits)),
            }),
        }
    }
    let pattern =
        Some(format!("^(?:{})$", numbers.join("|"))).filter(|pattern| pattern.len() <= MAX_PATTERN_BYTES)?;
    // SAFETY: both operators take two texts.
    let tests = unsafe {
        [
            (!strings.is_empty())
                .then(|| Node::bytewise_test_any(pg_sys::TextEqualOperator, text, Node::texts(&strings))),
            (!numbers.is_empty()).then(|| {
                Node::bytewise_test(pg_sys::OID_TEXT_REGEXEQ_OP, text, Node::text(pattern.as_bytes()))
            }),
        ]
    };
    Some(tests.into_iter().flatten().collect())
}
