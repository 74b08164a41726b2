//! Binds arithmetic to one segment. The bounds of its columns prove most of it safe; the rest is
//! checked for each row, and a row that fails is left to PostgreSQL, which computes or raises.

use super::binder::Binder;
use super::filter::Filter;
use super::formula::{Formula, check_size};
use super::segment::{Located, Segment};
use super::term::{Chunk, Term};
use crate::Result;
use crate::format::column::{Display, Meaning};
use crate::plan::{Comparison, Direction, Operator, Scalar};
use crate::program::Op;
use crate::value::{Class, MAX_SCALE, Number, Value, power_of_ten};

/// Floats beyond this are left to PostgreSQL: below it neither a sum nor a sum of squares overflows.
pub const MAX_FLOAT: f64 = 1e140;

#[derive(Debug, Clone)]
pub(super) struct Bound {
    /// An exact number's key at `scale`, or a double's bits. Arbitrary where absent or to be rechecked.
    pub term: Term,
    pub float: bool,
    /// Whether it comes of float arithmetic, which marks its errors by results that are not finite.
    pub computed: bool,
    /// Bounds of an exact number's key.
    pub low: i128,
    pub high: i128,
    pub scale: u8,
    /// An exact number's display scale; 1 for a column's negative zero, which `term` gives as zero.
    pub display: Term,
    /// The rows where it is not NULL.
    pub present: Formula,
    pub recheck: Formula,
}

impl Bound {
    pub fn constant(class: Class, value: Value) -> Self {
        let number = if let Value::Number(number) = value { number } else { Number::integer(0) };
        let (key, display) = match class {
            Class::Float32 => (f64::from(number.to_f32()).to_bits() as i64, 0),
            Class::Float64 => (number.to_f64().to_bits() as i64, 0),
            Class::Exact | Class::Opaque => (number.key, number.display),
        };
        Self {
            term: Term::constant(key),
            float: class != Class::Exact,
            computed: false,
            low: key.into(),
            high: key.into(),
            scale: number.scale,
            display: Term::constant(display.into()),
            present: Formula::Constant(value != Value::Null),
            recheck: Formula::Constant(value == Value::Unknown),
        }
    }

    pub fn integer(key: i64) -> Self {
        Self::constant(Class::Exact, Value::Number(Number::integer(key)))
    }

    pub fn rechecking(mut self, recheck: Formula) -> Self {
        self.recheck = self.recheck.or(recheck);
        self
    }

