//! `count`, `sum`, `avg`, `min` and `max`.

use super::state::{Aggregator, Partial};
use crate::error::Result;
use crate::eval::accumulator::{Accumulator, Call, State};
use crate::pg::Nullable;
use crate::pg::memory::Memory;

pub struct Plain {
    accumulator: Accumulator,
    states: Vec<State>,
    memory: Memory,
}

impl Plain {
    pub fn new(call: Call, memory: Memory) -> Self {
        Self { accumulator: Accumulator::new(call), states: Vec::new(), memory }
    }
}

impl Aggregator for Plain {
    fn resize(&mut self, groups: usize) {
        self.states.resize(groups, State::default());
    }

    unsafe fn add(&mut self, group: usize, [value, _]: [Nullable; 2], rows: u64) -> Result<()> {
        let (accumulator, state) = (&self.accumulator, self.accumulator.of_value(value)?);
        // SAFETY: the states are this call's.
        unsafe { accumulator.add(&mut self.states[group], accumulator.repeated(state, rows), self.memory) };
        Ok(())
    }

    unsafe fn merge(&mut self, group: usize, partial: Partial) -> Result<()> {
        let Partial::Record(record, number) = partial else { unreachable!("the device gives totals") };
        let (count, accumulated) = record.aggregate(number)?;
        let state = State {
            count,
            value: accumulated.map_or(Ok(None), |partial| self.accumulator.of_device(partial))?,
        };
        // SAFETY: the states are this call's.
        unsafe { self.accumulator.add(&mut self.states[group], state, self.memory) };
        Ok(())
    }

    unsafe fn finish(&mut self, group: usize, _parameter: Nullable) -> Result<Nullable> {
        // SAFETY: the state is this call's.
        Ok(unsafe { self.accumulator.finish(self.states[group]) })
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.states[..])
    }
}
