//! What binding asks of PostgreSQL.

use std::rc::Rc;

use super::images::Image;
use crate::Result;
use crate::format::dictionary::Dictionary;
use crate::plan::Lookup;
use crate::ranges::Ranges;
use crate::strings::{ByteTest, LeadingFields};
use crate::value::{Class, Value};

/// Which values of a column pass a test.
#[derive(Debug, Clone, Default)]
pub struct Verdict {
    /// The keys that pass.
    pub sure: Rc<Ranges>,
    /// The keys that pass or might pass. `None` if those are just the `sure` ones.
    pub possible: Option<Rc<Ranges>>,
    /// Whether NULL passes.
    pub null: bool,
    /// Whether a value that has no key might pass.
    pub unknown: bool,
}

/// How much of a string a look-up reads.
#[derive(Debug, Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Delimited {
    pub fields: LeadingFields,
    /// Whether it may give its whole subject instead, as `regexp_replace` does where its pattern does not match.
    pub may_echo: bool,
    /// Whether the column has too many values to evaluate each, so that the planner has counted on few runs.
    pub needs_runs: bool,
}

/// What only PostgreSQL knows of a plan's tests and operands.
pub trait Host {
    /// Whether a test's operand is not known, so that only PostgreSQL can decide it.
    fn is_withheld(&self, test: usize) -> bool;
    /// The verdict of a test on a column of numbers, for keys of this scale.
    fn test_numbers(&mut self, test: usize, scale: u8) -> Verdict;
    /// The verdict of a test on an opaque column, whose buckets follow the dictionary's entries.
    fn test_entries(&mut self, test: usize, dictionary: &Dictionary) -> Result<Verdict>;
    /// What the bytes of an opaque value tell of a test, if anything.
    fn byte_test(&mut self, test: usize) -> Option<Rc<ByteTest>>;
    fn test_pair(&mut self, test: usize, left: &[u8], right: &[u8]) -> Result<bool>;
    /// An operand, which is never opaque. One that is withheld is [`Value::Unknown`].
    fn operand(&mut self, operand: usize) -> (Class, Value<'static>);
    /// The plan's look-ups of the index's columns of numbers.
    fn number_lookups(&self) -> Vec<Lookup>;
    /// What a look-up makes of a value of its column. For a number it also fills `breakpoints`: if two numbers
    /// have the same image and the same breakpoints, so have all between them.
    fn image(&mut self, lookup: usize, value: Value, breakpoints: Option<&mut Vec<u8>>) -> Result<Image>;
    /// If a look-up of a string reads only its first characters, how many bytes of this entry it does read. Every entry
    /// that starts with those has the same image. `None` where that cannot be said.
    fn prefix(&self, lookup: usize, entry: &[u8]) -> Option<usize>;
    /// Whether [`Self::prefix`] can ever tell.
    fn reads_prefix(&self, lookup: usize) -> bool;
    /// The leading fields of a string that a look-up reads, if it reads no more.
    fn delimited(&self, lookup: usize) -> Option<Delimited>;
    /// If a look-up cuts the keys between two bounds into buckets of one length, that length.
    fn bucket_length(&self, lookup: usize, bounds: (i64, i64)) -> Option<u64>;
    /// For such a look-up, the image of a key, and a greater key before which all have that image.
    fn bucket(&mut self, lookup: usize, key: i64) -> Result<(Image, i64)>;
    /// For each entry, how many of them sort before it in the order's key at `position`, taken as rising.
    fn ranks(&mut self, position: usize, entries: &[&[u8]]) -> Result<Vec<u32>>;
    /// Whether the order's key at `position` sorts as its bytes do.
    fn sorts_bytewise(&self, position: usize) -> bool;
}