    /// Exact arithmetic on the keys, whatever their scales.
    pub fn combine(self, operator: Operator, other: Self) -> Self {
        let (a, b) = (self.term, other.term);
        let present = self.present.and(other.present);
        let (term, check, low, high) = match operator {
            Operator::Multiply => {
                let corners = [
                    self.low * other.low,
                    self.low * other.high,
                    self.high * other.low,
                    self.high * other.high,
                ];
                let (low, high) =
                    corners.iter().fold((i128::MAX, i128::MIN), |(l, h), &c| (l.min(c), h.max(c)));
                (a.clone().binary(Op::Multiply, b.clone()), Op::MultiplyOverflows, low, high)
            }
            _ => (
                a.clone().binary(Op::Add, b.clone()),
                Op::AddOverflows,
                self.low + other.low,
                self.high + other.high,
            ),
        };
        let fit = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into());
        let mut recheck = self.recheck.or(other.recheck);
        if (fit(low), fit(high)) != (low, high) {
            recheck = recheck.or(present.clone().and(Formula::Term(a.binary(check, b))));
        }
        Self { term, low: fit(low), high: fit(high), present, recheck, ..self }
    }

    pub fn times(self, factor: i64) -> Self {
        if factor == 1 { self } else { self.combine(Operator::Multiply, Self::integer(factor)) }
    }

    pub fn plus(self, addend: i64) -> Self {
        self.combine(Operator::Add, Self::integer(addend))
    }

    /// Takes the key's last so many digits as decimals.
    pub fn with_decimals(self, decimals: u8) -> Self {
        Self { scale: decimals, display: Term::constant(decimals.into()), ..self }
    }

    pub fn magnitude(self) -> Self {
        if self.float {
            let term = self.term.binary(Op::And, Term::constant(i64::MAX));
            return Self { term, display: Term::constant(0), ..self };
        }
        if self.low >= 0 {
            return self;
        }
        let negated = self.clone().times(-1);
        let (term, low) = (self.term.binary(Op::Greatest, negated.term), negated.low.max(0));
        Self { term, low, high: self.high.max(negated.high), ..negated }
    }

    pub fn at_scale(self, scale: u8) -> Self {
        if scale == self.scale {
            return self;
        }
        let rescaled = match power_of_ten(scale - self.scale) {
            Some(factor) => self.times(factor),
            None => self.within(0, 0),
        };
        Self { scale, ..rescaled }
    }

    pub fn aligned(self, other: Self) -> (Self, Self) {
        let scale = self.scale.max(other.scale);
        (self.at_scale(scale), other.at_scale(scale))
    }

    /// The rows that have a key outside a range.
    pub fn outside(&self, low: i64, high: i64) -> Formula {
        if self.low >= low.into() && self.high <= high.into() {
            return Formula::Constant(false);
        }
        self.present
            .clone()
            .and(Formula::Term(self.term.clone().in_range(low, high.abs_diff(low)).inverted()))
    }

    pub fn within(self, low: i64, high: i64) -> Self {
        let recheck = self.outside(low, high);
        let fit = |bound: i128| bound.clamp(low.into(), high.into());
        Self { low: fit(self.low), high: fit(self.high), ..self }.rechecking(recheck)
    }

    pub fn divided(self, op: Op, by: Self) -> Self {
        let equal = |bound: &Self, value: i64| match bound.term.as_constant() {
            _ if !(bound.low..=bound.high).contains(&value.into()) => Formula::Constant(false),
            Some(constant) => Formula::Constant(constant == value),
            None => Formula::Term(bound.term.clone().binary(Op::Equal, Term::constant(value))),
        };
        let raises = equal(&by, 0).or(equal(&by, -1).and(equal(&self, i64::MIN)));
        let (largest, most) =
            (self.low.abs().max(self.high.abs()), by.low.abs().max(by.high.abs()).max(1) - 1);
        let (low, high) = match op {
            Op::Remainder => (self.low.clamp(-most, 0), self.high.clamp(0, most)),
            _ if by.low == by.high && by.low > 0 => (self.low / by.low, self.high / by.low),
            _ if self.low >= 0 && by.low >= 0 => (0, self.high / by.low.max(1)),
            _ => (-largest, largest.min(i64::MAX.into())),
        };
        let present = self.present.and(by.present);
        let recheck = self.recheck.or(by.recheck).or(present.clone().and(raises));
        let term = if low == high { Term::constant(low as i64) } else { self.term.binary(op, by.term) };
        Self { term, low, high, present, recheck, ..self }
    }

    fn exact(self, operator: Operator, other: Self) -> Self {
        if operator == Operator::Divide {
            return self.divided(Op::Divide, other);
        }
        if operator == Operator::Multiply {
            let display = self.display.clone().binary(Op::Add, other.display.clone());
            let scale = self.scale.checked_add(other.scale);
            let product = self.combine(operator, other).rechecking(Formula::Constant(scale.is_none()));
            return Self { display, scale: scale.unwrap_or(0), ..product };
        }
        let display = self.display.clone().binary(Op::Greatest, other.display.clone());
        let (a, b) = self.aligned(other.times(if operator == Operator::Subtract { -1 } else { 1 }));
        let result = match operator {
            Operator::Remainder => a.divided(Op::Remainder, b),
            _ => a.combine(Operator::Add, b),
        };
        Self { display, ..result }
    }

    /// Rechecks the exact numbers whose display scale no key can have.
    pub fn with_short_display(self) -> Self {
        let most = i64::from(MAX_SCALE);
        let (display, long) = match self.display.as_constant() {
            Some(display) => (Term::constant(display.min(most)), Formula::Constant(display > most)),
            None => (
                self.display.clone(),
                Formula::Term(self.display.clone().binary(Op::Greater, Term::constant(most))),
            ),
        };
        Self { display, ..self }.rechecking(long)
    }

    /// Leaves a column's negative zeros to PostgreSQL.
    pub fn without_negative_zero(self) -> Self {
        let recheck = match self.display.as_constant() {
            Some(flag) => Formula::Constant(flag != 0),
            None => Formula::Term(self.display.clone()),
        };
        let recheck = self.present.clone().and(recheck);
        Self { display: Term::constant(0), ..self }.rechecking(recheck)
    }

    /// The rows where a float is NaN or beyond `limit`.
    pub fn beyond(&self, limit: f64) -> Formula {
        if let Some(bits) = self.term.as_constant() {
            return Formula::Constant(bits & i64::MAX > limit.to_bits() as i64);
        }
        let magnitude = self.term.clone().binary(Op::And, Term::constant(i64::MAX));
        Formula::Term(magnitude.binary(Op::Greater, Term::constant(limit.to_bits() as i64)))
    }

    /// Rechecks the rows where float arithmetic might have raised an error, NULL in the end or not.
    pub fn checked(self) -> Self {
        if !self.computed {
            return self;
        }
        let failed = self.beyond(f64::MAX);
        Self { computed: false, ..self }.rechecking(failed)
    }
}

