//! The instructions that the kernels interpret, one program for each segment.
//!
//! A program opens with a *prefilter*, which runs on whole vectors of codes, and goes on with *row
//! instructions*, which run on the rows that pass. A row instruction fetches the operand
//! `x = base + step * source` and combines it with the accumulator `a`, in wrapping 64-bit
//! arithmetic. Floats travel as the bits of a double.

use bytemuck::{Pod, Zeroable};

pub use crate::selection::SelectionWord;

pub const TEMPORARIES: u32 = 8;
/// Enough for 16 keys of 64 bits, with their NULLs and display scales.
pub const MAX_KEY_WORDS: u32 = 40;
/// Values in one word of a group's key. The word's top bit marks it as taken in a hash table.
pub const KEY_WORD_RANGE: u64 = 1 << 31;
pub const KEY_SHIFT: u32 = 1 << 8;
/// In the `argument` of a range over planes: an end's bucket also holds codes outside the range.
pub const LOW_IS_MIXED: u32 = 1;
pub const HIGH_IS_MIXED: u32 = 2;
/// In the `bits` of [`Op::Member`]: code 0 passes in any case.
pub const ZERO_PASSES: u8 = 128;
/// How many words of 16 rows share a bucket of [`Op::ExcludeListed`].
pub const LIST_BUCKET_WORDS: u32 = 256;
pub const MAX_INSTRUCTIONS: usize = 1 << 14;

macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            /// In order of their numbers, which the kernels are given under the same names.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }
    };
}

numbered! {
    /// Where an instruction's data is.
    Source {
        Zero,
        Accumulator,
        /// The temporary numbered `address`.
        Temporary,
        /// Codes of one, two, four or eight bytes in the chunk numbered `address`.
        Codes1,
        Codes2,
        Codes4,
        Codes8,
        /// A bit for each row, in the chunk numbered `address`.
        Bits,
        /// The `bits` planes of a sketch, in the chunk numbered `address`.
        Planes,
        /// `argument` words of the request's tables, from the word numbered `address`.
        Table,
        /// Four or eight bytes at byte `address` of the row's record, which is a slot of a table of groups.
        Field4,
        Field8,
        /// The number of that slot, or of the row.
        Record,
        /// The column that starts at byte `address` of the output, and has `bits` bits for each row.
        Output,
    }
}

numbered! {
    Op {
        /// Prefilter: drops the rows whose bit is set.
        Exclude,
        /// Prefilter: drops the rows that the table lists. Of its 32-bit numbers, the first say where each bucket's
        /// entries start, and where the last one's end. An entry is the number of a word of 16 rows, above their bits.
        ExcludeListed,
        /// Prefilter: the codes `base..=base + step` meet the current clause, which goes on.
        RangeOr,
        /// Prefilter: the same, and the clause ends: the rows that have not met it are dropped.
        RangeAnd,
        /// Prefilter: keeps the rows for which bit `x >> bits` of a key filter is set. The filter starts `argument`
        /// times [`crate::protocol::ALIGNMENT`] bytes into the workspace.
        Member,
        /// Prefilter: every row that has passed is reported for refining, and dropped.
        RefineAll,
        /// `a = x`.
        Load,
        /// Stores `x` in the temporary numbered `argument`.
        Store,
        Add,
        Multiply,
        /// This and the next are signed, round towards zero, and give 0 for a divisor of 0.
        Divide,
        Remainder,
        And,
        Or,
        Greatest,
        ShiftRight,
        /// `a <= x`, unsigned.
        AtMost,
        Less,
        Greater,
        Equal,
        AddOverflows,
        MultiplyOverflows,
        /// `a = x`, turned from a double's key into its bits or back.
        Reflect,
        /// `a = x`, turned from a single's key into a double's bits.
        Widen,
        /// Bit `a` of the table.
        TestBit,
        /// How many of the table's sorted numbers are at most `a`.
        Search,
        /// The table's 32-bit number at address `a`.
        Map,
        /// This and the next: the number of `a` among [`crate::numbering::Numbering`] that are dense, or are not.
        Rank,
        Find,
        /// `a = x`, turned from an integer into a double.
        ToFloat,
        /// `a = x`, rounded to single precision. This and the next give NaN where they underflow.
        ToSingle,
        FloatMultiply,
        FloatAdd,
        FloatDivide,
        /// Drops the row unless `x` is set. It comes before all that follow here, and spoils the temporaries.
        Keep,
        /// If `x` is set, reports the row as undecided and drops it.
        Defer,
        /// Reports the row as selected.
        Select,
        /// Gives the row the next position in the output, counted from `x`.
        Append,
        /// Writes `a` to the output: at that position if `argument` is 1, and otherwise at the row's number.
        Write,
        /// Sets a word of the row's key to 31 bits of `x`.
        Key,
        /// Makes `x` the row's slot in the group table.
        Slot,
        /// Finds or claims the slot of the row's group key.
        Probe,
        /// If `x` is set, adds the row's key to the set numbered `argument`. Temporary 0 says whether it was new.
        Distinct,
        /// Sets bit `x` of the table of groups.
        Mark,
        /// These six add `x` to the row's slot, at the cell numbered `argument`.
        Count,
        NarrowSum,
        Sum,
        /// A maximum of numbers that fit in 32 bits.
        NarrowMax,
        Max,
        FloatSum,
    }
}

