//! Sets of keys or codes.

use smallvec::SmallVec;

/// Sorted inclusive ranges that neither overlap nor touch. Bounds are wide enough for signed keys,
/// unsigned codes and a step beyond either.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ranges(List);

/// Most sets are one range, and a query makes several for each segment.
type List = SmallVec<[(i128, i128); 1]>;

/// Bounds that no key and no code reaches.
pub const LOWEST: i128 = -(1 << 80);
pub const HIGHEST: i128 = 1 << 80;

impl Ranges {
    pub fn between(low: i128, high: i128) -> Self {
        Self(List::from_buf_and_len([(low, high)], usize::from(low <= high)))
    }

    pub fn as_slice(&self) -> &[(i128, i128)] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many numbers are in the set.
    pub fn size(&self) -> i128 {
        self.0.iter().map(|(low, high)| high - low + 1).sum()
    }

    /// The ranges that have a number in `low..=high`, uncut.
    pub fn touching(&self, low: i128, high: i128) -> &[(i128, i128)] {
        let rest = &self.0[self.0.partition_point(|range| range.1 < low)..];
        &rest[..rest.partition_point(|range| range.0 <= high)]
    }

    pub fn union(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).copied().collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        if let ([a], [b]) = (self.as_slice(), other.as_slice()) {
            return Self::between(a.0.max(b.0), a.1.min(b.1));
        }
        let overlaps = self.0.iter().flat_map(|&(low, high)| {
            other.touching(low, high).iter().map(move |range| (range.0.max(low), range.1.min(high)))
        });
        Self(overlaps.collect())
    }

    /// The numbers of `low..=high` that are not in the set.
    pub fn complement(&self, low: i128, high: i128) -> Self {
        let inside = self.touching(low, high);
        let starts = std::iter::once(low).chain(inside.iter().map(|range| range.1 + 1));
        let ends = inside.iter().map(|range| range.0 - 1).chain([high]);
        Self(starts.zip(ends).filter(|(start, end)| start <= end).collect())
    }
}

impl FromIterator<(i128, i128)> for Ranges {
    fn from_iter<I: IntoIterator<Item = (i128, i128)>>(ranges: I) -> Self {
        let mut ranges = ranges.into_iter().filter(|(low, high)| low <= high);
        let Some((low, high)) = ranges.next() else { return Self::default() };
        let Some(second) = ranges.next() else { return Self::between(low, high) };
        let mut ranges: List = [(low, high), second].into_iter().chain(ranges).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1 + 1;
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        Self(ranges)
    }
}