impl Binder<'_> {
    pub(super) fn scalar(&mut self, scalar: &Scalar, segment: &dyn Segment) -> Result<Bound> {
        crate::interrupt::check();
        let bound = match scalar {
            Scalar::Null => Bound::constant(Class::Exact, Value::Null),
            Scalar::Integer(key) => Bound::integer(*key),
            Scalar::Operand(operand) => {
                let (class, value) = self.host.operand(*operand);
                Bound::constant(class, value)
            }
            Scalar::Column(column) => {
                column_value(Located::new(segment, *column), self.classes[*column], self.passing.as_ref())
            }
            Scalar::Lookup(lookup) if self.is_finding_scope => Bound::constant(lookup.class, Value::Unknown),
            Scalar::Lookup(lookup) => self.looked_up(*lookup, segment)?,
            Scalar::Length { column, characters } => self.length(*column, *characters, segment)?,
            Scalar::Within(inner, low, high) => self.scalar(inner, segment)?.within(*low, *high),
            Scalar::Arithmetic(operator, left, right) => {
                let (left, right) = (self.scalar(left, segment)?, self.scalar(right, segment)?);
                if left.float || right.float {
                    self.float(scalar, left, *operator, right)?
                } else {
                    left.exact(*operator, right)
                }
            }
            Scalar::ToFloat(inner) => self.scalar(inner, segment)?.into_float(),
            Scalar::Magnitude(inner) => self.scalar(inner, segment)?.magnitude(),
            Scalar::ToInteger(inner) => self.scalar(inner, segment)?.into_integer(Direction::Nearest),
            Scalar::WholeFloat(inner, direction) => self.scalar(inner, segment)?.into_whole_float(*direction),
            Scalar::Decimals(inner, decimals) => self.scalar(inner, segment)?.with_decimals(*decimals),
            Scalar::Quotient(inner, divisor) => {
                self.scalar(inner, segment)?.quotient(*divisor, &mut self.tables)?
            }
            Scalar::Rounded { dividend, divisor, places, direction, twice } => {
                let (dividend, divisor) = (self.scalar(dividend, segment)?, self.scalar(divisor, segment)?);
                dividend.rounded(divisor, *places, *direction, *twice)
            }
            Scalar::Extreme { greatest, left, right } => {
                let (left, right) = (self.scalar(left, segment)?, self.scalar(right, segment)?);
                self.extreme(*greatest, left, right)?
            }
            Scalar::ToSingle(inner) => {
                let inner = self.scalar(inner, segment).and_then(|inner| self.float_input(inner))?;
                Bound { term: inner.term.unary(Op::ToSingle), computed: true, ..inner }
            }
            Scalar::Limb { number, high } => self.scalar(number, segment)?.limb(*high),
            Scalar::ByDisplay(inner, list) => {
                self.scalar(inner, segment)?.by_display(list, &mut self.tables)?
            }
            Scalar::Case { when, then, otherwise } => {
                let when = self.filter(when, segment)?;
                let (then, otherwise) = (self.scalar(then, segment)?, self.scalar(otherwise, segment)?);
                self.case(when, then, otherwise)?
            }
        };
        check_size(&bound.present, &bound.recheck).map(|()| bound)
    }

    fn case(&mut self, when: Filter, then: Bound, otherwise: Bound) -> Result<Bound> {
        let float = then.float || otherwise.float;
        let (a, mut b) = if float {
            (self.float_input(then)?, self.float_input(otherwise)?)
        } else {
            then.aligned(otherwise)
        };
        if b.present == Formula::Constant(false) && !b.computed {
            // The usual case, of FILTER: only presence depends on the condition.
            (b.term, b.display, b.low, b.high) = (a.term.clone(), a.display.clone(), a.low, a.high);
        }
        let (taken, flag) = (when.possible.clone(), when.possible.to_term(&mut self.tables)?);
        let either = |a: Formula, b: Formula| {
            if a == b { a } else { taken.clone().and(a).or(taken.clone().negated().and(b)) }
        };
        Ok(Bound {
            term: flag.clone().choose(a.term, b.term),
            float,
            computed: a.computed || b.computed,
            low: a.low.min(b.low),
            high: a.high.max(b.high),
            scale: a.scale,
            display: flag.choose(a.display, b.display),
            present: either(a.present, b.present),
            recheck: either(a.recheck, b.recheck).or(when.possible.and(when.recheck)),
        })
    }

    pub(super) fn compare(
        &mut self,
        segment: &dyn Segment,
        left: &Scalar,
        comparison: Comparison,
        right: &Scalar,
    ) -> Result<Filter> {
        let (a, b) = (self.scalar(left, segment)?.checked(), self.scalar(right, segment)?.checked());
        let float = a.float || b.float;
        let (a, b) = if float { (a, b) } else { a.aligned(b) };
        let key = |term: Term| if float { term.unary(Op::Reflect) } else { term };
        let (x, y) = (key(a.term), key(b.term));
        let holds = match comparison {
            Comparison::Less => x.binary(Op::Less, y),
            Comparison::LessOrEqual => x.binary(Op::Greater, y).inverted(),
            Comparison::Equal => x.binary(Op::Equal, y),
            Comparison::NotEqual => x.binary(Op::Equal, y).inverted(),
            Comparison::GreaterOrEqual => x.binary(Op::Less, y).inverted(),
            Comparison::Greater => x.binary(Op::Greater, y),
        };
        Ok(Filter::with_recheck(
            Formula::join(true, [a.present, b.present, Formula::Term(holds)]),
            a.recheck.or(b.recheck),
        ))
    }
}

