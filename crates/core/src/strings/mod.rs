//! What the device does with whole dictionaries: it matches their entries, and numbers them across segments.

mod chain;
mod fields;
mod pattern;
mod regex;

use std::ops::Bound;
use std::rc::Rc;

pub use chain::{Chain, Derived, Link, Origin};
pub use fields::LeadingFields;
pub use pattern::{
    ANY_BYTE, ANY_CHARACTER, ANY_RUN, Case, Encoding, MAX_PATTERNS, MAX_TOKENS, Pattern, Patterns,
};

use crate::format::dictionary::Dictionary;
use crate::ranges::Ranges;

/// The byte strings between two bounds.
pub type Interval = (Bound<Vec<u8>>, Bound<Vec<u8>>);

/// A set of byte strings.
#[derive(Debug, Clone)]
pub enum Matcher {
    /// They are all different.
    Members(Rc<Dictionary>),
    Intervals(Vec<Interval>),
    Patterns(Patterns),
}

/// What the bytes of a value tell of a test.
#[derive(Debug, Clone)]
pub struct ByteTest {
    pub matcher: Matcher,
    /// Whether a value in the set passes; `None` if PostgreSQL must decide.
    pub matched: Option<bool>,
    pub unmatched: bool,
    /// The buckets that the values in the set can have, if that is known.
    pub buckets: Option<Ranges>,
}

/// The strings that start with `prefix`.
pub fn with_prefix(prefix: &[u8]) -> Interval {
    let end = prefix
        .iter()
        .rposition(|&byte| byte < u8::MAX)
        .map(|last| [&prefix[..last], &[prefix[last] + 1]].concat());
    (Bound::Included(prefix.into()), end.map_or(Bound::Unbounded, Bound::Excluded))
}

/// The length of a string in bytes, or in characters of UTF-8.
pub fn length(bytes: &[u8], characters: bool) -> u32 {
    bytes.iter().filter(|&&byte| !characters || byte & 0xc0 != 0x80).count() as u32
}
