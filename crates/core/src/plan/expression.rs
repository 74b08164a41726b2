//! Conditions and numbers that are computed for each row.

use serde::{Deserialize, Serialize};

use crate::protocol::workspace::KeyBits;
use crate::value::{Class, Number};

/// An expression of one column, which PostgreSQL evaluates ahead of the rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lookup {
    pub number: usize,
    pub column: usize,
    /// The class of the look-up's result.
    pub class: Class,
}

/// A set that has at least the keys which a join wants: numbers of one scale, or the ids of strings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyFilter {
    pub low: i64,
    pub high: i64,
    pub scale: u8,
    /// Without them, it has all keys from `low` to `high`.
    pub bits: Option<KeyBits>,
    /// Whether NULL is wanted too.
    pub null: bool,
}

/// A two-valued condition. SQL's third value is gone by now: "is true" and "is false" of an SQL
/// condition are two different conditions here, and a NULL result meets neither.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    IsNull {
        column: usize,
    },
    /// A test of one column against constants.
    Test {
        column: usize,
        test: usize,
    },
    /// A test of one opaque column against another.
    Pair {
        left: usize,
        right: usize,
        test: usize,
    },
    /// Neither side is NULL, and they compare so.
    Compare {
        left: Box<Scalar>,
        comparison: Comparison,
        right: Box<Scalar>,
    },
    /// A boolean that is the same for every row has this value.
    Operand {
        operand: usize,
        is: bool,
    },
    /// Always true, but left to PostgreSQL where the index does not hold the column's value.
    Held {
        column: usize,
    },
    /// A boolean look-up has this value.
    Lookup {
        lookup: Lookup,
        is: bool,
    },
    /// False where the inner condition is, and otherwise left to PostgreSQL, which should be rare.
    Recheck(Box<Condition>),
    /// The column's value may be among the keys that a join wants. It is only ever one of a scan's ANDed conditions.
    Among {
        column: usize,
        keys: KeyFilter,
    },
    /// Only PostgreSQL can tell.
    Undecidable,
}

impl Condition {
    pub fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }

    /// Whether no part of it is left to PostgreSQL.
    pub fn is_decidable(&self) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().all(Self::is_decidable),
            Self::Not(inner) => inner.is_decidable(),
            other => *other != Self::Undecidable,
        }
    }

    /// Whether it can ever be known to have the value `truth`.
    pub fn can_be_known(&self, truth: bool) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) if matches!(self, Self::All(_)) == truth => {
                parts.iter().all(|part| part.can_be_known(truth))
            }
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.can_be_known(truth)),
            Self::Not(inner) => inner.can_be_known(!truth),
            other => *other != Self::Undecidable,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Less,
    LessOrEqual,
    Equal,
    NotEqual,
    GreaterOrEqual,
    Greater,
}

impl Comparison {
    pub fn from_symbol(symbol: &str) -> Option<Self> {
        Some(match symbol {
            "<" => Self::Less,
            "<=" => Self::LessOrEqual,
            "=" => Self::Equal,
            "<>" | "!=" => Self::NotEqual,
            ">=" => Self::GreaterOrEqual,
            ">" => Self::Greater,
            _ => return None,
        })
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Less => Self::GreaterOrEqual,
            Self::LessOrEqual => Self::Greater,
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::GreaterOrEqual => Self::Less,
            Self::Greater => Self::LessOrEqual,
        }
    }

    /// The same comparison with its sides swapped.
    pub fn commuted(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::GreaterOrEqual => Self::LessOrEqual,
            Self::Greater => Self::Less,
            symmetric => symmetric,
        }
    }

    pub fn holds(self, ordering: std::cmp::Ordering) -> bool {
        match self {
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::GreaterOrEqual => ordering.is_ge(),
            Self::Greater => ordering.is_gt(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    /// For integers, this and `Remainder` round the quotient towards zero.
    Divide,
    Remainder,
}

/// Where a number is rounded to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    /// A tie goes away from zero for an exact number, and to the even side for a float.
    Nearest,
    Down,
    Up,
    TowardZero,
}

/// PostgreSQL rounds a quotient to at least 16 digits, which is like changing the dividend by less than one part in
/// twice this number. Up to this dividend that is less than a half, so it cannot change a further rounding.
pub const SURE_DIVIDEND: i64 = 10i64.pow(16);

pub const LIMB: i64 = 1 << 31;

/// A number computed for each row. Where it cannot be computed exactly, or PostgreSQL might raise
/// an error computing it, the row is left to PostgreSQL.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scalar {
    Null,
    Integer(i64),
    Column(usize),
    Operand(usize),
    Lookup(Lookup),
    /// The length of a string, in bytes or in characters of UTF-8.
    Length {
        column: usize,
        characters: bool,
    },
    /// Arithmetic on two exact numbers or on two floats. Floats are computed in double precision.
    Arithmetic(Operator, Box<Scalar>, Box<Scalar>),
    /// An exact number that must lie in this range, such as its SQL type's.
    Within(Box<Scalar>, i64, i64),
    /// An exact number as a double.
    ToFloat(Box<Scalar>),
    /// A number without its sign.
    Magnitude(Box<Scalar>),
    /// A double rounded to single precision.
    ToSingle(Box<Scalar>),
    /// A float rounded to the nearest integer, as an exact number.
    ToInteger(Box<Scalar>),
    /// A float rounded to a whole float.
    WholeFloat(Box<Scalar>, Direction),
    /// An integer whose last so many digits are taken as decimals.
    Decimals(Box<Scalar>, u8),
    /// An exact number divided as a decimal, by a constant that has a [`Number::reciprocal`].
    Quotient(Box<Scalar>, Number),
    /// The quotient of two exact numbers, rounded to so many decimal places.
    Rounded {
        dividend: Box<Scalar>,
        divisor: Box<Scalar>,
        places: i8,
        direction: Direction,
        /// Whether PostgreSQL rounds the quotient to its own number of digits first.
        twice: bool,
    },
    /// The greater or the lesser of those of two numbers that are not NULL. In a tie it is the left one.
    Extreme {
        greatest: bool,
        left: Box<Scalar>,
        right: Box<Scalar>,
    },
    /// One of two parts of an exact number, which is the low part plus [`LIMB`] times the high one. The product of two
    /// such parts fits a key.
    Limb {
        number: Box<Scalar>,
        high: bool,
    },
    /// The integer in this list that a number's display selects.
    ByDisplay(Box<Scalar>, Vec<i8>),
    Case {
        when: Condition,
        then: Box<Scalar>,
        otherwise: Box<Scalar>,
    },
}

impl Scalar {
    pub fn case(when: Condition, then: Self, otherwise: Self) -> Self {
        Self::Case { when, then: Box::new(then), otherwise: Box::new(otherwise) }
    }

    pub fn combined(self, operator: Operator, right: Self) -> Self {
        Self::Arithmetic(operator, Box::new(self), Box::new(right))
    }

    pub fn within(self, (low, high): (i64, i64)) -> Self {
        Self::Within(Box::new(self), low, high)
    }

    /// Whether no condition at its top is left to PostgreSQL.
    pub fn is_decidable(&self) -> bool {
        match self {
            Self::Case { when, then, otherwise } => {
                when.is_decidable() && then.is_decidable() && otherwise.is_decidable()
            }
            _ => true,
        }
    }
}
