//! Finds the keys that pass a test, once its operand is known.
//!
//! Where the operand has a key of the column's kind, that is arithmetic. Otherwise PostgreSQL's own
//! operator is asked: in a binary search over invented values for numbers, and for each entry of a
//! dictionary.

use std::rc::Rc;

use opencl_ext_core::Result;
use opencl_ext_core::bind::Verdict;
use opencl_ext_core::format::dictionary::Dictionary;
use opencl_ext_core::plan::Comparison;
use opencl_ext_core::ranges::{HIGHEST, LOWEST, Ranges};
use opencl_ext_core::value::{BUCKETS, Number, Value, bucket, without_padding};
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::Datum;

use super::list::{List, briefly};
use crate::pg::catch::catch;
use crate::pg::fmgr::array::Array;
use crate::pg::fmgr::function::{Function, is_deterministic};
use crate::pg::memory::{Memory, varlena};
use crate::pg::zone::{EPOCH_SECONDS, Zone};
use crate::pg::{Nullable, check_for_interrupts};
use crate::plan::key::Key;
use crate::plan::operators::Predicate;
use crate::plan::test::{Against, ColumnRef, Test};
use crate::types::{DAY_MICROSECONDS, Type};

/// A test with its operand.
///
/// One element of a list settles ANY by giving true, and ALL by giving false: that outcome is
/// *decisive*. A lone operand is a list of one, and the wanted outcome is decisive.
pub struct Probe<'a> {
    pub(super) test: &'a Test,
    pub(super) elements: Vec<Datum>,
    pub(super) element_type: Type,
    pub(super) decisive: bool,
    pub(super) has_null: bool,
    /// Whether the list itself is NULL.
    void: bool,
    functions: Option<Functions>,
    scratch: Memory,
    /// For a test of bytewise equality: the set of elements, and their hash buckets.
    members: Option<(foldhash::HashSet<Vec<u8>>, Ranges)>,
    /// For any other test of a dictionary: what its entries are compared with.
    list: Option<Rc<List>>,
}

type Trim = fn(&[u8]) -> &[u8];

fn whole(bytes: &[u8]) -> &[u8] {
    bytes
}

struct Functions {
    operator: Function,
    casts: Vec<Function>,
    other_casts: Vec<Function>,
}

impl<'a> Probe<'a> {
    /// # Safety
    /// The operand, or each of its elements, is of `element_type`, and outlives the probe.
    pub unsafe fn new(test: &'a Test, operand: Nullable, element_type: Type, scratch: Memory) -> Self {
        let any = if let Against::Operand { any, .. } = test.against { any } else { None };
        let all: Vec<Nullable> = match (any, operand) {
            // SAFETY: the caller's promise.
            (Some(_), Some(list)) => unsafe { Array::new(list) }.elements().collect(),
            _ => vec![operand],
        };
        let elements: Vec<Datum> = all.iter().flatten().copied().collect();
        let (decisive, has_null, void) =
            (any.unwrap_or(test.truth), elements.len() < all.len(), operand.is_none());
        Self {
            test,
            elements,
            element_type,
            decisive,
            has_null,
            void,
            functions: None,
            scratch,
            members: None,
            list: None,
        }
    }

    /// Makes the verdict from the keys for which some element is `settled` as decisive, and the `unsure` keys
    /// for which one may be.
    fn verdict(&self, settled: Ranges, unsure: Ranges) -> Verdict {
        let unknown = !self.elements.is_empty();
        let maybe = (!unsure.is_empty()).then(|| settled.union(&unsure));
        if self.test.truth == self.decisive {
            return Verdict { sure: Rc::new(settled), possible: maybe.map(Rc::new), null: false, unknown };
        }
        if self.has_null {
            return Verdict::default();
        }
        let outside = |ranges: &Ranges| Rc::new(ranges.complement(LOWEST, HIGHEST));
        let possible = maybe.is_some().then(|| outside(&settled));
        // An empty list gives its answer even for NULL. Values without a key are left to PostgreSQL.
        Verdict {
            sure: outside(maybe.as_ref().unwrap_or(&settled)),
            possible,
            null: !unknown && !self.void,
            unknown: true,
        }
    }