/// A number's display scale or negative-zero flag.
pub(super) fn display_of(located: Located) -> Term {
    match located.column.meaning {
        Meaning::Numbers { display: Display::Uniform(display), .. } => Term::constant(display.into()),
        Meaning::Numbers { display: Display::PerRow(span), .. } => Term::codes(Chunk::stored(span, 1)),
        Meaning::Dictionary { .. } => Term::constant(0),
    }
}

/// The value of a column in each row. If `passing` is given, the result's bounds hold only for those rows.
fn column_value(located: Located, class: Class, passing: Option<&Formula>) -> Bound {
    let keys = passing.map(|rows| located.keys_in(rows)).unwrap_or_default();
    let (first, last) = (keys.as_slice().first(), keys.as_slice().last());
    let term = match class {
        Class::Float32 => located.key().unary(Op::Widen),
        Class::Float64 => located.key().unary(Op::Reflect),
        Class::Exact | Class::Opaque => located.key(),
    };
    Bound {
        term,
        float: matches!(class, Class::Float32 | Class::Float64),
        computed: false,
        low: first.map_or(located.column.min.into(), |range| range.0),
        high: last.map_or(located.column.max.into(), |range| range.1),
        scale: located.column.scale(),
        display: display_of(located),
        present: located.is_null().negated(),
        recheck: located.is_unknown(),
    }
}
