//! Binds the filter by which one side of a join prunes the other's segments and rows.

use super::binder::Binder;
use super::formula::{Formula, Member};
use super::segment::{Located, Segment};
use super::term::Chunk;
use crate::format::column::Column;
use crate::plan::KeyFilter;
use crate::protocol::workspace::KeyBits;
use crate::ranges::Ranges;
use crate::strings::Derived;

impl KeyFilter {
    /// Whether it drops every row of a stored column of numbers whose key it lacks.
    pub fn decides(&self, stored: &Column) -> bool {
        self.fits(stored) && (stored.width > 0 || self.bits.is_none())
    }

    fn fits(&self, stored: &Column) -> bool {
        stored.scale() == self.scale && stored.unknowns == 0
    }
}

impl Binder<'_> {
    /// The rows whose value may be among `keys`, which are all rows where the column has other kinds of key. The
    /// caller knows that an opaque column is numbered in the filter's chain.
    pub(super) fn among(&mut self, column: usize, keys: &KeyFilter, segment: &dyn Segment) -> Formula {
        let (located, range) = (Located::new(segment, column), (keys.low.into(), keys.high.into()));
        let stored = located.column;
        if !keys.fits(stored) {
            return Formula::Constant(true);
        }
        let (inside, chunk, (base, step)) = match self.prepared.large_chain(column) {
            Some(chain) => {
                let chunk = Chunk::derived(stored.codes, Derived::Ids(self.tables.add_chain(chain)));
                let inside =
                    Formula::codes(chunk, chain.entries().max(1) - 1, Ranges::between(range.0, range.1));
                (inside.and(located.is_null().negated()), chunk, (0, 1))
            }
            None => {
                let base =
                    stored.min.wrapping_sub((stored.step as i64).wrapping_mul(stored.first_code() as i64));
                (located.with_keys(&[range]), located.chunk(), (base, stored.step as i64))
            }
        };
        let member = keys.bits.filter(|_| chunk.width > 0).map(|bits| {
            let addend = base.wrapping_mul(bits.factor).wrapping_add(bits.addend);
            let bits = KeyBits { factor: step.wrapping_mul(bits.factor), addend, ..bits };
            Formula::Member(Member { chunk, bits, zero_passes: keys.null && stored.nulls > 0 })
        });
        inside
            .or(located.is_null().and(Formula::Constant(keys.null)))
            .and(member.unwrap_or(Formula::Constant(true)))
    }
}
