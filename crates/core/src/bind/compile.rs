//! Writes formulas and terms as instructions.

use std::rc::Rc;

use smallvec::SmallVec;

use super::formula::{Codes, FEW_RANGES, Formula, Member};
use super::tables::Tables;
use super::term::{Atom, Chunk, Inputs, Node, Term};
use crate::group_table::Cell;
use crate::program::{Instruction, MAX_INSTRUCTIONS, Op, Source, TEMPORARIES, ZERO_PASSES};
use crate::protocol::{ALIGNMENT, workspace};
use crate::{Error, Result};

/// The instructions for one segment.
#[derive(Debug, Clone, Default)]
pub struct Program {
    pub instructions: Vec<Instruction>,
    /// The parts of the segment's blob that the instructions read, by their number here.
    pub chunks: Vec<Chunk>,
}

impl Program {
    /// Whether it can report a row.
    pub fn reports(&self) -> bool {
        self.instructions
            .iter()
            .any(|instruction| [Op::Select as u8, Op::Defer as u8].contains(&instruction.op))
    }

    /// Whether it needs the number of each row.
    pub fn numbers_rows(&self) -> bool {
        self.instructions.iter().any(|instruction| instruction.source == Source::Record as u8)
    }

    /// Whether it reads a chunk that only the device has.
    pub fn derives(&self) -> bool {
        self.chunks.iter().any(|chunk| chunk.derived.is_some())
    }

    /// Starts a program that drops the rows outside `possible`, and defers those in `recheck`.
    pub(super) fn filtered(possible: &Formula, recheck: &Formula, tables: &mut Tables) -> Result<Writer> {
        let mut writer = Writer::default();
        writer.program.instructions.reserve(16);
        let (mut clauses, mut members, mut rest) = (Vec::new(), Vec::new(), Vec::new());
        for conjunct in possible.conjuncts() {
            match (conjunct, as_clause(conjunct)) {
                (Formula::Member(member), _) => members.push(member),
                (_, Some(clause)) => clauses.push((share(&clause), clause)),
                (_, None) => rest.push(conjunct),
            }
        }
        // The narrowest clause goes first: later ones are skipped where no row is left.
        clauses.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        for (_, clause) in clauses {
            writer.clause(&clause)?;
        }
        for member in members {
            writer.member(member)?;
        }
        for conjunct in rest {
            writer.sink(Op::Keep, &conjunct.to_term(tables)?, 0)?;
        }
        if *recheck != Formula::Constant(false) {
            writer.sink(Op::Defer, &recheck.to_term(tables)?, 0)?;
        }
        Ok(writer)
    }
}

/// The share of all codes that a clause takes.
fn share(clause: &[&Codes]) -> f64 {
    clause.iter().map(|codes| codes.set.size() as u64 as f64 / (codes.last as f64 + 1.0)).sum()
}

/// The formula as an OR of a few ranges, which the prefilter can run.
fn as_clause(formula: &Formula) -> Option<SmallVec<[&Codes; 2]>> {
    let parts = match formula {
        Formula::Join { all: false, parts } => parts,
        single => std::slice::from_ref(single),
    };
    let codes = parts.iter().map(|part| match part {
        Formula::Codes(codes) if codes.set.as_slice().len() <= FEW_RANGES => Some(codes),
        _ => None,
    });
    codes.collect()
}

#[derive(Debug, Clone, Default)]
pub(super) struct Writer {
    program: Program,
    /// What the accumulator holds.
    held: Option<Rc<Node>>,
    temporaries: u32,
    /// How many of the temporaries are taken until the program ends.
    reserved: u32,
}

impl Writer {
    pub fn finish(self) -> Program {
        self.program
    }

    /// A copy with room to go on for about so many sinks, which spares it growing step by step.
    pub fn continued(&self, sinks: usize) -> Self {
        let Program { instructions, chunks } = &self.program;
        let mut program = Program {
            instructions: Vec::with_capacity(instructions.len() + 2 * sinks + 4),
            chunks: Vec::with_capacity(chunks.len() + 4),
        };
        program.instructions.extend(instructions);
        program.chunks.extend(chunks);
        Self { program, held: self.held.clone(), ..*self }
    }

    /// Writes an instruction that consumes `term` and leaves the accumulator alone.
    pub fn sink(&mut self, op: Op, term: &Term, argument: u32) -> Result<()> {
        let instruction = self.fetching(op, term)?;
        self.push(Instruction { argument, ..instruction })
    }

    /// Computes `term` once, and gives a term that reads it. No [`Op::Keep`] and no set may follow.
    pub fn hold(&mut self, term: &Term) -> Result<Term> {
        if term.temporaries().is_none() {
            return Ok(term.clone());
        }
        self.sink(Op::Store, term, self.reserved)?;
        self.reserved += 1;
        self.temporaries = self.reserved;
        Ok(Term::source(Source::Temporary, self.reserved as usize - 1))
    }

    /// Finds the slot of the row's key in the table of groups.
    pub fn probe(&mut self) -> Result<()> {
        self.sink(Op::Probe, &Term::constant(1), 0).inspect(|()| self.held = None)
    }

    /// Adds the row's key to a set where `present` is 1. Until the next set, [`Self::is_new`] has the outcome.
    pub fn distinct(&mut self, present: &Term, set: u32) -> Result<()> {
        self.sink(Op::Distinct, present, set).inspect(|()| (self.held, self.temporaries) = (None, 1))
    }

