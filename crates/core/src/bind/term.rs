//! A 64-bit number for each row of one segment, as a tree that folds what it can while it is built.

use std::rc::Rc;

use crate::format::span::Span;
use crate::program::{MAX_INSTRUCTIONS, Op, Source};
use crate::strings::Derived;

/// One look-up table, as a range of the words of [`super::Tables`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Table {
    pub start: u32,
    pub words: u32,
}

/// Codes of one width, somewhere in the segment's blob, or numbers that the device derives from those.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Chunk {
    pub span: Span,
    pub width: u8,
    pub derived: Option<Derived>,
}

impl Chunk {
    pub fn stored(span: Span, width: u8) -> Self {
        Self { span, width, derived: None }
    }

    pub fn derived(codes: Span, derived: Derived) -> Self {
        Self { span: codes, width: 4, derived: Some(derived) }
    }
}

/// `base + step * atom`, wrapping: the form of an instruction's operand.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Term {
    pub base: i64,
    pub step: i64,
    pub atom: Atom,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Atom {
    Zero,
    Codes(Chunk),
    /// What an instruction reads at this address of a source that is not a chunk.
    Source(Source, u64),
    Node(Rc<Node>),
}

#[derive(Debug, Eq)]
pub struct Node {
    pub op: Op,
    pub inputs: Inputs,
    /// How many temporaries it takes to compute.
    pub temporaries: u32,
    /// How many nodes it has, counting a shared one at each use.
    size: u32,
}

impl PartialEq for Node {
    /// Comparing takes as many steps as there are nodes, so those too large to compile are never equal.
    fn eq(&self, other: &Self) -> bool {
        (self.op, self.size) == (other.op, other.size)
            && self.size as usize <= MAX_INSTRUCTIONS
            && self.inputs == other.inputs
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Inputs {
    Unary(Term),
    Binary(Term, Term),
    Lookup(Term, Table),
}

impl Term {
    pub const fn constant(value: i64) -> Self {
        Self { base: value, step: 0, atom: Atom::Zero }
    }

    pub fn codes(chunk: Chunk) -> Self {
        Self { base: 0, step: 1, atom: Atom::Codes(chunk) }
    }

    pub fn source(source: Source, address: usize) -> Self {
        Self { base: 0, step: 1, atom: Atom::Source(source, address as u64) }
    }

    fn node(op: Op, inputs: Inputs, temporaries: u32) -> Self {
        let size = |term: &Self| if let Atom::Node(node) = &term.atom { node.size } else { 0 };
        let size = match &inputs {
            Inputs::Unary(input) | Inputs::Lookup(input, _) => size(input),
            Inputs::Binary(left, right) => size(left).saturating_add(size(right)),
        };
        Self {
            base: 0,
            step: 1,
            atom: Atom::Node(Rc::new(Node { op, inputs, temporaries, size: size.saturating_add(1) })),
        }
    }

    pub fn as_constant(&self) -> Option<i64> {
        (self.atom == Atom::Zero).then_some(self.base)
    }

    /// `None` where an instruction can fetch it directly.
    pub fn temporaries(&self) -> Option<u32> {
        match &self.atom {
            Atom::Node(node) => Some(node.temporaries),
            _ => None,
        }
    }

    /// Whether it is `base + step * atom` without any wrapping, in the rows where its magnitude is at most `most`.
    pub fn is_exact_up_to(&self, most: u128) -> bool {
        let atom: u128 = match &self.atom {
            Atom::Zero => 0,
            Atom::Codes(chunk) => 1 << (8 * chunk.width),
            Atom::Node(node) => match (node.op, &node.inputs) {
                (Op::Divide, Inputs::Binary(_, divisor)) => {
                    (1 << 63)
                        / divisor.as_constant().map_or(1, |divisor| divisor.unsigned_abs().max(1).into())
                }
                _ => 1 << 63,
            },
            Atom::Source(..) => 1 << 63,
        };
        atom * u128::from(self.step.unsigned_abs()) + u128::from(self.base.unsigned_abs()) + most < 1 << 64
    }

    pub fn plus(self, addend: i64) -> Self {
        Self { base: self.base.wrapping_add(addend), ..self }
    }

    pub fn times(self, factor: i64) -> Self {
        let (base, step) = (self.base.wrapping_mul(factor), self.step.wrapping_mul(factor));
        if step == 0 { Self::constant(base) } else { Self { base, step, ..self } }
    }

    /// Turns 0 into 1 and 1 into 0. The term must have no other value.
    pub fn inverted(self) -> Self {
        self.times(-1).plus(1)
    }

    /// Flips every bit, which reverses the order and cannot overflow.
    pub fn complement(self) -> Self {
        self.times(-1).plus(-1)
    }

    pub fn unary(self, op: Op) -> Self {
        if let (Op::Reflect, 0, 1, Atom::Node(node)) = (op, self.base, self.step, &self.atom)
            && let (Op::Reflect, Inputs::Unary(inner)) = (node.op, &node.inputs)
        {
            return inner.clone();
        }
        let temporaries = self.temporaries().unwrap_or(0);
        Self::node(op, Inputs::Unary(self), temporaries)
    }

    pub fn lookup(self, op: Op, table: Table) -> Self {
        let temporaries = self.temporaries().unwrap_or(0);
        Self::node(op, Inputs::Lookup(self, table), temporaries)
    }

    pub fn binary(self, op: Op, other: Self) -> Self {
        match (op, self.as_constant(), other.as_constant()) {
            (Op::Add, _, Some(addend)) => return self.plus(addend),
            (Op::Add, Some(addend), _) => return other.plus(addend),
            (Op::Multiply, _, Some(factor)) => return self.times(factor),
            (Op::Multiply, Some(factor), _) => return other.times(factor),
            (Op::ShiftRight, _, Some(0)) | (Op::Divide, _, Some(1)) => return self,
            (Op::Greatest, Some(a), Some(b)) => return Self::constant(a.max(b)),
            (Op::Divide, Some(a), Some(b @ 1..)) => return Self::constant(a / b),
            (Op::Remainder, Some(a), Some(b @ 1..)) => return Self::constant(a % b),
            _ => {}
        }
        let temporaries = match (self.temporaries(), other.temporaries()) {
            (a, Some(b)) if op.swapped().is_none() => b.max(a.unwrap_or(0) + 1),
            (Some(a), Some(b)) => a.max(b).max(a.min(b) + 1),
            (a, b) => a.or(b).unwrap_or(0),
        };
        Self::node(op, Inputs::Binary(self, other), temporaries)
    }

    /// Whether it lies in `low..=low + span`, counting upwards with wrap-around.
    pub fn in_range(self, low: i64, span: u64) -> Self {
        self.plus(low.wrapping_neg()).binary(Op::AtMost, Self::constant(span as i64))
    }

    /// `then` where this term is 1 and `otherwise` where it is 0. Wrapping makes it exact for any bits.
    pub fn choose(self, then: Self, otherwise: Self) -> Self {
        if then == otherwise || self.as_constant() == Some(1) {
            return then;
        }
        if self.as_constant() == Some(0) {
            return otherwise;
        }
        if let Some(constant) = otherwise.as_constant() {
            return then.plus(constant.wrapping_neg()).binary(Op::Multiply, self).plus(constant);
        }
        // Each branch appears once, so that a chain of choices grows no faster than its length.
        then.binary(Op::Multiply, self.clone())
            .binary(Op::Add, otherwise.binary(Op::Multiply, self.inverted()))
    }
}
