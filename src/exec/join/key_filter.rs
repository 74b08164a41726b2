//! Makes the filters by which the keys of one side of a join prune the scans below.

use std::rc::Rc;

use opencl_ext_core::plan::KeyFilter;
use opencl_ext_core::protocol::ALIGNMENT;
use opencl_ext_core::protocol::workspace::{HASH_FACTOR, KeyBits, Step};
use opencl_ext_core::strings::Chain;

use super::Run;
use super::pruning::{Exact, Pruning};
use super::relation::{Column, FilterId};
use crate::error::Result;

/// Keys get a bit each while that takes no more than this many bits for each row, or so many in all. Otherwise they are hashed.
const DENSE_BITS_PER_ROW: u64 = 256;
const DENSE_BITS: u64 = 1 << 26;
const HASHED_BITS_PER_ROW: u64 = 16;
/// A filter that passes more of its range than this is not worth testing.
const MOST_PASSING: f64 = 0.75;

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
        let mut pruning = Pruning::new(keys, chain, bits.map(|_| block));
        pruning.exact = exact;
        Ok(pruning)
    }
}
