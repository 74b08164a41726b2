//! The aggregate functions of a regrouping. Each keeps a state for every final group, and accepts both single values
//! and the device's partial aggregates.

mod bits;
mod call;
mod given;
mod intervals;
mod moments;
mod ordered;
mod plain;
mod state;
mod values;
mod variance;

pub use call::{Arguments, Call, Function, OfSorted};
pub use ordered::fractions;
pub use state::{Aggregator, Partial};

use crate::pg::memory::Memory;

/// Makes the states of a call, which keep their values in `memory`. If they are `given`, the device finishes the groups.
/// It allocates in the current context, which must outlive them.
pub fn aggregator(call: Call, given: bool, memory: Memory) -> Box<dyn Aggregator> {
    if given {
        return Box::new(given::Given::new(call, memory));
    }
    let inner: Box<dyn Aggregator> = match call.function {
        Function::Plain(plain) => Box::new(plain::Plain::new(plain, memory)),
        Function::Intervals { average } => Box::new(intervals::Intervals::new(average)),
        Function::Variance(spread) => Box::new(variance::Variance::new(call.input, spread, memory)),
        Function::Moments(statistic) => Box::new(moments::Statistics::new(call.input, statistic)),
        Function::Bits(function) => Box::new(bits::Bits::new(call, function, memory)),
        Function::Ordered(function) => return Box::new(ordered::Ordered::new(call, function, memory)),
    };
    if call.is_distinct { Box::new(values::Distinct::new(call, inner, memory)) } else { inner }
}
