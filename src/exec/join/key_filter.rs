//! Makes the filters by which the keys of one side of a join prune the scans below.

use std::rc::Rc;

use opencl_ext_core::plan::{Condition, KeyFilter};
use opencl_ext_core::protocol::ALIGNMENT;
use opencl_ext_core::protocol::workspace::{HASH_FACTOR, KeyBits, Step};
use opencl_ext_core::strings::Chain;
use opencl_ext_core::value::Class;

use super::Run;
use super::relation::{Column, FilterId};
use crate::device::Block;
use crate::error::Result;
use crate::index::segment::Segment;

/// Keys get a bit each while that takes no more than this many bits for each row, or so many in all. Otherwise they are hashed.
const DENSE_BITS_PER_ROW: u64 = 256;
const DENSE_BITS: u64 = 1 << 26;
const HASHED_BITS_PER_ROW: u64 = 16;
/// A filter that passes more of its range than this is not worth testing.
const MOST_PASSING: f64 = 0.75;

/// Says that a consumer drops the rows whose value in a column is not among some keys.
#[derive(Clone)]
pub(super) struct Pruning {
    pub column: usize,
    pub keys: KeyFilter,
    /// The chain whose ids the keys are, unless they are numbers.
    chain: Option<Rc<Chain>>,
    _bits: Option<Rc<Block>>,
    pub exact: Option<Exact>,
}

/// What is known of a filter that has the numbers of some rows, and no others.
#[derive(Clone, Copy)]
pub(super) struct Exact {
    pub id: FilterId,
    /// Whether each of the rows has a key of its own.
    pub is_unique: bool,
}

impl Pruning {
    /// One of column 0, which keeps the filter's bits.
    pub fn new(keys: KeyFilter, chain: Option<Rc<Chain>>, bits: Option<Rc<Block>>) -> Self {
        Self { column: 0, keys, chain, _bits: bits, exact: None }
    }

    /// The same for another column.
    pub fn of(&self, column: usize) -> Self {
        Self { column, ..self.clone() }
    }

    /// The condition on a column of this class, whose strings may be numbered in a chain. `None` if its keys are others.
    pub fn condition(&self, class: Class, chain: Option<&Rc<Chain>>) -> Option<Condition> {
        let is_alike = match &self.chain {
            Some(filter_chain) => chain.is_some_and(|chain| chain.is_same(filter_chain)),
            None => !class.is_opaque(),
        };
        is_alike.then_some(Condition::Among { column: self.column, keys: self.keys })
    }

    /// Whether that condition leaves no row of these segments whose number the filter lacks.
    pub fn decides(&self, class: Class, segments: &[Rc<Segment>]) -> bool {
        !class.is_opaque()
            && self.chain.is_none()
            && segments.iter().all(|segment| self.keys.decides(&segment.header.columns[self.column]))
    }
}

impl Run<'_, '_> {
    /// The keys that the rows have, as a pruning of column 0.
    pub(super) fn key_filter(
        &mut self,
        (column, rows): (&Column, u32),
        chain: Option<Rc<Chain>>,
    ) -> Result<Pruning> {
        let (coding, scale) = (&column.coding, column.coding.scale());
        let (keys, (low, high)) = coding.numbers(column.codes(), scale)?;
        let room = 8 * self.device.free_bytes().1 / 4;
        let is_dense = high.abs_diff(low) < DENSE_BITS.max(DENSE_BITS_PER_ROW * u64::from(rows)).min(room);
        let (len, factor, addend, shift) = if is_dense {
            (high.abs_diff(low) + 1, 1, low.wrapping_neg(), 0)
        } else {
            let log = (HASHED_BITS_PER_ROW * u64::from(rows)).next_power_of_two().min(room).max(64).ilog2();
            (1 << log, HASH_FACTOR as i64, 0, 64 - log as u8)
        };
        let bytes = ALIGNMENT + len.div_ceil(8);
        let (block, code_shift) =
            (self.device.block(bytes)?, (u64::BITS - coding.last.leading_zeros()).saturating_sub(32) as u8);
        let bits = KeyBits { address: block.address + ALIGNMENT, factor, addend, shift };
        let [set, not_least, greatest] =
            self.device.count((&block, bytes), [Step::Filter { keys, rows, bits, len, code_shift }])?;
        let codes = [
            u64::from(!(not_least as u32)) << code_shift,
            (greatest << code_shift | ((1 << code_shift) - 1)).min(coding.last),
        ];
        let [low, high] = if set == 0 { [1, 0] } else { codes.map(|code| coding.key(code)) };
        let possible = if is_dense { high.abs_diff(low) / (keys.step as u64).max(1) + 1 } else { len };
        let bits = Some(bits)
            .filter(|_| set as f64 <= MOST_PASSING * possible as f64 || (is_dense && keys.step > 1));
        self.filters += 1;
        let exact = Some(Exact { id: FilterId(self.filters), is_unique: set == u64::from(rows) })
            .filter(|_| is_dense && chain.is_none() && (bits.is_some() || set == possible));
        let keys = KeyFilter { low, high, scale, bits, null: false };
        Ok(Pruning { exact, ..Pruning::new(keys, chain, bits.map(|_| block)) })
    }
}
