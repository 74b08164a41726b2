//! The tables that an aggregation fills on the device.

use serde::{Deserialize, Serialize};

use crate::program::Op;

/// How often a key is looked for in a hash table before that counts as full. No table has fewer slots.
pub const MAX_PROBES: u32 = 64;
/// Each set has a sketch in local memory, of which a device need only have 32 kB.
pub const MAX_SETS: usize = 16;
/// The registers of the HyperLogLog sketch that counts the keys of each hash table.
pub const SKETCH_REGISTERS: usize = 256;

/// How a 64-bit cell of a group's slot accumulates. Zero is the identity of each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cell {
    Count,
    /// An unsigned sum that is known to fit.
    NarrowSum,
    /// The low half of a signed sum of 128 bits; the high half follows.
    Sum,
    SumHigh,
    /// An unsigned maximum that is known to fit in 32 bits, and so needs no wider atomics.
    NarrowMax,
    /// An unsigned maximum.
    Max,
    FloatSum,
    /// The slots together are a bitmap.
    Bits,
}

impl Cell {
    /// The cell for a maximum of numbers of so many bytes.
    pub fn max_of(width: u8) -> Self {
        if width <= 4 { Self::NarrowMax } else { Self::Max }
    }

    /// The instruction that adds to it.
    pub fn op(self) -> Option<Op> {
        match self {
            Self::Count => Some(Op::Count),
            Self::NarrowSum => Some(Op::NarrowSum),
            Self::Sum => Some(Op::Sum),
            Self::SumHigh => None,
            Self::NarrowMax => Some(Op::NarrowMax),
            Self::Max => Some(Op::Max),
            Self::FloatSum => Some(Op::FloatSum),
            Self::Bits => Some(Op::Mark),
        }
    }
}

/// The keys that a hash table takes: one of `count` shares of all keys, by their hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub number: u32,
    pub count: u32,
}

impl Default for Partition {
    fn default() -> Self {
        Self { number: 0, count: 1 }
    }
}

/// A table of groups. A slot is its cells and then, in a hash table, its key words. Cell 0 counts the rows,
/// so it is zero in an empty slot.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupTable {
    pub slots: u32,
    /// 0 where the key itself is the slot's number.
    pub key_words: u32,
    pub cells: Vec<Cell>,
    pub partition: Partition,
}

impl GroupTable {
    /// The kernel keeps a slot's position, in words, in 31 bits.
    pub const MAX_BYTES: u64 = 8 << 31;

    /// A table of one group, or of as many as there are keys.
    pub fn direct(slots: u32, cells: Vec<Cell>) -> Self {
        Self { slots, cells, ..Self::default() }
    }

    pub fn is_hashed(&self) -> bool {
        self.key_words > 0
    }

    /// The size of a slot, in words of 8 bytes.
    pub fn slot_words(&self) -> usize {
        self.cells.len() + (self.key_words as usize).div_ceil(2)
    }

    /// The size of a *record*: a slot that has left its table, and so needs its key in any case.
    pub fn record_words(&self) -> usize {
        self.cells.len() + (self.key_words as usize).div_ceil(2).max(1)
    }

    pub fn bytes(&self) -> u64 {
        u64::from(self.slots) * self.slot_words() as u64 * 8
    }

    /// The records of the groups in a copy of the whole table.
    pub fn records(&self, content: &[u64]) -> Vec<u64> {
        let mut records = Vec::new();
        for (slot, number) in content.chunks_exact(self.slot_words()).zip(0..) {
            if slot[0] > 0 {
                records.extend_from_slice(slot);
                records.extend((!self.is_hashed()).then_some(number));
            }
        }
        records
    }
}

/// A hash table of keys alone: those of a group, and then the argument of a DISTINCT aggregate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeySet {
    pub slots: u32,
    pub key_words: u32,
    pub partition: Partition,
}

impl KeySet {
    pub const MAX_SLOTS: u32 = 1 << 31;

    /// The words of a slot, which keep pairs of words aligned.
    pub fn stride(key_words: u32) -> u32 {
        key_words.next_multiple_of(2)
    }

    pub fn bytes(&self) -> u64 {
        u64::from(self.slots) * u64::from(Self::stride(self.key_words)) * 4
    }
}

/// About how many distinct keys have left these registers of a HyperLogLog sketch.
pub fn estimate_keys(registers: &[u32]) -> u64 {
    let count = registers.len() as f64;
    let harmonic: f64 = registers.iter().map(|&rank| (-f64::from(rank)).exp2()).sum();
    let raw = 0.7213 / (1.0 + 1.079 / count) * count * count / harmonic;
    match registers.iter().filter(|&&rank| rank == 0).count() {
        empty @ 1.. if raw < 2.5 * count => (count * (count / empty as f64).ln()) as u64,
        _ => raw as u64,
    }
}