impl Op {
    /// The operation of two inputs that gives the same with them swapped, if there is one.
    pub fn swapped(self) -> Option<Self> {
        match self {
            Self::Less => Some(Self::Greater),
            Self::Greater => Some(Self::Less),
            Self::AtMost | Self::ShiftRight | Self::FloatDivide | Self::Divide | Self::Remainder => None,
            symmetric => Some(symmetric),
        }
    }

    pub fn is_prefilter(self) -> bool {
        matches!(
            self,
            Self::Exclude
                | Self::ExcludeListed
                | Self::RangeOr
                | Self::RangeAnd
                | Self::Member
                | Self::RefineAll
        )
    }

    pub fn needs_doubles(self) -> bool {
        use Op::{FloatAdd, FloatDivide, FloatMultiply, FloatSum, ToFloat, ToSingle};
        matches!(self, ToFloat | ToSingle | FloatMultiply | FloatAdd | FloatDivide | FloatSum)
    }

    pub fn needs_wide_atomics(self) -> bool {
        matches!(self, Self::Max | Self::FloatSum)
    }
}

impl Source {
    pub fn codes(width: u8) -> Self {
        [Self::Codes1, Self::Codes2, Self::Codes4, Self::Codes8][width.ilog2() as usize]
    }

    /// Bits for each row, for the sources whose rows lie one after another.
    pub fn row_bits(self) -> Option<u64> {
        match self {
            Self::Bits => Some(1),
            Self::Codes1 => Some(8),
            Self::Codes2 => Some(16),
            Self::Codes4 => Some(32),
            Self::Codes8 => Some(64),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Instruction {
    pub op: u8,
    pub source: u8,
    /// The worker turns a chunk's number into this buffer and, in `address`, the offset within it.
    pub slab: u8,
    pub bits: u8,
    /// For [`Op::Key`], the word's number plus [`KEY_SHIFT`] times the shift.
    pub argument: u32,
    pub address: u64,
    pub base: i64,
    pub step: i64,
}

impl Instruction {
    pub fn new(op: Op, source: Source, address: u64) -> Self {
        Self { op: op as u8, source: source as u8, slab: 0, bits: 0, argument: 0, address, base: 0, step: 1 }
    }

    /// The number of the chunk that it reads, if it reads one.
    pub fn chunk(&self) -> Option<usize> {
        let source = *Source::ALL.get(usize::from(self.source))?;
        (source == Source::Planes || source.row_bits().is_some()).then_some(self.address as usize)
    }
}