    pub fn is_new() -> Term {
        Term::source(Source::Temporary, 0)
    }

    /// Frees the temporary of [`Self::is_new`].
    pub fn end_sets(&mut self) {
        self.temporaries = self.reserved;
    }

    /// Writes `term` to the column of `width` bytes that starts at byte `address` of the output, and raises the
    /// cell numbered `maximum` to it.
    pub fn write(&mut self, term: &Term, (address, width): (u64, u8), maximum: Option<u32>) -> Result<()> {
        self.load(term)?;
        self.push(Instruction { bits: width * 8, ..Instruction::new(Op::Write, Source::Output, address) })?;
        maximum.map_or(Ok(()), |cell| self.raise(&Term::source(Source::Accumulator, 0), width, cell))
    }

    /// Raises a cell of the kind that [`Cell::max_of`] gives for `width` to `term`.
    pub fn raise(&mut self, term: &Term, width: u8, cell: u32) -> Result<()> {
        self.sink(Cell::max_of(width).op().expect("a maximum has an instruction"), term, cell)
    }

    /// Writes `term` to an array of the output, at the position that [`Op::Append`] has given the row.
    pub fn append(
        &mut self,
        term: &Term,
        workspace::Codes { address, width }: workspace::Codes,
    ) -> Result<()> {
        self.load(term)?;
        self.push(Instruction {
            bits: width * 8,
            argument: 1,
            ..Instruction::new(Op::Write, Source::Output, address)
        })
    }

    fn push(&mut self, instruction: Instruction) -> Result<()> {
        if self.program.instructions.len() == MAX_INSTRUCTIONS {
            return Err(Error::TooLarge("the query needs too many instructions"));
        }
        self.program.instructions.push(instruction);
        Ok(())
    }

    fn reading(&mut self, op: Op, chunk: Chunk) -> Instruction {
        let chunks = &mut self.program.chunks;
        let address = chunks.iter().position(|&known| known == chunk).unwrap_or_else(|| {
            chunks.push(chunk);
            chunks.len() - 1
        });
        Instruction::new(op, Source::codes(chunk.width), address as u64)
    }

    fn clause(&mut self, clause: &[&Codes]) -> Result<()> {
        let mut ranges =
            clause.iter().flat_map(|c| c.set.as_slice().iter().map(|range| (c.chunk, range))).peekable();
        while let Some((chunk, &(low, high))) = ranges.next() {
            let instruction =
                self.reading(if ranges.peek().is_some() { Op::RangeOr } else { Op::RangeAnd }, chunk);
            self.push(Instruction { base: low as i64, step: (high - low) as i64, ..instruction })?;
        }
        Ok(())
    }

    fn member(&mut self, &Member { chunk, bits, zero_passes }: &Member) -> Result<()> {
        let instruction = self.reading(Op::Member, chunk);
        self.push(Instruction {
            argument: (bits.address / ALIGNMENT) as u32,
            bits: bits.shift + ZERO_PASSES * u8::from(zero_passes),
            base: bits.addend,
            step: bits.factor,
            ..instruction
        })
    }

    /// An instruction whose operand is `term`, which is computed first if need be.
    fn fetching(&mut self, op: Op, term: &Term) -> Result<Instruction> {
        let instruction = match &term.atom {
            Atom::Zero => Instruction::new(op, Source::Zero, 0),
            Atom::Codes(chunk) => self.reading(op, *chunk),
            Atom::Source(source, address) => Instruction::new(op, *source, *address),
            Atom::Node(node) => {
                if self.held.as_ref() != Some(node) {
                    self.compute(node)?;
                    self.held = Some(node.clone());
                }
                Instruction::new(op, Source::Accumulator, 0)
            }
        };
        Ok(Instruction { base: term.base, step: term.step, ..instruction })
    }

    fn load(&mut self, term: &Term) -> Result<()> {
        let instruction = self.fetching(Op::Load, term)?;
        if instruction == Instruction::new(Op::Load, Source::Accumulator, 0) {
            return Ok(());
        }
        self.held = None;
        self.push(instruction)
    }

    fn compute(&mut self, node: &Node) -> Result<()> {
        let swapped = node.op.swapped();
        let instruction = match &node.inputs {
            Inputs::Unary(input) => self.fetching(node.op, input)?,
            Inputs::Lookup(input, table) => {
                self.load(input)?;
                Instruction {
                    argument: table.words,
                    ..Instruction::new(node.op, Source::Table, table.start.into())
                }
            }
            Inputs::Binary(left, right) if right.temporaries().is_none() => {
                self.load(left)?;
                self.fetching(node.op, right)?
            }
            Inputs::Binary(left, right) if left.temporaries().is_none() && swapped.is_some() => {
                self.load(right)?;
                self.fetching(swapped.unwrap_or(node.op), left)?
            }
            Inputs::Binary(left, right) => {
                // The side that needs more temporaries goes first, while none is taken.
                let (first, second, op) = match swapped {
                    Some(swapped) if left.temporaries() > right.temporaries() => (left, right, swapped),
                    _ => (right, left, node.op),
                };
                let temporary = self.temporaries;
                if temporary == TEMPORARIES {
                    return Err(Error::TooLarge("an expression is nested too deeply"));
                }
                self.sink(Op::Store, first, temporary)?;
                self.temporaries += 1;
                self.load(second)?;
                self.temporaries -= 1;
                Instruction::new(op, Source::Temporary, temporary.into())
            }
        };
        self.push(instruction)
    }
}
