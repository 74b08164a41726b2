//! Decides what the device holds for a query: whole columns if they fit its memory limit, else fewer
//! bits of those that only the prefilter reads, else the first segments, while the rest are streamed.

use std::borrow::Cow;

use opencl_ext_core::Result;
use opencl_ext_core::bind::{self, Tables};
use opencl_ext_core::format::page::PAYLOAD;
use opencl_ext_core::format::segment::Header;
use opencl_ext_core::format::span::Span;
use opencl_ext_core::program::{HIGH_IS_MIXED, Instruction, LOW_IS_MIXED, Op, Source as Place};
use opencl_ext_core::protocol::{ALIGNMENT, Chunk};
use opencl_ext_core::sketch::{bits_for, plane_bytes};

use super::dictionaries::derived_chunk;
use super::morsel::Morsel;
use crate::index::ALL_BITS;
use crate::index::segment::Segment;

/// The steps by which low bits are dropped. They are few, so that queries share what is resident.
/// Below 8 bits, refining would read most pages anyway.
const STEPS: [u8; 7] = [32, 24, 20, 16, 12, 10, 8];

/// How the device holds one chunk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Held {
    pub chunk: Chunk,
    pub lossy: bool,
}

/// The part at `span` of a segment, in at most the bits that `limit` gives for its column.
pub fn held(segment: &Segment, span: Span, limit: impl Fn(usize) -> u8) -> Held {
    let Header { rows, columns, .. } = &segment.header;
    let whole = segment.chunk(span);
    match columns.iter().position(|column| column.codes == span).map(|index| (&columns[index], limit(index)))
    {
        Some((column, limit)) if limit < column.width * 8 => {
            let needed = bits_for(column.last_code(*rows));
            let bits = limit.min(needed);
            Held { chunk: Chunk { bits, len: plane_bytes(*rows, bits), ..whole }, lossy: bits < needed }
        }
        _ => Held { chunk: whole, lossy: false },
    }
}

/// How one morsel runs on resident chunks.
pub struct Residence {
    /// For each of the program's chunks; `None` where it is not needed before refinement.
    held: Vec<Option<Held>>,
    /// Whether the row instructions need bits that the device lacks, so that all rows that pass the
    /// prefilter are refined.
    prefilter_only: bool,
}

fn op_of(instruction: &Instruction) -> Op {
    Op::ALL[usize::from(instruction.op)]
}

impl Residence {
    /// `None` if the device could decide nothing by what it would hold.
    fn new(morsel: &Morsel, tables: &Tables, configured: &[u8], step: u8) -> Option<Self> {
        let reads = |chunk: usize, prefilter: bool| {
            morsel.program.instructions.iter().any(|instruction| {
                instruction.chunk() == Some(chunk) && op_of(instruction).is_prefilter() == prefilter
            })
        };
        let is_key = |chunk: usize| {
            let mut members =
                morsel.program.instructions.iter().filter(|instruction| op_of(instruction) == Op::Member);
            members.any(|instruction| instruction.chunk() == Some(chunk))
        };
        let holds_all_bits = configured.iter().all(|&bits| bits == ALL_BITS);
        let hold = |(number, &input): (usize, &bind::Chunk)| {
            if let Some(chunk) = derived_chunk(morsel.source, input, tables) {
                return Some(Held { chunk, lossy: false });
            }
            let limit = |column| configured.get(column).copied().unwrap_or(ALL_BITS);
            if step == ALL_BITS && holds_all_bits {
                return Some(Held { chunk: morsel.source.segment.chunk(input.span), lossy: false });
            }
            let step =
                if step < ALL_BITS && !reads(number, false) && !is_key(number) { step } else { ALL_BITS };
            Some(held(morsel.source.segment, input.span, |column| limit(column).min(step)))
        };
        let mut held: Vec<_> = morsel.program.chunks.iter().enumerate().map(hold).collect();
        let prefilter_only = held.iter().enumerate().any(|(number, held)| {
            held.is_some_and(|held| {
                (held.lossy && reads(number, false)) || (held.chunk.bits > 0 && is_key(number))
            })
        });
        if prefilter_only {
            held.iter_mut()
                .enumerate()
                .filter(|(number, _)| !reads(*number, true))
                .for_each(|(_, chunk)| *chunk = None);
        }
        (!prefilter_only || held.iter().any(Option::is_some)).then_some(Self { held, prefilter_only })
    }

