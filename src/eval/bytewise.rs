//! Works out what a test says about the bytes of a value, such as a prefix that they must have. The core can then
//! search a dictionary, and PostgreSQL's operator need not see every entry.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::rc::Rc;

use opencl_ext_core::interrupt::Pace;
use opencl_ext_core::plan::Comparison;
use opencl_ext_core::strings::{
    ANY_RUN, ByteTest, Case, MAX_PATTERNS, Matcher, Pattern, Patterns, with_prefix,
};
use opencl_ext_core::value::{bucket, without_padding};
use pgrx::pg_sys::Oid;

use super::probe::Probe;
use crate::pg::collation::{encoding, folds_as_c, has_reliable_ilike};
use crate::pg::fmgr::function::{function_name, is_deterministic};
use crate::plan::operators::Predicate;
use crate::types::Type;

/// A set of values, whether it has only the ones that it should, and whether those are the ones for which some
/// element is decisive. Otherwise all others are.
struct Found {
    matcher: Matcher,
    exact: bool,
    settles: bool,
}

fn exactly(matcher: Matcher, settles: bool) -> Found {
    Found { matcher, exact: true, settles }
}

pub(super) fn byte_test(probe: &mut Probe) -> Option<ByteTest> {
    let (test, element_type) = (probe.test, probe.element_type);
    let is_plain = test.side.casts.is_empty() && test.side.stored.is_opaque() && element_type.is_opaque();
    if !is_plain
        || probe.elements.is_empty()
        || !is_deterministic(test.collation.into())
        || !probe.accepts_patterns()
    {
        return None;
    }
    // SAFETY: the elements are of that type.
    let elements: Vec<_> =
        probe.elements.iter().map(|element| unsafe { element_type.bytes(element, None) }).collect();
    let name = function_name(test.function.into());
    let found = match (test.predicate, name.strip_prefix("text_pattern_")) {
        (Predicate::Compare(_), _)
            if test.side.stored == element_type && test.side.seen_as == element_type =>
        {
            compared(
                probe.comparison()?,
                &elements,
                element_type,
                element_type.sorts_bytewise(test.collation.into()),
            )
        }
        (Predicate::OtherText, Some(suffix)) => {
            let symbol = [("lt", "<"), ("le", "<="), ("ge", ">="), ("gt", ">")]
                .into_iter()
                .find(|known| known.0 == suffix)?
                .1;
            let comparison = Comparison::from_symbol(symbol)?;
            compared(
                if probe.decisive { comparison } else { comparison.negated() },
                &elements,
                Type::Text,
                true,
            )
        }
        (Predicate::OtherText, None) if name == "starts_with" && (probe.decisive || elements.len() == 1) => {
            Some(exactly(
                Matcher::Intervals(elements.iter().map(|prefix| with_prefix(prefix)).collect()),
                probe.decisive,
            ))
        }
        (Predicate::Like | Predicate::Regex, _) if test.side.stored.is_string() => matched(
            name.strip_prefix("text").or(name.strip_prefix("bpchar"))?,
            &elements,
            probe.decisive,
            test.collation.into(),
        ),
        _ => None,
    }?;
    let passes =
        |settled: bool| if test.truth == probe.decisive { settled } else { !settled && !probe.has_null };
    let is_equality = matches!(probe.comparison(), Some(Comparison::Equal | Comparison::NotEqual));
    let buckets =
        || elements.iter().map(|element| (bucket(element).into(), bucket(element).into())).collect();
    Some(ByteTest {
        matcher: found.matcher,
        matched: found.exact.then(|| passes(found.settles)),
        unmatched: passes(!found.settles),
        buckets: is_equality.then(buckets),
    })
}

/// `comparison` holds between a value and an element if that is decisive.
fn compared(comparison: Comparison, elements: &[&[u8]], value_type: Type, is_ordered: bool) -> Option<Found> {
    let settles = comparison == Comparison::Equal;
    if settles || comparison == Comparison::NotEqual {
        if !value_type.has_bytewise_equality() || (!settles && elements.len() > 1) {
            return None;
        }
        if value_type == Type::Bpchar {
            // An equal value has more or fewer spaces at its end.
            let padded = |element: &&[u8]| {
                (
                    Included(without_padding(element).into()),
                    Excluded([without_padding(element), b"!"].concat()),
                )
            };
            return Some(Found {
                matcher: Matcher::Intervals(elements.iter().map(padded).collect()),
                exact: false,
                settles,
            });
        }
        let (mut members, mut pace) = (elements.to_vec(), Pace::default());
        members.sort_unstable_by_key(|&member| pace.after(member));
        members.dedup();
        return Some(exactly(Matcher::Members(Rc::new(members.into_iter().collect())), settles));
    }
    let (least, greatest) = (elements.iter().min()?.to_vec(), elements.iter().max()?.to_vec());
    let interval = match comparison {
        Comparison::Less => (Unbounded, Excluded(greatest)),
        Comparison::LessOrEqual => (Unbounded, Included(greatest)),
        Comparison::GreaterOrEqual => (Included(least), Unbounded),
        _ => (Excluded(least), Unbounded),
    };
    is_ordered.then(|| exactly(Matcher::Intervals(vec![interval]), true))
}

/// `operator` is the name of a function of patterns, without that of its type.
fn matched(operator: &str, elements: &[&[u8]], decisive: bool, collation: Oid) -> Option<Found> {
    let (case, operator) = match operator.strip_prefix("ic") {
        Some(rest) => (if folds_as_c(collation) { Case::Ascii } else { Case::Locale }, rest),
        None => (Case::Sensitive, operator),
    };
    let parse = |text: &&[u8]| match operator {
        "like" | "nlike" if case == Case::Ascii && !has_reliable_ilike(text) => None,
        "like" | "nlike" => Pattern::like(text, encoding(), case),
        "regexeq" | "regexne" => Pattern::within_regex(text, case),
        _ => None,
    };
    let patterns = elements.iter().map(parse).collect::<Option<Vec<_>>>()?;
    // Either a match is decisive, or a mismatch is, of which there is one unless all match.
    let settles = decisive != matches!(operator, "nlike" | "regexne");
    let (exact, all) = (patterns.iter().all(|pattern| pattern.exact), !settles && patterns.len() > 1);
    if !exact && patterns.iter().any(|pattern| pattern.tokens == [ANY_RUN]) {
        return None;
    }
    let interval = |(bytes, is_open): (Vec<u8>, bool)| {
        if is_open { with_prefix(&bytes) } else { (Included(bytes.clone()), Included(bytes)) }
    };
    let matcher =
        match patterns.iter().map(|pattern| pattern.as_prefix().filter(|_| !all).map(interval)).collect() {
            Some(intervals) => Matcher::Intervals(intervals),
            None if patterns.len() > MAX_PATTERNS => return None,
            None => {
                let tokens = patterns.into_iter().map(|pattern| pattern.tokens).collect();
                Matcher::Patterns(Patterns { tokens, all, folds: case != Case::Sensitive })
            }
        };
    Some(Found { matcher, exact, settles })
}
