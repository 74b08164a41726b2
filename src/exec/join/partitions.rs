//! Splits an operator's work by the hash of a key, where its inputs do not fit the workspace. Each share of the hashes takes
//! its own pass over the inputs.

use std::ops::Range;
use std::rc::Rc;

use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::plan::{Condition, KeyFilter};
use opencl_ext_core::protocol::workspace::{HASH_FACTOR, KeyBits};
use opencl_ext_core::strings::Chain;

use super::Run;
use super::pruning::Pruning;
use super::relation::{Array, Relation};
use crate::error::{Error, Result};

/// The keys are partitioned by this many bits of their hashes.
const PARTITION_BITS: u8 = 8;
const ALL_HASHES: Range<u32> = 0..1 << PARTITION_BITS;
const WAYS: u32 = 4;
/// With more partitions, in all operators together, PostgreSQL's own plan is quicker.
const MAX_PARTITIONS: u32 = 256;
/// PostgreSQL's plan is also quicker if each pass has the backend evaluate more values or rows than this.
const MAX_EVALUATIONS: u64 = 1 << 18;

impl Run<'_, '_> {
    /// Has `work` compute all hashes at once, which it gets as `None`, or else ever smaller shares of them.
    pub(super) fn in_partitions<T>(
        &mut self,
        is_divisible: bool,
        mut work: impl FnMut(&mut Run, Option<Range<u32>>) -> Result<T>,
        mut emit: impl FnMut(&mut Run, T) -> Result<()>,
    ) -> Result<()> {
        let (mut pending, room) = (vec![ALL_HASHES], self.device.unused_bytes());
        while let Some(hashes) = pending.pop() {
            let (evaluations, uploaded) = (self.evaluations(), self.device.counters.bytes_uploaded);
            let outcome = work(self, Some(hashes.clone()).filter(|hashes| *hashes != ALL_HASHES));
            // Only the first pass has to upload much, unless the inputs evict each other.
            let thrashes = hashes != ALL_HASHES
                && self.device.counters.bytes_uploaded - uploaded > self.device.budget().chunks;
            let is_cheap = !thrashes && self.evaluations() - evaluations <= MAX_EVALUATIONS;
            let may_split = is_divisible && hashes.len() > 1 && self.partitions < MAX_PARTITIONS && is_cheap;
            match outcome {
                // If the earlier results have taken the room, it is for the consumer that keeps them to split its work.
                Err(Error::NoRoom) if may_split && self.device.unused_bytes() >= room / 2 => {
                    let share = hashes.len() as u32 / WAYS;
                    pending.extend(
                        (0..WAYS)
                            .rev()
                            .map(|way| hashes.start + way * share..hashes.start + (way + 1) * share),
                    );
                    self.partitions += WAYS;
                }
                Err(Error::NoRoom) if !is_divisible && self.device.may_borrow_memory() => {
                    self.device.borrow_memory();
                    pending.push(hashes);
                }
                outcome => emit(self, outcome?)?,
            }
        }
        Ok(())
    }

    fn evaluations(&self) -> u64 {
        self.device.counters.entries_evaluated + self.device.counters.rechecked
    }

    /// The whole numbers or ids whose hashes start with these bits, as a pruning of column 0. NULL goes with the first.
    pub(super) fn partition_filter(
        &mut self,
        hashes: Range<u32>,
        chain: Option<Rc<Chain>>,
    ) -> Result<Pruning> {
        let mut wanted = Bitmap::new(1 << PARTITION_BITS);
        wanted.set_range(hashes.clone());
        let block = self.device.store(wanted.as_bytes())?;
        let bits = KeyBits {
            address: block.address,
            factor: HASH_FACTOR as i64,
            addend: 0,
            shift: 64 - PARTITION_BITS,
        };
        let keys =
            KeyFilter { low: i64::MIN, high: i64::MAX, scale: 0, bits: Some(bits), null: hashes.start == 0 };
        Ok(Pruning::new(keys, chain, Some(block)))
    }

    /// The rows whose last column passes a partition's filter, without that column. A scan may have passed more rows, so
    /// only this puts each in exactly one partition.
    pub(super) fn keep_partition(&mut self, mut relation: Relation, keys: KeyFilter) -> Result<Relation> {
        let column = relation.columns.len() - 1;
        let key = &mut relation.columns[column];
        // The filter reads an array, even where all rows have one key.
        if key.coding.width() == 0 && !key.coding.is_null() {
            key.coding = key.coding.with_null()?;
            key.arrays[0] =
                Array { block: Some(self.device.store(&vec![1; relation.rows as usize])?), width: 1 };
        }
        Ok(self.keep(relation, &Condition::Among { column, keys })?.with_columns(0..column))
    }
}