    pub fn chunks(&self) -> impl Iterator<Item = Chunk> + '_ {
        self.held.iter().flatten().map(|held| held.chunk)
    }

    /// The fewest bits of a column that has lost some.
    pub fn lossy_bits(&self) -> Option<u8> {
        self.held.iter().flatten().filter(|held| held.lossy).map(|held| held.chunk.bits).min()
    }

    /// Whether the device may leave rows to be refined.
    pub fn is_approximate(&self) -> bool {
        self.prefilter_only || self.lossy_bits().is_some()
    }

    fn bytes(&self, morsel: &Morsel) -> u64 {
        self.chunks()
            .chain(morsel.source.segment.masks())
            .map(|chunk| u64::from(chunk.len).next_multiple_of(ALIGNMENT))
            .sum()
    }

    /// About how many bytes of pages refining will read: some two buckets of each column are undecided,
    /// and the other conditions rule out half of those rows.
    fn refined_bytes(&self, morsel: &Morsel) -> u64 {
        let rows = u64::from(morsel.source.segment.header.rows);
        let undecided: u64 = self
            .held
            .iter()
            .flatten()
            .filter(|held| held.lossy)
            .map(|held| rows >> held.chunk.bits.min(63))
            .sum();
        let pages = if self.prefilter_only {
            u64::MAX
        } else {
            undecided * (morsel.program.chunks.len() * PAYLOAD) as u64
        };
        pages.min(program_bytes(morsel))
    }

    /// The morsel's instructions, for the chunks as they are held and numbered here.
    pub fn instructions<'a>(&self, morsel: &Morsel<'a>) -> Result<Cow<'a, [Instruction]>> {
        if !self.prefilter_only && self.chunks().all(|chunk| chunk.bits == 0) {
            return Ok(Cow::Borrowed(&morsel.program.instructions));
        }
        let mut instructions = Vec::new();
        for &instruction in morsel
            .program
            .instructions
            .iter()
            .filter(|instruction| op_of(instruction).is_prefilter() || !self.prefilter_only)
        {
            let Some((number, Held { chunk, .. })) =
                instruction.chunk().and_then(|number| Some((number, self.held[number]?)))
            else {
                instructions.push(instruction);
                continue;
            };
            let mut instruction =
                Instruction { address: self.held[..number].iter().flatten().count() as u64, ..instruction };
            // A key filter cannot read planes, and is left to refining.
            if chunk.bits > 0 && op_of(&instruction) == Op::Member {
                continue;
            }
            if chunk.bits > 0 {
                (instruction.source, instruction.bits) = (Place::Planes as u8, chunk.bits);
            }
            if chunk.bits > 0 && op_of(&instruction).is_prefilter() {
                let buckets = morsel
                    .source
                    .sketch(chunk)?
                    .buckets(instruction.base as u64, instruction.base.wrapping_add(instruction.step) as u64);
                (instruction.base, instruction.step) =
                    (buckets.low as i64, (buckets.high - buckets.low) as i64);
                instruction.argument = u32::from(buckets.low_is_mixed) * LOW_IS_MIXED
                    + u32::from(buckets.high_is_mixed) * HIGH_IS_MIXED;
            }
            instructions.push(instruction);
        }
        instructions.extend(self.prefilter_only.then(|| Instruction::new(Op::RefineAll, Place::Zero, 0)));
        Ok(instructions.into())
    }
}

/// For each morsel, how it is resident within `budget` bytes in all; `None` where it is streamed.
/// `fits` says whether a launch has room for a morsel's results.
pub fn choose(
    morsels: &[Morsel],
    tables: &Tables,
    configured: &[u8],
    budget: u64,
    fits: impl Fn(&Morsel, &Residence) -> bool,
) -> Vec<Option<Residence>> {
    let at = |step| -> Vec<_> {
        morsels
            .iter()
            .map(|morsel| {
                Residence::new(morsel, tables, configured, step).filter(|residence| fits(morsel, residence))
            })
            .collect()
    };
    let total = |all: &[Option<Residence>]| {
        morsels
            .iter()
            .zip(all)
            .filter_map(|(morsel, residence)| Some(residence.as_ref()?.bytes(morsel)))
            .sum::<u64>()
    };
    let mut whole = at(ALL_BITS);
    if total(&whole) <= budget {
        return whole;
    }
    // The same segments stay for each such query, where evicting by age would keep none.
    let (mut used, mut streamed) = (0, 0);
    for (morsel, residence) in morsels.iter().zip(&mut whole) {
        used += residence.as_ref().map_or(0, |residence| residence.bytes(morsel));
        residence.take_if(|_| used > budget);
        streamed += if residence.is_none() { program_bytes(morsel) } else { 0 };
    }
    // Refining reads whole pages, so it pays only while it touches fewer than streaming would.
    let refined = |all: &[Option<Residence>]| -> Option<u64> {
        morsels
            .iter()
            .zip(all)
            .map(|(morsel, residence)| Some(residence.as_ref()?.refined_bytes(morsel)))
            .sum()
    };
    let fitting = STEPS.into_iter().map(at).find(|all| total(all) <= budget);
    fitting.filter(|all| refined(all).is_some_and(|bytes| bytes < streamed)).unwrap_or(whole)
}

fn program_bytes(morsel: &Morsel) -> u64 {
    morsel.program.chunks.iter().map(|chunk| u64::from(chunk.span.len)).sum()
}
