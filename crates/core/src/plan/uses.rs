//! Lists what a plan does with each column.

use super::aggregate::{Aggregation, Key};
use super::expression::{Condition, Lookup, Scalar};
use super::tree::Sink;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Use {
    /// Only the column's codes are read, and not its dictionary.
    Codes,
    Test(usize),
    /// The column is compared with another opaque column, as long as their dictionaries are small.
    Paired,
    Lookup(Lookup),
    Length,
    /// Rows are grouped by it.
    Key,
    /// The column is the sort key at this position.
    Order(usize),
}

/// Columns, and what is done with each.
#[derive(Debug, Default)]
pub struct Uses(pub Vec<(usize, Use)>);

impl Uses {
    pub fn condition(&mut self, condition: &Condition) {
        match condition {
            Condition::All(parts) | Condition::Any(parts) => {
                parts.iter().for_each(|part| self.condition(part))
            }
            Condition::Not(inner) | Condition::Recheck(inner) => self.condition(inner),
            Condition::IsNull { column } | Condition::Held { column } | Condition::Among { column, .. } => {
                self.0.push((*column, Use::Codes))
            }
            Condition::Test { column, test } => self.0.push((*column, Use::Test(*test))),
            Condition::Pair { left, right, .. } => {
                self.0.extend([(*left, Use::Paired), (*right, Use::Paired)])
            }
            Condition::Compare { left, right, .. } => [left, right].iter().for_each(|side| self.scalar(side)),
            Condition::Lookup { lookup, .. } => self.lookup(*lookup),
            Condition::Operand { .. } | Condition::Undecidable => {}
        }
    }

    fn lookup(&mut self, lookup: Lookup) {
        self.0.push((lookup.column, Use::Lookup(lookup)));
    }

    fn scalar(&mut self, scalar: &Scalar) {
        match scalar {
            Scalar::Null | Scalar::Integer(_) | Scalar::Operand(_) => {}
            Scalar::Column(column) => self.0.push((*column, Use::Codes)),
            Scalar::Lookup(lookup) => self.lookup(*lookup),
            Scalar::Length { column, .. } => self.0.push((*column, Use::Length)),
            Scalar::Within(inner, ..)
            | Scalar::ToFloat(inner)
            | Scalar::Magnitude(inner)
            | Scalar::Limb { number: inner, .. }
            | Scalar::ByDisplay(inner, _)
            | Scalar::ToInteger(inner)
            | Scalar::WholeFloat(inner, _)
            | Scalar::Decimals(inner, _)
            | Scalar::Quotient(inner, _)
            | Scalar::ToSingle(inner) => self.scalar(inner),
            Scalar::Arithmetic(_, left, right)
            | Scalar::Extreme { left, right, .. }
            | Scalar::Rounded { dividend: left, divisor: right, .. } => {
                [left, right].iter().for_each(|side| self.scalar(side))
            }
            Scalar::Case { when, then, otherwise } => {
                self.condition(when);
                [then, otherwise].iter().for_each(|branch| self.scalar(branch));
            }
        }
    }

    pub fn aggregation(&mut self, aggregation: &Aggregation) {
        let arguments = aggregation.aggregates.iter().filter_map(|aggregate| aggregate.argument.as_ref());
        for key in aggregation.keys.iter().chain(arguments.map(|argument| &argument.key)) {
            match key {
                Key::Column(column) => self.0.push((*column, Use::Key)),
                Key::Number(scalar) => self.scalar(scalar),
                Key::Constant(_) | Key::Row => {}
                Key::Lookup(lookup) => self.lookup(*lookup),
                Key::Choice { when, column, .. } => {
                    self.condition(when);
                    self.0.push((*column, Use::Key));
                }
            }
        }
        aggregation.aggregates.iter().for_each(|aggregate| self.scalar(&aggregate.input));
    }

    pub fn sink(&mut self, sink: Sink) {
        match sink {
            Sink::Rows | Sink::CountBounds => {}
            Sink::TopN(order) => {
                self.0.extend(order.keys.iter().zip(0..).map(|(key, at)| (key.column, Use::Order(at))))
            }
            Sink::Aggregate(aggregation) | Sink::FirstRows(aggregation, _) => self.aggregation(aggregation),
        }
    }
}