    /// Returns the comparison between column and element that holds when the element is decisive.
    pub(super) fn comparison(&self) -> Option<Comparison> {
        let Predicate::Compare(comparison) = self.test.predicate else { return None };
        let comparison = if self.test.commuted { comparison.commuted() } else { comparison };
        Some(if self.decisive { comparison } else { comparison.negated() })
    }

    fn functions(&mut self) -> &Functions {
        let test = self.test;
        self.functions.get_or_insert_with(|| {
            let casts = |side: &ColumnRef| {
                side.casts.iter().map(|&cast| Function::new(cast, test.collation)).collect()
            };
            let other_casts =
                if let Against::Column(side) = &test.against { casts(side) } else { Vec::new() };
            Functions {
                operator: Function::new(test.function, test.collation),
                casts: casts(&test.side),
                other_casts,
            }
        })
    }

    /// The operator's result for a value of the column and one of the other side.
    fn call(&mut self, make: impl FnOnce() -> Result<(Datum, Datum)>) -> Result<bool> {
        let (scratch, commuted) = (self.scratch, self.test.commuted);
        let Functions { operator, casts, other_casts } = self.functions();
        // SAFETY: the casts and the operator are those of the query, for these types.
        let result = scratch.within(|| unsafe {
            let through =
                |casts: &[Function], value| casts.iter().fold(value, |value, cast| cast.call1(value));
            let (column, other) = make()?;
            let (column, other) = (through(casts, column), through(other_casts, other));
            Ok(if commuted { operator.call2(other, column) } else { operator.call2(column, other) }.value()
                as u8
                != 0)
        });
        // SAFETY: the result is a plain boolean, and the functions live in another context.
        unsafe { scratch.reset() };
        result
    }

    pub fn numbers(&mut self, scale: u8) -> Verdict {
        let comparison = self.comparison().expect("numbers are only compared");
        let (mut settled, mut unsure) = (Vec::new(), Vec::new());
        for index in 0..self.elements.len() {
            check_for_interrupts();
            let element = self.elements[index];
            let (first_not_below, first_above) = self.locate(element, scale);
            let (below, equal, above) =
                ((LOWEST, first_not_below - 1), (first_not_below, first_above - 1), (first_above, HIGHEST));
            let parts = [
                (std::cmp::Ordering::Less, below),
                (std::cmp::Ordering::Equal, equal),
                (std::cmp::Ordering::Greater, above),
            ];
            let parts =
                parts.into_iter().filter(|(ordering, _)| comparison.holds(*ordering)).map(|(_, keys)| keys);
            match self.margin(element) {
                None => settled.extend(parts),
                Some(margin) => {
                    let (low, high) = (first_not_below - margin, first_above + margin);
                    settled.extend(
                        parts.flat_map(|(from, to)| [(from, to.min(low - 1)), (from.max(high + 1), to)]),
                    );
                    unsure.push((low, high));
                }
            }
        }
        self.verdict(settled.into_iter().collect(), unsure.into_iter().collect())
    }

