//! The state of a call whose result for each group is computed elsewhere, as that of a DISTINCT call is. It only keeps
//! that result.

use super::call::{Call, Function};
use super::state::{Aggregator, Partial};
use crate::error::Result;
use crate::eval::accumulator::Kind;
use crate::pg::Nullable;
use crate::pg::fmgr::array::Storage;
use crate::pg::memory::Memory;

pub struct Given {
    storage: Storage,
    /// The result for a group without rows.
    of_nothing: Nullable,
    results: Vec<Nullable>,
    memory: Memory,
}

impl Given {
    pub fn new(call: Call, memory: Memory) -> Self {
        let is_count = matches!(call.function, Function::Plain(plain) if plain.kind == Kind::Count);
        let of_nothing = is_count.then(|| 0i64.into());
        Self { storage: Storage::of(call.result_type.into()), of_nothing, results: Vec::new(), memory }
    }
}

impl Aggregator for Given {
    fn resize(&mut self, groups: usize) {
        self.results.resize(groups, self.of_nothing);
    }

    unsafe fn add(&mut self, _group: usize, _arguments: [Nullable; 2], _rows: u64) -> Result<()> {
        Ok(())
    }

    unsafe fn merge(&mut self, group: usize, partial: Partial) -> Result<()> {
        let Partial::Finished(result) = partial else { unreachable!("the group is finished") };
        // SAFETY: the caller's promise that it is the call's result.
        self.results[group] =
            result.map(|result| self.memory.within(|| unsafe { self.storage.copy(result) }));
        Ok(())
    }

    unsafe fn finish(&mut self, group: usize, _parameter: Nullable) -> Result<Nullable> {
        Ok(self.results[group])
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.results[..])
    }
}