    /// The least key whose value is not below `element`, and the least whose value is above it.
    fn locate(&mut self, element: Datum, scale: u8) -> (i128, i128) {
        let (ColumnRef { stored, seen_as, exact, .. }, other) = (self.test.side.clone(), self.element_type);
        let alike = stored == other || (stored.is_exact_number() && other.is_exact_number());
        // SAFETY: the element is of that type.
        if let (true, Value::Number(number)) = (exact && alike, unsafe { other.value(&element) }) {
            let (floor, equal) = number.floor_at(scale);
            let floor = floor.clamp(LOWEST + 2, HIGHEST - 2);
            return (floor + i128::from(!equal), floor + 1);
        }
        // The query's operator finds only one of the two bounds, so the B-tree family's comparison function
        // is used.
        let order = Function::new(
            crate::pg::fmgr::function::comparison_function(seen_as.oid(), other.oid()),
            self.test.collation,
        );
        let (scratch, casts) = (self.scratch, &self.functions().casts);
        let first_where = |mut low: i128, wanted: fn(i32) -> bool| {
            let mut high = i128::from(stored.keys().1) + 1;
            while low < high {
                let middle = low + (high - low) / 2;
                let value = || stored.number_datum(Number { key: middle as i64, scale, display: scale });
                // SAFETY: the casts are those of the query, and the comparison is for their result.
                let ordering = scratch.within(|| unsafe {
                    order.call2(casts.iter().fold(value(), |value, cast| cast.call1(value)), element)
                });
                if wanted(ordering.value() as i32) { high = middle } else { low = middle + 1 }
            }
            low
        };
        let first_not_below = first_where(stored.keys().0.into(), |ordering| ordering >= 0);
        let located = (first_not_below, first_where(first_not_below, |ordering| ordering > 0));
        // SAFETY: the results are plain numbers, and the functions live in another context.
        unsafe { scratch.reset() };
        located
    }

    /// Local times do not keep their order when they are converted around a clock change. This is
    /// how many keys on either side of such a bound are left to PostgreSQL.
    fn margin(&self, element: Datum) -> Option<i128> {
        const DAYS: i64 = 2;
        let unit = match (self.test.side.stored, self.element_type) {
            (Type::Date, Type::TimestampTz) => 1,
            (Type::Timestamp, Type::TimestampTz) => DAY_MICROSECONDS,
            _ => return None,
        };
        let (instant, (least, greatest)) = (element.value() as i64, Type::TimestampTz.keys());
        let near = least < instant
            && instant < greatest
            && Zone::of_session().changes_near(instant / 1_000_000 + EPOCH_SECONDS, DAYS * 86_400);
        near.then_some((DAYS * unit).into())
    }

    pub fn entries(&mut self, dictionary: &Dictionary) -> Result<Verdict> {
        let first_bucket = dictionary.entries().len() as i128;
        let buckets = Ranges::between(first_bucket, first_bucket + i128::from(BUCKETS));
        let ranges_of = |chosen: Vec<i128>| chosen.into_iter().map(|code| (code, code)).collect();
        if self.elements.is_empty() {
            return Ok(self.verdict(Ranges::default(), Ranges::default()));
        }
        if let Some(trim) = self.equality_of_bytes() {
            let unequal = self.comparison() == Some(Comparison::NotEqual);
            let (members, member_buckets) = self.members(trim);
            let equal = dictionary
                .entries()
                .zip(0..)
                .filter(|(entry, _)| members.contains(trim(entry)))
                .map(|(_, code)| code);
            let equal: Ranges = ranges_of(equal.collect());
            let unsure: Ranges = member_buckets
                .as_slice()
                .iter()
                .map(|(low, high)| (low + first_bucket, high + first_bucket))
                .collect();
            let settled = if unequal { equal.union(&unsure).complement(LOWEST, HIGHEST) } else { equal };
            return Ok(self.verdict(settled, unsure));
        }
        if !self.accepts_patterns() {
            return Ok(self.verdict(Ranges::default(), Ranges::between(LOWEST, HIGHEST)));
        }
        let (list, mut settled) = (self.list(), Vec::new());
        for (entry, code) in dictionary.entries().zip(0..) {
            settled.extend(self.is_settled(entry, &list)?.then_some(code));
        }
        Ok(self.verdict(ranges_of(settled), buckets))
    }

    fn list(&mut self) -> Rc<List> {
        let comparison = self.comparison().filter(|_| self.elements.len() > 1);
        let make = || match comparison.and_then(|comparison| {
            Some((Key::of_type(self.element_type, self.test.collation.into())?, comparison))
        }) {
            // SAFETY: the elements are of that type, and the test is a comparison that it can make.
            Some((key, comparison)) => unsafe { List::new(key, comparison, &self.elements) },
            None => List::Representatives(self.elements.clone()),
        };
        self.list.get_or_insert_with(|| Rc::new(make())).clone()
    }

    /// Whether some element is decisive for an entry of the dictionary.
    fn is_settled(&mut self, entry: &[u8], list: &List) -> Result<bool> {
        let (stored, scratch) = (self.test.side.stored, self.scratch);
        match list {
            List::Set(set) => {
                let casts = &self.functions().casts;
                // SAFETY: the casts are those of the query, and give the elements' type. The result is a
                // plain boolean, and the functions and the set live in another context.
                unsafe {
                    briefly(scratch, || {
                        let value =
                            casts.iter().fold(stored.entry_datum(entry)?, |value, cast| cast.call1(value));
                        Ok(set.contains(&[Some(value)]))
                    })
                }
            }
            List::Representatives(elements) => {
                for &element in elements {
                    check_for_interrupts();
                    if self.call(|| Ok((stored.entry_datum(entry)?, element)))? == self.decisive {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
        }
    }

    /// Recognises a test that comparing bytes can decide: equality with some element, or inequality with the
    /// only one. Returns the function that trims a stored value before the comparison.
    fn equality_of_bytes(&self) -> Option<Trim> {
        let ColumnRef { stored, seen_as, ref casts, .. } = self.test.side;
        let comparison = self.comparison()?;
        let equality = comparison == Comparison::Equal
            || (comparison == Comparison::NotEqual && self.elements.len() == 1);
        let padded = seen_as == Type::Bpchar || !casts.is_empty();
        let bytewise = stored.has_bytewise_equality() && is_deterministic(self.test.collation.into());
        (equality && bytewise).then_some(if padded { without_padding } else { whole })
    }

    fn members(&mut self, trim: Trim) -> &(foldhash::HashSet<Vec<u8>>, Ranges) {
        self.members.get_or_insert_with(|| {
            // Against text, only the column loses its padding.
            let trim = if self.test.side.seen_as == Type::Bpchar { trim } else { whole };
            // SAFETY: the elements are of that type.
            let members: foldhash::HashSet<Vec<u8>> = self
                .elements
                .iter()
                .map(|e| trim(unsafe { self.element_type.bytes(e, None) }).into())
                .collect();
            let buckets =
                members.iter().map(|member| (bucket(member).into(), bucket(member).into())).collect();
            (members, buckets)
        })
    }

    /// Whether all patterns are valid. PostgreSQL raises for a bad pattern only when a row reaches it, so one
    /// must not be tried on the dictionary.
    pub(super) fn accepts_patterns(&mut self) -> bool {
        (0..self.elements.len()).all(|index| {
            let pattern = self.elements[index];
            match self.test.predicate {
                Predicate::Like => {
                    // SAFETY: a pattern is text.
                    let bytes = unsafe { Type::Text.bytes(&pattern, None) };
                    bytes.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0
                }
                Predicate::Regex => {
                    let operator = self.functions().operator;
                    let invalid = |code| code == PgSqlErrorCode::ERRCODE_INVALID_REGULAR_EXPRESSION;
                    // SAFETY: the operator takes a string and a pattern. Compiling one holds no resource.
                    self.scratch
                        .within(|| unsafe { catch(invalid, || operator.call2(varlena(b""), pattern)) })
                        .is_ok()
                }
                Predicate::Compare(_) | Predicate::OtherText => true,
            }
        })
    }

    pub fn pair(&mut self, left: &[u8], right: &[u8]) -> Result<bool> {
        let Against::Column(other) = &self.test.against else { unreachable!("a pair is of two columns") };
        let (stored, other) = (self.test.side.stored, other.stored);
        Ok(self.call(|| Ok((stored.entry_datum(left)?, other.entry_datum(right)?)))? == self.test.truth)
    }
}
